"""Checked quadrature rules for the rows of a table, a patch of rows at a time."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxmle._likelihood.law import crowding
from jaxmle._likelihood.law import rows as tables
from jaxmle._likelihood.law.interface import RowFunction, WrongMass
from jaxmle._likelihood.law.response import (
    Response,
    atom_masses,
    flat_size,
    hints,
    off_atoms,
    padded_blocks,
)
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.quadrature import adaptive
from jaxmle._numerics.quadrature.adaptive import Integral, Line, Panels
from jaxmle._numerics.quadrature.chart import Chart
from jaxmle._numerics.quadrature.locate import LogDensity, locate, peaks
from jaxmle._numerics.quadrature.panel import NODES
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns
from jaxmle._spec.support import Extent

# The rounding errors of a log-density alone can reach this, as for a Poisson with a mean of 1e9.
MASS_TOLERANCE = 1e-5
ERROR_TOLERANCE = 1e-6
_MISSING = 1e-8  # mass that is worth a search
_FEW_ROWS = 64
_CROWDED_ROWS = 64  # whose total mass is checked before they are blamed
_EXPLAINS = 3  # an error of the mass, up to this many times what floats lose
_WIDTH = 20  # points of one row in the compiled grid


class _Search(NamedTuple):
    """How hard to look for the mass."""

    magnitudes: int
    scan: int
    peaks: int
    rows: int  # at a time


_SWEEP = _Search(19, 0, 0, 400)
_SEARCHES = (
    _Search(19, 0, 0, 1024),
    _Search(50, 200, 3, 512),
    _Search(3000, 6000, 40, 16),
    _Search(100_000, 200_000, 100, 1),
)


class NotFinite(InputError):
    """The function whose expectation is wanted is not finite where the response has mass."""


class NoConvergence(InputError):
    """An expectation does not exist, or cannot be resolved."""


class Patch(NamedTuple):
    """Rules for some rows: the atoms, and the range if the support has one."""

    rows: Array
    extent: Extent
    atom_masses: Array  # (rows, A)
    atom_values: Array  # (rows, A, M)
    line: Line | None
    integral: Integral
    mass: Array  # (rows,)

    def nodes(self) -> Iterator[tuple[Array, Array, Array]]:
        """Groups of nodes: each one's row in the patch, its probabilities and its values."""
        panels = self.integral.panels
        yield np.arange(len(self.rows)), self.atom_masses / self.mass[:, None], self.atom_values
        yield panels.row, panels.masses / self.mass[panels.row, None], panels.values

    def expectations(self) -> Array:
        """E[f] by row, (rows, M)."""
        return sum(
            adaptive.sum_by_row(row, np.einsum("pm,pmk->pk", masses, values), len(self.rows))
            for row, masses, values in self.nodes()
        )

    def take(self, keep: Array) -> "Patch":
        """The patch for the rows in a mask."""
        if keep.all():
            return self
        panels, *totals = self.integral
        panels = panels.take(keep[panels.row])
        panels = panels._replace(row=(np.cumsum(keep) - 1)[panels.row])
        return Patch(
            self.rows[keep],
            Extent(*(field[keep] for field in self.extent)),
            self.atom_masses[keep],
            self.atom_values[keep],
            self.line and self.line.take(np.flatnonzero(keep)),
            Integral(panels, *(total[keep] for total in totals)),
            self.mass[keep],
        )


