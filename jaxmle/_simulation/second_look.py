"""A second look, still in a batch, at lanes that are not plainly regular maxima.

The review of one fit takes milliseconds, which a study cannot spend on every replicate. Most
doubtful lanes are plain cases, though: a slow search, an edge, a ray that runs off, or a corner.
Each test here suffices for its status, and a lane that passes none is left to the review.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxmle._estimation import breakpoints
from jaxmle._estimation.climb import Summit, climb
from jaxmle._estimation.diagnosis.edges import onto_edges
from jaxmle._estimation.diagnosis.kinks import shrink
from jaxmle._estimation.diagnosis.passengers import passengers
from jaxmle._estimation.estimate import Estimate, Finding, Status
from jaxmle._estimation.maximise import unreviewed
from jaxmle._estimation.plan import Plan
from jaxmle._estimation.problem import Problem
from jaxmle._likelihood.likelihood import Likelihood
from jaxmle._numerics.arrays import Array
from jaxmle._spec.layout import Layout

_STEPS = 60
_SPENT = 1e-6  # a search with no more than this to gain has ended


class Terrains(NamedTuple):
    """Several log-likelihoods. ``run(fn, *own)`` gives ``fn(likelihood, problem, *own[i])``."""

    layout: Layout
    plan: Plan
    lanes: int
    run: Callable[..., Any]

    @property
    def logarithmic(self) -> np.ndarray:
        return self.layout.logarithmic(self.plan.chart.held)

    def climb(self, u: Array, free: Array, steps: Array) -> Summit:
        shape = self.lanes, self.layout.size
        u, free = np.broadcast_to(u, shape), np.broadcast_to(free, shape)
        return self.run(_climb, u, free, np.broadcast_to(steps, self.lanes).astype(np.int64))

    def at(self, u: np.ndarray) -> Summit:
        """The values there, from the solver that is compiled already."""
        return self.climb(u, False, 0)

    def drop(self, summit: Summit, move: np.ndarray) -> np.ndarray:
        """How much lower the log-likelihood is after ``move``; infinite where there is none."""
        there = self.at(summit.u + move).value
        return np.where(np.isfinite(there), summit.value - there, np.inf)

    def hold(self, summit: Summit, pins: np.ndarray) -> tuple[Summit, np.ndarray]:
        """The maximum over the other coordinates, and whether it is regular and hardly higher."""
        free = self.plan.free & ~pins
        rest = self.climb(summit.u, free, _STEPS * pins.any(1))
        sound = (rest.regular | ~free.any(1)) & (abs(rest.value - summit.value) < 1e-4)
        return rest._replace(steps=summit.steps + rest.steps), pins.any(1) & sound


def _climb(likelihood: Likelihood, problem: Problem, u: Array, free: Array, steps: Array) -> Summit:
    plan = problem.plan._replace(start=u, free=free, max_steps=steps)
    return climb(likelihood, problem.data.sample, plan)


def _shrink(likelihood: Likelihood, problem: Problem, u: Array, widths: Array) -> Array:
    return shrink(likelihood, problem.data.sample, problem.plan.chart, u, widths)


def _gaps(likelihood: Likelihood, problem: Problem, u: Array) -> list[Array]:
    return breakpoints.gaps_at(likelihood, problem.data.sample, problem.plan.chart, u)


def across_breakpoints(terrains: Terrains, estimate: Estimate) -> np.ndarray:
    """Each lane's highest point among the cells that the kinks of a breakpoint divide."""
    gaps, free = partial(terrains.run, _gaps), terrains.plan.free
    lanes = breakpoints.Landscapes(terrains.climb, gaps, free, terrains.logarithmic)
    return breakpoints.look_across(lanes, estimate)


def settle(terrains: Terrains) -> tuple[Estimate, np.ndarray]:
    """Each lane's estimate, ``UNVERIFIED`` if it needs a review; and whose derivatives failed."""
    plan = terrains.plan
    summit = terrains.climb(plan.start, plan.free, min(_STEPS, plan.max_steps))
    estimate = unreviewed(summit, plan)
    estimate.status[~summit.regular] = Status.UNVERIFIED
    for test in (_on_an_edge, _running_off, _in_a_corner):
        doubtful = (estimate.status == Status.UNVERIFIED) & np.isfinite(summit.value)
        if plan.max_steps > 10 * _STEPS and (found := test(terrains, summit, doubtful)):
            passed, verdict = found
            for array, values in zip(estimate, verdict, strict=True):
                array[passed] = values[passed]
    return estimate, summit.spoiled


Found = tuple[np.ndarray, Estimate] | None
"""Which lanes pass a test, and the estimates that hold for those; None if no lane could."""


