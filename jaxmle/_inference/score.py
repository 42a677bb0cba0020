"""The score at a null fit, in the directions that leave the null, and its variance."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxmle._estimation import covariance, empirical
from jaxmle._estimation.estimate import Estimate
from jaxmle._estimation.kink_curvature import is_kinked
from jaxmle._estimation.plan import Chart
from jaxmle._estimation.problem import ROBUST, Problem
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.law.quadrature import QuadratureLaw
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._numerics.linalg import restrict, whitener
from jaxmle._numerics.trust_region import WORST_INFLATION, Local
from jaxmle._numerics.whitening import whiteners
from jaxmle._spec.errors import InputError

INFORMATIONS = (
    "the expected information",
    "the observed information",
    "the outer product of the scores",
    "a robust variance",
)
_EXPECTED, _OBSERVED, _OUTER, _ROBUST = range(4)

# Shares of the information that the other parameters explain, below which the rest is rounding. A
# curvature is a difference of such terms, and a variance is the square of one.
_NO_CURVATURE, _NO_VARIANCE = 1 / WORST_INFLATION, 1e-20
_RIDGE = 1e-13  # for a parameter whose scores all vanish, as a single row's dummy's do
_AMPLE = 20  # units, with which an outer product lets a statistic reach p = 1e-5
_USUAL_SIZE = 0.05


class Score(NamedTuple):
    """The part of the score that the parameters left free under the null do not explain."""

    theta: Array
    axes: Array  # (K, df), on the declared scale
    value: Array
    curvature: Array
    explained: Array  # (df,): the information along each way out that the others took


def efficient_score(problem: Problem, null: Estimate, leaving: Array) -> Score:
    """The score along ``leaving``, once the others have followed. ``problem`` is the null's."""
    likelihood, df = problem.spec.likelihood, leaving.shape[1]

    def along(axes: Array) -> tuple[Array, Local]:
        arguments = problem.data.sample, problem.plan.chart, null.u, null.root, axes
        return derivatives.soundly(likelihood, _expand, *arguments)

    # A second pass loses no digits to cancellation.
    first = along(leaving)[1].curvature
    factor = whitener(restrict(first[:-df, :-df], null.root.any(0)))
    shared = factor.T @ first[:-df, -df:]
    axes = leaving - null.root @ factor @ shared
    theta, local = along(axes)
    return Score(theta, axes, local.gradient[-df:], local.curvature[-df:, -df:], (shared**2).sum(0))


def score_variance(
    problem: Problem, null: Estimate, score: Score, *, on_edge: bool
) -> tuple[Array, Array]:
    """The variance of the score, NaN if it has none, and which of ``INFORMATIONS`` it is.

    The observed information need not be positive away from the maximum, and depends there on the
    parameterisation. So the first that is positive is taken of the expected information, the
    observed, and the outer product. By an edge or a kink, where second derivatives mislead, an
    outer product from ample rows comes before the observed.
    """
    kind, offers = problem.options.covariance, _Variances(problem, null, score)
    if kind in (*ROBUST, "opg"):
        return offers.empirical, _OUTER if kind == "opg" else _ROBUST
    rough = on_edge or offers.among_kinks(null)
    order = [(_EXPECTED, lambda: offers.expected)] * isinstance(problem.spec.law, QuadratureLaw)
    if is_traced(rough) or rough:
        order.append((_OUTER, lambda: offers.ample(rough)))
    order += [(_OBSERVED, lambda: offers.observed), (_OUTER, lambda: offers.empirical)]
    xp, variance, used = namespace(problem, null), np.full(score.curvature.shape, np.nan), _OUTER
    for number, offer in order:
        positive = xp.isfinite(variance).all()
        if not is_traced(positive) and positive:
            break
        with suppress(InputError):  # this model, or these data, cannot have that kind
            variance = xp.where(positive, variance, offer())
            used = xp.where(positive, used, number)
    return variance, used


class _Variances:
    """Each kind of variance of one efficient score. One that is singular is NaN."""

    def __init__(self, problem: Problem, null: Estimate, score: Score):
        self._problem, self._score, self._df = problem, score, len(score.value)
        self._xp = namespace(problem, null)
        self._axes = self._xp.concatenate([null.root, score.axes], axis=1)

    def among_kinks(self, null: Estimate) -> Array:
        xp, bends = self._xp, abs(self._score.curvature.diagonal())
        moves = self._score.axes / xp.sqrt(xp.where(bends > 0, bends, np.inf))
        return is_kinked(self._problem, null, xp.concatenate([null.root, moves], axis=1))

    @property
    def observed(self) -> Array:
        return self._above(self._score.curvature, _NO_CURVATURE * self._score.explained)

    @property
    def expected(self) -> Array:
        return self._residual(covariance.expected(self._problem, self._score.theta, self._axes))

    @cached_property
    def empirical(self) -> Array:
        """A robust variance, as Boos's, or else the outer product of the scores."""
        matrix = empirical.score_variance(self._problem, self._score.theta, self._axes)
        if self._problem.options.covariance in ROBUST:
            own = matrix[-self._df :, -self._df :]
            variance = self._above(own, _NO_VARIANCE * self._score.explained)
        else:
            variance = self._residual(matrix)
        needed = special.chdtri([self._df, 1], _USUAL_SIZE)
        enough = (self._ceilings[0] > needed[0]) & (self._ceilings[1] > needed[1])
        if not (is_traced(enough) or enough) and matrix[-1, -1] > 0:
            raise _too_few(self._problem.options.covariance)
        return self._xp.where(enough, variance, np.nan)

    def ample(self, wanted: Array) -> Array:
        return self._xp.where(wanted & (self._ceilings[1] >= _AMPLE), self.empirical, np.nan)

    @cached_property
    def _ceilings(self) -> tuple[Array, Array]:
        return empirical.ceilings(self._problem, self._score.theta, self._score.axes)

    def _residual(self, matrix: Array) -> Array:
        """What a regression on the other parameters' scores leaves of a variance."""
        df, others = self._df, matrix[: -self._df, : -self._df]
        ridge = _RIDGE * others.diagonal().max() + _NO_VARIANCE
        shared = whitener(others + ridge * np.eye(len(others))).T @ matrix[:-df, -df:]
        floor = _NO_CURVATURE * matrix.diagonal()[-df:] + _NO_VARIANCE * self._score.explained
        return self._above(matrix[-df:, -df:] - shared.T @ shared, floor)

    def _above(self, variance: Array, floor: Array) -> Array:
        real = self._xp.isfinite(whiteners(variance - self._xp.diag(floor))).all()
        return self._xp.where(real, variance, np.nan)


def _too_few(kind: str | None) -> InputError:
    units = "clusters" if kind == "cluster" else "rows"
    return InputError(
        f'Too few {units} carry the score for a "{kind}" variance: the test could not reject, '
        "whichever way they point. Use jm.lr_test, or another covariance."
    )


def _expand(
    likelihood: Likelihood, sample: Sample, chart: Chart, u: Array, *axes: Array
) -> tuple[Array, Local]:
    theta = chart.theta(likelihood.layout, u)
    to_theta, origin = derivatives.along(theta, jnp.concatenate(axes, axis=1))
    return theta, derivatives.expansion(likelihood, sample, to_theta)(origin)
