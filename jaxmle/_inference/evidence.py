"""The three statistics. Each takes estimates that have been made, and can be traced."""

from dataclasses import replace

import jax
import numpy as np

from jaxmle._estimation import covariance
from jaxmle._estimation.estimate import Estimate, Finding, Status
from jaxmle._estimation.maximise import covariates
from jaxmle._estimation.problem import ROBUST, Problem, Solution
from jaxmle._inference import delta
from jaxmle._inference.hypothesis import Hypothesis, allowed_moves
from jaxmle._inference.null_law import Evidence
from jaxmle._inference.restriction import Values, slopes_at
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.law.quadrature import QuadratureLaw
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._numerics.linalg import whitener
from jaxmle._numerics.trust_region import WORST_INFLATION, Local
from jaxmle._spec.errors import InputError

INFORMATIONS = ("expected information", "observed information", "outer product of the scores")


def is_regular(estimate: Estimate) -> Array:
    """Whether large-sample theory applies to a fit, with any entry on an edge taken as known."""
    return estimate.status <= int(Status.BOUNDARY)


def has_supremum(estimate: Estimate) -> Array:
    """Whether a fit's log-likelihood is the highest near it, though it may be only a limit."""
    unsure = (Finding.UNBOUNDED, Finding.UNSETTLED, Finding.NO_DERIVATIVE)
    doubted = sum(estimate.findings == int(finding) for finding in unsure).any(-1)
    return (estimate.status < int(Status.STALLED)) & ~doubted


def rounding(loglik: Array) -> Array:
    """How far apart two searches for the same maximum may end."""
    return 1e-6 + 1e-12 * abs(loglik)


def lr_evidence(hypothesis: Hypothesis, full: Estimate, null: Estimate) -> Evidence:
    """The likelihood ratio, for any leading axes. It is NaN where the null fit is the higher."""
    xp, stated = namespace(full, null), hypothesis.stated
    gap = stated.measure(full.theta)[0] - stated.target
    ratio = lr_statistic(full.loglik, null.loglik)
    return Evidence(xp.where((gap == 0).all(-1), 0 * ratio, ratio), xp.sign(gap[..., 0]))


def lr_statistic(full: Array, null: Array) -> Array:
    """−2 ln λ from two log-likelihoods. It is NaN where the null's is higher beyond rounding."""
    xp, gain = namespace(full, null), full - null
    return xp.where(gain > -rounding(full), 2 * xp.maximum(gain, 0), np.nan)


def wald_evidence(hypothesis: Hypothesis, solution: Solution) -> Evidence:
    """The Wald statistic, for any leading axes. It is NaN where there is no covariance."""
    xp, stated = namespace(solution.estimate), hypothesis.stated
    value, jacobian = stated.measure(solution.estimate.theta)
    gap = value - stated.target
    chisq = (_whiten(delta.spread(solution, jacobian).cov, gap)[0] ** 2).sum(-1)
    met = (gap == 0).all(-1) & is_regular(solution.estimate)
    return Evidence(xp.where(met, 0, chisq), xp.sign(gap[..., 0]))


def leaving_moves(hypothesis: Hypothesis, theta: np.ndarray) -> np.ndarray:
    """Moves on the declared scale that leave the null near ``theta``, as columns: (K, df)."""
    stated = hypothesis.imposed
    if isinstance(stated, Values):
        jacobian = hypothesis.stated.measure(theta)[1][:, stated.entries] != 0
        entries = stated.entries[jacobian.any(0)]
        return allowed_moves(stated.spec.layout, stated.base.chart.held, entries).T
    plan, _, moves, _ = slopes_at(stated.spec, stated.base, stated.function, theta, stated.se)
    return moves[:, plan.free & ~stated.plan(theta).free]


