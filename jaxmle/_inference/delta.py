"""The delta method. Everything here takes leading batch axes, and can be traced."""

import numpy as np

from jaxmle._estimation.problem import Solution
from jaxmle._estimation.spread import Spread
from jaxmle._numerics.arrays import Array, namespace


def spread(solution: Solution, jacobian: Array) -> Spread:
    """That of functions with this Jacobian. One that reads an entry with no error has none."""
    xp, root = namespace(solution.estimate, jacobian), solution.estimate.root
    if not root.shape[-1]:
        return Spread(jacobian[..., :1] * np.nan, None)
    slopes = xp.where(solution.problem.plan.chart.held[..., None, :], 0, jacobian)
    unsupported = (slopes != 0) & solution.unsupported[..., None, :]
    bad = (unsupported | ~xp.isfinite(slopes)).any(-1, keepdims=True)
    return Spread(xp.where(bad, np.nan, xp.where(bad, 0, slopes) @ root), solution.meat)
