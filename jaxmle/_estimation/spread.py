"""A covariance, kept in factors."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmle._numerics.arrays import Array, is_traced, namespace

_ROUNDING = 1e-14  # of the meat's trace: a smaller variance is zero


class Meat(NamedTuple):
    """The middle of a covariance, in coordinates that whiten the observed information."""

    matrix: Array
    blind: Array  # weighs the directions in which the data show nothing of the variance


class Spread(NamedTuple):
    """The covariance of m functions, as ``root @ meat @ root.T``. A row with none is NaN."""

    root: Array
    meat: Meat | None

    @property
    def cov(self) -> Array:
        matrix = self._left @ self.root.swapaxes(-1, -2)
        return (matrix + matrix.swapaxes(-1, -2)) / 2

    @property
    def se(self) -> Array:
        left = self._left
        if not is_traced(left):
            return np.sqrt(np.maximum(np.vecdot(left, self.root), 0.0))
        variance = jnp.vecdot(left, self.root)
        # The square root has no derivative at zero, which would spoil those of the other rows.
        return jnp.where(variance <= 0, 0, jnp.sqrt(jnp.where(variance <= 0, 1, variance)))

    @property
    def _left(self) -> Array:
        if self.meat is None:
            return self.root
        xp, (matrix, blind) = namespace(self), self.meat
        left, size = self.root @ matrix, xp.vecdot(self.root, self.root)
        lost = xp.vecdot(self.root @ blind, self.root) > size
        lost |= xp.vecdot(left, self.root) < _ROUNDING * xp.linalg.trace(matrix)[..., None] * size
        return xp.where(lost[..., None], np.nan, left)
