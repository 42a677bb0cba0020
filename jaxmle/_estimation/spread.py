"""A covariance, kept in factors."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmle._numerics.arrays import Array, is_traced


class Spread(NamedTuple):
    """The covariance of m functions, as ``root @ meat @ root.T``. A row with none is NaN."""

    root: Array
    meat: Array | None

    @property
    def cov(self) -> Array:
        matrix = self._left @ self.root.swapaxes(-1, -2)
        return (matrix + matrix.swapaxes(-1, -2)) / 2

    @property
    def se(self) -> Array:
        variance = (self._left * self.root).sum(-1)
        if not is_traced(variance):
            return np.sqrt(np.maximum(variance, 0))
        # The square root has no derivative at zero, which would spoil those of the other rows.
        return jnp.where(variance <= 0, 0, jnp.sqrt(jnp.where(variance <= 0, 1, variance)))

    @property
    def _left(self) -> Array:
        return self.root if self.meat is None else self.root @ self.meat
