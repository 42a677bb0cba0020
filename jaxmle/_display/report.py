"""One description of a result, shown as text in a terminal and as HTML in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxmle._display import html, text
from jaxmle._display.text import printable

_MOST_ROWS = 60


@dataclass(frozen=True)
class Table:
    """Cells that are already text, by column heading."""

    index: Sequence[str]
    columns: Mapping[str, Sequence[str]]
    caption: str = ""

    def rows(self) -> list[list[str]]:
        """The headings and then the rows, less the middle of a very long table."""
        body = list(zip(self.index, *self.columns.values(), strict=True))
        if len(body) > _MOST_ROWS:
            gap = (f"({len(body) - _MOST_ROWS:,} more)", *"…" * len(self.columns))
            body = [*body[: _MOST_ROWS - 10], gap, *body[-10:]]
        return [list(map(printable, row)) for row in [("", *self.columns), *body]]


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
    grids = [(printable(table.caption), table.rows()) for table in tables]
    parts = printable(title), _sentences(alerts), _sentences(pairs), grids, _sentences(notes)
    result = Report(text.render(*parts))
    result._html = html.render(*parts)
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


def _sentences(texts: Sequence[str]) -> list[str]:
    return [printable(each) for each in texts if each]
