"""Seventeen models on real data, from naive starts, against R."""

import numpy as np
import pytest

import jaxmle as jm
from tests.cases.build import EXPECTED, flat, reference


@pytest.mark.parametrize("name", EXPECTED)
def test_fit_agrees_with_r(name):
    _, _, fit, expected = reference(name)
    se = flat(expected["se"])
    assert fit.status == jm.Status.CONVERGED
    np.testing.assert_array_less(abs(flat(fit.params) - flat(expected["params"])), 1e-3 * se)
    np.testing.assert_allclose(flat(fit.se), se, rtol=1e-3)
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-6)
    assert fit.nobs == expected["nobs"]


@pytest.mark.parametrize("name", EXPECTED)
def test_sandwich_agrees_with_r(name):
    _, _, fit, expected = reference(name)
    robust = fit.with_covariance("sandwich")
    np.testing.assert_allclose(flat(robust.se), flat(expected["se_sandwich"]), rtol=3e-3)


def test_cluster_covariance_agrees_with_r():
    case, _, fit, expected = reference("normal_grunfeld")
    robust = fit.with_covariance("cluster", cluster=case.data()[case.cluster])
    np.testing.assert_allclose(flat(robust.se), flat(expected["se_cluster"]), rtol=3e-3)
