"""Follow a profile outwards from the estimates, until it has fallen as far as a limit needs."""

from typing import NamedTuple

import numpy as np

from jaxmle._estimation.problem import Solution
from jaxmle._inference import refit
from jaxmle._inference.evidence import has_supremum
from jaxmle._inference.restriction import Restriction
from jaxmle._inference.wald import stride

FOUND, EDGE, UNBOUNDED, FAILED = "found", "edge", "unbounded", "failed"

_HIGHER = 1e-3  # a gain in log-likelihood that no inexactness of a search explains
_LONGEST_LOG_STEP = 3.0
_FURTHEST_LOG = 25.0
_FURTHEST = 1e7  # in first steps, which are standard errors where there are any


class HigherPoint(Exception):
    """The profile rose above the maximum."""

    def __init__(self, theta: np.ndarray):
        self.theta = theta


class Limit(NamedTuple):
    target: np.ndarray
    verdict: str
    distance: float  # to which the profile was followed


class Point(NamedTuple):
    distance: float
    target: np.ndarray
    theta: np.ndarray
    fall: float  # twice the loss of log-likelihood; infinite where the target is impossible
    sure: bool = True  # otherwise the search stopped short, and the true fall may be less

    @property
    def root(self) -> float:
        return np.sqrt(max(self.fall, 0))


