"""From a problem to an estimate: search, then review whatever is not plainly a maximum."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._estimation import breakpoints
from jaxmle._estimation.climb import Curvature, Summit, approach, climb
from jaxmle._estimation.diagnosis import review
from jaxmle._estimation.estimate import Estimate, Finding, Status
from jaxmle._estimation.large import climb_large, is_large
from jaxmle._estimation.plan import Plan
from jaxmle._estimation.problem import Problem
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.impossible import impossible_start
from jaxmle._likelihood.law import Law
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, namespace
from jaxmle._numerics.compiling import under_transform


def maximise(problem: Problem, devices: Sequence[Any] | None = None) -> Estimate:
    """The diagnosed maximum of a problem with concrete data. An impossible start is refused."""
    if forms_no_matrix(problem):
        estimate = derivatives.soundly(problem.spec.likelihood, search_without_matrix, problem)
    else:
        estimate = conclude(problem, search(problem.spec.likelihood, problem, devices))
    if not np.isfinite(estimate.loglik) and estimate.steps == 0:
        raise impossible_start(problem.spec, estimate.theta, problem.data.sample)
    return estimate


def search(
    likelihood: Likelihood, problem: Problem, devices: Sequence[Any] | None = None
) -> Summit:
    """The first look, which can be traced and batched.

    Every method ends with Newton's, which gives the last digits, the observed information and
    the check of the maximum. Its passes share the rows among any ``devices``.
    """
    sample, plan, method = problem.data.sample, problem.plan, problem.options.method
    if method == "newton":
        return newton(likelihood, sample, plan, devices)
    u, steps = likelihood.program(approach, _curvature(problem))(sample, plan)
    rest = plan._replace(start=u, max_steps=plan.max_steps - steps)
    summit = newton(likelihood, sample, rest, devices)
    return summit._replace(steps=summit.steps + steps)


def newton(
    likelihood: Likelihood, sample: Sample, plan: Plan, devices: Sequence[Any] | None = None
) -> Summit:
    """`climb`, in the way that is fastest for this sample. It can be traced and batched."""
    if (devices or is_large(likelihood, sample)) and not under_transform():
        return climb_large(likelihood, sample, plan, devices)
    return likelihood.program(climb)(sample, plan)


def conclude(problem: Problem, summit: Summit) -> Estimate:
    """The estimate for one concrete first look, or for a higher one across any breakpoints."""
    return across_breakpoints(problem, diagnose(problem, summit))


def diagnose(problem: Problem, summit: Summit) -> Estimate:
    """The estimate for one concrete first look, after a review if it left any doubt."""
    if summit.regular or not np.isfinite(summit.value):
        return unreviewed(summit, problem.plan)
    return review(problem.spec.likelihood, problem.data.sample, problem.plan, summit)


def across_breakpoints(problem: Problem, estimate: Estimate) -> Estimate:
    """The highest maximum among those that the kinks of a breakpoint part from ``estimate``."""
    likelihood, sample, plan = problem.spec.likelihood, problem.data.sample, problem.plan
    kinked = breakpoints.may_have_breakpoints(likelihood, lambda: sample.columns, plan)
    if not (kinked and is_bounded(estimate)):
        return estimate

    def climb_lane(u: np.ndarray, free: np.ndarray, steps: int) -> Summit:
        brief = plan._replace(start=u[0], free=free, max_steps=np.int64(steps))
        return Summit(*(np.asarray(x)[None] for x in newton(likelihood, sample, brief)))

    def gaps(u: np.ndarray) -> list[np.ndarray]:
        return [g[None] for g in likelihood.program(breakpoints.gaps_at)(sample, plan.chart, u[0])]

    logarithmic = likelihood.layout.logarithmic(np.asarray(plan.chart.held))
    lane = breakpoints.Landscapes(climb_lane, gaps, np.asarray(plan.free), logarithmic)
    (u,) = breakpoints.look_across(lane, jax.tree.map(lambda x: x[None], estimate))
    return estimate if np.array_equal(u, estimate.u) else higher_from(problem, estimate, u)


def higher_from(problem: Problem, estimate: Estimate, u: np.ndarray) -> Estimate:
    """The maximum that a search from ``u`` reaches, if it beats ``estimate``."""
    problem = problem._replace(plan=problem.plan._replace(start=u))
    other = diagnose(problem, newton(problem.spec.likelihood, problem.data.sample, problem.plan))
    if is_bounded(other) and other.loglik > estimate.loglik:
        return other._replace(steps=estimate.steps + other.steps)
    return estimate


def is_bounded(estimate: Estimate) -> Array:
    """Whether each estimate has a finite log-likelihood, and is no spike on the way to infinity."""
    return np.isfinite(estimate.loglik) & (estimate.findings != Finding.UNBOUNDED).all(-1)


def unreviewed(summit: Summit, plan: Plan) -> Estimate:
    """What a first look alone can claim. It can be traced, and takes batches."""
    xp, size = namespace(summit.u), summit.u.shape
    findings, drift = xp.zeros(size, int), xp.zeros(size)
    if summit.regular is np.True_:
        status, root = np.int64(Status.CONVERGED), summit.root
    else:
        stalled = (summit.steps >= plan.max_steps) | ~xp.isfinite(summit.value)
        status = xp.where(stalled, int(Status.STALLED), int(Status.UNVERIFIED))
        status = xp.where(summit.regular, int(Status.CONVERGED), status)
        root = xp.where(summit.regular[..., None, None], summit.root, np.nan)
    return Estimate(
        summit.theta, summit.u, root, summit.value, status, summit.steps, findings, drift
    )


def forms_no_matrix(problem: Problem) -> bool:
    return problem.options.method == "lbfgs" and problem.options.covariance is None


def search_without_matrix(likelihood: Likelihood, problem: Problem) -> Estimate:
    """L-BFGS alone. With no curvature, nothing can be checked but the gradient."""
    sample, plan = problem.data.sample, problem.plan
    u, steps = approach(likelihood, None, sample, plan)
    to_theta = partial(plan.chart.theta, likelihood.layout)
    value, score = derivatives.value_and_score(likelihood, sample, to_theta, u)
    broken = plan.free & ~jnp.isfinite(score)
    stalled = (steps >= plan.max_steps) | broken.any() | ~jnp.isfinite(value)
    status = jnp.where(stalled, int(Status.STALLED), int(Status.UNVERIFIED))
    findings = jnp.where(broken, int(Finding.NO_DERIVATIVE), 0)
    steps = jnp.where(jnp.isfinite(value), steps, 0)
    drift = jnp.where(broken, jnp.nan, 0)
    return Estimate(to_theta(u), u, jnp.zeros((len(u), 0)), value, status, steps, findings, drift)


def _curvature(problem: Problem) -> Curvature | None:
    curvatures: dict[str, Curvature] = {
        "fisher": _Expected(problem.spec.law),
        "bhhh": derivatives.outer_product,
    }
    return curvatures.get(problem.options.method)


@dataclass(frozen=True)
class _Expected:
    """The expected information, as a curvature. Its error changes the path, never the maximum."""

    law: Law

    def __call__(
        self, likelihood: Likelihood, sample: Sample, to_theta: derivatives.ToTheta, u: Array
    ) -> Array:
        rows, axes = covariates(likelihood, sample), jax.jacfwd(to_theta)(u)
        return self.law.traced_information(to_theta(u), *rows, axes=axes, rough=True)[0]


def covariates(likelihood: Likelihood, sample: Sample) -> Sample:
    """The sample without its response, as expectations take it."""
    response = likelihood.density.response
    return sample._replace(columns={n: v for n, v in sample.columns.items() if n != response})
