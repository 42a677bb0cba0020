"""Where some coordinates run off, find the regular model that the likelihood tends to.

Its information is the curvature, less the directions in which that fades. Holding one coordinate
for each such direction removes them, as dropping a collinear column does. To hold every runaway
would remove too much: a combination of them may stay finite, and correlate with the rest.
"""

from typing import NamedTuple

import numpy as np

from jaxmle._estimation.climb import Summit
from jaxmle._estimation.diagnosis.survey import Survey, survey
from jaxmle._estimation.diagnosis.terrain import Spot, Terrain
from jaxmle._estimation.estimate import Finding
from jaxmle._numerics.arrays import EPS

_FADING = (Finding.RUNS, Finding.EDGE, Finding.FLAT)
_STEPS = 200
_RIPPLE = 1e-3  # in standard errors: a parabola any shorter is as low as what a search leaves
_STRIDE = 0.1  # of a coordinate's own size
# In its own standard errors, a fading direction moves an entry by about g ** ±½, where g is the
# tiny gain that is left: by thousands if the entry is part of it, and by thousandths if not.
_CARRIED = 3.0


class Limit(NamedTuple):
    """The maximum of the limit, and what it has lost."""

    summit: Summit
    lost: np.ndarray  # the entries that move along a fading direction
    spared: np.ndarray  # the entries that stay, although their own coordinates move

    def name_entries(self, findings: np.ndarray, drift: np.ndarray) -> np.ndarray:
        """Findings by entry, from those by coordinate. They differ within an ordered vector."""
        carried = np.where(drift != 0, Finding.RUNS, Finding.FLAT)
        findings = np.where(self.lost & (findings == Finding.NONE), carried, findings)
        return np.where(self.spared & (findings != Finding.EDGE), Finding.NONE, findings)


def limit_of(spot: Spot, known: Survey) -> Limit | None:
    """None if the limit has no regular maximum. Further findings are added to ``known``."""
    terrain, free = spot.terrain, spot.terrain.plan.free
    whole = Spot(terrain, terrain.climb(spot.u, free, 0), free)
    for _ in range(free.sum()):
        explained = np.isin(known.findings, _FADING)
        fading = _fading_moves(whole, explained)
        pins = fading.any(0) & explained
        if not pins.any():
            return None
        rest = Spot(terrain, terrain.climb(spot.u, free & ~pins, _STEPS), free & ~pins)
        if not (rest.stationary and abs(rest.value - spot.value) < spot.same_height):
            return None
        if not (unexplained := fading.any(0) & ~explained).any():
            return _limit(terrain, rest, fading)
        found = survey(rest)
        found.findings[explained | ~np.isin(found.findings, _FADING)] = Finding.NONE
        if not found.findings.any():
            # Such as the slope of a group that has run off: its maximum is a ripple of no height.
            for i in np.flatnonzero(unexplained).tolist():
                found.findings[i] = Finding.FLAT * _is_level(whole, fading[:, i])
        if found.better is not None or not found.findings.any():
            return None
        known.add(found)
    return None


def _is_level(spot: Spot, move: np.ndarray) -> bool:
    move = _STRIDE * move / abs(move / spot.extent).max()
    return min(spot.drop(move), spot.drop(-move)) < spot.same_height


def _fading_moves(spot: Spot, last: np.ndarray) -> np.ndarray:
    """Column i is a move of one standard error along a fading direction, or else zero.

    Gram and Schmidt's process, in the metric of the curvature: each coordinate moves with all the
    sound ones before it keeping up, and is sound itself if the fall that way is a parabola.
    """
    curvature = np.nan_to_num(spot.summit.curvature, posinf=0, neginf=0)
    sound, fading = np.zeros((2, *curvature.shape))
    for i in (*np.flatnonzero(spot.free & ~last), *np.flatnonzero(spot.free & last)):
        move = spot.axis(i)
        for _ in range(2):  # the second pass takes out the rounding of the first
            move = move - sound @ (curvature @ move @ sound)
        bend, rounding = move @ curvature @ move, EPS * abs(move) @ abs(curvature) @ abs(move)
        move = move / np.sqrt(max(abs(bend), rounding, EPS**4))
        is_sound = bend > rounding and spot.is_quadratic(move, _RIPPLE)
        (sound if is_sound else fading)[:, i] = move
    return fading


def _limit(terrain: Terrain, rest: Spot, fading: np.ndarray) -> Limit | None:
    if not np.isfinite(rest.summit.root).all():
        return None

    def carried(moves: np.ndarray, root: np.ndarray) -> np.ndarray:
        return ~(abs(moves).max(1) <= _CARRIED * np.linalg.norm(root, axis=1))

    lost = carried(terrain.on_declared_scale(rest.u, fading), rest.summit.root)
    return Limit(rest.summit, lost, carried(fading, rest.root) & ~lost)
