"""A look at the null near the estimates, which spares most Wald tests a null fit."""

import numpy as np
from scipy.linalg import null_space

from jaxmle._estimation.problem import Solution
from jaxmle._inference import refit
from jaxmle._inference.restriction import Equations, Values, slopes_at
from jaxmle._numerics.linalg import restrict
from jaxmle._numerics.whitening import whiteners

_MOST_STEPS = 60
_NEGLIGIBLE = 1e-6  # a step, or a curvature, in the units of the fit's standard errors
_PAST = 1e-3  # the room needed beyond a root, as a share of the way to it


def values_look_regular(solution: Solution, values: Values) -> bool:
    """Whether the null is lower than the fit, and leaves the other entries determined."""
    plan = values.plan(refit.projection(solution, values))
    look = refit.glance(solution.problem, plan)
    determined = np.isfinite(whiteners(restrict(look.curvature, plan.free))).all()
    return bool(determined and look.value <= solution.estimate.loglik)


def equations_look_regular(solution: Solution, equations: Equations) -> bool:
    """The same for a function, which must also cross zero inside the domain."""
    root = root_inside(solution, equations)
    if root is None:
        return False
    plan, slopes, _, unit = slopes_at(
        equations.spec, equations.base, equations.function, root, equations.se
    )
    look, slopes = refit.glance(solution.problem, plan), slopes[equations.rows][:, plan.free]
    curvature = (unit * look.curvature * unit[:, None])[np.ix_(plan.free, plan.free)]
    if not (np.isfinite(curvature).all() and slopes.any(1).all()):
        return False
    tangents = null_space(slopes / abs(slopes).max(1, keepdims=True))
    determined = (np.linalg.eigvalsh(tangents.T @ curvature @ tangents) > _NEGLIGIBLE).all()
    return bool(determined and look.value <= solution.estimate.loglik)


def root_inside(solution: Solution, equations: Equations) -> np.ndarray | None:
    """Where Newton's steps from the estimates lead, if zero is crossed there, off any edge."""
    theta = origin = solution.estimate.theta
    layout, held = equations.spec.layout, equations.base.chart.held
    off_edge = np.isfinite(layout.unconstrain(origin, held))

    def is_inside(point: np.ndarray) -> bool:
        return bool(np.isfinite(layout.unconstrain(point, held))[off_edge].all())

    least = _NEGLIGIBLE * np.nan_to_num(equations.se)
    for _ in range(_MOST_STEPS):
        move = refit.projection(solution, equations, theta) - theta
        while not is_inside(theta + move):
            move = move / 2
        theta = theta + move
        if (abs(move) <= least).all():
            break
    before, after = (abs(equations.measure(point)[0]) for point in (origin, theta))
    met = (after <= _PAST * before.max()).all() and equations.crosses(theta, origin)
    return theta if met and is_inside(theta + _PAST * (theta - origin)) else None
