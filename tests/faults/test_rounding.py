"""Rounding is not taken for signal: in profiles, in draws, and in the tails of distributions."""

from functools import partial

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from jax.scipy import special, stats
from numpy.testing import assert_allclose
from numpyro.distributions import StudentT
from scipy import optimize

import jaxmle as jm
from benchmarks.validation.rewrites import cheaply
from jaxmle._numerics.sound import repair

FALL = scipy.stats.chi2.ppf(0.95, 1) / 2


def crossing(profile, top, *bracket):
    """Where a profile log-likelihood is at the 95% cutoff."""
    return optimize.brentq(lambda x: profile(x) - top + FALL, *bracket)


def limits_of(fit, g):
    return fit.derive(g).confint(method="profile")


def test_a_truncated_normal_levels_out_at_the_exponential():
    def truncated(y, mu, sigma):
        return stats.norm.logpdf(y, mu, sigma) - stats.norm.logsf(0.0, mu, sigma)

    y = [0.02, 0.05, 0.1, 0.22, 0.3, 0.41, 0.6, 0.85, 1.3, 1.7, 2.1]
    limits = (
        jm.Model(truncated, {"mu": 0.0, "sigma": jm.positive()}).fit(y).confint(method="profile")
    )
    # Brent's method on a SciPy profile. The exponential limit is only 0.0032 below the maximum.
    assert_allclose(limits["mu"], [-np.inf, 0.6150814], rtol=1e-4)
    assert_allclose(limits["sigma"], [0.664726, np.inf], rtol=1e-4)


def generalised_gamma(y, mu, scale, k):
    w = (jnp.log(y) - mu) / scale / jnp.sqrt(k)
    return (k - 0.5) * jnp.log(k) - special.gammaln(k) + k * (w - jnp.exp(w)) - jnp.log(scale * y)


PLACED = {"mu": 0.0, "scale": jm.positive()}
GENERALISED = jm.Model(generalised_gamma, PLACED | {"k": jm.positive()})
IN_LOGS = jm.Model(
    lambda y, mu, scale, k: generalised_gamma(y, mu, scale, jnp.exp(k)), PLACED | {"k": 0.0}
)


@pytest.mark.slow
@pytest.mark.parametrize("model", [GENERALISED, IN_LOGS])
@pytest.mark.parametrize("seed", [2, 4, 5])
def test_a_generalised_gamma_levels_out_at_the_lognormal(model, seed):
    y = np.random.default_rng(seed).gamma(8, 1, 40)
    fit = model.fit(y, on_failure="ignore")
    limits, logs = fit.confint(method="profile"), np.log(y)

    def lognormal(mu):
        return scipy.stats.lognorm.logpdf(y, np.mean((logs - mu) ** 2) ** 0.5, 0, np.exp(mu)).sum()

    assert limits["k"][1] == np.inf
    assert 0 < limits["scale"][0] < logs.std() < limits["scale"][1] < np.inf
    # Below the estimate of mu, k runs off.
    assert_allclose(limits["mu"][0], crossing(lognormal, fit.loglik, 1, logs.mean()), rtol=2e-4)


@pytest.mark.slow
def test_a_function_whose_range_ends_at_the_asymptote():
    fit = GENERALISED.fit(np.random.default_rng(4).gamma(8, 1, 40), on_failure="ignore")
    limits = limits_of(fit, lambda scale, k: [scale / jnp.sqrt(k), scale * k])
    assert (limits[0, 0], limits[1, 1]) == (0, np.inf)


def test_a_t_becomes_normal_on_the_way_to_a_limit():
    y = np.random.default_rng(3).standard_t(10, 40)
    params = {"df": jm.positive(init=5.0), "loc": 0.0, "scale": jm.positive()}
    fit = jm.Model(stats.t.logpdf, params).fit(y)

    def normal(loc):
        return scipy.stats.norm.logpdf(y, loc, np.mean((y - loc) ** 2) ** 0.5).sum()

    assert_allclose(fit.profile("loc").confint()[1], crossing(normal, fit.loglik, 0, 1), rtol=1e-5)