def _on_an_edge(terrains: Terrains, summit: Summit, doubtful: np.ndarray) -> Found:
    """Towards an edge, what is left to gain fades as an exponential of a logarithm or a logit.

    So the slope is tiny, and the curvature is a small multiple of it.
    """
    slope, bend = abs(summit.gradient), np.diagonal(summit.curvature, 0, 1, 2)
    fading = (slope < _SPENT) & (bend > 0.4 * slope) & (bend < 4.5 * slope) & (slope > 1e-13)
    pins = fading & terrains.plan.free & terrains.logarithmic & doubtful[:, None]
    if not pins.any():
        return None
    rest, passed = terrains.hold(summit, pins)
    outward = np.sign(summit.gradient) * pins
    theta, forced = onto_edges(lambda u: terrains.at(u).theta, rest.u, terrains.plan.free, outward)
    # Rounding in the formula can fake a slope that small, but not a fall that follows from it.
    inward = -outward * np.where(pins, np.log(1e-4 / slope) * slope / bend, 0)
    fall = terrains.drop(rest, inward)
    passed &= np.isfinite(theta).all(1) & (fall > 1e-5) & (fall < 1e-2)
    verdict = _verdict(terrains, rest, Status.BOUNDARY, (pins | forced) * Finding.EDGE)
    return passed, verdict._replace(theta=theta, root=rest.root)


def _running_off(terrains: Terrains, summit: Summit, doubtful: np.ndarray) -> Found:
    """Under complete separation, scaling all the estimates up never loses, and down soon does."""
    free = terrains.plan.free
    ray = summit.u * free
    slope = (summit.gradient * ray).sum(1)
    passed = doubtful & (slope > 0) & (slope < 100 * _SPENT) & ~(free & terrains.logarithmic).any()
    if not passed.any():
        return None
    far = terrains.at(summit.u + 3 * ray)
    half, quarter = (terrains.drop(summit, -share * ray) for share in (0.5, 0.75))
    passed &= (far.value > summit.value) & (far.value < summit.value + 100 * _SPENT)
    passed &= (half > slope) & (half < 0.1) & (quarter > 2 * half) & np.isfinite(quarter)
    pull = abs(ray) * np.sqrt(abs(np.diagonal(summit.curvature, 0, 1, 2)))
    runs = pull > 1e-6 * pull.max(1, keepdims=True)
    carried = passengers(partial(terrains.drop, summit), summit.u - terrains.plan.start, runs)
    findings = np.where(carried, Finding.FLAT, runs * Finding.RUNS)
    verdict = _verdict(terrains, summit, Status.DIVERGED, findings)
    drift = np.where(carried, 0, far.theta - summit.theta)
    # Nothing is left free in the limit.
    verdict = verdict._replace(root=np.zeros_like(summit.root), drift=drift)
    return passed & (runs == free).all(1), verdict


def _in_a_corner(terrains: Terrains, summit: Summit, doubtful: np.ndarray) -> Found:
    """At a kink or a wall, a tiny step uphill fails to give the gain that the gradient promises."""
    if not (doubtful := doubtful & np.isfinite(summit.gradient).all(1)).any():
        return None
    widths, blocked = _widths(terrains, summit), np.zeros_like(doubtful)
    for move in _along_axes(terrains, 1e-3 * widths * np.sign(summit.gradient)):
        promise = (move * summit.gradient).sum(1)
        blocked |= doubtful & (promise > 1e-5) & (terrains.drop(summit, move) > -promise / 2)
    if not blocked.any():
        return None
    reach = np.where(terrains.logarithmic, np.minimum(30 * widths, 3), 30 * widths)
    u = terrains.run(_shrink, summit.u, reach * blocked[:, None])
    travelled = np.linalg.norm(np.where(reach > 0, (u - summit.u) / reach, 0), axis=1)
    top = terrains.climb(u, terrains.plan.free, 0)._replace(steps=summit.steps)
    pins = _cornered(terrains, top, widths) & (blocked & (travelled < 0.3))[:, None]
    rest, passed = terrains.hold(top, pins)
    return passed, _verdict(terrains, rest, Status.NONREGULAR, pins * Finding.KINK)


def _cornered(terrains: Terrains, top: Summit, widths: np.ndarray) -> np.ndarray:
    """The coordinates that fall both ways, in a straight line or off a wall, as no pole does."""
    pins = np.zeros(top.u.shape, bool)
    for move in _along_axes(terrains, 1e-6 * widths):
        near, far = (
            np.array([terrains.drop(top, side * length * move) for side in (1, -1)])
            for length in (1, 10)
        )
        straight = (near > 1e-9) & (abs(far / near - 10) < 1)
        falls = (straight | np.isinf(near)).all(0) & straight.any(0)
        pins |= falls[:, None] & (move != 0)
    return pins


def _along_axes(terrains: Terrains, moves: np.ndarray) -> list[np.ndarray]:
    axes = np.eye(terrains.layout.size, dtype=bool)[terrains.plan.free]
    return [np.where(axis, moves, 0) for axis in axes]


def _widths(terrains: Terrains, summit: Summit) -> np.ndarray:
    """How far each free coordinate moves to change the log-likelihood by about 1."""
    bend = np.sqrt(abs(np.diagonal(summit.curvature, 0, 1, 2)))
    widths = 1 / np.fmax(bend, abs(summit.gradient))
    widths = np.where(terrains.logarithmic, np.fmin(widths, 1), widths)
    return np.where(terrains.plan.free, np.where(np.isfinite(widths), widths, 1), 0)


def _verdict(terrains: Terrains, summit: Summit, status: Status, findings: np.ndarray) -> Estimate:
    findings = np.maximum(findings, findings[:, terrains.layout.twins])
    statuses, root = np.full(terrains.lanes, int(status)), np.full_like(summit.root, np.nan)
    drift = np.zeros_like(summit.u)
    return Estimate(
        summit.theta, summit.u, root, summit.value, statuses, summit.steps, findings, drift
    )
