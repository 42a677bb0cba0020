"""The three tests on one fit, with all the reasons to refuse them."""

from typing import Any, NamedTuple

import numpy as np

from jaxmle._estimation.bias import covariance_name
from jaxmle._estimation.estimate import Finding
from jaxmle._estimation.problem import ROBUST, Solution
from jaxmle._inference import nearest, null_fit, refit, sameness
from jaxmle._inference.evidence import (
    leaving_moves,
    lr_evidence,
    lr_statistic,
    rounding,
    score_evidence,
    wald_evidence,
)
from jaxmle._inference.hypothesis import Hypothesis, no_asymptotic_null, read_hypothesis
from jaxmle._inference.null_fit import Pair
from jaxmle._inference.null_law import Evidence, NullLaw
from jaxmle._inference.restriction import Equations, Values
from jaxmle._inference.score import INFORMATIONS, efficient_score
from jaxmle._likelihood.dataset import whole_number
from jaxmle._spec.binding import listing
from jaxmle._spec.errors import InputError

_LR, _OTHERS = "A likelihood-ratio test", "jm.wald_test"
_ON_EDGE = "A test of a null that may lie on an edge"


class Outcome(NamedTuple):
    """All that a test found."""

    text: str
    evidence: Evidence
    law: NullLaw
    full: Solution
    null: Solution | None = None
    alert: str = ""
    notes: tuple[str, ...] = ()
    hypothesis: Hypothesis | None = None  # None for a nested fit of another model
    drawn_from: Solution | None = None  # the null fit, a hair inside its edges


def likelihood_ratio(
    solution: Solution, null: Any, alternative: str, df: Any, *, simulated: bool
) -> Outcome:
    """``null`` may be a nested `Solution`. If ``simulated``, no large-sample theory is needed."""
    solution = refit.single(solution, _LR)
    refit.require_true_likelihood(solution.problem, _LR, _OTHERS)
    refit.require_no_equations(solution.problem, _LR)
    _require_fit(solution, simulated)
    starts, df = [], None if df is None else whole_number(df, "df")
    if isinstance(null, Solution):
        null = refit.single(null, _LR)
        refit.require_true_likelihood(null.problem, _LR, _OTHERS)
        if reason := sameness.difference(solution, null):
            raise InputError(f"fit and null must be fits of the same data, but {reason}.")
        if not sameness.same_problem(solution, null):
            return _between_models(solution, null, alternative, df, simulated)
        if null.problem.plan.chart.lift is not None:
            raise InputError("null is the null fit of a function. Pass that function itself.")
        starts, null = [null.estimate.theta], _fixed_values(solution, null)
    hypothesis = _read(solution, null, alternative)
    if df not in (None, hypothesis.df):
        raise InputError(f"df is {df}, but null makes {hypothesis.df} restrictions.")
    law = NullLaw(hypothesis.df, hypothesis.side) if simulated else hypothesis.law()
    pair = null_fit.fit_null(solution, hypothesis, *starts)
    exact = null_fit.on_the_edge(pair, hypothesis)
    _require_fit(pair.full, simulated)
    notes = [] if simulated else null_fit.require_theory(pair._replace(null=exact), hypothesis)
    if exact.loglik > -np.inf:
        null_fit.require_supremum(exact, "The fit under the null")
    evidence = _checked_ratio(lr_evidence(hypothesis, pair.full.estimate, exact))
    inside = refit.solution_at(pair.full, pair.plan, pair.null)
    shown = inside._replace(estimate=exact)
    notes += _assumes_the_model(solution)
    return Outcome(
        hypothesis.text, evidence, law, pair.full, shown, pair.alert, (*notes,), hypothesis, inside
    )


def wald(solution: Solution, null: Any, alternative: str) -> Outcome:
    """The null is fitted only as a check, and only where a look at it leaves a doubt."""
    solution = refit.single(solution, "A Wald test")
    _require_fit(solution)
    hypothesis = _read(solution, null, alternative)
    law, alert = hypothesis.law(solution.problem.options.df), ""
    limit = null_fit.require_no_runaway(solution, hypothesis)
    if pair := _null_fit_for_wald(solution, hypothesis):
        _check_for_wald(pair, hypothesis)
        solution, alert = pair.full, pair.alert
    evidence = wald_evidence(hypothesis, solution)
    if np.isnan(evidence.chisq):
        raise InputError(_no_covariance(solution, hypothesis))
    notes = (f"It uses the {covariance_name(solution)} covariance.", *limit)
    return Outcome(hypothesis.text, evidence, law, solution, None, alert, notes)


