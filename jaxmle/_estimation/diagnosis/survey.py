"""At a stationary point, find the coordinates that run off, are flat, or have no curvature."""

from dataclasses import dataclass

import numpy as np

from jaxmle._estimation.diagnosis.edges import far_end
from jaxmle._estimation.diagnosis.terrain import Spot
from jaxmle._estimation.diagnosis.walk import PLAIN_FALL, SLIGHT_FALL, Course, Walk
from jaxmle._estimation.estimate import Finding

_GRADUAL = 0.3  # on the log scale: the end of a ridge falls within far less than this


@dataclass
class Survey:
    """Findings by search coordinate, or else a better point."""

    findings: np.ndarray
    drift: np.ndarray  # the move in search coordinates that shows each finding
    pins: np.ndarray  # holding these coordinates leaves the rest to a regular search
    better: np.ndarray | None = None

    @classmethod
    def blank(cls, size: int) -> "Survey":
        return cls(np.zeros(size, int), np.zeros(size), np.zeros(size, bool))

    def add(self, found: "Survey") -> None:
        """Take in later findings."""
        self.findings = np.where(found.findings > 0, found.findings, self.findings)
        self.drift = np.where(found.drift != 0, found.drift, self.drift)
        self.pins = self.pins | found.pins


def survey(spot: Spot) -> Survey:
    """Walk the profile of each coordinate along which the quadratic model fails."""
    result = Survey.blank(len(spot.u))
    suspects = np.array([free and not _is_quadratic(spot, i) for i, free in enumerate(spot.free)])
    if _follow_ray(spot, suspects & spot.bent & ~spot.terrain.logarithmic, result):
        return result
    for i in np.flatnonzero(suspects).tolist():
        # A logit that moved with a flat coordinate may only have slid further along its own tail.
        slid = result.findings[i] == Finding.FLAT and spot.terrain.logarithmic[i]
        slid = slid and _is_spent(spot, i, np.sign(spot.u[i]))
        if (slid or not result.findings[i]) and result.better is None:
            _follow_profile(spot, i, result)
    if result.pins.any():
        # A coordinate may look odd only because another is flat; the next survey will tell.
        result.findings[result.findings == Finding.PLATEAU] = Finding.NONE
    else:
        result.pins = result.findings == Finding.PLATEAU
    return result


def _is_quadratic(spot: Spot, i: int) -> bool:
    return spot.bent[i] and spot.is_quadratic(spot.following(i))


def _follow_ray(spot: Spot, suspects: np.ndarray, result: Survey) -> bool:
    """Scale the suspects together. Under separation this runs off, though each may seem flat."""
    outward, nothing = spot.u * suspects, np.zeros_like(suspects)
    if (
        not outward.any()
        or Walk(spot, outward, nothing, outward).run(1, 4, 1).course != Course.LEVEL
    ):
        return False
    inward = Walk(spot, -outward, nothing, -outward).run(0.5, 1, 0)
    result.better = inward.better
    if inward.course == Course.TAIL:
        pull = abs(outward) * spot.bend
        result.findings[pull > 1e-6 * pull.max()] = Finding.RUNS
        result.drift = outward
    return inward.course in (Course.RISES, Course.TAIL)


def _follow_profile(spot: Spot, i: int, result: Survey) -> None:
    walks = {}
    homeward = np.sign(spot.terrain.plan.start[i] - spot.u[i]) or (-1 if spot.u[i] > 0 else 1)
    for side in (homeward, -homeward):
        walks[side] = _walk_profile(spot, i, side)
        if walks[side].course == Course.RISES:
            result.better = walks[side].better
            return
        if walks[side].course == Course.TAIL:
            break  # further out, the formula may hold nothing but rounding
    if all(_is_parabola(spot, i, walk) for walk in walks.values()):
        return
    tails = _tails(spot, i, walks)
    level = max((walk.furthest_level for walk in walks.values()), key=lambda p: p.distance)
    if tails:
        limit = spot.terrain.theta(far_end(spot.u, -tails[0] * spot.axis(i)))
        has_edge = spot.terrain.logarithmic[i] and np.isfinite(limit).all()
        result.findings[i] = Finding.EDGE if has_edge else Finding.RUNS
        result.drift[i], result.pins[i] = -tails[0] * spot.extent[i], True
    elif result.findings[i]:
        return
    elif level.distance >= spot.spread[i] or Course.LEVEL in [w.course for w in walks.values()]:
        _record_flat(spot, i, list(walks.values()), result)
    else:
        result.findings[i] = Finding.PLATEAU


def _tails(spot: Spot, i: int, walks: dict[int, Walk]) -> list[int]:
    """The sides on which the profile falls away from an asymptote."""
    tails = [side for side, walk in walks.items() if walk.course == Course.TAIL]
    if tails or not spot.terrain.logarithmic[i]:
        return tails
    # A tail may be shallow, and level out again before it has fallen plainly.
    for side in walks:
        if walks[-side].course == Course.LEVEL and _is_spent(spot, i, -side):
            walk = _walk_profile(spot, i, side, SLIGHT_FALL)
            gradual = walk.end.distance - walk.furthest_level.distance > _GRADUAL
            if walk.course == Course.TAIL and gradual:
                return [side]
    return []


def _is_spent(spot: Spot, i: int, side: float) -> bool:
    """Whether a logarithm can go further this way alone, as it cannot along a ridge."""
    return abs(spot.drop(side * spot.axis(i))) < SLIGHT_FALL


def _is_parabola(spot: Spot, i: int, walk: Walk) -> bool:
    """Whether the profile fell as the curvature says, which in a bent valley no line does."""
    if walk.course != Course.FALLS or not spot.bent[i]:
        return False
    return 0.25 < walk.end.drop / (walk.end.distance / spot.following(i)[i]) ** 2 < 1


def _walk_profile(spot: Spot, i: int, side: int, fall: float = PLAIN_FALL) -> Walk:
    direction, others = side * spot.axis(i), spot.others(i)
    move = spot.following(i) if spot.bent[i] else spot.axis(i)
    walk = Walk(spot, direction, others, side * move / move[i], fall)
    first = min(spot.spread[i], spot.extent[i])
    if spot.terrain.logarithmic[i]:
        # Both ends of a domain may be level, with all that happens in its middle.
        return walk.run(first, max(abs(spot.u[i]) + 50, 64), 0.25, via=-side * spot.u[i])
    return walk.run(first, 1e3 * max(spot.extent[i], spot.width[i]), 0)


def _record_flat(spot: Spot, i: int, walks: list[Walk], result: Survey) -> None:
    """Name ``i`` and every coordinate that had to move with it."""
    moves = [walk.furthest_level.u - spot.u for walk in walks]
    flat = (np.max(np.abs(moves), axis=0) * spot.bend > 0.01) | (spot.axis(i) > 0)
    flat &= ~np.isin(result.findings, (Finding.RUNS, Finding.EDGE))
    result.findings[flat] = Finding.FLAT
    result.pins[i] = True
    if flat.sum() > 1 and spot.bent[i]:
        result.drift = np.where(flat, spot.following(i), result.drift)
