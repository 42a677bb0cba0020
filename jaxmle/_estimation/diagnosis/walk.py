"""Walk away from a stationary point in one direction, and say how the log-likelihood behaves."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from jaxmle._estimation.climb import Summit
from jaxmle._estimation.diagnosis.terrain import Spot

_STEPS = 100
_BISECTIONS = 60
PLAIN_FALL = 1e-3  # a walk ends where the log-likelihood has changed by this
SLIGHT_FALL = 3e-6  # the least that leaves room to see a tail fade, above what a search leaves


class Course(Enum):
    RISES = auto()  # a better point lies this way
    LEVEL = auto()  # no lower, as far as the arithmetic can be trusted
    TAIL = auto()  # falls by a steady factor: the start was far out on an asymptote
    FALLS = auto()  # falls in any other way: a parabola, a corner or a wall


class _Point(NamedTuple):
    distance: float
    u: np.ndarray
    drop: float
    summit: Summit | None = None


class Walk:
    """Steps along ``direction`` while the coordinates in ``free`` are maximised afresh."""

    def __init__(
        self,
        spot: Spot,
        direction: np.ndarray,
        free: np.ndarray,
        heading: np.ndarray,
        fall: float = PLAIN_FALL,
    ):
        self._spot, self._direction, self._free = spot, direction, free
        self._heading = heading  # the best guess at how all coordinates move, per unit distance
        self._tie = 1e-7 + 10 * spot.noise
        self._fall = fall + 100 * spot.noise
        self._last = self.furthest_level = self.end = _Point(0, spot.u, 0)
        self.better: np.ndarray | None = None
        self.course = Course.LEVEL

    def run(self, first: float, limit: float, finest: float, via: float = 0) -> "Walk":
        """Go from distance ``first`` to ``limit``, and place any wall to within ``finest``.

        No step passes over ``via``.
        """
        distance = first
        while True:
            point = self._visit(distance)
            if abs(point.drop) > self._fall or point.drop < -10 * self._tie:
                self.end = self._narrow(point, finest)
                self.course = self._classify(self.end)
                return self
            self._advance(point)
            if distance >= limit:
                return self
            further = distance * max(4, (limit / first) ** 0.1)
            distance = min(further, via if distance < via else limit)

    def _visit(self, distance: float) -> _Point:
        spot, last = self._spot, self._last
        moves = [self._direction] + [self._heading] * bool(self._free.any())
        drops = []
        for move in moves:
            u = last.u + (distance - last.distance) * move
            drops.append(_Point(distance, u, spot.value - spot.terrain.height(u)))
            if abs(drops[-1].drop) < self._tie:
                return drops[-1]
        guess = min(drops, key=lambda point: point.drop)
        if np.isinf(guess.drop) or not self._free.any():
            return guess
        summit = spot.terrain.climb(guess.u, self._free, _STEPS)
        return _Point(distance, summit.u, spot.value - summit.value, summit)

    def _advance(self, point: _Point) -> None:
        if point.summit is not None:
            self._heading = (point.u - self._last.u) / (point.distance - self._last.distance)
        if abs(point.drop) < self._tie:
            self.furthest_level = point
        self._last = point

    def _narrow(self, far: _Point, finest: float) -> _Point:
        """Bisect for a point that has risen, or has fallen only a little."""
        for _ in range(_BISECTIONS):
            gap = far.distance - self._last.distance
            if far.drop < 100 * self._fall or gap < (finest if np.isinf(far.drop) else 0):
                break
            middle = self._visit(far.distance - gap / 2)
            if -10 * self._tie <= middle.drop <= self._fall:
                self._advance(middle)
            else:
                far = middle
        return far

    def _classify(self, point: _Point) -> Course:
        if np.isinf(point.drop):
            return Course.FALLS
        there = self._examine(point)
        if not self._is_real(there, abs(point.drop)):
            return Course.LEVEL
        if point.drop < 0:
            self.better = point.u
            return Course.RISES
        is_tail = self._fades(point, there) or self._fades_as_a_power(point)
        return Course.TAIL if is_tail else Course.FALLS

    def _examine(self, point: _Point) -> Spot:
        terrain, free = self._spot.terrain, self._free | (self._direction != 0)
        return Spot(terrain, terrain.climb(point.u, free, 0), free)

    def _is_real(self, there: Spot, change: float) -> bool:
        """Whether the change exceeds how much the values there disagree with the derivatives."""
        moving = self._direction != 0
        length = 1e-3 * np.min(
            np.fmin(there.width, there.extent)[moving] / abs(self._direction[moving])
        )
        move, summit = length * self._direction, there.summit
        slope, bend = summit.gradient @ move, move @ summit.curvature @ move / 2
        errors = [abs(there.drop(side * move) + side * slope - bend) for side in (1, -1)]
        # One side may cross a kink or a wall; noise shows on both.
        return not min(errors) + there.noise > change / 30

    def _fades(self, point: _Point, there: Spot) -> bool:
        """Whether the slope, three decay lengths back, is smaller but has not vanished."""
        slope = -there.summit.gradient @ self._direction
        if not slope > 0 or point.drop > 100 * self._fall:
            return False
        distance = point.distance - 3 * point.drop / slope
        if distance < 0:
            return False
        nearer = self._visit(distance)
        nearer_slope = -self._examine(nearer).summit.gradient @ self._direction
        return 1e-3 < nearer_slope / slope < 0.7 and nearer.drop < point.drop / 2

    def _fades_as_a_power(self, point: _Point) -> bool:
        """Whether the fall is smaller, but still felt, three times as far from the fit's start.

        It reads only heights, which keep their digits in a bent valley where slopes do not.
        """
        travel = (point.u - self._spot.terrain.plan.start) @ self._direction
        back = -2 * travel / (self._direction @ self._direction)
        if not (0 < back < point.distance / 10 and point.drop < 100 * self._fall):
            return False
        return point.drop / 30 < self._visit(point.distance - back).drop < 0.7 * point.drop
