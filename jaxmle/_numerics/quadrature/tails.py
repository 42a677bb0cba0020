"""The part of a density that lies beyond a point, precise however little that is."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxmle._numerics.arrays import Array
from jaxmle._numerics.quadrature import adaptive, panel
from jaxmle._numerics.quadrature.adaptive import Line, Panels
from jaxmle._numerics.quadrature.panel import NODES

_FAINT = 1e-4  # a tail for which the panels of the whole density are too coarse


class Tail(NamedTuple):
    """The integrals of the density and of the other functions, in units of ``exp(log_unit)``."""

    log_unit: Array  # (points,)
    sums: Array  # (points, 1 + M)


def beyond(line: Line, panels: Panels, row: Array, y: Array, side: float) -> Tail:
    """What lies strictly on one side of each point ``y``, in its density ``row``."""
    panels, own = panels.in_order(), line.take(row)
    cut = own.coordinate((np.floor(y) + 1 if line.discrete and side > 0 else y)[:, None])
    cut = np.clip(cut, own.limit(-1.0), own.limit(1.0))
    log_unit, sums = np.zeros(len(y)), _from_panels(line, panels, row, cut[:, 0], side)
    faint = np.flatnonzero((sums[:, 0] < _FAINT) & (cut != own.limit(side))[:, 0])
    if len(faint):
        at_y = line.integrands(row[faint], y[faint, None])[0][:, 0]
        unit = np.fmax(np.log(sums[faint, 0]), np.minimum(at_y, 0.0))
        log_unit[faint] = np.where(np.isfinite(unit), unit, 0.0)
        edges = _edges(panels, len(line.chart.center))[row[faint]]
        sums[faint] = _afresh(_in_units(own.take(faint), log_unit[faint]), edges, cut[faint], side)
    return Tail(log_unit, sums)


def reach_out(line: Line, panels: Panels, faintest: float) -> Panels:
    """Add panels at both ends, until the tails that are left out are fainter than this."""
    if faintest > panel.NEGLIGIBLE:
        return panels
    edges, parts = _edges(panels.in_order(), len(line.chart.center)), [panels]
    for side in -1.0, 1.0:
        end = side * (side * edges).max(axis=1, keepdims=True)
        step = np.abs(end - line.chart.center) if line.discrete else 1.0
        more = np.clip(end + side * step * np.arange(5), line.limit(-1.0), line.limit(1.0))
        parts.append(adaptive.integrate(line, np.sort(more, axis=1), False, [side]).panels)
    return adaptive.join(parts)


def either_side(row: Array, sums: Array) -> tuple[Array, Array]:
    """The totals before and after each of some ordered panels, each added from its small end."""
    position = _rank_in_row(row)
    grid = np.zeros((row[-1] + 1, position.max() + 3, *sums.shape[1:]))
    grid[row, position + 1] = sums
    before, after = np.cumsum(grid, axis=1), np.cumsum(grid[:, ::-1], axis=1)[:, ::-1]
    return before[row, position], after[row, position + 2]


def _from_panels(line: Line, panels: Panels, row: Array, cut: Array, side: float) -> Array:
    """The whole panels beyond each cut, and a part of the one that holds it."""
    # Complex numbers sort as pairs do.
    at = np.searchsorted(panels.row + 1j * panels.start, row + 1j * cut, side="right") - 1
    at = np.maximum(at, np.searchsorted(panels.row, row))
    start, stop = panels.start[at], panels.stop[at]
    cut = np.clip(cut, start, stop)
    start, stop = (cut, stop) if side > 0 else (start, cut)
    rules, which = line.rules(stop - start)
    density, values = line.sample(row, start, stop, rules.nodes[which])
    whole = either_side(panels.row, integrals(panels.masses, panels.values))[side > 0]
    return whole[at] + integrals(density * rules.weights[which], np.nan_to_num(values))


def _afresh(line: Line, edges: Array, cut: Array, side: float) -> Array:
    # Two panels start the search outwards, even where the cut is beyond all the others.
    first = cut + side * (NODES if line.discrete else 0.25) * np.arange(3)
    edges = side * np.maximum(side * np.concatenate([first, edges], axis=1), side * cut)
    edges = np.sort(np.clip(edges, line.limit(-1.0), line.limit(1.0)), axis=1)
    panels = adaptive.integrate(line, edges, False, [side]).panels
    return adaptive.sum_by_row(panels.row, integrals(panels.masses, panels.values), len(cut))


def _in_units(line: Line, log_unit: Array) -> Line:
    def integrands(row: Array, y: Array) -> tuple[Array, Array]:
        log_density, values = line.integrands(row, y)
        return log_density - log_unit[row, None], values

    return dataclasses.replace(line, integrands=integrands)


def integrals(masses: Array, values: Array) -> Array:
    """The total of each group of masses, and of the values that they weigh: (groups, 1 + M)."""
    return np.column_stack([masses.sum(axis=1), (masses[:, None] @ values)[:, 0]])


def _edges(panels: Panels, rows: int) -> Array:
    """Each density's edges, padded with repeats, from ordered panels."""
    rank = _rank_in_row(panels.row)
    edges = np.full((rows, rank.max() + 2), -np.inf)
    edges[panels.row, rank + 1] = panels.stop
    edges[panels.row, rank] = panels.start
    return np.maximum.accumulate(edges, axis=1)


def _rank_in_row(row: Array) -> Array:
    return np.arange(len(row)) - np.searchsorted(row, row)
