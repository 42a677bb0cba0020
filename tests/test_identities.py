"""The identity check holds its level on correct models, and names what is wrong with others."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmle as jm
from tests.cases.common import GAMMA, LOGIT, UNIFORM
from tests.cases.simulated import AR1, DOSES, NORMAL, SKEWED, STANDARD, assert_rate, normal_logpdf


def test_the_moments_are_those_of_the_whole_sample():
    check = jm.check_identities(NORMAL, STANDARD, n=20)
    y = NORMAL.simulate(STANDARD, n=20, reps=10_000, seed=0)
    scores = np.array([y.sum(1), (y**2 - 1).sum(1) / 2])
    assert check.passed
    assert_allclose(check.mean_score, scores.mean(1))
    assert_allclose(check.score_cov, np.cov(scores))
    assert_allclose(check.mean_information, np.diag([20, 10]), atol=0.15)
    assert_allclose(check.expected_information, np.diag([20, 10]), atol=1e-8)


@pytest.mark.parametrize("reps", [range(10), range(1500, 9000), range(70_000, 30, -7)])
def test_any_range_of_replicates(reps):
    check = jm.check_identities(NORMAL, STANDARD, n=20, reps=reps)
    y = NORMAL.simulate(STANDARD, n=20, reps=reps, seed=0)
    assert_allclose(check.mean_score, [y.sum(1).mean(), (y**2 - 1).sum(1).mean() / 2])


def test_the_level_with_few_rows_and_skewed_scores():
    checks = (jm.check_identities(GAMMA, SKEWED, n=4, reps=1000, seed=s) for s in range(200))
    pvalues = np.array([check.pvalue for check in checks])
    for level in (0.05, 0.3):
        assert_rate(np.mean(pvalues <= level), level, 200)


def gev(y, loc, scale, xi):
    log_t = -jnp.log1p(xi * (y - loc) / scale) / xi
    return (xi + 1) * log_t - jnp.exp(log_t) - jnp.log(scale)


@pytest.mark.slow
def test_the_level_where_the_support_moves_and_the_scores_have_heavy_tails():
    def support(loc, scale, xi):
        return jm.interval(-np.inf, loc - scale / xi)

    model = jm.Model(gev, {"loc": 0.0, "scale": jm.positive(), "xi": -0.1}, support=support)
    truth = {"loc": 3.0, "scale": 2.0, "xi": -0.18}
    checks = (jm.check_identities(model, truth, n=20, reps=1000, seed=s) for s in range(500))
    pvalues = np.array([check.pvalue for check in checks])
    for level in (0.01, 0.05):
        assert_rate(np.mean(pvalues <= level), level, 500)


def test_a_simplex():
    params = {"p": jm.simplex(init=np.ones(3) / 3)}
    model = jm.Model(lambda y, p: jnp.log(p[y]), params, support=jm.integers(0, 2))
    assert jm.check_identities(model, {"p": [0.2, 0.3, 0.5]}, n=10).passed


@pytest.mark.parametrize("a", [0.0, -12.0])
def test_covariates_and_events_too_rare_to_see(a):
    assert jm.check_identities(LOGIT, {"a": a, "b": 1.0}, data=DOSES, reps=2000).passed


def test_a_series():
    assert jm.check_identities(AR1, {"phi": 0.5}, n=50).passed


def test_the_uniform_fails():
    check = jm.check_identities(UNIFORM, {"top": 2.0}, n=10)
    assert not check.passed
    assert_allclose(check.mean_score, [-5])
    assert "E[score] = 0 fails for 'top'" in check.summary()


@pytest.mark.parametrize("rate", [1.0, 2.0])
def test_a_lost_constant_fails(rate):
    model = jm.Model(lambda y, rate: -rate * y, {"rate": jm.positive()}, support=jm.positive())
    check = jm.check_identities(model, {"rate": rate}, n=10)
    assert not check.passed
    assert "constant" in check.summary()


def test_a_sampler_that_is_too_wide_fails():
    def sampler(key, mu, var):
        return mu + 1.1 * jnp.sqrt(var) * jax.random.normal(key)

    model = jm.Model(normal_logpdf, {"mu": 0.0, "var": jm.positive()}, sampler=sampler)
    check = jm.check_identities(model, STANDARD, n=1)
    assert not check.passed
    assert "sampler" in check.summary()
    assert check.to_frame().loc[("E[score] = 0", "mu"), "pvalue"] > 0.001


@pytest.mark.slow
def test_a_sampler_with_heavy_tails_fails():
    def sampler(key, mu, var):
        z = jax.random.normal(key, (4,))
        return mu + jnp.sqrt(var) * z[0] / jnp.sqrt(jnp.mean(z[1:] ** 2))  # Student's t

    model = jm.Model(normal_logpdf, {"mu": 0.0, "var": jm.positive()}, sampler=sampler)
    assert not jm.check_identities(model, STANDARD, n=20, reps=1000).passed
