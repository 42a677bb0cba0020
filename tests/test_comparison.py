"""The table of rival fits."""

import numpy as np
import pytest
from scipy import stats

import jaxmle as jm
from tests.cases.common import GAMMA, NORMAL, SAMPLE


def test_the_table():
    fits = NORMAL.fit(SAMPLE), GAMMA.fit(SAMPLE[::-1], fixed={"shape": 1})
    normal = stats.norm.logpdf(SAMPLE, SAMPLE.mean(), SAMPLE.std()).sum()
    loglik = np.array([normal, stats.expon.logpdf(SAMPLE, 0, SAMPLE.mean()).sum()])
    aic, table = np.array([4, 2]) - 2 * loglik, jm.compare(*fits)
    assert table.to_frame()["aic"].to_dict() == pytest.approx({"normal": aic[0], "gamma": aic[1]})
    assert table.bic == pytest.approx(np.log(25) * np.array([2, 1]) - 2 * loglik)
    assert table.weight[0] / table.weight[1] == pytest.approx(np.exp((aic[1] - aic[0]) / 2))
    assert table.best == table.names[aic.argmin()]


def test_names():
    fit = NORMAL.fit(SAMPLE)
    assert jm.compare([fit, fit]).names == ("normal 1", "normal 2")
    assert jm.compare({"<a>": fit}, b=fit).names == ("<a>", "b")
    assert "<a>" not in jm.compare({"<a>": fit})._repr_html_()


def test_counted_rows_are_the_same_data_as_repeated_ones():
    counts = np.arange(25) % 3
    table = jm.compare(NORMAL.fit(SAMPLE, freq_weights=counts), NORMAL.fit(SAMPLE.repeat(counts)))
    assert table.bic[0] == pytest.approx(table.bic[1])


def test_a_fit_with_no_maximum_is_not_ranked():
    stalled = GAMMA.fit(SAMPLE, max_steps=1, on_failure="ignore")
    table = jm.compare(stalled, NORMAL.fit(SAMPLE))
    assert (table.best, table.weight[1]) == ("normal", 1)
    assert "STALLED" in table.summary()


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (np.log(SAMPLE), {}, "responses differ"),
        (SAMPLE[1:], {}, "25 observations"),
        (SAMPLE, {"prob_weights": SAMPLE}, "prob_weights"),
    ],
)
def test_other_data_are_refused(data, options, words):
    with pytest.raises(jm.InputError, match=words):
        jm.compare(NORMAL.fit(SAMPLE), NORMAL.fit(data, **options))
