"""Plots of a profile likelihood and of a joint region, each beside its quadratic approximation."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle._display import numbers
from jaxmle._inference import delta
from jaxmle._inference.profile import Component
from jaxmle._inference.ray import EDGE, FOUND
from jaxmle.plots import canvas
from jaxmle.plots.canvas import GUIDE, Axes, Canvas, legend_entry, literal

if TYPE_CHECKING:
    from jaxmle.profiles import Profile, Region

_DASHED = {"linestyle": "--", "linewidth": 1}
_QUADRATIC = "Quadratic approximation"
_SEE_SUMMARY = "See the warnings in summary()"


def profile(
    profile: "Profile",
    *,
    log: bool = True,
    level: float = 0.95,
    name: str | None = None,
    ax: Any = None,
) -> Any:
    """Plot the curve relative to its maximum, with its quadratic approximation and the interval.

    Args:
        log: False draws the likelihood itself.
        level: Of the interval.
        name: The curve's name in the legend, for several on the same axes.
        ax: The matplotlib axes to draw on, which are returned.

    >>> fit.profile("scale").plot(log=False).get_xlabel()
    'scale'
    """
    limits, verdicts = profile.confint(level=level), profile.verdicts(level=level)
    cutoff, found = profile.cutoff(level=level) - profile.maximum, np.array(verdicts) == FOUND
    found &= limits != profile.estimate
    x = np.append(profile.values, limits[found])
    y = np.append(profile.loglik - profile.maximum, np.full(found.sum(), cutoff))
    x, y = x[np.argsort(x)], y[np.argsort(x)]
    page, scaled = Canvas(ax), (lambda height: height) if log else np.exp
    label = "Profile" if name is None else legend_entry(name)
    (curve,) = page.ax.plot(x, scaled(y), marker="o" if len(x) < 3 else "", label=label)
    colour, floor = curve.get_color(), min(-4.5, 1.25 * cutoff)
    if 0 < (se := _standard_error(profile)) < np.inf:
        z = np.linspace(-1, 1, 101) * np.sqrt(-2 * floor)
        z = z[_within_domain(profile, profile.estimate + se * z)]
        style = {"color": colour, "label": _QUADRATIC if name is None else None} | _DASHED
        page.ax.plot(profile.estimate + se * z, scaled(-(z**2) / 2), **style)
    low, high = np.where(np.isnan(limits), profile.estimate, limits)
    inside, text = (low <= x) & (x <= high), _interval_text(limits, level)
    style = {"color": colour, "alpha": 0.15, "linewidth": 0, "label": None if name else text}
    page.ax.fill_between(x[inside], scaled(y[inside]), floor if log else 0, **style)
    page.ax.axhline(scaled(cutoff), **GUIDE)
    # The room at the top is for the legend.
    page.ax.set_ylim((floor, -0.3 * floor) if log else (0, 1.3))
    page.ax.set_yticks([y for y in page.ax.get_yticks() if floor <= y <= scaled(0) + 1e-9])
    page.ax.set_xlabel(literal(profile.label))
    page.ax.set_ylabel("Relative log-likelihood" if log else "Relative likelihood")
    return page.finish(_alert(profile))


def region(region: "Region", *, name: str | None = None, ax: Any = None) -> Any:
    """Plot the region, with the estimate and the ellipse of the quadratic approximation.

    The outline is left open where the region has no end.

    Args:
        name: The region's name in the legend, for several on the same axes.
        ax: The matplotlib axes to draw on, which are returned.

    >>> fit.region("loc", "scale", points=12).plot().get_ylabel()
    'scale'
    """
    page, closed = Canvas(ax, size=(4.6, 4)), np.isin(region.verdicts, [FOUND, EDGE])
    boundary = _smoothed(region)
    outline = boundary if closed.all() else np.where(closed[:, None], boundary, np.nan)
    label = f"{canvas.percent(region.level)} region" if name is None else legend_entry(name)
    (line,) = page.ax.plot(*np.vstack([outline, outline[:1]]).T, label=label)
    style = {"color": line.get_color(), "label": _QUADRATIC if name is None else None} | _DASHED
    if np.isfinite(ellipse := _ellipse(region)).all():
        page.ax.plot(*ellipse.T, **style)
    page.ax.plot(*region.estimate, "+", color=line.get_color(), markersize=9)
    _fill(page.ax, boundary, line.get_color())
    if ax is not None:  # the legend must go inside, so make room above the region
        top = np.nanmax([*outline[:, 1], *ellipse[:, 1], region.estimate[1]])
        page.ax.update_datalim([(region.estimate[0], top + 0.2 * page.ax.dataLim.height)])
        page.ax.autoscale_view()
    page.ax.set(xlabel=literal(region.labels[0]), ylabel=literal(region.labels[1]))
    gaps = f"No limit in {(~closed).sum()} of {len(closed)} directions" * (not closed.all())
    return page.finish(_alert(region), gaps, above=True)


def _standard_error(profile: "Profile") -> float:
    """From the curvature at the top, whatever covariance the fit reports."""
    solution, quantity = profile._solution._replace(meat=None), profile._quantity
    if isinstance(quantity, Component):
        jacobian = quantity.function.expand(solution.estimate.theta)[1]
        return delta.spread(solution, jacobian).se[quantity.row]
    return np.nan if quantity is None else solution.se[quantity]


def _within_domain(profile: "Profile", values: np.ndarray) -> np.ndarray:
    if isinstance(profile._quantity, Component):
        return np.ones(len(values), bool)
    low, high = (end[profile._quantity] for end in profile._solution.problem.spec.layout.bounds)
    return (low <= values) & (values <= high)


def _interval_text(limits: np.ndarray, level: float) -> str:
    sizes = np.full(2, np.ptp(limits)) if np.isfinite(limits).all() else abs(limits)
    low, high = numbers.rounded_each(limits, sizes)
    return f"{canvas.percent(level)} interval: {low} to {high}"


def _smoothed(region: "Region") -> np.ndarray:
    """A regular region has no corners, so a spline through its points is truer than a polygon."""
    points = region.boundary
    if region._solution.estimate.status or set(region.verdicts) != {FOUND}:
        return points
    from scipy.interpolate import Akima1DInterpolator

    # Akima's spline does not overshoot. The repeats at each end close it smoothly.
    spline = Akima1DInterpolator(np.arange(-len(points), 2 * len(points)), np.tile(points, (3, 1)))
    return spline(np.arange(4 * len(points)) / 4)


def _ellipse(region: "Region") -> np.ndarray:
    solution = region._solution._replace(meat=None)
    layout = solution.problem.spec.layout
    jacobian = np.arange(layout.size) == np.array([[layout.index(x)] for x in region.labels])
    cov = delta.spread(solution, 1.0 * jacobian).cov * -2 * np.log1p(-region.level)
    with np.errstate(invalid="ignore"):
        reach = np.sqrt(np.diag(cov))
        lag = np.arccos(np.clip(cov[0, 1] / reach.prod(), -1, 1))
    return region.estimate + reach * np.cos(np.linspace(0, 2 * np.pi, 200)[:, None] - [0, lag])


def _fill(ax: Axes, boundary: np.ndarray, colour: Any) -> None:
    """Shade the region as far as the axes reach, without letting an endless one stretch them."""
    low, high = np.sort([ax.get_xlim(), ax.get_ylim()]).T
    corners = np.clip(boundary[~np.isnan(boundary).any(1)], low, high)
    if len(corners):
        ax.fill(*corners.T, color=colour, alpha=0.15, linewidth=0)
    if np.isinf(boundary).any():
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))


def _alert(result: "Profile | Region") -> str:
    status = canvas.status_alert(result._solution.estimate.status)
    return status or _SEE_SUMMARY * bool(result.alerts)
