"""Adaptive quadrature on the host, for many densities at once.

Panels of all the densities form one flat list. Each round samples the new ones, splits those
that are rough, and adds one at each end whose tail still counts.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxmle._numerics.arrays import Array
from jaxmle._numerics.quadrature import panel
from jaxmle._numerics.quadrature.chart import Chart
from jaxmle._numerics.quadrature.panel import NODES

# Which density (panels,), and points (panels, m) -> what a ``panel.Integrand`` returns.
Integrands = Callable[[Array, Array], tuple[Array, Array]]

_NOISE_BUDGET = 30_000  # panels, up to which a function's rounding errors are averaged out
_MOST_PANELS = 60_000  # and 300 more for each density
_BULK = [-3.0, -2.2, -1.7, -1.2, -0.65, 0.0, 0.65, 1.2, 1.7, 2.2, 3.0]
_SWEPT = 1.5  # the length of each of a sweep's six panels
_BLOCK = 800  # panels sampled at a time, to stay in the cache


class Panels(NamedTuple):
    """Panels, and what was found at their nodes."""

    row: Array
    start: Array
    stop: Array
    density: Array  # (panels, 16), times the panel's length
    masses: Array  # (panels, 16), the nodes' shares of the integral
    values: Array  # (panels, 16, M)

    def take(self, index: Array) -> "Panels":
        return Panels(*(field[index] for field in self))

    def in_order(self) -> "Panels":
        return self.take(np.lexsort((self.start, self.row)))


class Integral(NamedTuple):
    """A quadrature rule for each density, and how far to trust it."""

    panels: Panels
    mass: Array  # (rows,)
    error: Array  # (rows, 1 + M), relative: of the mass, then of each function. Inf if it diverges
    unknown: Array  # (rows,), the mass on which a function was not finite


@dataclasses.dataclass(frozen=True)
class Line:
    """Densities on intervals, with panels in ``t``, or on integers, with panels in ``y``."""

    chart: Chart
    discrete: bool
    integrands: Integrands

    def edges(self, marks: Array) -> Array:
        """First panels, which cover the bulk and have an edge at each of ``marks``, in ``y``."""
        chart = self.chart
        if self.discrete:
            step = NODES * np.ceil(chart.width / 8 + 1e-9)
            bulk = np.maximum(chart.center, chart.low + step) + step * np.array([-1, 0, 1])
        else:
            bulk = np.tile(_BULK, (len(marks), 1))
        edges = np.concatenate([bulk, self.coordinate(marks)], axis=1)
        return np.sort(np.clip(edges, self.limit(-1.0), self.limit(1.0)), axis=1)

    def take(self, rows: Array) -> "Line":
        return Line(self.chart.take(rows), self.discrete, lambda i, y: self.integrands(rows[i], y))

    def scan(self, points: int) -> Array:
        """Points that are close together in the bulk, and that reach out to 1e17 widths."""
        chart, t = self.chart, np.linspace(-40, 40, points)[None]
        if self.discrete:
            return chart.center + chart.width * np.sinh(t)
        # Where an end is finite the chart is already logarithmic, and a sinh would be too fast.
        bend = (1 / (chart.center - chart.low) + 1 / (chart.high - chart.center)) * chart.width
        return chart.point(t / 40 * np.minimum(np.arcsinh(60 / bend), 40))

    def coordinate(self, y: Array) -> Array:
        return np.ceil(y) if self.discrete else self.chart.coordinate(y)

    def limit(self, side: float) -> Array:
        return panel.limit(self.chart, np.array(side), self.discrete)

    def rules(self, length: Array) -> tuple[panel.Rule, Array]:
        """The distinct rules for panels of these lengths, and which one each panel takes."""
        if not self.discrete:
            return panel.doubling_rules(), np.full(len(length), -1)
        distinct, index = np.unique(np.clip(length, NODES, panel.SMOOTH), return_inverse=True)
        return panel.rule(distinct), index

    def sample(self, row: Array, start: Array, stop: Array, nodes: Array) -> tuple[Array, Array]:
        """The density times the panel's length, and the other functions, at each panel's nodes."""
        integrand, chart = functools.partial(self.integrands, row), self.chart.take(row)
        sample = panel.sample_run if self.discrete else panel.sample_interval
        log_density, values = sample(
            integrand, chart, start[:, None], (stop - start)[:, None], nodes
        )
        return np.exp(log_density), values

    def divisible(self, start: Array, stop: Array) -> Array:
        finest = 1e-14 * np.maximum(np.abs(start), np.abs(stop))
        return stop - start > np.maximum(finest, NODES if self.discrete else 1e-15)

    def split(self, row: Array, start: Array, stop: Array, pieces: int) -> tuple[Array, ...]:
        """Each panel in ``pieces`` parts, some of which may be empty."""
        step = (stop - start) / pieces
        if self.discrete:
            step = 2 ** np.ceil(np.log2(step))
            step = np.where(stop - start > NODES, np.maximum(step, NODES), step)
        edges = np.minimum(start[:, None] + step[:, None] * np.arange(pieces + 1), stop[:, None])
        edges[:, -1] = stop
        return np.repeat(row, pieces), edges[:, :-1].ravel(), edges[:, 1:].ravel()


def integrate(
    line: Line, edges: Array, squared: bool, sides: Sequence[float] = (-1.0, 1.0)
) -> Integral:
    """Refine and extend the panels on ``sides``, to integrate the functions or their squares."""
    return _Refinement(line, edges, squared, sides).run()


def sweep(line: Line, squared: bool) -> Integral:
    """A trapezoid rule in ``t``, which is all that a smooth density with light tails needs.

    Halving the step about squares the error, so a thirtieth of the difference from the rule with
    half the nodes bounds it. It is infinite where a tail is cut short.
    """
    rows, starts = len(line.chart.center), np.arange(-3, 3) * _SWEPT
    row, start = np.repeat(np.arange(rows), len(starts)), np.tile(starts, rows)
    density, values = line.sample(
        row, start, start + _SWEPT, (np.arange(NODES)[None] + 0.5) / NODES
    )
    values, terms, unknown = panel.weigh(density, values, squared)
    terms = terms.reshape(rows, len(starts) * NODES, -1)
    difference = np.abs((-1.0) ** np.arange(terms.shape[1]) @ terms)
    terms = np.abs(terms, out=terms)
    size = np.ones(terms.shape[1]) @ terms + 1e-300
    error = difference / 30 / panel.yardstick(size, squared)
    error[terms[:, 0] + terms[:, -1] > 1e-10 * size] = np.inf
    panels = Panels(row, start, start + _SWEPT, density, density / NODES, values)
    return Integral(
        panels, size[:, 0] / NODES, error, unknown.reshape(rows, -1).sum(axis=1) / NODES
    )


def join(parts: list[Panels]) -> Panels:
    return Panels(*(np.concatenate(field) for field in zip(*parts, strict=True)))


def sum_by_row(row: Array, values: Array, rows: int) -> Array:
    """Add up ``values`` (panels, M) for each density."""
    width = values.shape[1]
    cells = (row[:, None] * width + np.arange(width)).ravel()
    return np.bincount(cells, values.ravel(), rows * width).astype(float).reshape(rows, width)


class _Pending(NamedTuple):
    row: Array
    start: Array
    stop: Array
    family: Array  # the same for the parts of one panel
    inherited: Array  # that panel's relative roughness


class _Refinement:
    """The running totals of one call to ``integrate``."""

    def __init__(self, line: Line, edges: Array, squared: bool, sides: Sequence[float]) -> None:
        self.line, self.squared, self.rows = line, squared, len(edges)
        self.frontier = {side: edges[:, -1 if side > 0 else 0].copy() for side in sides}
        row = np.repeat(np.arange(self.rows), edges.shape[1] - 1)
        self.pending = [_orphans(row, edges[:, :-1].ravel(), edges[:, 1:].ravel())]
        self.done: list[Panels] = []
        self.size: Array = 0.0  # the integral of each absolute integrand
        self.variance: Array = 0.0
        self.unknown = np.zeros(self.rows)
        self.sampled = 0
        self.rounds = 0

    def run(self) -> Integral:
        while True:
            batch = _Pending(*(np.concatenate(field) for field in zip(*self.pending, strict=True)))
            batch = _Pending(*(field[batch.stop > batch.start] for field in batch))
            if self.done and not len(batch.row):
                break
            self.pending = []
            self._round(batch)
        panels = join(self.done)
        mass = np.bincount(panels.row, panels.masses.sum(axis=1), self.rows)
        error = np.sqrt(self.variance)
        return Integral(panels, mass, np.where(np.isnan(error), np.inf, error), self.unknown)

    def _round(self, batch: _Pending) -> None:
        row, start, stop = batch[:3]
        blocks = [slice(i, i + _BLOCK) for i in range(0, max(len(row), 1), _BLOCK)]
        panels, measures = zip(
            *(self._measure(row[b], start[b], stop[b]) for b in blocks), strict=True
        )
        size, rough, first, last, unknown = (np.concatenate(m) for m in zip(*measures, strict=True))
        whole = (self.size + sum_by_row(row, size, self.rows))[row] + 1e-300
        error = rough / panel.yardstick(whole, self.squared)
        self.sampled, self.rounds = self.sampled + len(row), self.rounds + 1

        keep = ~self._split(batch, error, (rough / (size + 1e-300)).max(axis=1))
        error[panel.runs_away(size, whole)] = np.inf
        self.done += [part.take(keep[block]) for part, block in zip(panels, blocks, strict=True)]
        self.size = self.size + sum_by_row(row[keep], size[keep], self.rows)
        self.variance = self.variance + sum_by_row(row[keep], error[keep] ** 2, self.rows)
        self.unknown += np.bincount(row[keep], unknown[keep], self.rows)
        for side in self.frontier:
            edge, height = (stop, last) if side > 0 else (start, first)
            self._extend(side, batch, edge, height / whole)

    def _measure(self, row: Array, start: Array, stop: Array) -> tuple[Panels, tuple[Array, ...]]:
        """Panels; each integrand's size, roughness and two end values; the mass of unknowns."""
        rules, which = self.line.rules(stop - start)
        density, values = self.line.sample(row, start, stop, rules.nodes[which])
        values, terms, unknown = panel.weigh(density, values, self.squared)
        weights = rules.weights[which]
        rough = np.abs(rules.roughness[which] @ terms).sum(axis=1)
        terms = np.abs(terms, out=terms)
        size, unknown = (np.abs(weights)[:, None] @ terms)[:, 0], (weights * unknown).sum(axis=1)
        measures = size, rough, terms[:, 0].copy(), terms[:, -1].copy(), unknown
        return Panels(row, start, stop, density, density * weights, values), measures

    def _split(self, batch: _Pending, error: Array, relative: Array) -> Array:
        row, start, stop, family, inherited = batch
        rough = (error.max(axis=1) > panel.TOLERANCE) & self.line.divisible(start, stop)
        # A kink is in one part of a panel. Rounding error is in all, as strong as in the whole.
        smoothest = np.full(family.max(initial=0) + 1, np.inf)
        np.minimum.at(smoothest, family, relative)
        noise = (inherited < 1e-3) & (smoothest[family] > inherited / 30)
        if self.sampled > _NOISE_BUDGET:
            rough &= ~noise
        if self.sampled > _MOST_PANELS + 300 * self.rows:
            rough[:] = False
        pieces = 2 if self.rounds < 3 else 4
        row, start, stop = self.line.split(row[rough], start[rough], stop[rough], pieces)
        families = np.repeat(1 + np.arange(rough.sum()), pieces)
        self.pending.append(
            _Pending(row, start, stop, families, np.repeat(relative[rough], pieces))
        )
        return rough

    def _extend(self, side: float, batch: _Pending, edge: Array, height: Array) -> None:
        """Add a panel beyond each outermost one whose integrands have not died away."""
        line, frontier = self.line, self.frontier[side]
        origin = line.chart.center[batch.row, 0] if line.discrete else 0.0
        distance = np.abs(edge - origin)
        tail = height * (np.maximum(distance, 1) / (batch.stop - batch.start))[:, None]
        alive = (edge == frontier[batch.row]) & (tail.max(axis=1) > panel.NEGLIGIBLE)
        row, edge, distance, tail = batch.row[alive], edge[alive], distance[alive], tail[alive]
        limit = line.limit(side)[row, 0]
        step = (
            2 ** np.floor(np.log2(np.maximum(distance, NODES))) if line.discrete else distance / 3
        )
        farther = side * np.minimum(side * edge + step, side * limit)
        cut_short = (edge == limit) & ((np.abs(limit) == panel.LAST_INTEGER) | (not line.discrete))
        self.variance[row[cut_short]] += np.where(tail[cut_short] > 1e-9, np.inf, 0.0)
        frontier[row] = farther
        self.pending.append(_orphans(row, np.minimum(edge, farther), np.maximum(edge, farther)))


def _orphans(row: Array, start: Array, stop: Array) -> _Pending:
    return _Pending(row, start, stop, np.zeros(len(row), int), np.full(len(row), np.inf))
