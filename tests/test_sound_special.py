"""Repaired special functions and their derivatives, against mpmath."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy import special, stats

from jaxmle._numerics.sound import repair

seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)


@cache
def derivatives(fn, *orders):
    """The partial derivatives of the repaired ``fn(*params)`` of the given orders, over points."""

    def one(order, params):
        current = repair(lambda params: fn(*params))
        for i in np.repeat(range(len(order)), order):
            current = partial(lambda f, i, params: jax.grad(f)(params)[i], current, i)
        return current(tuple(params))

    return jax.jit(jax.vmap(lambda params: jnp.stack([one(order, params) for order in orders])))


def check(fn, exact, points, orders, rtol=1e-12, atol=0.0):
    points = np.array(points, float).reshape(len(points), -1)
    with mp.workdps(60):
        expected = [
            [float(mp.diff(exact, [*map(mp.mpf, point)], order)) for order in orders]
            for point in points
        ]
    np.testing.assert_allclose(derivatives(fn, *orders)(points), expected, rtol=rtol, atol=atol)


UP_TO_THIRD = [(0,), (1,), (2,), (3,)]


def exact_lgamma(x):
    return mp.loggamma(x).real


def exact_log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def exact_log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


@seeded
@given(st.floats(-12, 15))
def test_lgamma_at_any_scale(exponent):
    check(special.gammaln, exact_lgamma, [10**exponent], UP_TO_THIRD, rtol=2e-14, atol=4e-15)


@pytest.mark.parametrize("x", [-1e-9, -0.3, -1.7, -20.2, 1.0, 2.0, 8.0])
def test_lgamma_at_negative_arguments_and_seams(x):
    check(special.gammaln, exact_lgamma, [x], UP_TO_THIRD, rtol=2e-14)


def test_lgamma_keeps_its_special_values():
    x = jnp.array([0.0, -1.0, -7.0, jnp.inf, jnp.nan, 1e300])
    np.testing.assert_allclose(repair(special.gammaln)(x), special.gammaln(x), rtol=1e-14)


@seeded
@given(st.floats(-30, 30) | st.floats(-1e8, -30))
def test_log_ndtr_into_the_far_tails(x):
    check(special.log_ndtr, exact_log_ndtr, [x], UP_TO_THIRD, rtol=2e-13)


def test_log_ndtr_keeps_its_special_values():
    values = repair(special.log_ndtr)(jnp.array([-jnp.inf, jnp.inf, jnp.nan]))
    np.testing.assert_array_equal(values, [-np.inf, 0, np.nan])


def test_log_of_a_normal_probability_does_not_underflow():
    check(lambda x: jnp.log(stats.norm.cdf(x)), exact_log_ndtr, [-60, 0, 9], [(0,), (2,)])


def test_betaln_at_equal_and_at_far_apart_arguments():
    points = [(2, 2), (9, 9), (0.01, 30), (1e12, 0.5), (3, 1e10), (1e9, 1e9)]
    check(special.betaln, exact_log_beta, points, [(0, 0), (1, 0), (2, 0), (1, 1), (0, 3)])


def test_incomplete_gamma_in_its_shape():
    def exact(a, x):
        return mp.gammainc(a, x, mp.inf, regularized=True)

    points = [(0.01, 0.5), (0.5, 0.001), (0.5, 200), (3, 3), (50, 35)]
    check(special.gammaincc, exact, points, [(0, 0), (1, 0), (1, 1), (3, 0)], rtol=1e-10)


def test_incomplete_gamma_at_the_ends_of_its_range():
    found = derivatives(special.gammainc, (0, 0), (1, 0))(np.array([[2, 0], [2, np.inf], [-1, 1]]))
    np.testing.assert_array_equal(found, [[0, 0], [1, 0], [np.nan, np.nan]])


def test_incomplete_beta_in_its_shapes():
    def exact(a, b, x):
        return mp.betainc(a, b, 0, x, regularized=True)

    points = [(0.5, 0.5, 0.97), (2, 5, 1e-4), (0.1, 40, 0.03), (60, 0.5, 0.45)]
    check(special.betainc, exact, points, [(0, 0, 0), (1, 0, 1), (1, 2, 0)], rtol=1e-10)


def test_power_of_either_sign():
    points = [(0.3, 2.5), (40, -3), (1, 0), (1e-8, 1)]
    check(jnp.power, mp.power, points, [(0, 0), (1, 0), (1, 1), (0, 2), (3, 0)], atol=1e-20)
    x, y = jnp.meshgrid(*[jnp.array([-jnp.inf, -2, -1, 0, 0.5, 1, 3, jnp.inf, jnp.nan])] * 2)
    np.testing.assert_allclose(repair(jnp.power)(x, y), np.array(x**y), rtol=1e-15)


@pytest.mark.parametrize(
    "softplus",
    [
        jax.nn.softplus,
        lambda x: jnp.logaddexp(2 * x, x) - x,
        lambda x: -jnp.log(1 - jax.nn.sigmoid(x)),
        lambda x: jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x))),
        lambda x: x + jax.nn.relu(-x) + jnp.log1p(jnp.exp(-jnp.abs(x))),
        lambda x: jnp.where(x > 0, x, 0) + jnp.log(jnp.exp(-jnp.abs(x)) + 1),
        lambda x: jnp.log1p(jnp.exp(jnp.minimum(x, -x))) - jnp.minimum(-x, 0),
    ],
)
def test_softplus_in_any_spelling_is_smooth_at_zero(softplus):
    check(softplus, lambda x: mp.log1p(mp.exp(x)), [0, -3, 45], UP_TO_THIRD, atol=1e-16)


def exact_negative_binomial(size, mean, y=4):
    odds = y * mp.log(mean) + size * mp.log(size) - (y + size) * mp.log(size + mean)
    return mp.loggamma(y + size) - mp.loggamma(size) - mp.loggamma(y + 1) + odds


def negative_binomial_by_hand(size, mean, y=4.0):
    ways = special.gammaln(y + size) - special.gammaln(y + 1) - special.gammaln(size)
    return ways + size * (jnp.log(size) - jnp.log(size + mean)) + y * jnp.log(mean / (mean + size))


def negative_binomial_expanded(size, mean, y=4.0):
    ways = special.gammaln(y + size) - special.gammaln(y + 1) - special.gammaln(size)
    return y * jnp.log(mean) - (y + size) * jnp.log(size + mean) + jnp.log(size) * size + ways


def exact_t(df, y):
    return -exact_log_beta(df / 2, 0.5) - mp.log(df) / 2 - (df + 1) / 2 * mp.log1p(y * y / df)


def exact_beta_binomial(size, share):
    a, b = size * share, size * (1 - share)
    return mp.log(35) + exact_log_beta(a + 3, b + 4) - exact_log_beta(a, b)


@pytest.mark.parametrize(
    ("logpdf", "exact"),
    [
        (lambda r, mean: stats.nbinom.logpmf(4, r, r / (r + mean)), exact_negative_binomial),
        (negative_binomial_by_hand, exact_negative_binomial),
        (negative_binomial_expanded, exact_negative_binomial),
        (lambda r, mean: dist.NegativeBinomial2(mean, r).log_prob(4), exact_negative_binomial),
        (lambda df, y: stats.t.logpdf(y, df), exact_t),
        (lambda r, p: stats.betabinom.logpmf(3, 7, r * p, r * (1 - p)), exact_beta_binomial),
    ],
)
def test_scores_in_a_huge_size_are_not_noise(logpdf, exact):
    points = [(np.log(size), 0.7) for size in (1e-6, 2, 9, 1e4, 1e8, 1e11)]
    check(
        lambda log_size, other: logpdf(jnp.exp(log_size), other),
        lambda log_size, other: exact(mp.exp(log_size), other),
        points,
        [(0, 0), (1, 0), (2, 0)],
        rtol=1e-9,
        atol=1e-14,
    )


def test_xlogy_at_zero_and_with_an_integer_factor():
    def logpdf(p, y):
        return special.xlogy(y, p) + special.xlog1py(y, p - 1)

    curvature = jax.jit(jax.vmap(jax.grad(jax.grad(repair(logpdf)))))
    np.testing.assert_allclose(curvature(jnp.array([0.0, 2.0]), jnp.array([0, 3])), [0, -1.5])


def test_xlogy_is_differentiable_in_a_factor_that_is_zero():
    check(special.xlogy, lambda x, y: x * mp.log(y), [(0, 3)], [(1, 0), (1, 1)])
