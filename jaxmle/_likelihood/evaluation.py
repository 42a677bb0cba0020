"""The log-likelihood, the score and the informations at given parameters, on the declared scale."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmle._likelihood import derivatives
from jaxmle._likelihood.dataset import Dataset
from jaxmle._likelihood.impossible import refuse_bad_indices
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics.arrays import Array, is_traced

_NO_MATRIX = "Use the score, or Hessian-vector products of model.loglik."


def loglik(spec: Specification, theta: Array, data: Dataset, per_row: bool) -> Array:
    """The log-likelihood, or each row's weighted share of it."""
    result = _evaluate(
        spec, Likelihood.weighted_terms if per_row else Likelihood.total, theta, data
    )
    return result[: data.rows] if per_row else result


def score(spec: Specification, theta: Array, data: Dataset, per_row: bool) -> Array:
    """Its gradient, projected onto the directions that the domains allow."""
    result = _evaluate(spec, _scores if per_row else _score, theta, data)
    return result[: data.rows] if per_row else result


def observed_information(spec: Specification, theta: Array, data: Dataset) -> Array:
    """Minus its Hessian, projected likewise."""
    spec.require_room_for_matrix(_NO_MATRIX)
    return _evaluate(spec, _information, theta, data)


def expected_information(
    spec: Specification, theta: Array, columns: Any, rows: int, **simulation: Any
) -> Array:
    """I(θ) for these covariates, projected likewise."""
    spec.require_room_for_matrix(_NO_MATRIX)
    alike = not columns and not spec.density.dependent
    weights = np.full(1, float(rows)) if alike else np.ones(rows)
    if is_traced(theta, columns):
        matrix, error = spec.law.traced_information(theta, columns, weights)
        matrix = jnp.where(error < 1e-6, matrix, jnp.nan)
    else:
        matrix = spec.law.information(theta, columns, weights, **simulation)
    return spec.layout.project_matrix(matrix)


def _evaluate(spec: Specification, fn: Callable[..., Array], theta: Array, data: Dataset) -> Array:
    result = derivatives.soundly(spec.likelihood, fn, theta, data.sample)
    if not is_traced(result) and np.isnan(result).any():
        refuse_bad_indices(spec, theta, data.sample)
    return result


def _score(likelihood: Likelihood, theta: Array, sample: Sample) -> Array:
    value, gradient = derivatives.value_and_score(likelihood, sample, lambda u: u, theta)
    return likelihood.layout.project(_where_possible(value, gradient))


def _scores(likelihood: Likelihood, theta: Array, sample: Sample) -> Array:
    scores = derivatives.unit_scores(likelihood, sample, lambda u: u, theta)
    scores = _where_possible(likelihood.terms(theta, sample)[:, None], scores)
    return likelihood.layout.project(likelihood.weights(sample)[:, None] * scores)


def _information(likelihood: Likelihood, theta: Array, sample: Sample) -> Array:
    local = derivatives.expansion(likelihood, sample, lambda u: u)(theta)
    return likelihood.layout.project_matrix(_where_possible(local.value, local.curvature))


def _where_possible(value: Array, derivative: Array) -> Array:
    """Where the log-density is minus infinity, autodiff gives a harmless-looking zero."""
    return jnp.where(jnp.isfinite(value), derivative, jnp.nan)
