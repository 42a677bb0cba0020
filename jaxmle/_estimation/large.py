"""Newton's method on a large sample, driven from the host so that it needs few full passes.

Only the sum over one block of rows is compiled. A subsample gives a start, and a curvature for
cheap steps. The search ends on exact derivatives of all the rows, and starts afresh if they do not
bear the subsample out. On an accelerator a full pass costs hardly more than a short one, so every
pass there is exact.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_default_device
from jax.sharding import Mesh

from jaxmle._estimation.climb import STEPS_A_RUN, Summit, chart_expansion, through_chart
from jaxmle._estimation.plan import Chart, Plan
from jaxmle._likelihood.likelihood import Independent, Likelihood, Sample
from jaxmle._numerics import blocks, device, rows, settings
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.linalg import restrict, whitener
from jaxmle._numerics.trust_region import Local, Stop, ascend

_SUBSAMPLE = 16384
_SUBSAMPLE_STEPS = 200
_MANY_PARAMETERS = 16  # with more, a pass without the Hessian saves enough to compile it
_CHEAP_STEPS = 30
# The last Newton step is taken but not evaluated. Over 1e-5 standard errors, the curvature of so
# many rows hardly changes.
_ENOUGH = 5e-11
_SAME_PEAK = 3  # the factor by which two measures of one peak's curvature may differ

_latest = blocks.Latest()


def is_large(likelihood: Likelihood, sample: Sample) -> bool:
    """Whether a pass over the sample takes longer than a step of the solver does in NumPy."""
    work = len(sample.weights) * (500 + likelihood.layout.size**2)
    return work > 2e7 and isinstance(likelihood, Independent)


def climb_large(
    likelihood: Likelihood, sample: Sample, plan: Plan, devices: Sequence[Any] | None = None
) -> Summit:
    """What `climb` gives, for concrete data, whose rows may be shared among ``devices``."""
    likelihood.require_independent_rows("devices=")
    sample, plan = jax.tree.map(np.asarray, (sample, plan))
    mesh = blocks.mesh_of(devices)
    home = jax.default_device.value if mesh is None else mesh.local_devices[0]
    with settings.usual(), jax.default_device(home), np.errstate(all="ignore"):
        stop, steps = _search(likelihood, sample, plan, mesh)
    theta, root = likelihood.program(_declared)(plan.chart, stop.point, stop.whitener)
    taken, regular = np.int64(steps + stop.steps), np.bool_(stop.regular)
    value, gradient, curvature = stop.local
    return Summit(
        stop.point, theta, value[()], gradient, curvature, root, taken, regular, stop.spoiled
    )


def _search(
    likelihood: Likelihood, sample: Sample, plan: Plan, mesh: Mesh | None
) -> tuple[Stop, int]:
    """Where Newton's method stops, and the steps that led up to its start."""
    shares = 1 if mesh is None else mesh.size
    size = shares * min(likelihood.chunk_size(sample), math.ceil(len(sample.weights) / shares))
    cut, passes = partial(_cut, size, mesh), partial(_Passes, likelihood, plan.chart, mesh)
    parts = _latest.blocks(sample, (size, mesh, get_default_device()), partial(cut, sample))
    whole, budget = passes(sample, parts), min(plan.max_steps, STEPS_A_RUN)
    # A tight limit on the steps is meant for Newton's own.
    takes_short_cuts = budget > _SUBSAMPLE_STEPS + _CHEAP_STEPS and device.profile().is_cpu
    drawn = _subsamples(sample, len(plan.start)) if takes_short_cuts else ()
    found = _short_cut(whole, (passes(few, cut(few)) for few in drawn), plan, budget)
    return found or (whole.ascend(plan, budget), 0)


