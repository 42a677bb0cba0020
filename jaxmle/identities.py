"""A Monte Carlo check that a model's score behaves as the theory of likelihood requires."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle import plots
from jaxmle._display import numbers
from jaxmle._display.report import Displayed, Report, Table, frame, report
from jaxmle._inference.wald import read_probability
from jaxmle._simulation import moments
from jaxmle._simulation.draws import Design, read_reps
from jaxmle._simulation.moments import IDENTITIES, Findings
from jaxmle._spec.binding import listing
from jaxmle.progress import running
from jaxmle.studies import spec_of

if TYPE_CHECKING:
    from jaxmle.model import Model

_FEWEST_REPS = 10
_SHARED_CAUSES = (
    "logpdf has lost a constant that depends on a parameter",
    "the support ends at a point that moves with a parameter, and the density is not zero there",
)
_SAMPLER_CAUSE = "the sampler draws from another distribution than logpdf"
_KINK_CAUSE = "logpdf has a kink in a parameter, which its second derivative misses"


@dataclass(frozen=True, repr=False, eq=False)
class IdentityCheck(Displayed):
    """The verdict of `check_identities`. Its moments are those of the whole sample's score.

    >>> check = jm.check_identities(model, {"loc": 0.0, "scale": 1.0}, n=20)
    >>> check.score_cov.diagonal().round(-1)
    array([20., 40.])
    """

    name: str
    labels: tuple[str, ...]
    reps: range
    level: float
    _has_sampler: bool
    _found: Findings

    @property
    def passed(self) -> bool:
        """Whether the p-value is above ``level``."""
        return self.pvalue > self.level

    @property
    def pvalue(self) -> float:
        """For all the identities and entries together."""
        return self._found.pvalue

    @property
    def mean_score(self) -> np.ndarray:
        """The mean of the score over the replicates, (K,)."""
        return self._found.mean_score.copy()

    @property
    def score_cov(self) -> np.ndarray:
        """The covariance of the score over the replicates, (K, K)."""
        return self._found.score_cov.copy()

    @property
    def mean_information(self) -> np.ndarray:
        """The mean of minus the Hessian, (K, K)."""
        return self._found.mean_information.copy()

    @property
    def expected_information(self) -> np.ndarray | None:
        """I(θ) by quadrature, (K, K); None where the model has no support, or it cannot be had."""
        return None if self._found.information is None else self._found.information.copy()

    @property
    def entries(self) -> dict[str, np.ndarray]:
        """A column for each of identity, entry, simulated, theory, mcse, z and pvalue.

        ``mcse`` is that of the difference, and ``pvalue`` allows for the number of entries.
        """
        found, labels = self._found.entries, self.labels
        places = zip(found.identity, found.row, found.column, strict=True)
        names = [f"{labels[i]}, {labels[j]}" if kind else labels[i] for kind, i, j in places]
        columns = {"identity": np.array(IDENTITIES)[found.identity], "entry": np.array(names)}
        return columns | {name: getattr(found, name).copy() for name in found._fields[3:]}

    def summary(self) -> Report:
        """The verdict, each entry beside its theory, and the likely causes of a failure."""
        facts = {"replicates": f"{len(self.reps):,}", "rows": f"{self._found.rows:,}"}
        facts |= {"p-value": numbers.pvalue(self.pvalue), "level": f"{self.level:g}"}
        kinds = np.unique(self._found.entries.identity)
        return report(
            f"Score identities of {self.name}: {'passed' if self.passed else 'FAILED'}",
            *map(self._table, kinds),
            alerts=[] if self.passed else self._failures(),
            facts=facts,
            notes=self._notes(),
        )

    plot = plots.identity_check

    def to_frame(self) -> Any:
        """`entries` as a pandas frame.

        >>> jm.check_identities(model, {"loc": 0.0, "scale": 1.0}, n=20).to_frame().shape
        (8, 5)
        """
        columns = self.entries
        index = [columns.pop("identity"), columns.pop("entry")]
        return frame(columns, index, ["identity", "entry"])

    def _table(self, kind: int) -> Table:
        rows = {name: v[self._found.entries.identity == kind] for name, v in self.entries.items()}
        cells = {
            name: numbers.rounded_each(rows[name], rows["mcse"], 2)
            for name in ("simulated", "theory", "mcse")
        }
        cells["z"] = [f"{z:z.2f}" if abs(z) < 1e3 else f"{z:.3g}" for z in rows["z"]]
        cells[""] = ["fails" * int(p <= self.level) for p in rows["pvalue"]]
        return Table(rows["entry"].tolist(), cells, IDENTITIES[kind])

    def _failures(self) -> list[str]:
        found, entries, texts = self._found, self._found.entries, []
        if found.broken:
            texts.append(
                f"In {found.broken:,} of {len(self.reps):,} replicates the log-likelihood or a "
                "derivative is not finite. Are there draws outside the support of logpdf, or is a "
                "parameter on an edge of its domain?"
            )
        failed = entries.pvalue <= self.level
        for kind in np.unique(entries.identity[failed]):
            here = failed & (entries.identity == kind)
            concerned = np.union1d(entries.row[here], entries.column[here])
            texts.append(
                f"{IDENTITIES[kind]} fails for {listing([self.labels[i] for i in concerned])}."
            )
        if failed.any():
            texts.append(self._causes(entries.identity[failed].min()))
        return texts

    def _causes(self, first_failed: int) -> str:
        if self._found.wrong_mass:
            return f"{self._found.wrong_mass}: {_SHARED_CAUSES[0]}, or support= is wrong."
        causes = [_SAMPLER_CAUSE] * self._has_sampler + [_KINK_CAUSE] * int(first_failed == 1)
        return f"Likely causes: {'; or '.join([*causes, *_SHARED_CAUSES])}."

    def _notes(self) -> list[str]:
        notes = ["mcse is the Monte Carlo error of the difference, and z allows for its tails."]
        if self._found.unseen:
            notes.append(
                f"The information on {listing(self._found.unseen)} comes from events too rare "
                "for these draws, so only the mean score is tested there. Raise reps or n."
            )
        if self._found.wrong_mass:
            notes.append(f"{self._found.wrong_mass}, so the draws are from its normalised form.")
        return notes


def check_identities(
    model: "Model",
    params: Mapping[str, Any],
    *,
    n: int | None = None,
    data: Any = None,
    reps: int | range = 10_000,
    seed: Any = 0,
    level: float = 0.001,
    devices: Any = None,
) -> IdentityCheck:
    """Test by simulation that E[score] = 0 and Var[score] = −E[Hessian] = I(θ) at ``params``.

    Standard errors and tests rest on these identities. A failure means that the log-density is
    not normalised, that the sampler disagrees with it, or that the model is not regular.

    Args:
        n, data, reps, seed, devices: As in `Model.simulate`.
        level: The chance that a correct model fails.

    >>> jm.check_identities(model, {"loc": 0.0, "scale": 1.0}, n=20).passed
    True
    """
    spec, level = spec_of(model), read_probability(level, "level")
    theta, replicates = spec.layout.flatten(params), read_reps(reps, _FEWEST_REPS)
    with running("check_identities", devices) as runner:
        found = moments.check(spec, theta, Design(n, data), replicates, seed, runner)
    return IdentityCheck(
        spec.name, spec.layout.labels, replicates, level, spec.draws_columns, found
    )
