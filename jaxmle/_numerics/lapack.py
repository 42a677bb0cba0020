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

from jaxmle._numerics import device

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
        safe = _in_loops(traced) if device.profile().is_cpu else traced
        results = core.jaxpr_as_fun(safe)(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return guarded


def _in_loops(part: Any) -> Any:
    """A jaxpr, or a parameter that may hold some, with its large batches in loops."""
    if isinstance(part, core.ClosedJaxpr):
        jaxpr = _in_loops(part.jaxpr)
        return part if jaxpr is part.jaxpr else part.replace(jaxpr=jaxpr)
    if isinstance(part, core.Jaxpr):
        equations = [*map(_equation_in_loops, part.eqns)]
        return part if _are_same(equations, part.eqns) else part.replace(eqns=equations)
    if isinstance(part, tuple) and not _are_same(items := [*map(_in_loops, part)], part):
        return getattr(part, "_make", tuple)(items)
    return part


def _equation_in_loops(equation: core.JaxprEqn) -> core.JaxprEqn:
    if equation.primitive.name in _FACTORISATIONS:
        shapes = [each.aval.shape for each in (*equation.invars, *equation.outvars)]
        batch, side = max(shapes, key=len)[:-2], max(max(s[-2:], default=1) for s in shapes)
        if math.prod(batch) > (piece := max(_MOST_CUBES // max(side, 1) ** 3, 1)):
            params = {"inner": _Bound(equation), "rank": len(batch), "piece": piece}
            return equation.replace(primitive=_looped, params=params)
    values = [*map(_in_loops, equation.params.values())]
    if _are_same(values, equation.params.values()):
        return equation
    return equation.replace(params=dict(zip(equation.params, values, strict=True)))


def _are_same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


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