@pytest.mark.slow
def test_a_function_of_two_entries_that_run_off_together():
    y = 5 * np.random.default_rng(4).pareto(6, 30)
    model = jm.Model(
        lambda y, a, s: jnp.log(a) + a * jnp.log(s) - (a + 1) * jnp.log(y + s),
        {"a": jm.positive(), "s": jm.positive()},
    )
    fit = model.fit(y)
    high = crossing(lambda m: scipy.stats.expon.logpdf(y, 0, m).sum(), fit.loglik, y.mean(), 9)
    assert_allclose(limits_of(fit, lambda a, s: s / a)[1], high, rtol=1e-5)


@pytest.mark.slow
def test_a_formula_that_overflows_on_its_asymptote():
    model = jm.Model(
        lambda y, a, s: jnp.log(a * s**a / (y + s) ** (a + 1)),
        {"a": jm.positive(), "s": jm.positive()},
    )
    y = 5 * np.random.default_rng(0).pareto(6, 30)
    fit = model.fit(y)
    assert fit.loglik - scipy.stats.expon.logpdf(y, 0, y.mean()).sum() < FALL
    assert fit.profile("a").verdicts() == ("found", "unbounded")


def test_the_persistence_of_a_garch_at_its_wall():
    def garch(y, omega, alpha, beta):
        def step(variance, value):
            return omega + alpha * value**2 + beta * variance, variance

        _, variances = jax.lax.scan(step, omega / (1 - alpha - beta), y)
        return stats.norm.logpdf(y, 0, jnp.sqrt(variances))

    variance, y = 1, []
    for z in np.random.default_rng(0).normal(size=400):
        y.append(np.sqrt(variance) * z)
        variance = 0.05 + 0.2 * y[-1] ** 2 + 0.82 * variance
    params = {"omega": jm.positive(), "alpha": jm.unit(init=0.1), "beta": jm.unit()}
    fit = jm.Model(garch, params, dependent=True).fit(np.array(y), on_failure="ignore")
    limits = limits_of(fit, lambda alpha, beta: [alpha + beta, 1 / (1 - alpha - beta)])
    # Brent's method on a SciPy profile, with the sum as a parameter.
    assert_allclose(limits, [[0.9863696, 1], [1 / (1 - 0.9863696), np.inf]], rtol=1e-5)


@pytest.mark.slow
def test_functions_of_shares_of_which_two_are_zero():
    model = jm.Model(lambda y, p: jnp.log(p[y]), {"p": jm.simplex(init=np.full(4, 0.25))})
    fit = model.fit([0] * 7 + [1] * 5, on_failure="ignore")
    derived = fit.derive(lambda p: [p[0] + p[1], p[2] - p[3], p[2] * p[3], p[0] / p[2]])
    unseen = -np.expm1(-FALL / 12)
    # With p[0] / p[2] = r, the best p[1] is 5/12 still, and p[0] is 7/12 of r / (1 + r).
    ratio = 1 / np.expm1(FALL / 7)
    expected = [[1 - unseen, 1], [-unseen, unseen], [0, unseen**2 / 4], [ratio, np.inf]]
    assert_allclose(derived.confint(method="profile"), expected, rtol=1e-5, atol=1e-9)
    for row, limit in (0, 1 - unseen), (3, ratio):
        profile = derived.profile(row)
        assert_allclose(np.interp(limit, profile.values, profile.loglik), fit.loglik - FALL, 2e-3)


@pytest.mark.slow
def test_functions_of_a_variance_of_zero():
    def random_effects(y, between, within):
        whole = within + len(y) * between
        spread = (len(y) - 1) * jnp.log(within) + len(y) * y.var() / within
        return -(spread + jnp.log(whole) + len(y) * y.mean() ** 2 / whole) / 2

    y = 1000 * np.random.default_rng(1).normal(size=(8, 4))
    y -= y.mean(1, keepdims=True) / 2
    model = jm.Model(random_effects, {"between": jm.positive(), "within": jm.positive()})
    fit = model.fit({"y": y}, on_failure="ignore")
    inside, among = 4 * y.var(1).sum(), 4 * (y.mean(1) ** 2).sum()

    def of_ratio(r):
        return -16 * np.log(inside + among / (1 + 4 * r)) - 4 * np.log(1 + 4 * r)

    r = crossing(of_ratio, of_ratio(0), 0, 9)
    limits = limits_of(
        fit, lambda between, within: [between / (between + within), within / between]
    )
    assert_allclose(limits, [[0, r / (1 + r)], [1 / r, np.inf]], rtol=1e-5, atol=1e-9)