def score(solution: Solution, null: Any, alternative: str) -> Outcome:
    solution = refit.single(solution, "A score test")
    refit.require_maximum_likelihood(solution.problem, "A score test", _OTHERS)
    _require_fit(solution)
    hypothesis = _read(solution, null, alternative)
    law = hypothesis.law(solution.problem.options.df)
    pair = null_fit.fit_null(solution, hypothesis)
    exact = null_fit.on_the_edge(pair, hypothesis)
    notes = null_fit.require_theory(pair._replace(null=exact), hypothesis, at_null=True)
    if exact.loglik == -np.inf:
        raise InputError("The data cannot occur under the null, so there is no score to test.")
    inside = refit.solution_at(pair.full, pair.plan, pair.null)
    if hypothesis.holds_at(pair.full.estimate.theta):
        evidence = Evidence(np.float64(0), 0.0)
    else:
        evidence, used = _score_of(hypothesis, inside)
        notes.append(f"It uses {INFORMATIONS[used]} at the null fit.")
    shown = inside._replace(estimate=exact)
    return Outcome(hypothesis.text, evidence, law, pair.full, shown, pair.alert, (*notes,))


def _score_of(hypothesis: Hypothesis, null: Solution) -> tuple[Evidence, int]:
    """On the edge itself if that only refines the result from a hair inside."""
    problem, estimate = null.problem, null.estimate
    leaving = leaving_moves(hypothesis, estimate.theta)
    inside = score_evidence(hypothesis, problem, estimate, leaving)
    if not np.isfinite(inside[0].chisq):
        raise no_asymptotic_null(
            "The information is singular under the null, or too few rows show it"
        )
    if not len(hypothesis.inward):
        return inside
    edge = problem.plan._replace(chart=hypothesis.imposed.plan(estimate.theta).chart)
    if not np.isfinite(refit.glance(problem, edge).value):
        return inside
    exact = score_evidence(hypothesis, problem._replace(plan=edge), estimate, leaving)
    return exact if np.isclose(exact[0].chisq, inside[0].chisq, rtol=1e-3) else inside


def _read(solution: Solution, null: Any, alternative: str) -> Hypothesis:
    problem, estimate = solution.problem, solution.estimate
    refit.require_no_equations(problem, "A test")
    return read_hypothesis(
        problem.spec, problem.plan, estimate.theta, null, alternative, solution.se
    )


def _require_fit(solution: Solution, simulated: bool = False, role: str = "The fit") -> None:
    if simulated:
        null_fit.require_supremum(solution.estimate, role)
    else:
        null_fit.require_regular(solution.estimate, role, solution.problem.spec.layout.labels)


def _assumes_the_model(solution: Solution) -> list[str]:
    kind = solution.problem.options.covariance
    note = (
        f"This test assumes the model: it ignores the {kind} covariance. The Wald and score "
        "tests are robust."
    )
    return [note] if kind in ROBUST else []


def _checked_ratio(evidence: Evidence) -> Evidence:
    if np.isnan(evidence.chisq):
        raise InputError(
            "The null fit has the higher likelihood, and no search from it found a better fit of "
            "the full model. Check that the null is nested in it, and fit it with starts=."
        )
    return evidence


def _fixed_values(solution: Solution, nested: Solution) -> dict[str, float]:
    """The hypothesis that a fit of the same model states by its fixed entries."""
    layout = solution.problem.spec.layout
    own, held = (np.asarray(fit.problem.plan.chart.held) for fit in (solution, nested))
    if (own & ~held).any():
        raise InputError(
            f"null is not nested in fit: it leaves {listing(layout.named(own & ~held))} free, "
            "which fit holds fixed. The larger fit comes first."
        )
    return dict(zip(layout.named(held), nested.estimate.theta[held], strict=True))


