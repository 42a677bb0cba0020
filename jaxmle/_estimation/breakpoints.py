"""Look across the kinks that a parameter moves through the data.

Each row that a breakpoint passes puts a kink or a jump in the log-likelihood, so every cell between
two rows may hold a maximum of its own, of which the derivatives elsewhere say nothing. This takes
the profile over the cells, and climbs from the best of them. It works on lanes; a fit has one.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxmle._estimation.climb import Summit
from jaxmle._estimation.estimate import Estimate, Status
from jaxmle._estimation.plan import Chart, Plan
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, irregular_signs
from jaxmle._numerics.sound.breaks import break_gaps, has_breaks
from jaxmle._spec.schema import Columns

_HIGHER = 1e-6  # a smaller gain is no other maximum
_STEPS = 30  # for each climb, which starts near its end or else stops at a kink
_ROUNDS = 6  # each starts from the best point of the one before
_RELEASED = 6  # the cells from which to climb freely
# Among more cells than these two make, the nearest and an even spread stand for the rest.
_NEAR = np.outer([-1, 1], [0.5, 1.5, 2.5, 3.5, 4.5, 6.5, 8.5, 11.5, 15.5, 21.5, 31.5, 47.5]).ravel()
_SPREAD = np.linspace(0, 1, 24)
_DIFFERENCE = 1e-4  # of a coordinate's size, for the slope of a gap
_SECANTS = 12
_FAR_MORE = 10
_ASIDE = 1e-7  # of a cell's width: so near a kink that curvature hardly counts
_LAST_BITS = 1e-13  # of a coordinate's size: far enough from a kink to be sure of the side
_ROUNDING = 1e-10  # a smaller relative change is none

_known: WeakKeyDictionary[Likelihood, bool] = WeakKeyDictionary()


class Landscapes(NamedTuple):
    """Log-likelihoods of one model. Every array has a leading axis of lanes."""

    climb: Callable[[np.ndarray, np.ndarray, int], Summit]  # of a start, what is free, and steps
    gaps: Callable[[np.ndarray], list[np.ndarray]]
    free: np.ndarray  # the same for all lanes, as is the next
    logarithmic: np.ndarray


def may_have_breakpoints(
    likelihood: Likelihood, columns: Callable[[], Columns], plan: Plan
) -> bool:
    """Whether to look at all. The form of the density decides, once; and a limit on steps holds."""
    if (found := _known.get(likelihood)) is None:
        theta = jax.ShapeDtypeStruct((likelihood.layout.size,), float)
        row = likelihood.example_row(columns())
        found = _known[likelihood] = has_breaks(likelihood.density.as_written, theta, row)
    return found and bool(plan.max_steps > 10 * _STEPS)


def gaps_of_rows(likelihood: Likelihood, sample: Sample, theta: Array) -> list[Array]:
    """For each change of formula, the numbers of all rows whose signs choose it."""
    of_row = partial(break_gaps, likelihood.density.as_written)
    return [gap.ravel() for gap in likelihood.each(of_row, theta, sample)]


def gaps_at(likelihood: Likelihood, sample: Sample, chart: Chart, u: Array) -> list[Array]:
    """The same at a point in search coordinates."""
    return gaps_of_rows(likelihood, sample, chart.theta(likelihood.layout, u))


def has_both_signs(gap: Array) -> Array:
    """Whether the rows, on the last axis, lie on both sides of a change of formula."""
    return (gap < 0).any(-1) & (gap > 0).any(-1)


def look_across(lanes: Landscapes, estimate: Estimate) -> np.ndarray:
    """The highest point found in each lane, which is the estimate's own unless one beats it."""
    u, value, regular = estimate.u, estimate.loglik, estimate.status == Status.CONVERGED
    with np.errstate(all="ignore"):
        if regular.all() and _is_smooth(lanes, u):
            return u
        axes = [axis for axis in _axes(lanes, u) if _Cells(lanes, axis, u).are_kinked()]
        for _ in range(_ROUNDS):
            before = value
            for axis in axes:
                for top in _Cells(lanes, axis, u).tops():
                    higher = np.isfinite(top.value) & (top.value > value + _HIGHER)
                    u, value = (
                        np.where(higher[:, None], top.u, u),
                        np.where(higher, top.value, value),
                    )
            if not (value > before).any():
                break
    return u


