"""Fit a null hypothesis beside a fit, and see whether large-sample theory covers the two."""

from typing import NamedTuple

import numpy as np

from jaxmle._estimation.estimate import Estimate, Finding, Status
from jaxmle._estimation.plan import Plan
from jaxmle._estimation.problem import Solution
from jaxmle._inference import refit
from jaxmle._inference.evidence import has_supremum, is_regular, rounding
from jaxmle._inference.hypothesis import Hypothesis, no_asymptotic_null
from jaxmle._inference.restriction import Equations
from jaxmle._spec.binding import listing
from jaxmle._spec.errors import InputError


class Pair(NamedTuple):
    """A fit and its null fit. ``full`` is the better one, if the null fit showed the way to one."""

    full: Solution
    plan: Plan
    null: Estimate
    alert: str = ""


def fit_null(solution: Solution, hypothesis: Hypothesis, *starts: np.ndarray) -> Pair:
    """The null is fitted a hair inside any edge that it lies on."""
    plan, null = refit.restricted(solution, hypothesis.inside(solution.estimate.theta), *starts)
    if np.isnan(null.loglik):
        raise InputError(
            "No parameters were found that satisfy null and give a log-likelihood. If it holds "
            "only on the edge of a domain, state it as values."
        )
    if null.loglik < solution.estimate.loglik + rounding(null.loglik) or not has_supremum(null):
        return Pair(solution, plan, null)
    better = refit.refitted(solution, null.theta)
    return Pair(better, plan, null, refit.higher_maximum(solution, better))


def on_the_edge(pair: Pair, hypothesis: Hypothesis) -> Estimate:
    """The null fit moved onto its edges from a hair inside; -inf if the data cannot occur there."""
    null, problem = pair.null, pair.full.problem
    if not len(hypothesis.inward) or not np.isfinite(null.loglik):
        return null
    exact = hypothesis.imposed
    inside = exact._replace(target=exact.target + 100 * (null.theta[exact.entries] - exact.target))
    on, off = (refit.glance(problem, each.plan(null.theta)).value for each in (exact, inside))
    if np.isfinite(on) and abs(on - null.loglik) < 1e-3:
        return null._replace(theta=exact.impose(null.theta)[0], loglik=on)
    return null._replace(loglik=-np.inf) if off > null.loglik + 1 else null


def require_regular(estimate: Estimate, role: str, labels: tuple[str, ...]) -> None:
    """Refuse a fit for which no statistic is chi-square."""
    require_supremum(estimate, role)
    if not is_regular(estimate):
        concerned = listing(labels[i] for i in np.flatnonzero(estimate.findings > Finding.EDGE))
        raise no_asymptotic_null(f"{role} is {refit.status_name(estimate)} in {concerned}")


def require_supremum(estimate: Estimate, role: str) -> None:
    """Refuse a fit whose log-likelihood means nothing."""
    if not has_supremum(estimate):
        reason = "no maximum" if estimate.status == Status.DIVERGED else "reached no known maximum"
        raise InputError(
            f"{role} is {refit.status_name(estimate)}: it has {reason}, and nothing can be based "
            "on its log-likelihood, not even with reps=. Try other starts, or a larger max_steps."
        )


def require_theory(pair: Pair, hypothesis: Hypothesis) -> list[str]:
    """Refuse a pair with no asymptotic null. Return what the reader should know of the rest."""
    labels = pair.full.problem.spec.layout.labels
    require_regular(pair.full.estimate, "The fit", labels)
    if pair.null.loglik == -np.inf:
        return ["The data cannot occur under the null."]
    require_regular(pair.null, "The fit under the null", labels)
    if isinstance(hypothesis.imposed, Equations):
        _require_slope(hypothesis.imposed, pair.full.estimate.theta, pair.null.theta)
    edges = listing(labels[i] for i in np.flatnonzero(pair.null.findings == Finding.EDGE))
    if pair.null.status != Status.BOUNDARY:
        return []
    if len(hypothesis.inward):
        raise no_asymptotic_null(f"The null lies on one edge, and its fit puts {edges} on another")
    return [f"The null fit puts {edges} on an edge. The p-value assumes a true value inside it."]


def _require_slope(equations: Equations, full: np.ndarray, null: np.ndarray) -> None:
    """A function that touches zero without crossing it, such as a sum of squares, hides its df."""
    move = 1e-3 * (full - null)
    (value, jacobian), moved = equations.measure(null), equations.measure(null + move)[0]
    size = abs(jacobian) @ (abs(move) + 1e-9 * abs(null))
    if (abs(moved - value - jacobian @ move) > size / 2).any():
        raise no_asymptotic_null("The slope of null vanishes where it holds")
