"""Recognise a likelihood that grows without limit: the ascent ends only where float64 does."""

import numpy as np

from jaxmle._estimation.diagnosis.terrain import Spot


def unbounded(spot: Spot) -> np.ndarray:
    """The coordinates that carry the log-likelihood to infinity; none if it is bounded."""
    resolution = np.spacing(abs(spot.u))
    close = spot.free & (spot.width < 1e4 * resolution)
    poles = np.array([near and _is_pole(spot, i) for i, near in enumerate(close)])
    if poles.any():
        return poles
    overflowing = _overflowing(spot)
    if overflowing.any():
        return overflowing
    # A scale has shrunk until single rows resolve the last bits of some other parameter.
    collapsed = spot.bent & (spot.spread * np.sqrt(spot.terrain.rows) < 16 * resolution)
    collapsed |= spot.bend > 1e100
    runaway = _runaway(spot)
    if runaway.any() and (collapsed.any() or spot.noise > 0.1 + 1e-11 * abs(spot.value)):
        return runaway
    if (spot.bend > 1e100).any() or not runaway.any():
        return spot.bend > 1e100
    return lost_on_the_way_up(spot, stalled=spot.noise > 1e-4 and not spot.stationary)


def lost_on_the_way_up(spot: Spot, *, stalled: bool) -> np.ndarray:
    """Logarithms along which the value rose steadily, until rounding stalled or froze it."""
    suspects = _runaway(spot) & spot.terrain.logarithmic
    back = np.sign(spot.terrain.plan.start - spot.u) * suspects
    for move in (*np.diag(back)[suspects], back) if suspects.any() else ():
        frozen = spot.drop(move / 1000) == 0
        near, far = np.diff([spot.drop(length * move) for length in (5, 8, 11)])
        if (stalled or frozen) and near > 0.3 and 0.8 < far / near < 1.25:
            return move != 0
    return suspects & False


def _is_pole(spot: Spot, i: int) -> bool:
    """Whether the value falls by the same amount for each factor in the distance from here."""
    lengths = np.spacing(abs(spot.u[i])) * np.array([1e4, 1e6, 1e8])
    for side in (1, -1):
        near, far = np.diff([spot.drop(side * length * spot.axis(i)) for length in lengths])
        if near > 1e-3 and 0 < far < 2 * near:
            return True
    return False


def _overflowing(spot: Spot) -> np.ndarray:
    """Coordinates that are still being pushed outwards at sizes where their powers overflow."""
    travel = spot.u - spot.terrain.plan.start
    pushed = spot.free & ~(spot.summit.gradient * spot.extent * np.sign(travel) < 1e-3)
    # A user's own logarithm, as in exp(log_sigma), shows by the curvature that it gives the others.
    exponent = spot.terrain.logarithmic | (spot.bend > 1e70).any()
    far = exponent & (abs(travel) > 50) & (abs(spot.u) > 100)
    return pushed & (far | (abs(travel) > 1e100)) & (not spot.stationary)


def _runaway(spot: Spot) -> np.ndarray:
    """Coordinates that have changed by many orders of magnitude, and most of all."""
    start = spot.terrain.plan.start
    orders = np.where(spot.terrain.logarithmic, spot.u - start, np.log(abs(spot.u / start)))
    orders = np.where(spot.free & np.isfinite(orders), abs(orders), 0)
    return orders > max(15, orders.max() / 3)
