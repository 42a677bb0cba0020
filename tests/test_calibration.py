"""Size, power and coverage, by short simulations. benchmarks/validation has longer ones."""

import numpy as np
import pytest
from scipy import stats

import jaxmle as jm
from tests.cases.common import GAMMA, NORMAL
from tests.cases.inference import COMPONENTS


def near(rate, reps):
    return pytest.approx(rate, abs=3.5 * np.sqrt(rate * (1 - rate) / reps))


@pytest.mark.slow
@pytest.mark.parametrize("test", ["lr", "wald", "score"])
def test_size_and_power_for_the_honey_jars(test):
    options = {"n": 8, "reps": 4000, "seed": 0, "fit_options": {"fixed": {"variance": 2}}}
    for mu in (10, 11):
        result = jm.power(NORMAL, {"mu": mu, "variance": 2}, {"mu": 10}, test=test, **options)
        exact = stats.norm.sf(1.96 + np.array([-2, 2]) * (mu - 10)).sum()
        assert result.rate == near(exact, 4000)


@pytest.mark.slow
def test_size_of_the_boundary_mixture():
    rng, held = np.random.default_rng(0), {"other": 0, "sd": 0}
    data = ({"y": y, "x": y} for y in rng.normal(size=(400, 500)))
    fits = (COMPONENTS.fit(sample, fixed=held, on_failure="ignore") for sample in data)
    pvalues = np.array([jm.lr_test(fit, {"variance": 0}).pvalue for fit in fits])
    assert (pvalues < 0.2).mean() == near(0.2, 400)
    assert (pvalues == 1).mean() == near(0.5, 400)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["wald", "profile"])
def test_coverage(method):
    samples = np.random.default_rng(0).gamma(2, 1 / 4, (1000, 100))
    low, high = np.transpose(
        [GAMMA.fit(y).confint(level=0.9, method=method)["rate"] for y in samples]
    )
    assert ((low < 4) & (high > 4)).mean() == near(0.9, 1000)
