"""The plot of an identity check."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle._display import numbers
from jaxmle.plots import canvas
from jaxmle.plots.canvas import ALERT, GUIDE, MOST_NAMES, Axes, Canvas

if TYPE_CHECKING:
    from jaxmle.identities import IdentityCheck

_REACH = 1.96
_LINEAR = 5.0  # the axis is logarithmic further out than this
_FARTHEST = 1e6


def identity_check(check: "IdentityCheck", *, ax: Any = None) -> Any:
    """Plot how far each entry lies from its theory, in Monte Carlo errors, and return the axes.

    The bars are 95% intervals, so one in twenty misses by chance. Entries that fail are red.

    >>> ax = jm.check_identities(model, {"loc": 0.0, "scale": 1.0}, n=20).plot()
    """
    entries = check.entries
    kinds, kind = np.unique(entries["identity"], return_inverse=True)
    rows = np.arange(len(kind)) + np.cumsum(np.diff(kind, prepend=-1) != 0)  # a gap for a heading
    count = len(rows) + len(kinds)
    page, is_named = Canvas(ax, size=(7, canvas.height_for(count))), count <= MOST_NAMES
    z, failed = np.clip(entries["z"], -_FARTHEST, _FARTHEST), entries["pvalue"] <= check.level
    for shown, colour in ((~failed, "C0"), (failed, ALERT)):
        size = {"markersize": 4.5, "linewidth": 1.4} if is_named else {"markersize": 2, "lw": 0.4}
        page.ax.errorbar(z[shown], rows[shown], xerr=_REACH, fmt="o", color=colour, **size)
    page.ax.axvline(0, **GUIDE)
    _scale(page.ax, z)
    firsts = np.flatnonzero(np.diff(rows, prepend=-1) > 1)
    names = dict(zip(rows[firsts] - 1, entries["identity"][firsts], strict=True))
    _name(page.ax, names, dict(zip(rows, entries["entry"], strict=True)) if is_named else {})
    page.ax.set_ylim(count - 0.4, -0.6)
    if is_named:
        _write_figures(page.ax, rows, entries)
    verdict = f"p-value {numbers.pvalue(check.pvalue)}"
    if check.passed:
        page.ax.set_title(f"Passed, {verdict}", loc="left", fontsize="small")
    return page.finish("" if check.passed else f"FAILED, {verdict}")


def _scale(ax: Axes, z: np.ndarray) -> None:
    farthest = np.max(abs(z[~np.isnan(z)]), initial=0) + _REACH
    if farthest > 4 * _LINEAR:
        ax.set_xscale("symlog", linthresh=_LINEAR)
        farthest *= 2
        powers = 10.0 ** np.arange(1, np.log10(farthest), 1 + (farthest > 1e4))
        ticks = [*-powers, 0, *powers]
        ax.set_xticks(ticks, [f"{tick:,.0f}".replace("-", "−") for tick in ticks], size="small")
    ax.set_xlim(-max(1.05 * farthest, _LINEAR), max(1.05 * farthest, _LINEAR))
    ax.set_xlabel("Distance from theory, in Monte Carlo errors")


def _name(ax: Axes, headings: dict[int, str], entries: dict[int, str]) -> None:
    names = headings | entries
    ax.set_yticks(list(names), [canvas.literal(name) for name in names.values()])
    ax.tick_params(axis="y", length=0, labelsize="small")
    for heading in ax.get_yticklabels()[: len(headings)]:
        heading.set_fontweight("bold")


def _write_figures(ax: Axes, rows: np.ndarray, entries: dict[str, np.ndarray]) -> None:
    simulated = numbers.plus_minus(entries["simulated"], entries["mcse"])
    theory = numbers.rounded_each(entries["theory"], entries["mcse"], 2)
    place = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
    style = {"va": "center", "ha": "right", "fontsize": "small"} | place
    offset = 0
    for heading, cells in (("simulated", simulated), ("theory", theory)):
        offset += 12 + 5 * max(map(len, [heading, *cells]))
        ax.annotate(heading, (1, 0), (offset, 0), fontweight="bold", **style)
        for row, cell in zip(rows, cells, strict=True):
            ax.annotate(cell, (1, row), (offset, 0), **style)
