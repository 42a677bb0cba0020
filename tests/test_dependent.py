"""Series, with dependent=True. R's figures come from tests/cases/make_corrections.R."""

from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.signal import lfilter
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import jaxmle as jm
from tests.cases.build import flat
from tests.cases.series import ARMA, GARCH, HIDDEN_MARKOV, STATIONARY_GARCH, series

LAKE = series("LakeHuron")


def lagged(y, a, b, sigma):
    return norm.logpdf(y[1:], a + b * y[:-1], sigma)


AR_PARAMS = {"a": 0.0, "b": 0.0, "sigma": jm.positive()}
AR = jm.Model(lagged, AR_PARAMS, dependent=True)
JOINT = jm.Model(lambda y, a, b, sigma: lagged(y, a, b, sigma).sum(), AR_PARAMS, dependent=True)


@cache
def lake():
    return ARMA.fit(LAKE)


def statsmodels_maximum(**fixed):
    """The largest log-likelihood with ``phi`` or ``theta`` held."""
    arima = sm.tsa.ARIMA(LAKE, order=(1, 0, 1))

    def loss(free):
        phi, theta = fixed.get("phi", free[0]), fixed.get("theta", free[0])
        return -arima.loglike(np.array([579 + free[1], phi, theta, free[2]]))

    bounds = [(-0.99, 0.99), (-5, 5), (0.1, 2)]
    return -optimize.minimize(loss, [0.5, 0, 0.5], bounds=bounds, tol=1e-12).fun


@pytest.mark.slow
@pytest.mark.parametrize(
    "init", [None, {"phi": -0.9, "theta": 0.9}, {"mean": 579.0}, {"mean": -1e4, "sigma": 1e-3}]
)
def test_exact_arma_from_naive_starts(init):
    fit = ARMA.fit(LAKE, init=init)
    assert_allclose(flat(fit.params), [0.744899, 0.320589, 579.05545, 0.689159], atol=1e-6)
    assert_allclose(flat(fit.se), [0.077709, 0.113530, 0.350098, 0.049234], atol=1e-6)
    assert_allclose([fit.loglik, fit.nobs], [-103.245261, 98], atol=1e-6)


def test_garch_agrees_with_fgarch():
    y = series("MarkPound")
    fit = GARCH.fit(y)
    theta = flat(fit.params)
    assert_allclose(theta, [-0.0061904147, 0.0107613915, 0.1531339045, 0.8059737816], rtol=2e-6)
    assert_allclose(fit.loglik, -1106.60788104, atol=1e-7)
    # fGarch's Hessian comes from coarse differences, so finer ones follow.
    assert_allclose(flat(fit.se), [0.008461996, 0.002837517, 0.02642161, 0.03338127], rtol=0.01)

    def terms(theta):
        mu, omega, alpha, beta = theta
        squares = np.append(((y - mu) ** 2).mean(), (y - mu) ** 2)
        variance = lfilter([1], [1, -beta], omega + alpha * squares[:-1], zi=[beta * squares[0]])
        return stats.norm.logpdf(y, mu, np.sqrt(variance[0]))

    bread = np.linalg.inv(-approx_hess3(theta, lambda theta: terms(theta).sum(), 1e-5))
    scores = approx_fprime(theta, terms, centered=True)
    meat = scores.T @ scores
    kinds = {"observed": bread, "opg": np.linalg.inv(meat), "sandwich": bread @ meat @ bread}
    for kind, cov in kinds.items():
        assert_allclose(flat(fit.with_covariance(kind).se), np.sqrt(np.diag(cov)), rtol=1e-4)