def score_evidence(
    hypothesis: Hypothesis, problem: Problem, null: Estimate, leaving: Array
) -> tuple[Evidence, Array]:
    """The score statistic of one null fit, and which of ``INFORMATIONS`` it used.

    ``problem`` has the null's plan, and ``leaving`` is from `leaving_moves`. With a robust
    covariance it is Boos's generalised score test.
    """
    xp, likelihood, df = namespace(problem, null), problem.spec.likelihood, hypothesis.df
    theta = likelihood.program(covariance.interior_theta)(problem, null)
    local = derivatives.soundly(likelihood, _expand, problem.data.sample, theta, null.root, leaving)
    # The null's root whitens the observed information, so this takes out what the others explain.
    efficient = leaving - null.root @ local.curvature[:-df, -df:]
    axes = xp.concatenate([null.root, efficient], axis=1)
    local = derivatives.soundly(
        likelihood, _expand, problem.data.sample, theta, null.root, efficient
    )
    variance, used = _score_variance(problem, null._replace(root=axes), theta, local, df)
    white, factor = _whiten(variance, local.gradient[-df:])
    step, chisq = factor @ white, (white**2).sum()
    for inward in hypothesis.inward:
        # Only a step into the domain counts against the null.
        slope = inward @ efficient
        chisq = chisq - xp.minimum(slope @ step, 0) ** 2 / ((slope @ factor) ** 2).sum()
        chisq = xp.where(chisq < 1e-12 * (white**2).sum(), 0, chisq)
    sign = xp.sign(hypothesis.stated.measure(theta)[1][0] @ efficient @ step)
    return Evidence(chisq, sign), used


def _score_variance(
    problem: Problem, null: Estimate, theta: Array, local: Local, df: int
) -> tuple[Array, Array]:
    """The variance of the efficient score: the first of the kinds on offer that is positive."""
    kind, xp = problem.options.covariance, namespace(problem, null)
    integrable = isinstance(problem.spec.law, QuadratureLaw)

    def by_rows(kind: str) -> Array:
        options = replace(problem.options, covariance=kind)
        return covariance.meat(problem._replace(options=options), null)

    if kind in ROBUST:
        return by_rows(kind)[-df:, -df:], 2
    offers = {
        0: (lambda: _expected(problem, theta, null.root)) if integrable else None,
        1: lambda: local.curvature,
        2: (lambda: by_rows("sandwich")) if _has_rows(problem, theta) else None,
    }
    variance, used = np.full((df, df), np.nan), 2
    for number, offer in offers.items():
        sound = xp.isfinite(_whiten(variance, np.ones(df))[0]).all()
        if offer is None or (kind == "opg" and number < 2) or (not is_traced(sound) and sound):
            continue
        variance = xp.where(sound, variance, _partial_out(offer(), df))
        used = xp.where(sound, used, number)
    return variance, used


def _has_rows(problem: Problem, theta: Array) -> bool:
    return jax.eval_shape(problem.spec.likelihood.terms, theta, problem.data.sample).size > 1


def _expected(problem: Problem, theta: Array, axes: Array) -> Array:
    """The expected information along ``axes``; NaN where quadrature cannot give it."""
    law, sample = problem.spec.law, covariates(problem.spec.likelihood, problem.data.sample)
    if is_traced(theta):
        information, error = law.traced_information(theta, *sample)
        return namespace(theta).where(error < 1e-6, axes.T @ information @ axes, np.nan)
    try:
        return axes.T @ law.information(theta, *sample) @ axes
    except InputError:
        return axes.T @ axes * np.nan


def _expand(likelihood: Likelihood, sample: Sample, theta: Array, *axes: Array) -> Local:
    to_theta, origin = derivatives.along(theta, jax.numpy.concatenate(axes, axis=1))
    return derivatives.expansion(likelihood, sample, to_theta)(origin)


def _partial_out(matrix: Array, df: int) -> Array:
    """The information on the last ``df`` axes that is left when the others are unknown."""
    xp, others = namespace(matrix), matrix[:-df, :-df]
    others = others + xp.diag(xp.diag(others) == 0)
    explained = _whiten(others, matrix[-df:, :-df])[0]
    return matrix[-df:, -df:] - explained @ explained.T


def _whiten(matrix: Array, vector: Array) -> tuple[Array, Array]:
    """``vector @ W``, and ``W``, with ``W @ W.T`` the inverse; NaN unless that is well defined."""
    xp = namespace(matrix, vector)
    if xp is np:
        factor = _host_whitener(matrix)
    else:
        factor = xp.vectorize(whitener, signature="(k,k)->(k,k)")(matrix)
    inflation = (xp.diagonal(matrix, 0, -2, -1) * (factor**2).sum(-1)).max(-1)
    factor = xp.where((inflation < WORST_INFLATION)[..., None, None], factor, np.nan)
    return (vector[..., None] * factor).sum(-2), factor


def _host_whitener(matrix: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        scale = np.sqrt(np.diagonal(matrix, 0, -2, -1))[..., None]
        scaled = matrix / scale / scale.swapaxes(-1, -2)
        known = np.isfinite(scaled).all((-2, -1), keepdims=True)
        values, vectors = np.linalg.eigh(np.where(known, scaled, 0))
        return vectors / np.sqrt(values[..., None, :]) / scale
