"""Derivatives inside a special case, such as ``where(power == 0, log(y), ... / power)``.

The special branch is only the limit of the general one, and does not show how it changes. The
series of the general branch does. The value is always the one that was written: a zero is added
to it, which has the derivatives of the difference between the two branches.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from operator import and_
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxmle._numerics.sound.graph import MOVES, Level, Node, branches, call, leaf, ordered, rewrite
from jaxmle._numerics.sound.kernel import select
from jaxmle._numerics.sound.linear import Sum, as_sum
from jaxmle._numerics.sound.series import Expansion, NoSeriesError, Series, selected
from jaxmle._numerics.sound.special import recognise

_DEGREE = 4  # the highest derivative that any method takes
_ROUNDING = 1e-10  # a sum is zero if it is this share of its terms; a true jump is far larger
_CONVERGED = 1e-8  # the share of the series that its last two terms may hold, in a band about zero
_NUDGE = 2.0**-30  # moves a branch that is not taken off its pole, and reaches no result


def fill_special_cases(outputs: Sequence[Node]) -> list[Node]:
    """Give each special case that avoids a division by zero the derivatives of its neighbours."""
    return rewrite(outputs, _filled)


def _filled(node: Node) -> Node | None:
    choice = node.inputs[0] if node.op == "item" else node
    if choice.op not in ("select_n", "cond") or not node.is_double:
        return None
    for gap in _gaps(choice.inputs[0]):
        with suppress(NoSeriesError, RecursionError):
            return _with_series(node, choice.inputs[0], _cases(node, choice), gap)
    return None


def _cases(node: Node, choice: Node) -> list[Node]:
    if choice.op == "select_n":
        return list(choice.inputs[1:])
    return rewrite([*map(node.run, branches(choice))], recognise)


def _gaps(which: Node) -> Iterator[Sum]:
    """The quantities, moved by the parameters, that a choice compares with zero."""
    tests = ordered([which], lambda node: node.is_double or node.level < Level.PARAMETER)
    yield from {gap.direction()[0]: gap for gap in map(_tested_for_zero, tests) if gap}.values()


def _tested_for_zero(node: Node) -> Sum | None:
    match node.op, node.inputs:
        case "eq" | "ne", (a, b) if a.is_double:
            gap = as_sum(a) - as_sum(b)
        case "lt" | "le" | "gt" | "ge", (a, b) if a.is_double and (_is_size(a) or _is_size(b)):
            gap = as_sum(*(a if _is_size(a) else b).inputs)
        case _:
            return None
    is_plain = all(term.number is None and term.is_double for term in gap.terms)
    return gap if is_plain and gap.level == Level.PARAMETER else None


def _is_size(node: Node) -> bool:
    is_square = node.op == "integer_pow" and node.equation and node.equation.params["y"] == 2
    return bool(is_square) or node.op in ("abs", "square")


def _away_from_zero(nodes: Sequence[Node], gap: Sum) -> dict[Node, bool]:
    """What each comparison of this gap with zero gives in the general case."""
    return {
        node: node.op == "ne"
        if node.op in ("eq", "ne")
        else (node.op in ("gt", "ge")) == _is_size(node.inputs[0])
        for node in ordered(nodes)
        if (other := _tested_for_zero(node)) and other.direction()[0] == gap.direction()[0]
    }


def _with_series(node: Node, which: Node, cases: list[Node], gap: Sum) -> Node:
    """The choice, with the general case's derivatives wherever the special one is its limit."""
    term = max(gap.terms, key=lambda each: each.level)
    if term.aval.shape != gap.node().aval.shape:
        raise NoSeriesError
    away = _away_from_zero([which, *cases], gap)
    expand = partial(Expansion, gap, term, away)
    expansion = expand()
    general = expansion.chosen(which, cases)
    if not expansion.has_pole:
        raise NoSeriesError
    change = expansion.regular(general + _written(expansion, which, cases).scaled(-1))
    zeros = [change[0], *expansion.remainders]
    if expansion.has_logarithm:
        other = expand(log_gap=1.0).chosen(which, cases)
        zeros += [other[j] - general[j] for j in (1, 2)]
    checks = [_vanishes(total, node.aval.shape) for total in zeros]
    # The test for zero must be what made the choice, and not another test that is joined to it.
    (unless,) = rewrite([which], lambda test: leaf(np.bool_(away[test])) if test in away else None)
    inside = (call(jnp.not_equal, which, x, dtype=bool) for x in (expansion.value(which), unless))
    applies = reduce(partial(call, and_, dtype=bool), [*inside, *checks])
    at_zero = change[0] if _has_another_path(cases, term) else Sum({})
    coefficients = [at_zero.node(), *(change[j].node() for j in range(1, _DEGREE + 1))]
    value = _off_the_pole(node, gap, term) if node.op == "select_n" else node
    return call(_add_derivatives, value, applies, gap.node(), *coefficients, op="limit")


