"""JAX's settings, the terminal and a container's limits change no result."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose

import jaxmle as jm
from jaxmle._numerics import machine

NORMAL = {"loc": 0.0, "scale": jm.positive()}
NARROW = np.random.default_rng(0).normal(1e4, 0.01, (50, 40))  # float32 cannot tell these apart


@pytest.fixture
def set_globally():
    before = dict(jax.config.values)
    changed = []
    yield lambda name, value: changed.append(name) or jax.config.update(name, value)
    for name in changed:
        jax.config.update(name, before[name])


def test_a_scoped_float64_reaches_every_thread(set_globally):
    set_globally("jax_enable_x64", False)
    with jax.enable_x64(True):
        fits = jm.Model(stats.norm.logpdf, NORMAL).fit_many(NARROW)
    assert_allclose(fits.params["scale"], NARROW.std(1), rtol=1e-6)


def test_a_fit_keeps_its_digits_after_the_scope_ends(set_globally):
    set_globally("jax_enable_x64", False)
    y = NARROW[0]
    with jax.enable_x64(True):
        fit = jm.Model(stats.norm.logpdf, NORMAL).fit(y)
    assert_allclose(fit.with_covariance("sandwich").se["loc"], y.std() / np.sqrt(40), rtol=1e-6)


@pytest.mark.slow
def test_strict_promotion(set_globally):
    set_globally("jax_numpy_rank_promotion", "raise")
    set_globally("jax_numpy_dtype_promotion", "strict")
    model, y = jm.Model(stats.norm.logpdf, NORMAL), NARROW - 1e4
    assert_allclose(model.fit(y[0]).se["loc"], y[0].std() / np.sqrt(40))
    assert_allclose(model.fit_many(y).params["scale"], y.std(1))
    assert_allclose(jax.jit(lambda y: model.fit(y).params["loc"])(y[0]), y[0].mean())


def test_output_to_a_code_page():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.check_output([sys.executable, "-m", "jaxmle"], env=environment)
    assert "I(θ)" in output.decode()


@pytest.mark.slow
def test_the_compiler_says_nothing(capfd):
    """An incomplete gamma function hides a sum that is too long for the one-kernel hint."""

    def logpdf(y, seen, shape):
        return jnp.where(seen, stats.gamma.logpdf(y, shape), stats.gamma.logsf(y, shape))

    y = np.random.default_rng(0).gamma(2, size=200)
    assert (
        jm.Model(logpdf, {"shape": jm.positive()}).fit({"y": y.clip(0, 3), "seen": y < 3}).converged
    )
    assert capfd.readouterr().err == ""


def test_weights_too_many_to_draw_are_refused(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 24 * 2**30)
    monkeypatch.setattr(machine, "cores", lambda: 2)
    model = jm.Model(stats.poisson.logpmf, {"mu": jm.positive()}, support=jm.integers())
    fit = model.fit([0, 1, 2], freq_weights=[5e7, 3e7, 2e7])
    with pytest.raises(jm.InputError, match="100,000,000 observations"):
        fit.bootstrap(reps=100, seed=0, kind="parametric")


LAYOUTS = {
    "unified": (
        "0::/jobs/mine",
        {
            "jobs/cpu.max": "50000 100000",
            "jobs/mine/cpu.max": "max 100000",
            "jobs/memory.max": "max",
            "jobs/mine/memory.max": "1000000",
        },
    ),
    "a folder for each controller": (
        "4:memory:/not/mounted\n1:cpu,cpuacct:/",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "80000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000000",
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_limits_of_a_container(layout, tmp_path, monkeypatch):
    membership, files = LAYOUTS[layout]
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    assert (machine.cores.__wrapped__(), machine.memory.__wrapped__()) == (1, 1_000_000)
