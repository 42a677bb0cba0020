"""A fit under jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmle as jm
from tests.cases.common import LOGIT, NORMAL, SAMPLE


def variance(y):
    return NORMAL.fit(y).params["variance"]


def test_jit_returns_a_whole_fit():
    fit = jax.jit(NORMAL.fit)(SAMPLE)
    assert fit.status is jm.Status.CONVERGED
    assert_allclose(fit.cov, NORMAL.fit(SAMPLE).cov, atol=1e-7)
    assert fit.summary() == NORMAL.fit(SAMPLE).summary()


def test_first_and_second_derivatives_are_exact():
    n = len(SAMPLE)
    assert_allclose(jax.grad(variance)(SAMPLE), 2 * (SAMPLE - SAMPLE.mean()) / n, rtol=1e-8)
    assert_allclose(jax.jit(jax.hessian(variance))(SAMPLE), 2 * (np.eye(n) - 1 / n) / n, rtol=1e-7)


@pytest.mark.slow
def test_derivatives_in_a_fixed_value_and_in_weights():
    def results(mu, weights):
        fit = NORMAL.fit(SAMPLE, fixed={"mu": mu}, freq_weights=weights)
        return jnp.array([fit.params["variance"], fit.se["variance"]])

    by_mu, by_weights = jax.jacobian(results, (0, 1))(1.0, np.ones(25))
    assert_allclose(by_mu, 2 * (1 - SAMPLE.mean()) * np.array([1, np.sqrt(2 / 25)]), rtol=1e-7)
    squares = (SAMPLE - 1) ** 2
    assert_allclose(by_weights[0], (squares - squares.mean()) / 25, rtol=1e-7)


def test_a_failed_lane_shows_and_harms_no_other():
    def slope(x, y):
        fit = LOGIT.fit({"x": x, "y": y})
        return fit.params["b"], fit

    x, y = np.arange(6.0), np.array([[0.0, 1, 0, 1, 0, 1], [0, 0, 0, 1, 1, 1], [0, 9, 0, 1, 1, 1]])
    gradient, fits = jax.vmap(jax.grad(slope, has_aux=True), (None, 0))(x, y)
    assert fits.converged.tolist() == [True, False, False]
    assert_allclose(fits.se["b"][0], LOGIT.fit({"x": x, "y": y[0]}).se["b"], rtol=1e-6)
    assert_allclose(gradient[0] @ x, -fits.params["b"][0], rtol=1e-8)  # b scales as 1 / x
    assert np.isnan(fits.se["b"][1:]).all()
    assert np.isnan(gradient[1:]).all()
    assert "Of 3 fits" in fits.summary()
