"""Try each remedy in turn, until the point is a regular maximum or its trouble has a name."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
from jax.tree_util import Partial

from jaxmle._estimation.climb import STEPS_A_RUN, Summit
from jaxmle._estimation.diagnosis import kinks
from jaxmle._estimation.diagnosis.edges import far_end, is_idle, onto_edges
from jaxmle._estimation.diagnosis.limit import limit_of
from jaxmle._estimation.diagnosis.passengers import passengers
from jaxmle._estimation.diagnosis.rim import at_rim
from jaxmle._estimation.diagnosis.survey import Survey, survey
from jaxmle._estimation.diagnosis.terrain import Spot, Terrain
from jaxmle._estimation.diagnosis.unbounded import lost_on_the_way_up, unbounded
from jaxmle._estimation.estimate import Estimate, Finding, Status
from jaxmle._estimation.plan import Plan
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, irregular_signs
from jaxmle._numerics.trust_region import WORST_INFLATION

_STATUS_BY_PRIORITY = {
    Finding.UNBOUNDED: Status.DIVERGED,
    Finding.RUNS: Status.DIVERGED,
    Finding.NO_DERIVATIVE: Status.STALLED,
    Finding.UNSETTLED: Status.STALLED,
    Finding.FLAT: Status.UNIDENTIFIED,
    Finding.KINK: Status.NONREGULAR,
    Finding.PLATEAU: Status.NONREGULAR,
    Finding.EDGE: Status.BOUNDARY,
}
_SMOOTH = (Finding.NONE, Finding.EDGE, Finding.RUNS, Finding.FLAT)  # the others' errors stand
# Distances to an edge, as shares of its value: where a slope has lost nearly all its digits, and
# where rounding in the formula can halt a search.
_AT_THE_RIM, _NEAR_THE_RIM = 1e-12, 1e-6


def review(likelihood: Likelihood, sample: Sample, plan: Plan, summit: Summit) -> Estimate:
    """The estimate and its status, given where Newton's method stopped under ``plan``."""
    with np.errstate(all="ignore"):
        inquiry = _Inquiry(Terrain(likelihood, sample, plan), summit)
        inquiry.run()
        inquiry.leave_spike()
        return inquiry.estimate()


