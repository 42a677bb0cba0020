"""The choices made for an accelerator, tried on the CPU."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose, assert_array_equal

import jaxmle as jm
from jaxmle._numerics import blocks, device
from jaxmle._numerics.footprint import largest_array

PARAMS = {"loc": 0.0, "scale": jm.positive()}
TRUTH = {"loc": 0.0, "scale": 1.0}


@pytest.fixture
def use(monkeypatch):
    return lambda profile: monkeypatch.setattr(device, "_profile_of", lambda _: profile)


def test_the_largest_array_is_found_inside_a_loop():
    def pairs(x):
        return jax.lax.map(lambda row: abs(row[:, None] - row).sum(), x)

    assert largest_array(jax.jit(pairs), np.ones((100, 30))) == 30 * 30


@pytest.mark.slow
def test_a_chunk_in_pieces_gives_the_same_results(use):
    def pairs(y):
        return {"loc": jnp.median(y[:, None] + y) / 2}

    use(device.ACCELERATOR._replace(most_lanes=512, largest_array=5000))
    model, options = jm.Model(norm.logpdf, PARAMS, support=jm.real()), {"n": 30, "seed": 0}
    y = model.simulate(TRUTH, reps=600, **options)
    whole, part = (
        jm.sampling_distribution(model, TRUTH, reps=reps, estimators={"pairs": pairs}, **options)
        for reps in (600, range(203, 555))
    )
    assert_allclose(whole.estimates["scale"], y.std(1), rtol=1e-9)
    medians = np.median((y[:, :, None] + y[:, None]).reshape(600, -1), axis=1) / 2
    assert_allclose(whole.estimators["pairs"]["loc"], medians)
    assert_array_equal(part.estimates["scale"], whole.estimates["scale"][203:555])
    check = jm.check_identities(model, TRUTH, reps=600, **options)
    assert_allclose(check.mean_score, [y.sum(1).mean(), (y**2 - 1).sum(1).mean()], atol=1e-9)


def test_a_large_table_is_sent_once_and_released(use, monkeypatch):
    sent, place = [], blocks.place

    def recorded(block, mesh):
        placed = place(block, mesh)
        sent.append(weakref.ref(placed.weights))
        return placed

    use(device.ACCELERATOR)
    monkeypatch.setattr(blocks, "place", recorded)
    y = np.random.default_rng(0).normal(3, 2, 100_000)
    fit = jm.Model(norm.logpdf, PARAMS).fit(y)
    statistic = jm.lr_test(fit, {"loc": 3.0}).statistic
    assert_allclose(statistic, len(y) * np.log(np.mean((y - 3) ** 2) / y.var()), atol=1e-6)
    assert len(sent) == 1
    del fit
    gc.collect()
    assert sent[0]() is None
