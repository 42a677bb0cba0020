"""Rows whose laws differ only by a shift and a scale, and so can share one table.

Most regressions of a continuous response are like this. It is found out numerically: each row's
log-density is laid over that of one row, and must match it in every cell of its table.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxmle._likelihood.law.survey import Survey
from jaxmle._numerics.arrays import Array, namespace
from jaxmle._numerics.quadrature import table
from jaxmle._numerics.quadrature.chart import Chart, nudged
from jaxmle._numerics.quadrature.locate import LogDensity
from jaxmle._numerics.quadrature.table import Table

_BULK = np.linspace(-2.5, 2.5, 20)  # the logits at which a row is lined up
_TOLERANCE = 2e-9  # in probability
_STEP = 1e-5


class Placement(NamedTuple):
    """Each row is ``origin + scale * z``, for one standard ``z``. Both are (rows, 1)."""

    origin: Array
    scale: Array

    def point(self, z: Array) -> Array:
        """The origin may be an end of the support, so a point never rounds to it."""
        y = self.origin + self.scale * z
        xp = namespace(y)
        return xp.where(y == self.origin, nudged(y, xp.sign(z)), y)


class Probes(NamedTuple):
    """Standard points, the log-density there, and the mass that each stands for. All (1, P)."""

    z: Array
    log_density: Array
    mass: Array

    def misfit(self, log_density: LogDensity, placement: Placement) -> Array:
        found = log_density(placement.point(self.z))
        return found + namespace(found).log(placement.scale) - self.log_density

    def match(self, log_density: LogDensity, placement: Placement) -> Array:
        """Whether each row's density is the standard one, in its tails too."""
        misfit = abs(self.misfit(log_density, placement))
        return (misfit * (self.mass + 1e4 * _TOLERANCE)).sum(axis=1) < _TOLERANCE


class Kinship(NamedTuple):
    """The table of ``z``, its probes, and where each row lies."""

    table: Table
    probes: Probes
    placement: Placement


def find(survey: Survey) -> Kinship | None:
    """The kinship of all of a survey's rows, if they have one."""
    if not survey.kind.continuous or survey.kind.atoms:
        return None
    standard, placements = None, []
    for rows in np.array_split(np.arange(survey.size), survey.size // 1024 + 1):
        extent = survey.extents(rows)
        if np.isfinite(extent.high - extent.low).any():
            return None
        chart = survey.locate(rows, extent)
        end: Array = np.where(np.isfinite(extent.low), extent.low, extent.high)
        guess = _guess(chart, end)
        if standard is None:
            # Near zero, floats resolve a density best.
            row = int(np.argmin(np.abs(chart.center) / chart.width))
            pinned = bool(np.isfinite(end[row, 0]))
            standard = _Standard(survey, row, guess.origin[row, 0], guess.scale[row, 0], pinned)
        log_density = survey.log_density(rows, extent)
        placements.append(standard.align(log_density, guess))
        if not standard.probes.match(log_density, placements[-1]).all():
            return None
    assert standard is not None
    placement = Placement(*(np.concatenate(field) for field in zip(*placements, strict=True)))
    return Kinship(standard.table, standard.probes, placement)


def _guess(chart: Chart, end: Array) -> Placement:
    """The origin is the support's one finite end, which keeps the digits of a pole there."""
    pinned = np.isfinite(end)
    scale = np.where(pinned, np.abs(chart.center - end), chart.width)
    return Placement(np.where(pinned, end, chart.center), scale)


class _Standard:
    """One row's law, less an origin, and the means to lay it over others."""

    def __init__(self, survey: Survey, row: int, origin: float, unit: float, pinned: bool) -> None:
        rows = np.array([row])
        (patch,) = survey.patches(rows)
        assert patch.line is not None
        cells = list(table.tabulate(patch.line, patch.integral.panels))
        self.table = table.assemble(1, [c._replace(least=c.least - origin) for c in cells])
        self._unit, self._log_density = unit, survey.log_density(rows, patch.extent)
        self._placement = Placement(np.full((1, 1), origin), np.ones((1, 1)))
        edges = np.unique(np.concatenate([[-25, 25], *(c.logit for c in cells)]).clip(-25, 25))
        self.probes = self._probe((edges[1:] + edges[:-1]) / 2, np.diff(special.expit(edges)))
        self._bulk = self._probe(_BULK, np.ones(len(_BULK)))
        slopes = np.concatenate([self._slope(step) for step in _STEP * np.eye(2)])
        self._solver = np.linalg.pinv(np.nan_to_num(slopes) * [[not pinned], [1]]) * [not pinned, 1]

    def align(self, log_density: LogDensity, guess: Placement) -> Placement:
        """Gauss and Newton's method. At the solution, all rows have the standard one's slopes."""
        placement = guess._replace(scale=guess.scale / self._unit)
        for _ in range(12):
            step = -self._bulk.misfit(log_density, placement) @ self._solver
            placement = self._moved(placement, step.clip(-1, 1))
            if not np.abs(step).max() > 1e-9:
                break
        return placement

    def _probe(self, logit: Array, mass: Array) -> Probes:
        z = table.look_up(self.table, np.zeros(1, int), logit)[None]
        return Probes(z, self._log_density(self._placement.point(z)), mass[None])

    def _slope(self, step: Array) -> Array:
        up, down = (self._moved(self._placement, side * step[None]) for side in (1, -1))
        misfit = self._bulk.misfit
        return (misfit(self._log_density, up) - misfit(self._log_density, down)) / (2 * _STEP)

    def _moved(self, placement: Placement, step: Array) -> Placement:
        origin, scale = placement
        return Placement(origin + step[:, :1] * self._unit * scale, scale * np.exp(step[:, 1:]))
