"""The places where a function changes its formula, and derivatives exactly at such a place."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.sound.graph import Level, Node, call, ordered, rewrite
from jaxmle._numerics.sound.kernel import select
from jaxmle._numerics.sound.linear import Sum, as_sum

# Whether a comparison treats a tie as it treats a positive difference (1) or a negative one (-1).
_TIE_SIDE = {"ge": 1.0, "lt": 1.0, "gt": -1.0, "le": -1.0}
_KINKS = ("abs", "max", "min")


def gaps_of(node: Node) -> list[Sum]:
    """The quantities whose change of sign changes this node's formula or ends its range."""
    if not node.inputs or not node.inputs[-1].is_double:
        return []
    match node.op, node.inputs:
        case "lt" | "le" | "gt" | "ge" | "max" | "min", (a, b):
            return _difference(a, b)
        case "clamp", (low, x, high):
            return _difference(x, low) + _difference(x, high)
        case ("abs" | "sign" | "log" | "sqrt" | "rsqrt", (x,)) | ("xlogy", (_, x)):
            return [] if _is_positive(x) else [as_sum(x)]
        case ("log1p", (x,)) | ("xlog1py", (_, x)):
            return [] if _is_positive(x) else [as_sum(x) + Sum({}, 1.0)]
        case "logit", (x,):
            return [as_sum(x), as_sum(x) - Sum({}, 1.0)]
        case "pow", (x, y) if y.number is None or not y.number.is_integer():
            return [] if _is_positive(x) else [as_sum(x)]
    return []


def _difference(a: Node, b: Node) -> list[Sum]:
    is_infinite = any(node.number is not None and abs(node.number) == jnp.inf for node in (a, b))
    return [as_sum(a) - as_sum(b)] if a.is_double and not is_infinite else []


def _is_positive(node: Node) -> bool:
    """Whether a node is positive by its form, as is the sum inside logsumexp."""
    if node.op in ("reduce_sum", "abs", "broadcast_in_dim", "reshape"):
        return _is_positive(node.inputs[0])
    return node.op in ("exp", "logistic", "ndtr")


def find_gaps(outputs: Sequence[Node]) -> list[Node]:
    """The distinct gaps that depend on the parameters."""
    return distinct([gap for node in ordered(outputs, is_inert) for gap in gaps_of(node)])


def is_inert(node: Node) -> bool:
    """A test for infinity or NaN, or a stopped gradient, which marks a shift without effect."""
    return node.op in ("isinf", "is_finite", "stop_gradient")


def distinct(gaps: list[Sum]) -> list[Node]:
    """Those that depend on the parameters, with multiples of one another taken once."""
    moving = [gap for gap in gaps if gap.level == Level.PARAMETER]
    return [gap.node() for gap in {gap.direction()[0]: gap for gap in moving}.values()]


def align_ties(outputs: Sequence[Node]) -> list[Node]:
    """Make all kinks at one place take the derivatives of the same side.

    Kinks that cancel, as in ``max(x, 0) + log1p(exp(-abs(x)))``, then do so at the tie too.
    """
    places: dict[Any, list[tuple[Node, float]]] = defaultdict(list)
    for node in ordered(outputs):
        if node.level == Level.PARAMETER and (node.op in _KINKS or node.op in _TIE_SIDE):
            for key, sign in (gap.direction() for gap in gaps_of(node) if gap.terms):
                places[key].append((node, sign))
    sides: dict[Any, float] = {}
    for members in (members for members in places.values() if len(members) > 1):
        # A comparison's side is part of the value, so the kinks follow it.
        leader, way = min(members, key=lambda member: member[0].op in _KINKS)
        side = way * _TIE_SIDE.get(leader.op, 1.0)
        sides |= {node.run: side * sign for node, sign in members if node.op in _KINKS}
    return rewrite(outputs, lambda node: _one_sided(node, sides.get(node.run)))


def _one_sided(node: Node, side: float | None) -> Node | None:
    return None if side is None else call(partial(_kink, node.op, side), *node.inputs)


def _kink(op: str, side: float, a: Array, b: Any = 0.0) -> Array:
    above = a >= b if side > 0 else a > b
    if op == "abs":
        return select(above, a, -a)
    return select(jnp.isnan(a) | (~jnp.isnan(b) & (above == (op == "max"))), a, b)
