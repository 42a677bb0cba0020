"""Keep batches of matrix factorisations from deadlocking JAX's CPU threads.

Before JAX 0.11.2, a LAPACK call on a large batch hands pieces to XLA's thread pool and waits for
them. It may itself run on a thread of that pool, so as many such calls as there are cores wait for
ever. One program alone can do it, so no lock helps. Here each becomes a loop over batches that are
too small to be handed on, which is how later versions run them all.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxmle._numerics import device, jaxprs
from jaxmle._numerics.arrays import Array

_CAN_DEADLOCK = jax.__version_info__ < (0, 11, 2)
# A batch is handed on from 200,000 flops, and no factorisation is reckoned at over 100 n³.
_MOST_CUBES = 200_000 // 100 - 1
_FACTORISATIONS = frozenset(
    """cholesky triangular_solve lu qr geqrf geqp3 householder_product ormqr eigh eig svd schur
    hessenberg tridiagonal tridiagonal_solve""".split()  # noqa: SIM905
)


def without_deadlock(fn: Callable[..., Any]) -> Callable[..., Any]:
    """``fn``, with factorisations that stay safe however it is batched or differentiated."""
    return _guarded(jax.jit(fn)) if _CAN_DEADLOCK else fn


def _guarded(fn: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(fn)
    def guarded(*args: Any) -> Any:
        traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        if device.profile().is_cpu and any(map(_is_factorisation, jaxprs.nested(traced.eqns))):
            traced = jaxprs.rebuilt(traced, equation=_in_a_loop)
        results = core.jaxpr_as_fun(traced)(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return guarded


def _is_factorisation(equation: core.JaxprEqn) -> bool:
    return equation.primitive.name in _FACTORISATIONS


def _in_a_loop(equation: core.JaxprEqn) -> core.JaxprEqn:
    if not _is_factorisation(equation):
        return equation
    return equation.replace(primitive=_looped, params={"inner": _Bound(equation)})


class _Bound:
    """An equation's operation, as a function that returns a list."""

    def __init__(self, equation: core.JaxprEqn):
        self._primitive, self._params = equation.primitive, equation.params
        self.results: list[Any] = [each.aval for each in equation.outvars]

    def __call__(self, *operands: Array) -> list[Array]:
        return jax.tree.leaves(self._primitive.bind(*operands, **self._params))


def _loop(*operands: Array, inner: _Bound) -> list[Array]:
    shapes = [each.shape for each in (*operands, *inner.results)]
    batch, side = max(shapes, key=len)[:-2], max(max(s[-2:], default=1) for s in shapes)
    piece = max(_MOST_CUBES // max(side, 1) ** 3, 1)
    if math.prod(batch) <= piece:
        return inner(*operands)
    flat = [x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in operands]
    results = jax.lax.map(lambda some: inner(*some), flat, batch_size=piece)
    return [x.reshape(*batch, *x.shape[1:]) for x in results]


# Each rule is JAX's own for the bare operation, with the factorisations in it guarded again.


def _batched(operands: Sequence[Array], axes: Sequence[Any], inner: _Bound) -> tuple[Any, Any]:
    results = _guarded(jax.vmap(inner, tuple(axes)))(*operands)
    return results, [0] * len(results)


def _jvp(operands: Sequence[Array], tangents: Sequence[Any], inner: _Bound) -> tuple[Any, Any]:
    moving = {i: each for i, each in enumerate(tangents) if not isinstance(each, ad.Zero)}

    def push(operands: Sequence[Array], moving: dict[int, Array]) -> Any:
        at = {i: operands[i] for i in moving}
        results, changes = jax.jvp(partial(_with_some, inner, operands), (at,), (moving,))
        return results, [None if each.dtype == jax.float0 else each for each in changes]

    results, changes = _guarded(push)(operands, moving)
    nothing = [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]
    return results, [zero if x is None else x for x, zero in zip(changes, nothing, strict=True)]


def _transposed(cotangents: Sequence[Any], *operands: Any, inner: _Bound) -> list[Array | None]:
    linear = {i: each.aval for i, each in enumerate(operands) if ad.is_undefined_primal(each)}

    def pull(known: Sequence[Array], cotangents: Sequence[Array]) -> dict[int, Array]:
        return jax.linear_transpose(partial(_with_some, inner, known), linear)(cotangents)[0]

    known = [None if i in linear else each for i, each in enumerate(operands)]
    pulled = _guarded(pull)(known, list(map(ad.instantiate_zeros, cotangents)))
    return [pulled.get(i) for i in range(len(operands))]


def _with_some(inner: _Bound, operands: Sequence[Array], some: dict[int, Array]) -> list[Array]:
    return inner(*(some.get(i, each) for i, each in enumerate(operands)))


_looped = core.Primitive("looped_factorisation")
_looped.multiple_results = True
_looped.def_impl(_loop)
_looped.def_abstract_eval(lambda *_, inner: inner.results)
mlir.register_lowering(_looped, mlir.lower_fun(_loop))
batching.primitive_batchers[_looped] = _batched
ad.primitive_jvps[_looped] = _jvp
ad.primitive_transposes[_looped] = _transposed
