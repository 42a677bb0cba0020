"""Put a maximum exactly on its edges, and find the entries that those leave no room to move."""

from collections.abc import Callable

import numpy as np

from jaxmle._numerics.arrays import EPS, irregular_signs

FAR = 700.0
"""A logarithm or logit this large is at the end of its range, and its exponential is finite."""

ToTheta = Callable[[np.ndarray], np.ndarray]


def far_end(u: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """The point with coordinates exactly at the ends given by the signs of ``sides``."""
    return np.where(sides != 0, 2 * FAR * np.sign(sides), u)


def onto_edges(
    to_theta: ToTheta, u: np.ndarray, free: np.ndarray, sides: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``theta`` at the `far_end`, and the entries that are forced there.

    An entry is forced if only leaving an edge can change it, as for the last share of a simplex,
    or the covariances of a variance of zero. The arrays may have leading axes.
    """
    edge, stir = far_end(u, sides), irregular_signs(u.shape[-1]) * free
    stir = stir * np.maximum(1, abs(u) * np.sqrt(EPS))
    theta = to_theta(edge)
    along, away = (
        _differ(to_theta(other), theta)
        for other in (edge + stir, np.where(sides != 0, 0, u) + stir)
    )
    return theta, away & ~along


def is_idle(to_theta: ToTheta, edge: np.ndarray, axis: np.ndarray) -> bool:
    """Whether a coordinate moves no entry, as a partial correlation of a singular matrix."""
    return not _differ(*(to_theta(np.where(axis > 0, place, edge)) for place in (-1, 1))).any()


def _differ(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return ~(abs(one - other) <= 4 * EPS * abs(other))
