"""Fit again: under a restriction, or from a point that has proved higher than the maximum."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxmle._estimation import covariance
from jaxmle._estimation.climb import Summit
from jaxmle._estimation.diagnosis.terrain import Spot, Terrain
from jaxmle._estimation.estimate import Estimate, Finding, Status
from jaxmle._estimation.maximise import conclude, newton, unreviewed
from jaxmle._estimation.plan import Plan, plan_from
from jaxmle._estimation.problem import Problem, Solution
from jaxmle._inference import delta
from jaxmle._inference.evidence import has_supremum, rounding
from jaxmle._inference.restriction import Equations, Restriction
from jaxmle._numerics.compiling import under_transform
from jaxmle._numerics.whitening import whiten, whiteners
from jaxmle._spec.errors import InputError

Restricted = tuple[Plan, Estimate]


def single(solution: Solution, purpose: str) -> Solution:
    """One concrete fit, with its arrays on the host."""
    if under_transform():
        raise InputError(f"{purpose} cannot be traced by jit, vmap or grad.")
    if solution.estimate.status.ndim:
        raise InputError(f"{purpose} takes one fit, not a batch.")
    return solution if isinstance(solution.estimate.u, np.ndarray) else jax.device_get(solution)


def require_maximum_likelihood(problem: Problem, purpose: str, instead: str) -> None:
    """Refuse a fit whose estimates do not maximise the likelihood."""
    if problem.options.bias is not None:
        raise InputError(
            f"{purpose} needs the maximum of the likelihood, but bias={problem.options.bias!r} "
            f"has moved the estimates off it. Fit without bias=, or use {instead}."
        )


def require_true_likelihood(problem: Problem, purpose: str, instead: str) -> None:
    """Refuse also a fit whose log-likelihood ratios are not those of the data."""
    require_maximum_likelihood(problem, purpose, instead)
    if problem.data.has_sampling_weights:
        raise InputError(
            f"{purpose} is not valid with prob_weights: the ratio of weighted likelihoods is not "
            f"chi-square. Use {instead}, which takes the robust covariance."
        )


def require_no_equations(problem: Problem, purpose: str) -> None:
    """Refuse the null fit of a function, which a further restriction would not keep to."""
    if problem.plan.chart.lift is not None:
        raise InputError(
            f"{purpose} cannot start from the null fit of a function. Write the restriction into "
            "logpdf, and fit that model."
        )


def projection(
    solution: Solution, restriction: Restriction, theta: np.ndarray | None = None
) -> np.ndarray:
    """The point nearest ``theta`` that meets the linearised restriction; ``theta`` if none does.

    From the estimates, the default, that is where the quadratic model puts the restricted maximum.
    """
    theta = solution.estimate.theta if theta is None else theta
    value, jacobian = restriction.measure(theta)
    root = delta.spread(solution._replace(meat=None), jacobian).root
    if root.shape[-1] != len(theta):
        return theta
    factor = whiteners(root @ root.T)
    move = solution.estimate.root @ (root.T @ factor @ whiten(factor, restriction.target - value))
    return theta + move if np.isfinite(move).all() else theta


def first_maximum(
    solution: Solution, restriction: Restriction, starts: Sequence[np.ndarray]
) -> Restricted:
    """The first regular maximum that a start leads to, or else the best result after review."""
    tried = []
    for plan in _plans(restriction, starts):
        tried.append(_climb(solution.problem, plan))
        if tried[-1][1].regular:
            return plan, unreviewed(tried[-1][1], plan)
    return _review(solution.problem, restriction, tried)


def restricted(solution: Solution, restriction: Restriction, *starts: np.ndarray) -> Restricted:
    """The highest maximum from several starts, as a local one would pass for evidence.

    Its log-likelihood is not finite if no point that meets the restriction is possible.
    """
    problem, theta = solution.problem, solution.estimate.theta

    def best_of(*starts: np.ndarray) -> Restricted:
        tried = [_climb(problem, plan) for plan in _plans(restriction, starts)]
        return _review(problem, restriction, tried)

    own = np.asarray(problem.plan.chart.values)
    others = () if solution.maxima is None else solution.maxima.theta
    best = best_of(projection(solution, restriction), theta, own, *starts, *others)
    return best if np.isfinite(best[1].loglik) else best_of(_approach(problem, restriction, theta))


def _plans(restriction: Restriction, starts: Sequence[np.ndarray]) -> Iterator[Plan]:
    """Searches from each start. An entry on its edge starts afresh."""
    plans = []
    for start in starts:
        plans.append(restriction.plan(start))
        yield plans[-1]
    if isinstance(restriction, Equations):
        # The coordinates that were solved for may be unable to reach the target alone.
        for start, plan in zip(starts[:2], plans, strict=False):
            yield restriction.plan(start, avoid=~plan.free)


def _approach(problem: Problem, restriction: Restriction, theta: np.ndarray) -> np.ndarray:
    """Follow the restricted maxima from ``theta`` towards a target that no start could reach."""
    origin, reached, step = restriction.measure(theta)[0], 0.0, 0.5
    for _ in range(200):
        target = origin + (reached + step) * (restriction.target - origin)
        summit = _climb(problem, restriction._replace(target=target).plan(theta))[1]
        if np.isfinite(summit.value):
            theta, reached = summit.theta, reached + step
        step = min(2 * step if np.isfinite(summit.value) else step / 4, 1 - reached)
        if step < 1e-6:
            break
    return theta


def glance(problem: Problem, plan: Plan) -> Summit:
    """The log-likelihood and its derivatives at the start of ``plan``, from the fit's program."""
    return _climb(problem, plan._replace(max_steps=np.int64(0)))[1]


