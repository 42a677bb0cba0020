"""Predictions, residuals, Fisher scoring and the expected covariance, through the public calls."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from jax.scipy import stats as js
from scipy import stats

import jaxmle as jm
from tests.cases.build import EXPECTED, flat, model_of, reference


def line(y, x, a, b, sigma):
    return js.norm.logpdf(y, a + b * x, sigma)


LINE = jm.Model(line, {"a": 0.0, "b": 0.0, "sigma": jm.positive()}, support=jm.real())
BONES = {"x": np.array([38.0, 56, 59, 64, 74]), "y": np.array([41.0, 63, 70, 72, 84])}


@pytest.fixture(scope="module")
def bones():
    return LINE.fit(BONES)


def test_a_line_agrees_with_least_squares(bones):
    peer = sm.OLS(BONES["y"], sm.add_constant(BONES["x"])).fit()
    new = pd.DataFrame({"x": [0.0, 50, 1e4]}, index=["<i>", "b", "c"])
    expected = peer.get_prediction(sm.add_constant(new.x.to_numpy()))
    table = bones.predict(new).to_frame()
    assert list(table.index) == list(new.index)
    np.testing.assert_allclose(table.value, expected.predicted_mean, 1e-7)
    np.testing.assert_allclose(table.se, expected.se_mean * np.sqrt(3 / 5), 1e-6)
    np.testing.assert_allclose(bones.residuals(), peer.resid, atol=1e-6)
    assert "&lt;i&gt;" in bones.predict(new)._repr_html_()


def test_predictions_follow_the_covariance(bones):
    peer = sm.OLS(BONES["y"], sm.add_constant(BONES["x"])).fit(cov_type="HC0", use_t=True)
    found = pickle.loads(pickle.dumps(bones.with_covariance("sandwich", df=3).predict()))
    np.testing.assert_allclose(found.confint(level=0.9), peer.get_prediction().conf_int(alpha=0.1))


def test_a_quantile_inherits_the_error_of_the_scale(bones):
    z, mean, found = stats.norm.ppf(0.99), bones.predict(), bones.predict(quantile=0.99)
    np.testing.assert_allclose(found.value, mean.value + z * bones.params["sigma"], 1e-10)
    np.testing.assert_allclose(found.se, np.hypot(mean.se, z * bones.se["sigma"]), 1e-7)


def test_quantile_residuals_of_wild_outliers_are_precise():
    fit = LINE.fit(BONES, fixed={"a": 0.0, "sigma": 0.01})
    expected = (BONES["y"] - fit.params["b"] * BONES["x"]) / 0.01
    np.testing.assert_allclose(fit.residuals("quantile"), expected, 1e-9)


def test_a_row_of_weight_zero_may_be_missing(bones):
    data = {"x": np.append(BONES["x"], [np.nan, 60]), "y": np.append(BONES["y"], [1, np.nan])}
    fit = LINE.fit(data, freq_weights=[1, 1, 1, 1, 1, 0, 0])
    np.testing.assert_allclose(fit.residuals(), [*bones.residuals(), np.nan, np.nan], atol=1e-6)
    assert np.isnan(fit.predict().value).tolist() == [False] * 5 + [True, False]


def test_counts_agree_with_statsmodels_and_scipy():
    case, _, fit, _ = reference("poisson_insurance")
    data = case.data()
    peer = sm.GLM(data["y"], data["X"], sm.families.Poisson(), exposure=data["holders"]).fit()
    expected = peer.get_prediction(data["X"], exposure=data["holders"])
    found = fit.predict()
    np.testing.assert_allclose(found.se, expected.se_mean, 1e-5)
    np.testing.assert_allclose(found.confint(), expected.conf_int(), 1e-5)

    law, median = stats.poisson(found.value), fit.predict(quantile=0.5)
    np.testing.assert_array_equal(median.value, law.ppf(0.5))
    assert np.isnan(median.se).all()

    residuals = fit.residuals("quantile", seed=4)
    share = (stats.norm.cdf(residuals) - law.cdf(data["y"] - 1)) / law.pmf(data["y"])
    assert 0 < share.min() < share.max() < 1
    assert stats.kstest(share, "uniform").pvalue > 0.001
    np.testing.assert_array_equal(fit.residuals("quantile", seed=jax.random.key(4)), residuals)
    assert (fit.residuals("quantile", seed=5) != residuals).all()


def test_a_probability_has_limits_on_the_logit_scale():
    model = jm.Model(js.bernoulli.logpmf, {"p": jm.unit()}, support=jm.integers(0, 1))
    fit = model.fit([1] + [0] * 19)
    np.testing.assert_allclose(fit.predict().confint()[0], fit.confint()["p"], 1e-8)


def test_only_what_rests_on_an_edge_loses_its_error():
    params = {"loc": 0.0, "scale": jm.interval(5, 9)}
    model = jm.Model(js.norm.logpdf, params, support=jm.real())
    fit = model.fit([1.0, 2.0, 6.0], on_failure="ignore")
    np.testing.assert_allclose(fit.predict().se, 5 / np.sqrt(3), 1e-6)
    assert np.isnan(fit.predict(quantile=0.9).se).all()
    assert "BOUNDARY" in fit.predict().summary()
    assert "every row" in fit.predict().summary()


@pytest.mark.slow
def test_an_edge_where_the_formula_fails_predicts_its_limit():
    def negbin(y, mean, alpha):
        return js.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * mean))

    model = jm.Model(negbin, {"mean": jm.positive(), "alpha": jm.positive()}, support=jm.integers())
    y = np.repeat([1, 2, 3, 4, 5], [4, 11, 16, 9, 3])
    fit = model.fit(y, on_failure="ignore")
    np.testing.assert_allclose(fit.predict().value, y.mean(), rtol=1e-6)
    levels = stats.norm.cdf(fit.residuals("quantile"))
    np.testing.assert_array_equal(stats.poisson.ppf(levels, y.mean()), y)


def test_predictions_keep_the_index_of_the_fitted_table():
    y = pd.Series([1.0, 2.0, 6.0], index=[7, 3, 5])
    model = jm.Model(js.norm.logpdf, {"loc": 0.0}, support=jm.real())
    assert list(model.fit(y).predict().to_frame().index) == [7, 3, 5]


def test_a_cauchy_has_quantiles_and_no_mean():
    model = jm.Model(lambda y, loc: js.cauchy.logpdf(y, loc), {"loc": 0.0}, support=jm.real())
    fit = model.fit([-0.5, 0.2, 0.9])
    np.testing.assert_allclose(fit.predict(quantile=0.75).value, 1.2, 1e-7)
    for call in fit.predict, fit.residuals:
        with pytest.raises(jm.InputError, match="no mean"):
            call()


def test_bad_input(bones):
    for call, message in [
        (lambda: bones.predict(quantile=1.0), "quantile must"),
        (lambda: bones.predict({"z": [1.0]}), "'x'"),
        (lambda: bones.predict({"x": [np.nan]}), "'x'"),
        (lambda: bones.residuals("pearson"), "kind"),
        (lambda: bones.residuals("quantile", seed=0.5), "seed"),
        (lambda: jax.jit(lambda fit: fit.residuals())(bones), "traced"),
    ]:
        with pytest.raises(jm.InputError, match=message):
            call()


def test_a_missing_support_is_named():
    model = jm.Model(lambda y, rate: jnp.log(rate) - rate * y, {"rate": jm.positive()})
    fit = model.fit([1.0, 2.0])
    for call in (
        fit.predict,
        lambda: fit.residuals("quantile"),
        lambda: fit.with_covariance("expected"),
        lambda: model.fit([1.0, 2.0], method="fisher"),
    ):
        with pytest.raises(jm.InputError, match="support="):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXPECTED if "se_expected" in EXPECTED[name]])
def test_expected_covariance_agrees_with_r(name):
    case, _, fit, expected = reference(name)
    if case.support == "other":
        fit = model_of(case, support=lambda n: jm.integers(0, n)).fit(case.data())
    found = fit.with_covariance("expected").se
    for parameter, se in expected["se_expected"].items():
        np.testing.assert_allclose(found[parameter], se, rtol=3e-3)


@pytest.mark.parametrize("name", ["probit_swisslabor", "poisson_insurance"])
def test_fisher_scoring_reaches_r_s_maximum(name):
    case, model, _, expected = reference(name)
    fit = model.fit(case.data(), method="fisher")
    miss = (flat(fit.params) - flat(expected["params"])) / flat(expected["se"])
    np.testing.assert_array_less(abs(miss), 1e-3)
