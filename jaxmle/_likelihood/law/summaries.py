"""Each row's mean, tail probabilities and quantiles."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxmle._likelihood.law.response import off_atoms
from jaxmle._likelihood.law.survey import ERROR_TOLERANCE, Patch, Survey
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.quadrature import table, tails
from jaxmle._numerics.quadrature.adaptive import sum_by_row
from jaxmle._spec.errors import InputError

_CASES = 2048  # responses whose tails are found at a time
_NOISE = 1e-8  # relative


class Summary(NamedTuple):
    """A value by row, and its gradient, which is NaN where the score does not give it."""

    value: Array
    gradient: Array
    jumps: Array  # the value has a probability of its own, and so does not move smoothly


Summarise = Callable[[Survey, Patch], Summary]


def gather(summarise: Summarise, survey: Survey) -> Summary:
    """A summary of every row."""
    parts = [(p.rows, *summarise(survey, p)) for p in survey.patches(sweep=summarise is mean)]
    rows, *fields = (np.concatenate(field) for field in zip(*parts, strict=True))
    order = np.argsort(rows)
    return Summary(*(field[order] for field in fields))


def mean(survey: Survey, patch: Patch) -> Summary:
    """From a survey of y, the score, and their product."""
    if patch.integral.error[:, 1].max() > ERROR_TOLERANCE:
        raise InputError("The response has no mean: its tail is too heavy. Ask for a quantile.")
    expected = patch.expectations()
    score, product = np.split(expected[:, 1:], 2, axis=1)
    gradient = _denoised(patch, product - expected[:, :1] * score, expected[:, :1])
    gradient = np.where(_regular(survey, patch), gradient, np.nan)
    return Summary(expected[:, 0], gradient, np.zeros(len(expected), bool))


def quantile(q: float, survey: Survey, patch: Patch) -> Summary:
    """From a survey of the score."""
    atoms = patch.extent.atoms
    rows, below = np.arange(len(atoms)), np.zeros(atoms.shape)
    for index in range(atoms.shape[1]):
        below[:, index] = _tail_sums(patch, rows, atoms[:, index], -1.0)[:, 0]
    masses = patch.atom_masses / patch.mass[:, None]
    reached = below + masses >= q * (1 - 1e-12)
    value = np.where(reached & (masses > 0), atoms, np.inf).min(axis=1, initial=np.inf)
    gradient, jumps = np.zeros((len(value), survey.width)), np.ones(len(value), bool)
    if patch.line:
        between = ~(reached & (below <= q) & (masses > 0)).any(axis=1)
        lower, upper = q - (masses * ~reached).sum(axis=1), 1 - q - (masses * reached).sum(axis=1)
        logit = np.log(np.where(between, lower / upper, 1.0))
        inside = _range_quantile(q, patch, logit)
        if survey.kind.continuous:
            inside, gradient = _polished(q, survey, patch, inside)
            jumps = ~between
        value = np.where(between, inside, value)
    return Summary(value, np.where(_regular(survey, patch), gradient, np.nan), jumps)


def log_tails(survey: Survey, index: Array, y: Array) -> Array:
    """The logs of P(Y < y), P(Y = y) and P(Y > y), where each ``y`` is of the row ``index``."""
    found, place = np.empty((3, len(y))), np.empty(survey.size, int)
    for patch in survey.patches():
        place[:] = -1
        place[patch.rows] = np.arange(len(patch.rows))
        cases = np.flatnonzero(place[index] >= 0)
        for part in np.array_split(cases, len(cases) // _CASES + 1):
            row = place[index[part]]
            found[0, part] = _log_tail(patch, row, y[part], -1.0)
            found[1, part] = _log_probability(survey, patch, row, y[part])
            found[2, part] = _log_tail(patch, row, y[part], 1.0)
            found[:, part] -= np.log(patch.mass[row])
    return found


def _tail_parts(patch: Patch, row: Array, y: Array, side: float) -> Iterator[tails.Tail]:
    """The atoms, and the part of the range, that lie strictly beyond ``y`` on a side."""
    masses = patch.atom_masses[row] * (side * (patch.extent.atoms[row] - y[:, None]) > 0)
    yield tails.Tail(np.zeros(len(y)), tails.integrals(masses, patch.atom_values[row]))
    if patch.line:
        yield tails.beyond(patch.line, patch.integral.panels, row, y, side)


def _log_tail(patch: Patch, row: Array, y: Array, side: float) -> Array:
    parts = _tail_parts(patch, row, y, side)
    return np.logaddexp.reduce([unit + np.log(sums[:, 0].clip(0)) for unit, sums in parts])


def _tail_sums(patch: Patch, row: Array, y: Array, side: float) -> Array:
    """The probability of a tail, and E[f] over it: (rows, 1 + M)."""
    parts = _tail_parts(patch, row, y, side)
    return sum(np.exp(unit)[:, None] * sums for unit, sums in parts) / patch.mass[row, None]


def _log_probability(survey: Survey, patch: Patch, row: Array, y: Array) -> Array:
    low, high, atoms = (field[row] for field in patch.extent)
    y = y[:, None]
    member = (atoms == y).any(axis=1, keepdims=True)
    if survey.kind.discrete:
        member = (y == np.round(y)) & (y >= low) & (y <= high)
    if not member.any():
        return np.full(len(y), -np.inf)
    log_mass = survey.evaluate(None, patch.rows[row], y)[0]
    return np.where(member & ~np.isnan(log_mass), log_mass, -np.inf)[:, 0]


def _denoised(patch: Patch, gradient: Array, mean: Array) -> Array:
    """Exact zeros for the entries that a mean does not depend on, as a normal's scale."""
    size = np.zeros(gradient.shape)
    for row, masses, values in patch.nodes():
        spread = np.abs(masses * (values[..., 0] - mean[row]))
        sums = tails.integrals(spread, np.abs(values[..., 1 : 1 + size.shape[1]]))
        size += sum_by_row(row, sums[:, 1:], len(size))
    return np.where(np.abs(gradient) < _NOISE * size, 0.0, gradient)


