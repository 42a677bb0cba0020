"""What one fit or one test refuses, a batch of them refuses too."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats

import jaxmle as jm

NORMAL = jm.Model(stats.norm.logpdf, {"loc": 0.0, "scale": jm.positive()}, support=jm.real())
TRUTH, STUDY = {"loc": 0.3, "scale": 1.0}, {"n": 60, "reps": 200, "seed": 0}


@pytest.mark.parametrize("test", ["wald", "lr"])
def test_power_of_a_null_that_only_touches_zero(test):
    with pytest.raises(jm.InputError, match="no chi-square"):
        jm.power(NORMAL, TRUTH, lambda loc, scale: loc**2 + (scale - 1) ** 2, test=test, **STUDY)


@pytest.mark.slow
@pytest.mark.parametrize("test", ["wald", "lr", "score"])
def test_power_of_a_null_that_loses_a_parameter(test):
    def wave(y, t, height, phase):
        return stats.norm.logpdf(y, height * jnp.cos(t - phase))

    model = jm.Model(wave, {"height": 1.0, "phase": 0.5}, support=jm.real())
    options = {"data": {"t": np.linspace(0, 6, 40)}, "reps": 20, "seed": 0, "test": test}
    with pytest.raises(jm.InputError, match="UNIDENTIFIED"):
        jm.power(model, {"height": 1.0, "phase": 0.5}, {"height": 0.0}, **options)


@pytest.mark.slow
def test_power_with_too_few_clusters():
    options = {"fit_options": {"cluster": np.arange(60) % 2}, **STUDY}
    with pytest.raises(jm.InputError, match="Too few clusters"):
        jm.power(NORMAL, TRUTH, {"loc": 0.0}, test="score", **options)
    with pytest.raises(jm.InputError, match="too few clusters"):
        jm.power(NORMAL, TRUTH, {"loc": 0.0, "scale": 1.5}, test="wald", **options)


def test_a_data_set_with_one_cluster():
    data = {"x": np.arange(8.0) ** 2, "site": list("aaaabbbb"), "ward": [0, 0, 1, 1, 2, 2, 2, 2]}
    with pytest.raises(jm.InputError, match="one label in group 'b'"):
        NORMAL.fit_many(data, by="site", cluster="ward")
    weights = [[1, 1, 1, 1], [1, 1, 0, 0]]
    with pytest.raises(jm.InputError, match="one label in data set 1"):
        NORMAL.fit_many(data["x"].reshape(2, 4), cluster=[0, 0, 1, 1], freq_weights=weights)
