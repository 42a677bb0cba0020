"""Declaring a model: names, domains, pytrees, fixed values and starts."""

import pickle
from functools import partial

import distrax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
import pytest
from jax import nn
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import special

import jaxmle as jm
from tests.cases.build import flat
from tests.cases.common import ARCHAEOPTERYX, GAMMA, LINE, NORMAL, SAMPLE
from tests.faults.test_stale_functions import compiling_nothing

POINTS = np.random.RandomState(1).normal(size=(40, 3)) @ [[1, 0.5, 0], [0, 1, -0.4], [0, 0, 2]]
CHOICES = np.repeat([0, 1, 2], [10, 6, 4])
SHARES = np.array([0.5, 0.3, 0.2])


def test_a_partial_and_a_default_work_as_they_are():
    fit = jm.Model(partial(stats.norm.logpdf, scale=2), {"loc": 0}).fit(SAMPLE)
    assert_allclose([fit.params["loc"], fit.se["loc"]], [SAMPLE.mean(), 2 / 5])


def test_pytrees_labels_and_column_lists():
    def logpdf(y, X, net, noise):
        return stats.norm.logpdf(y, X @ net["w"] + net["bias"][0], noise)

    net = {"w": jm.real(labels=["u", "v"]), "bias": (0.0, jm.positive())}
    model = jm.Model(
        logpdf, {"noise": jm.positive(), "net": net}, columns={"X": ["u", "v"], "y": "z z"}
    )
    assert model.labels == ("noise", "net.w[u]", "net.w[v]", "net.bias[0]", "net.bias[1]")
    fit = model.fit(dict(zip(["u", "v", "z z"], POINTS.T, strict=True)), fixed={"net.bias[1]": 3})
    expected = np.linalg.lstsq(np.c_[POINTS[:, :2], np.ones(40)], POINTS[:, 2])[0]
    assert_allclose([*fit.params["net"]["w"], fit.params["net"]["bias"][0]], expected)
    assert (list(fit.params), fit.nfree, fit.se["net"]["bias"][1]) == (["noise", "net"], 4, 0)


def test_simplex():
    model = jm.Model(lambda y, p: jnp.log(p[y]), {"p": jm.simplex(labels="abc")})
    fit = model.fit(CHOICES)
    assert_allclose(fit.params["p"], SHARES)
    assert_allclose(fit.cov, (np.diag(SHARES) - np.outer(SHARES, SHARES)) / 20, rtol=1e-6)
    assert_allclose(model.score(fit.params, CHOICES), 0, atol=1e-8)
    information = model.observed_information(fit.params, CHOICES)
    assert_allclose(np.linalg.pinv(information, rtol=1e-10), fit.cov, rtol=1e-6)
    held = model.fit(CHOICES, fixed={"p[a]": 0.2})
    assert_allclose(held.params["p"], [0.2, 0.48, 0.32])
    assert (fit.nfree, held.nfree) == (2, 1)


def test_ordered():
    def logpdf(y, cuts):
        return jnp.log(jnp.diff(nn.sigmoid(cuts), prepend=0, append=1)[y])

    model = jm.Model(logpdf, {"cuts": jm.ordered(init=[-1, 1])})
    fit = model.fit(CHOICES)
    assert_allclose(fit.params["cuts"], special.logit([0.5, 0.8]), atol=1e-10)
    assert_allclose(fit.se["cuts"], (20 * np.array([0.25, 0.16])) ** -0.5, rtol=1e-6)
    held = model.fit(CHOICES, fixed={"cuts[1]": -2})
    assert_allclose(special.expit(held.params["cuts"][0]), special.expit(-2) * 10 / 16)


def test_covariance():
    params = {"mean": np.zeros(3), "cov": jm.covariance(init=np.eye(3))}
    model = jm.Model(stats.multivariate_normal.logpdf, params)
    fit, S = model.fit(POINTS), np.cov(POINTS.T, ddof=0)
    assert_allclose(fit.params["cov"], S, rtol=1e-8)
    assert_allclose(fit.se["cov"] ** 2, (S**2 + np.outer(np.diag(S), np.diag(S))) / 40, rtol=1e-6)
    held = model.fit(POINTS, fixed={"cov[0,1]": 0, "cov[2,0]": 0})
    assert_allclose(held.params["cov"], S * [[1, 0, 0], [0, 1, 1], [0, 1, 1]], rtol=1e-8)
    assert (fit.nfree, held.nfree) == (9, 7)