class _Passes:
    """Passes over a sample, which has been cut into ``parts``."""

    def __init__(
        self,
        likelihood: Likelihood,
        chart: Chart,
        mesh: Mesh | None,
        sample: Sample,
        parts: list[Sample],
    ):
        self._likelihood, self._chart, self._mesh = likelihood, blocks.share(chart, mesh), mesh
        self._blocks, self._weights = parts, sample.weights
        self._latest: tuple[Array, Local | None] = (None, None)
        self.was_concave = True  # at every point that an ascent has tried
        self.has_cheap_slope = likelihood.layout.size > _MANY_PARAMETERS and device.profile().is_cpu

    @property
    def mean_weight(self) -> float:
        return self._weights.mean()

    def exact(self, u: np.ndarray) -> Local:
        point, local = self._latest
        if local is None or not np.array_equal(u, point):
            local = self._sum(u, curved=True)
            self._latest = u, local
        return local

    def slope(self, u: np.ndarray) -> Local:
        """The value and the gradient, with a curvature that is not to be read."""
        if not self.has_cheap_slope:
            return self.exact(u)
        return self._sum(u, curved=False)._replace(curvature=np.zeros(()))

    def ascend(self, plan: Plan, steps: int, enough: float = _ENOUGH) -> Stop:
        def watched(u: np.ndarray) -> Local:
            local = self.exact(u)
            self.was_concave &= np.isfinite(whitener(restrict(local.curvature, plan.free))).all()
            return local

        return ascend(
            watched, plan.start, plan.free, steps, plan.scaled, probe=self.slope, enough=enough
        )

    def _sum(self, u: np.ndarray, *, curved: bool) -> Local:
        program = self._likelihood.program(_block_sum, self._mesh, curved)
        return blocks.sum_blocks(program, self._blocks, self._chart, blocks.share(u, self._mesh))


def _cut(size: int, mesh: Mesh | None, sample: Sample) -> list[Sample]:
    """Blocks of ``size`` rows on their devices, less any that have no weight."""
    starts = (i for i in range(0, len(sample.weights), size) if sample.weights[i : i + size].any())
    return [blocks.place(_block(sample, start, size), mesh) for start in starts]


def _block(sample: Sample, start: int, size: int) -> Sample:
    columns, weights = part = jax.tree.map(lambda x: x[start : start + size], sample)
    if len(weights) == size:
        return part
    columns = {name: rows.padded(column, size, column[0]) for name, column in columns.items()}
    return Sample(columns, rows.padded(weights, size, 0))


def _block_sum(
    likelihood: Likelihood, mesh: Mesh | None, curved: bool, block: Sample, chart: Chart, u: Array
) -> Local:
    def over(share: Sample, chart: Chart, u: Array) -> Local:
        return chart_expansion(likelihood, share, chart, curved=curved)(u)

    return blocks.sum_shares(over, mesh, block, chart, u)


def _declared(likelihood: Likelihood, chart: Chart, u: Array, axes: Array) -> tuple[Array, Array]:
    return through_chart(partial(chart.theta, likelihood.layout), u, axes)


def _subsamples(sample: Sample, parameters: int) -> Iterator[Sample]:
    """One row from each of many equal stretches of the weight, so that their order is no harm."""
    wanted = min(max(_SUBSAMPLE, 256 * parameters), np.count_nonzero(sample.weights) / 4)
    size = 2 ** math.floor(math.log2(wanted))
    if size < max(_SUBSAMPLE / 4, 30 * parameters):
        return
    reach = np.cumsum(sample.weights)
    stretch = reach[-1] / size
    # A fixed seed, so that a fit is a function of its arguments.
    rng, weights = np.random.default_rng(0), np.full(size, stretch)
    while True:
        chosen = np.searchsorted(reach[:-1], stretch * (np.arange(size) + rng.random(size)))
        yield Sample({name: v[chosen] for name, v in sample.columns.items()}, weights)


