"""Follow a profile outwards from the estimates, until it has fallen as far as a limit needs."""

from bisect import insort
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxmle._estimation.estimate import Finding
from jaxmle._estimation.problem import Solution
from jaxmle._inference import refit
from jaxmle._inference.course import BEYOND_NOISE, Course, Point
from jaxmle._inference.evidence import has_supremum
from jaxmle._inference.restriction import Restriction, Values
from jaxmle._inference.wald import stride

FOUND, EDGE, UNBOUNDED, FAILED = "found", "edge", "unbounded", "failed"

_HIGHER = 1e-3  # a gain in log-likelihood that no inexactness of a search explains
_LONGEST_LOG_STEP = 3.0
_BLURRED = 1e-2  # rounding of the log-likelihood that would move a limit by half a percent
_WALD_LIKE = 3  # a root within this factor of the distance is on no asymptote
_SAME_HEIGHT = 1e-3  # a step over a valley does not land so near the fall that it left
_ROUGH = 1e-3  # rounding that is worth another search
_RETREATS = (1, 0.5, 0.25, 0.1)  # shares of a runaway's way back to the fit's start
_JUST_BEYOND = 1e-3  # in first steps
_OFF_WALL = 1e-3  # the share of the way back to the fit's start, which is possible
_AT_WALL = 1e-8  # the share of the way to a wall within which a bound, or zero, is that wall


class HigherPoint(Exception):
    """The profile rose above the maximum."""

    def __init__(self, theta: np.ndarray):
        self.theta = theta


class Limit(NamedTuple):
    target: np.ndarray
    verdict: str
    distance: float  # to which the profile was followed
    point: Point | None = None  # the nearest to a limit that was found


