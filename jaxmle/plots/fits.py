"""Plots of a fit: its quantile residuals and its estimates, and the choice among the kinds."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from scipy import special

from jaxmle._estimation.problem import choose
from jaxmle._inference.wald import entry_limits, read_probability
from jaxmle._likelihood.dataset import assemble
from jaxmle._numerics.arrays import is_traced
from jaxmle._spec.errors import InputError
from jaxmle.plots import canvas, density
from jaxmle.plots.canvas import GUIDE, Axes, Canvas, Labels, literal

if TYPE_CHECKING:
    from jaxmle.fit import Fit

_KINDS = ("density", "qq", "estimates", None)
_MOST_RESIDUALS = 20_000
_MOST_POINTS = 2000


def fit(
    fit: "Fit",
    kind: str | None = None,
    *,
    labels: Labels = None,
    level: float = 0.95,
    seed: Any = 0,
    ax: Any = None,
) -> Any:
    """Plot the fit, and return the matplotlib axes.

    Args:
        kind: ``"density"`` draws the fitted density over the data, ``"qq"`` the quantile residuals
            against the normal, and ``"estimates"`` each entry with its Wald interval. The default
            is the density or, with covariates, the Q–Q plot; where the model cannot give that,
            and for a batch, it is the estimates.
        labels: The names or labels of the estimates to show.
        level: Of the intervals, or of the Q–Q plot's pointwise band.
        seed: For the residuals of a discrete response, as in `Fit.residuals`.
        ax: The axes to draw on.

    >>> fit.plot("qq").get_ylabel()
    'Quantile residual'
    """
    kind, level = choose(kind, _KINDS, "kind"), read_probability(level, "level")
    if is_traced(fit):
        raise InputError("A traced fit cannot be plotted: return it from the transform first.")
    fit = jax.device_get(fit)
    is_batch = bool(np.ndim(fit.status))
    if kind in ("density", "qq"):
        if labels is not None or is_batch:
            raise InputError(f'For labels= or a batch of fits, use "estimates", not {kind!r}.')
        return _of_data(fit, kind, level, seed, ax)
    if is_batch:
        return _batch_estimates(fit, labels, level, ax)
    if kind is None and labels is None:
        has_covariates = len(fit._solution.problem.data.columns) > 1
        with suppress(InputError):  # it is raised before anything is drawn
            return _of_data(fit, "qq" if has_covariates else "density", level, seed, ax)
    return _estimates(fit, labels, level, ax)


def _of_data(fit: "Fit", kind: str, level: float, seed: Any, ax: Any) -> Any:
    if np.isnan(fit._solution.problem.data.sample.weights).any():
        raise InputError(f"A {kind!r} plot needs a fit with its data, not a part of a batch.")
    return density.plot(fit._solution, ax) if kind == "density" else _qq(fit, level, seed, ax)


def _qq(fit: "Fit", level: float, seed: Any, ax: Any) -> Any:
    residuals = np.sort(_unweighted(fit).residuals("quantile", seed=seed))
    size, page = len(residuals), Canvas(ax, size=(4.2, 4))
    ranks = np.arange(1, size + 1)
    if size > _MOST_POINTS:  # thinned where the points would only overlap
        scores = special.ndtri(0.5 / size) * np.linspace(-1, 1, _MOST_POINTS)
        ranks = np.unique(np.ceil(size * special.ndtr(scores))).astype(int)
    normal = special.ndtri((ranks - 0.375) / (size + 0.25))
    if not fit._solution.problem.data.has_sampling_weights:
        tails = np.array([[1 - level], [1 + level]]) / 2
        band = special.ndtri(special.betaincinv(ranks, size + 1 - ranks, tails))
        label = f"{canvas.percent(level)} pointwise band"
        page.ax.fill_between(normal, *band, color="0.5", alpha=0.2, linewidth=0, label=label)
    page.ax.plot(normal[[0, -1]], normal[[0, -1]], **GUIDE)
    page.ax.plot(normal, residuals[ranks - 1], "o", markersize=4.5 if size < 100 else 2.5)
    page.ax.set(xlabel="Normal quantile", ylabel="Quantile residual")
    lost = int((~np.isfinite(residuals)).sum())
    alert = f"Not finite: {lost:,} of {size:,} residuals" * bool(lost)
    return page.finish(canvas.status_alert(fit.status), alert)


def _unweighted(fit: "Fit") -> "Fit":
    """The fit with its rows repeated by weight, so that each gets a residual of its own."""
    problem = fit._solution.problem
    weights = problem.data.sample.weights[: problem.data.rows]
    if (weights == 1).all():
        return fit
    # Sampling weights add up to the number of rows, and more than that would overstate the data.
    count = min(round(weights.sum()) or 1, _MOST_RESIDUALS)
    data = assemble(problem.spec, density.typical_rows(problem.data, count))
    return type(fit)(fit._solution._replace(problem=problem._replace(data=data)))


def _estimates(fit: "Fit", labels: Labels, level: float, ax: Any) -> Any:
    solution, layout = fit._solution, fit._solution.problem.spec.layout
    places = canvas.chosen_entries(layout, labels, solution.se != 0)
    page = Canvas(ax, size=(5.2, canvas.height_for(len(places))))
    _intervals(page.ax, solution.estimate.theta[places], entry_limits(solution, level)[places])
    canvas.name_rows(page.ax, [layout.labels[i] for i in places])
    page.ax.set_xlabel(f"Estimate and {canvas.percent(level)} interval")
    if page.ax.get_xlim()[0] < 0 < page.ax.get_xlim()[1]:
        page.ax.axvline(0, **GUIDE)
    return page.finish(canvas.status_alert(fit.status), above=True)


def _batch_estimates(fit: "Fit", labels: Labels, level: float, ax: Any) -> Any:
    solution, layout = fit._solution, fit._solution.problem.spec.layout
    theta, status = solution.estimate.theta.reshape(-1, layout.size), np.ravel(fit.status)
    limits = entry_limits(solution, level).reshape(-1, layout.size, 2)
    varies = (solution.se.reshape(theta.shape) != 0).any(0)
    page, places, note = canvas.entry_panels(ax, layout, labels, varies)
    for panel, i in zip(page.axes, places, strict=True):
        _intervals(panel, theta[:, i], limits[:, i])
        canvas.name_rows(panel, fit.groups or range(len(theta)), most=12)
        panel.set_ylabel(literal(solution.groups.name) if solution.groups else "Data set")
        panel.set_xlabel(f"{literal(layout.labels[i])} and {canvas.percent(level)} interval")
    failed = np.count_nonzero(status)
    alert = f"Not CONVERGED: {failed:,} of {len(status):,} fits" * bool(failed)
    return page.finish(alert, note=note)


def _intervals(ax: Axes, values: np.ndarray, limits: np.ndarray) -> None:
    rows, known = np.arange(len(values)), ~np.isnan(limits).any(1)
    size = 4.5 if len(values) <= canvas.MOST_NAMES else 1.5
    (points,) = ax.plot(values[known], rows[known], "o", markersize=size)
    ax.hlines(rows[known], *limits[known].T, color=points.get_color(), linewidth=size / 3)
    if not known.all():
        style = {"color": canvas.ALERT, "markersize": size + 1, "label": "No standard error"}
        ax.plot(values[~known], rows[~known], "x", **style)