class _Axis(NamedTuple):
    """A direction that moves some entries of one gap. Its entries are at most 1 in size."""

    gap: int
    direction: np.ndarray
    entries: Array = True


def _is_smooth(lanes: Landscapes, u: np.ndarray) -> bool:
    """Whether one line in a general direction finds no kink, which spares trying each coordinate.

    A gap with all rows on one side is a mere guard, or an end of the support.
    """
    direction = irregular_signs(u.shape[1]) * lanes.free
    return not any(
        _Cells(lanes, _Axis(i, direction), u).are_kinked()
        for i, gap in enumerate(lanes.gaps(u))
        if has_both_signs(gap).any()
    )


def _axes(lanes: Landscapes, u: np.ndarray) -> Iterator[_Axis]:
    """Enough coordinates to move every entry. A knot, unlike a slope, moves them all alike."""
    directions = np.eye(u.shape[1])[lanes.free]
    slopes = [_slopes(lanes, u, _unit(lanes, u, direction))[1] for direction in directions]
    for gap, by_coordinate in enumerate(zip(*slopes, strict=True)):
        moving = [pair for pair in zip(directions, by_coordinate, strict=True) if pair[1].any()]
        left = np.ones(by_coordinate[0].shape, bool)
        for direction, slope in sorted(moving, key=lambda pair: _unevenness(pair[1])):
            if (entries := left & (slope != 0)).any():
                yield _Axis(gap, direction, entries)
                left = left & ~entries


def _unevenness(slopes: np.ndarray) -> tuple[float, int]:
    """How much the nonzero slopes differ in the lane that has most, and how many they are."""
    most = slopes[np.count_nonzero(slopes, axis=1).argmax()]
    most = most[most != 0]
    return round(most.std() / abs(most).mean(), 2), len(most)