@pytest.mark.slow
def test_functions_of_a_runaway():
    model = jm.Model(lambda y, g, a: stats.poisson.logpmf(y, jnp.exp(a[g])), {"a": np.zeros(2)})
    fit = model.fit({"y": [0, 0, 0, 2, 3, 1], "g": [0, 0, 0, 1, 1, 1]}, on_failure="ignore")
    limits = limits_of(fit, lambda a: [jnp.exp(a).sum(), jnp.exp(a[1] - a[0])])
    total = [crossing(lambda m: 6 * np.log(m / 2) - 3 * m, -6, 2, end) for end in (0.1, 9)]
    assert_allclose(limits, [total, [1 / np.expm1(FALL / 6), np.inf]], rtol=1e-5)


@pytest.mark.slow
def test_the_ends_and_the_middle_of_a_uniform():
    model = jm.Model(lambda y, a, b: stats.uniform.logpdf(y, a, b - a), {"a": -5.0, "b": 9.0})
    fit, spare = model.fit([1, 2, 4, 2.5, 3], on_failure="ignore"), 3 * np.expm1(FALL / 5)
    with pytest.warns(jm.FitWarning, match="NONREGULAR"):
        limits = limits_of(fit, lambda a, b: [a, (a + b) / 2])
    assert_allclose(limits, [[1 - spare, 1], [2.5 - spare / 2, 2.5 + spare / 2]], rtol=1e-5)


BETA = jm.Model(stats.beta.logpdf, {"a": jm.positive(), "b": jm.positive()}, support=jm.unit())
SHAPE = {"a": jm.positive()}
GAMMA = jm.Model(
    lambda y, x, a: stats.gamma.logpdf(y - x, a), SHAPE, support=lambda x: jm.interval(x, np.inf)
)


@pytest.mark.parametrize(
    "call",
    [
        BETA.simulate,
        partial(jm.sampling_distribution, BETA, reps=1000),
        partial(jm.power, BETA, null={"a": 1.0}, reps=1000),
        partial(jm.check_identities, BETA),
    ],
)
def test_draws_against_an_end_are_refused(call):
    # 2 ** (-53 * 0.03) is 0.33.
    with pytest.raises(jm.InputError, match=r"33% .* closer to 1 than floats .* logarithm"):
        call({"a": 1.0, "b": 0.03}, n=200, seed=0)


def test_a_fit_whose_law_is_against_an_end_is_not_drawn_from():
    fit = BETA.fit([0.3, 0.9, 1 - 1e-9, 1 - 1e-13, 1 - 1e-15, 1 - 1e-15])
    with pytest.raises(jm.InputError, match="closer to 1 than floats"):
        fit.bootstrap(kind="parametric", reps=99, seed=0)
    with pytest.raises(jm.InputError, match="closer to 1 than floats"):
        jm.lr_test(fit, {"a": 1.0}, reps=99, seed=0)


@pytest.mark.parametrize(
    ("a", "data", "place"),
    [
        (0.002, {"x": np.zeros(5)}, "0"),
        (0.05, {"x": np.append(np.zeros(99), 5)}, "5"),
        (0.05, lambda key, n: {"x": 1 + jax.random.uniform(key, (n,))}, "1"),
    ],
)
def test_a_gamma_against_its_threshold(a, data, place):
    with pytest.raises(jm.InputError, match=f"closer to {place}"):
        GAMMA.simulate({"a": a}, data=data, n=100 if callable(data) else None, seed=0)


@pytest.mark.parametrize(
    ("logpdf", "support", "cause"),
    [
        (lambda y, a: jnp.log(a) - (a + 1) * jnp.log1p(y), jm.positive(), "too heavy"),
        (lambda y, a: stats.gamma.logpdf(abs(y - 1), 9 * a) - np.log(2), jm.real(), "closer to 1"),
        (lambda y, a: (a - 1) * jnp.log1p(-y), jm.unit(), "total mass"),
        (lambda y, a: -a * jnp.log1p(y), jm.positive(), "total mass"),
    ],
)
def test_a_mass_that_is_off_is_put_down_to_its_cause(logpdf, support, cause):
    with pytest.raises(jm.InputError, match=cause):
        jm.Model(logpdf, SHAPE, support=support).simulate({"a": 0.005}, n=10, seed=0)


