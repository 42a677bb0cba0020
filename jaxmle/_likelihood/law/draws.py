"""Draws by inversion: from tables where the rows can have them, and else row by row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxmle._likelihood.law import crowding, kin, rows, traced
from jaxmle._likelihood.law.kin import Placement, Probes
from jaxmle._likelihood.law.response import Response, off_atoms, pick_atom
from jaxmle._likelihood.law.survey import Patch, Survey, survey_of
from jaxmle._likelihood.law.uniforms import uniforms
from jaxmle._numerics.arrays import Array, namespace
from jaxmle._numerics.quadrature import table
from jaxmle._numerics.quadrature.table import Table
from jaxmle._numerics.sound.logarithm import log
from jaxmle._spec.schema import Columns

_FEW_ROWS = 48  # whose own tables are as quick to make as a shared one
_MOST_COUNT_ROWS = 20_000  # beyond which adding up small counts beats making their tables
_MOST_BYTES = 2**27
_SPOT_CHECKS = 256  # rows whose mass is checked ahead of draws that have no table
_SMALL_COUNT = 500  # terms
_FRESH_PROBES = 6


class _Tables(NamedTuple):
    """The distribution of each distinct row."""

    atoms: Array  # (rows, A)
    thresholds: Array  # (rows, A), their cumulative probabilities
    range: Table | None


class Drawers:
    """Makes a response's drawers. Each is a method here, with its arrays as arguments."""

    def __init__(self, response: Response) -> None:
        self._response, self._name = response, response.density.response

    def fixed(
        self, theta: Array, columns: Columns, n: int, normalise: bool, pooled: int
    ) -> Partial:
        """``key -> drawn columns``, by the quickest means that these rows allow."""
        survey, index = survey_of(self._response, theta, columns, n, normalise=normalise)
        survey.require_drawable(np.bincount(index), pooled)
        if survey.size > _FEW_ROWS and (kinship := kin.find(survey)):
            placement = Placement(*(field[index] for field in kinship.placement))
            return _bind(self._shifted, kinship.table, placement)
        many = survey.size > _MOST_COUNT_ROWS and survey.kind.discrete and not normalise
        if not (many and _has_small_counts(survey)) and (tables := _tabulate(survey)):
            return _bind(self._tabled, tables, index)
        return _bind(_with_columns, self._row_by_row(survey), columns)

    def fresh(self, theta: Array, sample: Columns, normalise: bool, pooled: int) -> Partial:
        """``(key, columns) -> drawn columns``, quickest for columns like those of ``sample``."""
        survey, index = survey_of(
            self._response, theta, sample, rows.length(sample, 1), normalise=normalise
        )
        survey.require_drawable(np.bincount(index), pooled)
        if kinship := kin.find(survey):
            origin, scale = kinship.placement
            design = _design(survey.columns)
            sizes = np.abs(design).max(axis=0) + 1e-300
            fitted = np.linalg.lstsq(design / sizes, np.hstack([origin, np.log(scale)]))[0]
            probes = _thinned(kinship.probes)
            return _bind(self._linear, survey.theta, kinship.table, probes, fitted / sizes[:, None])
        return self._row_by_row(survey)

    def traced(self, theta: Array, columns: Columns, n: int) -> Partial:
        """``key -> drawn columns``, where no numbers are at hand to make a table from."""
        columns = columns or {"": np.zeros((n, 0))}  # which carries the number of rows
        return Partial(_with_columns, Partial(self._unless_crowded, theta), columns)

    def _row_by_row(self, survey: Survey) -> Partial:
        return _bind(self._summed if _has_small_counts(survey) else self._marched, survey.theta)

    def _tabled(self, tables: _Tables, row: Array, key: Array) -> Columns:
        u, thresholds = uniforms(key, len(row)), tables.thresholds[row]
        y = jnp.zeros(len(row))
        if tables.range is not None:
            rest = jnp.abs(u - thresholds[:, -1]) + 1e-300 if thresholds.size else u
            y = table.look_up(tables.range, row, _log_odds(rest, u))
            y = jnp.floor(y) if self._response.known_kind.discrete else y
        return {self._name: pick_atom(u, tables.atoms[row], thresholds, y)}

    def _shifted(self, standard: Table, placement: Placement, key: Array) -> Columns:
        u = uniforms(key, len(placement.origin))
        z = table.look_up(standard, jnp.zeros((), np.int32), _log_odds(u, u))
        return {self._name: Placement(*(field[:, 0] for field in placement)).point(z)}

    def _linear(
        self,
        theta: Array,
        standard: Table,
        probes: Probes,
        coefficients: Array,
        key: Array,
        columns: Columns,
    ) -> Columns:
        """Guess that origin and log scale are linear in the columns, and march where that fails."""
        columns = self._response.covariates(columns)
        guess = _design(columns) @ coefficients
        placement = Placement(guess[:, :1], jnp.exp(guess[:, 1:]))
        good = probes.match(lambda y: self._response.grid(None, theta, columns, y)[0], placement)

        def mend(state: tuple[Array, Array]) -> tuple[Array, Array]:
            # Reading the state keeps the compiler from moving this work out of the loop.
            marched = self._marched(jnp.where(state[0], theta, np.nan), key, columns)[self._name]
            return jnp.zeros((), bool), jnp.where(good, state[1], marched)

        y = self._shifted(standard, placement, key)[self._name]
        # Under vmap, a cond would always run both of its branches.
        return {self._name: jax.lax.while_loop(lambda state: state[0], mend, (~good.all(), y))[1]}

    def _summed(self, theta: Array, key: Array, columns: Columns) -> Columns:
        return {self._name: traced.count_up(self._response, theta, *self._inputs(key, columns))}

    def _marched(self, theta: Array, key: Array, columns: Columns) -> Columns:
        return {self._name: traced.draw(self._response, theta, *self._inputs(key, columns))}

    def _unless_crowded(self, theta: Array, key: Array, columns: Columns) -> Columns:
        """Marched draws, which are NaN where the host would have refused to make them."""
        response, y = self._response, self._marched(theta, key, columns)[self._name]
        if not response.known_kind.continuous:
            return {self._name: y}
        theta, columns = jax.lax.stop_gradient((theta, self._inputs(key, columns)[1]))
        low, high, atoms = response.extents(theta, columns, len(y))
        crowd = crowding.at_ends(
            lambda y: response.grid(None, theta, columns, off_atoms(y, atoms))[0], low, high
        )
        spoiled = crowding.spoils_draws(crowd.mass.sum(axis=1), np.ones(len(y)))
        return {self._name: jnp.where(spoiled, jnp.nan, y)}

    def _inputs(self, key: Array, columns: Columns) -> tuple[Array, Columns]:
        columns = jax.tree.map(jnp.asarray, self._response.covariates(columns))
        return uniforms(key, rows.length(columns, 1)), columns