def _unit(lanes: Landscapes, u: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """A direction in units of each coordinate's own size, since a knot may have no curvature."""
    return direction * (abs(u) + (lanes.logarithmic | (u == 0)))


def _slopes(
    lanes: Landscapes, u: np.ndarray, move: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The gaps, and their slopes along a move. Differences ask no derivative of the density."""
    here, there = lanes.gaps(u), lanes.gaps(u + _DIFFERENCE * move)
    slopes = [(b - a) / _DIFFERENCE for a, b in zip(here, there, strict=True)]
    return here, [np.where(np.isfinite(slope), slope, 0) for slope in slopes]


class _Cells:
    """The stretches of one axis through ``u`` that lie between its kinks, which go by rank."""

    def __init__(self, lanes: Landscapes, axis: _Axis, u: np.ndarray):
        self._lanes, self._gap, self._u = lanes, axis.gap, u
        self._along, self._moved = _unit(lanes, u, axis.direction), axis.direction != 0
        gaps, self._slope = (each[axis.gap] for each in _slopes(lanes, u, self._along))
        places = np.where(axis.entries & (self._slope != 0), -gaps / self._slope, np.inf)
        order = places.argsort(1)
        ranked = np.take_along_axis(places, order, 1)
        distinct = np.isfinite(ranked) & (np.diff(ranked, prepend=-np.inf) > 0)
        self._entries = np.take_along_axis(order, (~distinct).argsort(1, stable=True), 1)
        self._places = np.take_along_axis(places, self._entries, 1)
        self._last = np.maximum(distinct.sum(1, keepdims=True) - 1, 0)
        self._here = (distinct & (ranked < 0)).sum(1, keepdims=True) - 0.5

    def are_kinked(self) -> bool:
        """Whether the slope or the value jumps at a row nearby, as Huber's loss does nowhere."""
        ranks = np.clip(self._here + np.array([-1.5, 1.5]), 0, self._last).astype(int)
        width = np.diff(np.take_along_axis(self._places, ranks, 1)) / np.diff(ranks)
        aside = _ASIDE * np.where(np.isfinite(width), width, abs(self._places[:, :1]))
        aside = np.maximum(aside, _LAST_BITS)
        for rank in ranks.T:
            kink = self._between(np.c_[rank, rank])
            sides = (kink + side * aside * self._along for side in (-1, 1))
            if _jumps(*(self._lanes.climb(u, self._moved, 0) for u in sides)).any():
                return True
        return False

    def tops(self) -> Iterator[Summit]:
        """Where searches end that start from the cells with the highest profile."""
        climb, free = self._lanes.climb, self._lanes.free
        others = free & ~self._moved
        starts = (self._between(np.c_[cell, cell + 1]) for cell in self._chosen().T)
        held = [climb(start, others, _STEPS) for start in starts]
        values = np.array([np.where(np.isfinite(top.value), top.value, -np.inf) for top in held])
        points, lanes = np.array([top.u for top in held]), np.arange(len(self._u))
        for best in (-values).argsort(0)[:_RELEASED]:
            top = climb(points[best, lanes], free, _STEPS)
            # A search that stops at a kink leaves the other coordinates short of their best.
            yield top if top.regular.all() else climb(top.u, others, _STEPS)

    def _chosen(self) -> np.ndarray:
        """Cells, by the rank of the kink below. A lane with fewer than others repeats one."""
        every = np.arange(len(_NEAR) + len(_SPREAD))
        some = np.hstack([self._here + _NEAR - 0.5, _SPREAD * (self._last - 1)]).astype(int)
        cells = np.where(self._last > len(every), some, every)[:, : max(self._last.max(), 1)]
        return cells.clip(0, np.maximum(self._last - 1, 0))

    def _between(self, ranks: np.ndarray) -> np.ndarray:
        """The point midway between two kinks, by secants, since a gap need not be linear."""
        ranks = np.minimum(ranks, self._last)
        entries = np.take_along_axis(self._entries, ranks, 1)
        slope = np.take_along_axis(self._slope, entries, 1)
        left = np.take_along_axis(self._places, ranks, 1).mean(1, keepdims=True)
        move = step = np.nan_to_num(left, posinf=0)
        for _ in range(_SECANTS):
            gaps = self._lanes.gaps(self._u + move * self._along)[self._gap]
            now = -(np.take_along_axis(gaps, entries, 1) / slope).mean(1, keepdims=True)
            # Past the end of a gap's domain, go half of the way back.
            step = np.where(
                np.isfinite(now), step * now / (left - now), -abs(step) * np.sign(move) / 2
            )
            step = np.where(np.isfinite(step), step, 0)
            move, left = move + step, now
            if (abs(step) <= _ROUNDING * abs(move) + _LAST_BITS).all():
                break
        return self._u + move * self._along


def _jumps(below: Summit, above: Summit) -> np.ndarray:
    """Whether two points all but together differ by far more than their derivatives explain."""
    move = above.u - below.u
    slope = ((abs(below.gradient) + abs(above.gradient)) * abs(move)).sum(1)
    curvature = abs(below.curvature) + abs(above.curvature)
    bend = (abs(move)[:, None] * curvature * abs(move)[..., None]).sum((1, 2))
    turn = abs(((above.gradient - below.gradient) * move).sum(1))
    kink = turn > _FAR_MORE * bend + _ROUNDING * slope
    step = abs(above.value - below.value) > _FAR_MORE * slope + _HIGHER + _ROUNDING * abs(
        above.value
    )
    # A knot beyond the data leaves its effect undetermined, and perhaps zero.
    idle = (slope + bend == 0) & move.any(1)
    return np.isfinite(below.value + above.value) & (kink | step | idle)
