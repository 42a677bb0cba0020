"""Averages over replicates, with their Monte Carlo errors, and a count of those left out."""

from typing import NamedTuple

import numpy as np

from jaxmle._estimation.estimate import Finding, Status
from jaxmle._estimation.problem import Solution

_UNKNOWN = 2
_MOST_NAMES = 6


class Measured(NamedTuple):
    """A Monte Carlo figure, and its standard error."""

    value: np.ndarray
    error: np.ndarray


def has_estimate(status: np.ndarray) -> np.ndarray:
    """Which replicates found a maximum, be it regular or not.

    Only fits that form no matrix are ever ``UNVERIFIED`` here, and they can do no better.
    """
    return (status <= Status.NONREGULAR) | (status == Status.UNVERIFIED)


class Replicates(NamedTuple):
    """Each fit's entries and status, and which of the entries are estimates."""

    theta: np.ndarray
    status: np.ndarray
    fate: np.ndarray  # 0 for an estimate, ±1 for one that runs off that way, and else _UNKNOWN

    @classmethod
    def of(cls, fits: Solution) -> "Replicates":
        """A runaway spoils only its own entry, and any that the limit leaves flat."""
        estimate = fits.estimate
        findings, status = estimate.findings, estimate.status
        if not status.any():  # as in most chunks, where the rest would cost a twentieth of the fits
            return cls(estimate.theta, status, np.zeros(findings.shape, np.int8))
        runs, way = findings == Finding.RUNS, np.sign(np.nan_to_num(estimate.drift))
        kept = has_estimate(status) | (runs.any(1) & (findings <= Finding.FLAT).all(1))
        kept &= (findings != Finding.UNBOUNDED).all(1)
        # If one direction alone has faded, the runaway carries all that moves, as b in a * b.
        faded = np.sum(fits.problem.plan.free) - (abs(estimate.root) > 0).any(1).sum(1)
        flat = (findings == Finding.FLAT) & (faded > 1)[:, None]
        lost = ~kept[:, None] | flat | (runs & (way == 0))
        return cls(estimate.theta, status, np.where(lost, _UNKNOWN, runs * way).astype(np.int8))

    @property
    def finite(self) -> np.ndarray:
        """The estimates, with NaN where an entry has none or runs off."""
        return np.where(self.fate == 0, self.theta, np.nan)

    def with_ends(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The same, but with a runaway at the end that it runs to."""
        return np.select([self.fate == -1, self.fate == 1], [low, high], self.finite)

    def losses(self, noun: str, labels: tuple[str, ...], held: np.ndarray) -> str:
        """Sentences on the fits that have no estimate, and on the entries that have none."""
        missing, total = (self.fate != 0) & ~held, len(self.status)
        failed = missing.any(1) & (missing | held).all(1)
        partly, sentences = missing.any(1) & ~failed, []
        if failed.any():
            statuses = tally(self.status[failed])
            sentences.append(f"{failed.sum():,} of {total:,} {noun} have no estimate ({statuses}).")
        if partly.any():
            counts = missing[partly].sum(0)
            names = [f"{labels[i]!r} in {counts[i]:,}" for i in np.flatnonzero(counts).tolist()]
            sentences.append(
                f"{partly.sum():,} of {total:,} {noun} are DIVERGED in only some entries "
                f"({', '.join(names[:_MOST_NAMES])}{', ...' * (len(names) > _MOST_NAMES)}), and "
                "count for the others."
            )
        return " ".join(sentences)


def counts_of(status: np.ndarray) -> dict[Status, int]:
    """How often each status occurs, for those that do."""
    return {Status(s): int(count) for s, count in enumerate(np.bincount(status)) if count}


def tally(status: np.ndarray) -> str:
    """The same in words."""
    return ", ".join(f"{count:,} {status.name}" for status, count in counts_of(status).items())


@np.errstate(all="ignore")
def mean(values: np.ndarray) -> Measured:
    """The mean over axis 0 of the values that are not NaN."""
    known = ~np.isnan(values)
    count = known.sum(0)
    centre = np.where(known, values, 0).sum(0) / count
    spread = (np.where(known, values - centre, 0) ** 2).sum(0) / (count - 1)
    return Measured(centre, np.sqrt(spread / count))


@np.errstate(all="ignore")
def variance(values: np.ndarray) -> Measured:
    """Their variance. Its error allows for their kurtosis."""
    count = (~np.isnan(values)).sum(0)
    values = values - np.fmin.reduce(values)  # so that a constant has none at all
    square = mean((values - mean(values).value) ** 2)
    return Measured(square.value * count / (count - 1), square.error)


@np.errstate(all="ignore")
def covariance(values: np.ndarray) -> np.ndarray:
    """The covariance of each pair of columns, over the rows in which neither is NaN."""
    known = 1.0 * ~np.isnan(values)
    centred = np.where(known, values - mean(values).value, 0)
    count, sums = known.T @ known, centred.T @ known
    return (centred.T @ centred - sums * sums.T / count) / np.where(count > 1, count - 1, np.nan)


@np.errstate(all="ignore")
def root(square: Measured) -> Measured:
    """The square root of a figure."""
    value = np.sqrt(square.value)
    return Measured(value, np.where(value == 0, 0, square.error / (2 * value)))


class Rate(NamedTuple):
    """How often something happens, among the replicates where that is known."""

    hits: np.ndarray
    known: np.ndarray
    total: int

    @classmethod
    def of(cls, happens: np.ndarray, known: np.ndarray) -> "Rate":
        return cls((happens & known).sum(0), known.sum(0), len(known))

    @property
    @np.errstate(all="ignore")
    def measured(self) -> Measured:
        share = self.hits / self.known
        return Measured(share, np.sqrt(share * (1 - share) / self.known))

    @property
    def unknown(self) -> np.ndarray:
        return self.total - self.known

    @property
    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """The rate if it happened in none of the other replicates, and if in all."""
        return self.hits / self.total, (self.hits + self.unknown) / self.total
