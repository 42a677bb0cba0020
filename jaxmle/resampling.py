"""The bootstrap."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmle import plots
from jaxmle._display import numbers
from jaxmle._display.report import Displayed, Report, Table, frame, report
from jaxmle._estimation.estimate import Status
from jaxmle._estimation.problem import Solution, choose
from jaxmle._inference.evidence import runaways
from jaxmle._inference.wald import limits_by_name, read_probability
from jaxmle._likelihood.law.uniforms import read_seed
from jaxmle._numerics.compiling import under_transform
from jaxmle._simulation import bootstrap as engine
from jaxmle._simulation import outcomes
from jaxmle._simulation.draws import read_reps
from jaxmle._simulation.runner import Runner, require_room
from jaxmle._simulation.study import IN_PARTS
from jaxmle._spec.errors import InputError
from jaxmle.progress import running

if TYPE_CHECKING:
    from jaxmle.fit import Fit

_INTERVALS = ("percentile", "bca")


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(Displayed):
    """The refits of `Fit.bootstrap`. ``reps`` holds their replicate numbers.

    >>> boot = fit.bootstrap(reps=200, seed=0, kind="parametric")
    >>> boot.estimates["loc"].shape, boot.confint()["scale"].shape
    ((200,), (2,))
    """

    kind: str
    reps: range
    _solution: Solution
    _seed: np.ndarray
    _replicates: outcomes.Replicates

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the K entries."""
        return self._solution.problem.spec.layout.labels

    @property
    def params(self) -> dict[str, Any]:
        """The original estimates."""
        return self._by_name(self._solution.estimate.theta)

    @property
    def estimates(self) -> dict[str, Any]:
        """The point that each refit reached, failed ones too: by name, with a leading axis."""
        return self._by_name(self._replicates.theta)

    @property
    def entries(self) -> np.ndarray:
        """The same as a (reps, K) array, with NaN where an entry has no finite estimate."""
        return self._replicates.finite

    @property
    def status(self) -> np.ndarray:
        """Each refit's verdict, as integers that compare with `Status`."""
        return self._replicates.status.copy()

    @property
    def counts(self) -> dict[Status, int]:
        """How many refits ended with each status."""
        return outcomes.counts_of(self._replicates.status)

    @property
    def se(self) -> dict[str, Any]:
        """The standard deviation of each entry, over the refits in which it has an estimate."""
        return self._by_name(np.sqrt(outcomes.variance(self._errors).value))

    @property
    def cov(self) -> np.ndarray:
        """The covariance of each pair, over the refits that have both, (K, K)."""
        self._solution.problem.spec.require_room_for_matrix("Use se.")
        return outcomes.covariance(self._errors)

    @property
    def bias(self) -> dict[str, Any]:
        """The mean of the same refits as `se`, less the original estimate."""
        return self._by_name(self._bias)

    @property
    def alert(self) -> str:
        """A word on the refits that lack some estimate; empty if none does."""
        held = self._solution.problem.plan.chart.held
        if not (losses := self._replicates.losses("refits", self.labels, held)):
            return ""
        if not (abs(self._replicates.fate) == 1).any():
            return f"{losses} Bias, se and intervals leave them out."
        return (
            f"{losses} An estimate that runs off to infinity stays in the tail of its interval. "
            "Its bias and se are over the finite refits alone, and so understate its spread."
        )

    def confint(self, *, level: float = 0.95, method: str = "percentile") -> dict[str, Any]:
        """Intervals by name, with (low, high) on the last axis.

        ``method="bca"`` corrects the percentiles for bias and skewness. Its limits are NaN for an
        entry that has no standard error from the information.

        >>> low, high = fit.bootstrap(reps=200, seed=0, kind="parametric").confint()["loc"]
        >>> bool(low < 3 < high)
        True
        """
        return limits_by_name(self._solution.problem.spec.layout, self._limits(level, method))

    def summary(self, *, level: float = 0.95, method: str = "percentile") -> Report:
        """The estimates, with the bootstrap's bias, standard errors and intervals."""
        columns = self._columns(level, method)
        headings = {"low": f"{50 - 50 * level:g}%", "high": f"{50 + 50 * level:g}%"}
        cells = {
            headings.get(name, name): numbers.rounded_each(values, columns["se"])
            for name, values in columns.items()
        }
        for entry in np.flatnonzero(self._solution.problem.plan.chart.held):
            for heading in cells.keys() - {"estimate"}:
                cells[heading][entry] = "fixed" if heading == "se" else ""
        facts = {"replicates": f"{len(self.reps):,}", "intervals": method}
        return report(
            f"{self.kind.capitalize()} bootstrap of {self._solution.problem.spec.name}",
            Table(self.labels, cells),
            alerts=[self.alert, self._doubt()],
            facts=facts | {"status": outcomes.tally(self._replicates.status)},
        )

    plot = plots.bootstrap

    def to_frame(self, *, level: float = 0.95, method: str = "percentile") -> Any:
        """The summary's table as a pandas frame."""
        return frame(self._columns(level, method), self.labels, "parameter")

    def _columns(self, level: float, method: str) -> dict[str, np.ndarray]:
        (low, high), theta = self._limits(level, method).T, self._solution.estimate.theta
        bias, variance = self._bias, outcomes.variance(self._errors).value
        return {"estimate": theta, "bias": bias, "se": np.sqrt(variance), "low": low, "high": high}

    def _limits(self, level: float, method: str) -> np.ndarray:
        tail, theta = (1 - read_probability(level, "level")) / 2, self._solution.estimate.theta
        shares = np.tile([tail, 1 - tail], (len(theta), 1))
        bounds = self._solution.problem.spec.layout.bounds
        values = engine.ranked(self._replicates, bounds)
        if choose(method, _INTERVALS, "method") == "bca" and len(values) > 1:
            shares = engine.bca_shares(values, theta, self._acceleration, shares)
        return engine.limits(values, shares)

    def _doubt(self) -> str:
        status = Status(self._solution.estimate.status)
        if status in (Status.CONVERGED, Status.UNVERIFIED):
            return ""
        return f"The fit itself is {status}, where a bootstrap need not hold its level."

    @cached_property
    def _acceleration(self) -> np.ndarray:
        return engine.acceleration(self._solution, self.kind, self.reps, self._seed, Runner())

    @property
    def _errors(self) -> np.ndarray:
        return self.entries - self._solution.estimate.theta

    @property
    def _bias(self) -> np.ndarray:
        """There is none to measure from the point at which a runaway's search happened to end."""
        bias = outcomes.mean(self._errors).value
        return np.where(runaways(self._solution.estimate), np.nan, bias)

    def _by_name(self, entries: np.ndarray) -> dict[str, Any]:
        return self._solution.problem.spec.layout.unflatten(entries.copy())


