"""Profile limits of regular entries, all at once, by Venzon and Moolgavkar's Newton steps.

Each step solves for the limit of the quadratic model at the last point, so two evaluations of the
derivatives are usual for a limit. Whatever does not settle is NaN, and is left to a `Ray`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxmle._estimation.maximise import newton
from jaxmle._estimation.plan import Chart, Plan
from jaxmle._estimation.problem import Solution
from jaxmle._inference.wald import stride
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, namespace, while_loop
from jaxmle._numerics.compiling import tight_loop
from jaxmle._numerics.trust_region import Local
from jaxmle._numerics.whitening import whiten, whiteners
from jaxmle._spec.domains import Scalar
from jaxmle._spec.layout import Layout

_SETTLED = 1e-4  # the square of a last step, in standard errors; the error left is about its cube
_FURTHEST = 1.6
_MOST_ROUNDS = 8
_MOST_CELLS = 2**21  # in the curvatures of one batch

CALLS_BEFORE_COMPILING = 2
"""A single analysis compiles nothing here. In a loop over small fits, where calling the solver
costs more than its arithmetic, all the steps become one program."""
_MOST_WORK_TO_COMPILE = 2**17
_calls: WeakKeyDictionary[Likelihood, dict[int, float]] = WeakKeyDictionary()


class _Lanes(NamedTuple):
    """One search for each limit."""

    u: Array
    going: Array
    settled: Array
    rounds: Array


def quick_limits(solution: Solution, entries: np.ndarray | None, z: float) -> np.ndarray:
    """The limits (entries, 2) for a ``CONVERGED`` fit. None stands for every entry."""
    problem, estimate = solution.problem, solution.estimate
    likelihood, sample, plan = problem.spec.likelihood, problem.data.sample, problem.plan
    size = likelihood.layout.size
    if _is_in_a_loop(likelihood, len(sample.weights), entries):
        packed = np.concatenate([estimate.u, estimate.theta, [z]])
        limits = likelihood.program(_in_one_program)(sample, plan.chart, plan.free, packed)
        return limits if entries is None else limits[entries]
    entries, free = np.arange(size) if entries is None else entries, np.asarray(plan.free)
    evaluate = partial(_by_the_solver, likelihood, sample, plan._replace(max_steps=np.int64(0)))
    top = evaluate(estimate.u[None], [True])
    limits = np.full((len(entries), 2), np.nan)
    chosen = np.flatnonzero((_is_coordinate(likelihood.layout) & free)[entries])
    step = max(1, _MOST_CELLS // size**2)
    with np.errstate(all="ignore"):
        for part in (chosen[i : i + step] for i in range(0, len(chosen), step)):
            moves = _moves(evaluate, top, estimate.u, free, entries[part], z)
            limits[part] = _limits(likelihood.layout, estimate.theta, entries[part], moves)
    return limits


def _is_in_a_loop(likelihood: Likelihood, rows: int, entries: np.ndarray | None) -> bool:
    size = likelihood.layout.size
    if size > 16 or rows * size > _MOST_WORK_TO_COMPILE or (entries is not None and rows > 256):
        return False
    calls = _calls.setdefault(likelihood, {})
    calls[rows] = calls.get(rows, 0) + (1 if entries is None else len(entries) / size)
    return calls[rows] > CALLS_BEFORE_COMPILING


def _by_the_solver(
    likelihood: Likelihood, sample: Sample, plan: Plan, points: np.ndarray, wanted: Any
) -> Local:
    count, size = points.shape
    local = Local(np.full(count, np.nan), np.zeros((count, size)), np.zeros((count, size, size)))
    for i in np.flatnonzero(wanted):
        summit = newton(likelihood, sample, plan._replace(start=points[i]))
        local.value[i], local.gradient[i] = summit.value, summit.gradient
        local.curvature[i] = summit.curvature
    return local


@tight_loop
def _in_one_program(
    likelihood: Likelihood, sample: Sample, chart: Chart, free: Array, packed: Array
) -> Array:
    layout, entries = likelihood.layout, np.arange(likelihood.layout.size)
    u, theta, z = packed[: layout.size], packed[layout.size : -1], packed[-1]
    at = derivatives.rowwise_expansion(likelihood, sample, partial(chart.theta, layout))

    def evaluate(points: Array, _: Array) -> Local:
        return jax.lax.map(at, points)

    moves = _moves(evaluate, evaluate(u[None], None), u, free, entries, z)
    chosen = (_is_coordinate(layout) & free)[:, None]
    return jax.numpy.where(chosen, _limits(layout, theta, entries, moves), np.nan)


def _is_coordinate(layout: Layout) -> np.ndarray:
    """The entries that depend on their own search coordinate alone."""
    mask = np.zeros(layout.size, bool)
    for leaf in layout.leaves:
        mask[leaf.span] = isinstance(leaf.domain, Scalar)
    return mask


def _moves(
    evaluate: Callable[[Array, Array], Local],
    top: Local,
    origin: Array,
    free: Array,
    entries: np.ndarray,
    z: Array,
) -> Array:
    """How far the search coordinate of each entry moves to its two limits: (entries, 2)."""
    xp = namespace(top, origin)
    axis = np.repeat(entries, 2)[:, None] == np.arange(len(origin))
    side, floor = np.tile([-1.0, 1.0], len(entries)), top.value[0] - z**2 / 2
    step = partial(_step, axis, side, free, floor, z)

    def advance(lanes: _Lanes) -> _Lanes:
        move, size = step(evaluate(lanes.u, lanes.going))
        u = xp.where(lanes.going[:, None], lanes.u + move, lanes.u)
        settled = lanes.settled | (lanes.going & (size < _SETTLED))
        # A long step may leap a dip, or land on another branch of the profile.
        near = size < z**2 / (1 + lanes.rounds)
        return _Lanes(u, lanes.going & near & ~settled, settled, lanes.rounds + 1)

    first = step(top)[0]
    going = xp.isfinite(first).all(1) & (axis & free).any(1)
    lanes = _Lanes(origin + first, going, xp.zeros_like(going), xp.zeros((), int))
    lanes = while_loop(lambda s: s.going.any() & (s.rounds < _MOST_ROUNDS), advance, lanes)
    moves = side * ((lanes.u - origin) * axis).sum(1)
    # A limit that is far from Wald's may lie beyond a second peak.
    usual = (moves > 0) & (moves < _FURTHEST * side * (first * axis).sum(1))
    return xp.where(lanes.settled & usual, moves, np.nan).reshape(-1, 2)


def _step(
    axis: Array, side: Array, free: Array, floor: Array, z: Array, local: Local
) -> tuple[Array, Array]:
    """The move to where the quadratic model's profile meets ``floor``, and its squared length."""
    xp = namespace(local)
    curvature = xp.where(free[:, None] & free, local.curvature, np.eye(len(free)))
    gradient, others = xp.where(free, local.gradient, 0), ~axis
    factor = whiteners(xp.where(others[:, None] & others[..., None], curvature, np.eye(len(free))))
    column = (curvature * axis[:, None]).sum(-1)
    slack, pull = whiten(factor, gradient * others), whiten(factor, column * others)
    gain = (slack**2).sum(-1)
    excess = local.value + gain / 2 - floor
    descent = -side * ((gradient * axis).sum(-1) - (slack * pull).sum(-1))
    bend = (column * axis).sum(-1) - (pull**2).sum(-1)
    shift = side * 2 * excess / (descent + xp.sqrt(descent**2 + 2 * bend * excess))
    move = (factor * (slack - shift[:, None] * pull)[:, None]).sum(-1) + shift[:, None] * axis
    return move, gain + shift**2 * (abs(bend) + (descent / z) ** 2)


def _limits(layout: Layout, theta: Array, entries: np.ndarray, moves: Array) -> Array:
    """The coordinate of an entry with a bound is the very scale on which `stride` is straight."""
    xp, value = namespace(theta, moves), theta[entries, None]
    low, high = (bound[entries, None] for bound in layout.bounds)
    rate = 1 / (value - low) + 1 / (high - value)
    return stride(value, moves / xp.where(rate > 0, rate, 1), np.array([-1, 1]), (low, high))
