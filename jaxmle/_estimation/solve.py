"""The whole of a fit: the maximum, any correction of its bias, and the covariance."""

from typing import Any

from jaxmle._estimation import bias, covariance, kink_curvature
from jaxmle._estimation.admitted import admitted
from jaxmle._estimation.implicit import maximise_traced
from jaxmle._estimation.maximise import maximise
from jaxmle._estimation.problem import Problem, Solution
from jaxmle._estimation.starts import best_of
from jaxmle._numerics.compiling import under_transform


def solve(problem: Problem, starts: Any = None, devices: Any = None) -> Solution:
    """Solve one problem, whether its arrays are concrete or traced."""
    covariance.check_kind(problem)
    bias.check(problem)
    maxima = None
    if starts is not None:
        estimate, maxima = best_of(problem, starts)
    else:
        estimate = maximise_traced(problem) if under_transform() else maximise(problem, devices)
    estimate = kink_curvature.restored(problem, estimate)
    if problem.options.bias is not None:
        estimate = bias.correct(problem, estimate)
    estimate = admitted(problem, estimate)
    meat = covariance.meat(problem, estimate)
    return Solution(problem, estimate, problem.data.counts.sum(), meat, maxima)