def test_correlation():
    def logpdf(y, R):
        return stats.multivariate_normal.logpdf(y, jnp.zeros(3), R)

    standard = (POINTS - POINTS.mean(0)) / POINTS.std(0)
    fit = jm.Model(logpdf, {"R": jm.correlation(init=np.eye(3))}).fit(standard)
    assert_allclose(fit.params["R"], np.corrcoef(POINTS.T), rtol=1e-8)
    assert (fit.nfree, np.diag(fit.se["R"]).tolist()) == (3, [0, 0, 0])


@pytest.mark.slow
@pytest.mark.parametrize("family", [numpyro.Gamma, distrax.Gamma])
def test_densities_from_other_libraries(family):
    params = {"shape": jm.positive(), "rate": jm.positive()}
    fit = jm.Model(lambda y, shape, rate: family(shape, rate).log_prob(y), params).fit(SAMPLE)
    assert_allclose(fit.cov, GAMMA.fit(SAMPLE).cov, rtol=1e-6)


def test_everything_fixed():
    fit = NORMAL.fit([0.0], fixed={"mu": 0, "variance": 1})
    assert (fit.converged, fit.nfree) == (True, 0)
    assert_allclose(fit.loglik, -np.log(2 * np.pi) / 2)


def test_refits_compile_nothing():
    model = jm.Model(lambda y, mu, sd: stats.norm.logpdf(y, mu, sd), {"mu": 0, "sd": jm.positive()})
    model.fit(np.arange(100))
    with compiling_nothing():
        model.fit(np.arange(110.0), init={"mu": 3}, max_steps=50)
        model.fit(np.arange(90.0), fixed={"sd": 2}, freq_weights=np.arange(90))
        assert_allclose(model.fit(np.full(100, 5.0), fixed={"mu": 2}).params["sd"], 3)


def test_failures_warn_raise_or_pass():
    with pytest.warns(jm.FitWarning, match="STALLED"):
        fit = LINE.fit(ARCHAEOPTERYX, max_steps=2)
    assert np.isnan(flat(fit.se)).all()
    with pytest.raises(jm.FitError, match="max_steps"):
        LINE.fit(ARCHAEOPTERYX, max_steps=2, on_failure="raise")


def test_starts_keep_the_best_and_list_the_others():
    model = jm.Model(lambda y, loc: stats.cauchy.logpdf(y, loc), {"loc": -20.0})
    y = [-20.0, -20, 20, 20, 20]
    assert model.fit(y).params["loc"] < -19
    for starts in (20, [{"loc": -19}, {"loc": 19}, {"loc": 21}]):
        fit = model.fit(y, starts=starts)
        assert [round(float(m.params["loc"])) for m in fit.maxima] == [20, -20]
        assert "2 distinct results" in fit.summary()


def test_lbfgs_without_a_matrix():
    size = 20_000
    model = jm.Model(lambda y, g, mu: -((y - mu[g]) ** 2) / 2, {"mu": np.zeros(size)})
    data = {"y": np.sin(np.arange(2 * size)), "g": np.arange(2 * size) // 2}
    fit = model.fit(data, method="lbfgs", covariance=None, on_failure="ignore")
    assert_allclose(fit.params["mu"], data["y"].reshape(-1, 2).mean(1), atol=1e-6)
    assert (fit.status, fit.cov) == (jm.Status.UNVERIFIED, None)


def test_a_fit_pickles_and_cannot_be_changed():
    fit = LINE.fit(ARCHAEOPTERYX)
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()
    with pytest.raises(AttributeError):
        fit.loglik = 0


def test_annotations_that_only_a_type_checker_can_resolve():
    def logpdf(y: Unimported, mu: Unimported) -> Unimported:  # noqa: F821
        return -((y - mu) ** 2) / 2

    assert_allclose(jm.Model(logpdf, {"mu": 0.0}).fit([1.0, 2.0, 6.0]).params["mu"], 3)
