"""Fit a null hypothesis beside a fit, and see whether large-sample theory covers the two."""

from typing import NamedTuple

import numpy as np

from jaxmle._estimation.climb import Summit
from jaxmle._estimation.estimate import Estimate, Finding, Status
from jaxmle._estimation.plan import Plan
from jaxmle._estimation.problem import Solution
from jaxmle._inference import refit
from jaxmle._inference.evidence import has_supremum, is_regular, rounding
from jaxmle._inference.hypothesis import Hypothesis, no_asymptotic_null
from jaxmle._inference.restriction import Equations, Values
from jaxmle._numerics.linalg import restrict
from jaxmle._numerics.whitening import whiteners
from jaxmle._spec.binding import listing
from jaxmle._spec.errors import InputError

_HAIRS = 100
_OUT_OF_SIGHT = 20.0  # on the log scale
_NO_VALUE = (
    "logpdf is NaN under the null. If its formula has only a limit there, as 0 / 0 may, write that "
    "limit with jnp.where."
)
_NO_ROOT = (
    "No parameters were found that satisfy null and give a log-likelihood. If it holds only on the "
    "edge of a domain, state it as values."
)


class NoNullFit(InputError):
    """No point that meets the null has a log-likelihood."""


class Pair(NamedTuple):
    """A fit and its null fit. ``full`` is the better one, if the null fit showed the way to one."""

    full: Solution
    plan: Plan
    null: Estimate
    alert: str = ""


def fit_null(solution: Solution, hypothesis: Hypothesis, *starts: np.ndarray) -> Pair:
    """The null is fitted a hair inside any edge that it lies on."""
    estimate = solution.estimate
    restriction = hypothesis.inside(estimate.theta)
    if len(hypothesis.inward) and hypothesis.holds_at(estimate.theta):
        plan = restriction.plan(estimate.theta)
        return Pair(solution, plan, _as_null(estimate, plan))
    plan, null = refit.restricted(solution, restriction, *starts)
    if np.isnan(null.loglik + null.theta.sum()):
        raise NoNullFit(_NO_VALUE if isinstance(restriction, Values) else _NO_ROOT)
    if null.loglik < estimate.loglik + rounding(null.loglik) or not has_supremum(null):
        return Pair(solution, plan, null)
    better = refit.refitted(solution, null.theta)
    require_supremum(better.estimate, "The null fit beats the fit, and a new search from it")
    return Pair(better, plan, null, refit.higher_maximum(solution, better))


def on_the_edge(pair: Pair, hypothesis: Hypothesis) -> Estimate:
    """The null fit moved onto its edges from a hair inside; -inf if the data cannot occur there."""
    null, problem, exact = pair.null, pair.full.problem, hypothesis.imposed
    if not (isinstance(exact, Values) and len(hypothesis.inward)):
        return null
    if null.loglik == -np.inf or hypothesis.holds_at(null.theta):
        return null
    hair = null.theta[exact.entries] - exact.target
    further = exact._replace(target=exact.target + _HAIRS * hair)
    on, here, off = (
        refit.glance(problem, pair.plan._replace(chart=each.chart, start=null.u))
        for each in (exact.plan(null.theta), pair.plan, further.plan(null.theta))
    )
    loglik, gain = on.value, off.value - null.loglik
    if gain > 1 and gain > (pair.full.estimate.loglik - null.loglik) / 10 and not loglik > -np.inf:
        return null._replace(loglik=-np.inf)
    if not abs(loglik - null.loglik) <= abs(gain) + rounding(null.loglik):
        loglik = null.loglik - np.nan_to_num(gain) / (_HAIRS - 1)  # the formula fails on the edge
    null = null._replace(theta=exact.impose(null.theta)[0], loglik=loglik)
    return _with_vanishing(null, here, off, pair.plan.free)


def _with_vanishing(null: Estimate, here: Summit, off: Summit, free: np.ndarray) -> Estimate:
    """Mark the parameters whose information fades as the edge comes nearer."""
    if null.status != Status.CONVERGED:
        return null
    factor = whiteners(restrict(here.curvature, free))
    growth = abs(factor.T @ restrict(off.curvature, free) @ factor).sum(1) > _HAIRS / 10
    if not growth.any():
        return null
    shares = factor**2 * np.diag(here.curvature)[:, None]
    fading = shares[:, growth].sum(1) > shares.sum(1) / 10
    findings = np.where(fading, int(Finding.FLAT), null.findings)
    return null._replace(status=np.int64(Status.UNIDENTIFIED), findings=findings)


def _as_null(estimate: Estimate, plan: Plan) -> Estimate:
    """A fit that ended on the null's own edge is the null fit too, and is regular as such."""
    findings = np.where(plan.chart.held, 0, estimate.findings)
    regular = estimate.status == Status.BOUNDARY and not findings.any()
    status = np.int64(Status.CONVERGED) if regular else estimate.status
    return estimate._replace(findings=findings, status=status)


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
        require_plain_root(hypothesis.imposed, pair.full.estimate, pair.null)
    edges = listing(labels[i] for i in np.flatnonzero(pair.null.findings == Finding.EDGE))
    if pair.null.status != Status.BOUNDARY:
        return []
    if len(hypothesis.inward):
        raise no_asymptotic_null(f"The null lies on one edge, and its fit puts {edges} on another")
    return [f"The null fit puts {edges} on an edge. The p-value assumes a true value inside it."]


def require_plain_root(equations: Equations, full: Estimate, null: Estimate) -> None:
    """Refuse a function that only touches zero, which hides its df, or is zero only on an edge."""
    if not equations.crosses(null.theta, full.theta):
        raise no_asymptotic_null("The slope of null vanishes where it holds")
    # Rounding lets a search reach an edge, such as a tie, far out in its coordinates.
    layout, held = equations.spec.layout, equations.base.chart.held
    travelled = abs(layout.unconstrain(null.theta, held) - full.u)
    watched = layout.logarithmic(held) & equations.base.free & (full.findings + null.findings == 0)
    if not (travelled[watched] < _OUT_OF_SIGHT).all():
        raise no_asymptotic_null("null holds only on an edge of the domain, and not as values")
