"""The variance of the score as the data show it: between rows, between clusters, or over time."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._estimation.problem import Problem
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.dataset import Dataset
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, namespace
from jaxmle._spec.errors import InputError

# A unit whose squared score is a smaller share of the largest adds nothing that a test could use.
_NEGLIGIBLE = 1e-3


def score_variance(problem: Problem, theta: Array, axes: Array) -> Array:
    """An estimate of the variance of the score along ``axes``, of the problem's kind."""
    data, kind = problem.data, problem.options.covariance
    run = partial(derivatives.soundly, problem.spec.likelihood)
    if kind == "hac":
        return run(_newey_west, data.sample, theta, axes, data.counts, lags_of(problem))
    if kind == "cluster":
        return run(_between_clusters, data.sample, theta, axes, padded_clusters(data))
    return run(_between_rows, data.sample, theta, axes, data.counts)


def ceilings(problem: Problem, theta: Array, axes: Array) -> tuple[Array, Array]:
    """The most that a score statistic with this variance can be: on all axes, and on the poorest.

    By Cauchy and Schwarz, (Σ s)² / Σ s² is at most the number of units that carry the score.
    """
    data, kind = problem.data, problem.options.covariance
    clusters = padded_clusters(data) if kind == "cluster" else None
    arguments = data.sample, theta, axes, data.counts, clusters
    units = derivatives.soundly(problem.spec.likelihood, _count_carriers, *arguments)
    units = units - (kind == "cluster")  # for the factor G / (G - 1)
    return units[0], units[1]


def lags_of(problem: Problem) -> Array:
    """The last lag of the Newey–West sum. The default is their rule, 4 (n / 100) ** (2 / 9)."""
    if problem.options.lags is not None:
        return np.int64(problem.options.lags)
    # The hair keeps a whole number, as at n = 51,200, from rounding down.
    return (4 * (problem.data.counts.sum(-1) / 100) ** (2 / 9) + 1e-9).astype(int)


def count_clusters(data: Dataset) -> Array:
    """How many clusters of one data set have any weight."""
    xp = namespace(data.clusters, data.counts)
    labels = xp.sort(xp.where(data.counts > 0, padded_clusters(data), -1))
    return (xp.diff(labels, prepend=-1) > 0).sum()


def padded_clusters(data: Dataset) -> Array:
    """The cluster of each row of the sample. Padding has no weight, so any will do for it."""
    assert data.clusters is not None
    return namespace(data.clusters).pad(data.clusters, (0, len(data.counts) - len(data.clusters)))


def _count_carriers(
    likelihood: Likelihood,
    sample: Sample,
    theta: Array,
    axes: Array,
    counts: Array,
    clusters: Array | None,
) -> Array:
    scores = _row_scores(likelihood, sample, theta, axes)
    if clusters is None:
        counts = counts[-len(scores) :]
        scores = scores / jnp.where(counts > 0, counts, 1)[:, None]
    else:
        scores = jax.ops.segment_sum(scores, clusters[-len(scores) :], len(clusters))
        counts = jnp.ones(len(scores))
    carries = scores**2 > _NEGLIGIBLE * (scores**2).max(0)
    # Many that are each negligible can carry it together.
    together = jnp.nan_to_num((counts @ abs(scores)) ** 2 / (counts @ scores**2))
    each = jnp.maximum(counts @ carries, together)
    units = jnp.array([jnp.maximum(counts @ carries.any(1), each.max()), each.min()])
    return jnp.where(jnp.isfinite(scores).all(), units, jnp.nan)


def _count_terms(likelihood: Likelihood, sample: Sample, theta: Array) -> int:
    terms = jax.eval_shape(likelihood.terms, theta, sample).size
    if terms == 1 < len(sample.weights):
        raise InputError(
            'The "opg", "sandwich", "cluster" and "hac" covariances need logpdf to return a '
            "conditional term for each row, not their sum."
        )
    return terms


def _row_scores(likelihood: Likelihood, sample: Sample, theta: Array, root: Array) -> Array:
    """The weighted, whitened scores. Conditional terms may leave out the first rows of a series."""
    terms = _count_terms(likelihood, sample, theta)
    scores = derivatives.unit_scores(likelihood, sample, *derivatives.along(theta, root))
    return scores * sample.weights[-terms:, None]


def _between_rows(
    likelihood: Likelihood, sample: Sample, theta: Array, root: Array, counts: Array
) -> Array:
    _count_terms(likelihood, sample, theta)
    squared = sample._replace(weights=sample.weights**2 / jnp.where(counts > 0, counts, 1))
    return derivatives.outer_product(likelihood, squared, *derivatives.along(theta, root))


def _between_clusters(
    likelihood: Likelihood, sample: Sample, theta: Array, root: Array, clusters: Array
) -> Array:
    scores = _row_scores(likelihood, sample, theta, root)
    rows = len(scores)
    add = partial(jax.ops.segment_sum, segment_ids=clusters[-rows:], num_segments=len(clusters))
    totals, count = add(scores), (add(sample.weights[-rows:]) > 0).sum()
    return totals.T @ totals * jnp.where(count > 1, count / (count - 1), jnp.nan)


def _newey_west(
    likelihood: Likelihood, sample: Sample, theta: Array, root: Array, counts: Array, lags: Array
) -> Array:
    """Bartlett's weights arise by themselves from the squares of moving sums.

    A row lasts for as many periods as it counts. A moving sum then runs straight between the times
    at which an end of its window passes from row to row, so each run is summed in closed form.
    """
    scores = _row_scores(likelihood, sample, theta, root)
    counts = jax.lax.stop_gradient(counts[-len(scores) :])
    ends = jnp.append(0, counts.cumsum())
    totals = jnp.pad(scores, ((1, 0), (0, 0))).cumsum(0)
    rates = jnp.pad(scores / jnp.where(counts > 0, counts, 1)[:, None], ((0, 1), (0, 0)))

    def total_until(times: Array) -> Array:
        row = jnp.searchsorted(ends, jnp.maximum(times, 0), side="right") - 1
        return totals[row] + rates[row] * jnp.maximum(times - ends[row], 0)[:, None]

    times = jnp.sort(jnp.append(ends, ends + lags + 1))
    sums = total_until(times) - total_until(times - lags - 1)
    periods, rise = jnp.diff(times)[:, None], jnp.diff(sums, axis=0)
    slope = rise / jnp.maximum(periods, 1)
    mean = sums[:-1] + (rise + slope) / 2
    squares = (periods * mean).T @ mean + (periods * (periods**2 - 1) / 12 * slope).T @ slope
    return jnp.where((counts % 1).any(), jnp.nan, squares / (lags + 1))
