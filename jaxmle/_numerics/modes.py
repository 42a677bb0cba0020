"""Derivatives of every order in both modes, for a function that JAX differentiates in only one.

An ODE solver or a ``custom_vjp`` has only reverse derivatives, and a ``while_loop`` only forward
ones. Either mode gives the Jacobian J, and the rule ``df = J dx`` then serves both, as a product
can be transposed. J is itself a function with one mode, so it gets the same treatment when, and
only when, a further derivative is taken.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxpr_as_fun

from jaxmle._numerics import solvers
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.differencing import jacobian_by_differences
from jaxmle._numerics.jaxprs import (
    Shapes,
    attempt,
    forward,
    has_own_rule,
    is_float,
    nested,
    source,
    total,
)
from jaxmle._numerics.sound.graph import bind
from jaxmle._numerics.sound.zeros import product

Flat = Callable[..., Sequence[Array]]

# The most inputs for which a whole function is differentiated forwards. Its Hessian takes their
# square in passes, so beyond this only its loops are, in the few values that enter them.
_FEW_INPUTS = 8


def both_modes(fn: Callable[..., Any]) -> Callable[..., Any]:
    """``fn(theta, *data)`` with both modes. One that has them is left as it is."""
    return _Replayed(fn, _in_both_modes)


def with_solvers_closed(fn: Callable[..., Any]) -> Callable[..., Any]:
    """``fn`` with only its solvers completed, so that its other equations can be inspected."""
    return _Replayed(fn, _solvers_alone)


class _Replayed:
    """A function that is traced once for each shape, and run as ``convert`` makes the jaxpr."""

    def __init__(self, fn: Callable[..., Any], convert: Callable[[ClosedJaxpr], Flat]):
        self._fn, self._convert = fn, convert
        self._traced: dict[Shapes, tuple[Flat, Any]] = {}

    def __call__(self, *args: Any) -> Any:
        if (shapes := Shapes.of(args)) not in self._traced:
            closed, results = jax.make_jaxpr(self._fn, return_shape=True)(*shapes.examples())
            self._traced[shapes] = self._convert(closed), jax.tree.structure(results)
        flat, tree = self._traced[shapes]
        return tree.unflatten(map(jnp.asarray, flat(*jax.tree.leaves(args))))


def _in_both_modes(closed: ClosedJaxpr) -> Flat:
    if not _may_lack_a_mode(closed.eqns):
        return jaxpr_as_fun(closed)
    if any(map(_rule_holds_once, nested(closed.eqns))):
        return _completed(closed, 1, highest=1)
    is_plain = not solvers.may_raise(closed.eqns) and _has_both_modes(closed)
    return jaxpr_as_fun(closed) if is_plain else _completed(closed, 1)


def _rule_holds_once(equation: JaxprEqn) -> bool:
    """Whether the user's rule for a loop reruns the bare loop, and not the function with its rule.

    A second derivative would then pass through the iterations, and those of a bisection have a
    slope of zero. A library's rule is trusted to have thought of that.
    """
    body = equation.params["call_jaxpr"] if has_own_rule(equation) else None
    if body is None or _is_installed(body):
        return False
    if not any(each.primitive.name in ("while", "scan") for each in nested(body.eqns)):
        return False
    alone = _alone(equation)
    # What the function closes over comes first, and has no derivative.
    last = [i for i, each in enumerate(alone.in_avals) if is_float(each)][-1:]
    slope = attempt(jax.grad(partial(total, alone), last), *alone.in_avals)
    return slope is not None and not any(map(has_own_rule, nested(slope.eqns)))


def _may_lack_a_mode(equations: list[JaxprEqn]) -> bool:
    return any(
        has_own_rule(each) or each.primitive.name in ("while", "pure_callback")
        for each in nested(equations)
    )


def _has_both_modes(closed: ClosedJaxpr) -> bool:
    """Whether JAX can take the derivative in the first argument forwards, and that of the score."""
    value = partial(total, closed)
    return all(
        attempt(partial(forward, fn), *closed.in_avals) is not None
        for fn in (value, jax.grad(value))
    )


def _completed(closed: ClosedJaxpr, order: int, highest: float = math.inf) -> Flat:
    """A jaxpr with the rule ``df = J dx``, where J is the user's ``order``-th derivative.

    Beyond the ``highest`` order, J comes from differences.
    """
    if any(isinstance(each, jax.core.Tracer) for each in closed.consts):
        return _with_tracers(closed, partial(_completed, order=order, highest=highest))
    count = len(closed.out_avals)

    @cache
    def expansion(moving: tuple[int, ...]) -> Flat:
        return _completed(_expansion(closed, moving, order, highest), order + 1, highest)

    def rule(args: Sequence[Array], changes: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        moving = tuple(i for i, each in enumerate(changes) if _moves(each))
        results = expansion(moving)(*args) if moving else fn(*args)
        values, blocks = list(results[:count]), iter(results[count:])
        return values, [
            sum((_times(next(blocks), changes[i]) for i in moving), jnp.zeros_like(value))
            if is_float(value)
            else np.zeros(value.shape, jax.dtypes.float0)
            for value in values
        ]

    run = jax.jit(jaxpr_as_fun(solvers.failing_softly(closed)))
    fn = jax.custom_jvp(lambda *args: list(run(*args)))
    fn.defjvp(rule, symbolic_zeros=True)
    return lambda *args: fn(*map(jnp.asarray, args))


def _with_tracers(closed: ClosedJaxpr, complete: Callable[[ClosedJaxpr], Flat]) -> Flat:
    """A rule cannot close over what an outer transform traces, so that becomes an argument."""
    places = [i for i, each in enumerate(closed.consts) if isinstance(each, jax.core.Tracer)]
    tracers = [closed.consts[i] for i in places]

    def lifted(given: list[Array], *args: Array) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, _replaced(closed.consts, places, given), *args)

    return partial(complete(jax.make_jaxpr(lifted)(tracers, *closed.in_avals)), *tracers)


def _replaced(values: Sequence[Any], places: Sequence[int], new: Sequence[Any]) -> list[Any]:
    return list((dict(enumerate(values)) | dict(zip(places, new, strict=True))).values())


def _moves(change: Any) -> bool:
    return not isinstance(change, SymbolicZero) and is_float(change)


def _times(block: Array, change: Array) -> Array:
    """``J dx``, in which an entry that does not move adds nothing, though its slope be infinite."""
    terms = product(block.astype(float), jnp.asarray(change, float))
    return terms.sum(tuple(range(block.ndim - change.ndim, block.ndim))).astype(block.dtype)


def _expansion(
    closed: ClosedJaxpr, moving: tuple[int, ...], order: int, highest: float
) -> ClosedJaxpr:
    """The results, and then the Jacobian of each real one in each argument that moves."""

    def by(mode: Callable[..., Any], fn: Flat) -> Flat:
        def expanded(*args: Array) -> list[Array]:
            def real(moved: list[Array]) -> tuple[list[Array], list[Array]]:
                results = [*map(jnp.asarray, fn(*_replaced(args, moving, moved)))]
                return [*filter(is_float, results)], results

            blocks, results = mode(real, has_aux=True)([args[i] for i in moving])
            return [*results, *jax.tree.leaves(blocks)]

        return expanded

    whole, parts = jaxpr_as_fun(closed), _by_parts(closed, order)
    inputs = sum(math.prod(closed.in_avals[i].shape) for i in moving)
    outputs = sum(math.prod(each.shape) for each in filter(is_float, closed.out_avals))
    ways = [by(jax.jacfwd, whole), by(jax.jacrev, whole)]
    if len(closed.eqns) > 1 or closed.eqns[0].primitive.name == "jit":
        ways.append(by(jax.jacrev, parts))
    if inputs > max(outputs, _FEW_INPUTS):
        ways.append(ways.pop(0))
    for way in ways if order <= highest else ():
        if (traced := attempt(way, *closed.in_avals)) is not None:
            return traced
    # With no first derivative, JAX's own error says best what is missing.
    last_resort = by(jacobian_by_differences if order > 1 else jax.jacrev, whole)
    return jax.make_jaxpr(last_resort)(*closed.in_avals)


def _by_parts(closed: ClosedJaxpr, order: int) -> Flat:
    """A jaxpr with each doubtful equation completed alone, as they may lack different modes."""

    def part(equation: JaxprEqn) -> Flat:
        if not _may_lack_a_mode([equation]):
            return partial(bind, equation)
        if equation.primitive.name == "jit":
            return _by_parts(equation.params["jaxpr"], order)
        return _completed(_alone(equation), order)

    return partial(_run, closed, part)


def _solvers_alone(closed: ClosedJaxpr) -> Flat:
    def part(equation: JaxprEqn) -> Flat:
        names = {each.primitive.name for each in nested([equation])}
        if "custom_vjp_call" not in names and not solvers.may_raise([equation]):
            return partial(bind, equation)
        if equation.primitive.name == "jit" and not _is_installed(equation.params["jaxpr"]):
            return _solvers_alone(equation.params["jaxpr"])
        return _completed(_alone(equation), 1)

    return partial(_run, closed, part) if _may_lack_a_mode(closed.eqns) else jaxpr_as_fun(closed)


def _is_installed(body: ClosedJaxpr) -> bool:
    return "-packages" in source(body)


def _alone(equation: JaxprEqn) -> ClosedJaxpr:
    return jax.make_jaxpr(partial(bind, equation))(*(var.aval for var in equation.invars))


def _run(closed: ClosedJaxpr, part: Callable[[JaxprEqn], Flat], *args: Array) -> list[Array]:
    """Evaluate a jaxpr, with ``part(equation)`` for each equation."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        results = part(equation)(*read(equation.invars))
        values.update(zip(equation.outvars, jax.tree.leaves(results), strict=True))
    return read(jaxpr.outvars)
