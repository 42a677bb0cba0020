"""At a special case in a formula, derivatives are those of the limit."""

import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmle as jm
from tests.cases.common import SAMPLE


def general(y, scale, xi, lib=jnp):
    return -(1 + 1 / xi) * lib.log1p(xi * y / scale) - lib.log(scale)


def limit(y, scale):
    return -y / scale - jnp.log(scale)


@pytest.mark.parametrize(
    "logpdf",
    [
        lambda y, scale, xi: jnp.where(xi == 0, limit(y, scale), general(y, scale, xi)),
        lambda y, scale, xi: jnp.where(abs(xi) > 1e-8, general(y, scale, xi), limit(y, scale)),
        lambda y, scale, xi: jnp.where(
            jnp.isclose(xi, 0), limit(y, scale), general(y, scale, jnp.where(xi == 0, 1, xi))
        ),
    ],
)
def test_generalised_pareto_at_the_exponential(logpdf):
    def loglik(scale, xi):
        return sum(general(mpmath.mpf(y), scale, xi, mpmath) for y in SAMPLE)

    def derivative(*orders):
        with mpmath.workdps(120):
            return float(mpmath.diff(loglik, (3, mpmath.mpf("1e-20")), orders))

    model, at = jm.Model(logpdf, {"scale": jm.positive(), "xi": 0}), {"scale": 3, "xi": 0}
    hessian = [[derivative(2, 0), derivative(1, 1)], [derivative(1, 1), derivative(0, 2)]]
    assert_allclose(model.score(at, SAMPLE), [derivative(1, 0), derivative(0, 1)], rtol=1e-8)
    assert_allclose(-model.observed_information(at, SAMPLE), hessian, rtol=1e-5)
    assert_allclose(model.loglik(at, SAMPLE), np.sum(limit(SAMPLE, 3)), rtol=1e-14)
    assert_allclose(model.loglik({"scale": 3, "xi": 0.2}, SAMPLE), float(loglik(3, 0.2)))
