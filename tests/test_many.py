"""``fit_many`` gives each data set the fit that it would get alone."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmle as jm
from tests.cases.common import LOGIT, UNIFORM
from tests.cases.simulated import AR1, DOSES, NORMAL

Y = np.random.default_rng(0).normal(3, 2, (30, 20))


def test_a_leading_axis():
    fits = NORMAL.fit_many(Y)
    assert_allclose(fits.params["mu"], Y.mean(1))
    assert_allclose(fits.se["var"], Y.var(1) * np.sqrt(2 / 20), rtol=1e-6)
    assert_array_equal(fits.nobs, 20)
    assert (fits.cov.shape, fits.confint()["mu"].shape) == ((30, 2, 2), (30, 2))
    assert jax.tree.map(lambda x: x[4], fits).params["mu"] == fits.params["mu"][4]
    assert_allclose(NORMAL.fit_many(Y, fixed={"mu": 3}).params["var"], ((Y - 3) ** 2).mean(1))


def test_weights_for_each_data_set():
    weights = np.random.default_rng(1).integers(3, size=Y.shape)
    fits = NORMAL.fit_many(np.where(weights > 0, Y, np.nan), freq_weights=weights)
    assert_allclose(fits.params["mu"], np.average(Y, 1, weights))
    assert_array_equal(fits.nobs, weights.sum(1))


@pytest.mark.slow
def test_ten_thousand_groups_of_unequal_size():
    rng = np.random.default_rng(0)
    sizes = np.append(rng.integers(3, 17, 9999), 500)
    site = rng.permutation(np.repeat([f"s{i}" for i in range(10_000)], sizes))
    table = pd.DataFrame({"site": site, "y": rng.normal(size=len(site))})
    fits, groups = NORMAL.fit_many(table, by="site"), table.groupby("site")["y"]
    assert fits.groups == tuple(groups.groups)
    assert_allclose(fits.params["var"], groups.var(ddof=0), rtol=1e-7)
    assert_allclose(fits.se["mu"], np.sqrt(groups.var(ddof=0) / groups.size()), rtol=1e-6)
    assert_array_equal(fits.nobs, groups.size())


def test_clusters_within_groups():
    table = {"y": Y[:3].ravel(), "g": np.repeat([7, 8, 9], 20), "c": np.arange(60) // 4}
    totals = (Y[:3] - Y[:3].mean(1, keepdims=True)).reshape(3, 5, 4).sum(2)
    fits = NORMAL.fit_many(table, by="g", cluster="c")
    assert_allclose(fits.se["mu"], np.sqrt((totals**2).sum(1) * 5 / 4) / 20, rtol=1e-6)


def test_series_of_unequal_length():
    y = Y.ravel()[:14]
    fits = AR1.fit_many(y, by=[0] * 6 + [1] * 8)
    assert_allclose(
        fits.params["phi"], [s[1:] @ s[:-1] / (s[:-1] @ s[:-1]) for s in (y[:6], y[6:])]
    )


def test_failures_are_reported_and_harm_no_other_fit():
    y = np.array([[0, 1, 0, 0, 1, 0, 1, 1], [0, 0, 0, 0, 1, 1, 1, 1]])
    with pytest.warns(jm.FitWarning, match="1 DIVERGED"):
        fits = LOGIT.fit_many(DOSES | {"y": y})
    assert list(fits.status) == [jm.Status.CONVERGED, jm.Status.DIVERGED]
    assert_array_equal(np.isnan(fits.se["b"]), [False, True])
    with pytest.raises(jm.FitError):
        LOGIT.fit_many(DOSES | {"y": y}, on_failure="raise")


def test_an_impossible_start():
    y = np.linspace([1, 1], [5, 50], 10).T
    fits = UNIFORM.fit_many(y, on_failure="ignore")
    assert list(fits.status) == [jm.Status.NONREGULAR, jm.Status.STALLED]
    assert_allclose(fits.params["top"], [5, np.nan])
    with pytest.raises(jm.InputError, match="init="):
        UNIFORM.fit_many(y + 20)


def test_under_jit():
    assert_allclose(jax.jit(lambda y: NORMAL.fit_many(y).params["mu"])(Y), Y.mean(1))


@pytest.mark.parametrize(
    ("model", "data", "options", "words"),
    [
        (NORMAL, Y[0], {}, "by="),
        (NORMAL, np.where(Y[2, 3] == Y, np.nan, Y), {}, "data set 2, in row 3"),
        (NORMAL, {"y": Y[0]}, {"by": "site"}, "site"),
        (NORMAL, Y[0], {"by": [1, 2]}, "by has 2 rows"),
        (NORMAL, Y, {"batched": ["z"]}, "'z'"),
        (NORMAL, Y, {"metod": "bhhh"}, "method"),
        (LOGIT, {"y": Y, "x": Y}, {}, "batched="),
        (LOGIT, {"y": Y, "x": Y[0]}, {"batched": ["x"]}, "is batched"),
    ],
)
def test_refusals(model, data, options, words):
    with pytest.raises(jm.InputError, match=words):
        model.fit_many(data, **options)