class Ray:
    """The profile as the target of a restriction moves by multiples of ``step`` from the estimates.

    It moves straight on the log or logit scale that ``bounds`` give, unless it starts on a bound.
    """

    def __init__(
        self,
        solution: Solution,
        restriction: Restriction,
        step: np.ndarray,
        bounds: tuple[np.ndarray, np.ndarray],
        *,
        watchful: bool = True,
    ):
        self._solution, self._restriction, self._watchful = solution, restriction, watchful
        origin, (low, high) = restriction.target, bounds
        self._length, self._side, self._bounds = abs(step), np.where(step < 0, -1, 1), bounds
        self._ahead = np.where(step < 0, low, high)
        inside = (low < origin) & (origin < high)
        self._bends = np.where(inside, low, -np.inf), np.where(inside, high, np.inf)
        self._origin = Point(0.0, origin, solution.estimate.theta, 0.0)
        self._inner, self._latest = [self._origin], self._origin.theta
        ends = np.array(self._bends)
        # How fast the ray moves in logarithms, and how many of them the fit has already travelled.
        self._rate = (self._length * (1 / abs(ends - origin)).sum(0)).max()
        with np.errstate(all="ignore"):
            start = restriction.measure(solution.problem.spec.layout.start)[0]
            logs = abs(np.log(abs((ends - origin) / (ends - start))))
        self._travelled = logs[np.isfinite(logs)].max(initial=0)

    def visit(self, distance: float) -> Point:
        """Maximise at one distance, from the nearest points already known to be on this profile."""
        target = self._target(distance)
        if not ((self._bounds[0] <= target) & (target <= self._bounds[1])).all():
            return Point(distance, target, self._origin.theta, np.inf)
        restriction = self._restriction._replace(target=target)
        estimate = refit.first_maximum(self._solution, restriction, self._starts(target))[1]
        loss = self._solution.estimate.loglik - estimate.loglik
        if not np.isfinite(loss):
            return Point(distance, target, self._origin.theta, np.inf)
        self._watch(estimate.loglik, estimate.theta)
        self._latest = estimate.theta
        return Point(distance, target, estimate.theta, 2 * loss, bool(has_supremum(estimate)))

    def trace(self, distances: np.ndarray) -> list[Point]:
        """The profile at increasing distances."""
        points = []
        for distance in distances:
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
            if self._is_endless(z):
                self._look_for_peaks()
                end = np.where(self._length > 0, self._ahead, self._origin.target)
                return Limit(end, EDGE if np.isfinite(end).all() else UNBOUNDED, point.distance)
            distance = self._next(z)
        return self._failure()

    def _step_to(self, distance: float, z: float) -> Point:
        """A step that lands inside, but far from its forecast, may have leapt a valley."""
        last, se = self._inner[-1], self._solution._replace(meat=None).se
        for _ in range(6):
            point = self.visit(distance)
            forecast = self._starts(point.target)[0]
            miss, move = ((x - forecast)[se > 0] / se[se > 0] for x in (point.theta, last.theta))
            if point.root >= z or np.linalg.norm(miss) < 1e-4 + np.linalg.norm(move) / 2:
                break
            distance = last.distance + (distance - last.distance) / 4
        return point

    def _watch(self, loglik: float, theta: np.ndarray) -> None:
        gain = loglik - self._solution.estimate.loglik
        if self._watchful and gain > _HIGHER + 1e-12 * abs(loglik):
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
        last = self._inner[-1]
        if len(self._inner) == 1:
            restriction = self._restriction._replace(target=target)
            return [refit.projection(self._solution, restriction), last.theta]
        before, i = self._inner[-2], self._length.argmax()
        onward = (target - last.target)[i] / ((last.target - before.target)[i] or np.inf)
        return [last.theta + onward * (last.theta - before.theta), last.theta]

    def _capped(self, distance: float) -> float:
        last = self._inner[-1].distance
        return min(distance, last + _LONGEST_LOG_STEP / self._rate if self._rate else np.inf)

    def _next(self, z: float) -> float:
        """A secant step on the signed root, a little too long, so that it brackets the limit."""
        before, last = self._inner[-2:]
        rise = (last.root - before.root) / (last.distance - before.distance)
        step = 1.02 * (z - last.root) / rise if rise > 0 else np.inf
        longest = 3 * (last.distance - before.distance)
        return self._capped(last.distance + min(max(step, 1e-4 * last.distance), longest))

    def _is_endless(self, z: float) -> bool:
        """Whether the profile has levelled out, or has gone as far as means anything."""
        last = self._inner[-1]
        if self._rate and last.distance * self._rate > _FURTHEST_LOG + self._travelled:
            return True
        stretch = min(0.75 * last.distance, 5 / self._rate if self._rate else np.inf)
        since = sum(point.distance <= last.distance - stretch for point in self._inner) - 1
        change = np.ptp([point.fall for point in self._inner[since:]])
        level = change < min(1e-3, (z**2 - last.fall) / 100)
        if level and last.fall > 1e-2:
            return True
        return not self._rate and last.distance > (1e4 if level else _FURTHEST)

    def _close_in(self, outer: Point, z: float) -> Limit | None:
        """Narrow the bracket. None if its outer end was low only for want of a good start."""
        before, last = self._inner[-1], outer
        for turn in range(400):
            inner = self._inner[-1]
            guess = _secant(before, last, z)
            if last.sure and abs(last.root - z) < 1e-5 and before.sure:
                return self._found(guess if np.isfinite(guess) else last.distance)
            narrow = _is_narrow(inner, outer)
            doubtful = last is inner and not (outer.sure and np.isfinite(outer.fall))
            if narrow or doubtful:
                again = self._step_to(outer.distance, z)
                if again.root >= z:
                    outer = again
                else:
                    self._inner.append(inner := again)
                    if again.distance == outer.distance:
                        return None
            if narrow:
                if np.isfinite(outer.fall):
                    return self._found(inner.distance) if outer.sure else self._failure()
                return self._wall(inner)
            if not inner.distance < guess < outer.distance or turn % 8 == 7:
                guess = (inner.distance + outer.distance) / (2 if inner.distance else 4)
            before, last = last, self._step_to(guess, z)
            if last.root < z:
                self._inner.append(last)
            else:
                outer = last
        return self._failure()

    def _found(self, distance: float) -> Limit:
        return Limit(self._target(distance), FOUND, distance)

    def _failure(self) -> Limit:
        return Limit(self._origin.target * np.nan, FAILED, self._inner[-1].distance)

    def _wall(self, last: Point) -> Limit:
        """The last possible target: the bound itself, if that is what the ray ran into."""
        close = abs(self._ahead - last.target) < 1e-8 * abs(last.target - self._origin.target)
        return Limit(np.where(close, self._ahead, last.target), EDGE, last.distance)


def _secant(one: Point, other: Point, z: float) -> float:
    if one.root == other.root or not np.isfinite(one.root + other.root):
        return np.nan
    slope = (other.root - one.root) / (other.distance - one.distance or np.nan)
    return other.distance + (z - other.root) / slope


def _is_narrow(inner: Point, outer: Point) -> bool:
    if outer.distance - inner.distance < 1e-10 * outer.distance + 1e-30:
        return True
    return bool((abs(outer.target - inner.target) <= 4 * np.spacing(abs(inner.target))).all())
