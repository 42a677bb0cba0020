"""Fail a fit whose data lie outside the support, where that could not be refused beforehand."""

import numpy as np

from jaxmle._estimation.estimate import Estimate, Status
from jaxmle._estimation.problem import Problem
from jaxmle._numerics.arrays import Array, is_traced, namespace


def admitted(problem: Problem, estimate: Estimate) -> Estimate:
    """One fit's estimate, after the checks that had to wait for it. A concrete one is refused."""
    admission, sample = problem.spec.admission, problem.data.sample
    if is_traced(estimate.theta):
        return failed_where(admission.excludes(estimate.theta, sample), estimate)
    if admission.moves:
        admission.check_at(estimate.theta, sample)
    return estimate


def failed_where(outside: Array, estimate: Estimate) -> Estimate:
    """``STALLED`` and NaN for the fits in the mask ``outside``. It takes batches."""
    if not is_traced(outside) and not outside.any():
        return estimate
    xp = namespace(outside, estimate)
    void = xp.where(outside, np.nan, 1.0)  # a factor, so that derivatives are NaN too
    return estimate._replace(
        theta=estimate.theta * void[..., None],
        u=estimate.u * void[..., None],
        root=estimate.root * void[..., None, None],
        loglik=estimate.loglik * void,
        status=xp.where(outside, int(Status.STALLED), estimate.status),
        findings=xp.where(outside[..., None], 0, estimate.findings),
    )
