"""The large-sample distribution of a test under its null, for one result or for a batch."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxmle._numerics.arrays import Array


class Evidence(NamedTuple):
    """What a test saw. It is NaN where the test has nothing that it can stand behind."""

    chisq: Array  # the two-sided statistic
    sign: Array  # for one restriction, the side of the null that the data favour

    @property
    def signed_root(self) -> Array:
        return self.sign * np.sqrt(self.chisq)


class NullLaw(NamedTuple):
    """Chi-square on ``df``, or F with a ``denominator``. Its methods take NumPy arrays."""

    df: int
    side: int = 0  # of a one-sided alternative: 1 for "greater", -1 for "less"
    on_edge: bool = False  # then half of the weight goes to one degree of freedom less
    denominator: float | None = None

    def statistic(self, evidence: Evidence) -> Array:
        """The statistic, which large values reject. Data on the null's own side give zero."""
        agrees = (self.side * evidence.sign < 0) & ~np.isnan(evidence.chisq)
        return np.where(agrees, 0, evidence.chisq / self._divisor)

    def extremity(self, evidence: Evidence) -> Array:
        """A number that grows as the p-value falls, by which simulated samples are ranked."""
        return evidence.chisq * (self.side * evidence.sign if self.side else 1)

    def pvalue(self, evidence: Evidence) -> Array:
        tail = self._tail(evidence.chisq)
        if self.on_edge:
            return np.where(evidence.chisq == 0, 1.0, tail)
        if self.side:
            return np.where(self.side * evidence.sign > 0, tail / 2, 1 - tail / 2)
        return tail

    def critical(self, alpha: float) -> float:
        """The statistic above which a test of size ``alpha`` rejects."""
        if self.side or (self.on_edge and self.df == 1):
            return self._inverse(1, min(2 * alpha, 1)) / self._divisor
        high = self._inverse(self.df, alpha)
        low = self._inverse(self.df - 1, alpha) if self.on_edge else high
        while low < (middle := (low + high) / 2) < high:
            low, high = (middle, high) if self._tail(middle) > alpha else (low, middle)
        return high / self._divisor

    def __str__(self) -> str:
        def name(df: int) -> str:
            return f"χ²({df})" if self.denominator is None else f"F({df}, {self.denominator:g})"

        if self.on_edge:
            return f"½ {name(self.df - 1)} + ½ {name(self.df)}"
        return name(self.df) + ", one-sided" * bool(self.side)

    @property
    def _divisor(self) -> int:
        return 1 if self.denominator is None else self.df

    def _tail(self, chisq: Array) -> Array:
        def tail(df: int) -> Array:
            if self.denominator is None:
                return special.chdtrc(df, chisq)
            return special.fdtrc(df, self.denominator, chisq / df)

        if self.on_edge:
            return (tail(self.df) + (tail(self.df - 1) if self.df > 1 else 0)) / 2
        return tail(self.df)

    def _inverse(self, df: int, tail: float) -> float:
        if self.denominator is None:
            return float(special.chdtri(df, tail))
        share = special.betaincinv(self.denominator / 2, df / 2, tail)
        return float(self.denominator * (1 - share) / share)