def short_of_edges(problem: Problem, plan: Plan, estimate: Estimate) -> np.ndarray:
    """The point where a search stopped, before any entry was put on its edge."""
    if not (estimate.findings == Finding.EDGE).any():
        return estimate.theta
    return glance(problem, plan._replace(start=estimate.u)).theta


def noise(problem: Problem, theta: np.ndarray) -> float:
    """The rounding error of the log-likelihood at ``theta``.

    Every entry moves in measuring it: terms that cancel may depend on a held entry alone.
    """
    plan = own_plan(problem, theta)
    with np.errstate(all="ignore"):
        return float(Spot(_Glimpsed(problem, plan), glance(problem, plan), plan.free).noise)


class _Glimpsed(Terrain):
    """A terrain whose heights come from the fit's own program, so that nothing is compiled."""

    def __init__(self, problem: Problem, plan: Plan):
        super().__init__(problem.spec.likelihood, problem.data.sample, plan)
        self._problem = problem

    def height(self, u: np.ndarray) -> float:
        return glance(self._problem, self.plan._replace(start=u)).value


def released(problem: Problem, theta: np.ndarray) -> tuple[Plan, Summit]:
    """A search from ``theta`` under the fit's own restrictions alone."""
    return _climb(problem, own_plan(problem, theta))


def own_plan(problem: Problem, theta: np.ndarray) -> Plan:
    """The plan of the fit, started from ``theta``."""
    base = jax.device_get(problem.plan)
    theta = np.where(base.chart.held, base.chart.values, theta)
    return plan_from(problem.spec.layout, theta, base.chart.held, base.max_steps)


def refitted(solution: Solution, theta: np.ndarray) -> Solution:
    """The same fit, searched again from ``theta``."""
    plan, summit = released(solution.problem, theta)
    return solution_at(solution, plan, conclude(solution.problem._replace(plan=plan), summit))


def solution_at(solution: Solution, plan: Plan, estimate: Estimate) -> Solution:
    """Another estimate for the same data, with the same kind of covariance."""
    problem = solution.problem._replace(plan=plan)
    return Solution(problem, estimate, solution.nobs, covariance.meat(problem, estimate))


def _climb(problem: Problem, plan: Plan) -> tuple[Plan, Summit]:
    return plan, newton(problem.spec.likelihood, problem.data.sample, plan)


def _review(
    problem: Problem, restriction: Restriction, tried: list[tuple[Plan, Summit]]
) -> Restricted:
    """The highest that is a maximum at all: a spike of unbounded likelihood is none."""

    def merit(attempt: tuple[Plan, Summit]) -> float:
        summit = attempt[1]
        if not np.isfinite(summit.value):
            return -np.inf
        return summit.value + rounding(summit.value) * summit.regular

    results: list[Restricted] = []
    for plan, summit in sorted(tried, key=merit, reverse=True):
        if results and not np.isfinite(summit.value):
            break
        results.append(_conclude(problem, restriction, plan, summit))
        if np.isfinite(summit.value) and has_supremum(results[-1][1]):
            return results[-1]
    return results[0]


def _conclude(problem: Problem, restriction: Restriction, plan: Plan, summit: Summit) -> Restricted:
    # A search stops where the surface folds over the coordinates that were solved for, or where
    # one of them nears an edge. Others are chosen from there.
    for _ in range(5 if isinstance(restriction, Equations) else 0):
        if summit.regular or not np.isfinite(summit.value):
            break
        other, higher = _climb(problem, restriction.plan(summit.theta))
        as_high = higher.value > summit.value - rounding(summit.value)
        if (other.free == plan.free).all() or not as_high:
            break
        plan, summit = other, higher
    return plan, conclude(problem._replace(plan=plan), summit)


def status_name(estimate: Estimate) -> str:
    return Status(int(estimate.status)).name


def higher_maximum(before: Solution, after: Solution) -> str:
    """The news that a fit was only a local maximum."""
    layout, estimate = after.problem.spec.layout, after.estimate
    pairs = [f"{n} = {v:.6g}" for n, v in zip(layout.labels[:12], estimate.theta, strict=False)]
    point = ", ".join(pairs + ["..."] * (layout.size > len(pairs)))
    return (
        f"The fit was only a local maximum. A better one, at {point}, has log-likelihood "
        f"{estimate.loglik:.4f} against {before.estimate.loglik:.4f}, and is used here. Fit again "
        "from there, or with starts=."
    )
