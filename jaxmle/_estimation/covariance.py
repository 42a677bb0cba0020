"""Every covariance as ``root @ meat @ root.T``, where ``root`` whitens the observed information.

In those coordinates each matrix is near the identity, however badly the parameters are scaled,
and fixed entries, edges and constrained domains need no further thought.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._estimation.estimate import Estimate
from jaxmle._estimation.maximise import covariates
from jaxmle._estimation.problem import ROBUST, Options, Problem
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.dataset import whole_number
from jaxmle._likelihood.likelihood import Likelihood
from jaxmle._numerics.arrays import Array, is_traced
from jaxmle._numerics.linalg import restrict, whitener
from jaxmle._numerics.trust_region import WORST_INFLATION
from jaxmle._spec.errors import InputError


def check_kind(problem: Problem) -> None:
    """Refuse a covariance that these data cannot have."""
    kind, data = problem.options.covariance, problem.data
    if data.has_sampling_weights and kind not in (*ROBUST, None):
        raise InputError(f"With prob_weights the covariance must be one of {ROBUST}, not {kind!r}.")
    if kind == "cluster" and data.clusters is None:
        raise InputError('The "cluster" covariance needs cluster=, a column name or an array.')
    if kind == "hac" and not is_traced(data.counts) and data.counts.max() > 1:
        raise InputError('The "hac" covariance needs rows in time order, not freq_weights.')


def with_kind(problem: Problem, kind: str, df: Any, lags: Any) -> Options:
    """The options for another covariance of the same fit."""
    if df is not None and not (np.ndim(df) == 0 and np.asarray(df).dtype.kind in "iuf" and df > 0):
        raise InputError(f"df must be a positive number, not {df!r}.")
    if lags is not None and kind != "hac":
        raise InputError(f'lags= is for the "hac" covariance, not for {kind!r}.')
    lags = None if lags is None else whole_number(lags, "lags", 0)
    return replace(
        problem.options, covariance=kind, df=None if df is None else float(df), lags=lags
    )


def lags_of(problem: Problem) -> int:
    """The last lag of the Newey–West sum. The default is their rule, 4 (n / 100) ** (2 / 9)."""
    lags = problem.options.lags
    return int(4 * (problem.data.rows / 100) ** (2 / 9)) if lags is None else lags


def meat(problem: Problem, estimate: Estimate, **simulation: Any) -> Array | None:
    """The middle matrix of the problem's covariance. It can be traced and batched."""
    kind = problem.options.covariance
    if kind in ("observed", None):
        return None
    if not is_traced(estimate) and not np.isfinite(estimate.root).all():
        return estimate.root
    likelihood = problem.spec.likelihood
    if kind == "expected":
        matrix = _expected(problem, estimate, **simulation)
    else:
        matrix = derivatives.soundly(likelihood, _score_variance, problem, estimate)
    return matrix if kind in ROBUST else likelihood.program(_invert)(matrix, estimate.root)


def interior_theta(likelihood: Likelihood, problem: Problem, estimate: Estimate) -> Array:
    """The estimate, a hair inside any edge that it is on, where the formula may be undefined."""
    return problem.plan.chart.theta(likelihood.layout, estimate.u)


def _expected(problem: Problem, estimate: Estimate, **simulation: Any) -> Array:
    likelihood, law = problem.spec.likelihood, problem.spec.law
    theta = likelihood.program(interior_theta)(problem, estimate)
    sample = covariates(likelihood, problem.data.sample)
    if is_traced(theta):
        information, error = law.traced_information(theta, *sample)
        information = jnp.where(error < 1e-6, information, jnp.nan)
    else:
        information = law.information(theta, *sample, **simulation)
    return estimate.root.T @ information @ estimate.root


def _invert(_: Likelihood, matrix: Array, root: Array) -> Array:
    matrix = restrict(matrix, root.any(0))
    factor = whitener(matrix)
    inverse = factor @ factor.T
    return jnp.where(
        (jnp.diag(inverse) * jnp.diag(matrix)).max() < WORST_INFLATION, inverse, jnp.nan
    )


def _score_variance(likelihood: Likelihood, problem: Problem, estimate: Estimate) -> Array:
    """An estimate of the variance of the whitened score, of the problem's kind."""
    data, kind = problem.data, problem.options.covariance
    axes = derivatives.along(interior_theta(likelihood, problem, estimate), estimate.root)
    units = jax.eval_shape(likelihood.terms, estimate.theta, data.sample).size
    if units == 1 < data.rows:
        raise InputError(f"The {kind!r} covariance needs logpdf to return one term for each row.")
    if kind in ("opg", "sandwich"):
        squared = data.sample.weights**2 / jnp.where(data.counts > 0, data.counts, 1)
        return derivatives.outer_product(likelihood, data.sample._replace(weights=squared), *axes)
    weights = jnp.broadcast_to(likelihood.weights(data.sample), units)[: data.rows]
    scores = derivatives.unit_scores(likelihood, data.sample, *axes)[: data.rows] * weights[:, None]
    if kind == "hac":
        return _newey_west(scores, lags_of(problem))
    # Conditional terms may leave out the first rows of a series.
    return _between_clusters(scores, weights, data.clusters[-len(scores) :], data.rows)


def _between_clusters(scores: Array, weights: Array, clusters: Array, most: int) -> Array:
    totals = jax.ops.segment_sum(scores, clusters, most)
    count = (jax.ops.segment_sum(weights, clusters, most) > 0).sum()
    return totals.T @ totals * count / (count - 1)


def _newey_west(scores: Array, lags: int) -> Array:
    """Bartlett's weights arise by themselves from the squares of moving sums."""
    window = (lags + 1, 1)
    sums = jax.lax.reduce_window(scores, 0.0, jax.lax.add, window, (1, 1), ((lags, lags), (0, 0)))
    return sums.T @ sums / (lags + 1)
