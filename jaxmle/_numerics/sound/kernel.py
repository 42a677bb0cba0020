"""Elementwise functions that stay one equation under ``vmap`` and under every derivative.

A formula is traced only when a program is lowered, so its length costs little time.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import add, mul
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Formula = Callable[..., Array]
Orders = tuple[int, ...]  # how many times each argument is differentiated


def elementwise(name: str, formula: Formula) -> Primitive:
    """A float64 primitive that broadcasts its arguments. It has no derivative yet."""
    primitive = Primitive(f"jaxmle_{name}")
    primitive.def_impl(partial(_apply, primitive))
    primitive.def_abstract_eval(_result_type)
    batching.primitive_batchers[primitive] = partial(_batch, primitive)

    def spread(*args: Array, **params: Any) -> Array:
        return jnp.broadcast_to(formula(*args, **params), _result_type(*args).shape)

    mlir.register_lowering(primitive, mlir.lower_fun(spread, multiple_results=False))
    return primitive


def _apply(primitive: Primitive, *args: Array, **params: Any) -> Array:
    with jax.disable_jit(False):
        return _compiled(primitive, tuple(params.items()), *args)


@partial(jax.jit, static_argnums=(0, 1))
def _compiled(primitive: Primitive, params: tuple, *args: Array) -> Array:
    return primitive.bind(*args, **dict(params))


def _result_type(*args: Any, **_: Any) -> Any:
    return jax.core.ShapedArray(np.broadcast_shapes(*(arg.shape for arg in args)), np.float64)


def _batch(primitive: Primitive, args: Sequence, axes: Sequence, **params: Any) -> tuple:
    """Leave unbatched arguments small, so that the work on them alone is done once."""
    rank = max(np.ndim(arg) - (axis is not None) for arg, axis in zip(args, axes, strict=True))

    def aligned(arg: Array, axis: int | None) -> Array:
        if axis is None:
            return arg
        return lax.expand_dims(jnp.moveaxis(arg, axis, 0), range(1, rank + 2 - arg.ndim))

    return primitive.bind(*map(aligned, args, axes, strict=True), **params), 0


def kernel(name: str, derivative: Callable[[Orders], Formula]) -> Formula:
    """The function whose partial derivatives, the value included, have the given formulas."""
    primitive = elementwise(name, lambda *args, orders: derivative(orders)(*args))

    def jvp(args: Sequence, tangents: Sequence, *, orders: Orders) -> tuple[Array, Array]:
        changes = [
            mul(primitive.bind(*args, orders=_shifted(orders, i, 1)), tangent)
            for i, tangent in enumerate(tangents)
            if not isinstance(tangent, ad.Zero)
        ]
        return primitive.bind(*args, orders=orders), reduce(add, changes)

    ad.primitive_jvps[primitive] = jvp
    return lambda *args, orders=None: primitive.bind(*args, orders=orders or (0,) * len(args))


def step_kernel(name: str, formula: Formula) -> Formula:
    """A kernel of ``(base, step, top)``, where ``top`` is the caller's own ``base + step``.

    The formula takes the orders first. Derivatives flow through ``base`` and ``step`` alone.
    """
    bound = kernel(name, lambda orders: partial(formula, orders))
    return lambda base, step, top, **orders: bound(base, step, lax.stop_gradient(top), **orders)


def continued(known: Mapping[Orders, Formula]) -> Callable[[Orders], Formula]:
    """All partial derivatives, by differentiating the last known formula on the way to each."""

    def derivative(orders: Orders) -> Formula:
        if orders in known:
            return known[orders]
        start = [key for key in known if np.all(np.less_equal(key, orders))][-1]
        i = int(np.argmax(np.subtract(orders, start)))
        return partial(slope, derivative(_shifted(orders, i, -1)), i)

    return derivative


def slope(fn: Formula, i: int, *args: Array) -> Array:
    """The derivative of an elementwise function in its argument ``i``."""
    along = lambda x: fn(*args[:i], x, *args[i + 1 :])  # noqa: E731
    return jax.jvp(along, (args[i],), (jnp.ones_like(args[i]),))[1]


def _shifted(orders: Orders, i: int, step: int) -> Orders:
    return (*orders[:i], orders[i] + step, *orders[i + 1 :])


def select(condition: Array, a: Any, b: Any) -> Array:
    """``jnp.where`` for float64, without the nested call that it would leave in a jaxpr."""
    return lax.select(
        *jnp.broadcast_arrays(condition, jnp.asarray(a, float), jnp.asarray(b, float))
    )


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The polynomial with these coefficients, lowest power first."""
    total: Any = np.float64(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = lax.add(lax.mul(total, x), np.float64(coefficient))
    return total
