"""The points of a profile that are inside its limit, and what their course foretells."""

from typing import NamedTuple

import numpy as np

from jaxmle._estimation.estimate import Finding

_LEVEL = 1e-3  # a change of the fall that counts as none
_FELT = 1e-5  # a fall that no inexactness of a search explains
_LOG_STRETCH = 5.0  # over which a profile must be level
_FURTHEST_LOG = 25.0
_FURTHEST_LEVEL = 1e4  # in first steps, which are standard errors where there are any
_FURTHEST = 1e7
_SLOWEST_DECAY = 0.2  # a profile nears a limiting model as a power of its target: mostly ½, 1 or 2
_LOG_SPACING = 0.5  # between points whose differences show that power
BEYOND_NOISE = 100  # a search seeks out favourable rounding, whose size is only roughly known
_CRISP = 1e-6  # rounding, from which a runaway may set out again and stay clear of worse


class Point(NamedTuple):
    """The maximum at one target."""

    distance: float
    target: np.ndarray
    theta: np.ndarray  # where the search stopped, which is just short of any edge
    fall: float  # twice the loss of log-likelihood; infinite where the target is impossible
    findings: np.ndarray
    sure: bool = True  # otherwise the search stopped short or was lost in rounding
    noise: float = 0.0  # the rounding error of the log-likelihood, where it was measured

    @property
    def root(self) -> float:
        return np.sqrt(max(self.fall, 0))

    @property
    def loose(self) -> np.ndarray:
        """The entries that are on an edge, run off, or are otherwise not regular."""
        return self.findings != Finding.NONE

    @property
    def is_clear(self) -> bool:
        """Whether the fall is a number that can be believed."""
        return self.sure and bool(np.isfinite(self.fall))


class Course(list[Point]):
    """Points at increasing distances, from the origin of a ray.

    A unit of distance is ``rate`` in logarithms, of which the fit has already ``travelled`` some.
    """

    def __init__(self, origin: Point, rate: float, travelled: float):
        super().__init__([origin])
        self.rate, self._travelled = rate, travelled

    def footholds(self) -> list[Point]:
        """The points to search from. Each search takes a runaway further, and so into rounding."""
        return [self[0], *(p for p in self[1:] if p.noise < _CRISP or not p.loose.any())]

    def is_endless(self, z: float) -> bool:
        """Whether the profile has levelled out, or has gone as far as means anything."""
        last, rate = self[-1], self.rate
        if rate and last.distance * rate > _FURTHEST_LOG + self._travelled:
            return True
        change = self._change_over(0.75, _LOG_STRETCH)
        level = change < min(_LEVEL, (z**2 - last.fall) / 100)
        # A profile that has not yet begun to fall is level too, but its changes are still growing.
        unfelt = _FELT + BEYOND_NOISE * max(point.noise for point in self)
        falls = [point.fall for point in self[bool(self[0].fall) :]]
        if level and len(self) > 1 and np.ptp(falls) > max(3 * change, unfelt):
            return True
        return not rate and last.distance > (_FURTHEST_LEVEL if level else _FURTHEST)

    def is_flat(self, z: float) -> bool:
        """Whether the last half of the way added little to the fall, and is far from the cutoff."""
        change, last = self._change_over(0.5, _LOG_STRETCH / 2), self[-1]
        slowed = change < max(last.fall / 2, _LEVEL + 10 * last.noise)
        return len(self) > 1 and slowed and change < (z**2 - last.fall) / 10

    def nears_asymptote(self, z: float) -> bool:
        """Whether the fall slows as a power of the distance, to a limit well short of the cutoff.

        In x, the log of the distance, such a fall has the slope s exp(-λx), and s / λ is to come.
        """
        places, falls = [np.inf], []
        for point in reversed(self[1:]):
            x = np.log(point.distance) + self.rate * point.distance
            if point.sure and x < places[-1] - _LOG_SPACING:
                places.append(x)
                falls.append(point.fall)
        if len(falls) < 3 or not falls[1] > falls[2] + _LEVEL:
            return False
        last, before = np.diff(falls[:3]) / np.diff(places[1:4])
        decay = 2 * np.log(before / max(last, _FELT * before)) / (places[1] - places[3])
        return bool(decay > _SLOWEST_DECAY and last / decay < (z**2 - falls[0]) / 2)

    def _change_over(self, share: float, logs: float) -> float:
        """The range of the fall over the last ``share`` of the way, or its last ``logs``."""
        distance = self[-1].distance
        stretch = min(share * distance, logs / self.rate if self.rate else np.inf)
        since = sum(point.distance <= distance - stretch for point in self) - 1
        return float(np.ptp([point.fall for point in self[since:]]))
