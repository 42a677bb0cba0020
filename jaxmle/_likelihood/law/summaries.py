"""Each row's mean, tail probabilities and quantiles."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxmle._likelihood.law.response import off_atoms
from jaxmle._likelihood.law.survey import ERROR_TOLERANCE, Patch, Survey
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.quadrature import adaptive, table
from jaxmle._spec.errors import InputError


class Summary(NamedTuple):
    """A value by row, and its gradient, which is NaN where the score does not give it."""

    value: Array
    gradient: Array


def with_gradient(summarise: Callable[[Survey, Patch], Summary], survey: Survey) -> Summary:
    """A summary of every row. Where the score fails, the gradient is by central differences."""
    value, gradient = _gather(summarise, survey)
    if not np.isfinite(gradient).all():

        def at(theta: Array) -> Array:
            return _gather(summarise, dataclasses.replace(survey, theta=theta)).value

        slopes = [_difference(at, survey.theta, value, k) for k in range(len(survey.theta))]
        gradient = np.where(np.isfinite(gradient), gradient, np.stack(slopes, axis=1))
    return Summary(value, gradient)


def mean(survey: Survey, patch: Patch) -> Summary:
    """From a survey of y, the score, and their product."""
    if patch.integral.error[:, 1].max() > ERROR_TOLERANCE:
        raise InputError("The response has no mean: its tail is too heavy. Ask for a quantile.")
    expected = patch.expectations()
    score, product = np.split(expected[:, 1:], 2, axis=1)
    gradient = product - expected[:, :1] * score
    return Summary(expected[:, 0], np.where(_regular(survey, patch), gradient, np.nan))


def quantile(q: float, survey: Survey, patch: Patch) -> Summary:
    """From a survey of the score."""
    atoms = patch.extent.atoms
    below = np.zeros(atoms.shape)
    for index in range(atoms.shape[1]):
        below[:, index] = tail(patch, atoms[:, index], -1.0)[:, 0]
    masses = patch.atom_masses / patch.mass[:, None]
    reached = below + masses >= q * (1 - 1e-12)
    value = np.where(reached & (masses > 0), atoms, np.inf).min(axis=1, initial=np.inf)
    gradient = np.zeros((len(value), len(survey.theta)))
    if patch.line:
        between = ~(reached & (below <= q) & (masses > 0)).any(axis=1)
        lower, upper = q - (masses * ~reached).sum(axis=1), 1 - q - (masses * reached).sum(axis=1)
        inside = _range_quantile(q, survey, patch, np.log(np.where(between, lower / upper, 1.0)))
        value = np.where(between, inside.value, value)
        gradient = np.where(between[:, None], inside.gradient, gradient)
    return Summary(
        value, np.where(_regular(survey, patch) | survey.kind.discrete, gradient, np.nan)
    )


def tail(patch: Patch, y: Array, side: float) -> Array:
    """The probability strictly beyond ``y`` on a side, and E[f] over that tail: (rows, 1 + M)."""
    masses = patch.atom_masses * (side * (patch.extent.atoms - y[:, None]) > 0)
    groups = [(np.arange(len(y)), masses, patch.atom_values)]
    if patch.line:
        panels = adaptive.integrate_tail(patch.line, patch.integral.panels, y, side)
        groups.append((panels.row, panels.masses, panels.values))
    total = 0.0
    for row, masses, values in groups:
        sums = np.column_stack([masses.sum(axis=1), np.einsum("pm,pmk->pk", masses, values)])
        total += adaptive.sum_by_row(row, sums, len(y))
    return total / patch.mass[:, None]


def probability_at(survey: Survey, patch: Patch, y: Array) -> Array:
    """P(Y = y)."""
    low, high, atoms = patch.extent
    mass = (patch.atom_masses * (atoms == y[:, None])).sum(axis=1)
    if survey.kind.discrete:
        member = (y == np.round(y)) & (y >= low[:, 0]) & (y <= high[:, 0])
        log_mass = survey.evaluate(None, patch.rows, y[:, None])[0][:, 0]
        mass = np.where(member, np.nan_to_num(np.exp(log_mass)), 0.0)
    return mass / patch.mass


def _range_quantile(q: float, survey: Survey, patch: Patch, logit: Array) -> Summary:
    """The point of the range at which its own distribution function has this logit."""
    assert patch.line is not None
    rows, discrete = np.arange(len(logit)), survey.kind.discrete
    faintest = min(1e-13, 1e-3 * min(q, 1 - q))
    panels = adaptive.reach_out(patch.line, patch.integral.panels, faintest)
    cells = table.assemble(len(rows), list(table.tabulate(patch.line, panels, faintest, logit)))
    y = table.look_up(cells, rows, logit - 1e-11 * discrete)
    if discrete:
        return Summary(np.floor(y), np.zeros((len(y), 1)))
    side, wanted = (-1.0, q) if q <= 0.5 else (1.0, 1 - q)
    beyond = tail(patch, y, side)
    at_y = survey.evaluate(None, patch.rows, off_atoms(y[:, None], patch.extent.atoms))[0]
    slopes = side * (beyond - wanted * np.eye(1, beyond.shape[1])) / np.exp(at_y)
    # One Newton step, unless the quantile is in a gap, where the density says nothing.
    chart = patch.line.chart
    moved = np.abs(chart.coordinate((y + slopes[:, 0])[:, None]) - chart.coordinate(y[:, None]))
    return Summary(np.where(moved[:, 0] < 1e-3, y + slopes[:, 0], y), slopes[:, 1:])


def _regular(survey: Survey, patch: Patch) -> Array:
    """Whether the score tells how the mass moves, as it does unless an end or a jump may move."""
    panels, _, error, unknown = patch.integral
    regular = (error.max(axis=1) < ERROR_TOLERANCE) & (unknown < 1e-9) & (not survey.response.moves)
    if patch.line and survey.kind.continuous:
        chart, extent = patch.line.chart, patch.extent
        regular &= ((chart.low == extent.low) & (chart.high == extent.high))[:, 0]
        jump = np.ptp(panels.density, axis=1) > 1e-4 * panels.density.max(axis=1)
        regular[panels.row[jump & (panels.stop - panels.start < 1e-6)]] = False
    return regular[:, None]


def _gather(summarise: Callable[[Survey, Patch], Summary], survey: Survey) -> Summary:
    value, gradient = np.empty(survey.size), np.empty((survey.size, len(survey.theta)))
    for patch in survey.patches(sweep=summarise is mean):
        value[patch.rows], gradient[patch.rows] = summarise(survey, patch)
    return Summary(value, gradient)


def _difference(at: Callable[[Array], Array], theta: Array, value: Array, k: int) -> Array:
    """A central difference, with the longest step over which the value is close to straight.

    The parameter's scale is unknown, and it may be tied to others, as on a simplex.
    """
    for size in 1e-4 * max(abs(theta[k]), 1.0) * 30.0 ** -np.arange(8):
        step = size * np.eye(1, len(theta), k)[0]
        try:
            up, down = at(theta + step) - value, at(theta - step) - value
        except InputError:
            continue
        if np.abs(up + down).max() <= 3e-4 * np.abs(up - down).max() + 1e-12 * np.abs(value).max():
            return (up - down) / (2 * size)
    return np.full(len(value), np.nan)
