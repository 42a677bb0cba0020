"""Joins the terms of a sum that cancel at a huge argument, as in lgamma(r + y) - lgamma(r)."""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmle._numerics.sound.elementary import log_ratio
from jaxmle._numerics.sound.gamma import log_rising
from jaxmle._numerics.sound.graph import Level, Node, call, ordered, rewrite
from jaxmle._numerics.sound.kernel import select
from jaxmle._numerics.sound.linear import Sum, as_sum, excess, summands

_LOGS = ("log", "log1p")


class _Term(NamedTuple):
    node: Node
    change: Callable[..., Array]  # of the bases, then the steps, then the tops
    arguments: tuple[Node, ...]


def join_differences(outputs: Sequence[Node]) -> list[Node]:
    """In every sum, join ``f(a + b) - f(a)`` for f among lgamma, betaln, log and x log y."""
    users = [node for node in ordered(outputs) if not summands(node)]
    whole = {*outputs, *(each for node in users for each in node.inputs)}
    runs = {
        node.run for node in whole if node.is_double and summands(node)
    }  # a rewrite keeps these
    return rewrite(outputs, lambda node: _joined(as_sum(node)) if node.run in runs else None)


def _joined(total: Sum) -> Node | None:
    joined = total
    while better := _join_one(joined):
        joined = better
    return None if joined is total else joined.node()


def _join_one(total: Sum) -> Sum | None:
    """Join the pair of terms whose arguments differ by the least changeable amount."""
    terms = [term for term in map(_as_term, total.terms) if term]
    pairs = []
    for top, base in permutations(terms, 2):
        if top.change is base.change and total.terms[top.node] == -total.terms[base.node]:
            steps = [
                step for step in map(excess, top.arguments, base.arguments, strict=True) if step
            ]
            if len(steps) == len(top.arguments):
                pairs.append((top, base, steps))
    if not pairs:
        return None
    top, base, steps = min(pairs, key=lambda pair: _cost(*pair[1:]))
    joined = call(top.change, *base.arguments, *(step.node() for step in steps), *top.arguments)
    return total + Sum({joined: 1.0, top.node: -1.0, base.node: 1.0}) * total.terms[top.node]


def _cost(base: _Term, steps: list[Sum]) -> tuple:
    inner = as_sum(base.arguments[-1])
    return sum(step.level for step in steps), len(inner.terms), abs(inner.constant)


def _as_term(node: Node) -> _Term | None:
    if node.level < Level.PARAMETER:
        return None
    match node.op, node.inputs:
        case "lgamma", arguments:
            return _Term(node, log_rising, arguments)
        case "betaln", arguments:
            return _Term(node, _log_beta_change, arguments)
        case "log", arguments:
            return _Term(node, _log_change, arguments)
        case "log1p", (x,):
            return _Term(node, _log_change, (Sum({x: 1.0}, 1.0).node(),))
        case "mul", factors if any(each.op in _LOGS for each in factors):
            x, log = sorted(factors, key=lambda each: each.op in _LOGS)
            inner = _as_term(log) if x.level == Level.PARAMETER else None
            return inner and _Term(node, _times_log_change, (x, *inner.arguments))
    return None


def _log_beta_change(a: Array, b: Array, da: Array, db: Array, top_a: Array, top_b: Array) -> Array:
    both = log_rising(a + b, da + db, top_a + top_b)
    return log_rising(a, da, top_a) + log_rising(b, db, top_b) - both


def _log_change(base: Array, step: Array, top: Array) -> Array:
    return log_ratio(base, step, top) + select((base < 0) | (top < 0), jnp.nan, 0.0)


def _times_log_change(
    x: Array, y: Array, dx: Array, dy: Array, top_x: Array, top_y: Array
) -> Array:
    log = jnp.log(top_y)
    # An infinite logarithm must not be split in two parts, which could cancel.
    return select(
        jnp.isinf(log), lax.stop_gradient(top_x * log), x * _log_change(y, dy, top_y) + dx * log
    )
