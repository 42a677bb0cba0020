"""The law of the response: covariates, summaries by row, samplers, and refusals."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy import stats as js
from jax.scipy.special import logsumexp
from scipy import special, stats

import jaxmle as jm
from jaxmle import InputError, integers, interval, mixed, positive, real
from jaxmle._likelihood.law import WrongMass, draws
from jaxmle._likelihood.law.uniforms import uniforms
from jaxmle._numerics.quadrature import panel
from tests.test_law_families import (
    MODELS,
    ONE,
    assert_information,
    gamma_case,
    law_for,
    make_model,
    run,
)


def make_law(*arguments, **options):
    return make_model(*arguments, **options)._spec.law


KEY = jax.random.key(3)
X = np.linspace(-2, 3, 300).round(1)
THETA = np.array([0.4, 1.3])
LINE = make_law(lambda y, x, a, b: js.norm.logpdf(y, a * x, b), real())
TRIALS = make_law(lambda y, m, a: js.binom.logpmf(y, m, a), lambda m: integers(0, m))
M = np.array([0.0, 1, 5, 5, 16, 17, 90, 4000])


@pytest.mark.slow
def test_weighted_regression_information():
    weights = np.arange(300.0) % 4
    x = np.where(weights > 0, X, np.nan)
    expected = np.diag([weights @ X**2, 2 * weights.sum()]) / 1.3**2
    assert_information(LINE.information(THETA, {"x": x}, weights), expected, 1e-9)
    found, error = jax.jit(LINE.traced_information)(THETA, {"x": x}, weights)
    assert error < 1e-7
    assert_information(found, expected, 1e-8)


def test_bounds_that_depend_on_a_column():
    assert TRIALS.reads == ("m",)
    theta, weights = np.array([0.3]), np.ones(len(M))
    np.testing.assert_allclose(TRIALS.information(theta, {"m": M}, weights), M.sum() / 0.21, 1e-9)
    mean, gradient = TRIALS.mean(theta, {"m": M}, len(M), theta > 0)
    np.testing.assert_allclose([mean, gradient[:, 0]], [0.3 * M, M], 1e-8)
    y = run(TRIALS.drawer(theta, {"m": M}, len(M)), KEY)["y"]
    np.testing.assert_array_equal(y, stats.binom.ppf(uniforms(KEY, len(M)), M, 0.3))


def moments(theta, row):
    return {"powers": row["y"] ** np.arange(1, 3), "log": jnp.log(row["y"])}


@pytest.mark.slow
def test_expectation_of_a_pytree_and_its_traced_derivative():
    law = law_for("gamma")
    expected = {"powers": [0.4 / 1.3, 0.56 / 1.69], "log": special.digamma(0.4) - np.log(1.3)}
    found = law.expect(moments, THETA, {}, np.ones(3))
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], 3 * np.array(value), 1e-9)
    slope = jax.jacfwd(lambda theta: law.traced_expect(moments, theta, {}, ONE)[0]["log"])(THETA)
    np.testing.assert_allclose(slope, [special.polygamma(1, 0.4), -1 / 1.3], 1e-7)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(-1.5, 4), st.floats(-9, 9))
def test_gamma_at_any_shape_and_scale(log_shape, log_rate):
    case = gamma_case(10**log_shape, 10**log_rate)
    found = law_for("gamma").information(np.array(case.theta), {}, ONE)
    assert_information(found, case.information, 1e-8)


@settings(derandomize=True, deadline=None)
@given(st.integers(16, 10**6), st.integers(0, 15))
def test_a_sampled_run_sums_polynomials_exactly(length, power):
    rule = panel.rule(np.array([float(length)]))
    total = np.mean((np.arange(length) / length) ** power)
    np.testing.assert_allclose(rule.weights[0] @ rule.nodes[0] ** power, total, 1e-9)


def test_draws_with_covariates_compile_once():
    chex.clear_trace_counter()
    many = jax.jit(chex.assert_max_traces(lambda drawer, keys: jax.vmap(drawer)(keys), n=1))
    keys = jax.random.split(KEY, 3)
    for a, b in THETA, (-700.0, 1e-3):
        y = many(LINE.drawer(np.array([a, b]), {"x": X}, len(X)), keys)["y"]
        u = jax.vmap(lambda key: uniforms(key, len(X)))(keys)
        np.testing.assert_allclose(stats.norm.cdf(y, a * X, b), u, atol=1e-8, rtol=0)


def test_uniforms_are_uniform_and_independent_across_neighbouring_keys():
    keys = jax.vmap(jax.random.key)(np.arange(400))
    u = np.asarray(jax.vmap(lambda key: uniforms(key, 400))(keys))
    assert stats.kstest(u.ravel(), "uniform").pvalue > 0.001
    assert len(np.unique(u)) == u.size
    for first, second in (u[1:], u[:-1]), (u[:, 1:], u[:, :-1]):
        assert stats.pearsonr(first.ravel(), second.ravel()).pvalue > 0.001


def assert_inverts(y, distribution, step=0):
    u = np.asarray(uniforms(KEY, len(y)))
    assert (u - distribution.cdf(y)).max() < 1e-8
    assert (distribution.cdf(y - step) - u).max() < 1e-8


REGRESSIONS = {
    "scale": (
        lambda y, x, a, b: js.gamma.logpdf(y, a, scale=jnp.exp(8 * x)),
        positive(),
        lambda x: stats.gamma(0.4, scale=np.exp(8 * x)),
    ),
    "shape": (
        lambda y, x, a, b: js.gamma.logpdf(y, jnp.exp(a * x)),
        positive(),
        lambda x: stats.gamma(np.exp(0.4 * x)),
    ),
    "curve": (
        lambda y, x, a, b: js.laplace.logpdf(y, 100 * jnp.sin(x), b + x**2),
        real(),
        lambda x: stats.laplace(100 * np.sin(x), 1.3 + x**2),
    ),
    "nearly a shift": (
        lambda y, x, a, b: js.t.logpdf(y, 5 + 1e-5 * x, x),
        real(),
        lambda x: stats.t(5 + 1e-5 * x, x),
    ),
    "count": (
        lambda y, x, a, b: js.poisson.logpmf(y, jnp.exp(b * x)),
        integers(),
        lambda x: stats.poisson(np.exp(1.3 * x)),
    ),
}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_draws_with_many_distinct_rows(name):
    logpdf, support, distribution = REGRESSIONS[name]
    law, x = make_law(logpdf, support), np.random.default_rng(0).uniform(-2, 3, 1500)
    y = run(law.drawer(THETA, {"x": x}, len(x)), KEY)["y"]
    assert_inverts(y, distribution(x), name == "count")
    if name == "count":
        y = run(law.fresh_drawer(THETA, {"x": x[:20]}), KEY, {"x": x})["y"]
        assert_inverts(y, distribution(x), 1)


@pytest.mark.slow
def test_fresh_columns_may_leave_the_pattern_of_the_sample():
    law = make_law(lambda y, x, a, b: js.norm.logpdf(y, a * jnp.minimum(x, 5), b), real())
    x = np.linspace(-20, 20, 4000)
    y = np.asarray(run(law.fresh_drawer(THETA, {"x": X}), KEY, {"x": x})["y"])
    u = stats.norm.cdf(y, 0.4 * np.minimum(x, 5), 1.3)
    np.testing.assert_allclose(u[x < 5], np.asarray(uniforms(KEY, len(x)))[x < 5], atol=1e-8)
    assert stats.kstest(u[x > 5], "uniform").pvalue > 0.001


def test_rows_too_many_for_tables_are_drawn_one_by_one(monkeypatch):
    monkeypatch.setattr(draws, "_MOST_BYTES", 10)
    m = np.arange(300.0)
    y = run(TRIALS.drawer(np.array([0.3]), {"m": m}, len(m)), KEY)["y"]
    assert_inverts(y, stats.binom(m, 0.3), 1)


def test_draws_can_divide_by_a_wrong_mass():
    law = make_law(lambda y, a, b: -((y - a) ** 2) / (2 * b**2), real())
    y = run(law.drawer(THETA, {}, 500, normalise=True), KEY)["y"]
    assert_inverts(y, stats.norm(*THETA))


def test_information_on_a_simplex():
    p = np.array([0.2, 0.3, 0.5])
    model = jm.Model(lambda y, p: jnp.log(p[y]), {"p": jm.simplex(init=p)}, support=integers(0, 2))
    found = model.expected_information({"p": p}, n=1)
    np.testing.assert_allclose(np.linalg.pinv(found, 1e-9), np.diag(p) - np.outer(p, p), 1e-9)


def test_simulated_information_of_a_covariance():
    cov = np.array([[2.0, 0.6], [0.6, 1.0]])
    model = jm.Model(
        lambda y, cov: js.multivariate_normal.logpdf(y, np.zeros(2), cov),
        {"cov": jm.covariance(init=cov)},
        sampler=lambda key, cov: jax.random.multivariate_normal(key, np.zeros(2), cov),
    )
    found = model.expected_information({"cov": cov}, n=1, seed=1)
    wishart = np.einsum("ik,jl->ijkl", cov, cov) + np.einsum("il,jk->ijkl", cov, cov)
    np.testing.assert_allclose(np.linalg.pinv(found, 1e-9), wishart.reshape(4, 4), 0.04, 0.03)


def test_an_entry_that_no_axis_moves_may_have_no_score():
    found = law_for("zero-inflated").information(
        np.array([0.0, 900]), {}, ONE, axes=np.c_[[0, 3.0]]
    )
    np.testing.assert_allclose(found, 9 / 900, 1e-9)


@pytest.mark.slow
def test_fresh_draws_are_right_or_nan():
    m = np.repeat([3.0, 4000.0, -2.0], 3000)
    y = run(TRIALS.fresh_drawer(np.array([0.3]), {"m": M}), KEY, {"m": m})["y"].reshape(3, -1)
    counts = np.bincount(np.asarray(y[0], int))
    assert stats.chisquare(counts, 3000 * stats.binom.pmf(range(4), 3, 0.3)).pvalue > 0.001
    jittered = y[1] + np.random.default_rng(0).uniform(-0.5, 0.5, 3000)
    assert stats.kstest((jittered - 1200) / np.sqrt(840), "norm").pvalue > 0.001
    assert np.isnan(y[2]).all()


@pytest.mark.parametrize(
    ("model", "theta", "mean", "gradient"),
    [
        ("gamma", (0.4, 2.0), 0.2, [0.5, -0.1]),
        ("normal", (1e6, 1.0), 1e6, [1, 0]),
        ("uniform", (1.0, 4.0), 3.0, [1, 0.5]),
        ("pareto", (3.0, 2.0), 3.0, [-0.5, 1.5]),
        ("bernoulli", (0.3,), 0.3, [1]),
        ("zero-inflated", (0.25, 8.0), 6.0, [-8, 0.75]),
        ("tobit", (0.0, 2.0), 2 * stats.norm.pdf(0), [0.5, stats.norm.pdf(0)]),
    ],
)
def test_mean_and_its_gradient(model, theta, mean, gradient):
    found = law_for(model).mean(np.array(theta), {}, 2, np.isfinite(theta))
    np.testing.assert_allclose(found[0], [mean] * 2, 1e-9)
    np.testing.assert_allclose(found[1], [gradient] * 2, atol=1e-6)


@pytest.mark.parametrize("q", [1e-20, 1e-9, 0.3, 0.975, 1 - 1e-12])
def test_quantile_and_its_gradient(q):
    z = stats.norm.ppf(q)
    value, gradient = LINE.quantile(THETA, {"x": X[::50]}, 6, q, THETA > 0)
    np.testing.assert_allclose(value, 0.4 * X[::50] + 1.3 * z, atol=1e-8)
    np.testing.assert_allclose(gradient, np.c_[X[::50], np.full(6, z)], 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("model", "theta", "q", "value", "gradient"),
    [
        ("uniform", (1.0, 4.0), 0.25, 2.0, [1, 0.25]),
        ("tobit", (0.0, 2.0), 0.4, 0.0, [np.nan] * 2),
        ("tobit", (0.0, 2.0), stats.norm.cdf(1), 2.0, [1, 1]),
        ("bernoulli", (0.5,), 0.5, 0.0, [np.nan]),
    ],
)
def test_quantiles_at_atoms_and_with_moving_ends(model, theta, q, value, gradient):
    found = law_for(model).quantile(np.array(theta), {}, 1, q, np.isfinite(theta))
    np.testing.assert_allclose(np.append(*found), [value, *gradient], atol=1e-6)


def test_far_tails_keep_their_precision():
    y = np.array([-2000.0, -25, -6, -3.5, 0, 9, 45])
    below, _, above = law_for("normal").log_tails(np.array([0.0, 1.0]), {"y": y})
    np.testing.assert_allclose([below, above], special.log_ndtr([y, -y]), 1e-9, 1e-12)
    counts = np.array([0.0, 3, 12, 60])
    found = law_for("poisson").log_tails(np.array([4.0]), {"y": counts})
    law = stats.poisson(4)
    expected = law.logcdf(counts - 1), law.logpmf(counts), law.logsf(counts)
    np.testing.assert_allclose(found, expected, 1e-9, 1e-12)


def test_the_mean_of_narrow_and_distant_modes():
    def modes(y, a, b):
        return logsumexp(js.norm.logpdf(y, a + np.array([-700.0, 31, 12345]), b)) - np.log(3)

    mean, gradient = make_law(modes, real()).mean(np.array([1.0, 0.01]), {}, 1, THETA > 0)
    np.testing.assert_allclose(mean, 1 + 11676 / 3, 1e-9)
    # The gradient is E[y · score], whose terms are a million times its size.
    np.testing.assert_allclose(gradient, [[1, 0]], atol=1e-5)


@pytest.mark.parametrize(("model", "theta"), [("t", (1.0, 0.0)), ("pareto", (0.9, 1e-9))])
def test_a_mean_that_does_not_exist_is_refused(model, theta):
    with pytest.raises(InputError, match="no mean"):
        law_for(model).mean(np.array(theta), {}, 1, np.isfinite(theta))


def test_information_that_does_not_exist_is_refused():
    with pytest.raises(InputError, match="does not exist"):
        law_for("gev").information(np.array([0.0, -0.7]), {}, ONE)


@pytest.mark.parametrize(
    ("logpdf", "support", "mass"),
    [
        (lambda y, a, b: -(y**2) / 2, real(), "2.506628"),
        (lambda y, a, b: js.norm.logpdf(y), positive(), "0.5"),
        (lambda y, a, b: -jnp.log(y), positive(), "inf"),
        (lambda y, a, b: js.poisson.logpmf(y, 1.0), integers(1), "0.6321206"),
        (lambda y, a, b: jnp.log(-a * y * y), real(), "0"),
    ],
)
def test_a_wrong_mass_is_stated(logpdf, support, mass):
    with pytest.raises(WrongMass, match=f"is {mass}, not 1"):
        make_law(logpdf, support).drawer(THETA, {}, 5)


def test_a_bad_untaken_branch_does_not_spoil_the_information():
    def hurdle(y, a, b):
        return jnp.where(
            y == 0, jnp.log(a), jnp.log1p(-a) + js.norm.logpdf(jnp.log(y), b) - jnp.log(y)
        )

    found = make_law(hurdle, mixed(positive(), atoms=[0, 0])).information(THETA, {}, ONE)
    assert_information(found, np.diag([1 / 0.24, 0.6]), 1e-9)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: integers(0.5), "whole number"),
        (lambda: integers(3, 2), "low <= high"),
        (lambda: integers("a"), "one number"),
        (lambda: mixed(integers(), atoms=[0]), "first argument"),
        (lambda: mixed(real(), atoms=0), "list"),
        (lambda: make_law(MODELS["normal"][0], (0, 1)), "support must be"),
        (lambda: make_law(MODELS["normal"][0], positive(init=1.0)), "without init"),
        (lambda: make_law(MODELS["normal"][0], interval(0, np.ones(2))), "one number"),
        (lambda: make_law(MODELS["normal"][0], positive).drawer(THETA, {}, 1), r"positive\(\)"),
        (lambda: make_law(MODELS["normal"][0]).drawer(THETA, {}, 1), "support="),
    ],
)
def test_bad_input(declare, message):
    with pytest.raises(InputError, match=message):
        declare()


def test_a_sampler_draws_and_the_density_gives_expectations():
    def too_wide(key, shift, a, b):
        return shift + 2 * b * jax.random.normal(key)

    law = make_law(lambda y, a, b: js.norm.logpdf(y, a, b), real(), sampler=too_wide)
    assert (law.reads, law.simulated) == (("shift",), False)
    columns = {"shift": np.arange(4000.0)}
    y = run(law.drawer(THETA, columns, 4000), KEY)["y"]
    assert stats.kstest((y - columns["shift"]) / 2.6, "norm").pvalue > 0.001
    np.testing.assert_array_equal(run(law.fresh_drawer(THETA, columns), KEY, columns)["y"], y)
    assert_information(law.information(THETA, {}, ONE), np.diag([1, 2]) / 1.69, 1e-9)


def test_simulated_information_under_random_censoring():
    def sampler(key, a):
        life, censor = jax.random.exponential(key, (2,)) / jnp.array([a, 1.0])
        return {"time": jnp.minimum(life, censor), "event": life < censor}

    law = make_law(lambda time, event, a: event * jnp.log(a) - a * time, sampler=sampler)
    found = law.information(np.array([3.0]), {}, np.ones(10), draws=100_000, seed=1)
    assert law.simulated
    np.testing.assert_allclose(found, 10 * 0.75 / 9, 0.03)
    with pytest.raises(InputError, match="support="):
        law.mean(np.array([3.0]), {}, 1, ONE > 0)


def test_a_series_is_drawn_whole():
    def walk(key, n, a):
        return jnp.cumsum(a + jax.random.normal(key, (n,)))

    def logpdf(y, a):
        return js.norm.logpdf(jnp.diff(y, prepend=0.0), a)

    law = make_law(logpdf, sampler=walk, dependent=True)
    assert law.reads == ()
    assert run(law.drawer(ONE, {}, 30), KEY)["y"].shape == (30,)
    np.testing.assert_allclose(law.information(ONE, {}, np.ones(30), draws=20_000), 30, 0.04)
