"""Checks of bias corrections and of series that each compile a model, too slow for the tests."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import special

import jaxmle as jm
from benchmarks.validation.bias import shape_errors
from tests.cases.build import flat
from tests.test_bias import BINARY, BOTH
from tests.test_dependent import AR, AR_PARAMS, LAKE, lagged


def test_gamma_regression_agrees_with_brglm2():
    def logpdf(time, dose, a, b, dispersion):
        return stats.gamma.logpdf(time, 1 / dispersion, scale=jnp.exp(a) * dose**b * dispersion)

    params = {"a": 3.0, "b": 0.0, "dispersion": jm.positive()}
    model = jm.Model(logpdf, params, support=jm.positive())
    clotting = {
        "dose": [5, 10, 15, 20, 30, 40, 60, 80, 100],
        "time": [118, 58, 42, 35, 27, 25, 21, 19, 18],
    }
    for bias, expected in {
        "firth": [5.507007410438, -0.6022807543316, 0.0231489366941],
        "cox-snell": [5.506285282394, -0.6022359934963, 0.0220044925849],
    }.items():
        assert_allclose(flat(model.fit(clotting, bias=bias).params), expected, rtol=1e-7)


@BOTH
def test_shares_on_a_simplex_have_no_bias(bias):
    params = {"p": jm.simplex(init=np.full(4, 0.25))}
    model = jm.Model(lambda y, p: jnp.log(p[y]), params, support=jm.integers(0, 3))
    y = np.repeat(np.arange(4), [1, 2, 3, 4])
    assert_allclose(model.fit(y, bias=bias).params["p"], [0.1, 0.2, 0.3, 0.4], rtol=1e-8)
    held = model.fit(y, fixed={"p[0]": 0.55}, bias=bias)
    assert_allclose(held.params["p"], [0.55, 0.1, 0.15, 0.2], rtol=1e-8)


def test_a_covariance_matrix_is_corrected_as_reml_would():
    """Three directions give three variances, each of a group with its own mean."""

    def logpdf(y, x, group, mean, cov):
        return stats.norm.logpdf(y, mean[group], jnp.sqrt(x @ cov @ x))

    params = {"mean": np.zeros(3), "cov": jm.covariance(init=np.eye(2))}
    y = np.array([[1.0, 2.5, 4.0, 3.0], [0.0, 2.0, 3.5, 1.0], [1.0, 6.0, 2.0, 4.5]])
    group = np.repeat(np.arange(3), 4)
    data = {"y": y.ravel(), "group": group, "x": np.array([[1, 0], [0, 1], [1, 1]])[group]}
    fit = jm.Model(logpdf, params, support=jm.real()).fit(data, bias="firth")
    a, b, both = y.var(1, ddof=1)
    assert_allclose(fit.params["cov"], [[a, (both - a - b) / 2], [(both - a - b) / 2, b]])


def test_a_kink_is_refused_though_the_maximum_is_not_at_it():
    def logpdf(y, loc):
        mass = np.sqrt(2 * np.pi) * np.exp(0.5) * special.erfc(np.sqrt(0.5))
        return -abs(y - loc) - (y - loc) ** 2 / 2 - np.log(mass)

    model, y = jm.Model(logpdf, {"loc": 0.0}, support=jm.real()), [-3.0, -2.0, 2.0, 4.0]
    assert model.fit(y).converged
    with pytest.raises(jm.InputError, match="not regular"):
        model.fit(y, bias="cox-snell")


def test_most_of_a_gamma_shapes_bias_is_gone():
    plain, corrected = shape_errors(None, 100_000), shape_errors("cox-snell", 2000)
    # The same samples: the correction varies far less than the estimate, so few of them suffice.
    removed = (plain[:2000] - corrected).mean()
    assert abs(plain.mean() - removed) < 0.1 * plain.mean()


@BOTH
def test_a_corrected_fit_has_derivatives(bias):
    model = jm.Model(lambda y, t: y * t - jax.nn.softplus(t), {"t": 0.0}, support=BINARY)

    def closed_form(counts):
        if bias == "firth":
            return jnp.diff(jnp.log(counts + 0.5))[0]
        return jnp.diff(jnp.log(counts) + 0.5 / counts)[0]

    def corrected(counts):
        return model.fit([0, 1], freq_weights=counts, bias=bias).params["t"]

    counts = np.array([3.0, 8.0])
    ours, right = (jax.jit(jax.grad(f))(counts) for f in (corrected, closed_form))
    assert_allclose(ours, right, rtol=1e-7)


def test_identities_fail_for_a_sampler_that_forgets_the_past():
    def draw(key, n, a, sigma):
        return a + sigma * jax.random.normal(key, (n,))

    model = jm.Model(lagged, AR_PARAMS, sampler=draw, dependent=True)
    assert not jm.check_identities(model, {"a": 0, "b": 0.2, "sigma": 1}, n=50, reps=500).passed


def test_series_under_vmap():
    fits = jax.jit(jax.vmap(AR.fit))(np.array([LAKE, LAKE[::-1]]))
    slopes = [np.polyfit(y[:-1], y[1:], 1)[0] for y in (LAKE, LAKE[::-1])]
    assert_allclose(fits.params["b"], slopes)


def test_groups_of_different_lengths_are_not_padded():
    fits = AR.fit_many({"y": LAKE, "era": np.arange(98) >= 40}, by="era")
    slopes = [np.polyfit(y[:-1], y[1:], 1)[0] for y in np.split(LAKE, [40])]
    assert_allclose(fits.params["b"], slopes)


if __name__ == "__main__":
    raise SystemExit(pytest.main([__file__]))
