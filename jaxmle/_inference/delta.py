"""The delta method. Everything here takes leading batch axes, and can be traced."""

import numpy as np

from jaxmle._estimation.estimate import Finding
from jaxmle._estimation.problem import Solution
from jaxmle._estimation.spread import Spread
from jaxmle._numerics.arrays import Array, namespace

_CANCELLED = 1e-4  # the root is taken a hair inside an edge, where nothing cancels exactly


def spread(solution: Solution, jacobian: Array) -> Spread:
    """That of functions with this Jacobian. One that reads an entry with no error has none."""
    xp, root = namespace(solution.estimate, jacobian), solution.estimate.root
    if not root.shape[-1]:
        return Spread(jacobian[..., :1] * np.nan, None)
    slopes = xp.where(solution.problem.plan.chart.held[..., None, :], 0, jacobian)
    unsupported = (slopes != 0) & solution.unsupported[..., None, :]
    bad = (unsupported | ~xp.isfinite(slopes)).any(-1, keepdims=True)
    slopes = xp.where(bad, 0, slopes)
    if xp is not np or solution.estimate.findings.any():
        bad = bad | _is_forced(solution, slopes)
    return Spread(xp.where(bad, np.nan, slopes @ root), solution.meat)


def _is_forced(solution: Solution, slopes: Array) -> Array:
    """Whether only leaving an edge can change each function, as for the shares that are left."""
    root, layout = solution.estimate.root, solution.problem.spec.layout
    terms = abs(slopes) @ abs(root)
    still = abs(slopes @ root).sum(-1, keepdims=True) < _CANCELLED * terms.sum(-1, keepdims=True)
    on_edge = solution.estimate.findings[..., None, :] == int(Finding.EDGE)
    return still & ((layout.project(slopes) != 0) & on_edge).any(-1, keepdims=True)
