"""The search stays in its basin, and looks further only where the basin is known to mislead."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.stats import genextreme, genpareto

import jaxmle as jm
from jaxmle._numerics.sound.breaks import has_breaks


def test_a_start_on_a_peak_stays_there():
    """Minuit finds the peak in 37 of these 40 samples."""

    def logpdf(mass, signal, background, mu, width, slope):
        falling = jnp.exp(-(mass - 100) / slope) / slope / -jnp.expm1(-60 / slope)
        intensity = signal * stats.norm.pdf(mass, mu, width) + background * falling
        return jnp.log(intensity) - (signal + background) / 2080

    params = {"signal": 50.0, "background": jm.positive(init=1500.0), "mu": 124.0}
    params |= {"width": jm.positive(init=2.5), "slope": jm.positive(init=25.0)}
    model, rng, found = jm.Model(logpdf, params), np.random.default_rng(0), 0
    for _ in range(40):
        rest = 100 + rng.exponential(30, 4000)
        fit = model.fit(np.r_[rng.normal(125, 2, 80), rest[rest < 160][:2000]], on_failure="ignore")
        found += abs(fit.params["mu"] - 125) < 3 and 0.7 < fit.params["width"] < 6
    assert found >= 37


def test_a_start_on_an_absorption_line_stays_there():
    def logpdf(y, x, depth, centre, width, sigma):
        return stats.norm.logpdf(y, 1 - depth / jnp.cosh((x - centre) / width), sigma)

    params = {"depth": 0.1, "centre": 48.5, "width": jm.positive(init=2.5), "sigma": jm.positive()}
    model, rng, x = jm.Model(logpdf, params), np.random.default_rng(0), np.linspace(0, 100, 250)
    for _ in range(20):
        y = rng.normal(1 - 0.3 / np.cosh((x - 50) / 1.5), 0.06)
        assert abs(model.fit({"x": x, "y": y}).params["centre"] - 50) < 1


def test_refits_of_an_angle_stay_on_its_turn():
    def von_mises(y, mu, kappa):
        return kappa * (jnp.cos(y - mu) - 1) - jnp.log(2 * jnp.pi * special.i0e(kappa))

    y = [2.14, 0.78, 2.93, 2.19, 2.81, -1.4, 0.39, -0.99, -0.52, -2.36, 2.69, -1.54, 2.53, 2.38]
    y += [0.44, 1.83, 2.93, 1.48, -3.13, 2.34, -2.45, 1.64, -1.35, 0.0, 1.86, -0.34, 2.96, -2.63]
    y += [-2.64, 2.67]
    fit = jm.Model(von_mises, {"mu": 0.0, "kappa": jm.positive()}).fit(y)
    # The closed-form direction of 400,000 resamples, taken within pi of the estimate.
    assert_allclose(fit.bootstrap(reps=2000, seed=0).se["mu"], 0.545, rtol=0.12)


def test_a_phase_in_hours_stays_on_its_day():
    def logpdf(y, hour, size, peak):
        return stats.norm.logpdf(y, size * jnp.cos(2 * jnp.pi * (hour - peak) / 24))

    hour, rng = np.arange(24.0), np.random.default_rng(0)
    model = jm.Model(logpdf, {"size": jm.positive(), "peak": 12.0})
    for peak in np.linspace(3, 21, 40):
        y = rng.normal(2 * np.cos(2 * np.pi * (hour - peak) / 24))
        best = np.angle(y @ np.exp(2j * np.pi * hour / 24)) % (2 * np.pi) * 12 / np.pi
        assert_allclose(model.fit({"y": y, "hour": hour}).params["peak"], best, rtol=1e-6)


def test_extreme_values_on_small_numbers_have_a_maximum():
    def gev(y, mu, scale, xi):
        t = 1 + xi * (y - mu) / scale
        return -jnp.log(scale) - (1 + 1 / xi) * jnp.log(t) - t ** (-1 / xi)

    model = jm.Model(gev, {"mu": 0.0, "scale": jm.positive(), "xi": 0.1})
    for seed in range(30):
        y = 0.05 + 0.05 * (1 - np.random.default_rng(seed).exponential(size=50) ** 0.2)
        best = genextreme.logpdf(y, *genextreme.fit(y, 0.2, loc=0.05, scale=0.01)).sum()
        assert_allclose(model.fit(y).loglik, best, atol=1e-2)


def test_excesses_on_tiny_numbers_have_a_maximum():
    def pareto(y, log_scale, xi):
        return -log_scale - (1 + 1 / xi) * jnp.log1p(xi * y / jnp.exp(log_scale))

    model = jm.Model(pareto, {"log_scale": 0.0, "xi": 0.1})
    for seed in range(10):
        y = genpareto.rvs(-0.2, size=80, random_state=seed)
        xi = genpareto.fit(y, floc=0)[0]
        assert_allclose(model.fit(1e-6 * y).params["xi"], xi, atol=1e-3)


@pytest.mark.parametrize(("rows", "columns", "samples"), [(20, 2, 40), (30, 3, 15)])
def test_firth_maximises_the_likelihood_times_jeffreys_prior(rows, columns, samples):
    def logit(y, X, b):
        return jax.nn.log_sigmoid((2 * y - 1) * (X @ b))

    def loss(b, X, y):
        weights = np.exp(-np.logaddexp(0, X @ b) - np.logaddexp(0, -X @ b))
        prior = np.linalg.slogdet(X.T * weights @ X)[1] / 2
        return np.logaddexp(0, -(2 * y - 1) * (X @ b)).sum() - prior

    model = jm.Model(logit, {"b": np.zeros(columns)}, support=jm.integers(0, 1))
    for seed in range(samples):
        rng = np.random.default_rng(seed)
        X = np.c_[np.ones(rows), rng.standard_cauchy((rows, columns - 1))]
        y = X[:, 1:].sum(1) + rng.logistic(size=rows) > 0
        ours = model.fit({"y": y, "X": X}, bias="firth").params["b"]
        from_zero = optimize.minimize(loss, np.zeros(columns), (X, y), method="Nelder-Mead").fun
        assert loss(ours, X, y) < from_zero + 1e-3, seed


@pytest.mark.parametrize("seed", [11, 24, 47])
def test_a_subsample_does_not_choose_the_peak(seed):
    def wave(y, t, size, frequency, phase):
        return -((y - size * jnp.sin(frequency * t + phase)) ** 2) / 2

    rng = np.random.default_rng(seed)
    t = rng.uniform(-20, 20, 70_000)
    y = rng.normal(0.02 * np.sin(2 * t + 0.5))

    def loss(frequency):
        design = np.c_[np.sin(frequency * t), np.cos(frequency * t)]
        return np.linalg.lstsq(design, y)[1][0] / 2

    best = optimize.minimize_scalar(loss, bounds=(1.9, 2.1))
    fit = jm.Model(wave, {"size": 0.02, "frequency": 2.1, "phase": 0.0}).fit({"t": t, "y": y})
    assert fit.loglik > -best.fun - 1e-3


def plateau(y, x, a, b, knot, sigma):
    return stats.norm.logpdf(y, a + b * jnp.minimum(x, knot), sigma)


PLATEAU = jm.Model(plateau, {"a": 0.0, "b": 0.0, "knot": 8.0, "sigma": jm.positive()})


def best_over(knots, design, y):
    """The highest normal log-likelihood among regressions on ``design(knot)``."""
    squares = min(np.linalg.lstsq(design(knot), y)[1][0] for knot in knots)
    return -len(y) / 2 * (np.log(2 * np.pi * squares / len(y)) + 1)


@pytest.mark.slow
@pytest.mark.parametrize("starts", [None, 20])
def test_a_breakpoint_reaches_the_highest_maximum(starts):
    y = [0.64, 1.44, 2.74, 2.69, 3.82, 4.48, 3.63, 5.11, 4.14, 5.76, 4.94, 4.18, 4.62, 4.63, 4.7]
    fit = PLATEAU.fit({"x": np.arange(1.0, 16), "y": y}, starts=starts)
    # The best of 14,000 knots, then where the first six rows' line meets the others' mean.
    assert_allclose(fit.params["knot"], 6.1618697, rtol=1e-5)


@pytest.mark.slow
def test_a_batch_looks_across_the_kinks_too():
    x = np.arange(1.0, 16)
    ys = np.random.default_rng(0).normal(0.7 * np.minimum(x, 6.5), 0.6, (30, 15))
    knots = np.linspace(2, 14, 241)
    best = [best_over(knots, lambda k: np.c_[x**0, np.minimum(x, k)], y) for y in ys]
    fits = PLATEAU.fit_many({"x": x, "y": ys}, on_failure="ignore")
    assert (fits.loglik > np.array(best) - 1e-6).all()


def test_a_broken_power_law_among_many_rows():
    def logpdf(y, energy, a, low, high, bend, sigma):
        z = jnp.log(energy / bend)
        return stats.norm.logpdf(y, a + jnp.where(energy < bend, low * z, high * z), sigma)

    params = {"a": 0.0, "low": -1.0, "high": -2.0, "bend": jm.positive(init=30.0)}
    model, rng = jm.Model(logpdf, params | {"sigma": jm.positive()}), np.random.default_rng(0)
    for _ in range(8):
        z = np.sort(rng.uniform(0, 7, 120))
        y = rng.normal(-z - 0.5 * np.maximum(z - 4, 0), 0.6)
        best = best_over(z[2:-2], lambda k, z=z: np.c_[z**0, z, np.maximum(z - k, 0)], y)
        assert model.fit({"energy": np.exp(z), "y": y}, on_failure="ignore").loglik > best - 1e-6


def test_a_change_point_in_a_series():
    def logpdf(y, before, after, tau):
        return stats.poisson.logpmf(y, jnp.where(jnp.arange(len(y)) < tau, before, after))

    y = np.r_[[4, 5, 6, 5] * 3, [1, 0, 2, 1] * 7]
    params = {"before": jm.positive(), "after": jm.positive(), "tau": 25.5}
    fit = jm.Model(logpdf, params, dependent=True).fit(y, on_failure="ignore")
    assert 11 < fit.params["tau"] <= 12
    assert_allclose([fit.params["before"], fit.params["after"]], [5, 1], rtol=1e-6)


@pytest.mark.parametrize(
    "logpdf",
    [
        lambda t, y: stats.gamma.logpdf(y, t[0], scale=t[1]),
        lambda t, y: stats.expon.logpdf(y, scale=t[0]),
        lambda t, y: stats.t.logpdf(y, t[0], t[1]) + stats.norm.logcdf(y - t[0]),
        lambda t, y: jax.nn.log_sigmoid(y * t[0] + t[1]) + special.logsumexp(y * t),
        lambda t, y: stats.nbinom.logpmf(y, t[0], t[1]) + stats.bernoulli.logpmf(y, t[1]),
    ],
)
def test_a_smooth_density_has_no_kinks_to_look_across(logpdf):
    assert not has_breaks(logpdf, np.ones(2), 1.0)


def test_a_negated_log_density_gets_a_hint():
    model = jm.Model(lambda y, mu: -stats.poisson.logpmf(y, mu), {"mu": jm.positive()})
    assert "minus the log-density" in model.fit([1, 4, 2], on_failure="ignore").message