class Ray:
    """The profile as the target of a restriction moves by multiples of ``step`` from the estimates.

    It moves straight on the log or logit scale that ``bounds`` give, unless it starts on a bound.
    Given ``origin``, a point inside the limit, it moves from there in place of the estimates.
    """

    def __init__(
        self,
        solution: Solution,
        restriction: Restriction,
        step: np.ndarray,
        bounds: tuple[np.ndarray, np.ndarray],
        *,
        watchful: bool = True,
        origin: Point | None = None,
    ):
        self._solution, self._restriction, self._watchful = solution, restriction, watchful
        self._origin = (origin or _summit_of(solution, restriction))._replace(distance=0.0)
        value, (low, high) = self._origin.target, bounds
        self._length, self._side, self._bounds = abs(step), np.where(step < 0, -1, 1), bounds
        self._ahead = np.where(step < 0, low, high)
        inside = (low < value) & (value < high)
        self._bends = np.where(inside, low, -np.inf), np.where(inside, high, np.inf)
        ends = np.array(self._bends)
        rate = (self._length * (1 / abs(ends - value)).sum(0)).max()
        with np.errstate(all="ignore"):
            start = restriction.measure(solution.problem.spec.layout.start)[0]
            logs = abs(np.log(abs((ends - value) / (ends - start))))
        self._inner = Course(self._origin, rate, logs[np.isfinite(logs)].max(initial=0))
        self._latest = self._origin.theta

    def visit(self, distance: float) -> Point:
        """Maximise at one distance, from the nearest points already known to be on this profile."""
        target, solution = self._target(distance), self._solution
        impossible = Point(distance, target, self._origin.theta, np.inf, self._origin.findings)
        if not ((self._bounds[0] <= target) & (target <= self._bounds[1])).all():
            return impossible
        point = self._maximise(impossible, self._starts(target))
        for start in self._second_starts(point):
            again = self._maximise(impossible, [start])
            if again.is_clear and (np.isinf(point.fall) or again.noise < point.noise):
                point = again
            if not self._is_noisier(point, _ROUGH):
                break
        if self._is_blurred(point):
            return impossible._replace(sure=False)
        if np.isfinite(point.fall):
            self._watch(solution.estimate.loglik - point.fall / 2, point.theta)
            self._latest = point.theta
        return point

    def trace(self, reach: float, count: int) -> list[Point]:
        """The profile at even steps out to a distance, and back from an origin to the estimates."""
        gap = (self._origin.target - self._restriction.target)[0] / self._length[0]
        back = np.fmin(abs(gap), reach) if self._origin.fall else 0
        points = []
        for distances in (
            np.linspace(0, reach, count + 1)[1:],
            np.linspace(0, -back, count // 2)[:-1],
        ):
            del self._inner[1:]
            for distance in distances if distances.any() else ():
                points.append(self.visit(distance))
                self._inner += points[-1:] * bool(np.isfinite(points[-1].fall))
        return points

    def limit(self, z: float) -> Limit:
        """Where the signed root first reaches ``z``."""
        distance = self._capped(z)
        for _ in range(300):
            point = self._step_to(distance, z)
            if point.root < z:
                self._inner.append(point)
            elif limit := self._close_in(point, z):
                self._look_for_peaks()
                return limit
            if self._inner.is_endless(z):
                self._look_for_peaks()
                return self._endless()
            distance = self._next(z)
        return self._failure()

    def _maximise(self, impossible: Point, starts: list[np.ndarray]) -> Point:
        """The maximum at the target of ``impossible``, if any start is possible there."""
        solution, (distance, target) = self._solution, impossible[:2]
        restriction = self._restriction._replace(target=target)
        plan, estimate = refit.first_maximum(solution, restriction, starts)
        fall = 2 * (solution.estimate.loglik - estimate.loglik)
        if not np.isfinite(fall):
            return impossible
        theta = refit.short_of_edges(solution.problem, plan, estimate)
        sure = bool(has_supremum(estimate))
        return self._with_noise(Point(distance, target, theta, fall, estimate.findings, sure))

    def _second_starts(self, point: Point) -> list[np.ndarray]:
        """Other starts, if rounding may be all that spoiled the search for ``point``."""
        last = self._inner.footholds()[-1]
        back = np.asarray(self._solution.problem.plan.chart.values) - last.theta
        if np.isinf(point.fall) and last.loose.any():
            # A point that touches a wall is over it after the least change.
            return [last.theta + _OFF_WALL * back]
        if (loose := point.loose | last.loose).any() and self._is_noisier(point, _ROUGH):
            # How far a runaway goes on into rounding is a matter of chance.
            return [last.theta + share * back * loose for share in _RETREATS]
        return []

    def _with_noise(self, point: Point) -> Point:
        """Measure the rounding, unless the point is where a regular profile would have it."""
        expected = point.distance / _WALD_LIKE < point.root < point.distance * _WALD_LIKE
        if expected and not (point.loose | self._origin.loose).any():
            return point
        return point._replace(noise=refit.noise(self._solution.problem, point.theta))

    def _is_blurred(self, point: Point) -> bool:
        """Whether rounding could account for the fall."""
        return self._is_noisier(point, max(_BLURRED, point.fall / BEYOND_NOISE**2))

    def _is_noisier(self, point: Point, noise: float) -> bool:
        """Whether rounding exceeds ``noise``, and is not just what the formula has everywhere."""
        return point.noise > noise and point.noise > 10 * self._first_noise

    @cached_property
    def _first_noise(self) -> float:
        return refit.noise(self._solution.problem, self._origin.theta)

    def _step_to(self, distance: float, z: float) -> Point:
        """A step that lands inside, but far from its forecast, may have leapt a valley.

        If much shorter steps miss as badly, it is the forecast that is at fault.
        """
        last, point = self._inner[-1], self.visit(distance)
        first = point
        for _ in range(5):
            if point.root >= z or not self._leaps(point):
                return point
            point = self.visit(last.distance + (point.distance - last.distance) / 4)
        return first if point.root < z and self._leaps(point) else point

    def _leaps(self, point: Point) -> bool:
        last, se = self._inner[-1], self._solution._replace(meat=None).se
        if abs(point.fall - last.fall) < _SAME_HEIGHT and last is not self._origin:
            return False
        # Where an entry runs off, its value says only when the search gave up.
        judged = (se > 0) & ~point.loose & ~last.loose
        forecast, base = self._starts(point.target)[0], self._inner.footholds()[-1].theta
        miss, move = ((x - forecast)[judged] / se[judged] for x in (point.theta, base))
        # Rounding of height h hides the maximum within about √h standard errors.
        return not np.linalg.norm(miss) < 1e-4 + np.sqrt(point.noise) + np.linalg.norm(move) / 2

    def _watch(self, loglik: float, theta: np.ndarray) -> None:
        gain = loglik - self._solution.estimate.loglik - _HIGHER - 1e-12 * abs(loglik)
        if not (self._watchful and gain > 0):
            return
        if gain > BEYOND_NOISE * refit.noise(self._solution.problem, theta):
            raise HigherPoint(theta)

    def _look_for_peaks(self) -> None:
        """A higher peak may lie between the points that were visited, so climb freely from some."""
        passed = [point.theta for point in self._inner[1 :: 1 + len(self._inner) // 4]]
        for theta in (*passed, self._latest) if self._watchful else ():
            summit = refit.released(self._solution.problem, theta)[1]
            if summit.regular:
                self._watch(summit.value, summit.theta)

    def _target(self, distance: float) -> np.ndarray:
        return stride(self._origin.target, distance * self._length, self._side, self._bends)

    def _starts(self, target: np.ndarray) -> list[np.ndarray]:
        """The forecast along the profile's tangent, and the last point."""
        *earlier, last = self._inner.footholds()
        if earlier:
            before, i = earlier[-1], self._length.argmax()
            onward = (target - last.target)[i] / ((last.target - before.target)[i] or np.inf)
            move = np.where(last.loose | before.loose, 0, last.theta - before.theta)
            starts = [last.theta + onward * move, last.theta]
        elif last.fall:
            starts = [last.theta]
        else:
            restriction = self._restriction._replace(target=target)
            starts = [refit.projection(self._solution, restriction), last.theta]
        return starts

    def _capped(self, distance: float) -> float:
        last, rate = self._inner[-1].distance, self._inner.rate
        return min(distance, last + _LONGEST_LOG_STEP / rate if rate else np.inf)

    def _next(self, z: float) -> float:
        """A secant step on the signed root, a little too long, so that it brackets the limit."""
        before, last = self._inner[-2:]
        rise = (last.root - before.root) / (last.distance - before.distance or np.inf)
        step = 1.02 * (z - last.root) / rise if rise > 0 else np.inf
        longest = 3 * (last.distance - before.distance)
        return self._capped(last.distance + min(max(step, 1e-4 * last.distance), longest))

    def _end_of_arithmetic(self, outer: Point, z: float) -> Limit | None:
        """The limit, if rounding or overflow and not the data has cut short a level profile."""
        blurred = np.isinf(outer.fall) and not outer.sure
        if not isinstance(self._restriction, Values):
            # The range of a function may end, and may do so at the very asymptote.
            if not blurred:
                return None
            beyond = self.visit(outer.distance * (1 + _JUST_BEYOND) + _JUST_BEYOND)
            if np.isinf(beyond.fall) and beyond.sure:
                return self._wall(outer, abs(beyond.target - outer.target))
        if blurred and len(self._inner) > 1:
            self._look_back()
        level = (blurred and self._inner.is_flat(z)) or self._inner.nears_asymptote(z)
        return self._endless() if level else None

    def _look_back(self) -> None:
        """Long steps may have left no point by which to judge the last half of the way."""
        distance = self._inner[-1].distance
        if not any(distance / 4 < point.distance <= distance / 2 for point in self._inner):
            point = self.visit(distance / 2)
            if point.is_clear:
                insort(self._inner, point, key=lambda each: each.distance)

    def _is_crossing(self, outer: Point) -> bool:
        """Whether the data put this point beyond the limit, and no wall that the search met."""
        walled = (outer.findings == Finding.KINK) & ~self._origin.loose
        return outer.is_clear and not walled.any()

    def _close_in(self, outer: Point, z: float) -> Limit | None:
        """Narrow the bracket. None if its outer end was low only for want of a good start."""
        before, last, crosses = self._inner[-1], outer, False
        for turn in range(400):
            inner = self._inner[-1]
            guess = _secant(before, last, z)
            if last.sure and abs(last.root - z) < 1e-5 and before.sure:
                return self._found(last, guess if np.isfinite(guess) else last.distance)
            if last.sure and abs(last.root - z) < 3 * max(last.noise, before.noise):
                return self._found(last, last.distance)
            crosses |= self._is_crossing(outer)
            if not crosses and (limit := self._end_of_arithmetic(outer, z)):
                return limit
            narrow = _is_narrow(inner, outer)
            doubtful = last is inner and not outer.is_clear
            if narrow or doubtful:
                again = self._step_to(outer.distance, z)
                if again.root >= z:
                    outer = again
                else:
                    self._inner.append(inner := again)
                    if again.distance == outer.distance:
                        return None
            if narrow:
                if not outer.sure:
                    return self._failure()
                return (
                    self._found(inner, inner.distance)
                    if outer.is_clear
                    else self._wall(inner, _AT_WALL * abs(inner.target - self._origin.target))
                )
            if not inner.distance < guess < outer.distance or turn % 8 == 7:
                guess = (inner.distance + outer.distance) / (2 if inner.distance else 4)
            before, last = last, self._step_to(guess, z)
            if last.root < z:
                self._inner.append(last)
            else:
                outer = last
        return self._failure()

    def _found(self, point: Point, distance: float) -> Limit:
        return Limit(self._target(distance), FOUND, distance, point)

    def _endless(self) -> Limit:
        end = np.where(self._length > 0, self._ahead, self._origin.target)
        return Limit(end, EDGE if np.isfinite(end).all() else UNBOUNDED, self._inner[-1].distance)

    def _failure(self) -> Limit:
        return Limit(self._origin.target * np.nan, FAILED, self._inner[-1].distance)

    def _wall(self, last: Point, near: np.ndarray) -> Limit:
        """The last possible target: the bound itself, or zero, if that is so ``near``."""
        target, near = last.target, np.maximum(near, _AT_WALL**2 * self._length)
        for end in (0.0, self._ahead):
            target = np.where(abs(end - last.target) < near, end, target)
        return Limit(target, EDGE, last.distance)


def _summit_of(solution: Solution, restriction: Restriction) -> Point:
    problem, estimate = solution.problem, solution.estimate
    theta = refit.short_of_edges(problem, problem.plan, estimate)
    return Point(0.0, restriction.target, theta, 0.0, estimate.findings)


def _secant(one: Point, other: Point, z: float) -> float:
    if one.root == other.root or not np.isfinite(one.root + other.root):
        return np.nan
    slope = (other.root - one.root) / (other.distance - one.distance or np.nan)
    return other.distance + (z - other.root) / slope


def _is_narrow(inner: Point, outer: Point) -> bool:
    if outer.distance - inner.distance < 1e-10 * outer.distance + 1e-30:
        return True
    return bool((abs(outer.target - inner.target) <= 4 * np.spacing(abs(inner.target))).all())
