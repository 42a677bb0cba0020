"""Inverse Cholesky factors, written so that batches of small matrices stay vectorised."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jaxmle._numerics.arrays import Array, is_traced, namespace

# Up to this size, a library call for each matrix of a batch costs more than the arithmetic.
_SMALL = 16


def whitener(matrix: Array) -> Array:
    """``W`` with ``W @ W.T`` the inverse of ``matrix``; finite only if it is positive definite."""
    size = len(matrix)
    if not is_traced(matrix):
        return _concrete_whitener(matrix)
    if size > _SMALL:
        return solve_triangular(jnp.linalg.cholesky(matrix), jnp.eye(size), lower=True).T
    row = jnp.arange(size)[:, None]

    def eliminate(j: Array, both: Array) -> Array:
        pivot = both[j] * jax.lax.rsqrt(both[j, j])
        return jnp.where(row == j, pivot, both - jnp.where(row > j, pivot[:size, None], 0) * pivot)

    both = jnp.concatenate([matrix, jnp.eye(size)], axis=1)
    return jax.lax.fori_loop(0, size, eliminate, both, unroll=size <= 4)[:, size:].T


def _concrete_whitener(matrix: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.inv(np.linalg.cholesky(matrix, upper=True))
    except np.linalg.LinAlgError:
        return np.full(matrix.shape, np.nan)


def restrict(matrix: Array, free: Array) -> Array:
    """The matrix with the rows and columns that are not ``free`` replaced by the identity's."""
    return namespace(matrix, free).where(free[:, None] & free, matrix, np.eye(len(free)))
