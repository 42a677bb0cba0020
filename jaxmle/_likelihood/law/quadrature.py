"""The law of a scalar response, from its log-density and its support alone."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxmle._likelihood.density import Density
from jaxmle._likelihood.law import rows, summaries, traced
from jaxmle._likelihood.law.draws import Drawers
from jaxmle._likelihood.law.interface import Law, RowFunction, as_argument, moved_by
from jaxmle._likelihood.law.recent import Recent
from jaxmle._likelihood.law.response import Response, unflatten
from jaxmle._likelihood.law.survey import NotFinite, Survey, survey_of
from jaxmle._numerics.arrays import Array, is_traced
from jaxmle._numerics.compiling import Program
from jaxmle._spec.schema import Columns

_ROUGH = 1e4  # times the usual tolerance


@contextlib.contextmanager
def _on_host() -> Iterator[None]:
    """Compute now, even inside a user's ``jit``, and let probes of far tails overflow."""
    with jax.core.eval_context(), np.errstate(all="ignore"):
        yield


class QuadratureLaw(Law):
    """Expectations by adaptive quadrature, and draws by inversion."""

    def __init__(self, density: Density, support: Any) -> None:
        super().__init__(density)
        self._response = Response(density, support)
        if self._response.signature:
            self._also_reads(self._response.signature)
        self.support_requires = self.required
        self._traced = functools.cache(
            lambda *static: Program(functools.partial(traced.expect, self._response, *static))
        )
        self._drawers = Drawers(self._response)
        self._fixed_drawer = Recent(self._drawers.fixed)
        self._recent_information = Recent(self._information)

    def drawer(
        self, theta: Array, columns: Columns, n: int, *, normalise: bool = False, pooled: int = 1
    ) -> Partial:
        columns = self._response.covariates(columns)
        if is_traced(theta, columns):
            return self._drawers.traced(theta, columns, n)
        with _on_host():
            return self._fixed_drawer(theta, columns, n, normalise, pooled)

    @_on_host()
    def fresh_drawer(
        self,
        theta: Array,
        sample: Columns,
        n: int | None = None,
        *,
        normalise: bool = False,
        pooled: int = 1,
    ) -> Partial:
        columns = self._response.covariates(sample)
        if not columns:
            drawer = self.drawer(
                theta, {}, rows.length(sample, n), normalise=normalise, pooled=pooled
            )
            return Partial(_ignore_columns, drawer)
        return self._drawers.fresh(theta, columns, normalise, pooled)

    @_on_host()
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

    @_on_host()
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
        columns = self._response.covariates(columns)
        return self._recent_information(theta, columns, weights, axes).copy()

    def traced_expect(
        self, f: RowFunction, theta: Array, columns: Columns, weights: Array
    ) -> tuple[Any, Array]:
        f, columns = as_argument(f), self._response.covariates(columns)
        total, error = self._traced(False, 1.0)(f, theta, columns, weights)
        return unflatten(self._response.template(f, theta, columns), total), error

    def traced_information(
        self,
        theta: Array,
        columns: Columns,
        weights: Array,
        *,
        axes: Array | None = None,
        rough: bool = False,
    ) -> tuple[Array, Array]:
        score = self._response.score(moved_by(axes, theta))
        program = self._traced(True, _ROUGH if rough else 1.0)
        return program(score, theta, self._response.covariates(columns), weights, axes)

    @_on_host()
    def mean(self, theta: Array, columns: Columns, n: int, moving: Array) -> tuple[Array, Array]:
        return self._summary(summaries.mean, self._mean_terms, theta, columns, n, moving)

    @_on_host()
    def quantile(
        self, theta: Array, columns: Columns, n: int, q: float, moving: Array
    ) -> tuple[Array, Array]:
        summarise = functools.partial(summaries.quantile, q)
        return self._summary(summarise, _score_terms, theta, columns, n, moving)

    @_on_host()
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

    def _information(
        self, theta: Array, columns: Columns, weights: Array, axes: Array | None
    ) -> Array:
        moving, arguments = moved_by(axes, theta), (theta, columns, weights, axes)
        try:
            return self._outer(self._response.score(moving), *arguments)
        except NotFinite:
            return self._outer(self._response.score(moving, thorough=True), *arguments)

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
            slope = summaries.difference(summarise, plain, found.value, int(k))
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