def _between_models(
    full: Solution, null: Solution, alternative: str, df: int | None, simulated: bool
) -> Outcome:
    """Nothing shows where another model lies within this one, or whether on an edge."""
    fewer = int(np.sum(full.problem.plan.free) - np.sum(null.problem.plan.free))
    if fewer < 1:
        raise InputError("null must have fewer free parameters than fit. The larger comes first.")
    if df not in (None, fewer):
        raise InputError(f"df is {df}, but null has {fewer} free parameters fewer than fit.")
    if df is None and not simulated:
        raise InputError(
            "null is a fit of another Model or of other columns, which can hide a boundary. Pass "
            f"reps= and seed= to simulate the test, or df={fewer} if the null is interior."
        )
    if alternative != "two-sided":
        raise InputError(f"alternative={alternative!r} needs null as values or as a function.")
    _require_fit(null, simulated, "null")
    alert = ""
    if null.estimate.loglik > full.estimate.loglik + rounding(full.estimate.loglik):
        better = _refitted_from(full, null)
        full, alert = better, refit.higher_maximum(full, better)
        _require_fit(full, simulated)
    evidence = Evidence(lr_statistic(full.estimate.loglik, null.estimate.loglik), np.nan)
    text, notes = f"the nested fit of {null.problem.spec.name}", (*_assumes_the_model(full),)
    notes += () if simulated else (*null_fit.require_same_runaways(full, null),)
    law = NullLaw(fewer)
    return Outcome(text, _checked_ratio(evidence), law, full, null, alert, notes, None, null)


def _refitted_from(full: Solution, null: Solution) -> Solution:
    """The best search from the null's estimates, matched by label, and guesses for the rest."""
    layout = full.problem.spec.layout
    known = dict(zip(null.problem.spec.layout.labels, null.estimate.theta, strict=True))
    fits = [
        refit.refitted(full, np.array([*map(known.get, layout.labels, rest, strict=True)]))
        for rest in (0 * layout.start, layout.start, full.estimate.theta)
    ]
    return max(fits, key=lambda fit: np.nan_to_num(fit.estimate.loglik, nan=-np.inf))


def _null_fit_for_wald(solution: Solution, hypothesis: Hypothesis) -> Pair | None:
    """A null inside the domain can be tested even if the formula fails there."""
    if not _needs_null_fit(solution, hypothesis):
        return None
    try:
        return null_fit.fit_null(solution, hypothesis)
    except null_fit.NoNullFit:
        imposed = hypothesis.imposed
        rootless = isinstance(imposed, Equations) and nearest.root_inside(solution, imposed) is None
        if rootless or len(hypothesis.inward):
            raise
        return None


def _needs_null_fit(solution: Solution, hypothesis: Hypothesis) -> bool:
    """For a Wald test, one look at the null is enough unless it leaves a doubt."""
    restriction, corrected = hypothesis.imposed, solution.problem.options.bias is not None
    if isinstance(restriction, Values):
        if len(hypothesis.inward):
            refit.require_maximum_likelihood(solution.problem, _ON_EDGE, "an interval")
            return True
        return not (corrected or nearest.values_look_regular(solution, restriction))
    if not wald_evidence(hypothesis, solution).chisq > 0:
        return False
    if corrected and nearest.root_inside(solution, restriction) is None:
        refit.require_maximum_likelihood(solution.problem, _ON_EDGE, "an interval")
    return not (corrected or nearest.equations_look_regular(solution, restriction))


def _check_for_wald(pair: Pair, hypothesis: Hypothesis) -> None:
    """Refuse a null that loses a parameter, or an edge at which the information vanishes."""
    estimate = pair.full.estimate
    _require_fit(pair.full)
    if len(hypothesis.inward) or (pair.null.findings == Finding.FLAT).any():
        exact = null_fit.on_the_edge(pair, hypothesis)
        null_fit.require_theory(pair._replace(null=exact), hypothesis)
    if isinstance(hypothesis.imposed, Equations) and pair.null.loglik > -np.inf:
        null_fit.require_plain_root(hypothesis.imposed, estimate, pair.null)
    gain = estimate.loglik - pair.null.loglik
    if not len(hypothesis.inward) or not gain > 1e-4:
        return
    way = (estimate.theta - pair.null.theta)[:, None]
    slope = efficient_score(pair.full.problem._replace(plan=pair.plan), pair.null, way).value[0]
    # On the way up a parabola, the first slope promises twice the gain.
    if hypothesis.df == 1 and not 1e-2 < abs(slope) / gain < 1e3:
        raise InputError(
            "The information vanishes or is infinite on this edge, as for a standard deviation at "
            "zero, so the Wald statistic is not chi-square. Use jm.lr_test."
        )


def _no_covariance(solution: Solution, hypothesis: Hypothesis) -> str:
    layout = solution.problem.spec.layout
    read = (hypothesis.stated.measure(solution.estimate.theta)[1] != 0).any(0)
    if (missing := read & np.isnan(solution.se)).any():
        names = listing(layout.named(missing))
        reason = f"there is no standard error for {names}. Try jm.lr_test or jm.score_test"
    else:
        reason = "the restrictions have a singular covariance, as with too few clusters"
    return f"A Wald test cannot be made: {reason}."
