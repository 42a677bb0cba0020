"""Each kind of trouble gets its outcome, its values and its names, with default settings."""

import numpy as np
import pytest

import jaxmle as jm
from tests.cases.build import model_of
from tests.cases.guises import GUISES
from tests.cases.hard import HARD

CASES = HARD + GUISES


def fit_of(case):
    return model_of(case).fit(case.data(), freq_weights=case.weights, on_failure="ignore")


@pytest.mark.parametrize("case", [c for c in CASES if c.outcome == "error"], ids=lambda c: c.name)
def test_refusal_names_the_cause(case):
    with pytest.raises(jm.InputError) as caught:
        fit_of(case)
    assert all(name in str(caught.value) for name in case.mentions)


@pytest.mark.parametrize("case", [c for c in CASES if c.outcome != "error"], ids=lambda c: c.name)
def test_outcome(case):
    fit = fit_of(case)
    assert fit.status.name.lower() == case.outcome, fit.message
    for name in case.mentions:
        assert name in fit.message
        assert np.isnan(fit.se[name]).any()
    for name, se in (case.se or {}).items():
        np.testing.assert_allclose(fit.se[name], se, rtol=1e-4)
    for name, value in (case.params or {}).items():
        tolerance = 1e-4 * np.min(case.se[name]) if name in (case.se or {}) else 0
        np.testing.assert_allclose(fit.params[name], value, rtol=1e-8, atol=tolerance)