def _short_cut(
    whole: _Passes, subsamples: Iterator[_Passes], plan: Plan, budget: int
) -> tuple[Stop, int] | None:
    """A search by way of a subsample's maximum, unless that may lie in another basin."""
    if (few := next(subsamples, None)) is None:
        return None
    cold = few.exact(plan.start).value  # which the first step then finds ready
    rough = few.ascend(plan, _SUBSAMPLE_STEPS)
    if not rough.regular:
        return None
    lead = (rough.local.value - cold) / few.mean_weight
    sure = lead > 100 + 10 * len(plan.start)  # that its maximum is better than the start
    # Where the log-likelihood is not concave, chance can choose the peak. Then two must agree.
    if not few.was_concave and not (sure and _is_seconded(few, rough, next(subsamples), plan)):
        return None
    start, steps = _warm_start(whole, rough, plan, sure)
    stop = whole.ascend(plan._replace(start=start), budget - steps)
    if np.array_equal(start, plan.start):
        return stop, steps
    # A bump of noise has a curvature that the rest of the rows do not share.
    shared = np.diag(rough.local.curvature) < _SAME_PEAK * np.diag(stop.local.curvature)
    borne_out = stop.regular and shared.all() and _is_on_peak(few, rough, stop.point)
    return (stop, steps) if borne_out else None


def _is_seconded(few: _Passes, rough: Stop, other: _Passes, plan: Plan) -> bool:
    """Whether another subsample comes to the same peak, stopping within a standard error of it."""
    second = other.ascend(plan, _SUBSAMPLE_STEPS, enough=other.mean_weight / 2)
    return _is_on_peak(few, rough, second.point)


def _is_on_peak(few: _Passes, top: Stop, u: np.ndarray) -> bool:
    """Whether the fall from a subsample's maximum to ``u`` is what its curvature foretells."""
    move = u - top.point
    fall = (top.local.value - few.slope(u).value) / few.mean_weight
    foretold = move @ top.local.curvature @ move / 2 / few.mean_weight
    return bool(foretold < _SAME_PEAK * fall + 1 and fall < _SAME_PEAK * foretold + 1)


def _warm_start(whole: _Passes, rough: Stop, plan: Plan, sure: bool) -> tuple[np.ndarray, int]:
    """A point near the maximum, or else the plan's own start, and the steps that it took."""
    point, here = rough.point, whole.slope(rough.point)
    if not sure and (cold := whole.slope(plan.start)).value > here.value:
        point, here = plan.start, cold
    if not np.isfinite(here.value + here.gradient[plan.free].sum()):
        return plan.start, 0
    steps = 0
    if whole.has_cheap_slope:
        point, steps = _cheap_steps(whole, point, here, rough.whitener, plan.free)
    return point, rough.steps + steps


def _cheap_steps(
    whole: _Passes, u: np.ndarray, here: Local, axes: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, int]:
    """BFGS from an approximate curvature, for as long as it converges quickly."""
    inverse, last_gain = np.eye(len(u)), 0.0
    slope = np.where(free, here.gradient, 0) @ axes
    for steps in range(_CHEAP_STEPS):
        move = inverse @ slope
        point, gain = u + axes @ move, move @ slope / 2
        if gain**2 < _ENOUGH * last_gain / 3:  # at this rate, the next point is the top
            return point, steps + 1
        there = whole.slope(point)
        left = np.where(free, there.gradient, 0) @ axes
        no_lower = there.value >= here.value - 1e-12 * abs(here.value)
        if not (no_lower and left @ inverse @ left < gain):
            return u, steps
        inverse = _bfgs(inverse, move, slope - left)
        u, here, slope, last_gain = point, there, left, gain
    return u, _CHEAP_STEPS


def _bfgs(inverse: np.ndarray, move: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """The inverse curvature, once the gradient has been seen to ``fall`` over ``move``."""
    bend, foretold = move @ fall, inverse @ fall
    half = np.outer(move, move * (1 + fall @ foretold / bend) / 2 - foretold)
    return inverse + (half + half.T) / bend
