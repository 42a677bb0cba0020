"""Two hints to XLA on the CPU, where its overheads are ten times a small fit's arithmetic.

Neither changes a result. If XLA comes to ignore them, programs only get slower.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

_MARK = {"xla_cpu_small_call": "true", "inlineable": "false"}
_LARGEST_ARRAY = 2**14
# XLA leaves matrix products and larger sums to libraries, which a kernel cannot call.
_LARGEST_OPERAND = dict.fromkeys(("reduce_sum", "reduce_max", "reduce_min"), 2048)
_LARGEST_INTEGRAL = 16  # entries, each of which is a sum over 128 nodes
_SELF_CONTAINED = frozenset(
    """add add_any sub neg mul div pow integer_pow square sqrt rsqrt exp expm1 log log1p logistic
    sin cos tanh erf erfc lgamma digamma max min abs sign floor ceil round rem clamp select_n eq ne
    lt le gt ge and or not xor is_finite convert_element_type stop_gradient copy iota
    broadcast_in_dim reshape squeeze transpose slice split stack unstack concatenate pad rev gather
    dynamic_slice dynamic_update_slice reduce reduce_sum reduce_max reduce_min reduce_and reduce_or
    cumsum while scan cond jit closed_call custom_jvp_call platform_index""".split()  # noqa: SIM905
)


def on_calling_thread(result: jax.Array) -> jax.Array:
    """``result``, from a program that is not handed to another thread, which has to wake first.

    JAX keeps a program on the calling thread if it holds a callback, even one that is never
    reached. But it stores no such program in a compilation cache, so a cache comes first.
    """
    if jax.config.values["jax_compilation_cache_dir"]:
        return result
    call_back = partial(jax.pure_callback, np.asarray, jax.typeof(result))
    return jax.lax.cond(False, call_back, lambda same: same, result)


def in_one_kernel(fn: Callable[..., Any], *args: Any) -> Any:
    """``fn(*args)``, for traced arguments, as one kernel if all that it does allows that.

    XLA otherwise schedules each fused operation by itself. It merges the very smallest loops
    unasked, by marking a call as is done here.
    """
    traced, shapes = jax.make_jaxpr(jax.jit(fn), return_shape=True)(*args)
    merges = len(traced.jaxpr.eqns) == 1 and _is_self_contained(traced.jaxpr)
    # Only the call is marked, since its body is traced already.
    with set_xla_metadata(**_MARK) if merges else nullcontext():
        results = core.jaxpr_as_fun(traced)(*jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _is_self_contained(jaxpr: core.Jaxpr) -> bool:
    for equation in jaxpr.eqns:
        name, largest = equation.primitive.name, _largest_operand(equation)
        known = name in _SELF_CONTAINED or name.startswith("jaxmle_")
        if not known or any(getattr(each.aval, "size", 0) > largest for each in equation.invars):
            return False
    return all(map(_is_self_contained, core.subjaxprs(jaxpr)))


def _largest_operand(equation: core.JaxprEqn) -> int:
    name = equation.primitive.name
    if name.startswith("jaxmle_integral_"):
        return _LARGEST_INTEGRAL
    is_one_sum = name == "reduce" and len(equation.outvars) == 1
    return _LARGEST_OPERAND.get("reduce_sum" if is_one_sum else name, _LARGEST_ARRAY)
