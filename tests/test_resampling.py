"""The bootstrap against SciPy and closed forms, and White's test against Jarque and Bera's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxmle as jm
from tests.cases.common import LOGIT
from tests.cases.simulated import AR1, DOSES, NORMAL

Y = np.random.default_rng(0).exponential(size=20)


@pytest.fixture(scope="module")
def fit():
    return NORMAL.fit(Y)


@pytest.mark.parametrize("method", ["percentile", "bca"])
def test_cases_against_scipy(fit, method):
    boot, rng = fit.bootstrap(reps=40_000, seed=0), np.random.default_rng(0)
    theirs = stats.bootstrap((Y,), np.mean, n_resamples=40_000, method=method, random_state=rng)
    assert_allclose(boot.se["mu"], Y.std() / np.sqrt(20), rtol=0.015)
    limits = boot.confint(method=method)["mu"]
    assert_allclose(limits, theirs.confidence_interval, atol=0.12 * boot.se["mu"])


def test_parametric(fit):
    boot = fit.bootstrap(reps=40_000, seed=0, kind="parametric")
    assert stats.kstest(20 * boot.estimates["var"] / Y.var(), stats.chi2(19).cdf).pvalue > 0.001
    exact = 20 * Y.var() / stats.chi2.ppf([0.95, 0.05], 19)
    assert_allclose(boot.confint(level=0.9, method="bca")["var"], exact, rtol=0.04)
    assert pickle.loads(pickle.dumps(boot)).se == boot.se


def test_clusters(fit):
    boot = fit.bootstrap(reps=10_000, seed=0, kind="cluster", cluster=np.arange(20) // 4)
    means = Y.reshape(5, 4).mean(1)
    assert_allclose(boot.se["mu"], means.std() / np.sqrt(5), rtol=0.03)
    assert np.isfinite(boot.confint(method="bca")["mu"]).all()


@pytest.mark.parametrize("kind", ["cases", "parametric"])
def test_frequency_weights_are_repeated_rows(kind):
    counts = np.array([4, 0, 3, 1, 2, 2, 3, 5])
    fits = NORMAL.fit(Y[:8], freq_weights=counts), NORMAL.fit(np.repeat(Y[:8], counts))
    weighted, repeated = (fit.bootstrap(reps=500, seed=0, kind=kind) for fit in fits)
    assert_allclose(weighted.estimates["var"], repeated.estimates["var"], rtol=1e-6)
    assert_allclose(*(b.confint(method="bca")["mu"] for b in (weighted, repeated)), rtol=1e-6)


def test_large_frequency_weights():
    boot = NORMAL.fit(Y, freq_weights=np.full(20, 5e7)).bootstrap(reps=2000, seed=0)
    assert_allclose(boot.se["mu"], Y.std() / np.sqrt(1e9), rtol=0.06)


@pytest.mark.slow
def test_sampling_weights_travel_with_their_rows():
    weights, rng = 1 + Y, np.random.default_rng(0)
    rows = rng.integers(20, size=(20_000, 20))
    boot = NORMAL.fit(Y, prob_weights=weights).bootstrap(reps=20_000, seed=0)
    assert_allclose(boot.se["mu"], np.average(Y[rows], 1, weights[rows]).std(), rtol=0.03)


def test_fixed_values_stay_fixed():
    boot = NORMAL.fit(Y, fixed={"var": 2.0}).bootstrap(reps=100, seed=0)
    assert boot.se["var"] == 0
    assert_array_equal(boot.confint(method="bca")["var"], [2, 2])


def test_refits_that_run_off_stay_in_the_tail():
    fit = LOGIT.fit(DOSES | {"y": [0, 1, 0, 0, 1, 0, 1, 1]})
    boot = fit.bootstrap(reps=200, seed=0, kind="parametric")
    assert boot.counts[jm.Status.DIVERGED] > 10
    assert boot.confint()["b"][1] == np.inf
    assert "DIVERGED" in boot.alert


def test_a_series():
    fit = AR1.fit(AR1.simulate({"phi": 0.5}, n=50, seed=0))
    boot = fit.bootstrap(reps=2000, seed=0, kind="parametric")
    assert_allclose(boot.se["phi"], np.sqrt((1 - fit.params["phi"] ** 2) / 50), rtol=0.12)
    with pytest.raises(jm.InputError, match="independent"):
        fit.bootstrap(reps=10, seed=0)


def test_refusals(fit):
    for options, words in [({"kind": "case"}, "cases"), ({"kind": "cluster"}, "cluster=")]:
        with pytest.raises(jm.InputError, match=words):
            fit.bootstrap(reps=10, seed=0, **options)
    with pytest.raises(jm.InputError, match="batch"):
        NORMAL.fit_many([Y, Y]).bootstrap(reps=10, seed=0)


def test_the_information_matrix_test_rejects_a_wrong_model():
    result = jm.information_matrix_test(NORMAL.fit(Y**2))
    assert (result.pvalue < 0.01, result.df, result.failures) == (True, 2, 0)
    assert_allclose(result.to_frame()["se_ratio"]["var"] ** 2, 1 + stats.kurtosis(Y**2) / 2, 1e-6)


def test_the_information_matrix_test_holds_its_size():
    samples = np.random.default_rng(1).normal(size=(60, 20))
    results = [
        jm.information_matrix_test(NORMAL.fit(y), reps=199, seed=i) for i, y in enumerate(samples)
    ]
    assert stats.kstest([result.pvalue for result in results], "uniform").pvalue > 0.001
    statistics = [result.statistic for result in results]
    assert stats.pearsonr(statistics, stats.jarque_bera(samples, axis=1).statistic)[0] > 0.8
