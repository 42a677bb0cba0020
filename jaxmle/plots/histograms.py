"""Histograms that stay readable with outliers, ties and failures, and are true densities."""

from typing import Any

import numpy as np

from jaxmle.plots.canvas import Axes, ink

_MOST_BINS = 50
_FENCE = 2.5  # how many widths of the middle 80% the axis may reach beyond it


def bin_edges(
    *samples: np.ndarray, count: float | None = None, split: float = np.nan, tail: float = 0
) -> np.ndarray:
    """Equal bins for the bulk of all the samples, as fine as the first of them can fill.

    Values on a lattice, such as counts or proportions, get a whole number of its points a bin:
    any other width would draw a false comb. ``count`` is the sample's size, if it was thinned.
    Bins for other values are `split_at` ``split``. The share ``tail`` may be cut from each end.
    """
    finite = [kept for sample in samples if len(kept := sample[np.isfinite(sample)])]
    if not finite:
        return np.array([0.0, 1.0])
    first, ends = finite[0], np.array([_bulk(sample, tail) for sample in finite])
    low, high = ends.min(), ends.max()
    if high - low <= 1e-12 * abs(high):
        return low + (abs(low) or 1.0) * np.linspace(-0.21, 0.21, 22)
    spread = np.ptp(np.quantile(first, [0.25, 0.75])) or high - low
    # A little finer than the rule of Freedman and Diaconis, which blurs a peak.
    wanted = (high - low) / (1.5 * spread) * (count or len(first)) ** (1 / 3)
    width = (high - low) / np.ceil(np.clip(wanted, 5, _MOST_BINS))
    if not (step := _lattice_step(first, high - low)):
        return split_at(np.linspace(low, high, round((high - low) / width) + 1), split)
    width = step * max(round(width / step), 1)
    start = first.min() + step * (np.floor((low - first.min()) / step + 1e-3) - 0.5)
    return start + width * np.arange(np.ceil((high - start) / width) + 1)


def split_at(edges: np.ndarray, point: float) -> np.ndarray:
    """Bins of about the same width and with the same start, of which none straddles ``point``."""
    if not edges[0] < point < edges[-1]:
        return edges
    before = round((point - edges[0]) / (edges[1] - edges[0]))
    width = (point - edges[0]) / before if before else edges[1] - edges[0]
    moved = point + width * np.arange(-max(before, 1), np.ceil((edges[-1] - point) / width) + 1)
    moved[0] = min(moved[0], edges[0])  # or rounding could lose the least value
    return moved


def heights(values: np.ndarray, edges: np.ndarray, weights: Any = None) -> np.ndarray:
    """The density in each bin. Values beyond the edges keep their share, and NaNs have none."""
    known = ~np.isnan(values)
    weights = np.ones(known.sum()) if weights is None else weights[known]
    return np.histogram(values[known], edges, weights=weights)[0] / (
        np.diff(edges) * (weights.sum() or 1)
    )


def bars(ax: Axes, density: np.ndarray, edges: np.ndarray, **style: Any) -> None:
    """A filled histogram."""
    style = {"color": "C0", "alpha": 0.45, "linewidth": 0} | style
    ax.bar(edges[:-1], density, np.diff(edges), align="edge", snap=False, **style)


def axis_name(name: str, edges: np.ndarray, *samples: np.ndarray, tail: float = 0) -> str:
    """The name of the axis, which owns up to the values off it, if they outnumber the tails."""
    off = sum(int(((sample < edges[0]) | (sample > edges[-1])).sum()) for sample in samples)
    if off <= 2 * tail * sum(map(len, samples)):
        return name
    return f"{name}  ({off:,} outlier{'s' * (off > 1)} not shown)"


def normal_curve(ax: Axes, mean: float, sd: float, label: str, bounds: Any) -> None:
    """A normal density within ``bounds``, if there is one."""
    if np.isfinite(mean) and 0 < sd < np.inf:
        low, high = np.clip([mean - 3.5 * sd, mean + 3.5 * sd], *bounds)
        x = np.linspace(low, high, 200)
        density = np.exp(-(((x - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
        ax.plot(x, density, color=ink(), linewidth=1.2, label=label)


def _bulk(values: np.ndarray, tail: float) -> tuple[float, float]:
    cut = int(tail * len(values))
    values = np.sort(values)[cut : len(values) - cut]
    low, high = np.quantile(values, [0.1, 0.9])
    if low == high:
        return values.min(), values.max()
    reach = _FENCE * (high - low)
    near = values[(low - reach <= values) & (values <= high + reach)]
    return near.min(), near.max()


def _lattice_step(values: np.ndarray, span: float) -> float:
    """The spacing of values that are tied and evenly spaced; otherwise zero."""
    gaps = np.diff(np.sort(values))
    gaps = gaps[gaps > 1e-5 * span]  # estimates that are equal in theory differ by a tolerance
    if not 0 < len(gaps) < 0.8 * len(values) - 1:
        return 0.0
    multiples = gaps / gaps.min()
    is_even = (abs(multiples - multiples.round()) < 0.01 * multiples).all()
    return gaps.sum() / multiples.round().sum() if is_even else 0.0
