"""The rule on one panel: 16 nodes, and the polynomial through them.

A panel is an interval of a chart's ``t``, or a run of consecutive integers. The nodes include
both ends, so that no jump hides between panels. A run of up to 16 integers is summed term by
term. A longer one is sampled at integers, and its polynomial is summed by Euler and Maclaurin's
formula, of which the integral is the limit.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from numpy.polynomial import legendre
from scipy import special

from jaxmle._numerics.arrays import Array, namespace
from jaxmle._numerics.quadrature import chart as charts
from jaxmle._numerics.quadrature.chart import Chart

NODES = 16
TOLERANCE = 1e-9  # on a panel's roughness, which overstates the error of a smooth integrand
NEGLIGIBLE = 1e-14  # the share of an integral that a tail may hold and be left out
LAST_INTEGER = 1e100
SMOOTH = 2.0**62  # a run so long that it is an interval

# Points (panels, m) -> the log-density there, and M other functions: (panels, m), (panels, m, M).
Integrand = Callable[[Array], tuple[Array, Array]]


class Rule(NamedTuple):
    """Linear maps from the values at the nodes, for a panel of length 1. Axis 0 is the panel."""

    nodes: Array  # (·, 16), as fractions of the panel
    weights: Array  # (·, 16)
    roughness: Array  # (·, 2, 16), to the two highest Legendre coefficients, which bound the error
    primitive: Array  # (·, 17, 16), to the Legendre series on [-1, 1] of the running total


def rule(lengths: Array) -> Rule:
    """The rules for runs of these many integers. Shorter runs are padded to 16."""
    length = np.clip(lengths, NODES, SMOOTH)[:, None]
    index = np.arange(NODES)
    offsets = np.clip(np.round((_lobatto() + 1) / 2 * (length - 1)), index, length - NODES + index)
    series = np.linalg.inv(legendre.legvander(2 * offsets / length - 1, NODES - 1))
    primitive = np.tensordot((2 / length) ** np.arange(NODES + 1), _summation(), 1) @ series / 2
    exact = (length == NODES)[..., None]
    weights = np.where(exact[:, 0], 1 / NODES, primitive.sum(axis=1))
    return Rule(offsets / length, weights, np.where(exact, 0.0, series[:, -2:]), primitive)


@functools.cache
def _lobatto() -> Array:
    return np.concatenate([[-1], special.roots_jacobi(NODES - 2, 1, 1)[0], [1]])


@functools.cache
def _summation() -> Array:
    """The terms of Euler and Maclaurin's formula, as maps between Legendre series."""
    identity, bernoulli = np.eye(NODES), special.bernoulli(NODES)
    terms = np.zeros((NODES + 1, NODES + 1, NODES))
    terms[0] = legendre.legint(identity)
    for order in range(1, NODES + 1):
        derivative = legendre.legder(identity, order - 1)
        terms[order, : len(derivative)] = bernoulli[order] / special.factorial(order) * derivative
    terms[:, 0] -= (-1.0) ** np.arange(NODES + 1) @ terms
    return terms


@functools.cache
def doubling_rules() -> Rule:
    """The rules for 16, 32, 64, ... integers. The last is the rule for an interval."""
    return rule(2.0 ** np.arange(4, 63))


def sample_interval(
    integrand: Integrand, chart: Chart, start: Array, length: Array, nodes: Array
) -> tuple[Array, Array]:
    """At the nodes: the log of the density in ``t`` times the length, and the other functions."""
    xp = namespace(start, chart.center)
    side = xp.where(start + length / 2 < 0, -1.0, 1.0)
    y, log_slope, log_gap = chart.place(side, start + length * nodes)
    anchors, log_anchor = chart.anchors(side)
    past = log_gap < log_anchor
    points = xp.concatenate([xp.where(past, anchors[:, :1], y), anchors], axis=1)
    at_points = integrand(points)
    at_nodes, at_anchors = zip(*((a[:, :NODES], a[:, NODES:]) for a in at_points), strict=True)

    def continued() -> tuple[Array, Array]:
        steps = xp.where(past, charts.steps_past(log_anchor, log_gap), 0.0)
        return (
            xp.where(past, charts.continue_density(at_anchors[0], steps), at_nodes[0]),
            xp.where(past[..., None], charts.continue_values(at_anchors[1], steps), at_nodes[1]),
        )

    if xp is np:
        log_density, values = continued() if past.any() else at_nodes
    else:
        log_density, values = jax.lax.cond(past.any(), continued, lambda: at_nodes)
    return _finite(log_density + log_slope + xp.log(length)), values


def sample_run(
    integrand: Integrand, chart: Chart, start: Array, length: Array, nodes: Array
) -> tuple[Array, Array]:
    """At the nodes: the log of the probability times the padded length, and the other functions."""
    xp = namespace(start, chart.center)
    padded = xp.maximum(length, NODES)
    offsets = xp.round(padded * nodes)
    y = start + offsets
    log_density, values = integrand(xp.clip(y, chart.low, chart.high))
    inside = ((offsets < length) | (length > NODES)) & (y >= chart.low) & (y <= chart.high)
    return _finite(xp.where(inside, log_density + xp.log(padded), -xp.inf)), values


def _finite(log_density: Array) -> Array:
    """NaN marks a point outside the support, and +inf a pole, which alone holds no mass."""
    xp = namespace(log_density)
    return xp.where(xp.isfinite(log_density), log_density, -xp.inf)


def weigh(density: Array, values: Array, squared: bool) -> tuple[Array, Array, Array]:
    """The values made finite; the integrands, density first; and the mass that had no value."""
    xp = namespace(density, values)
    unknown = xp.zeros_like(density)
    if xp is not np or not np.isfinite(values.sum()):
        known = xp.isfinite(values)
        values, unknown = xp.where(known, values, 0.0), xp.where(known.all(axis=2), 0.0, density)
    terms = density[..., None] * values
    # Squares alone would hide a change of sign, which is a jump in the cross products.
    terms = xp.concatenate([density[..., None], terms, *[terms * values] * squared], axis=2)
    return values, terms, unknown


def yardstick(size: Array, squared: bool) -> Array:
    """What errors are measured against, given the integrals of the absolute integrands.

    A function may be nothing but the rounding error of larger ones that cancel, hence the floor.
    """
    xp = namespace(size)
    if not squared and size.shape[1] > 1:
        floor = 1e-7 * size[:, 1:].max(axis=1, keepdims=True)
        size = xp.concatenate([size[:, :1], xp.maximum(size[:, 1:], floor)], axis=1)
    return size + 1e-300


def runs_away(size: Array, whole: Array) -> Array:
    """Whether an integrand still counts where the density is vanishing, and so must diverge.

    Farther out the density underflows, and the integral would seem to end.
    """
    share = size / (whole + 1e-300)
    return (share > 1e-9) & (share[:, :1] < 1e-110) & (size > 1e50 * size[:, :1])


def limit(chart: Chart, side: Array, discrete: bool) -> Array:
    """Where the panels on a side end, at the latest."""
    if not discrete:
        return side * chart.reach(side)
    xp = namespace(side, chart.center)
    return xp.clip(xp.where(side > 0, chart.high + 1, chart.low), -LAST_INTEGER, LAST_INTEGER)
