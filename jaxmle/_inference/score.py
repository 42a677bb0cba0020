"""The score at a null fit, in the directions that leave the null, and its variance."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmle._estimation import covariance
from jaxmle._estimation.estimate import Estimate
from jaxmle._estimation.plan import Chart
from jaxmle._estimation.problem import ROBUST, Problem
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.law.quadrature import QuadratureLaw
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._numerics.trust_region import Local
from jaxmle._numerics.whitening import whiteners
from jaxmle._spec.errors import InputError

INFORMATIONS = (
    "the expected information",
    "the observed information",
    "the outer product of the scores",
    "a robust variance",
)
_EXPECTED, _OBSERVED, _OUTER, _ROBUST = range(4)


class Score(NamedTuple):
    """The part of the score that the parameters left free under the null do not explain."""

    theta: Array
    axes: Array  # (K, df), on the declared scale
    value: Array
    curvature: Array


def efficient_score(problem: Problem, null: Estimate, leaving: Array) -> Score:
    """The score along ``leaving``, once the others have followed. ``problem`` is the null's."""
    likelihood, df = problem.spec.likelihood, leaving.shape[1]

    def along(axes: Array) -> tuple[Array, Local]:
        arguments = problem.data.sample, problem.plan.chart, null.u, null.root, axes
        return derivatives.soundly(likelihood, _expand, *arguments)

    # The root whitens the observed information. A second pass loses no digits to cancellation.
    axes = leaving - null.root @ along(leaving)[1].curvature[:-df, -df:]
    theta, local = along(axes)
    return Score(theta, axes, local.gradient[-df:], local.curvature[-df:, -df:])


def score_variance(
    problem: Problem, null: Estimate, score: Score, *, on_edge: bool
) -> tuple[Array, Array]:
    """The variance of the score, and which of ``INFORMATIONS`` it is.

    The observed information need not be positive away from the maximum, and depends there on the
    parameterisation. So the first that is positive is taken of the expected information, the
    observed, and the outer product. By an edge, where second derivatives are often rounding noise,
    the observed comes last.
    """
    kind, xp, df = problem.options.covariance, namespace(problem, null), len(score.value)
    axes = xp.concatenate([null.root, score.axes], axis=1)

    def meat(kind: str) -> Array:
        options = replace(problem.options, covariance=kind)
        matrix: Array = covariance.meat(problem._replace(options=options), null._replace(root=axes))
        return matrix[-df:, -df:]

    def information(kind: str) -> Array:
        factor = whiteners(meat(kind))
        return factor @ factor.T

    if kind in ROBUST:
        return meat(kind), _ROBUST
    offers = {_OBSERVED: lambda: score.curvature, _OUTER: lambda: information("opg")}
    if isinstance(problem.spec.law, QuadratureLaw):
        offers[_EXPECTED] = lambda: information("expected")
    variance, used = np.full((df, df), np.nan), _OUTER
    order = (_EXPECTED, _OUTER, _OBSERVED) if on_edge else (_EXPECTED, _OBSERVED, _OUTER)
    for number in [_OUTER] if kind == "opg" else filter(offers.__contains__, order):
        positive = xp.isfinite(whiteners(variance)).all()
        if not is_traced(positive) and positive:
            break
        with suppress(InputError):  # this model cannot have that kind
            variance = xp.where(positive, variance, offers[number]())
            used = xp.where(positive, used, number)
    return variance, used


def _expand(
    likelihood: Likelihood, sample: Sample, chart: Chart, u: Array, *axes: Array
) -> tuple[Array, Local]:
    theta = chart.theta(likelihood.layout, u)
    to_theta, origin = derivatives.along(theta, jnp.concatenate(axes, axis=1))
    return theta, derivatives.expansion(likelihood, sample, to_theta)(origin)
