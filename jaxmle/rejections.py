"""The result of `power`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmle import plots
from jaxmle._display.numbers import number, plus_minus
from jaxmle._display.report import Displayed, Report, Table, frame, report
from jaxmle._estimation.estimate import Status
from jaxmle._inference.null_law import Evidence, NullLaw
from jaxmle._simulation import outcomes
from jaxmle._simulation.outcomes import Rate


@dataclass(frozen=True, repr=False, eq=False)
class Power(Displayed):
    """How often a test rejected. ``statistics`` and ``pvalues`` are NaN where there is none.

    ``critical`` is the statistic above which it rejects, and ``status`` is that of the fit which
    decides whether a replicate has a p-value.

    >>> result = jm.power(model, {"loc": 2.0, "scale": 1.0}, {"loc": 0.0}, n=20, reps=500, seed=0)
    >>> result.statistics.shape, round(result.critical, 2)
    ((500,), 3.84)
    """

    test: str
    null: str
    alpha: float
    n: int
    reps: range
    critical: float
    statistics: np.ndarray
    pvalues: np.ndarray
    status: np.ndarray
    _law: NullLaw

    @classmethod
    def of(
        cls,
        test: str,
        null: str,
        alpha: float,
        n: int,
        reps: range,
        law: NullLaw,
        seen: Evidence,
        status: np.ndarray,
    ) -> "Power":
        """From each replicate's evidence. Only regular fits and limits have large-sample p-values.

        Where a runaway leaves no such limit, the evidence is NaN.
        """
        regular = (status <= Status.BOUNDARY) | (status == Status.DIVERGED)
        with np.errstate(invalid="ignore"):
            pvalues = np.where(regular, law.pvalue(seen), np.nan)
            arrays = law.statistic(seen), pvalues, status
        for array in arrays:
            array.flags.writeable = False
        return cls(test, null, alpha, n, reps, law.critical(alpha), *arrays, law)

    @property
    def rate(self) -> float:
        """The share that rejected, among the replicates that have a p-value."""
        return float(self._rejected.measured.value)

    @property
    def mcse(self) -> float:
        """The Monte Carlo standard error of `rate`."""
        return float(self._rejected.measured.error)

    @property
    def counts(self) -> dict[Status, int]:
        """How many replicates ended with each status."""
        return outcomes.counts_of(self.status)

    def summary(self) -> Report:
        """The rejection rate with its Monte Carlo error, and any replicates with no p-value."""
        rejected, alert = self._rejected, ""
        if rejected.unknown:
            least, most = rejected.extremes
            alert = (
                f"{rejected.unknown:,} of {rejected.total:,} replicates have no p-value "
                f"({outcomes.tally(self.status[np.isnan(self.pvalues)])}). The rate is {least:.4f} "
                f"if none of them rejects, and {most:.4f} if all do."
            )
        name = {"lr": "likelihood-ratio", "wald": "Wald", "score": "score"}[self.test]
        columns = {"rate": plus_minus(self.rate, self.mcse), "alpha": [f"{self.alpha:g}"]}
        columns |= {"critical": [number(self.critical)], "reference": [str(self._law)]}
        facts = {"replicates": f"{len(self.reps):,}", "rows": f"{self.n:,}"}
        return report(
            f"Power of the {name} test of {self.null}",
            Table(["rejections"], columns),
            alerts=[alert],
            facts=facts | {"status": outcomes.tally(self.status)},
        )

    plot = plots.power

    def to_frame(self) -> Any:
        """Each replicate's statistic, p-value and status, as a pandas frame."""
        names = np.array([status.name for status in Status])[self.status]
        columns = {"statistic": self.statistics, "pvalue": self.pvalues, "status": names}
        return frame(columns, self.reps, "replicate")

    @property
    def _rejected(self) -> Rate:
        return Rate.of(self.pvalues <= self.alpha, ~np.isnan(self.pvalues))
