"""A table of rival fits of the same data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmle._display.report import Displayed, Report, Table, frame, report
from jaxmle._estimation.estimate import Status
from jaxmle._inference import refit, sameness
from jaxmle._inference.evidence import has_supremum
from jaxmle._spec.errors import InputError
from jaxmle.fit import Fit

_PURPOSE = "A comparison by likelihood"
_FORMATS = {"loglik": ".3f", "nfree": "d", "weight": ".3f", "status": "s"}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Displayed):
    """The result of `compare`. Each array has one entry for each fit, in the order given.

    >>> jm.compare({"free": fit, "centred": model.fit([1.0, 2.0, 6.0], fixed={"loc": 0})}).nfree
    array([2, 1])
    """

    names: tuple[str, ...]
    loglik: np.ndarray
    nfree: np.ndarray
    aic: np.ndarray
    bic: np.ndarray
    status: tuple[Status, ...]
    nobs: float

    @property
    def best(self) -> str:
        """The name of the fit with the lowest AIC."""
        return self.names[np.nanargmin(self.aic)]

    @property
    def weight(self) -> np.ndarray:
        """Akaike weights, which sum to 1."""
        support = np.exp((np.nanmin(self.aic) - self.aic) / 2)
        return support / np.nansum(support)

    def summary(self) -> Report:
        """The table, with the lowest AIC first.

        >>> print(jm.compare(fit, fit).summary().splitlines()[0])
        Comparison of 2 fits
        """
        order = np.argsort(self.aic, kind="stable")
        cells = {
            name: [format(column[i], _FORMATS.get(name, ".2f")) for i in order]
            for name, column in self._columns().items()
        }
        alerts = [
            f"{name} is {status}, so "
            + ("it is not ranked." if np.isnan(aic) else "its AIC and BIC are only a guide.")
            for name, status, aic in zip(self.names, self.status, self.aic, strict=True)
            if status != Status.CONVERGED
        ]
        return report(
            f"Comparison of {len(order)} fits",
            Table([self.names[i] for i in order], cells),
            alerts=alerts,
            facts={"observations": f"{self.nobs:,}"},
            notes=["The comparison holds only if each logpdf includes its normalising constant."],
        )

    def to_frame(self) -> Any:
        """The table as a pandas frame, in the order given.

        >>> list(jm.compare(fit, fit).to_frame())
        ['loglik', 'nfree', 'aic', 'delta_aic', 'weight', 'bic', 'delta_bic', 'status']
        """
        return frame(self._columns(), list(self.names), "model")

    def _columns(self) -> dict[str, Any]:
        return {
            "loglik": self.loglik,
            "nfree": self.nfree,
            "aic": self.aic,
            "delta_aic": self.aic - np.nanmin(self.aic),
            "weight": self.weight,
            "bic": self.bic,
            "delta_bic": self.bic - np.nanmin(self.bic),
            "status": [status.name for status in self.status],
        }


def compare(*fits: Fit | Sequence[Fit] | Mapping[str, Fit], **named: Fit) -> Comparison:
    """Compare fits by log-likelihood, AIC and BIC. Fits of different responses are refused.

    Pass the fits one by one, by keyword, or as one list or mapping. A fit that reached no maximum
    is listed, but not ranked.

    >>> jm.compare(free=fit, centred=model.fit([1.0, 2.0, 6.0], fixed={"loc": 0})).best
    'free'
    """
    by_name = _by_name(fits, named)
    solutions = {name: refit.single(fit._solution, _PURPOSE) for name, fit in by_name.items()}
    first = next(iter(solutions))
    for name, solution in solutions.items():
        refit.require_true_likelihood(solution.problem, _PURPOSE, "jm.wald_test")
        for other in solutions if solution.problem.spec.density.dependent else [first]:
            if reason := sameness.difference(solutions[other], solution):
                raise InputError(f"{other!r} and {name!r} are fits of different data: {reason}.")
    ranked = np.array([has_supremum(solution.estimate) for solution in solutions.values()])
    if not ranked.any():
        raise InputError("None of these fits reached a maximum, so there is nothing to compare.")

    def column(member: str) -> np.ndarray:
        return np.array([getattr(fit, member) for fit in by_name.values()])

    aic, bic = (np.where(ranked, column(criterion), np.nan) for criterion in ("aic", "bic"))
    status = tuple(fit.status for fit in by_name.values())
    return Comparison(
        tuple(by_name), column("loglik"), column("nfree"), aic, bic, status, by_name[first].nobs
    )


def _by_name(fits: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Fit]:
    """A fit with no name takes that of its log-density, and its place if that is not unique."""
    given = fits[0] if len(fits) == 1 and isinstance(fits[0], Mapping | list | tuple) else fits
    members = list(given.values() if isinstance(given, Mapping) else given)
    for fit in (*members, *named.values()):
        if not isinstance(fit, Fit):
            raise InputError(f"compare takes the results of Model.fit, not a {type(fit).__name__}.")
    if isinstance(given, Mapping):
        names = [str(name) for name in given]
    else:
        names = [fit._solution.problem.spec.name for fit in members]
        taken = [*names, *named]
        names = [n if taken.count(n) == 1 else f"{n} {i + 1}" for i, n in enumerate(names)]
    by_name = dict(zip(names, members, strict=True)) | dict(named)
    if len(by_name) < max(len(members) + len(named), 1):
        raise InputError("compare needs at least one fit, and a distinct name for each.")
    return by_name
