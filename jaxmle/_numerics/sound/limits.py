"""Derivatives inside a special case, such as ``where(power == 0, log(y), ... / power)``.

The special branch is only the limit of the general one, and does not show how it changes. A
polynomial through that limit and a few nearby values of the general branch does.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.sound.graph import Level, Node, call, ordered, rewrite
from jaxmle._numerics.sound.kernel import select
from jaxmle._numerics.sound.linear import Sum, as_sum

_SPACING = 1e-3
_POINTS = 4
_KEEP_ZERO = ("mul", "neg", "integer_pow", "expm1", "log1p", "select_n", "convert_element_type")
_WIDEST_BAND = 1e-5  # of a test such as abs(power) < 1e-8


def fill_special_cases(outputs: Sequence[Node]) -> list[Node]:
    """Give each special case that avoids a division by zero the derivatives of its neighbours."""
    return rewrite(outputs, _filled)


def _filled(node: Node) -> Node | None:
    if node.op != "select_n" or len(node.inputs) != 3 or not node.is_double:
        return None
    test, *branches = node.inputs
    gap = next(filter(None, map(_tested_for_zero, ordered([test]))), None)
    if gap is None:
        return None
    term = max(gap.terms, key=lambda each: each.level)
    for truth, (special, general) in enumerate([branches, branches[::-1]]):
        if term not in ordered([special]) and _divides_by(general, gap):
            inside = call(partial(jnp.equal, bool(truth)), test, dtype=bool)
            return _interpolated(inside, gap, term, special, general)
    return None


def _tested_for_zero(node: Node) -> Sum | None:
    """The single number, moved by the parameters, that this node compares with zero."""
    if node.level < Level.PARAMETER or not all(
        x.is_double and not x.aval.shape for x in node.inputs
    ):
        return None
    match node.op, node.inputs:
        case "eq" | "ne", (a, b):
            gap = as_sum(a) - as_sum(b)
        case "lt" | "le" | "gt" | "ge", (a, b) if a.op == "abs" and (b.number or 1) <= _WIDEST_BAND:
            gap = as_sum(*a.inputs)
        case _:
            return None
    is_finite = all(term.number is None for term in gap.terms)
    return gap if is_finite and gap.level == Level.PARAMETER else None


def _divides_by(branch: Node, gap: Sum) -> bool:
    def vanishes(node: Node) -> bool:
        if not node.is_double or not (total := as_sum(node)).terms:
            return False
        if total.direction()[0] == gap.direction()[0]:
            return True
        return node.op in _KEEP_ZERO and any(map(vanishes, node.inputs))

    return any(node.op == "div" and vanishes(node.inputs[1]) for node in ordered([branch]))


def _interpolated(inside: Node, gap: Sum, term: Node, special: Node, general: Node) -> Node:
    def moved_to(point: int) -> Node:
        return (
            (Sum({term: gap.terms[term]}, point * _SPACING) - gap) * (1 / gap.terms[term])
        ).node()

    def general_at(new: Node) -> Node:
        return rewrite([general], lambda node: new if node is term else None)[0]

    # Outside the special case, the first point is the general branch as it was written.
    places = [call(select, inside, moved_to(1), term), *map(moved_to, range(2, _POINTS + 1))]
    return call(_by_forward_differences, inside, gap.node(), special, *map(general_at, places))


def _by_forward_differences(inside: Array, gap: Array, *values: Array) -> Array:
    steps = select(inside, gap, 0.0) / _SPACING
    differences, weight, change = list(values), jnp.ones(()), jnp.zeros(())
    for order in range(_POINTS):
        differences = [b - a for a, b in pairwise(differences)]
        weight = weight * (steps - order) / (order + 1)
        change = change + weight * select(jnp.isfinite(differences[0]), differences[0], 0.0)
    return select(inside, values[0] + change, values[1])