def test_a_negligible_share_against_an_end_is_drawn():
    y = BETA.simulate({"a": 0.2, "b": 0.2}, n=5000, seed=0)
    assert scipy.stats.kstest(y, scipy.stats.beta(0.2, 0.2).cdf).pvalue > 0.01
    y = GAMMA.simulate({"a": 0.02}, data={"x": np.zeros(5000)}, seed=0)
    assert scipy.stats.kstest(y, scipy.stats.gamma(0.02).cdf).pvalue > 0.01


@pytest.mark.slow
def test_traced_draws_against_an_end_are_nan():
    draw = jax.jit(lambda b: BETA.simulate({"a": 1.0, "b": b}, n=3, seed=0))
    assert np.isnan(draw(0.03)).all()
    assert np.isfinite(draw(0.3)).all()


def test_the_information_counts_the_mass_against_an_end():
    assert_allclose(BETA.expected_information({"a": 1.0, "b": 0.03}, n=1)[1, 1], 0.03**-2, 1e-7)


def mixed(w, x, s):
    return w * mp.ncdf(-x / s) + (1 - w) * mp.ncdf(-x / 3)


# A distribution function of a weight and a scale, its complement, and where that is below 1e-17.
TAILS = {
    "mixture": (lambda w, x, s: w * special.ndtr(x / s) + (1 - w) * special.ndtr(x / 3), mixed, 30),
    "logistic weight": (
        lambda w, x, s: (
            (p := special.expit(w)) * stats.norm.cdf(x, 0, s) + stats.norm.cdf(x, 0, 3) * (1 - p)
        ),
        lambda w, x, s: mixed(1 / (1 + mp.exp(-w)), x, s),
        30,
    ),
    "known weights": (
        lambda w, x, s: 0.3 * (1 - jnp.exp(-x / w)) + 0.7 * (1 - jnp.exp(-x / s)),
        lambda w, x, s: 0.3 * mp.exp(-x / w) + 0.7 * mp.exp(-x / s),
        99,
    ),
    "zero-inflated": (
        lambda w, x, s: w + (1 - w) * stats.expon.cdf(x, 0, s),
        lambda w, x, s: (1 - w) * mp.exp(-x / s),
        99,
    ),
    "clipped": (
        lambda w, x, s: jnp.clip(stats.norm.cdf(x, w, s), 0, 1),
        lambda w, x, s: mp.ncdf((w - x) / s),
        30,
    ),
    "gumbel_l": (
        lambda w, x, s: stats.gumbel_l.cdf(x, w, s),
        lambda w, x, s: mp.exp(-mp.exp((x - w) / s)),
        9,
    ),
    "t": (
        lambda w, x, s: StudentT(40.0, w, s).cdf(x),
        lambda w, x, s: mp.betainc(20, 0.5, 0, 40 / (40 + ((x - w) / s) ** 2), True) / 2,
        50,
    ),
}


@pytest.mark.parametrize("name", TAILS)
def test_one_minus_a_distribution_function(name):
    cdf, sf, far = TAILS[name]

    def written(p, x):
        low, high = cdf(p[0], x, p[1]), cdf(p[0], x + 1, p[1])
        return jnp.log(1 - low) + jnp.log1p(-low) + jnp.log(high - low)

    def exact(x, shift=0):
        low, high = (sf(mp.mpf(0.4) + shift, mp.mpf(end), 2 + shift) for end in (x, x + 1))
        return 2 * mp.log(low) + mp.log(low - high)

    def with_slope(x):
        return jnp.stack(jax.jvp(lambda p: repair(written)(p, x), ((0.4, 2.0),), ((1.0, 1.0),)))

    with mp.workdps(40):
        expected = [[exact(x), mp.diff(partial(exact, x), 0)] for x in (1, far)]
    found = cheaply(jax.vmap(with_slope))(np.array([1.0, far]))
    assert_allclose(found, np.array(expected, float), rtol=1e-9)


def test_weights_that_need_not_sum_to_one_are_left_alone():
    def written(p, x):
        return 1 - (p[0] * special.ndtr(x) + p[1] * special.ndtr(x / 2))

    assert_allclose(jax.grad(repair(written))((0.5, 0.5), 30.0), [-1, -1])
