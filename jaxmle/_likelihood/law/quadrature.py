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
from jaxmle._likelihood.law.interface import Law, RowFunction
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
        self._traced = jax.jit(
            functools.partial(traced.expect, self._response), static_argnums=(0, 1)
        )

    @_quiet
    def drawer(self, theta: Array, columns: Columns, n: int) -> Partial:
        columns = self._response.covariates(columns)
        table = rows.distinct(columns, n)
        tables = drawing.build(Survey(self._response, theta, table.columns, table.size))
        if tables is None:
            self._spot_check(theta, columns)
            return Partial(self._draw_untabled, *jax.device_put((theta, columns, table.index)))
        return Partial(self._draw_tabled, *jax.device_put((tables, table.index)))

    @_quiet
    def fresh_drawer(self, theta: Array, sample_columns: Columns, n: int | None = None) -> Partial:
        columns = self._response.covariates(sample_columns)
        if not columns:
            return Partial(_ignore_columns, self.drawer(theta, {}, rows.length(sample_columns, n)))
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
        survey, weights = self._weighted(theta, columns, weights, f, squared=False)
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
        draws: int | None = None,
        seed: Any = None,
    ) -> Array:
        try:
            return self._outer(self._response.score, theta, columns, weights)
        except NotFinite:
            return self._outer(self._response.thorough_score, theta, columns, weights)

    def traced_expect(
        self, f: RowFunction, theta: Array, columns: Columns, weights: Array
    ) -> tuple[Any, Array]:
        columns = self._response.covariates(columns)
        total, error = self._traced(f, False, theta, columns, weights)
        return unflatten(self._response.template(f, theta, columns), total), error

    def traced_information(
        self, theta: Array, columns: Columns, weights: Array
    ) -> tuple[Array, Array]:
        columns = self._response.covariates(columns)
        return self._traced(self._response.score, True, theta, columns, weights)

    @_quiet
    def mean(self, theta: Array, columns: Columns, n: int) -> tuple[Array, Array]:
        survey, index = self._survey(theta, columns, n, self._mean_terms)
        value, gradient = summaries.with_gradient(summaries.mean, survey)
        return value[index], gradient[index]

    @_quiet
    def quantile(self, theta: Array, columns: Columns, n: int, q: float) -> tuple[Array, Array]:
        if np.ndim(q) or not 0 < q < 1:
            raise InputError(f"quantile must be a number strictly between 0 and 1, not {q!r}.")
        survey, index = self._survey(theta, columns, n, self._response.score)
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
        self, theta: Array, columns: Columns, n: int, f: RowFunction | None, squared: bool = False
    ) -> tuple[Survey, Array]:
        """A survey of the distinct rows, and which of them each row is."""
        table = rows.distinct(self._response.covariates(columns), n)
        return Survey(self._response, theta, table.columns, table.size, f, squared), table.index

    def _weighted(
        self, theta: Array, columns: Columns, weights: Array, f: RowFunction, squared: bool
    ) -> tuple[Survey, Array]:
        """A survey of the distinct rows that have weight, and their total weights."""
        weights = np.asarray(weights, float)
        if weights.any() and not weights.all():
            columns = rows.take(jax.tree.map(np.asarray, columns), weights != 0)
            weights = weights[weights != 0]
        survey, index = self._survey(theta, columns, len(weights), f, squared)
        return survey, np.bincount(index, weights, survey.size)

    def _outer(self, score: RowFunction, theta: Array, columns: Columns, weights: Array) -> Array:
        survey, weights = self._weighted(theta, columns, weights, score, squared=True)
        total = np.zeros((survey.width, survey.width))
        for patch in survey.converged():
            for row, masses, scores in patch.nodes():
                terms = (weights[patch.rows[row], None] * masses)[..., None] * scores
                total += terms.reshape(-1, survey.width).T @ scores.reshape(-1, survey.width)
        return (total + total.T) / 2

    def _mean_terms(self, theta: Array, row: Columns) -> tuple[Array, Array, Array]:
        y, score = row[self.density.response], self._response.score(theta, row)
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
