"""White's test of a fitted model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle._display import numbers
from jaxmle._display.report import Displayed, Report, Table, frame, report
from jaxmle._simulation import bootstrap as engine
from jaxmle._simulation import white
from jaxmle._simulation.draws import read_reps
from jaxmle._spec.errors import InputError
from jaxmle.progress import running
from jaxmle.resampling import one_fit

if TYPE_CHECKING:
    from jaxmle.fit import Fit


@dataclass(frozen=True, repr=False, eq=False)
class InformationMatrixTest(Displayed):
    """The result of `information_matrix_test`."""

    name: str
    labels: tuple[str, ...]
    _found: white.Discrepancy

    @property
    def statistic(self) -> float:
        """The squared distance of the data from the identity, in units of its simulated spread."""
        return self._found.observed

    @property
    def df(self) -> int:
        """The number of independent discrepancies, which is about the mean of the statistic."""
        return self._found.rank

    @property
    def statistics(self) -> np.ndarray:
        """The statistic of each replicate; NaN where its fit is not ``CONVERGED``."""
        return self._found.simulated.copy()

    @property
    def failures(self) -> int:
        """How many replicates have no statistic."""
        return int(np.isnan(self._found.simulated).sum())

    @property
    def pvalue(self) -> float:
        """(1 + exceedances + failures) / (1 + reps)."""
        smaller = self._found.simulated < self.statistic * (1 - 1e-6)
        return float(1 - smaller.sum() / (1 + len(smaller)))

    def summary(self) -> Report:
        """The test, and for each entry the ratio of its sandwich to its model standard error."""
        reps, alert = len(self._found.simulated), ""
        if self.failures:
            alert = f"{self.failures:,} of {reps:,} refits failed, and count towards the p-value."
        facts = {"statistic": numbers.number(self.statistic), "df": self.df}
        facts |= {"p-value": numbers.pvalue(self.pvalue), "replicates": f"{reps:,}"}
        headings = ("sandwich se / model se", "simulated 2.5%", "97.5%")
        columns = zip(headings, self._ratios().values(), strict=True)
        cells = {name: ["" if np.isnan(x) else f"{x:.3f}" for x in v] for name, v in columns}
        return report(
            f"Information-matrix test of {self.name}",
            Table(self.labels, cells),
            alerts=[alert],
            facts=facts,
            notes=["A small p-value says that the model is wrong: prefer the sandwich covariance."],
        )

    def to_frame(self) -> Any:
        """The summary's table as a pandas frame."""
        return frame(self._ratios(), self.labels, "parameter")

    def _ratios(self) -> dict[str, np.ndarray]:
        ratios = self._found.ratios
        simulated = ratios[1:][~np.isnan(self._found.simulated)]
        low, high = engine.limits(simulated, np.tile([0.025, 0.975], (len(self.labels), 1))).T
        return {"se_ratio": ratios[0], "low": low, "high": high}


def information_matrix_test(
    fit: "Fit", *, reps: int | range = 999, seed: Any = 0, devices: Any = None
) -> InformationMatrixTest:
    """White's test of a model: does Var[score] = −E[Hessian] hold for the observed data?

    The p-value comes from refits to draws from the fitted model, as the chi-square one rejects far
    too often. ``reps``, ``seed`` and ``devices`` are as in `Model.simulate`.

    >>> skewed = model.fit(np.exp(np.linspace(-3, 3, 30)))
    >>> jm.information_matrix_test(skewed).pvalue < 0.05
    True
    """
    solution, replicates = one_fit(fit, "information_matrix_test"), read_reps(reps)
    spec, _, data, _ = solution.problem
    if data.has_sampling_weights or data.clusters is not None:
        raise InputError(
            "The information-matrix test draws independent rows from the model, so it cannot "
            "allow for prob_weights or clusters. Test a fit made without them."
        )
    spec.require_room_for_matrix("The information-matrix test cannot do without one.")
    with running("information_matrix_test", devices) as runner:
        found = white.measure(solution, replicates, seed, runner)
    return InformationMatrixTest(spec.name, spec.layout.labels, found)
