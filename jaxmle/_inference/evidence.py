"""The three statistics. Each takes estimates that have been made, and can be traced."""

import numpy as np

from jaxmle._estimation.estimate import Estimate, Finding, Status
from jaxmle._estimation.problem import Problem, Solution
from jaxmle._inference import delta
from jaxmle._inference.hypothesis import Hypothesis, allowed_moves
from jaxmle._inference.null_law import Evidence
from jaxmle._inference.restriction import Values, independent, slopes_at
from jaxmle._inference.score import efficient_score, score_variance
from jaxmle._numerics.arrays import Array, namespace
from jaxmle._numerics.whitening import whiten, whiteners


def is_regular(estimate: Estimate) -> Array:
    """Whether large-sample theory applies to a fit, with any entry on an edge taken as known."""
    return (estimate.status <= int(Status.BOUNDARY)) | has_regular_limit(estimate)


def has_regular_limit(estimate: Estimate) -> Array:
    """Whether some entries run off, and leave the others a regular maximum."""
    known = namespace(estimate).isfinite(estimate.root).all((-2, -1))
    return (estimate.status == int(Status.DIVERGED)) & known


def runaways(estimate: Estimate) -> Array:
    """The entries that run off, or that are lost in the limit."""
    lost = (estimate.findings == int(Finding.RUNS)) | (estimate.findings == int(Finding.FLAT))
    return lost & (estimate.status == int(Status.DIVERGED))[..., None]


def runaways_tested(hypothesis: Hypothesis, estimate: Estimate) -> Array:
    """Those of them that the null reads."""
    return runaways(estimate) & (hypothesis.stated.measure(estimate.theta)[1] != 0).any(-2)


def lost_under_null(hypothesis: Hypothesis, full: Estimate, null: Estimate) -> Array:
    """The runaways of a null fit that leave a statistic with no known law.

    Any other is a nuisance, as on an edge. But a parameter that the null leaves flat adds to the
    statistic, and beside a null on an edge, a new runaway is a second edge.
    """
    flat, new = null.findings == int(Finding.FLAT), ~runaways(full)
    harmful = flat | new if len(hypothesis.inward) else flat & new
    return (runaways(null) & harmful) | runaways_tested(hypothesis, null)


def keeps_its_law(hypothesis: Hypothesis, full: Estimate, null: Estimate) -> Array:
    """Whether a test keeps its law, for all that runs off or meets an edge. It takes batches."""
    diverged = (full.status == int(Status.DIVERGED)) | (null.status == int(Status.DIVERGED))
    lost = runaways_tested(hypothesis, full) | lost_under_null(hypothesis, full, null)
    second_edge = (null.findings == int(Finding.EDGE)).any(-1) & bool(len(hypothesis.inward))
    return ~second_edge & (~diverged | (is_regular(full) & is_regular(null) & ~lost.any(-1)))


def has_supremum(estimate: Estimate) -> Array:
    """Whether a fit's log-likelihood is the highest near it, though it may be only a limit."""
    unsure = (Finding.UNBOUNDED, Finding.UNSETTLED, Finding.NO_DERIVATIVE)
    doubted = (estimate.findings[..., None] == np.array(unsure)).any((-2, -1))
    return (estimate.status < int(Status.STALLED)) & ~doubted


def rounding(loglik: Array) -> Array:
    """How far apart two searches for the same maximum may end."""
    return 1e-6 + 1e-12 * abs(loglik)


def lr_evidence(hypothesis: Hypothesis, full: Estimate, null: Estimate) -> Evidence:
    """The likelihood ratio, for any leading axes. It is NaN where the null fit is the higher."""
    xp, stated = namespace(full, null), hypothesis.stated
    gap = stated.measure(full.theta)[0] - stated.target
    ratio = xp.where((gap == 0).all(-1), 0, lr_statistic(full.loglik, null.loglik))
    return Evidence(ratio, xp.sign(gap[..., 0]))


def lr_statistic(full: Array, null: Array) -> Array:
    """−2 ln λ from two log-likelihoods. It is NaN where the null's is higher beyond rounding."""
    xp, gain = namespace(full, null), full - null
    return xp.where(gain > -rounding(full), 2 * xp.maximum(gain, 0), np.nan)


def wald_evidence(hypothesis: Hypothesis, solution: Solution) -> Evidence:
    """The Wald statistic, for any leading axes. It is NaN where there is no covariance."""
    xp, stated = namespace(solution.estimate), hypothesis.stated
    value, jacobian = stated.measure(solution.estimate.theta)
    gap = value - stated.target
    chisq = (whiten(whiteners(delta.spread(solution, jacobian).cov), gap) ** 2).sum(-1)
    met = (gap == 0).all(-1) & is_regular(solution.estimate)
    return Evidence(xp.where(met, 0, chisq), xp.sign(gap[..., 0]))


def leaving_moves(hypothesis: Hypothesis, theta: np.ndarray) -> np.ndarray:
    """Moves on the declared scale that leave the null near ``theta``, as columns: (K, df)."""
    imposed = hypothesis.imposed
    if isinstance(imposed, Values):
        moves = allowed_moves(imposed.spec.layout, imposed.base.chart.held, imposed.entries)
        return moves[independent(moves)[0]].T
    plan, _, moves, _ = slopes_at(imposed.spec, imposed.base, imposed.function, theta, imposed.se)
    return moves[:, plan.free & ~imposed.plan(theta).free]


def score_evidence(
    hypothesis: Hypothesis, problem: Problem, null: Estimate, leaving: Array
) -> tuple[Evidence, Array]:
    """The score statistic of one null fit, and which of ``INFORMATIONS`` it used.

    ``problem`` has the null's plan, and ``leaving`` is from `leaving_moves`. With a robust
    covariance it is Boos's generalised score test.
    """
    xp = namespace(problem, null)
    score = efficient_score(problem, null, leaving)
    variance, used = score_variance(problem, null, score, on_edge=len(hypothesis.inward) > 0)
    factor = whiteners(variance)
    white = whiten(factor, score.value)
    step, chisq = factor @ white, (white**2).sum()
    for inward in hypothesis.inward:
        # Only a step into the domain counts against the null.
        slope = inward @ score.axes
        chisq = chisq - xp.minimum(slope @ step, 0) ** 2 / ((slope @ factor) ** 2).sum()
        chisq = xp.where(chisq < 1e-12 * (white**2).sum(), 0, chisq)
    sign = xp.sign(hypothesis.stated.measure(score.theta)[1][0] @ score.axes @ step)
    return Evidence(chisq, sign), used
