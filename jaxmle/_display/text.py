"""A report as plain text, for a terminal."""

import re
import textwrap
import unicodedata
from typing import Any

Grid = tuple[str, list[list[str]]]
"""A table's caption, and its rows with the headings first."""

_WIDTH = 88
# Controls, and the marks that break a line or reverse its direction.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(value: Any) -> str:
    """``value`` as text that cannot break a table's lines or send a terminal commands."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def render(
    title: str, alerts: list[str], facts: list[str], grids: list[Grid], notes: list[str]
) -> str:
    """Alerts are marked at the start of each line."""
    head = [title, *(_wrap(alert, "!! ") for alert in alerts), *_flow(facts)]
    blocks = ["\n".join(head), *(_table(*grid) for grid in grids), "\n".join(map(_wrap, notes))]
    return "\n\n".join(block for block in blocks if block)


def _wrap(text: str, mark: str = "") -> str:
    indent: dict[str, Any] = {"initial_indent": mark, "subsequent_indent": mark}
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False, **indent)


def _flow(facts: list[str]) -> list[str]:
    lines: list[str] = []
    for fact in facts:
        if lines and len(lines[-1]) + len(fact) + 3 <= _WIDTH:
            lines[-1] += f"   {fact}"
        else:
            lines.append(fact)
    return lines


def _table(caption: str, rows: list[list[str]]) -> str:
    first, *widths = (max(map(_width, column)) for column in zip(*rows, strict=True))
    lines = [caption] * bool(caption)
    for label, *cells in rows:
        padded = [_space(cell, width) + cell for cell, width in zip(cells, widths, strict=True)]
        lines.append("  ".join([label + _space(label, first), *padded]).rstrip())
    return "\n".join(lines)


def _space(text: str, width: int) -> str:
    return " " * (width - _width(text))


def _width(text: str) -> int:
    """The columns that ``text`` takes: two for an East Asian character, and none for an accent."""
    seen = (character for character in text if not unicodedata.combining(character))
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in seen)
