"""``Profile`` and ``Region``: what the likelihood says of one quantity, or of two entries."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxmle import plots
from jaxmle._display import numbers
from jaxmle._display.report import Displayed, Report, Table, frame, report
from jaxmle._estimation.estimate import Status
from jaxmle._estimation.problem import Solution
from jaxmle._inference.profile import (
    Component,
    Interval,
    Profiler,
    Quantity,
    from_the_top,
    prepared,
)
from jaxmle._inference.ray import FAILED, FOUND
from jaxmle._inference.wald import multiplier, read_probability
from jaxmle._likelihood.dataset import whole_number
from jaxmle._spec.binding import listing
from jaxmle._spec.errors import FitWarning, InputError

_CURVE_ROOT = 3.0  # the curve reaches a little past the 99.5% limits


@dataclass(frozen=True, repr=False, eq=False)
class Profile(Displayed):
    """The result of `Fit.profile`. The curve is computed when it is first asked for.

    >>> profile = fit.profile("loc")
    >>> print(profile.values[profile.loglik.argmax()].round(6))
    3.0
    """

    label: str
    estimate: float
    maximum: float
    """The log-likelihood at the estimate: that of the fit, or of a better maximum that was met."""
    alerts: tuple[str, ...]
    _usual: Interval  # at 95%
    _solution: Solution
    _quantity: Quantity | None

    def __getstate__(self) -> dict[str, Any]:
        """A function need not pickle, so its curve is kept in its place."""
        if not isinstance(self._quantity, Component):
            return vars(self)
        return {**vars(replace(self, _quantity=None)), "_curve": self._curve}

    def confint(self, *, level: float = 0.95) -> np.ndarray:
        """(low, high). A limit that is not reached is the edge of the domain, or infinite.

        >>> print(fit.profile("loc").confint().round(3))
        [-0.482  6.482]
        """
        limits, verdicts = self._interval(level)
        if FAILED in verdicts and FAILED not in self._usual.verdicts:
            warn([_failure([self.label])])
        return limits.copy()

    def verdicts(self, *, level: float = 0.95) -> tuple[str, str]:
        """For each side, ``"found"``, ``"edge"``, ``"unbounded"``, or ``"failed"`` with NaN.

        ``"edge"`` is the end of the domain, of a function's range, or of what the data allow.

        >>> fit.profile("loc").verdicts()
        ('found', 'found')
        """
        return self._interval(level).verdicts

    def cutoff(self, *, level: float = 0.95) -> float:
        """The log-likelihood at which the curve crosses the limits.

        >>> print(round(fit.loglik - fit.profile("loc").cutoff(), 3))
        1.921
        """
        return self.maximum - multiplier(level) ** 2 / 2

    @property
    def values(self) -> np.ndarray:
        """Increasing values of the quantity, which reach past its 99.5% limits where they exist."""
        return self._curve[0].copy()

    @property
    def loglik(self) -> np.ndarray:
        """The highest log-likelihood at each of `values`."""
        return self._curve[1].copy()

    @property
    def signed_root(self) -> np.ndarray:
        """The signed root of the likelihood-ratio statistic, a straight line where Wald holds."""
        falls = 2 * np.maximum(self.maximum - self.loglik, 0)
        return np.sign(self.values - self.estimate) * np.sqrt(falls)

    def summary(self) -> Report:
        """The 95% limits, and how each came about.

        >>> print(fit.profile("loc").summary().splitlines()[-1].split())
        ['high', '6.482', 'found']
        """
        limits, verdicts = self._usual
        width = np.ptp(limits) / 10
        cells = {"95% limit": numbers.rounded_each(limits, width), "verdict": verdicts}
        facts = {"estimate": numbers.rounded(self.estimate, width)}
        title = f"Profile likelihood of {self.label}"
        alerts = (status_alert(self._solution), *self.alerts)
        return report(title, Table(["low", "high"], cells), alerts=alerts, facts=facts)

    plot = plots.profile

    def to_frame(self) -> Any:
        """The curve as a pandas frame.

        >>> list(fit.profile("loc").to_frame())
        ['loglik', 'signed_root']
        """
        columns = {"loglik": self.loglik, "signed_root": self.signed_root}
        return frame(columns, self.values, self.label)

    def _interval(self, level: float) -> Interval:
        z = multiplier(level)
        return self._usual if level == 0.95 else self._again(Profiler.interval, z)

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        return self._again(Profiler.curve, _CURVE_ROOT)

    def _again(self, method: Callable[..., Any], z: float) -> Any:
        if self._quantity is None:
            raise InputError("The function was lost in a pickle, and only the 95% limits are kept.")
        result, _, news = from_the_top(self._solution, lambda p: method(p, self._quantity, z))
        warn([text for text in news if text not in self.alerts], depth=5)
        return result


@dataclass(frozen=True, repr=False, eq=False)
class Region(Displayed):
    """The result of `Fit.region`: where the profile of two entries is above `cutoff`.

    >>> region = fit.region("loc", "scale", points=12)
    >>> region.contains(3.5, 2.0), region.contains(3.5, 0.5)
    (True, False)
    """

    labels: tuple[str, str]
    level: float
    estimate: np.ndarray
    boundary: np.ndarray
    """(points, 2), anticlockwise: where rays from the estimate first leave the region."""
    verdicts: tuple[str, ...]
    """For each point, as in `Profile.verdicts`."""
    cutoff: float
    alerts: tuple[str, ...]
    _solution: Solution

    def contains(self, a: float, b: float) -> bool:
        """Whether the region holds a point, by a fit there and not by the boundary's polygon.

        >>> fit.region("loc", "scale", points=4).contains(3.0, -1.0)
        False
        """
        entries = np.array([*map(self._solution.problem.spec.layout.index, self.labels)])
        height = Profiler(self._solution, watchful=False).height(entries, np.array([a, b], float))
        return bool(height >= self.cutoff)

    def summary(self) -> Report:
        """How far the boundary reaches in each entry.

        >>> print(fit.region("loc", "scale", points=4).summary().splitlines()[0])
        95% likelihood-ratio region of loc and scale
        """
        ends = np.fmin.reduce(self.boundary), np.fmax.reduce(self.boundary)
        columns = {"estimate": self.estimate, "lowest": ends[0], "highest": ends[1]}
        width = (ends[1] - ends[0]) / 10
        cells = {name: numbers.rounded_each(x, width) for name, x in columns.items()}
        counts = [f"{self.verdicts.count(v)} {v}" for v in dict.fromkeys((FOUND, *self.verdicts))]
        return report(
            f"{100 * self.level:g}% likelihood-ratio region of {' and '.join(self.labels)}",
            Table(self.labels, cells),
            alerts=(status_alert(self._solution), *self.alerts),
            facts={"boundary points": ", ".join(counts)},
        )

    plot = plots.region

    def to_frame(self) -> Any:
        """The boundary as a pandas frame.

        >>> list(fit.region("loc", "scale", points=4).to_frame())
        ['loc', 'scale', 'verdict']
        """
        columns = dict(zip(self.labels, self.boundary.T, strict=True))
        return frame({**columns, "verdict": self.verdicts}, name="point")


def profiled(
    solution: Solution,
    work: Callable[[Profiler], np.ndarray],
    labels: Callable[[], Sequence[str]],
) -> tuple[np.ndarray, Solution, list[str]]:
    """The limits that ``work`` gives, a row for each label; the best maximum; and any alerts."""
    solution, doubts = prepared(solution)
    limits, best, news = from_the_top(solution, work)
    if np.isnan(limits).any():
        failed = [name for name, row in zip(labels(), limits, strict=True) if np.isnan(row).any()]
        news.append(_failure(failed))
    return limits, best, news + doubts


def profile_of(solution: Solution, quantity: Quantity, label: str) -> Profile:
    """The profile of an entry or a function, followed as far as its 95% limits."""
    solution, doubts = prepared(solution)
    usual, best, news = from_the_top(solution, lambda p: p.interval(quantity, multiplier(0.95)))
    alerts = (*news, *[_failure([label])] * (FAILED in usual.verdicts), *doubts)
    value = float(Profiler(best, watchful=False).value(quantity))
    return Profile(label, value, float(best.estimate.loglik), alerts, usual, best, quantity)


def region_of(solution: Solution, a: str, b: str, level: Any, points: Any) -> Region:
    """The region of the entries labelled ``a`` and ``b``."""
    (solution, doubts), layout = prepared(solution), solution.problem.spec.layout
    entries = np.array([layout.index(a, "a"), layout.index(b, "b")])
    labels = layout.labels[entries[0]], layout.labels[entries[1]]
    if Profiler(solution, watchful=False).dimensions(entries) < 2:
        raise InputError(f"A region needs two entries that vary apart, and {labels} do not.")
    count, fall = whole_number(points, "points", 3), -np.log1p(-read_probability(level, "level"))
    limits, best, news = from_the_top(
        solution, lambda p: p.region(entries, (2 * fall) ** 0.5, count)
    )
    boundary, verdicts, *_ = zip(*limits, strict=True)
    alerts = (*news, *[_failure(labels)] * (FAILED in verdicts), *doubts)
    estimate, cutoff = best.estimate.theta[entries], float(best.estimate.loglik - fall)
    return Region(
        labels, float(level), estimate, np.array(boundary), verdicts, cutoff, alerts, best
    )


def status_alert(solution: Solution) -> str:
    """A sentence on any status but ``CONVERGED``, of one fit or of a batch."""
    names = [Status(s).name for s in np.unique(solution.estimate.status).tolist() if s]
    return f"The fit is {' or '.join(names)}: see its message." if names else ""


def warn(alerts: Sequence[str], depth: int = 3) -> None:
    """Warn of each alert, from the line that called the public method."""
    for alert in filter(None, alerts):
        warnings.warn(alert, FitWarning, stacklevel=depth)


def _failure(labels: Sequence[str]) -> str:
    return (
        f"A limit of {listing(labels)} is NaN: the search over the other parameters found no "
        "maximum there. Try a larger max_steps, or a bootstrap."
    )
