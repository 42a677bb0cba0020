"""Time jaxmle beside its peers, in one run, and check that the answers agree."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np


class Side(NamedTuple):
    """One way to do a job. A call of ``work`` does ``units`` of it, such as replicates."""

    name: str
    work: Callable[[], Any]
    units: int = 1


class Timing(NamedTuple):
    name: str
    first: float  # seconds for the whole first call, compilation included
    warm: float  # median seconds a unit, over later calls


class Race(NamedTuple):
    job: str
    ours: Timing
    peers: list[Timing]
    agree: bool
    target: float | None = None

    @property
    def best_peer(self) -> Timing:
        return min(self.peers, key=lambda peer: peer.warm)

    @property
    def ratio(self) -> float:
        """How many times faster than the fastest peer we are, warm."""
        return self.best_peer.warm / self.ours.warm


def same_fit(ours: Any, theirs: Any) -> bool:
    """Whether two pairs (estimates, standard errors) agree, within the peers' own tolerances."""
    (estimates, errors), (their_estimates, their_errors) = ours, theirs
    close = abs(np.subtract(estimates, their_estimates)) <= 0.05 * np.asarray(errors)
    return bool(close.all() and np.allclose(errors, their_errors, rtol=0.02, atol=0))


def race(
    job: str,
    ours: Side,
    peers: Sequence[Side],
    *,
    agree: Callable[[Any, Any], bool] = same_fit,
    target: float | None = None,
    rounds: int = 3,
) -> Race:
    """Call each side once cold, then in turns, so that a busy spell falls on all alike."""
    sides = [ours, *peers]
    firsts, answers = zip(*(timed(side.work) for side in sides), strict=True)
    laps = [[timed(side.work)[0] / side.units for side in sides] for _ in range(rounds)]
    warms = map(statistics.median, zip(*laps, strict=True))
    mine, *theirs = map(Timing, (side.name for side in sides), firsts, warms, strict=True)
    return Race(job, mine, theirs, all(agree(answers[0], other) for other in answers[1:]), target)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that ``work`` takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    return time.perf_counter() - start, result
