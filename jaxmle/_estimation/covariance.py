"""Every covariance as ``root @ meat @ root.T``, where ``root`` whitens the observed information.

In those coordinates each matrix is near the identity, however badly the parameters are scaled,
and fixed entries, edges and constrained domains need no further thought.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmle._estimation import empirical
from jaxmle._estimation.adjustment import QUADRATURE_TOLERANCE
from jaxmle._estimation.blind import blind_directions, unseen
from jaxmle._estimation.estimate import Estimate, Finding
from jaxmle._estimation.identity import require_identity
from jaxmle._estimation.maximise import covariates
from jaxmle._estimation.plan import Chart
from jaxmle._estimation.problem import ROBUST, Options, Problem
from jaxmle._estimation.spread import Meat
from jaxmle._likelihood.dataset import whole_number
from jaxmle._likelihood.likelihood import Likelihood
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


def meat(problem: Problem, estimate: Estimate, **simulation: Any) -> Meat | None:
    """The middle matrix of the problem's covariance. It can be traced and batched."""
    kind, root = problem.options.covariance, estimate.root
    if kind in ("observed", None):
        return None
    if not is_traced(estimate) and not np.isfinite(root).all():
        return Meat(root, root)
    theta = interior_theta(problem, estimate)
    if kind == "expected":
        matrix = expected(problem, theta, root, **simulation)
        matrix, blind = require_identity(problem, theta, root) * matrix, 0 * root
    else:
        matrix = empirical.score_variance(problem, theta, root)
        blind = blind_directions(problem, theta, root, matrix)
    if kind in ROBUST:
        return Meat(matrix, unseen(problem, blind))
    inverse = problem.spec.likelihood.program(_invert)(matrix, root)
    return Meat(namespace(inverse, blind).where(blind.trace() > 0.5, np.nan, inverse), blind)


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


def expected(problem: Problem, theta: Array, root: Array, **simulation: Any) -> Array:
    """The expected information along the columns of ``root``. Under a trace, NaN if unsure."""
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
