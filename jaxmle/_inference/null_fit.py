"""Fit a null hypothesis beside a fit, and see whether large-sample theory covers the two."""

from typing import NamedTuple

import numpy as np

from jaxmle._estimation.climb import Summit
from jaxmle._estimation.estimate import Estimate, Finding, Status
from jaxmle._estimation.plan import Plan
from jaxmle._estimation.problem import Solution
from jaxmle._inference import refit
from jaxmle._inference.evidence import (
    has_supremum,
    is_regular,
    lost_under_null,
    rounding,
    runaways,
    runaways_tested,
)
from jaxmle._inference.hypothesis import Hypothesis, allowed_moves, no_asymptotic_null
from jaxmle._inference.restriction import Equations, Values
from jaxmle._numerics.linalg import restrict
from jaxmle._numerics.whitening import whiteners
from jaxmle._spec.binding import listing
from jaxmle._spec.errors import InputError
from jaxmle._spec.layout import Layout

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
        return Pair(solution, plan, _as_null(estimate, plan, solution.problem.spec.layout))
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
    return _with_vanishing(null, on, here, off, pair.plan.free)


def _with_vanishing(
    null: Estimate, on: Summit, here: Summit, off: Summit, free: np.ndarray
) -> Estimate:
    """Mark the parameters whose information fades as the edge comes nearer, or is gone on it."""
    if null.status == Status.BOUNDARY or not is_regular(null):
        return null
    free = free & ~runaways(null)
    factor = whiteners(restrict(here.curvature, free))
    growth = abs(factor.T @ restrict(off.curvature, free) @ factor).sum(1) > _HAIRS / 10
    shares = factor**2 * np.diag(here.curvature)[:, None]
    fading = shares[:, growth].sum(1) > shares.sum(1) / 10
    fading |= free & np.isfinite(on.value) & (np.diag(on.curvature) == 0)
    if not fading.any():
        return null
    findings = np.where(fading, int(Finding.FLAT), null.findings)
    status = null.status if runaways(null).any() else np.int64(Status.UNIDENTIFIED)
    return null._replace(status=status, findings=findings)


def _as_null(estimate: Estimate, plan: Plan, layout: Layout) -> Estimate:
    """A fit that ended on the null's own edge is the null fit too, and is regular as such."""
    findings, marked = estimate.findings.copy(), np.flatnonzero(estimate.findings)
    findings[marked] *= allowed_moves(layout, plan.chart.held, marked).any(1)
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


def require_theory(pair: Pair, hypothesis: Hypothesis, *, at_null: bool = False) -> list[str]:
    """Refuse a pair with no asymptotic null. Return what the reader should know of the rest.

    A statistic that is taken ``at_null`` keeps its law if a tested entry runs off in the fit.
    """
    layout, full, null = pair.full.problem.spec.layout, pair.full.estimate, pair.null
    require_regular(full, "The fit", layout.labels)
    if not at_null:
        require_no_runaway(pair.full, hypothesis)
    if null.loglik == -np.inf:
        return ["The data cannot occur under the null."]
    require_regular(null, "The fit under the null", layout.labels)
    if lost := layout.named(lost_under_null(hypothesis, full, null)):
        raise no_asymptotic_null(f"The fit under the null is DIVERGED in {listing(lost)}")
    if isinstance(hypothesis.imposed, Equations):
        require_plain_root(hypothesis.imposed, full, null)
    notes = limit_notes(layout, runaways(null) | (runaways(full) & (not at_null)))
    if not (on_edge := null.findings == Finding.EDGE).any():
        return notes
    edges = listing(layout.named(on_edge))
    if len(hypothesis.inward):
        raise no_asymptotic_null(f"The null lies on one edge, and its fit puts {edges} on another")
    note = f"The null fit puts {edges} on an edge. The p-value assumes a true value inside it."
    return [*notes, note]


def require_no_runaway(solution: Solution, hypothesis: Hypothesis) -> list[str]:
    """Refuse a null that reads an entry with no finite estimate. Return a note on any other."""
    layout, estimate = solution.problem.spec.layout, solution.estimate
    if tested := layout.named(runaways_tested(hypothesis, estimate)):
        raise no_asymptotic_null(f"The fit is DIVERGED in {listing(tested)}, which null restricts")
    return limit_notes(layout, runaways(estimate))


def require_same_runaways(full: Solution, null: Solution) -> list[str]:
    """Refuse fits of two models whose limits lose different numbers of dimensions."""
    if not any(runaways(fit.estimate).any() for fit in (full, null)):
        return []
    if len({f.problem.plan.free.sum() - f.estimate.root.any(0).sum() for f in (full, null)}) > 1:
        raise no_asymptotic_null("The fit and null are not DIVERGED in the same parameters")
    return limit_notes(full.problem.spec.layout, runaways(full.estimate))


def limit_notes(layout: Layout, lost: np.ndarray) -> list[str]:
    """What the reader of a test should know of the entries that run off."""
    names = listing(layout.named(lost))
    note = f"There is no finite estimate of {names}. This test is that of the limit."
    return [note] if lost.any() else []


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
