"""The axes that a plot draws on, and the text that goes round it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmle._estimation.estimate import Status
from jaxmle._spec.errors import InputError
from jaxmle._spec.layout import Layout

Axes = Any  # matplotlib's, which need not be installed
Labels = str | Sequence[str] | None

ALERT = "#c0392b"
GUIDE = {"color": "0.55", "linewidth": 0.8, "zorder": 1.5}
MOST_NAMES = 40

_MOST_PANELS = 12
_TEX = {c: "\\" + c for c in "$_%&#{}"} | {
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "^": r"\^{}",
    "~": r"\~{}",
}


class Canvas:
    """The user's axes, or a new figure with ``count`` panels. No global style is changed."""

    def __init__(self, ax: Any, count: int = 1, *, size: tuple[float, float] = (5.2, 3.5)):
        self._given = ax
        self.axes: list[Axes] = _new_axes(count, size) if ax is None else _read_axes(ax)
        if len(self.axes) < count:
            raise InputError(f"This plot has {count} panels, but ax holds {len(self.axes)}.")
        self.axes = self.axes[:count]
        self.ax = self.axes[0]

    def finish(self, *alerts: str, note: str = "", above: bool = False) -> Any:
        """Add the legend and any warnings, and return what `plot` returns.

        ``above`` keeps the legend off the data, where the figure is our own.
        """
        if alert := "\n".join(filter(None, alerts)):
            style = {"color": ALERT, "fontsize": "small", "fontweight": "bold"}
            self.ax.set_title(literal(alert), loc="left", **style)
        if note and self._given is None:
            self.ax.figure.supxlabel(note, fontsize="small", color="0.4")
        self._legend(self._given is None and (above or len(self.axes) > 1))
        if self._given is not None:
            return self._given
        return self.ax if len(self.axes) == 1 else np.array(self.axes, object)

    def _legend(self, above: bool) -> None:
        entries: dict[str, Any] = {}
        for ax in self.axes:
            handles, names = ax.get_legend_handles_labels()
            entries |= dict(zip(names, handles, strict=True))
        if not entries:
            return
        names = sorted(entries, key=lambda name: _rank(entries[name]))
        owner, style = self.ax, {"edgecolor": "none", "fontsize": "small"}
        if above:
            owner = self.ax.figure
            inches = sum(0.6 + 0.06 * len(name) for name in names)
            columns = math.ceil(len(names) / math.ceil(inches / owner.get_figwidth()))
            style |= {"loc": "outside upper center", "ncols": columns}
        owner.legend([entries[name] for name in names], names, **style)


def entry_panels(
    ax: Any, layout: Layout, labels: Labels, varies: np.ndarray
) -> tuple[Canvas, list[int], str]:
    """A panel for each entry in ``labels``; by default, for the first of those that vary.

    The last result is a note, if some are left out.
    """
    places = chosen_entries(layout, labels, varies)
    room = len(places) if labels is not None else _MOST_PANELS if ax is None else np.size(ax)
    note = f"The first {room} of {len(places):,} entries" * (len(places) > room)
    return Canvas(ax, min(len(places), max(room, 1))), places[:room], note


def chosen_entries(layout: Layout, labels: Labels, varies: np.ndarray) -> list[int]:
    """The places of these labels or names; by default, of the distinct entries that vary."""
    if labels is None:
        distinct = layout.twins >= np.arange(layout.size)
        return np.flatnonzero(distinct & varies if varies.any() else distinct).tolist()
    places = []
    for name in labels if isinstance(labels, list | tuple) else [labels]:
        stems = f"{name}[", f"{name}."
        within = [i for i, label in enumerate(layout.labels) if label.startswith(stems)]
        places += within or [layout.index(name, "labels")]  # type: ignore[arg-type]
    if not places:
        raise InputError("labels is empty.")
    return places


def literal(text: Any) -> str:
    """Text that matplotlib shows as it is, and never takes for a formula."""
    settings = _matplotlib().rcParams
    if settings["text.usetex"]:
        return str(text).translate(str.maketrans(_TEX))
    return str(text).replace("$", r"\$") if settings["text.parse_math"] else str(text)


def legend_entry(text: Any) -> str:
    """The same for a legend, which would drop a name that starts with an underscore."""
    return " " * str(text).startswith("_") + literal(text)


def percent(level: float) -> str:
    return literal(f"{100 * level:g}%")


def ink() -> str:
    """The colour of text, and so of what theory predicts: black, unless the style is dark."""
    return _matplotlib().rcParams["text.color"]


def status_alert(status: Any) -> str:
    """What a plot says of the fit that it rests on."""
    return f"The fit is {Status(int(status))}" if status else ""


def name_rows(ax: Axes, names: Sequence[Any], most: int = MOST_NAMES) -> None:
    """List names down the side, the first at the top. Too many to read are thinned."""
    shown = range(0, len(names), math.ceil(len(names) / most) or 1)
    ax.set_yticks(shown, [literal(names[i]) for i in shown])
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def height_for(rows: int) -> float:
    """The inches that `name_rows` needs."""
    return 1.3 + 0.24 * min(rows, MOST_NAMES)


def _rank(handle: Any) -> int:
    """Bars and histograms come before the lines that they are judged by."""
    return 0 if isinstance(handle, tuple) else 1 if hasattr(handle, "get_patch_transform") else 2


def _new_axes(count: int, size: tuple[float, float]) -> list[Axes]:
    _matplotlib()
    from matplotlib import pyplot

    columns = count if count <= 3 else 2 if count == 4 else 3
    rows = math.ceil(count / columns)
    size = size if count == 1 else (3.5 * columns, 0.4 + 0.75 * size[1] * rows)
    figure = pyplot.figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def _read_axes(ax: Any) -> list[Axes]:
    _matplotlib()
    from matplotlib import axes

    given = list(np.ravel(np.array(ax, object)))
    if not all(isinstance(each, axes.Axes) for each in given):
        raise InputError(f"ax must be matplotlib axes, not a {type(ax).__name__}.")
    return given


def _matplotlib() -> Any:
    try:
        import matplotlib
    except ImportError as error:
        raise ImportError('Plots need matplotlib: pip install "jaxmle[plots]"') from error
    return matplotlib
