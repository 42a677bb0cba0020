"""Recognise a maximum on an edge that the search reached before the likelihood levelled off.

A rise like a root of the distance to the edge is still going on where float64 can no longer tell
the two apart: at the *rim*. Derivatives there are rounding noise, so the profile is followed out
to it from inside.
"""

from typing import NamedTuple

import numpy as np

from jaxmle._estimation.diagnosis.edges import FAR, far_end
from jaxmle._estimation.diagnosis.survey import Survey
from jaxmle._estimation.diagnosis.terrain import Spot
from jaxmle._estimation.estimate import Finding
from jaxmle._numerics.arrays import EPS

_INSIDE = 7.0  # a logit this large is a thousandth from its edge, and has lost few digits
_PACE = 1.3  # the ratio of one logit on the way out to the last
_RIM = 16 * EPS  # as a share of the edge's own value
_UNDERFLOW = 1e-280  # the rim of an edge at zero
_TIE = 1e-6
_LEVELLED = 1e-3  # an unbounded likelihood gains far more than this on the last stage
_SLOWING = 0.95  # the ratio of slopes on two stages, for the 100th root of the distance
_STEPS = 200


class Rim(NamedTuple):
    """A point on some edges, and the findings there; or a better point, with none."""

    u: np.ndarray
    found: Survey


def at_rim(spot: Spot, nearness: float) -> Rim | None:
    """Judge the coordinates that are within ``nearness`` of an edge, as a share of its value."""
    near = spot.free & spot.terrain.logarithmic & (abs(spot.u) > _INSIDE)
    for i in np.flatnonzero(near).tolist():
        near[i] = _is_near(spot, i, spot.u[i], nearness)
    u, found = spot.u.copy(), Survey.blank(len(near))
    for i in np.flatnonzero(near).tolist():
        u[i] = _stages(spot, i)[-1]
    for i in np.flatnonzero(near).tolist():
        path = _follow(spot, i, u, spot.free & ~near)
        heights = np.array([stage.value for stage in path])
        if not np.isfinite(heights).all() or len(path) < 4:
            continue
        if heights.max() > max(heights[-1], spot.value) + _TIE:
            return Rim(path[heights.argmax()].u, Survey.blank(len(near)))
        edge = far_end(path[-1].u, spot.axis(i) * u)
        beyond = spot.terrain.height(edge) - heights[-1]
        if _nears_a_limit(heights) and (beyond > -_TIE or heights[-1] - heights[-2] < _LEVELLED):
            u = edge if beyond > _LEVELLED else path[-1].u
            # The edge may build a wall for others, whose curvature then grows without limit.
            found.findings[path[-1].bend > 2 * path[-2].bend] = Finding.KINK
            found.findings[i], found.drift[i] = Finding.EDGE, np.sign(u[i])
    found.pins = found.findings > 0
    as_high = found.pins.any() and spot.terrain.height(u) > spot.value - _LEVELLED
    return Rim(u, found) if as_high else None


def _nears_a_limit(heights: np.ndarray) -> bool:
    """Whether the profile rises ever more slowly. An unbounded one is straight in the logit.

    Rounding can bend the last stage, and give a singular point a value, so that one is not judged.
    """
    gains = np.diff(heights)
    slows = gains[-2] < _SLOWING * _PACE * gains[-3] + _TIE
    return bool(slows and (gains > -_TIE).all() and gains.sum() > _TIE)


def _is_near(spot: Spot, i: int, place: float, nearness: float) -> bool:
    here, edge = (
        spot.terrain.theta(np.where(spot.axis(i) > 0, x, spot.u))
        for x in (place, 2 * FAR * np.sign(place))
    )
    close = abs(here - edge) <= nearness * abs(edge) + _UNDERFLOW
    return bool(np.isfinite(edge).all() and close.all())


def _stages(spot: Spot, i: int) -> np.ndarray:
    """Values of coordinate ``i``, from well inside to the rim."""
    inside, outside = _INSIDE * np.sign(spot.u[i]), FAR * np.sign(spot.u[i])
    while abs(outside - inside) > 0.5:
        middle = (inside + outside) / 2
        near = _is_near(spot, i, middle, _RIM)
        inside, outside = (inside, middle) if near else (middle, outside)
    count = int(np.log(abs(inside) / _INSIDE) / np.log(_PACE)) + 1
    return inside / _PACE ** np.arange(count)[::-1]


def _follow(spot: Spot, i: int, u: np.ndarray, free: np.ndarray) -> list[Spot]:
    """The maximum over the ``free`` coordinates at each stage, each from the last."""
    path = []
    for stage in _stages(spot, i):
        summit = spot.terrain.climb(np.where(spot.axis(i) > 0, stage, u), free, _STEPS)
        path.append(Spot(spot.terrain, summit, free))
        u = summit.u
    return path
