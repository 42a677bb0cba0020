"""Summaries: digits that errors support, warnings that stand out, and names that stay text."""

import pickle
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

from jaxmle._display import numbers
from jaxmle._display.report import Table, frame, report
from tests.cases.common import ARCHAEOPTERYX, BERNOULLI, LINE

HOSTILE = ["<script>alert(1)</script>", "$a_b$ & 'c'", '"><img src=x onerror=f()>', "&lt;"]


class Page(HTMLParser):
    """The tags of some HTML, and each piece of its text with the tags round it."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self._open = set(), {}, []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self._open += [tag] * (tag != "br")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.texts[data] = tuple(self._open)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1.19690011, 0.05816093, "1.1969"),
        (-3.65958668, 3.45389736, "-3.66"),
        (123456.7, 2345.0, "123460"),
        (1e9 + 0.125, 0.5, "1000000000.125"),
        (1.23456e-9, 2.5e-11, "1.2346e-09"),
        (1.23456e12, 2.5e10, "1.2346e+12"),
        (0.12345, 0.09996, "0.123"),
        (-1e-9, 1.0, "0.00"),
        (1 / 3, np.nan, "0.333333"),
        (1 / 3, 0.0, "0.333333"),
        (np.inf, 1.0, "inf"),
    ],
)
def test_a_value_keeps_the_digits_that_its_error_supports(value, error, text):
    assert numbers.rounded(value, error) == text


def test_a_value_and_its_monte_carlo_error_share_a_notation():
    texts = numbers.plus_minus([0.94812, 0.0259191, 2.0], [0.00703, 4.51e-5, np.nan])
    assert texts == ["0.9481 ± 0.0070", "0.025919 ± 0.000045", "2"]


def test_a_pvalue_claims_no_digits_far_in_the_tail():
    assert [*map(numbers.pvalue, (0.5, 0.000537, 1e-40))] == ["0.500", "0.000537", "<1e-16"]


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text_in_every_part_of_the_html(name):
    table = Table([f"{name}1"], {f"{name}2": [f"{name}3"]}, f"{name}4")
    summary = report(name, table, alerts=[name], facts={name: name}, notes=[f"{name}5"])
    page = Page(summary._repr_html_())
    assert not page.tags & {"script", "img"}
    expected = {name, f"⚠ {name}", f"{name}: {name}", *(f"{name}{i}" for i in range(1, 6))}
    assert expected <= set(page.texts)
    assert "mathjax_ignore" in summary._repr_html_().partition(">")[0]


def test_names_cannot_break_a_line_or_command_a_terminal():
    summary = report("t\x1b[2J", Table(["a\nb", "\u202ec"], {"x": ["1", "2"]}))
    assert summary.splitlines() == [r"t\x1b[2J", "", "         x", r"a\nb     1", r"\u202ec  2"]


def test_wide_characters_and_accents_keep_columns_straight():
    summary = report("t", Table(["年齢", "e\u0301", "dose"], {"x": ["1", "2", "3"]}))
    assert summary.splitlines()[-3:] == ["年齢  1", "e\u0301     2", "dose  3"]


def test_a_long_table_keeps_its_ends_and_counts_the_rest():
    names = [f"row{i}" for i in range(2060)]
    lines = report("t", Table(names, {"x": names})).splitlines()
    assert len(lines) < 70
    assert lines[-1].startswith("row2059")
    assert any(line.startswith("(2,000 more)") for line in lines)


def test_a_failure_comes_first_and_stands_out_even_without_styles():
    fit = BERNOULLI.fit([0, 0, 0], on_failure="ignore")
    assert repr(fit).splitlines()[1].startswith("!! BOUNDARY")
    texts = Page(fit._repr_html_()).texts
    warning = list(texts)[1]
    assert warning.startswith("⚠ BOUNDARY")
    assert "strong" in texts[warning]


def test_a_regular_fit_shows_the_same_figures_both_ways_and_no_warning():
    fit = LINE.fit(ARCHAEOPTERYX)
    assert {"1.1969", "0.0582", "-3.66", "3.45"} <= {*str(fit).split()}
    assert {"1.1969", "0.0582", "-3.66", "3.45"} <= {*Page(fit._repr_html_()).texts}
    assert "!!" not in str(fit)
    assert "⚠" not in fit._repr_html_()


def test_a_summary_pickles_with_its_html():
    summary = report("t", Table(["a"], {"x": ["1"]}))
    assert pickle.loads(pickle.dumps(summary))._repr_html_() == summary._repr_html_()


def test_without_pandas_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r'pip install "jaxmle\[tables\]"'):
        frame({"x": [1]})
