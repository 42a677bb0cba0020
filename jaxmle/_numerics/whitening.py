"""Inverse square roots of batches of matrices, on the host or under a trace."""

import numpy as np

from jaxmle._numerics.arrays import Array, namespace
from jaxmle._numerics.linalg import whitener
from jaxmle._numerics.trust_region import WORST_INFLATION


def whiteners(matrix: Array) -> Array:
    """``W`` with ``W @ W.T`` the inverse; NaN unless that is positive and keeps some digits."""
    xp = namespace(matrix)
    if xp is np:
        factor = _on_host(matrix)
    else:
        factor = xp.vectorize(whitener, signature="(k,k)->(k,k)")(matrix)
    inflation = (xp.diagonal(matrix, 0, -2, -1) * (factor**2).sum(-1)).max(-1)
    return xp.where((inflation < WORST_INFLATION)[..., None, None], factor, np.nan)


def whiten(factor: Array, vector: Array) -> Array:
    """``vector @ factor``, for batches of both."""
    return (vector[..., None] * factor).sum(-2)


def _on_host(matrix: np.ndarray) -> np.ndarray:
    """One matrix with no Cholesky factor would make NumPy refuse the whole batch."""
    with np.errstate(all="ignore"):
        scale = np.sqrt(np.diagonal(matrix, 0, -2, -1))[..., None]
        scaled = matrix / scale / scale.swapaxes(-1, -2)
        known = np.isfinite(scaled).all((-2, -1), keepdims=True)
        values, vectors = np.linalg.eigh(np.where(known, scaled, 0))
        return vectors / np.sqrt(np.where(values > 0, values, np.nan)[..., None, :]) / scale
