"""A report as HTML, for a notebook.

GitHub, and Jupyter for an untrusted notebook, drop some or all styles. So whatever must stand out
does so by its tags as well.
"""

import re
from html import escape

from jaxmle._display.text import Grid

_ALERT = (
    "border-left:4px solid #c0392b;background:rgba(192,57,43,.12);padding:.4em .8em;margin:.4em 0"
)
_CELL = "white-space:nowrap;text-align:"
_TABLE = "border-collapse:collapse;margin:.7em 0;font-variant-numeric:tabular-nums"
# These classes tell MathJax, in its versions 2 and 3, that a $ in a label is only a $.
_NO_MATH = "tex2jax_ignore mathjax_ignore"
_DECIMAL = re.compile(r"-?\d+\.(\d+)")


def render(
    title: str, alerts: list[str], facts: list[str], grids: list[Grid], notes: list[str]
) -> str:
    """One element, in which all that is passed here stays text."""
    warning = "<br>".join(f"⚠ {escape(alert)}" for alert in alerts)
    spans = "&emsp; ".join(_tag("span", fact, "white-space:nowrap") for fact in facts)
    parts = [
        f"<div><strong>{escape(title)}</strong></div>",
        f'<div role="alert" style="{_ALERT}"><strong>{warning}</strong></div>' * bool(alerts),
        f"<div>{spans}</div>",
        *(_table(*grid) for grid in grids),
        *(_tag("div", note, "font-size:90%;opacity:.8") for note in notes),
    ]
    return f'<div class="{_NO_MATH}" style="max-width:60em;overflow-x:auto">{"".join(parts)}</div>'


def _table(caption: str, rows: list[list[str]]) -> str:
    places = [max(map(_decimals, column)) for column in zip(*rows, strict=True)]
    head, *body = (_row(row, places, "td" if i else "th") for i, row in enumerate(rows))
    title = _tag("caption", caption, f"caption-side:top;{_CELL}left") * bool(caption)
    return (
        f'<table style="{_TABLE}">{title}<thead style="border-bottom:1px solid">{head}</thead>'
        f"<tbody>{''.join(body)}</tbody></table>"
    )


def _row(row: list[str], places: list[int], tag: str) -> str:
    cells = [_tag("th", row[0], f"padding:.2em .7em;{_CELL}left")]
    for cell, most in zip(row[1:], places[1:], strict=True):
        style = f"padding:.2em .7em;{_CELL}right"
        if 0 < _decimals(cell) < most:  # line up the decimal points
            style += f";padding-right:calc(.7em + {most - _decimals(cell)}ch)"
        cells.append(_tag(tag, cell, style))
    return f"<tr>{''.join(cells)}</tr>"


def _decimals(cell: str) -> int:
    return len(found[1]) if (found := _DECIMAL.fullmatch(cell)) else 0


def _tag(name: str, text: str, style: str) -> str:
    return f'<{name} style="{style}">{escape(text)}</{name}>'
