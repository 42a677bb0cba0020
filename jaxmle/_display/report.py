"""One description of a result, shown as text in a terminal and as HTML in a notebook."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

_WIDTH = 88
_MOST_ROWS = 60


class Table(NamedTuple):
    """Cells that are already text, by column heading."""

    index: Sequence[str]
    columns: Mapping[str, Sequence[str]]
    caption: str = ""

    def rows(self) -> list[list[str]]:
        """The headings and then the rows, less the middle of a very long table."""
        body = [list(map(str, row)) for row in zip(self.index, *self.columns.values(), strict=True)]
        if len(body) > _MOST_ROWS:
            gap = [f"({len(body) - _MOST_ROWS} more)"] + ["…"] * len(self.columns)
            body = [*body[: _MOST_ROWS - 10], gap, *body[-10:]]
        return [["", *self.columns], *body]


class Report(str):
    """The text of a summary, which a notebook shows as HTML."""

    _html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def report(
    title: str,
    *tables: Table,
    alerts: Sequence[str] = (),
    facts: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
) -> Report:
    """A summary. ``alerts`` come first and stand out; ``facts`` are short, ``notes`` sentences."""
    pairs = [f"{name}: {value}" for name, value in (facts or {}).items()]
    alerts, notes = [text for text in alerts if text], [text for text in notes if text]
    result = Report(_as_text(title, alerts, pairs, tables, notes))
    result._html = _as_html(title, alerts, pairs, tables, notes)
    return result


class Displayed(ABC):
    """A result that shows its summary when it is printed or displayed."""

    @abstractmethod
    def summary(self) -> Report:
        """A table for a terminal or a notebook."""

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def frame(columns: Mapping[str, Any], index: Any = None, name: Any = None) -> Any:
    """A pandas frame, whose index is called ``name``. Lists of each give several levels."""
    try:
        import pandas
    except ImportError as error:
        raise ImportError('to_frame needs pandas: pip install "jaxmle[tables]"') from error
    return pandas.DataFrame(dict(columns), index=index).rename_axis(name)


def _as_text(
    title: str, alerts: list[str], pairs: list[str], tables: Sequence[Table], notes: list[str]
) -> str:
    head = [title, *(_wrap(alert, "!! ") for alert in alerts), *_flow(pairs)]
    blocks = ["\n".join(head), *map(_table_text, tables), "\n".join(map(_wrap, notes))]
    return "\n\n".join(block for block in blocks if block)


def _wrap(text: str, mark: str = "") -> str:
    indent = {"initial_indent": mark, "subsequent_indent": mark}
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False, **indent)


def _flow(pairs: list[str]) -> list[str]:
    lines: list[str] = []
    for pair in pairs:
        if lines and len(lines[-1]) + len(pair) + 3 <= _WIDTH:
            lines[-1] += f"   {pair}"
        else:
            lines.append(pair)
    return lines


def _table_text(table: Table) -> str:
    rows = table.rows()
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for label, *cells in rows
    ]
    return "\n".join([table.caption] * bool(table.caption) + lines)


_ALERT = "border-left:4px solid #c0392b;background:rgba(192,57,43,.12);padding:.4em .8em"
_CELL = "padding:.2em .7em;white-space:nowrap;font-variant-numeric:tabular-nums;text-align:"
# These classes tell MathJax, in its versions 2 and 3, that a $ in a label is only a $.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def _as_html(
    title: str, alerts: list[str], pairs: list[str], tables: Sequence[Table], notes: list[str]
) -> str:
    facts = " ".join(_tag("span", pair, "white-space:nowrap;margin-right:1.2em") for pair in pairs)
    parts = [
        _tag("div", title, "font-weight:bold"),
        *(_tag("div", alert, f"{_ALERT};font-weight:bold;margin:.4em 0") for alert in alerts),
        f"<div>{facts}</div>",
        *map(_table_html, tables),
        *(_tag("div", note, "font-size:90%;opacity:.8") for note in notes),
    ]
    return f'<div class="{_NO_MATH}" style="max-width:60em">{"".join(parts)}</div>'


def _table_html(table: Table) -> str:
    def line(row: list[str], tag: str) -> str:
        cells = "".join(_tag(tag, cell, f"{_CELL}right") for cell in row[1:])
        return f"<tr>{_tag('th', row[0], f'{_CELL}left')}{cells}</tr>"

    head, *body = table.rows()
    caption = _tag("caption", table.caption, "caption-side:top;text-align:left")
    return (
        '<table style="border-collapse:collapse;margin:.6em 0">'
        f'{caption}<thead style="border-bottom:1px solid">{line(head, "th")}</thead>'
        f"<tbody>{''.join(line(row, 'td') for row in body)}</tbody></table>"
    )


def _tag(name: str, text: str, style: str) -> str:
    return f'<{name} style="{style}">{escape(text)}</{name}>'
