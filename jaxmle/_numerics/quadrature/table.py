"""Tables of quantile functions: built on the host, and read under ``jit`` at a few ns a value.

A table is a list of cells. In each, the quantile (before rounding down, for integers) is a
polynomial in the logit of the probability, which keeps both tails to relative precision.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.polynomial import legendre

from jaxmle._numerics.arrays import EPS, Array, namespace
from jaxmle._numerics.quadrature import panel
from jaxmle._numerics.quadrature.adaptive import Line, Panels
from jaxmle._numerics.quadrature.chart import Chart
from jaxmle._numerics.quadrature.panel import NODES
from jaxmle._numerics.quadrature.tails import either_side

_FITTED = np.array([0, 2, 4, 6, 9, 11, 13, 16])  # of the nodes and the panel's end
_CHECKED = np.array([1, 3, 5, 7, 8, 10, 12, 14])
_TOLERANCE = 2e-9  # in probability
FAINTEST = 1e-12
_PAD = 1e-18  # imagined beyond both ends, to keep logits finite
_GUIDED = 40.0  # the guide covers logits up to this size


class Cells(NamedTuple):
    """Some cells, in no order."""

    row: Array
    logit: Array  # where each starts
    least: Array  # the quantile there
    curves: Array | None = None  # (cells, 8): the whole rise, then the coefficients from the first


class Table(NamedTuple):
    """The cells of every density in one list, in order."""

    guide: Array  # (rows, G), for each of G equal ranges of the logit, the cell to search from
    last: Array  # (rows,), each density's last cell
    depth: Array  # the steps of a binary search that starts from the guide
    logits: Array  # (cells,)
    least: Array  # (cells,)
    curve: Array  # (cells,), each one's place in ``curves``. All single integers share the first
    curves: Array


class _Pieces(NamedTuple):
    """Panels, with the mass to either side of them."""

    row: Array
    start: Array
    stop: Array
    density: Array
    mass: Array
    before: Array
    after: Array

    def take(self, index: Array) -> "_Pieces":
        return _Pieces(*(field[index] for field in self))


def tabulate(
    line: Line, panels: Panels, faintest: float = FAINTEST, only: Array | None = None
) -> Iterator[Cells]:
    """Cells for all of each density, or for the neighbourhood of the logit ``only`` of each.

    Tail probabilities down to ``faintest`` are right to 1e-4 of their size.
    """
    panels = panels.in_order()
    mass = np.maximum(panels.masses.sum(axis=1), 0.0)
    before, after = (side + min(_PAD, faintest) for side in either_side(panels.row, mass))
    pieces = _Pieces(*panels[:4], mass, before, after).take(mass > faintest / 1e3)
    # A density with no mass to speak of gets a cell all the same, so that every search ends.
    empty = np.setdiff1d(np.arange(len(line.chart.center)), pieces.row)
    yield Cells(empty, np.zeros(len(empty)), line.chart.center[empty, 0])
    while len(pieces.row):
        if only is not None:
            pieces = pieces.take(_near(pieces, only[pieces.row]))
        if line.discrete:
            short = pieces.stop - pieces.start <= NODES
            yield _single_integers(pieces.take(short), faintest)
            pieces = pieces.take(~short)
        if len(pieces.row):
            cells, good = _fit(line, pieces, faintest)
            yield jax.tree.map(operator.itemgetter(good), cells)
            pieces = _halve(line, pieces.take(~good))


def assemble(rows: int, parts: Sequence[Cells]) -> Table:
    """Put cells in order, padded so that the tables of other parameters have the same shapes."""
    parts = sorted(parts, key=lambda part: part.curves is None)
    row, logit, least = (np.concatenate([part[i] for part in parts]) for i in range(3))
    curves = [np.zeros((1, len(_FITTED))), *(p.curves for p in parts if p.curves is not None)]
    curved = sum(map(len, curves))
    curve = np.pad(np.arange(1, curved, dtype=np.int32), (0, len(row) + 1 - curved))
    order = np.lexsort((logit, row))
    logits, least, curve = (_padded([field[order]], rows) for field in (logit, least, curve))
    return Table(*_guide(rows, row, logit), logits, least, curve, _padded(curves, rows))


def look_up(table: Table, row: Array, logit: Array) -> Array:
    """The quantiles of the densities ``row``, at probabilities with these logits."""
    xp = namespace(logit, table.logits)

    def take(array: Array, index: Array) -> Array:
        if xp is np:
            return array.ravel()[index]
        # Unsigned indices into a flat array compile to plain loads, which fuse with the rest.
        return array.ravel().at[index.astype(np.uint32)].get(mode="promise_in_bounds")

    def halve(step: Array, cell: Array) -> Array:
        probe = xp.minimum(cell + (1 << (table.depth - 1 - step)).astype(np.int32), last)
        return xp.where(take(table.logits, probe) <= logit, probe, cell)

    ranges, last = table.guide.shape[1], take(table.last, row)
    cell = take(table.guide, row * ranges + _range_of(logit, ranges))
    if xp is np:
        cell = functools.reduce(lambda cell, step: halve(step, cell), range(table.depth), cell)
    else:
        cell = jax.lax.fori_loop(0, table.depth, halve, cell)
    x, curve = logit - take(table.logits, cell), take(table.curve, cell) * len(_FITTED)
    rise = xp.zeros_like(x)
    for power in range(len(_FITTED) - 1, 0, -1):
        rise = (rise + take(table.curves, curve + power)) * x
    rise = xp.where(x > 0, xp.clip(rise, 0.0, take(table.curves, curve)), 0.0)
    return take(table.least, cell) + rise


def _range_of(logit: Array, ranges: int) -> Array:
    place = (logit + _GUIDED) * (ranges / (2 * _GUIDED))
    return namespace(logit).clip(place, 0, ranges - 1).astype(np.int32)


def _guide(rows: int, row: Array, logit: Array) -> tuple[Array, Array, Array]:
    """``Table.guide``, ``last`` and ``depth``. Few densities can afford a fine guide."""
    ranges = 2 ** int(np.clip(18 - np.log2(rows), 5, 10))
    counts = np.bincount(row * ranges + _range_of(logit, ranges), minlength=rows * ranges)
    depth = np.int32(int(counts.max()).bit_length())
    earlier = (np.cumsum(counts, dtype=np.int32) - counts.astype(np.int32)).reshape(rows, ranges)
    last = np.append(earlier[1:, 0], np.int32(len(row))) - 1
    return np.maximum(earlier - 1, earlier[:, :1]), last, depth


def _padded(parts: Sequence[Array], rows: int) -> Array:
    """The parts joined. A small table has room for nearly any density; a large one, little."""
    length, size = sum(map(len, parts)), min(96 * rows + 8192, 2**18)
    size *= 2 ** int(np.ceil(np.log2(max(length / size, 1))))
    result = np.zeros((size, *parts[0].shape[1:]), parts[0].dtype)
    np.concatenate(parts, out=result[:length])
    return result


def _near(pieces: _Pieces, logit: Array) -> Array:
    first = np.log(pieces.before / (pieces.after + pieces.mass))
    last = np.log((pieces.before + pieces.mass) / pieces.after)
    return (first < logit + 0.01) & (last > logit - 0.01)


def _single_integers(pieces: _Pieces, faintest: float) -> Cells:
    masses = pieces.density / NODES
    before = pieces.before[:, None] + np.pad(np.cumsum(masses[:, :-1], axis=1), ((0, 0), (1, 0)))
    after = pieces.after[:, None] + np.cumsum(masses[:, ::-1], axis=1)[:, ::-1]
    piece, offset = kept = np.nonzero(masses > faintest / 1e3)
    return Cells(
        pieces.row[piece], np.log(before[kept] / after[kept]), pieces.start[piece] + offset
    )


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


def _points(line: Line, pieces: _Pieces, nodes: Array) -> tuple[Array, Array]:
    """The points at these fractions of each piece, and their slopes in the fraction."""
    length = pieces.stop - pieces.start
    if line.discrete:
        return pieces.start + length * nodes, length
    chart = Chart(*(field[pieces.row, 0] for field in line.chart))
    side = np.where(pieces.start + length / 2 < 0, -1.0, 1.0)
    y, log_slope, _ = chart.place(side, pieces.start + length * nodes)
    return chart.inside(y), np.exp(log_slope[_CHECKED]) * length


def _fit(line: Line, pieces: _Pieces, faintest: float) -> tuple[Cells, Array]:
    """A cell for each piece, through half of its nodes, and whether it meets the other half."""
    nodes, running = _running_totals(line, pieces)
    y, slope = _points(line, pieces, nodes)
    below, above = pieces.before + running, pieces.after + (running[-1] - running)
    logit = np.log(below / above)
    x, rise = logit - logit[0], y - y[0]
    curves = _interpolate(x[_FITTED], rise[_FITTED])
    miss = np.abs(np.polynomial.polynomial.polyval(x[_CHECKED], curves, False) - rise[_CHECKED])
    miss = np.maximum(miss - 2 * EPS * np.abs(y[_CHECKED]), 0.0) / (slope + 1e-305)
    allowed = np.clip(1e-4 * np.minimum(below, above)[_CHECKED], faintest / 10, _TOLERANCE)
    close = ((miss * pieces.density.T[_CHECKED] <= allowed) & (miss < 0.01)).all(axis=0)
    # A straight line is right to within the piece's mass.
    slight = (pieces.mass <= np.fmax(allowed.min(axis=0), faintest)) | (rise[-1] == 0)
    if not line.discrete:
        slight |= ~line.divisible(pieces.start, pieces.stop)
    curves[:, ~close] = 0.0
    curves[1, ~close] = np.where(x[-1] > 0, rise[-1] / x[-1], 0.0)[~close]
    curves[0] = np.maximum(rise[-1] - line.discrete, 0.0)
    return Cells(pieces.row, logit[0], y[0], curves.T), close | slight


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
    return _Pieces(row, start, stop, density, mass, before, after).take(mass > 0)