def bootstrap(
    fit: "Fit",
    *,
    reps: int | range,
    seed: Any,
    kind: str | None = "cases",
    cluster: Any = None,
    devices: Any = None,
) -> Bootstrap:
    """Refit resampled data, with this fit's fixed values, weights, method and bias correction.

    Args:
        kind: ``"cases"`` draws observations again, ``"cluster"`` whole clusters, and
            ``"parametric"`` new responses from the fitted model. None takes ``"cluster"`` if there
            are clusters, ``"parametric"`` for a dependent model, and else ``"cases"``.
        cluster: A label for each row, or a column's name, if the fit has none.
        reps, seed, devices: As in `Model.simulate`.

    >>> print(fit.bootstrap(reps=2000, seed=0, kind="parametric").se["loc"].round(1))
    1.2
    """
    solution, replicates = one_fit(fit, "bootstrap"), read_reps(reps)
    if cluster is not None:
        if kind not in ("cluster", None):
            raise InputError(f'cluster= is for kind="cluster", not for {kind!r}.')
        data = jax.device_get(fit._clustered(cluster))
        solution = solution._replace(problem=solution.problem._replace(data=data))
    spec, _, data, _ = solution.problem
    if kind is None:
        by_rows = "cases" if data.clusters is None else "cluster"
        kind = "parametric" if spec.density.dependent else by_rows
    kind, seed = choose(kind, engine.KINDS, "kind"), np.asarray(read_seed(seed))
    require_room(5 * len(replicates) * spec.layout.size, f"{len(replicates):,} refits", IN_PARTS)
    with running("bootstrap", devices) as runner:
        refits = engine.refit(solution, kind, replicates, seed, runner)
    return Bootstrap(kind, replicates, solution, seed, refits)


def one_fit(fit: Any, role: str) -> Solution:
    """The solution of a single concrete fit that still has its rows."""
    if not isinstance(solution := getattr(fit, "_solution", None), Solution):
        raise InputError(f"{role} needs a Fit, not a {type(fit).__name__}.")
    if under_transform():
        raise InputError(f"{role} compiles and batches itself: call it outside jit, vmap and grad.")
    solution = jax.device_get(solution)
    if np.ndim(solution.estimate.status) or np.isnan(solution.problem.data.sample.weights).any():
        raise InputError(f"{role} needs one fit with its data, not a batch or a part of one.")
    return solution
