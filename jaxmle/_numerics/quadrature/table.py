"""Tables of quantile functions: built on the host, and read under ``jit`` at a few ns a value.

A table is a list of cells. In each, ``t`` (or, rounded down, the integer) is a polynomial in the
logit of the probability, which keeps both tails to relative precision.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
from numpy.polynomial import legendre

from jaxmle._numerics.arrays import Array, namespace
from jaxmle._numerics.quadrature import panel
from jaxmle._numerics.quadrature.adaptive import Line, Panels, rank_in_row
from jaxmle._numerics.quadrature.chart import Chart
from jaxmle._numerics.quadrature.panel import NODES

_FITTED = np.array([0, 2, 4, 6, 9, 11, 13, 16])  # of the nodes and the panel's end
_CHECKED = np.array([1, 3, 5, 7, 8, 10, 12, 14])
_TOLERANCE = 2e-9  # in probability
_PAD = 1e-18  # imagined beyond both ends, to keep logits finite


class Table(NamedTuple):
    """The cells of every density in one list, in order."""

    chart: Chart | None  # with fields (rows,), or none for integers
    first: Array  # (rows,), each density's first cell
    last: Array  # (rows,)
    depth: Array  # the number of steps in a binary search through one density's cells
    logits: Array  # (cells,), where each cell starts
    cells: Array  # (cells, 9): the least and the greatest t, and the coefficients from the first


class _Pieces(NamedTuple):
    """Panels, with the mass to either side of them."""

    row: Array
    start: Array
    stop: Array
    density: Array
    before: Array
    after: Array

    def take(self, index: Array) -> "_Pieces":
        return _Pieces(*(field[index] for field in self))


def tabulate(line: Line, panels: Panels, faintest: float = 1e-13) -> tuple[Array, Array, Array]:
    """Each cell's density, starting logit and entry in ``Table.cells``, in no order.

    Tail probabilities down to ``faintest`` are right to 1e-4 of their size.
    """
    panels = panels.take(np.lexsort((panels.start, panels.row)))
    mass = np.maximum(panels.masses.sum(axis=1), 0.0)
    before, after = (side + min(_PAD, faintest) for side in _either_side(panels.row, mass))
    pieces = _Pieces(*panels[:4], before, after).take(mass > faintest / 1e4)
    # A density with no mass to speak of gets a cell all the same, so that every search ends.
    empty = np.setdiff1d(np.arange(len(line.chart.center)), pieces.row)
    found = [(empty, np.zeros(len(empty)), np.zeros((len(empty), len(_FITTED) + 1)))]
    while len(pieces.row):
        if line.discrete:
            short = pieces.stop - pieces.start <= NODES
            found.append(_single_integers(pieces.take(short), faintest))
            pieces = pieces.take(~short)
        logit, cells, good = _fit(line, pieces, faintest)
        found.append((pieces.row[good], logit[good], cells[good]))
        pieces = _halve(line, pieces.take(~good))
    row, logit, cells = (np.concatenate(field) for field in zip(*found, strict=True))
    return row, logit, cells


def assemble(chart: Chart | None, rows: int, row: Array, logit: Array, cells: Array) -> Table:
    """Put cells in order, padded so that similar tables have the same shapes."""
    order = np.lexsort((cells[:, 0], row))
    counts = np.bincount(row, minlength=rows)
    last = np.cumsum(counts) - 1
    size = max(64 * rows, 4096)
    size *= 4 ** int(np.ceil(np.log2(max(len(row) / size, 1)) / 2))
    order = np.pad(order, (0, size - len(row)))
    return Table(
        chart and Chart(*(field[:, 0] for field in chart)),
        (last + 1 - counts).astype(np.int32),
        last.astype(np.int32),
        np.int32(np.ceil(np.log2(counts.max()))),
        logit[order],
        cells[order],
    )


def look_up(table: Table, row: Array, logit: Array) -> Array:
    """The quantiles of the densities ``row``, at probabilities with these logits."""
    xp = namespace(logit, table.logits)

    def take(array: Array, index: Array) -> Array:
        return array[index] if xp is np else array.at[index].get(mode="promise_in_bounds")

    def halve(step: Array, cell: Array) -> Array:
        probe = xp.minimum(cell + (1 << (table.depth - 1 - step)).astype(np.int32), last)
        return xp.where(take(table.logits, probe) <= logit, probe, cell)

    cell, last = take(table.first, row), take(table.last, row)
    if xp is np:
        cell = functools.reduce(lambda cell, step: halve(step, cell), range(table.depth), cell)
    else:
        cell = jax.lax.fori_loop(0, table.depth, halve, cell)
    entry, x = take(table.cells, cell), logit - take(table.logits, cell)
    t = entry[..., -1]
    for power in range(entry.shape[-1] - 2, 1, -1):
        t = t * x + entry[..., power]
    t = xp.clip(entry[..., 0] + t * x, entry[..., 0], entry[..., 1])
    if table.chart is None:
        return xp.floor(t)
    return Chart(*(take(field, row) for field in table.chart)).point(t)


def _either_side(row: Array, mass: Array) -> tuple[Array, Array]:
    """The mass before and after each panel, each added up from its own small end."""
    position = rank_in_row(row)
    grid = np.zeros((row[-1] + 1, position.max() + 3))
    grid[row, position + 1] = mass
    before, after = np.cumsum(grid, axis=1), np.cumsum(grid[:, ::-1], axis=1)[:, ::-1]
    return before[row, position], after[row, position + 2]


def _single_integers(pieces: _Pieces, faintest: float) -> tuple[Array, Array, Array]:
    masses = pieces.density / NODES
    before = pieces.before[:, None] + np.cumsum(masses, axis=1) - masses
    after = pieces.after[:, None] + np.cumsum(masses[:, ::-1], axis=1)[:, ::-1]
    piece, offset = np.nonzero(masses > faintest / 1e4)
    cells = np.zeros((len(piece), len(_FITTED) + 1))
    cells[:, :2] = (pieces.start[piece] + offset)[:, None]
    logit = np.log(np.maximum(before, pieces.before[:, None]) / after)
    return pieces.row[piece], logit[piece, offset], cells


def _running_totals(line: Line, pieces: _Pieces) -> tuple[Array, Array]:
    """The nodes and the end as fractions of each piece, and the mass up to them: (17, pieces)."""
    rules, which = line.rules(pieces.stop - pieces.start)
    if not line.discrete:
        rules = panel.Rule(*(field[-1:] for field in rules))
    nodes = np.pad(rules.nodes, ((0, 0), (0, 1)), constant_values=1.0)
    running = legendre.legvander(2 * nodes - 1, NODES) @ rules.primitive
    running[:, 0] = 0.0
    if line.discrete:
        nodes, running = nodes[which], running[which]
    # One small product for each piece, as a large one would wake BLAS's threads.
    return nodes.T, np.ascontiguousarray((running @ pieces.density[..., None])[..., 0].T)


def _fit(line: Line, pieces: _Pieces, faintest: float) -> tuple[Array, Array, Array]:
    """A cell for each piece, through half of its nodes, and whether it meets the other half."""
    nodes, running = _running_totals(line, pieces)
    length, mass = pieces.stop - pieces.start, running[-1]
    below, above = pieces.before + running, pieces.after + (mass - running)
    logit = np.log(below / above)
    x = logit - logit[0]
    coefficients = _interpolate(x[_FITTED], nodes[_FITTED])
    fitted = np.polynomial.polynomial.polyval(x[_CHECKED], coefficients, tensor=False)
    miss = np.abs(fitted - nodes[_CHECKED])
    allowed = np.clip(1e-4 * np.minimum(below, above)[_CHECKED], faintest / 10, _TOLERANCE)
    close = ((miss * pieces.density.T[_CHECKED] <= allowed) & (miss < 0.01)).all(axis=0)
    # A straight line is right to within the piece's mass.
    slight = (mass <= allowed.min(axis=0)) | ~(mass > faintest)
    if not line.discrete:
        slight |= ~line.divisible(pieces.start, pieces.stop)
    coefficients[:, ~close] = 0.0
    coefficients[1, ~close] = np.where(x[-1] > 0, 1 / x[-1], 0.0)[~close]
    top = pieces.stop - 1 if line.discrete else pieces.stop
    cells = np.concatenate([[pieces.start, top], length * coefficients[1:]]).T
    return logit[0], cells, close | slight


def _interpolate(x: Array, y: Array) -> Array:
    """The coefficients of the polynomials through points on axis 0, by Björck and Pereyra."""
    c = np.broadcast_to(y, x.shape).copy()
    for k in range(1, len(x)):
        c[k:] = (c[k:] - c[k - 1 : -1]) / (x[k:] - x[:-k])
    for k in range(len(x) - 2, -1, -1):
        c[k:-1] -= x[k] * c[k + 1 :]
    return c


def _halve(line: Line, pieces: _Pieces) -> _Pieces:
    if not len(pieces.row):
        return pieces
    row, start, stop = line.split(pieces.row, pieces.start, pieces.stop, 2)
    rules, which = line.rules(stop - start)
    density, _ = line.sample(row, start, stop, rules.nodes[which])
    mass = np.maximum((density * rules.weights[which]).sum(axis=1), 0.0)
    before = np.stack([pieces.before, pieces.before + mass[::2]], axis=1).ravel()
    after = np.stack([pieces.after + mass[1::2], pieces.after], axis=1).ravel()
    return _Pieces(row, start, stop, density, before, after).take(mass > 0)