def test_hidden_markov_agrees_with_statsmodels():
    y = series("growth")
    fit = HIDDEN_MARKOV.fit(y)
    model = sm.tsa.MarkovRegression(y, 2, switching_variance=True)
    theirs, entries = model.fit(), [0, 2, 4, 5, 6, 7]
    assert_allclose(flat(fit.params)[entries], theirs.params, rtol=1e-4)
    assert_allclose(flat(fit.se)[entries], theirs.bse, rtol=1e-3)
    assert_allclose([fit.loglik, fit.aic], [theirs.llf, theirs.aic], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "name"), [(STATIONARY_GARCH, "MarkPound"), (HIDDEN_MARKOV, "growth")]
)
def test_identities_hold_at_the_fit(model, name):
    assert jm.check_identities(model, model.fit(series(name)).params, n=200, reps=4000).passed


@pytest.mark.parametrize("kind", ["sandwich", "hac", "cluster"])
def test_terms_that_leave_out_the_first_row_are_a_regression(kind):
    decades = np.arange(98) // 10
    options = {
        "sandwich": ("HC0", None),
        "hac": ("HAC", {"maxlags": 3}),
        "cluster": ("cluster", {"groups": decades[1:], "use_correction": False}),
    }
    theirs = sm.OLS(LAKE[1:], sm.add_constant(LAKE[:-1])).fit("qr", *options[kind]).cov_params()
    ours = AR.fit(LAKE, covariance=kind, cluster=decades if kind == "cluster" else None).cov
    assert_allclose(ours[:2, :2], theirs * (10 / 9 if kind == "cluster" else 1), rtol=1e-6)


def test_a_joint_density_has_no_row_scores():
    fit = JOINT.fit(LAKE)
    assert_allclose(fit.cov, AR.fit(LAKE).cov, rtol=1e-6, atol=1e-6)
    for kind in "opg", "sandwich", "hac":
        with pytest.raises(jm.InputError, match="each row"):
            fit.with_covariance(kind)


@pytest.mark.slow
def test_tests_profiles_and_derived_quantities():
    fit = lake()
    statistic = 2 * (fit.loglik - statsmodels_maximum(theta=0.0))
    assert_allclose(jm.lr_test(fit, {"theta": 0.0}).statistic, statistic, rtol=1e-5)
    assert_allclose(jm.wald_test(fit, {"theta": 0.0}).statistic, (0.320589 / 0.11353) ** 2, 1e-4)
    assert jm.score_test(fit, {"theta": 0.0}).pvalue < 0.05
    for end in fit.profile("phi").confint():
        drop = 2 * (fit.loglik - statsmodels_maximum(phi=end))
        assert_allclose(drop, stats.chi2.ppf(0.95, 1), rtol=1e-4)
    half_life = fit.derive(lambda phi: jnp.log(0.5) / jnp.log(phi))
    assert_allclose(half_life.se, np.log(2) / np.log(0.744899) ** 2 / 0.744899 * 0.077709, 1e-4)


@pytest.mark.slow
def test_studies_and_the_parametric_bootstrap_draw_whole_series():
    fit = lake()
    study = jm.sampling_distribution(ARMA, fit.params, n=98, reps=300, seed=1)
    assert 0.9 < study.coverage["theta"] < 0.98
    boot = fit.bootstrap(reps=300, seed=2, kind="parametric")
    assert_allclose(flat(boot.se), flat(fit.se), rtol=0.2)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ARMA.fit(LAKE, freq_weights=np.ones(98)),
        lambda: ARMA.fit(LAKE, prob_weights=np.ones(98)),
        lambda: ARMA.fit(LAKE, bias="firth"),
        lambda: lake().bootstrap(reps=10, seed=0),
        lambda: lake().bootstrap(reps=10, seed=0, kind="cluster"),
        lambda: lake().predict(),
        lambda: lake().residuals(),
    ],
)
def test_what_needs_independent_rows_refuses(call):
    with pytest.raises(jm.InputError, match="independent rows"):
        call()


def test_draws_need_a_sampler():
    with pytest.raises(jm.InputError, match="whole series"):
        AR.simulate({"a": 0, "b": 0.2, "sigma": 1}, n=5, seed=0)
