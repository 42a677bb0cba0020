"""The classic examples, against their closed forms."""

import numpy as np
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import optimize, special

import jaxmle as jm
from tests.cases.build import flat
from tests.cases.common import ARCHAEOPTERYX, BERNOULLI, GAMMA, LINE, NORMAL, SAMPLE, UNIFORM

METHODS = ["newton", "fisher", "bhhh", "lbfgs"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("ones", "n", "peak"), [(8, 20, -6), (11, 20, -6), (22, 40, -12)])
def test_bernoulli(ones, n, peak, method):
    fit, p = BERNOULLI.fit(np.arange(n) < ones, method=method), ones / n
    assert_allclose(fit.params["p"], p, rtol=1e-10)
    assert_allclose(1 / fit.cov, [[n / p / (1 - p)]], rtol=1e-6)
    assert round(fit.loglik / np.log(10)) == peak


def test_bernoulli_information():
    assert_allclose(BERNOULLI.expected_information({"p": 0.3}, n=20), [[20 / 0.21]], rtol=1e-10)


def test_normal_score_and_information():
    at, n, gap = {"mu": 1.0, "variance": 2.0}, len(SAMPLE), SAMPLE - 1
    assert_allclose(NORMAL.score(at, SAMPLE), [gap.sum() / 2, -n / 4 + gap @ gap / 8])
    assert_allclose(NORMAL.score(at, SAMPLE, per_row=True)[:, 0], gap / 2)
    assert_allclose(NORMAL.loglik(at, SAMPLE, per_row=True), -(gap**2 / 2 + np.log(4 * np.pi)) / 2)
    cross, last = gap.sum() / 4, gap @ gap / 8 - n / 8
    assert_allclose(NORMAL.observed_information(at, SAMPLE), [[n / 2, cross], [cross, last]])
    assert_allclose(NORMAL.expected_information(at, n=n), np.diag([n / 2, n / 8]), atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_normal(method):
    fit, n = NORMAL.fit(SAMPLE, method=method), len(SAMPLE)
    assert_allclose(flat(fit.params), [SAMPLE.mean(), SAMPLE.var()], rtol=1e-10)
    assert_allclose(flat(fit.se), [SAMPLE.std() / n**0.5, SAMPLE.var() * (2 / n) ** 0.5], rtol=1e-6)
    loglik = -n / 2 * (np.log(2 * np.pi * SAMPLE.var()) + 1)
    assert_allclose([fit.aic, fit.bic], [4 - 2 * loglik, 2 * np.log(n) - 2 * loglik])


def test_invariance():
    by_sd = jm.Model(norm.logpdf, {"loc": 0.0, "scale": jm.positive()}).fit(SAMPLE)
    by_variance, sd = NORMAL.fit(SAMPLE), by_sd.params["scale"]
    assert_allclose(by_variance.params["variance"], sd**2, rtol=1e-10)
    assert_allclose(by_variance.se["variance"], 2 * sd * by_sd.se["scale"], rtol=1e-6)
    assert_allclose(by_variance.loglik, by_sd.loglik)


@pytest.mark.parametrize("method", METHODS)
def test_archaeopteryx(method):
    fit = LINE.fit(ARCHAEOPTERYX, method=method)
    assert_allclose(flat(fit.params), [-3.65958668, 1.19690011, 2.35706085**0.5], rtol=1e-8)
    assert_allclose(flat(fit.se)[:2], [3.45389736, 0.05816093], rtol=1e-6)
    assert_allclose(fit.loglik, -9.23823127, rtol=1e-9)


def test_archaeopteryx_residuals():
    residuals = LINE.fit(ARCHAEOPTERYX).residuals()
    assert_allclose(residuals, [-0.8226, -0.3668, 3.0425, -0.9420, -0.9110], atol=6e-5)


@pytest.mark.parametrize("seed", range(5))
def test_uniform_ends_at_the_largest_value(seed):
    y = np.random.RandomState(seed).uniform(0, 10.0**-seed, 20)
    with pytest.warns(jm.FitWarning, match="NONREGULAR.*top"):
        fit = UNIFORM.fit(y)
    assert_allclose(fit.params["top"], y.max(), rtol=1e-14)
    assert fit.params["top"] >= y.max()
    assert np.isnan(fit.se["top"])


def test_gamma_information():
    information = GAMMA.expected_information({"shape": 0.23, "rate": 5.35}, n=100)
    inverse = [[6.33704832e-4, 1.47405254e-2], [1.47405254e-2, 1.58733396]]
    assert_allclose(np.linalg.inv(information), inverse, rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_gamma(method):
    gap = np.log(SAMPLE.mean()) - np.log(SAMPLE).mean()
    shape = optimize.brentq(lambda a: np.log(a) - special.digamma(a) - gap, 0.1, 100, xtol=1e-14)
    fit = GAMMA.fit(SAMPLE, method=method)
    assert_allclose(flat(fit.params), [shape, shape / SAMPLE.mean()], rtol=1e-9)