def _range_quantile(q: float, patch: Patch, logit: Array) -> Array:
    """The point of the range at which its own distribution function has this logit."""
    line, rows = patch.line, np.arange(len(logit))
    assert line is not None
    faintest = min(table.FAINTEST, 1e-3 * min(q, 1 - q))
    panels = tails.reach_out(line, patch.integral.panels, faintest)
    cells = table.assemble(len(rows), list(table.tabulate(line, panels, faintest, logit)))
    y = table.look_up(cells, rows, logit - 1e-11 * line.discrete)
    return np.floor(y) if line.discrete else y


def _polished(q: float, survey: Survey, patch: Patch, y: Array) -> tuple[Array, Array]:
    """A continuous quantile to its last digits, and its gradient."""
    assert patch.line is not None
    rows = np.arange(len(y))
    side, wanted = (-1.0, q) if q <= 0.5 else (1.0, 1 - q)
    beyond = _tail_sums(patch, rows, y, side)
    at_y = survey.evaluate(None, patch.rows, off_atoms(y[:, None], patch.extent.atoms))[0]
    slopes = side * (beyond - wanted * np.eye(1, beyond.shape[1])) / np.exp(at_y)
    # One Newton step, unless the quantile is in a gap, where the density says nothing.
    chart = patch.line.chart
    moved = np.abs(chart.coordinate((y + slopes[:, 0])[:, None]) - chart.coordinate(y[:, None]))
    return np.where(moved[:, 0] < 1e-3, y + slopes[:, 0], y), slopes[:, 1:]


def _regular(survey: Survey, patch: Patch) -> Array:
    """Whether the score tells how the mass moves, as it does unless an end or a jump may move."""
    panels, _, error, unknown = patch.integral
    regular = (error.max(axis=1) < ERROR_TOLERANCE) & (unknown < 1e-9) & (not survey.response.moves)
    if patch.line and survey.kind.continuous:
        chart, extent = patch.line.chart, patch.extent
        regular &= ((chart.low == extent.low) & (chart.high == extent.high))[:, 0]
        rise = np.ptp(panels.density, axis=1)
        abrupt = np.abs(np.diff(panels.density)).max(axis=1) > 0.9 * rise
        jump = abrupt & (rise > 1e-4 * panels.density.max(axis=1))
        regular[panels.row[jump & (panels.stop - panels.start < 1e-6)]] = False
    return regular[:, None]


def difference(summarise: Summarise, survey: Survey, value: Array, k: int) -> Array:
    """The slope in entry ``k``, over the longest step in which ``value`` is close to straight.

    The parameter's scale is unknown, and it may be tied to others, as on a simplex.
    """
    theta = survey.theta

    def at(theta: Array) -> Array:
        return gather(summarise, dataclasses.replace(survey, theta=theta)).value

    for size in 1e-4 * max(abs(theta[k]), 1.0) * 30.0 ** -np.arange(8):
        step = size * np.eye(1, len(theta), k)[0]
        try:
            up, down = at(theta + step) - value, at(theta - step) - value
        except InputError:
            continue
        if np.abs(up + down).max() <= 3e-4 * np.abs(up - down).max() + 1e-12 * np.abs(value).max():
            return np.where(np.abs(up - down) > 1e-14 * np.abs(value), up - down, 0.0) / (2 * size)
    return np.full(len(value), np.nan)
