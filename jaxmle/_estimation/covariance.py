"""Every covariance as ``root @ meat @ root.T``, where ``root`` whitens the observed information.

In those coordinates each matrix is near the identity, however badly the parameters are scaled,
and fixed entries, edges and constrained domains need no further thought.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._estimation.adjustment import QUADRATURE_TOLERANCE
from jaxmle._estimation.estimate import Estimate, Finding
from jaxmle._estimation.maximise import covariates
from jaxmle._estimation.plan import Chart
from jaxmle._estimation.problem import ROBUST, Options, Problem
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.dataset import Dataset, whole_number
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._numerics.compiling import under_transform
from jaxmle._numerics.linalg import restrict
from jaxmle._numerics.whitening import whiteners
from jaxmle._spec.errors import InputError


def check_kind(problem: Problem) -> None:
    """Refuse a covariance that these data cannot have."""
    kind, data = problem.options.covariance, problem.data
    if data.has_sampling_weights and kind not in (*ROBUST, None):
        raise InputError(f"With prob_weights the covariance must be one of {ROBUST}, not {kind!r}.")
    if kind == "cluster" and data.clusters is None:
        raise InputError('The "cluster" covariance needs cluster=, a column name or an array.')
    if kind == "hac" and not is_traced(data.counts) and (data.counts % 1).any():
        raise InputError(
            'The "hac" covariance repeats rows in time, so freq_weights must be whole.'
        )


def with_kind(problem: Problem, kind: str, df: Any, lags: Any) -> Options:
    """The options for another covariance of the same fit."""
    if df is not None and not (np.ndim(df) == 0 and np.asarray(df).dtype.kind in "iuf" and df > 0):
        raise InputError(f"df must be a positive number, not {df!r}.")
    if lags is not None and kind != "hac":
        raise InputError(f'lags= is for the "hac" covariance, not for {kind!r}.')
    lags = None if lags is None else whole_number(lags, "lags", 0)
    # The scores sum to zero, so ever longer windows would shrink the standard errors to nothing.
    if lags and not is_traced(problem.data.counts) and lags >= problem.data.counts.sum(-1).min():
        raise InputError(f"lags must be less than the number of observations, but is {lags}.")
    df = None if df is None or df == np.inf else float(df)
    return replace(problem.options, covariance=kind, df=df, lags=lags)


def lags_of(problem: Problem) -> Array:
    """The last lag of the Newey–West sum. The default is their rule, 4 (n / 100) ** (2 / 9)."""
    if problem.options.lags is not None:
        return np.int64(problem.options.lags)
    # The hair keeps a whole number, as at n = 51,200, from rounding down.
    return (4 * (problem.data.counts.sum(-1) / 100) ** (2 / 9) + 1e-9).astype(int)


def count_clusters(data: Dataset) -> int:
    """How many clusters of one concrete data set have any weight."""
    assert data.clusters is not None
    return len(np.unique(data.clusters[data.sample.weights[: data.rows] > 0]))


def meat(problem: Problem, estimate: Estimate, **simulation: Any) -> Array | None:
    """The middle matrix of the problem's covariance. It can be traced and batched."""
    kind = problem.options.covariance
    if kind in ("observed", None):
        return None
    if not is_traced(estimate) and not np.isfinite(estimate.root).all():
        return estimate.root
    likelihood = problem.spec.likelihood
    theta = interior_theta(problem, estimate)
    if kind == "expected":
        matrix = _expected(problem, theta, estimate.root, **simulation)
    else:
        matrix = _score_variance(problem, theta, estimate.root)
    return matrix if kind in ROBUST else likelihood.program(_invert)(matrix, estimate.root)


def interior_theta(problem: Problem, estimate: Estimate) -> Array:
    """The estimate, a hair inside any edge that it is on, where the formula may be undefined."""
    return problem.spec.likelihood.program(_theta)(problem.plan.chart, estimate.u)


def usable_theta(problem: Problem, estimate: Estimate) -> Array:
    """A concrete estimate itself, unless it is on an edge at which the formula is undefined."""
    if (estimate.findings == Finding.EDGE).any():
        loglik = problem.spec.likelihood.program(Likelihood.total)(
            estimate.theta, problem.data.sample
        )
        if not np.isfinite(loglik):
            return interior_theta(problem, estimate)
    return estimate.theta


def _theta(likelihood: Likelihood, chart: Chart, u: Array) -> Array:
    return chart.theta(likelihood.layout, u)


def _expected(problem: Problem, theta: Array, root: Array, **simulation: Any) -> Array:
    law, sample = problem.spec.law, covariates(problem.spec.likelihood, problem.data.sample)
    if not under_transform():
        return law.information(theta, *sample, axes=root, **simulation)
    # Quadrature would labour over a failed lane's NaN, and hold up the rest of its batch.
    usable = jnp.isfinite(root).all()
    theta = jnp.where(usable, theta, problem.spec.layout.start)
    information, error = law.traced_information(theta, *sample, axes=jnp.where(usable, root, 0))
    return jnp.where(
        usable & (law.simulated | (error < QUADRATURE_TOLERANCE)), information, jnp.nan
    )


def _invert(_: Likelihood, matrix: Array, root: Array) -> Array:
    factor = whiteners(restrict(matrix, root.any(0)))
    return factor @ factor.T


def _score_variance(problem: Problem, theta: Array, root: Array) -> Array:
    """An estimate of the variance of the whitened score, of the problem's kind."""
    data, kind = problem.data, problem.options.covariance
    run = partial(derivatives.soundly, problem.spec.likelihood)
    if kind == "hac":
        return run(_newey_west, data.sample, theta, root, data.counts, lags_of(problem))
    if kind == "cluster":
        assert data.clusters is not None
        padding = (0, len(data.counts) - len(data.clusters))
        clusters = namespace(data.clusters).pad(data.clusters, padding)
        return run(_between_clusters, data.sample, theta, root, clusters)
    return run(_between_rows, data.sample, theta, root, data.counts)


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
