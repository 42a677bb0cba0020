"""The directions in which a variance from the data is zero by construction.

The scores sum to zero at a maximum. So a unit that alone determines some direction, as a single row
does its own dummy, has no score along it, however noisy it is. A sandwich would call that direction
certain. It can all be traced and batched.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._estimation.empirical import count_clusters, padded_clusters
from jaxmle._estimation.problem import Problem
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import EPS, Array, is_traced, namespace
from jaxmle._numerics.linalg import whitener

_UNRESOLVED = 1e-12  # of a sum of squares' largest entry: a smaller eigenvalue is rounding
_LEFT_BY_THE_SEARCH = 1e-13  # of a standard error: the score that a regular maximum may have
_LAST_BITS = 1e3 * EPS  # of an estimate, which no search can place more finely


def unseen(problem: Problem, blind: Array) -> Array:
    """The projector, scaled so that its share of a variance is 1 where an error must be given up.

    With half of it unseen, an error is as poor as one from a group of two rows. A cluster's rows
    move together, so its true share may be many times what the information says.
    """
    return blind / (0.05 if problem.options.covariance == "cluster" else 0.5)


def blind_directions(problem: Problem, theta: Array, root: Array, variance: Array) -> Array:
    """The projector onto them, for the ``variance`` of the score along the columns of ``root``."""
    theta, root, variance = jax.lax.stop_gradient((theta, root, variance))
    xp, data, free = namespace(theta, root, variance), problem.data, root.any(0)
    se = xp.sqrt((root**2).sum(1))
    left = _LEFT_BY_THE_SEARCH + _LAST_BITS * (abs(theta) / xp.where(se > 0, se, np.inf)).max()
    scaled = variance / (variance.diagonal().max() + left**2 / _UNRESOLVED)
    blind = _null_projector(scaled, free)
    if problem.options.covariance != "cluster" or not (is_traced(blind) or blind.trace() > 0.5):
        return blind
    # G clusters span at most G - 1 directions. Those that they miss by chance do no harm to the
    # error of any one entry, so only the directions that a single cluster determines are blind.
    # Some clusters may have no score. But a rank far below G shows that none is missed by chance.
    clusters, rank = padded_clusters(data), free.sum() - blind.trace()
    by_chance = (blind.trace() > 0.5) & (2 * rank > count_clusters(data) - 1.5)
    if not (is_traced(by_chance) or by_chance):
        return blind
    arguments = data.sample, theta, root, clusters, xp.where(by_chance, clusters.max() + 1, 0)
    shared = derivatives.soundly(problem.spec.likelihood, _shared_information, *arguments)
    return xp.where(by_chance, _null_projector(scaled + shared @ shared, free), blind)


def _null_projector(matrix: Array, free: Array) -> Array:
    """τ (matrix + τ)⁻¹ keeps the eigenvectors whose values are far below τ, and drops the rest."""
    factor = whitener(matrix + namespace(matrix, free).diag(1 - free + _UNRESOLVED))
    return _UNRESOLVED * factor @ factor.T


def _shared_information(
    likelihood: Likelihood, sample: Sample, theta: Array, root: Array, clusters: Array, count: Array
) -> Array:
    """Σ Hᵢ (H − Hᵢ) over the first ``count`` clusters, whose curvatures Hᵢ sum to H.

    It vanishes on a direction d just where one cluster has Hᵢ d = H d, and the others nothing.
    """
    sample = jax.lax.stop_gradient(sample)
    to_theta, origin = derivatives.along(theta, root)

    def loglik(v: Array, cluster: Array) -> Array:
        terms = likelihood.weighted_terms(to_theta(v), sample)
        return terms @ (clusters[-len(terms) :] == cluster)

    def add(cluster: Array, sums: Array) -> Array:
        own = jax.hessian(loglik)(origin, cluster)
        return sums + jnp.stack([own, own @ own])

    total, squares = jax.lax.fori_loop(0, count, add, jnp.zeros((2, len(origin), len(origin))))
    return total @ total - squares