def _log_odds(below: Array, u: Array) -> Array:
    """The log of ``below / (1 - u)``, in a buffer of another shape than the ratio's.

    XLA would otherwise write it over that ratio, and a loop in place is not vectorised.
    """
    return jax.lax.optimization_barrier(log(below / (1 - u))[:, None])[:, 0]


def _bind(function: Callable[..., Columns], *arrays: Any) -> Partial:
    return Partial(function, *jax.device_put(arrays))


def _with_columns(drawer: Partial, columns: Columns, key: Array) -> Columns:
    return drawer(key, columns)


def _design(columns: Columns) -> Array:
    n, xp = rows.length(columns, 1), namespace(columns)
    return xp.hstack([xp.ones((n, 1)), *(columns[name].reshape(n, -1) for name in sorted(columns))])


def _thinned(probes: Probes) -> Probes:
    """A fixed number of probes, spread over the bulk and the near tails."""
    levels = 1 / (1 + np.exp(np.linspace(-7, 7, _FRESH_PROBES)))
    index = np.searchsorted(np.cumsum(probes.mass), levels)
    mass = np.full((1, _FRESH_PROBES), 1 / _FRESH_PROBES)
    return Probes(probes.z[:, index], probes.log_density[:, index], mass)


def _has_small_counts(survey: Survey) -> bool:
    """Whether some rows, whose mass is checked on the way, have few integers that matter."""
    spread = np.unique(np.linspace(0, survey.size - 1, _SPOT_CHECKS).astype(int))
    small = survey.kind.discrete
    for patch in survey.patches(spread):
        panels = patch.integral.panels
        far = panels.stop - patch.extent.low[panels.row, 0] > _SMALL_COUNT
        small &= panels.masses[far].sum() < 1e-6
    return small


def _tabulate(survey: Survey) -> _Tables | None:
    """Tables for a survey's rows, unless they would take too much memory."""
    atoms, thresholds = np.empty((2, survey.size, survey.kind.atoms))
    cells: list[table.Cells] = []
    done = 0
    for patch in survey.patches():
        atoms[patch.rows], thresholds[patch.rows] = patch.extent.atoms, _thresholds(patch)
        if patch.line:
            parts = table.tabulate(patch.line, patch.integral.panels)
            cells += [part._replace(row=patch.rows[part.row]) for part in parts]
        done += len(patch.rows)
        used = sum(field.nbytes for field in jax.tree.leaves(cells))
        if used / done * survey.size > _MOST_BYTES:
            return None
    return _Tables(atoms, thresholds, table.assemble(survey.size, cells) if cells else None)


def _thresholds(patch: Patch) -> Array:
    """Exactly 1 at the last atom where the range holds next to nothing."""
    running = np.cumsum(patch.atom_masses, axis=1)
    rest = np.where(patch.integral.mass > 1e-14, patch.integral.mass, 0.0)
    return running / (running[:, -1:] + rest[:, None])
