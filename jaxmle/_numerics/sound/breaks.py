"""The changes of formula that a parameter moves through the data, as it does a breakpoint."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.sound.graph import Level, Node, evaluate, ordered, trace, trace_shapes
from jaxmle._numerics.sound.kinks import distinct, gaps_of, is_inert
from jaxmle._numerics.sound.linear import Sum, as_sum

_BRANCHING = ("lt", "le", "gt", "ge", "max", "min", "clamp", "abs", "sign")


def has_breaks(fn: Callable[..., Any], *args: Any) -> bool:
    """Whether ``fn(params, *data)`` has any such change outside loops. Only shapes are read.

    >>> has_breaks(lambda knot, x: jnp.minimum(x, knot), 1.0, 3.0)
    True
    >>> has_breaks(lambda scale, x: jnp.maximum(x / scale, 0), 1.0, 3.0)
    False
    """
    return bool(_moving_gaps(trace_shapes(fn, args)[0]))


def has_breaks_in(fn: Callable[..., Any], params: Any, column: Any, *rest: Any) -> bool:
    """Whether some such change of ``fn(params, column, *rest)`` depends on ``column``.

    >>> has_breaks_in(lambda knot, y, x: (y - jnp.minimum(x, knot)) ** 2, 1.0, 2.0, 3.0)
    False
    """
    outputs, inputs = trace_shapes(fn, (params, column, *rest))
    return inputs[1] in ordered(_moving_gaps(outputs))


def break_gaps(fn: Callable[..., Any], *args: Any) -> list[Array]:
    """For each change, the numbers whose signs choose the formula."""
    return list(map(jnp.asarray, evaluate(_moving_gaps(trace(fn, args)[0]))))


def _moving_gaps(outputs: list[Node]) -> list[Node]:
    branching = (node for node in ordered(outputs, is_inert) if node.op in _BRANCHING)
    return distinct([gap for node in branching for gap in gaps_of(node) if _moves(gap)])


def _moves(gap: Sum) -> bool:
    """Whether the place where a gap vanishes depends on both the parameters and the row."""
    if len(gap.terms) == 1 and not gap.constant:
        (term,) = gap.terms
        if term.op in ("mul", "div"):  # a product vanishes only with one of its factors
            return any(_moves(as_sum(factor)) for factor in term.inputs[: 1 + (term.op == "mul")])
    shapes = {term.aval.shape for term in gap.terms} - {()}
    return gap.level == Level.PARAMETER and any(_is_data(n, shapes) for n in ordered(gap.terms))


def _is_data(node: Node, shapes: set[tuple[int, ...]]) -> bool:
    """A column, or a constant that differs along the gap, such as the times of a series."""
    return node.level == Level.DATA or (
        not node.inputs and node.level == Level.CONSTANT and node.aval.shape in shapes
    )
