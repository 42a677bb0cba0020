"""Derivatives in which zero times anything is zero, infinity and NaN included."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

from jaxmle._numerics.sound.graph import Level, Node, call, evaluate, rewrite, trace
from jaxmle._numerics.sound.kernel import Formula, elementwise, slope

# The nonlinear operations that act on each entry alone.
ELEMENTWISE = frozenset(
    """mul div pow integer_pow square sqrt rsqrt cbrt exp exp2 expm1 log log1p logistic logit max
    min sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc erf_inv ndtr
    log_ndtr lgamma digamma polygamma betaln igamma igammac regularized_incomplete_beta bessel_i0e
    bessel_i1e xlogy xlog1py logaddexp exp_neg_sq one_minus_square polynomial log2 fma fmuladd
    zeta""".split()  # noqa: SIM905
)

_product = elementwise("product", lambda a, b: jnp.where((a == 0) | (b == 0), 0.0, a * b))


def product(a: Any, b: Any) -> Array:
    """``a * b``, but zero if either is."""
    return _product.bind(*jnp.broadcast_arrays(a, b))


def _transposed(cotangent: Array, factor: Array, linear: Any) -> Array:
    """Sum over the axes along which the linear argument was broadcast."""
    full, shape = product(cotangent, factor), linear.aval.shape
    padded = (1,) * (full.ndim - len(shape)) + shape
    return full.sum([axis for axis, size in enumerate(padded) if size == 1]).reshape(shape)


ad.defbilinear(
    _product, lambda ct, a, b: _transposed(ct, b, a), lambda ct, a, b: _transposed(ct, a, b)
)


def absorb_zeros(fn: Callable[..., Any], *args: Any) -> Any:
    """``fn(*args)``, with every product and every step of the chain rule made by `product`."""
    outputs, tree = trace(lambda packed: fn(*packed), (args,))
    return jax.tree.unflatten(tree, evaluate(rewrite(outputs, absorbing)))


def absorbing(node: Node) -> Node | None:
    """A nonlinear operation in the form that lets zeros through."""
    if not node.is_double or node.level == Level.CONSTANT:
        return None
    if node.op == "mul":
        return call(product, *node.inputs)
    is_kernel = node.op.startswith("jaxmle") and node.op != _product.name
    is_scalar_rule = node.op == "custom_jvp_call" and not any(
        each.aval.shape for each in (node, *node.inputs)
    )
    if node.op in ELEMENTWISE or is_kernel or is_scalar_rule:
        return call(partial(_with_chain_rule, node.run), *node.inputs)
    return None


def _with_chain_rule(fn: Formula, *args: Array) -> Array:
    def jvp(args: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
        changes = [
            product(absorb_zeros(partial(slope, fn, i), *args), tangent)
            for i, tangent in enumerate(tangents)
            if not isinstance(tangent, SymbolicZero)
        ]
        return wrapped(*args), reduce(add, changes)

    wrapped = jax.custom_jvp(lambda *args: fn(*args))
    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped(*map(jnp.array, args))  # JAX 0.10 refuses a NumPy array under vmap here
