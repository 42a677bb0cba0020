"""Rewriting a density may gain digits, and changes nothing else."""

import itertools
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import jaxmle as jm
from benchmarks.validation import rewrites
from benchmarks.validation.rewrites import cheaply
from jaxmle._numerics.sound import index_faults, repair


def expansion(fn, point, x):
    """The repaired value, score and Hessian, in one vector."""
    return cheaply(lambda p, x: rewrites.whole(repair(fn), p, x))(np.array(point), np.array([x]))[0]


def exact_expansion(fn, point, x, shift=0):
    orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
    with mp.workdps(150):
        at = [mp.mpf(point[0]) + shift, mp.mpf(point[1])]
        return [float(mp.diff(lambda *p: fn(p, mp.mpf(x)), at, order)) for order in orders]


@pytest.mark.parametrize("seed", range(5))
def test_a_generated_density_agrees_with_plain_jax(seed):
    failures, counts = rewrites.check(seed)
    assert not failures
    assert counts["values"]


def test_a_special_case_beside_another_condition():
    def logpdf(y, t, treated, b, k):
        effect = jnp.where((treated == 1) & (k != 0), -jnp.expm1(-k * t) / k, 0.0)
        return stats.norm.logpdf(y, b * effect, 0.3)

    rng = np.random.default_rng(0)
    data = {"t": rng.uniform(0, 6, 200), "treated": rng.integers(0, 2, 200)}
    data["y"] = rng.normal(-4 * data["treated"] * np.expm1(-data["t"] / 2), 0.3)
    model, truth = jm.Model(logpdf, {"b": 1.0, "k": 1.0}), {"b": 2.0, "k": 0.5}
    assert_allclose(model.loglik(truth, data), logpdf(**data, **truth).sum(), rtol=1e-12)
    assert abs(model.fit(data).params["k"] - 0.5) < 0.05


def test_a_special_branch_that_another_test_chooses_keeps_its_derivatives():
    def written(p):
        size, k = p
        return jnp.where((k > 0.25) | (k == 0), size, jnp.expm1(k * size) / k)

    hessian = jax.hessian(repair(written))
    assert_allclose(hessian(jnp.array([0.0, 0.5])), 0)
    assert_allclose(hessian(jnp.array([2.0, 0.0])), [[0, 2], [2, 8 / 3]])


def test_a_special_case_in_other_units():
    def logpdf(t, a, c):
        return a + c * t - jnp.exp(a) * jnp.where(c == 0, t, jnp.expm1(c * t) / c)

    t = np.random.default_rng(1).exponential(3650, 200)
    model, a = jm.Model(logpdf, {"a": 0.0, "c": 0.0}), -np.log(t.mean())
    assert_allclose(model.score({"a": a, "c": 0.0}, t)[1], np.sum(t - np.exp(a) * t**2 / 2), 1e-10)
    assert model.fit(t).converged


def growth(p, x, lib=jnp):
    return p[1] * lib.expm1(p[0] * x) / p[0]


def absorption(p, x, lib=jnp):
    return (lib.exp(-p[0] * x) - lib.exp(-p[1] * x)) / (p[1] - p[0])


def extreme(p, x, lib=jnp):
    t = (1 + p[0] * x / p[1]) ** (-1 / p[0])
    return (p[0] + 1) * lib.log(t) - t


def overdispersed(p, y, lib=jnp):
    lgamma, size = special.gammaln if lib is jnp else mp.loggamma, 1 / p[0]
    ways = lgamma(y + size) - lgamma(size)
    return ways + size * lib.log(size / (size + p[1])) + y * lib.log(p[1] / (size + p[1]))


def gumbel(p, x):
    return -x / p[1] - jnp.exp(-x / p[1])


def isoelastic(p, x, lib=jnp):
    return ((p[1] * x) ** (1 - p[0]) - 1) / (1 - p[0])


