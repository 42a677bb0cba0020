"""Histograms of replicates: a sampling distribution, a bootstrap, and a test's statistic."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle._display import numbers
from jaxmle._simulation import outcomes
from jaxmle.plots import canvas, histograms
from jaxmle.plots.canvas import Axes, Canvas, Labels, legend_entry, literal

if TYPE_CHECKING:
    from jaxmle.rejections import Power
    from jaxmle.resampling import Bootstrap
    from jaxmle.study_results import SamplingDistribution

STATISTICS = {"lr": "Likelihood ratio", "wald": "Wald", "score": "Score"}
_TAIL = 0.001  # the farthest replicates are too few to see, and would only stretch the axis


def sampling_distribution(
    study: "SamplingDistribution", labels: Labels = None, *, ax: Any = None
) -> Any:
    """Plot each entry's estimates against their normal limit, with any other estimators.

    The limit is centred on the truth, with the variance of the Cramér–Rao bound. Where there is no
    bound, it takes the fits' own standard errors, if most have one.

    Args:
        labels: The names or labels to show. By default, the first 12, or as many as ``ax`` holds.
        ax: matplotlib axes, or an array of them with one for each entry. They are returned.

    >>> study = jm.sampling_distribution(model, {"loc": 0.0, "scale": 1.0}, n=20, reps=500, seed=0)
    >>> [ax.get_xlabel() for ax in study.plot()]
    ['loc', 'scale']
    """
    layout, estimates = study._recipe.spec.layout, study.entries
    page, places, note = canvas.entry_panels(ax, layout, labels, (study._se != 0).any(0))
    for panel, i in zip(page.axes, places, strict=True):
        samples = {name: values[:, i] for name, values in estimates.items()}
        edges = histograms.bin_edges(*samples.values(), split=study._truth[i], tail=_TAIL)
        _histograms(panel, layout.labels[i], samples, edges)
        _mark(panel, study._truth[i], "Truth")
        if np.isfinite(study._usable[:, i]).any():
            histograms.normal_curve(panel, *_normal_limit(study, i), _near(edges, layout.bounds, i))
    return page.finish(without_estimate(study.status), note=note)


def bootstrap(
    boot: "Bootstrap",
    labels: Labels = None,
    *,
    level: float = 0.95,
    method: str = "percentile",
    ax: Any = None,
) -> Any:
    """Plot each entry's refits and interval, against the normal that the fit's own error implies.

    Args:
        labels, ax: As in the plot of a sampling distribution.
        level, method: As in `confint`.

    >>> fit.bootstrap(reps=200, seed=0, kind="parametric").plot("loc").get_xlabel()
    'loc'
    """
    solution, limits, refits = boot._solution, boot._limits(level, method), boot.entries
    layout, theta = solution.problem.spec.layout, solution.estimate.theta
    page, places, note = canvas.entry_panels(ax, layout, labels, solution.se != 0)
    for panel, i in zip(page.axes, places, strict=True):
        edges = histograms.bin_edges(refits[:, i], tail=_TAIL)
        _histograms(panel, layout.labels[i], {"Refits": refits[:, i]}, edges)
        _mark(panel, theta[i], "Estimate")
        near = _near(edges, layout.bounds, i)
        histograms.normal_curve(panel, theta[i], solution.se[i], "Normal, fit's se", near)
        _interval(panel, limits[i], near, f"{canvas.percent(level)} interval")
    alerts = canvas.status_alert(solution.estimate.status), without_estimate(boot.status)
    return page.finish(*alerts, note=note)


def power(result: "Power", *, ax: Any = None) -> Any:
    """Plot the test's statistics, with those that reject set apart, and return the axes.

    For power against the effect or n, see `plot_power`.

    >>> result = jm.power(model, {"loc": 0.5, "scale": 1.0}, {"loc": 0.0}, n=20, reps=500, seed=0)
    >>> result.plot().get_xlabel()
    'Likelihood ratio statistic'
    """
    page, values = Canvas(ax), np.where(np.isnan(result.pvalues), np.nan, result.statistics)
    edges = histograms.split_at(histograms.bin_edges(values, tail=_TAIL), result.critical)
    density, rejects = histograms.heights(values, edges), edges[:-1] >= result.critical
    rate = numbers.plus_minus(result.rate, result.mcse)[0]
    histograms.bars(page.ax, density * ~rejects, edges, color="0.5")
    histograms.bars(page.ax, density * rejects, edges, alpha=0.7, label=f"Rejected: {rate}")
    _mark(page.ax, result.critical, f"Critical value at {canvas.percent(result.alpha)}")
    name = histograms.axis_name(f"{STATISTICS[result.test]} statistic", edges, values, tail=_TAIL)
    page.ax.set(xlabel=name, ylabel="Density")
    return page.finish(without_pvalue(result))


def without_pvalue(*results: "Power") -> str:
    """A warning, if some replicates have no p-value."""
    lost = np.isnan(np.concatenate([result.pvalues for result in results]))
    return f"No p-value: {lost.sum():,} of {len(lost):,} replicates" * bool(lost.any())


def without_estimate(status: np.ndarray) -> str:
    """A warning, if some replicates have no estimate."""
    lost = ~outcomes.has_estimate(status)
    return f"No estimate: {lost.sum():,} of {len(lost):,} replicates" * bool(lost.any())


def _histograms(ax: Axes, name: str, samples: dict[str, np.ndarray], edges: np.ndarray) -> None:
    """The first sample filled, and the others in outline."""
    for k, (estimator, values) in enumerate(samples.items()):
        density, label = histograms.heights(values, edges), legend_entry(estimator)
        if k == 0:
            histograms.bars(ax, density, edges, label=label)
        elif density.any():
            ax.stairs(density, edges, color=f"C{k}", linewidth=1.4, label=label, zorder=2)
    ax.set_xlabel(histograms.axis_name(literal(name), edges, *samples.values(), tail=_TAIL))
    ax.set_ylabel("Density")


def _mark(ax: Axes, value: float, label: str) -> None:
    if np.isfinite(value):
        ax.axvline(value, color=canvas.ink(), linewidth=0.9, linestyle=":", label=label)


def _interval(ax: Axes, limits: np.ndarray, near: np.ndarray, label: str) -> None:
    """A bar along the axis, with an arrow at an end that lies further out."""
    ends, style = np.clip(limits, *near), {"color": "C1", "clip_on": False, "zorder": 3}
    ax.plot(ends, [0, 0], linewidth=4, solid_capstyle="butt", label=label, **style)
    for end, is_cut, arrow in zip(ends, abs(ends - limits) > 0, "<>", strict=True):
        if is_cut:
            ax.plot(end, 0, arrow, markersize=8, **style)


def _normal_limit(study: "SamplingDistribution", i: int) -> tuple[float, float, str]:
    truth, bound, se = study._truth[i], study.cramer_rao[i, i], study._se[:, i]
    if np.isfinite(bound):
        return truth, np.sqrt(bound), "Normal limit"
    if np.isnan(se).mean() > 0.25:
        return np.nan, np.nan, ""
    centre = truth if np.isfinite(truth) else np.median(study._fits.theta[~np.isnan(se), i])
    return centre, np.nanmedian(se), "Normal, median se"


def _near(edges: np.ndarray, bounds: Any, i: int) -> np.ndarray:
    """How far a curve may stretch the axis: a little past the histogram, within the domain."""
    reach = edges[[0, -1]] + np.ptp(edges) * np.array([-0.3, 0.3])
    return np.clip(reach, bounds[0][i], bounds[1][i])
