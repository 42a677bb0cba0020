"""The delta method. Everything here takes leading batch axes, and can be traced."""

from typing import NamedTuple

import numpy as np

from jaxmle._estimation.problem import Solution
from jaxmle._numerics.arrays import Array, namespace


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
        xp, variance = namespace(*self), (self._left * self.root).sum(-1)
        # The square root has no derivative at zero, which would spoil those of the other rows.
        return xp.sqrt(xp.where(variance <= 0, 1, variance)) * (variance > 0)

    @property
    def _left(self) -> Array:
        return self.root if self.meat is None else self.root @ self.meat


def spread(solution: Solution, jacobian: Array) -> Spread:
    """That of functions with this Jacobian. One that reads an entry with no error has none."""
    xp, root = namespace(solution.estimate, jacobian), solution.estimate.root
    if not root.shape[-1]:
        return Spread(jacobian[..., :1] * np.nan, None)
    slopes = xp.where(solution.problem.plan.chart.held[..., None, :], 0, jacobian)
    unsupported = (slopes != 0) & solution.unsupported[..., None, :]
    bad = (unsupported | ~xp.isfinite(slopes)).any(-1, keepdims=True)
    return Spread(xp.where(bad, np.nan, xp.where(bad, 0, slopes) @ root), solution.meat)
