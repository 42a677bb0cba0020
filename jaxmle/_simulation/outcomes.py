"""Averages over replicates, with their Monte Carlo errors, and a count of those left out."""

from typing import NamedTuple

import numpy as np

from jaxmle._estimation.estimate import Status


class Measured(NamedTuple):
    """A Monte Carlo figure, and its standard error."""

    value: np.ndarray
    error: np.ndarray


def has_estimate(status: np.ndarray) -> np.ndarray:
    """Which replicates found a maximum, be it regular or not.

    Only fits that form no matrix are ever ``UNVERIFIED`` here, and they can do no better.
    """
    return (status <= Status.NONREGULAR) | (status == Status.UNVERIFIED)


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
