"""The law of a scalar response, from its log-density and its support alone."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxmle._likelihood.density import Density
from jaxmle._likelihood.law import draws as drawing
from jaxmle._likelihood.law import rows, summaries, traced
from jaxmle._likelihood.law.interface import Law, RowFunction, as_argument, moved_by
from jaxmle._likelihood.law.response import Response, unflatten
from jaxmle._likelihood.law.survey import NotFinite, Survey
from jaxmle._numerics.arrays import Array
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

_SPOT_CHECKS = 256  # rows whose mass is checked ahead of draws that have no table

# Probing a density far out in its tails overflows as a matter of course.
_quiet = np.errstate(all="ignore")


class QuadratureLaw(Law):
    """Expectations by adaptive quadrature, and draws by inversion."""

    def __init__(self, density: Density, support: Any) -> None:
        super().__init__(density)
        self._response = Response(density, support)
        if self._response.signature:
            self._also_reads(self._response.signature)
        self._traced = jax.jit(functools.partial(traced.expect, self._response), static_argnums=1)
        self._score = self._response.score(np.ones(density.layout.size, bool))

    @_quiet
    def drawer(self, theta: Array, columns: Columns, n: int, *, normalise: bool = False) -> Partial:
        columns = self._response.covariates(columns)
        survey, index = self._survey(theta, columns, n, normalise=normalise)
        tables = drawing.build(survey)
        if tables is None:
            self._spot_check(theta, columns)
            return Partial(self._draw_untabled, *jax.device_put((theta, columns, index)))
        return Partial(self._draw_tabled, *jax.device_put((tables, index)))

    @_quiet
    def fresh_drawer(
        self, theta: Array, sample: Columns, n: int | None = None, *, normalise: bool = False
    ) -> Partial:
        columns = self._response.covariates(sample)
        if not columns:
            drawer = self.drawer(theta, {}, rows.length(sample, n), normalise=normalise)
            return Partial(_ignore_columns, drawer)
        self._spot_check(theta, columns)
        return Partial(self._draw_fresh, theta)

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
    def mean(self, theta: Array, columns: Columns, n: int) -> tuple[Array, Array]:
        survey, index = self._survey(theta, columns, n, Partial(self._mean_terms))
        value, gradient = summaries.with_gradient(summaries.mean, survey)
        return value[index], gradient[index]

    @_quiet
    def quantile(self, theta: Array, columns: Columns, n: int, q: float) -> tuple[Array, Array]:
        if np.ndim(q) or not 0 < q < 1:
            raise InputError(f"quantile must be a number strictly between 0 and 1, not {q!r}.")
        survey, index = self._survey(theta, columns, n, self._score)
        value, gradient = summaries.with_gradient(functools.partial(summaries.quantile, q), survey)
        return value[index], gradient[index]

    @_quiet
    def cdf(self, theta: Array, columns: Columns, *, upper: bool = False) -> tuple[Array, Array]:
        table = rows.distinct(columns, len(columns[self.density.response]))
        survey = Survey(self._response, theta, self._response.covariates(table.columns), table.size)
        beyond, at = np.empty((2, table.size))
        for patch in survey.patches():
            y = table.columns[self.density.response][patch.rows]
            beyond[patch.rows] = summaries.tail(patch, y, 1.0 if upper else -1.0)[:, 0]
            at[patch.rows] = summaries.probability_at(survey, patch, y)
        return np.clip(beyond, 0, 1)[table.index], np.clip(beyond + at, 0, 1)[table.index]

    def _survey(
        self, theta: Array, columns: Columns, n: int, f: RowFunction | None = None, **options: bool
    ) -> tuple[Survey, Array]:
        """A survey of the distinct rows, and which of them each row is."""
        table = rows.distinct(self._response.covariates(columns), n)
        return Survey(self._response, theta, table.columns, table.size, f, **options), table.index

    def _weighted(
        self, theta: Array, columns: Columns, weights: Array, f: RowFunction, squared: bool
    ) -> tuple[Survey, Array]:
        """A survey of the distinct rows that have weight, and their total weights."""
        weights = np.asarray(weights, float)
        if weights.any() and not weights.all():
            columns = rows.take(jax.tree.map(np.asarray, columns), weights != 0)
            weights = weights[weights != 0]
        survey, index = self._survey(theta, columns, len(weights), f, squared=squared)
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

    def _mean_terms(self, theta: Array, row: Columns) -> tuple[Array, Array, Array]:
        y, score = row[self.density.response], self._score(theta, row)
        return y, score, y * score

    def _spot_check(self, theta: Array, columns: Columns) -> None:
        size = rows.length(columns, 1)
        spread = np.unique(np.linspace(0, size - 1, _SPOT_CHECKS).astype(int))
        sample = rows.take(jax.tree.map(np.asarray, columns), spread)
        list(self._survey(theta, sample, len(spread), None)[0].patches())

    def _draw_tabled(self, tables: drawing.Tables, index: Array, key: Array) -> Columns:
        return {self.density.response: drawing.draw(tables, index, key)}

    def _draw_untabled(self, theta: Array, columns: Columns, index: Array, key: Array) -> Columns:
        return {self.density.response: traced.draw(self._response, len(index), theta, key, columns)}

    def _draw_fresh(self, theta: Array, key: Array, columns: Columns) -> Columns:
        columns = jax.tree.map(jnp.asarray, self._response.covariates(columns))
        y = traced.draw(self._response, rows.length(columns, 1), jnp.asarray(theta), key, columns)
        return {self.density.response: y}


def _ignore_columns(drawer: Partial, key: Array, columns: Columns) -> Columns:
    return drawer(key)
