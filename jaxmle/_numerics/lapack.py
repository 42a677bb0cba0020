"""Keep batches of matrix factorisations from deadlocking JAX's CPU threads.

Before JAX 0.11.2, a LAPACK call on a large batch hands pieces to XLA's thread pool and waits for
them. It may itself run on a thread of that pool, so as many such calls as there are cores wait for
ever. One program alone can do it, so no lock helps. Here each becomes a loop over batches that are
too small to be handed on, which is how later versions run them all.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import mlir

from jaxmle._numerics import device, jaxprs

_CAN_DEADLOCK = jax.__version_info__ < (0, 11, 2)
# A batch is handed on from 200,000 flops, and no factorisation is reckoned at over 100 n³.
_MOST_CUBES = 200_000 // 100 - 1
_FACTORISATIONS = frozenset(
    """cholesky triangular_solve lu qr geqrf geqp3 householder_product ormqr eigh eig svd schur
    hessenberg tridiagonal tridiagonal_solve""".split()  # noqa: SIM905
)


def without_deadlock(fn: Callable[..., Any]) -> Callable[..., Any]:
    """``fn``, for ``jax.jit`` to compile as it is: the result cannot be transformed further."""
    if not _CAN_DEADLOCK:
        return fn
    jitted = jax.jit(fn)

    @wraps(fn)
    def guarded(*args: Any) -> Any:
        traced, shapes = jax.make_jaxpr(jitted, return_shape=True)(*args)
        if device.profile().is_cpu and any(map(_piece, jaxprs.nested(traced.eqns))):
            traced = jaxprs.rebuilt(traced, equation=_in_a_loop)
        results = core.jaxpr_as_fun(traced)(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return guarded


def _piece(equation: core.JaxprEqn) -> int | None:
    """How many matrices this equation may take at a time, if it has more."""
    if equation.primitive.name not in _FACTORISATIONS:
        return None
    side = max(max(shape[-2:], default=1) for shape in _shapes(equation))
    piece = max(_MOST_CUBES // max(side, 1) ** 3, 1)
    return piece if math.prod(_batch(equation)) > piece else None


def _in_a_loop(equation: core.JaxprEqn) -> core.JaxprEqn:
    if (piece := _piece(equation)) is None:
        return equation
    params = {"inner": _Bound(equation), "rank": len(_batch(equation)), "piece": piece}
    return equation.replace(primitive=_looped, params=params)


def _shapes(equation: Any) -> list[tuple[int, ...]]:
    return [each.aval.shape for each in (*equation.invars, *equation.outvars)]


def _batch(equation: core.JaxprEqn) -> tuple[int, ...]:
    return max(_shapes(equation), key=len)[:-2]


class _Bound:
    """An equation's operation, as a function that returns a list."""

    def __init__(self, equation: core.JaxprEqn):
        self._primitive, self._params = equation.primitive, equation.params

    def __call__(self, operands: list[jax.Array]) -> list[jax.Array]:
        return jax.tree.leaves(self._primitive.bind(*operands, **self._params))


def _loop(*operands: jax.Array, inner: _Bound, rank: int, piece: int) -> list[jax.Array]:
    batch = operands[0].shape[:rank]
    flat = [x.reshape(math.prod(batch), *x.shape[rank:]) for x in operands]
    return [x.reshape(*batch, *x.shape[1:]) for x in jax.lax.map(inner, flat, batch_size=piece)]


# It is put into finished programs, so it needs no rules for shapes, batches or derivatives.
_looped = core.Primitive("looped_factorisation")
_looped.multiple_results = True
_looped.def_impl(_loop)
mlir.register_lowering(_looped, mlir.lower_fun(_loop))