def _written(expansion: Expansion, which: Node, cases: list[Node]) -> Series:
    """The series of the case that is chosen at the point itself, where that is the special one."""
    if len(cases) == 2:
        which, cases = expansion.value(which), cases[::-1]
        if which.number is not None:
            return expansion.series(cases[int(which.number)])
    return selected(which, [*map(expansion.series, cases)])


def _has_another_path(cases: list[Node], term: Node) -> bool:
    """Whether the cases may feel what moves the term in some other way than through it.

    Their difference at zero then has derivatives too, although it is zero.
    """
    sources = {node for node in ordered(term.inputs) if node.level == Level.PARAMETER}
    users = ordered(cases, lambda node: node is term)
    return any(node.op not in MOVES and not sources.isdisjoint(node.inputs) for node in users)


def _vanishes(total: Sum, shape: tuple[int, ...]) -> Node:
    """Whether a sum is zero but for rounding, entry by entry if it has this shape."""

    def is_rounding(*terms: Array) -> Array:
        parts: list[Any] = [
            total.constant,
            *map(jnp.multiply, terms, total.terms.values(), strict=True),
        ]
        is_small = jnp.asarray(abs(sum(parts)) <= _ROUNDING * sum(map(abs, parts)))
        return is_small if is_small.shape == shape else jnp.broadcast_to(is_small.all(), shape)

    aval = ShapeDtypeStruct(shape, bool)
    return Node("call", is_rounding, tuple(total.terms), aval, total.level)


def _add_derivatives(
    value: Array, applies: Array, gap: Array, at_zero: Array, *coefficients: Array
) -> Array:
    """In a band about zero that is too wide for the series, the special case stands as written."""
    gap = select(applies, gap, 0.0)
    terms = [c * lax.integer_pow(gap, j) for j, c in enumerate(coefficients, 1)]
    change, sizes = sum(terms, at_zero), [*map(abs, terms)]
    applies &= jnp.isfinite(change) & (sum(sizes[-2:]) <= _CONVERGED * sum(sizes))
    return value + select(applies, change - lax.stop_gradient(change), 0.0)


def _off_the_pole(choice: Node, gap: Sum, term: Node) -> Node:
    """The same choice, in which the general case is not 0 / 0 where it is not taken.

    That NaN would reach the quick derivatives, and cost a compilation of the thorough ones.
    """
    which, *cases = choice.inputs
    if which.aval.shape != term.aval.shape and which.op == "broadcast_in_dim":
        (which,) = which.inputs
    if which.aval.shape != term.aval.shape:
        return choice

    def nudged(place: int, case: Node) -> Node:
        new = call(partial(_nudge, place), term, gap.node(), which, op="nudge")
        return rewrite([case], lambda node: new if node is term else None)[0]

    return replace(
        choice, inputs=(choice.inputs[0], *map(nudged, range(len(cases)), cases, strict=True))
    )


def _nudge(place: int, term: Array, gap: Array, which: Array) -> Array:
    return select((gap == 0) & (which != place), term + _NUDGE * (1 + abs(term)), term)