class _Inquiry:
    """The best point so far, and what is known of it. A remedy returns whether it had news."""

    def __init__(self, terrain: Terrain, summit: Summit):
        self.terrain = terrain
        self.steps = int(summit.steps)
        self.known = Survey.blank(len(summit.u))
        self.spot = Spot(terrain, summit, terrain.plan.free)
        self.settled = bool(summit.regular)
        self._last_run = -np.inf
        self._other_paths = self._take_other_paths()
        self._passed_over: list[np.ndarray] = []  # higher, but doubtful, ends of other paths
        self._tries_left = {"nudge": 2, "rebase": 4, "kinks": 4}

    def run(self) -> None:
        remedies = (
            self._recentre,
            partial(self._reach_rim, _AT_THE_RIM),
            self._see_unbounded,
            self._differentiate_thoroughly,
            self._restart,
            self._stride,
            self._go_on,
            self._search_walls,
            self._rebase,
            self._polish,
            self._survey,
            self._nudge,
            partial(self._reach_rim, _NEAR_THE_RIM),
            self._search_kinks,
        )
        for _ in range(40 + 2 * len(self.spot.u)):
            if self._is_decided() or not self._budget() or not np.isfinite(self.spot.value):
                break
            if not any(remedy() for remedy in remedies):
                break
        if self._budget() and self._status() != Status.DIVERGED:
            anywhere = Spot(self.terrain, self.spot.summit, self.terrain.plan.free)
            if not self.settled or self.known.findings.any():
                self._record_unbounded(lost_on_the_way_up(anywhere, stalled=not self.settled))
        if not self._is_decided():
            self._give_up()

    def leave_spike(self) -> None:
        """Prefer a regular maximum on another path, however much lower, to an unbounded rise.

        Mixtures and extreme-value laws have such spikes in every sample, and they estimate nothing.
        """
        if (self.known.findings == Finding.UNBOUNDED).any():
            paths = chain(self._take_other_paths(), self._take_steepest_first())
            if (other := next((path for path in paths if path.regular), None)) is not None:
                self.steps += int(other.steps)
                self._move_to(other.u)

    def _is_decided(self) -> bool:
        return self.settled or self._status() == Status.DIVERGED

    def _recentre(self) -> bool:
        """Let the largest entry of each simplex be its reference."""
        plan, spot = self.terrain.plan, self.spot
        if plan.chart.lift is not None or self.known.pins.any():
            return False
        free = self.terrain.likelihood.layout.free(spot.summit.theta, plan.chart.held)
        if (free == spot.free).all() or not self._may("recentre"):
            return False
        self.terrain.plan = plan._replace(free=free)
        return self._move_to(spot.u)

    def _reach_rim(self, nearness: float) -> bool:
        rim = at_rim(self.spot, nearness)
        if rim is None or not self._may("rim"):
            return False
        if not rim.found.pins.any():
            return self._move_to(rim.u)
        self.known.add(rim.found)
        return self._climb(rim.u)

    def _see_unbounded(self) -> bool:
        return self._record_unbounded(unbounded(self.spot))

    def _record_unbounded(self, concerned: np.ndarray) -> bool:
        self.known.findings[concerned] = Finding.UNBOUNDED
        self.known.drift[concerned] = np.sign(self.spot.u - self.terrain.plan.start)[concerned]
        return bool(concerned.any())

    def _differentiate_thoroughly(self) -> bool:
        likelihood = self.terrain.likelihood
        if (
            self.spot.stationary
            or not self.spot.summit.spoiled
            or likelihood.thorough is likelihood
        ):
            return False
        self.terrain.likelihood = likelihood.thorough
        return self._move_to(self.spot.u)

    def _restart(self) -> bool:
        """Another path from the same start often misses the trap that the first one met."""
        for other in self._other_paths:
            higher = other.value > self.spot.value + 1e-6
            if higher and (other.regular or not self.spot.stationary):
                self.steps += int(other.steps)
                return self._move_to(other.u)
            if higher:
                self._passed_over.append(other.u)
        return False

    def _take_other_paths(self) -> Iterator[Summit]:
        """An unscaled search, and then one that first fits the scales and shares alone."""
        terrain, start, free = self.terrain, self.terrain.plan.start, self.terrain.plan.free
        yield terrain.climb(start, free, self._budget(), scaled=False)
        if (free & terrain.logarithmic).any() and (free & ~terrain.logarithmic).any():
            start = terrain.climb(start, free & terrain.logarithmic, min(self._budget(), 5)).u
            yield terrain.climb(start, free, self._budget())

    def _take_steepest_first(self) -> Iterator[Summit]:
        """A search that first fits, alone, the coordinate that starts furthest from its best."""
        terrain, start, free = self.terrain, self.terrain.plan.start, self.terrain.plan.free
        first = Spot(terrain, terrain.climb(start, free, 0), free)
        pull = np.nan_to_num(abs(first.summit.gradient) * first.spread)
        start = terrain.climb(start, free & ~first.others(pull.argmax()), self._budget()).u
        yield terrain.climb(start, free, self._budget())

    def _stride(self) -> bool:
        """Where short steps crawl along a bent valley, move one coordinate by its own size."""
        spot = self.spot
        if spot.summit.steps < STEPS_A_RUN or spot.broken.any() or not self._may("stride"):
            return False
        i = int(np.argmax(abs(spot.newton) / spot.extent))
        best, pace = spot.summit, spot.newton / abs(spot.newton[i])
        for _ in range(60):
            length = 1 if self.terrain.logarithmic[i] else max(abs(best.u[i]), spot.width[i]) / 2
            guesses = (best.u + length * pace, best.u + length * pace * spot.axis(i))
            summit = self.terrain.climb(max(guesses, key=self.terrain.height), spot.others(i), 200)
            if not summit.value > best.value + 1e-8:
                break
            best, pace = summit, (summit.u - best.u) / length
        return best is not spot.summit and self._move_to(best.u)

    def _go_on(self) -> bool:
        """A long bent valley can take many runs, for as long as each of them gains."""
        if self.spot.summit.steps < STEPS_A_RUN or self.spot.value < self._last_run + 0.1:
            return False
        self._last_run = self.spot.value
        return self._climb(self.spot.u)

    def _rebase(self) -> bool:
        """Rounding hides small eigenvalues, unless derivatives are taken along their own axes."""
        spot = self.spot
        values, axes = spot.spectrum
        ill = len(values) and abs(values).min() * WORST_INFLATION < len(values)
        if not ill or (spot.bent != spot.free).any() or not self._may("rebase"):
            return False
        weakest = axes[:, abs(values).argmin()]
        if min(spot.drop(1e10 * weakest), spot.drop(-1e10 * weakest)) < 1e-2:
            return False  # truly flat, at least one way
        u, basis = spot.u, np.zeros((len(spot.u),) * 2)
        basis[:, spot.free] = spot.root
        for _ in range(3):
            chart = self.terrain.chart._replace(
                lift=Partial(_in_basis, self.terrain.chart.lift, u, basis)
            )
            summit = self.terrain.climb(0 * u, spot.free, min(self._budget(), 200), chart=chart)
            u, there = u + basis @ summit.u, Spot(self.terrain, summit, spot.free)
            if summit.regular:
                self.steps += int(summit.steps)
                return self._adopt(summit._replace(u=u))
            if (there.bent != spot.free).any():
                break
            basis[:, spot.free] = basis @ there.root
        return summit.value > spot.value + 1e-3 and self._move_to(u)

    def _polish(self) -> bool:
        """A maximum very near an edge gains as little as an asymptote, but its steps shrink."""
        spot = self.spot
        if (
            not spot.stationary
            or not 1e-3 < abs(spot.newton * self.terrain.logarithmic).max() < 0.4
        ):
            return False
        return self._may("polish") and self._climb(spot.u)

    def _survey(self) -> bool:
        if not self.spot.stationary:
            return False
        found = survey(self.spot)
        if found.better is not None:
            # This was no maximum, and so no reason to pass over the others.
            rivals, self._passed_over = self._passed_over, []
            return self._move_to(max([found.better, *rivals], key=self.terrain.height))
        if found.findings.any():
            return self._pin(found)
        self.settled = bool(np.isfinite(self.spot.summit.root).all())
        return self.settled

    def _nudge(self) -> bool:
        """Derivatives can be wrong at one exact point, such as a special case for zero."""
        spot = self.spot
        move = 1e-3 * np.fmin(spot.width, spot.extent) * irregular_signs(len(spot.u))
        if not self._may("nudge"):
            return False
        move = min(move, -move, key=spot.drop)
        other = self.terrain.climb(spot.u + move, spot.free, self._budget())
        if not other.value > spot.value - 1e-6 or not (
            other.regular or other.value > spot.value + 0.1
        ):
            return False
        self.steps += int(other.steps)
        return self._move_to(other.u)

    def _search_walls(self) -> bool:
        return self.spot.stationary and self.spot.walled and self._search_kinks()

    def _search_kinks(self) -> bool:
        before = self.spot
        if not self._may("kinks"):
            return False
        spot = kinks.search(before)
        found = Survey.blank(len(spot.u))
        found.pins = kinks.kinked(spot)
        if not found.pins.any():
            level = spot.stationary and not before.stationary
            return spot.value > before.value + (-1e-9 if level else 1e-6) and self._move_to(spot.u)
        self.spot = spot
        found.findings[found.pins] = Finding.KINK
        return self._see_unbounded() or self._pin(found)

    def _pin(self, found: Survey) -> bool:
        """Record the findings, hold their coordinates, and maximise over the rest."""
        spot = self.spot
        self.known.add(found)
        if self._status() != Status.DIVERGED:
            self._climb(spot.u)
            if self.spot.value > spot.value + spot.same_height:
                return self._move_to(self.spot.u)
        return True

    def _move_to(self, u: np.ndarray) -> bool:
        """Search on from a new point, where nothing found so far need hold."""
        self.known = Survey.blank(len(u))
        return self._climb(u)

    def _climb(self, u: np.ndarray) -> bool:
        summit = self.terrain.climb(u, self.terrain.plan.free & ~self.known.pins, self._budget())
        self.steps += int(summit.steps)
        return self._adopt(summit)

    def _adopt(self, summit: Summit) -> bool:
        self.spot = Spot(self.terrain, summit, self.terrain.plan.free & ~self.known.pins)
        self.settled = bool(summit.regular) or not self.spot.free.any()
        return True

    def _may(self, remedy: str) -> bool:
        self._tries_left[remedy] = self._tries_left.get(remedy, 5) - 1
        return self._tries_left[remedy] >= 0

    def _budget(self) -> int:
        return max(0, int(self.terrain.plan.max_steps) - self.steps)

    def _give_up(self) -> None:
        spot = self.spot
        if spot.broken.any() or not np.isfinite(spot.value):
            concerned = spot.broken if spot.broken.any() else spot.free | True
            self.known.findings[concerned] = Finding.NO_DERIVATIVE
        else:
            pull = abs(spot.summit.gradient) * spot.width
            self.known.findings[spot.free & (pull >= pull.max() / 10)] = Finding.UNSETTLED

    def _status(self) -> Status:
        return _status_of(self.known.findings)

    def estimate(self) -> Estimate:
        known, runs = self.known, self._status() == Status.DIVERGED
        bounded = not (known.findings == Finding.UNBOUNDED).any()
        limit = limit_of(self.spot, known) if runs and bounded else None
        if runs and bounded:
            self._drop_passengers()
        summit = self.spot.summit if limit is None else limit.summit
        theta, drift, findings = summit.theta, np.zeros_like(summit.u), known.findings
        on_edge = findings == Finding.EDGE
        if (known.drift * ~on_edge).any():
            move = known.drift * ~on_edge
            drift = self.terrain.on_declared_scale(self.spot.u, move[:, None])[:, 0]
        if limit is not None:
            findings = limit.name_entries(findings, drift)
        if on_edge.any():
            exact, findings = self._on_edges(summit.u, findings)
            # With a runaway, only a ratio may matter, which the edge itself would destroy.
            theta = theta if runs and not self._is_as_high(summit) else exact
        findings = np.maximum(findings, findings[self.terrain.likelihood.layout.twins])
        has_errors = np.isin(findings, _SMOOTH).all() and (limit is not None or not runs)
        root = summit.root if has_errors else np.full_like(summit.root, np.nan)
        status, steps = np.int64(_status_of(findings)), np.int64(self.steps)
        return Estimate(theta, summit.u, root, summit.value, status, steps, findings, drift)

    def _drop_passengers(self) -> None:
        known, travel = self.known, self.spot.u - self.terrain.plan.start
        carried = passengers(self.spot.drop, travel, known.findings == Finding.RUNS)
        known.findings[carried], known.drift = Finding.FLAT, known.drift * ~carried

    @property
    def _sides(self) -> np.ndarray:
        return self.known.drift * (self.known.findings == Finding.EDGE)

    def _on_edges(self, u: np.ndarray, findings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``theta`` exactly on its edges, and the findings with all that those imply."""
        terrain, edge = self.terrain, far_end(u, self._sides)
        theta, forced = onto_edges(terrain.theta, u, terrain.plan.free, self._sides)
        for i in np.flatnonzero(findings == Finding.FLAT).tolist():
            forced[i] |= terrain.logarithmic[i] and is_idle(terrain.theta, edge, self.spot.axis(i))
        return theta, np.where(forced, Finding.EDGE, findings)

    def _is_as_high(self, summit: Summit) -> bool:
        height = self.terrain.height(far_end(summit.u, self._sides))
        return height > summit.value - self.spot.same_height


def _status_of(findings: np.ndarray) -> Status:
    present = set(findings.tolist())
    return next((s for f, s in _STATUS_BY_PRIORITY.items() if f in present), Status.CONVERGED)


def _in_basis(lift: Partial | None, origin: Array, basis: Array, v: Array) -> Array:
    u = origin + basis @ v
    return u if lift is None else lift(u)
