"""How far each replicate is from the score identities, summed over replicates on the device.

The identities hold for each independent piece of a sample, a row or a whole series. So products of
scores are summed piece by piece: the cross terms of a whole sample's score would add only noise,
and skewed noise at that.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._likelihood import derivatives
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.rowwise.sums import add_up
from jaxmle._simulation.chunk import dataset_of
from jaxmle._simulation.draws import Drawn, replicate
from jaxmle._simulation.runner import Lanes, Runner
from jaxmle._spec.schema import Columns

_MOST_CORRELATED = 400  # among more entries than this, correlations are ignored
_FEW_ENTRIES = 6  # up to which one loop over the rows beats a batch of matrix products
_MOST_BLOCKS = 16  # in a chunk. A block fits the cache, but is too quick for a call of its own
_FEWEST_CHUNKS = 6  # so that a small job still keeps several cores busy


class Sums(NamedTuple):
    """Of the discrepancies ``x``, which start with the score, in replicates with all finite."""

    count: Array
    powers: Array  # of x, x², x³ and x⁴
    products: Array  # of the leading entries of x


class _Job(NamedTuple):
    """What all the replicates share."""

    spec: Specification
    theta: Array
    centre: Array
    columns: Columns
    stream: tuple[Any, Array]


def total(source: Drawn, theta: Array, centre: Array, numbers: range, runner: Runner) -> Sums:
    """The sums over these replicates, with the information measured from ``centre``."""
    job = _Job(source.spec, theta, centre, source.shared, (source.draw, source.seed))
    block = runner.width(source.rows, len(theta))
    blocks = min(math.ceil(len(numbers) / block / _FEWEST_CHUNKS), _MOST_BLOCKS)
    return runner.total(partial(_sum_chunk, job, (blocks, block)), numbers, blocks * block)


def _sum_chunk(job: _Job, shape: tuple[int, int], lanes: Lanes) -> Sums:
    wanted = np.zeros(len(lanes.numbers), bool)
    wanted[lanes.wanted] = True
    own = [_in_blocks(x, *shape) for x in (lanes.numbers.astype(np.uint32), wanted)]
    for likelihood in (job.spec.likelihood, job.spec.likelihood.thorough):
        program = lanes.program(likelihood, _sum_blocks)
        block = lanes.narrowed(likelihood, shape[1], program, *_arguments(job, own, shape[1]))
        sums = Sums(*(np.asarray(x).sum(0) for x in program(*_arguments(job, own, block))))
        if sums.count == wanted.sum():
            break
    return sums


def _arguments(job: _Job, own: list[np.ndarray], block: int) -> tuple[Any, list[np.ndarray]]:
    """Those of `_sum_blocks`, for blocks of so many replicates."""
    numbers, wanted = (x.reshape(len(x), -1, block) for x in own)
    return (job, np.flatnonzero(wanted.any((0, 2)))[[0, -1]]), [numbers, wanted]


def _in_blocks(values: np.ndarray, blocks: int, block: int) -> np.ndarray:
    """Each device's values, padded so that jobs of every size share one compiled program."""
    padded = np.zeros((len(values) // (blocks * block), _MOST_BLOCKS, block), values.dtype)
    padded[:, :blocks] = values.reshape(-1, blocks, block)
    return padded


def _sum_blocks(likelihood: Likelihood, shared: tuple[_Job, Array], own: list[Array]) -> Sums:
    """One device's share of a chunk, from the first block with anything wanted to the last."""
    (job, (first, last)), (numbers, wanted) = shared, own
    draw = jax.jit(jax.vmap(partial(replicate, likelihood, job.stream)))
    blank = jax.tree.map(jnp.zeros_like, draw.eval_shape(numbers[0]))

    def add(index: Array, sums: Sums) -> Sums:
        # Always true. Without a branch, XLA would draw afresh in each loop that reads the draws.
        drawn = jax.lax.cond(index <= last, draw, lambda _: blank, numbers[index])
        x = jax.vmap(partial(_discrepancies, likelihood, job), out_axes=1)(drawn)
        kept = wanted[index] & jnp.isfinite(x).all(0)
        x = jnp.where(kept, x, 0)
        powers = jnp.stack([x, x**2, x**3, x**4]).sum(2)
        return jax.tree.map(jnp.add, sums, Sums(kept.sum(), powers, x[:led] @ x[:led].T))

    size = len(job.theta)
    entries = size * (size + 2)
    led = entries if entries <= _MOST_CORRELATED else size
    nothing = Sums(jnp.zeros((), int), jnp.zeros((4, entries)), jnp.zeros((led, led)))
    return jax.lax.fori_loop(first, last + 1, add, nothing)


def _discrepancies(likelihood: Likelihood, job: _Job, drawn: Columns) -> Array:
    """The score, its products less the information, and that less its expectation."""
    (spec, theta, centre, columns, _), layout = job, likelihood.layout
    sample = dataset_of(spec, columns | drawn).sample
    local = derivatives.rowwise_expansion(likelihood, sample, lambda u: u)(theta)
    upper, observed = np.triu_indices(len(theta)), layout.project_matrix(local.curvature)
    variance = layout.project_matrix(
        likelihood.summed(partial(_products, likelihood, theta), sample)
    )
    parts = layout.project(local.gradient), (variance - observed)[upper], (observed - centre)[upper]
    # Where the log-density is minus infinity, autodiff gives a harmless-looking zero.
    return jnp.concatenate(parts) + 0 * local.value


def _products(likelihood: Likelihood, theta: Array, sample: Sample) -> Array:
    """The sum over independent pieces of the outer product of the score."""

    def pieces(theta: Array) -> Array:
        return likelihood.each(lambda *at: likelihood.density(*at).sum(), theta, sample)

    along, axes = jax.linearize(pieces, theta)[1], np.eye(len(theta))
    if len(theta) > _FEW_ENTRIES:
        matrix = jax.vmap(along)(axes)
        return matrix @ matrix.T
    scores = [*map(along, axes)]
    row, column = np.triu_indices(len(theta))
    parts = [scores[i] * scores[j] for i, j in zip(row, column, strict=True)]
    places = np.zeros((len(theta),) * 2, int)
    places[row, column] = places[column, row] = np.arange(len(parts))
    return add_up(parts)[places]
