"""Mass that floats cannot hold: too close to an end or a pole, or too far out in a tail.

Near such a place the mass within a distance d is nearly a power, c d^k. So two values of the
density give the mass beyond the last float, with no quadrature.
Arrays have a row for each density.
"""

from typing import NamedTuple

import numpy as np

from jaxmle._numerics.arrays import EPS, Array, namespace
from jaxmle._numerics.quadrature.chart import nudged
from jaxmle._numerics.quadrature.locate import LogDensity
from jaxmle._spec.errors import InputError

FARTHEST = 1e100  # to which a tail is integrated
_NEAR = 2.0**10  # floats from a place, where a formula's own rounding of the distance is slight
_NEAREST = 1e-150  # whose square does not underflow
_APART = 64.0  # the ratio of the two distances
_LEAST_POWER = 1e-4  # a smaller one is the rounding of 0, or of a mass that diverges
_MOST_SHARE = 0.01
_MOST_SHIFT = 0.1  # standard errors, which take 0.1 points from the coverage of a 95% interval
_MOST_POOLED_SHIFT = 0.5  # Monte Carlo errors of a mean over the samples


class Crowded(InputError):
    """A real share of the response's mass lies where floats cannot tell its values apart."""


class Crowd(NamedTuple):
    """Some places, and the mass that is lost at each. Both are (rows, places)."""

    place: Array
    mass: Array

    def refusal(self, row: int, where: str) -> Crowded:
        """The error that names the worst place of one row."""
        place = self.place[row, self.mass[row].argmax()]
        share = f"About {100 * min(self.mass[row].max(), 1):.2g}% of the response's mass"
        if abs(place) >= FARTHEST:
            return Crowded(
                f"{share} lies beyond {place:g}{where}: the tail is too heavy for floats. Write "
                "the model for the logarithm of the response, or use less extreme parameters."
            )
        return Crowded(
            f"{share} lies closer to {place:.7g} than floats can tell{where}, so draws would pile "
            "up there and bias whatever is computed from them. Write the model for the logarithm "
            f"of the response's distance from {place:.7g}, or use less extreme parameters."
        )


def at_ends(log_density: LogDensity, low: Array, high: Array) -> Crowd:
    """The mass between each finite end and the nearest float that a draw can take."""
    xp, sides = namespace(low, high), np.array([[1.0, -1.0]])
    ends = xp.concatenate([low, high], axis=1)
    places = xp.where(xp.isfinite(ends), ends, 0.0)
    mass = _within(log_density, places, sides, abs(nudged(places, sides) - places))
    return Crowd(ends, xp.where(xp.isfinite(ends), mass, 0.0))


def at_pole(log_density: LogDensity, pole: Array, width: Array) -> Crowd:
    """The mass around a point inside the support that panels across ``width`` cannot resolve."""
    gap = 4 * EPS * np.maximum(abs(pole), width)
    mass = _within(log_density, np.hstack([pole, pole]), np.array([[1.0, -1.0]]), gap)
    return Crowd(np.where(abs(pole) < _NEAR * gap, 0.0, pole), mass.sum(axis=1, keepdims=True))


def in_tails(log_density: LogDensity, low: Array, high: Array) -> Crowd:
    """The mass beyond `FARTHEST` in each open tail; 0 if it is infinite, another fault."""
    far = np.tile([-FARTHEST, FARTHEST], (len(low), 1))
    outer, inner = np.split(log_density(np.hstack([far, far / _APART])), 2, axis=1)
    power = (inner - outer) / np.log(_APART) - 1
    proper = np.isinf(np.hstack([low, high])) & (power > _LEAST_POWER)
    return Crowd(far, np.where(proper, np.nan_to_num(np.exp(outer) * FARTHEST / power), 0.0))


def spoils_draws(shares: Array, counts: Array, pooled: int = 1) -> Array:
    """Whether clipping these shares, of rows that occur ``counts`` times, would show.

    A clipped draw's score is off by about its standard deviation. So an estimate moves by at most
    sqrt(sum of squared shares) standard errors, and a mean of ``pooled`` by no less.
    """
    limit = min(_MOST_SHIFT, _MOST_POOLED_SHIFT / pooled**0.5)
    return (counts @ shares**2 > limit**2) | (counts @ shares > _MOST_SHARE * counts.sum())


def _within(log_density: LogDensity, places: Array, sides: Array, gap: Array) -> Array:
    """The mass within ``gap`` of each place, on one side of it."""
    xp = namespace(places)
    near = xp.maximum(_NEAR * gap, _NEAREST)
    points = xp.concatenate([places + sides * near, places + sides * near * _APART], axis=1)
    inner, outer = xp.split(log_density(points), 2, axis=1)
    power = xp.maximum(1 + (outer - inner) / np.log(_APART), _LEAST_POWER)
    mass = xp.exp(inner + xp.log(near / power) + power * xp.log(gap / near))
    return xp.where(xp.isfinite(inner + outer), mass, 0.0)
