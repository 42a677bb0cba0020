"""Plots across several studies: power against the effect or n, and bias and spread against n."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle._spec.errors import InputError
from jaxmle.plots import canvas, replicates
from jaxmle.plots.canvas import GUIDE, Axes, Canvas, Labels, legend_entry, literal

if TYPE_CHECKING:
    from jaxmle.rejections import Power
    from jaxmle.study_results import SamplingDistribution

_REACH = 1.96  # Monte Carlo errors, for a 95% bar
_POINTS = {"markersize": 4, "linewidth": 1.3, "elinewidth": 0.9}


def plot_power(
    results: "Iterable[Power] | Mapping[float, Power]", *, name: str | None = None, ax: Any = None
) -> Any:
    """Plot rejection rates, with 95% bars for their Monte Carlo error, and return the axes.

    Where replicates have no p-value, a band spans the rates with them counted each way.

    Args:
        results: Results of `power`. A list is drawn against n, and a dict against its keys, which
            are the effects.
        name: The curve's name in the legend; by default the test's. Pass the same ``ax`` again to
            add another curve.
        ax: The matplotlib axes to draw on.

    >>> def at(loc):
    ...     return jm.power(model, {"loc": loc, "scale": 1.0}, {"loc": 0.0}, n=20, reps=500, seed=0)
    >>> jm.plot_power({loc: at(loc) for loc in (0.0, 0.5, 1.0)}).get_xlabel()
    'Effect'
    """
    by_effect = isinstance(results, Mapping)
    x, points = _ordered(results, "Power", "jm.power")
    if not by_effect and len(set(x)) < len(x):
        raise InputError("These results share an n. Pass a dict of them by effect, or one a size.")
    page, rates = Canvas(ax), np.array([point.rate for point in points])
    errors = _REACH * np.array([point.mcse for point in points])
    tests = dict.fromkeys(replicates.STATISTICS[point.test] for point in points)
    label = legend_entry(", ".join(tests) if name is None else name)
    drawn = page.ax.errorbar(x, rates, errors, fmt="o-", label=label, **_POINTS)
    if alert := replicates.without_pvalue(*points):
        extremes = np.array([point._rejected.extremes for point in points]).T
        page.ax.fill_between(x, *extremes, color=drawn[0].get_color(), alpha=0.15, linewidth=0)
    for alpha in {point.alpha for point in points}:
        page.ax.axhline(alpha, label=f"Nominal size, {canvas.percent(alpha)}", **GUIDE)
    page.ax.set(xlabel="Effect", ylabel="Rejection rate", ylim=(-0.02, 1.03))
    if not by_effect:
        _sizes_axis(page.ax, x)
    return page.finish(alert)


def plot_accuracy(
    studies: "Iterable[SamplingDistribution]", labels: Labels = None, *, ax: Any = None
) -> Any:
    """Plot each estimator's bias and standard deviation against n, with the Cramér–Rao bound.

    The bars are 95% intervals for the Monte Carlo error.

    Args:
        studies: Results of `sampling_distribution` for one model, at several n.
        labels: The names or labels to show. By default, the first 12, or as many as ``ax`` holds.
        ax: matplotlib axes, or an array of them with one for each entry. They are returned.

    >>> truth = {"loc": 0.0, "scale": 1.0}
    >>> studies = [jm.sampling_distribution(model, truth, n=n, reps=500, seed=0) for n in (9, 20)]
    >>> jm.plot_accuracy(studies, "scale").get_ylabel()
    'Bias and sd of scale'
    """
    studies = studies.values() if isinstance(studies, Mapping) else studies
    sizes, points = _ordered(studies, "SamplingDistribution", "jm.sampling_distribution")
    if len({point.labels for point in points}) > 1:
        raise InputError("The studies must all estimate the same parameters.")
    layout, figures = points[0]._recipe.spec.layout, [point._figures() for point in points]
    page, places, note = canvas.entry_panels(ax, layout, labels, (points[0]._se != 0).any(0))
    for panel, i in zip(page.axes, places, strict=True):
        for k, name in enumerate(dict.fromkeys(name for each in figures for name in each)):
            for figure, marks in (("sd", "o-"), ("bias", "s:")):
                measured = np.array([_measured(each, name, figure, i) for each in figures])
                _series(panel, sizes, measured, marks, f"C{k}", f"{name}, {figure}")
        bound = np.sqrt([point.cramer_rao[i, i] for point in points])
        if np.isfinite(bound).any():
            panel.plot(sizes, bound, "--", color=canvas.ink(), lw=1, label="Cramér–Rao bound")
        panel.axhline(0, **GUIDE)
        panel.set_ylabel(f"Bias and sd of {literal(layout.labels[i])}")
        _sizes_axis(panel, sizes)
    status = np.concatenate([point.status for point in points])
    return page.finish(replicates.without_estimate(status), note=note)


def _ordered(results: Any, kind: str, maker: str) -> tuple[np.ndarray, list[Any]]:
    """Results in the order of their keys, if they have any, and else of n."""
    is_keyed = isinstance(results, Mapping)
    members = results.values() if is_keyed else results
    points = list(members) if isinstance(members, Iterable) else [members]
    if not points or any(type(point).__name__ != kind for point in points):
        raise InputError(f"This plot takes a list of the results of {maker}.")
    keys = list(results) if is_keyed else [point.n for point in points]
    if not all(isinstance(key, Real) for key in keys):
        raise InputError(f"The keys must be numbers, the effects, but they are {keys}.")
    order = np.argsort(keys, kind="stable")
    return np.array(keys)[order], [points[i] for i in order]


def _measured(figures: dict[str, Any], estimator: str, figure: str, entry: int) -> Any:
    """A figure and its Monte Carlo error; NaN if this study did not run the estimator."""
    if estimator not in figures:
        return np.nan, np.nan
    return np.array(figures[estimator][figure])[:, entry]


def _series(ax: Axes, x: Any, measured: np.ndarray, marks: str, colour: str, name: str) -> None:
    values, errors = measured.T
    if np.isfinite(values).any():
        style = {"color": colour, "label": legend_entry(name)} | _POINTS
        ax.errorbar(x, values, _REACH * errors, fmt=marks, **style)


def _sizes_axis(ax: Axes, sizes: np.ndarray) -> None:
    ax.set_xlabel("Sample size")
    if sizes.max() >= 8 * sizes.min():
        ax.set_xscale("log")
        ax.minorticks_off()
        shown = sizes[:: -(-len(sizes) // 7)]
        ax.set_xticks(shown, [f"{n:,}" for n in shown])
    elif ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True)
