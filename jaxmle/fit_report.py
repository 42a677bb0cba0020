"""A fit, or a batch of fits, as a table."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmle._display import numbers
from jaxmle._display.report import Report, Table, frame, report
from jaxmle._estimation.bias import covariance_name
from jaxmle._estimation.empirical import count_clusters, lags_of
from jaxmle._estimation.estimate import Status
from jaxmle._estimation.message import describe
from jaxmle._estimation.problem import Problem, Solution
from jaxmle._inference.null_law import Evidence, NullLaw
from jaxmle._inference.wald import entry_limits
from jaxmle._spec.binding import listing

if TYPE_CHECKING:
    from jaxmle.fit import Fit

_CORRECTIONS = {"cox-snell": "Cox and Snell's method", "firth": "Firth's adjusted score"}
_MOST_FITS = 12


def summary(fit: "Fit", *, level: float = 0.95) -> Report:
    """The estimates with their standard errors, Wald limits and tests of zero.

    An entry whose domain ends at zero, or leaves it out, has no such test.

    >>> print(fit.summary())
    Maximum-likelihood fit of logpdf
    status: CONVERGED   observations: 3   log-likelihood: -6.567   AIC: 17.13   BIC: 15.33
    covariance: observed
    <BLANKLINE>
           estimate     se   2.5%  97.5%     z       p
    loc        3.00   1.25   0.56   5.44  2.41  0.0162
    scale     2.160  0.882  0.971  4.808
    """
    fit = jax.device_get(fit)
    if np.ndim(fit.status):
        return _batch_summary(fit)
    problem = fit._solution.problem
    facts = {"status": fit.status, "observations": f"{fit.nobs:,.12g}"}
    facts["log-likelihood"] = f"{fit.loglik:z.3f}"
    if np.isfinite(fit.aic):
        facts |= {"AIC": f"{fit.aic:.2f}", "BIC": f"{fit.bic:.2f}"}
    return report(
        f"Maximum-likelihood fit of {problem.spec.name}",
        _table(fit, level),
        *_maxima(fit),
        alerts=[failure(fit)],
        facts=facts | {"covariance": _covariance(fit._solution)},
        notes=[*_notes(problem), *_unseen(fit._solution)],
    )


def to_frame(fit: "Fit", *, level: float = 0.95) -> Any:
    """The summary's table as a pandas frame. A batch has a row for each data set and entry.

    >>> list(fit.to_frame().columns)
    ['estimate', 'se', 'low', 'high', 'z', 'p']
    """
    fit = jax.device_get(fit)
    columns = {name: np.ravel(values) for name, values in _columns(fit, level).items()}
    if not np.ndim(fit.status):
        return frame(columns, fit.labels, "parameter")
    groups, size = fit._solution.groups, len(fit.labels)
    by, names = "fit" if groups is None else groups.name, _fit_names(fit)
    index = [[name for name in names for _ in range(size)], list(fit.labels) * len(names)]
    columns["status"] = np.repeat([Status(s).name for s in fit.status.ravel()], size)
    return frame(columns, index, [by, "parameter"])


def failure(fit: "Fit") -> str:
    """What went wrong in a concrete fit, or in a batch; empty if all are ``CONVERGED``."""
    status = np.ravel(fit.status)
    if not status.any():
        return ""
    if not np.ndim(fit.status):
        return f"{fit.status}: {fit.message}"
    first = np.flatnonzero(status)[0]
    at = np.unravel_index(first, np.shape(fit.status))
    message = describe(jax.tree.map(lambda x: x[at], fit._solution.estimate), fit.labels)
    counts = Counter(Status(s).name for s in status[status != 0].tolist())
    tally = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    return f"Of {status.size:,} fits: {tally}. The first, {_fit_names(fit)[first]!r}: {message}"


def _columns(fit: "Fit", level: float) -> dict[str, np.ndarray]:
    solution = fit._solution
    theta, se, df = solution.estimate.theta, solution.se, solution.problem.options.df
    lowest, highest = solution.problem.spec.layout.bounds
    z = theta / np.where((lowest < 0) & (highest > 0) & (se > 0), se, np.nan)
    p = NullLaw(1, denominator=df).pvalue(Evidence(z**2, 1))
    low, high = np.moveaxis(entry_limits(solution, level), -1, 0)
    return {"estimate": theta, "se": se, "low": low, "high": high, "t" if df else "z": z, "p": p}


def _table(fit: "Fit", level: float) -> Table:
    columns = _columns(fit, level)
    statistic, se = list(columns)[-2], columns["se"]
    headings = {"low": f"{50 - 50 * level:g}%", "high": f"{50 + 50 * level:g}%"}
    cells = {
        headings.get(name, name): np.where(
            (se > 0) | (name in ("estimate", "se")), numbers.rounded_each(columns[name], se), ""
        )
        for name in ("estimate", "se", "low", "high")
    }
    cells["se"] = np.where(se == 0, "fixed", cells["se"])
    if (tested := np.isfinite(columns["p"])).any():
        z = [f"{z:.2f}" if abs(z) < 1e4 else f"{z:.3g}" for z in columns[statistic]]
        cells[statistic] = np.where(tested, z, "")
        cells["p"] = np.where(tested, list(map(numbers.pvalue, columns["p"])), "")
    return Table(fit.labels, {heading: texts.tolist() for heading, texts in cells.items()})


def _maxima(fit: "Fit") -> list[Table]:
    if len(found := fit.maxima) < 2:
        return []
    columns = {
        "log-likelihood": [
            numbers.rounded(maximum.loglik, 0.1 + abs(maximum.loglik) / 1e8) for maximum in found
        ],
        "status": [maximum.status.name for maximum in found],
    }
    index = ["kept", *map(str, range(2, len(found) + 1))]
    return [Table(index, columns, f"The starts led to {len(found)} distinct results:")]


def _covariance(solution: Solution) -> str:
    problem = solution.problem
    kind, data = problem.options.covariance, problem.data
    details = [] if problem.options.df is None else [f"t on {problem.options.df:g} df"]
    is_one = np.ndim(data.sample.weights) == 1  # a batch keeps no rows
    if kind == "hac" and is_one:
        details.append(f"{lags_of(problem)} lags")
    if kind == "cluster" and is_one:
        details.append(f"{count_clusters(data):,} clusters")
    if kind == "expected" and problem.spec.law.simulated:
        details.append("simulated")
    return ", ".join([str(covariance_name(solution)).lower(), *details])


def _notes(problem: Problem) -> list[str]:
    notes = []
    if bias := problem.options.bias:
        notes.append(f"The estimates are corrected for bias, by {_CORRECTIONS[bias]}.")
    if problem.data.has_sampling_weights:
        notes.append("With sampling weights, the log-likelihood is a pseudo-likelihood.")
    return notes


def _unseen(solution: Solution) -> list[str]:
    """Why entries that have an error under the model have none from the data."""
    lost = np.isnan(solution.se) & np.isfinite(solution._replace(meat=None).se)
    kind, layout = solution.problem.options.covariance, solution.problem.spec.layout
    note = (
        f"The {kind} covariance gives no error for {listing(layout.named(lost))}: too few "
        f"{'clusters' if kind == 'cluster' else 'rows'} determine it to show how it varies."
    )
    return [note] if lost.any() and kind != "expected" else []


def _batch_summary(fit: "Fit") -> Report:
    solution, size = fit._solution, len(fit.labels)
    theta, se = solution.estimate.theta.reshape(-1, size), solution.se.reshape(-1, size)
    shown, status = slice(_MOST_FITS), fit.status.ravel()
    columns = {
        label: [
            f"{numbers.rounded(value, error)} ({numbers.rounded(error, error)})"
            for value, error in zip(theta[shown, i], se[shown, i], strict=True)
        ]
        for i, label in enumerate(fit.labels[:6])
    }
    columns["status "] = [Status(s).name for s in status[shown]]
    is_cut = len(status) > _MOST_FITS or size > 6
    return report(
        f"{len(status):,} maximum-likelihood fits of {solution.problem.spec.name}",
        Table(list(map(str, _fit_names(fit)[shown])), columns, "Estimates (standard errors)"),
        alerts=[failure(fit)],
        facts={"covariance": _covariance(solution)},
        notes=[*_notes(solution.problem), "Only the first are shown: see to_frame()." * is_cut],
    )


def _fit_names(fit: "Fit") -> Any:
    return range(np.size(fit.status)) if fit.groups is None else fit.groups
