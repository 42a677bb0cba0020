"""The hints that make a small fit quick reach the compiler, and only where they are safe."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import gamma

import jaxmle as jm
from jaxmle._estimation.climb import climb
from jaxmle._estimation.problem import read_plan
from jaxmle._numerics.compiling import uses_old_cpu_compiler
from jaxmle._numerics.latency import in_one_kernel, on_calling_thread


def is_merged(fn, *args):
    return "xla_cpu_small_call" in jax.jit(lambda: in_one_kernel(fn, *args)).lower().as_text()


@pytest.mark.skipif(not uses_old_cpu_compiler(), reason="only the old compiler gains by it")
def test_a_small_search_is_one_kernel():
    model = jm.Model(gamma.logpdf, {"a": jm.positive(), "scale": jm.positive()})
    likelihood = model._spec.likelihood
    sample, plan = likelihood.sample({"x": np.arange(1.0, 100)}), read_plan(likelihood.layout)
    assert is_merged(lambda *args: climb(likelihood, *args), sample, plan)


@pytest.mark.parametrize(
    ("fn", "shape"),
    [(jnp.linalg.cholesky, (3, 3)), (jnp.sort, 3), (lambda x: x @ x, (3, 3)), (jnp.sum, 5000)],
)
def test_what_needs_a_library_is_left_alone(fn, shape):
    assert not is_merged(fn, np.ones(shape))


def test_staying_on_the_thread_changes_no_value():
    assert jax.jit(on_calling_thread)(np.arange(3.0)).tolist() == [0, 1, 2]
