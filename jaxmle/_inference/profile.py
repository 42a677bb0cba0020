"""Profile-likelihood limits and curves, for an entry or a function, and regions for two entries."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxmle._estimation.estimate import Finding, Status
from jaxmle._estimation.problem import ROBUST, Solution
from jaxmle._inference import delta, null_fit, refit
from jaxmle._inference.course import Point
from jaxmle._inference.evidence import has_supremum
from jaxmle._inference.function import Function
from jaxmle._inference.hypothesis import allowed_moves, entries_read
from jaxmle._inference.quick_limits import quick_limits
from jaxmle._inference.ray import EDGE, FAILED, FOUND, UNBOUNDED, HigherPoint, Limit, Ray
from jaxmle._inference.restriction import Equations, Restriction, Values, independent

_PURPOSE = "A profile likelihood"
_STEPS_A_SIDE = 20
_MOST_LANDMARKS = 6  # entries, each of which costs a profile
_UNMOVED = 1e-6  # the share of a value by which two searches for it may differ
_NEARING = (1e-1, 1e-3, 1e-5)  # shares of the way, over which a logarithm grows by equal steps
_CONVERGED = int(Status.CONVERGED)


class Interval(NamedTuple):
    limits: np.ndarray  # (low, high)
    verdicts: tuple[str, str]


class Component(NamedTuple):
    """One result of a function."""

    function: Function
    row: int


Quantity = int | Component
"""What is profiled: an entry, by its place, or a function."""


def prepared(solution: Solution) -> tuple[Solution, list[str]]:
    """A fit that can be profiled, and the reasons to doubt the level of its intervals."""
    solution, doubts = refit.single(solution, _PURPOSE), []
    refit.require_true_likelihood(solution.problem, _PURPOSE, 'method="wald"')
    refit.require_no_equations(solution.problem, _PURPOSE)
    if (kind := solution.problem.options.covariance) in ROBUST:
        doubts.append(f"A profile likelihood assumes the model, and ignores the {kind} covariance.")
    if solution.estimate.status != _CONVERGED:
        null_fit.require_supremum(solution.estimate, "The fit")
        if solution.estimate.status == Status.NONREGULAR:
            doubts.append(
                "The fit is NONREGULAR, so the chi-square cutoff of a profile may not give the "
                "stated level. Check the limits with jm.lr_test(..., reps=, seed=)."
            )
    return solution, doubts


def from_the_top[Result](
    solution: Solution, work: Callable[["Profiler"], Result]
) -> tuple[Result, Solution, list[str]]:
    """Do ``work``, and start it again from any better maximum that it meets."""
    best = solution
    news: list[str] = []
    for _ in range(20):
        try:
            return work(Profiler(best, watchful=True)), best, news
        except HigherPoint as higher:
            better = refit.refitted(best, higher.theta)
        if not (has_supremum(better.estimate) and better.estimate.loglik > best.estimate.loglik):
            break
        best, news = better, [refit.higher_maximum(solution, better)]
    news.append(
        "The profile rises above the fit's maximum, towards no better one: the likelihood may be "
        "unbounded. The limits are measured from the local maximum."
    )
    return work(Profiler(best, watchful=False)), best, news


@dataclass(frozen=True)
class Profiler:
    """The profiles of one fit. If ``watchful``, it raises `HigherPoint` when it meets one."""

    solution: Solution
    watchful: bool
    _halfway: dict[tuple[int, float], list[Point]] = field(default_factory=dict)

    def all_entries(self, z: float) -> np.ndarray:
        """The limits of every entry, (K, 2)."""
        limits = self._quick(None, z)
        if np.isnan(limits).any():
            twins = self.solution.problem.spec.layout.twins
            limits = limits.copy()
            for i in np.flatnonzero(np.isnan(limits).any(1)).tolist():
                limits[i] = limits[twins[i]] if twins[i] < i else self._by_rays(i, z).limits
        return limits

    def interval(self, quantity: Quantity, z: float) -> Interval:
        if isinstance(quantity, Component):
            return self._through_entry(quantity, z) or self._by_rays(quantity, z)
        limits = self._quick(np.array([quantity]), z)[0]
        if np.isnan(limits).any():
            return self._by_rays(quantity, z)
        return Interval(limits, (FOUND, FOUND))

    def curve(self, quantity: Quantity, z: float) -> tuple[np.ndarray, np.ndarray]:
        """Increasing values, and the profile log-likelihood, out to where its root is ``z``."""
        estimate = self.solution.estimate
        value = self.value(quantity)
        points = [(value, 0.0)] if np.isfinite(value) else []
        for side in (-1, 1):
            limit = self._limit(quantity, side, z)
            # The limit of an endless side is too far away to show beside the other.
            reach = limit.distance if limit.verdict == FOUND else min(limit.distance, 4 * z)
            traced = self._ray(quantity, side, z).trace(reach, _STEPS_A_SIDE) if reach else []
            points += [(p.target[0], p.fall) for p in traced if p.is_clear]
        values, falls = np.reshape(sorted(points), (-1, 2)).T
        return values, estimate.loglik - falls / 2

    def region(self, entries: np.ndarray, z: float, count: int) -> list[Limit]:
        """Where ``count`` rays from the estimates of two entries leave their joint region."""
        restriction, bounds = self._values(entries), self._bounds(entries)
        jacobian = restriction.measure(self.solution.estimate.theta)[1]
        root = delta.spread(self.solution._replace(meat=None), jacobian).root
        lengths = np.array([self._first_step(i) for i in entries])
        correlation = np.nan_to_num(root[0] @ root[1] / np.linalg.norm(root, axis=1).prod())
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        # These steps trace the ellipse of the quadratic model.
        turns = np.stack([angles, angles - np.arccos(np.clip(correlation, -1, 1))], axis=1)
        steps = np.cos(turns).round(15) * lengths
        return [
            Ray(self.solution, restriction, step, bounds, watchful=self.watchful).limit(z)
            for step in steps
        ]

    def height(self, entries: np.ndarray, target: np.ndarray) -> float:
        """The profile log-likelihood with some entries at ``target``."""
        restriction, solution = self._values(entries)._replace(target=target), self.solution
        low, high = self._bounds(entries)
        if not ((low <= target) & (target <= high)).all():
            return -np.inf
        loglik = refit.restricted(solution, restriction)[1].loglik
        return -np.inf if np.isnan(loglik) else loglik

    def value(self, quantity: Quantity) -> float:
        return self._restriction(quantity).target[0]

    def dimensions(self, entries: np.ndarray) -> int:
        """In how many ways these entries can vary."""
        problem = self.solution.problem
        moves = allowed_moves(problem.spec.layout, np.asarray(problem.plan.chart.held), entries)
        return len(independent(moves)[0])

    @cached_property
    def _top(self) -> np.ndarray:
        """The estimates. If one runs off, another may near its edge in step, and is kept short."""
        problem, estimate = self.solution.problem, self.solution.estimate
        if (estimate.findings == Finding.RUNS).any():
            return refit.short_of_edges(problem, problem.plan, estimate)
        return estimate.theta

    def _can_move(self, quantity: Quantity) -> bool:
        problem, theta = self.solution.problem, self.solution.estimate.theta
        layout, plan = problem.spec.layout, jax.device_get(problem.plan)
        if not isinstance(quantity, Component):
            return self.dimensions(np.array([quantity])) > 0
        read = entries_read(quantity.function, layout, plan, theta)[quantity.row]
        slope = np.nan_to_num(quantity.function.expand(theta)[1][quantity.row])
        if not read.any() or not slope[read].any():
            return bool(read.any())
        moves = allowed_moves(layout, plan.chart.held, np.flatnonzero(read))
        return bool((abs(moves @ slope) > 1e-12 * abs(moves) @ abs(slope)).any())

    def _quick(self, entries: np.ndarray | None, z: float) -> np.ndarray:
        if self.solution.estimate.status == _CONVERGED:
            return quick_limits(self.solution, entries, z)
        return np.full(
            (len(self.solution.estimate.theta if entries is None else entries), 2), np.nan
        )

    def _by_rays(self, quantity: Quantity, z: float) -> Interval:
        low, high = (self._limit(quantity, side, z) for side in (-1, 1))
        return Interval(np.append(low.target, high.target), (low.verdict, high.verdict))

    def _limit(self, quantity: Quantity, side: int, z: float) -> Limit:
        value, estimate = self._restriction(quantity).target, self.solution.estimate
        if np.isfinite(value).all() and not self._can_move(quantity):
            return Limit(value, FOUND, 0.0)
        if isinstance(quantity, Component):
            known = np.append(value, [mark.target for mark in self._landmarks(quantity, z)])
            if (side * known == np.inf).any() or self._has_pole(quantity, side, z):
                return Limit(np.array([side * np.inf]), UNBOUNDED, 0.0)
            if not np.isfinite(known).any():
                return Limit(value * np.nan, FAILED, 0.0)
        else:
            bound = self._bounds(np.array([quantity]))[side > 0]
            runs = (
                estimate.findings[quantity] == Finding.RUNS and side * estimate.drift[quantity] > 0
            )
            if runs or value == bound:
                return Limit(bound, EDGE if np.isfinite(bound) else UNBOUNDED, 0.0)
        return self._ray(quantity, side, z).limit(z)

    def _landmarks(self, quantity: Component, z: float) -> list[Point]:
        """Points halfway to the limits of the irregular entries, with the function's values.

        On an edge or far out on a ridge, the curvature says nothing of how far a function can move,
        or by which entries. These points do, and each is inside the function's limits too.
        """
        problem, estimate = self.solution.problem, self.solution.estimate
        loose = np.flatnonzero(estimate.findings != Finding.NONE)
        if not len(loose):
            return []
        function, row = quantity
        plan = jax.device_get(problem.plan)
        read = entries_read(function, problem.spec.layout, plan, estimate.theta)[row]
        chosen = loose[np.argsort(~read[loose], kind="stable")][:_MOST_LANDMARKS].tolist()
        points = [point for entry in chosen for point in self._inside(entry, z / 2)]
        points += self._amid(points, z)
        return [point._replace(target=function.expand(point.theta)[0][[row]]) for point in points]

    def _amid(self, points: list[Point], z: float) -> list[Point]:
        """Their mean, if it is inside the limits. A product may need several entries to move."""
        if len(points) < 2:
            return []
        theta = np.mean([point.theta for point in points], axis=0)
        mean = points[0]._replace(theta=theta, fall=self._fall_at(theta))
        return [mean] if mean.fall < z**2 else []

    def _has_pole(self, quantity: Component, side: int, z: float) -> bool:
        """Whether a function grows without limit on the way from a landmark to the estimates.

        A search stops short of a wall, so the value at the estimates is merely large.
        """
        function, row = quantity
        for mark in self._landmarks(quantity, z):
            way = self._top + np.outer(_NEARING, mark.theta - self._top)
            values = [function.expand(theta)[0][row] for theta in way]
            first, second = side * np.diff(values)
            grows = second > 0.9 * first > _UNMOVED * abs(values[0])
            if grows and self._fall_at(way[1]) < z**2:
                return True
        return False

    def _fall_at(self, theta: np.ndarray) -> float:
        problem = self.solution.problem
        height = refit.glance(problem, refit.own_plan(problem, theta)).value
        return 2 * (self.solution.estimate.loglik - height)

    def _inside(self, entry: int, z: float) -> list[Point]:
        """The points at an entry's limits, where it has any."""
        if (entry, z) not in self._halfway:
            points = (self._limit(entry, side, z).point for side in (-1, 1))
            self._halfway[entry, z] = [point for point in points if point is not None]
        return self._halfway[entry, z]

    def _through_entry(self, quantity: Component, z: float) -> Interval | None:
        """A monotone function of one entry takes that entry's limits, and needs no new program."""
        problem, estimate = self.solution.problem, self.solution.estimate
        function, row = quantity
        plan = jax.device_get(problem.plan)
        read = entries_read(function, problem.spec.layout, plan, estimate.theta)[row]
        if read.sum() != 1:
            return None
        entry, root = int(read.argmax()), np.nan_to_num(estimate.root)
        for move in np.concatenate([root.T, -root.T]) * 2 * z:
            slope = function.expand(estimate.theta + move)[1][row]
            if (abs(slope[~read & ~plan.chart.held]) > 0).any():
                return None
        limits, verdicts = self.interval(entry, z)
        finite = np.where(np.isinf(limits), estimate.theta[entry], limits)
        grid = [limits[0], *np.linspace(finite[0], finite[1], 17), limits[1]]
        values = np.array(
            [function.expand(np.where(read, x, estimate.theta))[0][row] for x in grid]
        )
        if np.isnan(values).any() or not (_ascends(values) or _ascends(-values)):
            return None
        ends = [
            verdict if verdict == FOUND else EDGE if np.isfinite(value) else UNBOUNDED
            for verdict, value in zip(verdicts, values[[0, -1]], strict=True)
        ]
        order = 1 if _ascends(values) else -1
        return Interval(values[[0, -1]][::order], (ends[::order][0], ends[::order][1]))

    def _ray(self, quantity: Quantity, side: int, z: float) -> Ray:
        if isinstance(quantity, Component):
            bounds = np.array([-np.inf]), np.array([np.inf])
            origin, length = self._outset(quantity, side, z)
        else:
            bounds = self._bounds(np.array([quantity]))
            origin, length = None, self._first_step(quantity)
        restriction, step = self._restriction(quantity), np.array([side * length])
        return Ray(self.solution, restriction, step, bounds, watchful=self.watchful, origin=origin)

    def _outset(self, quantity: Component, side: int, z: float) -> tuple[Point | None, float]:
        """The landmark furthest to one side of the estimate, if any is, and a first step."""
        value = self.value(quantity)
        marks = [mark for mark in self._landmarks(quantity, z) if np.isfinite(mark.target).all()]
        values = np.array([mark.target[0] for mark in marks])
        span = abs(values - value).max(initial=0) if np.isfinite(value) else np.inf
        if np.isfinite(value) and span <= np.fmax(self._se(quantity), _UNMOVED * abs(value)):
            return None, self._first_step(quantity)
        furthest = marks[np.argmax(side * values)]
        if np.isfinite(value) and side * (furthest.target[0] - value) < span / 100:
            return None, span
        # A runaway's value may be any number of times the size of its limit.
        lengths = min(span, abs(values).max()), span, 1
        return furthest, float(next(x for x in lengths if 0 < x < np.inf))

    def _se(self, quantity: Quantity) -> float:
        solution = self.solution._replace(meat=None)
        jacobian = self._restriction(quantity).measure(solution.estimate.theta)[1]
        return delta.spread(solution, jacobian).se.max()

    def _first_step(self, quantity: Quantity) -> float:
        """A standard error if there is one, and otherwise a part of the way back to the start."""
        restriction = self._restriction(quantity)
        value = restriction.target[0]
        way = abs(value - restriction.measure(self.solution.problem.spec.layout.start)[0][0])
        lengths = self._se(quantity), way / 8 * (way > _UNMOVED * abs(value)), abs(value) / 8, 0.125
        length = next(x for x in lengths if 0 < x < np.inf)
        if isinstance(quantity, Component):
            return length
        gaps = abs(np.array(self._bounds(np.array([quantity]))) - value)
        return min(length, gaps[gaps > 0].min())

    def _restriction(self, quantity: Quantity) -> Restriction:
        if not isinstance(quantity, Component):
            return self._values(np.array([quantity]))
        problem, rows = self.solution.problem, np.array([quantity.row])
        target = quantity.function.expand(self._top)[0][rows]
        plan = jax.device_get(problem.plan)
        return Equations(problem.spec, plan, quantity.function, rows, target, self.solution.se)

    def _values(self, entries: np.ndarray) -> Values:
        problem = self.solution.problem
        plan = jax.device_get(problem.plan)
        return Values(problem.spec, plan, entries, self.solution.estimate.theta[entries])

    def _bounds(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.solution.problem.spec.layout.bounds
        return low[entries], high[entries]


def _ascends(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all())
