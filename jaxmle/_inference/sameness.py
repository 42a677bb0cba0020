"""Whether two fits saw the same data, without which their likelihoods cannot be compared."""

import jax
import numpy as np

from jaxmle._estimation.problem import Solution


def difference(one: Solution, other: Solution) -> str:
    """How the responses of two fits differ; empty if they do not, whatever their order."""
    if not np.isclose(one.nobs, other.nobs, rtol=1e-12, atol=0):
        return f"one has {one.nobs:g} observations and the other {other.nobs:g}"
    (values, weights), (other_values, other_weights) = _tally(one), _tally(other)
    if not np.array_equal(values, other_values, equal_nan=True):
        return "their responses differ"
    if not np.allclose(weights, other_weights, rtol=1e-12, atol=0):
        return "their responses or their weights differ"
    if (terms := _terms(one)) and (other_terms := _terms(other)) and terms != other_terms:
        return f"one likelihood covers {terms} rows of the series and the other {other_terms}"
    return ""


def same_problem(one: Solution, other: Solution) -> bool:
    """Whether two fits maximise the very same function."""
    ours, theirs = one.problem, other.problem
    if ours.spec is not theirs.spec or ours.data.rows != theirs.data.rows:
        return False
    rows, pairs = ours.data.rows, [(ours.data.sample.weights, theirs.data.sample.weights)]
    pairs += [(ours.data.columns[n], theirs.data.columns[n]) for n in ours.spec.schema.names]
    return all(np.array_equal(a[:rows], b[:rows], equal_nan=True) for a, b in pairs)


def _tally(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """The distinct responses, and the weight of each."""
    spec, sample = solution.problem.spec, solution.problem.data.sample
    response, weights = np.asarray(sample.columns[spec.schema.response]), np.asarray(sample.weights)
    # Bits compare missing values as equal, and adding zero turns -0.0 into 0.0.
    rows = (response[weights > 0].astype(float) + 0.0).reshape((weights > 0).sum(), -1)
    bits = np.where(np.isnan(rows), np.nan, rows).view(np.int64)
    distinct, which = np.unique(bits, axis=0, return_inverse=True)
    return distinct.view(float), np.bincount(which.ravel(), weights[weights > 0])


def _terms(solution: Solution) -> int:
    """How many rows a series' conditional terms cover; zero if there is no telling."""
    spec, data = solution.problem.spec, solution.problem.data
    if not spec.density.dependent:
        return data.rows if data.counts.max() == 1 and data.counts.sum() == data.rows else 0
    terms = jax.eval_shape(spec.likelihood.terms, solution.estimate.theta, data.sample).size
    return terms if terms > 1 else 0