@dataclasses.dataclass
class Survey:
    """The law of each of ``size`` rows at one ``theta``, resolved finely enough for ``f``."""

    response: Response
    theta: Array
    columns: Columns
    size: int
    f: RowFunction | None = None
    squared: bool = False
    normalise: bool = False  # accept any positive mass

    def __post_init__(self) -> None:
        self.theta = np.asarray(self.theta, float)
        self.kind = self.response.kind(self.theta, self.columns)
        self.template = self.f and self.response.template(self.f, self.theta, self.columns)
        self.width = flat_size(self.template)

    def patches(self, rows: Array | None = None, *, sweep: bool = False) -> Iterator[Patch]:
        """Patches that cover these rows, or all, once. Each has a mass of 1.

        With ``sweep``, many rows first try a cheap rule, which serves only for E[f].
        """
        sweep = sweep and self.kind.continuous and self.size > _FEW_ROWS
        nodes = 200 if self.kind.ranged else self.kind.atoms
        most = max(2**22 // (nodes * (self.width + 8)), 1)
        searches = _SEARCHES[1:2] if self.normalise else _SEARCHES
        rows = np.arange(self.size) if rows is None else rows
        for part in np.array_split(rows, -(-len(rows) // most)):
            yield from self._find(part, (_SWEEP, *searches) if sweep else searches)

    def converged(self) -> Iterator[Patch]:
        """Patches whose E[f] is checked too."""
        for patch in self.patches(sweep=True):
            _check_values(patch)
            yield patch

    def require_drawable(self, counts: Array, pooled: int = 1) -> None:
        """Refuse to draw these many of each row, if floats would clip too many against an end."""
        if not self.kind.continuous:
            return
        rows = np.arange(self.size)
        extent = self.extents(rows)
        if not np.isfinite([extent.low, extent.high]).any():
            return
        crowd = crowding.at_ends(self.log_density(rows, extent), extent.low, extent.high)
        if not (self.normalise or crowding.spoils_draws(crowd.mass.sum(axis=1), counts, pooled)):
            return
        # These are shares only of a total of 1, and any other total is the fault to report.
        totals = np.full(self.size, np.inf if self.normalise else 1.0)
        for patch in self.patches(np.argsort(-crowd.mass.sum(axis=1))[:_CROWDED_ROWS]):
            totals[patch.rows] = patch.mass
        crowd = crowd._replace(mass=crowd.mass / totals[:, None])
        if crowding.spoils_draws(shares := crowd.mass.sum(axis=1), counts, pooled):
            raise crowd.refusal(worst := int(shares.argmax()), self._where(worst))

    def extents(self, rows: Array) -> Extent:
        return self.response.host_extents(self.theta, tables.take(self.columns, rows), len(rows))

    def log_density(self, rows: Array, extent: Extent) -> LogDensity:
        """That of the range, as a function of points (rows, m)."""
        return lambda y: self.evaluate(None, rows, off_atoms(y, extent.atoms))[0]

    def locate(self, rows: Array, extent: Extent, search: _Search = _SEARCHES[0]) -> Chart:
        guesses = self._wider_hints(rows) if search.scan else hints(self.theta, len(rows))
        log_density, discrete = self.log_density(rows, extent), self.kind.discrete
        return locate(log_density, extent.low, extent.high, guesses, discrete, search.magnitudes)

    def _find(self, rows: Array, searches: Sequence[_Search]) -> Iterator[Patch]:
        search, *harder = searches
        step = search.rows if self.kind.ranged else len(rows)
        for first in range(0, len(rows), step):
            patch = self._attempt(rows[first : first + step], search)
            again = _falls_short(patch, search) & bool(harder and self.kind.ranged)
            if not again.all():
                yield self._checked(patch.take(~again))
            if again.any():
                yield from self._find(patch.rows[again], harder)

    def _attempt(self, rows: Array, search: _Search) -> Patch:
        extent = self.extents(rows)
        log_density, values = self.evaluate(self.f, rows, extent.atoms)
        masses = atom_masses(log_density, extent.atoms)
        values = np.where(masses[..., None] > 0, values, 0.0)
        line, integral = None, _no_integral(len(rows), self.width)
        if self.kind.ranged:
            line, marks = self._explore(rows, extent, search)
            if search is _SWEEP:
                integral = adaptive.sweep(line, self.squared)
            else:
                integral = adaptive.integrate(line, line.edges(marks), self.squared)
        return Patch(rows, extent, masses, values, line, integral, masses.sum(1) + integral.mass)

    def _explore(self, rows: Array, extent: Extent, search: _Search) -> tuple[Line, Array]:
        """Chart the rows, and find points at which their panels should have edges."""
        chart, discrete = self.locate(rows, extent, search), self.kind.discrete
        line = Line(chart, discrete, self.integrands(rows, extent.atoms))
        if not search.scan:
            return line, np.zeros((len(rows), 0))
        points = np.concatenate([line.scan(search.scan), self._wider_hints(rows)], axis=1)
        marks = [peaks(self.log_density(rows, extent), chart, points, discrete, search.peaks)]
        if discrete:
            # Sum the bulk term by term: sampling misleads where, say, only even counts occur.
            marks.append(chart.center + np.arange(-search.scan // 2, search.scan // 2, NODES))
        return line, np.concatenate(marks, axis=1)

    def _wider_hints(self, rows: Array) -> Array:
        """Parameters and covariates, and what a location might be made of them."""
        columns = [column[rows].reshape(len(rows), -1)[:, :4] for column in self.columns.values()]
        theta = np.tile(self.theta[:8], (len(rows), 1))
        first = np.concatenate([np.zeros((len(rows), 1)), theta, *columns[:3]], axis=1)[..., None]
        second = theta[:, None]
        pairs = first + second, first + second / 2, (first + second) / 2, first * second
        combined = np.concatenate(pairs, axis=1).reshape(len(rows), -1)
        return np.concatenate([np.tile(self.theta[:200], (len(rows), 1)), combined], axis=1)

    def integrands(self, rows: Array, atoms: Array) -> adaptive.Integrands:
        return lambda row, y: self.evaluate(self.f, rows[row], off_atoms(y, atoms[row]))

    def evaluate(self, f: RowFunction | None, rows: Array, y: Array) -> tuple[Array, Array]:
        """``Response.grid``, in blocks of one shape."""
        points, width = y.shape[1], self.width if f else 0
        if not y.size:
            return np.zeros(y.shape), np.zeros((*y.shape, width))
        across = _WIDTH if self.kind.ranged else points
        layout = padded_blocks(points, across)
        y = (y if points == across else y[:, layout]).reshape(-1, across)
        rows = np.repeat(rows, len(layout))
        block = int(np.clip(2**19 // (across * (width + 1)), 4, 8000 // across))
        outputs = [
            self.response.evaluate(f, self.theta, tables.take(self.columns, rows[index]), y[index])
            for index in padded_blocks(len(y), block)
        ]
        log_density, values = (
            np.concatenate(part)[: len(y)] for part in zip(*outputs, strict=True)
        )
        shape = len(y) // len(layout), layout.size
        return log_density.reshape(shape)[:, :points], values.reshape(*shape, width)[:, :points]

    def _checked(self, patch: Patch) -> Patch:
        mass = np.where(patch.integral.error[:, 0] < np.inf, patch.mass, np.inf)
        worst = np.argmax(np.nan_to_num(np.abs(np.log(mass)), nan=np.inf))
        if not abs(np.log(mass[worst])) < (np.inf if self.normalise else MASS_TOLERANCE):
            self._blame_floats(patch.take(np.arange(len(mass)) == worst))
            raise WrongMass(
                f"The total mass of logpdf over the support is {mass[worst]:.7g}, not 1"
                f"{self._where(patch.rows[worst])}. Check that logpdf has all of its constants, "
                "that support is the set where the response lives, and that the parameters are "
                "valid. A censored row has no density, so a censored model needs a sampler=. So "
                "does one with mass that is too narrow to find."
            )
        if patch.integral.error[:, 0].max() > MASS_TOLERANCE:
            raise InputError("logpdf is too rough to integrate. Give Model a sampler= instead.")
        return patch

    def _blame_floats(self, patch: Patch) -> None:
        """Refuse a row whose mass is off by about what floats cannot hold: logpdf may be right."""
        if patch.line is None:
            return
        (low, high, _), panels, chart = patch.extent, patch.integral.panels, patch.line.chart
        log_density = self.log_density(patch.rows, patch.extent)
        tails = crowding.in_tails(log_density, low, high)
        if patch.integral.error[0, 0] == np.inf and _MISSING / 100 < tails.mass.sum() < _EXPLAINS:
            raise tails.refusal(0, self._where(patch.rows[0]))
        if not self.kind.continuous:
            return
        points = np.hstack([chart.center, chart.point(panels.start[None])])
        densest = points[:, [np.nan_to_num(log_density(points), nan=-np.inf).argmax()]]
        pole = crowding.at_pole(log_density, densest, chart.width)
        for crowd in crowding.at_ends(log_density, low, high), pole:
            if abs(patch.mass[0] - 1) / _EXPLAINS < crowd.mass.sum() < 1:
                raise crowd.refusal(0, self._where(patch.rows[0]))

    def _where(self, row: int) -> str:
        with np.printoptions(threshold=6):
            values = [f"{name} = {column[row]}" for name, column in self.columns.items()]
        return f", where {', '.join(values)}" if values else ""


def survey_of(
    response: Response,
    theta: Array,
    columns: Columns,
    n: int,
    f: RowFunction | None = None,
    **options: bool,
) -> tuple[Survey, Array]:
    """A survey of the distinct rows of covariates, and which of them each row is."""
    table = tables.distinct(response.covariates(columns), n)
    return Survey(response, theta, table.columns, table.size, f, **options), table.index


def _falls_short(patch: Patch, search: _Search) -> Array:
    """Which rows need a harder search."""
    error = patch.integral.error
    if search is _SWEEP:
        # A kink can fool the error estimate, but then leaves the mass visibly off.
        return ~((error.max(axis=1) < ERROR_TOLERANCE) & (np.abs(patch.mass - 1) < 2e-11))
    return np.abs(patch.mass - 1) > _MISSING + np.minimum(30 * error[:, 0], MASS_TOLERANCE / 2)


def _check_values(patch: Patch) -> None:
    if patch.integral.unknown.max() > 1e-9 or not np.isfinite(patch.atom_values).all():
        raise NotFinite(
            "The expectation does not exist: its integrand, such as the score, is not finite for "
            "some likely values of the response. Is a parameter on the edge of its domain?"
        )
    if patch.integral.error.max() > ERROR_TOLERANCE:
        raise NoConvergence(
            "The expectation does not exist or cannot be resolved: its integral over the response "
            "does not converge, as with a very heavy tail or a score that has a strong pole."
        )


def _no_integral(rows: int, width: int) -> Integral:
    none, nodes = np.zeros(0), np.zeros((0, NODES))
    panels = Panels(none.astype(int), none, none, nodes, nodes, np.zeros((0, NODES, width)))
    return Integral(panels, np.zeros(rows), np.zeros((rows, 1 + width)), np.zeros(rows))