SPECIAL_CASES = {
    "seconds": (lambda p, x: jnp.where(p[0] == 0, p[1] * x, growth(p, x)), growth, [0.0, 2], 3e9),
    "compound": (
        lambda p, x: jnp.where((x > 0) & ~(p[0] == 0), growth(p, x), p[1] * x),
        growth,
        [0.0, 2],
        1e-6,
    ),
    "band": (
        lambda p, x: jnp.where(jnp.greater(1e-8, abs(p[0])), p[1] * x, growth(p, x)),
        growth,
        [0.0, 2],
        50.0,
    ),
    "safe divisor": (
        lambda p, x: p[1] * jnp.where(p[0] == 0, x, jnp.expm1(p[0] * x) / (p[0] + (p[0] == 0))),
        growth,
        [0.0, 2],
        5.0,
    ),
    "cond": (
        lambda p, x: lax.cond(p[0] == 0, lambda: p[1] * x, lambda: growth(p, x)),
        growth,
        [0.0, 2],
        5.0,
    ),
    "vector": (
        lambda p, x: p[1] * jnp.where(p == 0, x, jnp.expm1(p * x) / p)[0],
        growth,
        [0.0, 2],
        5.0,
    ),
    "series": (
        lambda p, x: jnp.where(p[0] == 0, p[1] * x, growth(p, jnp.full(3, x))).mean(),
        growth,
        [0.0, 2],
        5.0,
    ),
    "equal rates": (
        lambda p, x: jnp.where(p[0] == p[1], x * jnp.exp(-p.mean() * x), absorption(p, x)),
        absorption,
        [0.3, 0.3],
        4.0,
    ),
    "summed": (
        lambda p, x: jnp.where(p[0] == 0, gumbel(p, x), extreme(p, jnp.full(2, x)).mean()),
        extreme,
        [0.0, 2],
        3,
    ),
    "power": (lambda p, x: jnp.where(p[0] != 0, extreme(p, x), gumbel(p, x)), extreme, [0.0, 2], 3),
    "at one": (
        lambda p, x: jnp.where(jnp.isclose(p[0], 1), jnp.log(p[1] * x), isoelastic(p, x)),
        isoelastic,
        [1.0, 2],
        1e8,
    ),
    "poisson": (
        lambda p, y: jnp.where(p[0] == 0, y * jnp.log(p[1]) - p[1], overdispersed(p, y)),
        overdispersed,
        [0.0, 2.5],
        4.0,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECIAL_CASES)
def test_a_special_case_has_the_derivatives_of_its_neighbours(name):
    written, general, point, x = SPECIAL_CASES[name]
    expected = exact_expansion(lambda p, x: general(p, x, mp), point, x, shift=1e-35)
    assert_allclose(expansion(written, point, float(x)), expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(
    "written",
    [
        lambda p, x: jnp.where((x > 9) & (p[0] != 0), growth(p, x), p[1] * x),
        lambda p, x: jnp.where(p[0] == 0, p[1] * x, 1 + growth(p, x)),
        lambda p, x: jnp.where(p[0] == 0, p[1] * x, p[1] * x + jnp.cos(p[0] * x) / p[0]),
    ],
    ids=["another reason", "a jump", "a pole"],
)
def test_a_case_that_is_no_limit_keeps_its_own_derivatives(written):
    assert_allclose(expansion(written, [0.0, 2], 3.0), [6, 0, 3, 0, 0, 0, 0])


def test_a_poisson_count_in_an_interval_from_zero():
    def logpdf(low, high, mu):
        return jnp.log(special.gammaincc(high + 1, mu) - special.gammaincc(low, mu))

    data = {"low": np.array([0.0, 2, 4]), "high": np.array([1.0, 3, 9])}
    got = jm.Model(logpdf, {"mu": jm.positive()}).loglik({"mu": 2.0}, data)
    assert_allclose(got, logpdf(**data, mu=2.0).sum(), rtol=1e-10)


@pytest.mark.parametrize(
    "fn",
    [
        special.gammainc,
        lambda a, b: special.betainc(a, b, 0.3) + special.betainc(a, b, 1.0),
        lambda a, b: special.betaln(abs(a), abs(b)),
        lambda a, b: a**b,
        lambda a, b: jnp.log(abs(b) / (abs(b) + a)),
        lambda a, b: a * jnp.log(a + b) - a * jnp.log(a),
        lambda a, b: jnp.log(special.ndtr(a) - special.ndtr(b)),
    ],
)
def test_values_at_edge_arguments_are_kept(fn):
    grid = np.array([*itertools.product([-2, -0.5, -0.0, 0, 0.5, 1, 2, np.inf, np.nan], repeat=2)])
    expected, found = cheaply(lambda a, b: [fn(a, b), repair(fn)(a, b)])(*grid.T)
    known = ~np.isnan(expected)
    assert_allclose(found[known], expected[known], rtol=1e-12, atol=1e-15)


def test_a_code_out_of_range_in_a_switch_is_refused():
    def logpdf(y, g, mu):
        return stats.norm.logpdf(y, lax.switch(g, [lambda: mu[0], lambda: mu[1]]))

    with pytest.raises(jm.InputError, match="out of range"):
        jm.Model(logpdf, {"mu": np.zeros(2)}).fit({"y": [0.0, 1, 1, 9], "g": [0, 1, 1, 2]})


def test_an_unpacked_look_up_is_accepted():
    def ordinal(y, cuts):
        low, high = jax.nn.sigmoid(cuts[jnp.array([y - 1, y])])
        return jnp.log(jnp.where(y < 3, high, 1) - jnp.where(y > 0, low, 0))

    fit = jm.Model(ordinal, {"cuts": jm.ordered(init=[-1.0, 0, 1])}).fit([0, 1, 2, 3] * 5)
    assert_allclose(fit.params["cuts"], np.log([1 / 3, 1, 3]), atol=1e-6)


def either(table, code):
    return lax.switch(code, [lambda: table[0], lambda: table[1]])


def skipping(table, codes):
    def step(total, pair):
        return total + jnp.where(pair[0] >= 0, pair[1], 0), None

    return lax.scan(step, 0.0, (codes, table[codes]))[0]


@pytest.mark.parametrize(
    ("fn", "sound", "unsound"),
    [
        (lambda t, i: jax.vmap(either, (None, 0))(t, i).sum(), [0, 1], [0, -1]),
        (lambda t, i: lax.map(lambda j: either(t, j), i).sum(), [0, 1], [2, 1]),
        (lambda t, i: jnp.split(t[i], 2)[0].sum(), [0, 5], [5, 0]),
        (lambda t, i: t[i][::-1].cumsum()[0], [5, 0], [0, 5]),
        (lambda t, i: t[i] @ (i >= 0), [1, -1], [1, 2]),
        (skipping, [1, -1], [1, 2]),
    ],
)
def test_only_an_index_that_reaches_the_result_is_a_fault(fn, sound, unsound):
    faults = cheaply(jax.vmap(index_faults(fn), (None, 0)))(np.ones(2), np.array([sound, unsound]))
    assert faults.tolist() == [False, True]


def test_a_solver_may_step_past_its_own_buffers():
    def decay(rate, times):
        term, saved = diffrax.ODETerm(lambda t, y, _: -rate * y), diffrax.SaveAt(ts=times)
        options = {"saveat": saved, "adjoint": diffrax.DirectAdjoint(), "max_steps": 16}
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, 2.0, 0.25, 1.0, **options).ys

    times = np.array([0.5, 1, 2])
    assert_allclose(cheaply(repair(decay))(0.5, times), np.exp(-times / 2), rtol=1e-6)


def test_an_interval_far_in_the_upper_tail():
    def binned(low, high, mu, sigma):
        return jnp.log(stats.norm.cdf(high, mu, sigma) - stats.norm.cdf(low, mu, sigma))

    low = np.array([-3.0, -2, -1, 0, 1, 2, 12])
    bins = {"low": low, "high": low + 1, "count": [10, 70, 170, 170, 70, 10, 1]}
    model = jm.Model(binned, {"mu": 0.0, "sigma": jm.positive(init=5.0)})
    fit = model.fit(bins, freq_weights="count")
    # From a SciPy search on differences of log_ndtr.
    assert_allclose(fit.params["sigma"], 1.1377144, rtol=1e-5)


def test_truncation_by_one_minus_the_distribution_function():
    def truncated(y, shape, rate):
        seen = 1 - stats.gamma.cdf(5.0, shape, scale=1 / rate)
        return stats.gamma.logpdf(y, shape, scale=1 / rate) - jnp.log(seen)

    y = [5.9, 6.3, 6.82, 5.03, 5.47, 6.96, 5.71, 5.78, 5.49, 6.14, 5.16, 5.01]
    y += [7.64, 5.49, 7.25, 5.23, 5.4, 6.56, 5.12, 5.1, 5.88, 5.8, 5.12, 5.24]
    fit = jm.Model(truncated, {"shape": jm.positive(), "rate": jm.positive()}).fit(y)
    # From Brent's method on a SciPy profile that uses gamma.logsf.
    assert_allclose(fit.profile("rate").confint(), [0.6629058, 10.08431], rtol=1e-4)


# A distribution function, its exact complement, and a point at which that is below 1e-17.
TAILS = {
    "normal": (stats.norm.cdf, lambda x, m, s: mp.ncdf((m - x) / s), 30.0),
    "by erf": (
        lambda x, m, s: 0.5 * (1 + special.erf((x - m) / s)),
        lambda x, m, s: mp.erfc((x - m) / s) / 2,
        20.0,
    ),
    "logistic": (stats.logistic.cdf, lambda x, m, s: 1 / (1 + mp.exp((x - m) / s)), 120.0),
    "gamma": (
        lambda x, a, s: stats.gamma.cdf(x, a, scale=s),
        lambda x, a, s: mp.gammainc(a, x / s, mp.inf, regularized=True),
        120.0,
    ),
    "beta": (
        lambda x, a, b: stats.beta.cdf(x / 100, a, 40 * b),
        lambda x, a, b: mp.betainc(40 * b, a, 0, 1 - x / 100, regularized=True),
        60.0,
    ),
    "exponential": (stats.expon.cdf, lambda x, m, s: mp.exp((m - x) / s), 120.0),
    "laplace": (stats.laplace.cdf, lambda x, m, s: mp.exp((m - x) / s) / 2, 120.0),
    "weibull": (
        lambda x, k, s: 1 - jnp.exp(-((x / s) ** k)),
        lambda x, k, s: mp.exp(-((x / s) ** k)),
        40.0,
    ),
    "gumbel": (stats.gumbel_r.cdf, lambda x, m, s: -mp.expm1(-mp.exp((m - x) / s)), 120.0),
    "exponentiated": (
        lambda x, k, s: (1 - jnp.exp(-x / s)) ** k,
        lambda x, k, s: -mp.expm1(k * mp.log1p(-mp.exp(-x / s))),
        120.0,
    ),
    "log-logistic": (
        lambda x, k, s: 1 / (1 + (x / s) ** (-9 * k)),
        lambda x, k, s: 1 / (1 + (x / s) ** (9 * k)),
        90.0,
    ),
}


@pytest.mark.parametrize("name", TAILS)
def test_upper_tails_keep_their_digits(name):
    cdf, sf, far = TAILS[name]

    def written(p, x):
        between = jnp.diff(cdf(jnp.array([x, x + 1]), *p))[0]
        return jnp.log(between) + jnp.log(1 - cdf(x, *p)) + jnp.log1p(-cdf(x, *p))

    def exact(x, shift=0):
        low, high = (sf(mp.mpf(end), mp.mpf(1.5), 2 + shift) for end in (x, x + 1))
        return mp.log(low - high) + 2 * mp.log(low)

    def with_slope(x):
        return jnp.stack(jax.jvp(lambda s: repair(written)((1.5, s), x), (2.0,), (1.0,)))

    with mp.workdps(40):
        expected = [[exact(x), mp.diff(partial(exact, x), 0)] for x in (2.0, far)]
    found = cheaply(jax.vmap(with_slope))(np.array([2.0, far]))
    assert_allclose(found, np.array(expected, float), rtol=1e-10)


@pytest.mark.parametrize(
    "cdf",
    [
        lambda w, x: w * special.ndtr(w * x) + (1 - w) * special.ndtr(x / 2),
        lambda w, x: jnp.array([w, 1 - w]) @ special.ndtr(x * jnp.array([w, 0.5])),
    ],
)
def test_an_interval_of_a_mixture_keeps_its_digits(cdf):
    found = cheaply(repair(lambda w, x: cdf(w, x + 1) - cdf(w, x)))(0.4, 30.0)
    parts = [mp.ncdf(-30 * rate) - mp.ncdf(-31 * rate) for rate in (0.4, 0.5)]
    assert_allclose(found, float(0.4 * parts[0] + 0.6 * parts[1]), rtol=1e-12)


def test_a_normal_interval_does_not_underflow():
    def written(p, x):
        return jnp.log(stats.norm.cdf(x + 1, *p) - stats.norm.cdf(x, *p))

    def exact(p, x):
        return mp.log(mp.ncdf(p[0], x, p[1]) - mp.ncdf(p[0], x + 1, p[1]))

    expected = exact_expansion(exact, [0.5, 2.0], 200.0)
    assert_allclose(expansion(written, [0.5, 2.0], 200.0), expected, rtol=1e-9)
