"""The law of a scalar response, from its log-density and its support alone."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxmle._likelihood.density import Density
from jaxmle._likelihood.law import rows, summaries, traced
from jaxmle._likelihood.law.draws import Drawers
from jaxmle._likelihood.law.interface import Law, RowFunction, as_argument, moved_by
from jaxmle._likelihood.law.response import Response, unflatten
from jaxmle._likelihood.law.survey import NotFinite, Survey, survey_of
from jaxmle._numerics.arrays import Array
from jaxmle._spec.schema import Columns

# Probing a density far out in its tails overflows as a matter of course.
_quiet = np.errstate(all="ignore")


class QuadratureLaw(Law):
    """Expectations by adaptive quadrature, and draws by inversion."""

    def __init__(self, density: Density, support: Any) -> None:
        super().__init__(density)
        self._response = Response(density, support)
        if self._response.signature:
            self._also_reads(self._response.signature)
        self.support_requires = self.required
        self._traced = jax.jit(functools.partial(traced.expect, self._response), static_argnums=1)
        self._drawers = Drawers(self._response)

    @_quiet
    def drawer(self, theta: Array, columns: Columns, n: int, *, normalise: bool = False) -> Partial:
        return self._drawers.fixed(theta, self._response.covariates(columns), n, normalise)

    @_quiet
    def fresh_drawer(
        self, theta: Array, sample: Columns, n: int | None = None, *, normalise: bool = False
    ) -> Partial:
        columns = self._response.covariates(sample)
        if not columns:
            drawer = self.drawer(theta, {}, rows.length(sample, n), normalise=normalise)
            return Partial(_ignore_columns, drawer)
        return self._drawers.fresh(theta, columns, normalise)

    @_quiet
    def expect(
        self,
        f: RowFunction,
        theta: Array,
        columns: Columns,
        weights: Array,
        *,
        draws: int | None = None,
        seed: Any = None,
    ) -> Any:
        survey, weights = self._weighted(theta, columns, weights, as_argument(f), squared=False)
        total = np.zeros(survey.width)
        for patch in survey.converged():
            total += weights[patch.rows] @ patch.expectations()
        return unflatten(survey.template, total)

    @_quiet
    def information(
        self,
        theta: Array,
        columns: Columns,
        weights: Array,
        *,
        axes: Array | None = None,
        draws: int | None = None,
        seed: Any = None,
    ) -> Array:
        moving, arguments = moved_by(axes, theta), (theta, columns, weights, axes)
        try:
            return self._outer(self._response.score(moving), *arguments)
        except NotFinite:
            return self._outer(self._response.score(moving, thorough=True), *arguments)

    def traced_expect(
        self, f: RowFunction, theta: Array, columns: Columns, weights: Array
    ) -> tuple[Any, Array]:
        f, columns = as_argument(f), self._response.covariates(columns)
        total, error = self._traced(f, False, theta, columns, weights)
        return unflatten(self._response.template(f, theta, columns), total), error

    def traced_information(
        self, theta: Array, columns: Columns, weights: Array, *, axes: Array | None = None
    ) -> tuple[Array, Array]:
        score = self._response.score(moved_by(axes, theta))
        return self._traced(score, True, theta, self._response.covariates(columns), weights, axes)

    @_quiet
    def mean(self, theta: Array, columns: Columns, n: int, moving: Array) -> tuple[Array, Array]:
        return self._summary(summaries.mean, self._mean_terms, theta, columns, n, moving)

    @_quiet
    def quantile(
        self, theta: Array, columns: Columns, n: int, q: float, moving: Array
    ) -> tuple[Array, Array]:
        summarise = functools.partial(summaries.quantile, q)
        return self._summary(summarise, _score_terms, theta, columns, n, moving)

    @_quiet
    def log_tails(self, theta: Array, columns: Columns) -> tuple[Array, Array, Array]:
        y = columns[self.density.response]
        cases = rows.distinct(columns, len(y))
        survey, index = survey_of(self._response, theta, cases.columns, cases.size)
        below, at, above = summaries.log_tails(survey, index, cases.columns[self.density.response])
        return below[cases.index], at[cases.index], above[cases.index]

    def ends(self, theta: Array, columns: Columns, n: int) -> tuple[Array, Array]:
        if self._response.moves:
            return np.full(n, -np.inf), np.full(n, np.inf)
        points = np.hstack(self._response.host_extents(theta, columns, n))
        return points.min(axis=1), points.max(axis=1)

    def _weighted(
        self, theta: Array, columns: Columns, weights: Array, f: RowFunction, squared: bool
    ) -> tuple[Survey, Array]:
        """A survey of the distinct rows that have weight, and their total weights."""
        weights = np.asarray(weights, float)
        if weights.any() and not weights.all():
            columns = rows.take(jax.tree.map(np.asarray, columns), weights != 0)
            weights = weights[weights != 0]
        survey, index = survey_of(self._response, theta, columns, len(weights), f, squared=squared)
        return survey, np.bincount(index, weights, survey.size)

    def _outer(
        self, score: Partial, theta: Array, columns: Columns, weights: Array, axes: Array | None
    ) -> Array:
        survey, weights = self._weighted(theta, columns, weights, score, squared=True)
        total: Array = 0.0
        for patch in survey.converged():
            for row, masses, scores in patch.nodes():
                scores = scores.reshape(-1, survey.width)
                scores = scores if axes is None else scores @ np.asarray(axes)
                total += (scores.T * (weights[patch.rows[row], None] * masses).ravel()) @ scores
        return (total + total.T) / 2

    def _summary(
        self,
        summarise: summaries.Summarise,
        terms: Callable[..., Any],
        theta: Array,
        columns: Columns,
        n: int,
        moving: Array,
    ) -> tuple[Array, Array]:
        """Where the score fails to give a gradient, it comes from central differences."""
        score = self._response.score(moving) if moving.any() else None
        survey, index = survey_of(self._response, theta, columns, n, Partial(terms, score))
        found = summaries.gather(summarise, survey)
        gradient = np.zeros((survey.size, len(theta))) if score is None else found.gradient
        plain = dataclasses.replace(survey, f=Partial(terms, None))
        for k in np.flatnonzero(moving & ~np.isfinite(gradient[~found.jumps]).all(axis=0)):
            slope = summaries.difference(summarise, plain, found.value, k)
            gradient[:, k] = np.where(np.isfinite(gradient[:, k]), gradient[:, k], slope)
        gradient = np.where(moving, np.where(found.jumps[:, None], np.nan, gradient), 0.0)
        return found.value[index], gradient[index]

    def _mean_terms(self, score: Partial | None, theta: Array, row: Columns) -> tuple[Array, ...]:
        y, slopes = row[self.density.response], _score_terms(score, theta, row)
        return y, slopes, y * slopes


def _score_terms(score: Partial | None, theta: Array, row: Columns) -> Array:
    return jnp.zeros(0) if score is None else score(theta, row)


def _ignore_columns(drawer: Partial, key: Array, columns: Columns) -> Columns:
    return drawer(key)
