"""The distribution of a likelihood ratio under its null, as a simulation found it."""

from typing import NamedTuple

import numpy as np

from jaxmle._inference.null_law import Evidence, NullLaw

_TIE = 1e-6


class SimulatedLaw(NamedTuple):
    """It answers as a `NullLaw` does. A failed replicate counts as more extreme than any other."""

    rule: NullLaw  # says only what the statistic is, and which side is extreme
    replicates: Evidence

    @property
    def reps(self) -> int:
        return len(self.replicates.chisq)

    @property
    def failures(self) -> int:
        return int(np.isnan(self.replicates.chisq).sum())

    def pvalue(self, evidence: Evidence) -> float:
        # Discrete data and edges make exact ties, which rounding must not break.
        seen = self.rule.extremity(evidence)
        milder = self.rule.extremity(self.replicates) < seen * (1 - _TIE * np.sign(seen)) - _TIE
        return (1 + self.reps - milder.sum()) / (1 + self.reps)

    def critical(self, alpha: float) -> float:
        """The statistic above which the p-value is at most ``alpha``."""
        rank = int(alpha * (1 + self.reps) + 1e-9)
        statistics = np.nan_to_num(self.rule.statistic(self.replicates), nan=np.inf, posinf=np.inf)
        return float(np.sort(statistics)[-rank]) if rank else np.inf

    def __str__(self) -> str:
        return f"simulated, {self.reps:,} replicates" + ", one-sided" * bool(self.rule.side)
