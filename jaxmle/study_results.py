"""The result of `sampling_distribution`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxmle import plots
from jaxmle._display.numbers import number, plus_minus
from jaxmle._display.report import Displayed, Report, Table, frame, report
from jaxmle._estimation.estimate import Status
from jaxmle._inference.wald import wald_limits
from jaxmle._simulation import outcomes
from jaxmle._simulation.estimators import MLE, as_entries
from jaxmle._simulation.outcomes import Measured, Rate
from jaxmle._simulation.refit import Recipe
from jaxmle._simulation.study import cramer_rao
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

_TABLES = (("truth", "mean", "bias", "rmse"), ("sd", "model se", "coverage", "efficiency"))


@dataclass(frozen=True, repr=False, eq=False)
class SamplingDistribution(Displayed):
    """The estimates from many simulated samples, and how good they are.

    ``reps`` holds the replicate numbers, ``n`` the rows of each sample, and ``status`` the verdict
    on each fit, as integers that compare with `Status`.

    >>> study = jm.sampling_distribution(model, {"loc": 0.0, "scale": 1.0}, n=20, reps=500, seed=0)
    >>> study.counts
    {<Status.CONVERGED: 0>: 500}
    """

    reps: range
    n: int
    level: float
    _recipe: Recipe
    _truth: np.ndarray
    _fits: outcomes.Replicates
    _se: np.ndarray
    status: np.ndarray
    _others: dict[str, Any]
    _bound_rows: tuple[Columns, int] | None

    def __post_init__(self) -> None:
        self.status.flags.writeable = False

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the K entries."""
        return self._recipe.spec.layout.labels

    @property
    def estimates(self) -> dict[str, Any]:
        """The point that each fit reached, failed ones too: by name, with a leading axis."""
        return self._by_name(self._fits.theta)

    @property
    def se(self) -> dict[str, Any]:
        """Each fit's standard errors, likewise; NaN where it has none."""
        return self._by_name(self._se)

    @property
    def estimators(self) -> dict[str, Any]:
        """What each of ``estimators=`` returned, with a leading axis."""
        return {name: jax.tree.map(np.copy, result) for name, result in self._others.items()}

    @property
    def counts(self) -> dict[Status, int]:
        """How many replicates ended with each status."""
        return outcomes.counts_of(self.status)

    @property
    def truth(self) -> dict[str, Any]:
        """The true values, for the names that have one."""
        return self._judged(self._truth)

    @property
    def bias(self) -> dict[str, Any]:
        """The mean error, over the replicates in which each entry has a finite estimate."""
        return self._judged(outcomes.mean(self._usable - self._truth).value)

    @property
    def sd(self) -> dict[str, Any]:
        """The standard deviation of the estimates, over the same replicates."""
        return self._by_name(np.sqrt(outcomes.variance(self._usable).value))

    @property
    def rmse(self) -> dict[str, Any]:
        """The root mean squared error, over the same replicates."""
        return self._judged(np.sqrt(outcomes.mean((self._usable - self._truth) ** 2).value))

    @property
    def coverage(self) -> dict[str, Any]:
        """The share of Wald intervals that hold the truth, among the replicates that have one."""
        return self._judged(self._covered.measured.value)

    @cached_property
    def cramer_rao(self) -> np.ndarray:
        """The inverse of the expected information, (K, K); NaN where the bound does not apply."""
        spec, irregular = self._recipe.spec, np.mean(self.status == Status.NONREGULAR) > 0.5
        low, high = spec.layout.bounds
        chart = self._recipe.plan.chart
        inside = np.where(
            chart.held, chart.values == self._truth, (low < self._truth) & (self._truth < high)
        )
        if self._bound_rows is not None and inside.all() and not irregular:
            try:
                return cramer_rao(spec, self._truth, self._recipe.plan, *self._bound_rows, self.n)
            except InputError:
                pass  # the information is infinite, or cannot be had
        return np.full((spec.layout.size,) * 2, np.nan)

    def summary(self) -> Report:
        """Bias, spread, coverage and efficiency, each with its Monte Carlo error."""
        truth = [number(value, 6) if np.isfinite(value) else "" for value in self._truth]
        tables = []
        for name, figures in self._figures().items():
            cells = {"truth": truth} | {key: _cells(figure) for key, figure in figures.items()}
            for entry in np.flatnonzero(self._held & (name == MLE)):
                cells["mean"][entry] = (
                    f"fixed at {number(self._recipe.plan.chart.values[entry], 6)}"
                )
            for headings in _TABLES:
                if shown := {key: cells[key] for key in headings if any(cells.get(key, ()))}:
                    caption = name if self._others and headings is _TABLES[0] else ""
                    tables.append(Table(self.labels, shown, caption))
        facts = {"replicates": f"{len(self.reps):,}", "rows": f"{self.n:,}"}
        facts |= {"status": outcomes.tally(self.status), "level": f"{self.level:g}"}
        return report(
            f"Sampling distribution of the estimates of {self._recipe.spec.name}",
            *tables,
            *self._without_interval(),
            alerts=[self._alert()],
            facts=facts,
            notes=self._notes(),
        )

    plot = plots.sampling_distribution

    def to_frame(self) -> Any:
        """The summary's figures, with their Monte Carlo errors, as a pandas frame.

        With ``estimators=``, there is a row for each estimator and entry.

        >>> study = jm.sampling_distribution(model, {"loc": 0.0, "scale": 1.0}, n=9, reps=9, seed=0)
        >>> list(study.to_frame().columns[:4])
        ['truth', 'mean', 'mean_mcse', 'bias']
        """
        figures, size = self._figures(), len(self.labels)
        blank = Measured(*np.full((2, size), np.nan))
        columns = {"truth": np.tile(self._truth, len(figures))}
        for key in figures[MLE]:
            value, error = np.concatenate([each.get(key, blank) for each in figures.values()], 1)
            columns |= {key.replace(" ", "_"): value, key.replace(" ", "_") + "_mcse": error}
        if not self._others:
            return frame(columns, self.labels, "parameter")
        index = [np.repeat(list(figures), size), list(self.labels) * len(figures)]
        return frame(columns, index, ["estimator", "parameter"])

    @property
    def entries(self) -> dict[str, np.ndarray]:
        """For the MLE and each estimator, its (reps, K) estimates; NaN where there is none."""
        layout = self._recipe.spec.layout
        others = {name: as_entries(layout, result) for name, result in self._others.items()}
        return {MLE: self._usable} | {name: v for name, v in others.items() if v is not None}

    @property
    def _held(self) -> np.ndarray:
        return np.asarray(self._recipe.plan.chart.held)

    @property
    def _usable(self) -> np.ndarray:
        return self._fits.finite

    @cached_property
    def _covered(self) -> Rate:
        limits = wald_limits(
            self._fits.theta, self._se, self.level, None, self._recipe.spec.layout.bounds
        )
        holds = (limits[..., 0] <= self._truth) & (self._truth <= limits[..., 1])
        return Rate.of(holds, ~np.isnan(limits).any(-1) & ~np.isnan(self._truth))

    @np.errstate(all="ignore")
    def _figures(self) -> dict[str, dict[str, Measured]]:
        figures = {}
        for name, values in self.entries.items():
            variance, errors = outcomes.variance(values), values - self._truth
            efficiency = np.diag(self.cramer_rao) / variance.value
            figures[name] = {
                "mean": outcomes.mean(values),
                "bias": outcomes.mean(errors),
                "sd": outcomes.root(variance),
                "rmse": outcomes.root(outcomes.mean(errors**2)),
                "efficiency": Measured(efficiency, efficiency * variance.error / variance.value),
            }
        model_se = outcomes.root(outcomes.mean(self._se**2))
        figures[MLE] |= {"model se": model_se, "coverage": self._covered.measured}
        # A fixed entry is no estimate, so its bias of 0 and its coverage of 1 would flatter.
        for key, figure in figures[MLE].items():
            if key != "mean":
                figures[MLE][key] = Measured(*np.where(self._held, np.nan, figure))
        return figures

    def _alert(self) -> str:
        if not (losses := self._fits.losses("replicates", self.labels, self._held)):
            return ""
        runs = " So they understate the error of an entry that runs off to infinity."
        return f"{losses} Bias, sd and rmse leave out what has no estimate." + runs * bool(
            (abs(self._fits.fate) == 1).any()
        )

    def _without_interval(self) -> list[Table]:
        covered = self._covered
        if not (short := (covered.unknown > 0) & np.isfinite(self._truth)).any():
            return []
        least, most = (ends[short] for ends in covered.extremes)
        columns = {
            "no interval": [f"{count:,}" for count in covered.unknown[short]],
            "coverage if those miss": [f"{share:.4f}" for share in least],
            "if they cover": [f"{share:.4f}" for share in most],
        }
        return [Table(self._recipe.spec.layout.named(short), columns)]

    def _notes(self) -> list[str]:
        notes = ["± is the Monte Carlo error. The model se is a root mean square."]
        if np.isfinite(self.cramer_rao).all():
            notes.append("Efficiency is the Cramér–Rao bound over the variance.")
            if self._recipe.spec.law.simulated or (self._bound_rows or (0, 0))[1] != self.n:
                notes.append("The bound is itself simulated.")
        if self._recipe.options.bias is not None:
            notes.append(f"The estimates are corrected by bias={self._recipe.options.bias!r}.")
        entries = self.entries
        for name in self._others:
            if name not in entries:
                notes.append(f"{name} does not return these parameters: see estimators[{name!r}].")
                continue
            missing = np.isnan(entries[name])
            if lost := (missing & ~missing.all(0)).any(1).sum():
                notes.append(f"{name} is not finite in {lost:,} replicates, which it leaves out.")
        return notes

    def _by_name(self, entries: np.ndarray) -> dict[str, Any]:
        return self._recipe.spec.layout.unflatten(entries.copy())

    def _judged(self, entries: np.ndarray) -> dict[str, Any]:
        known = self._by_name(np.isfinite(self._truth))
        values = self._by_name(entries).items()
        return {name: v for name, v in values if any(map(np.any, jax.tree.leaves(known[name])))}


def _cells(figure: Measured) -> list[str]:
    texts = zip(figure.value, plus_minus(*figure), strict=True)
    return ["" if np.isnan(value) else text for value, text in texts]
