"""Differences of probabilities near 1, as in ``cdf(b) - cdf(a)`` and ``1 - cdf``.

Far in the upper tail a distribution function rounds to 1. Its distance from 1 is another
function, which keeps all its digits there, and the difference is taken between such distances.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from operator import add, is_not, mul, neg, sub

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._numerics.arrays import EPS
from jaxmle._numerics.sound import elementary, incomplete
from jaxmle._numerics.sound.graph import MOVES, Level, Node, call, leaf, match, rewrite, shaped_like
from jaxmle._numerics.sound.kernel import Formula, select
from jaxmle._numerics.sound.linear import Sum, as_sum, excess, summands

_DEEPEST = 10  # choices and rearrangements between a difference and its distribution functions
_MOST_COMPONENTS = 5  # of a mixture, each of which can be read in up to three ways
_NORMAL_INTERVAL = ("log", ("sub", ("ndtr", "high"), ("ndtr", "low")))
# The operations that make up a weighted sum, and the sets of inputs in which each is linear.
_LINEAR = {
    **dict.fromkeys(["add", "sub"], ((0,), (1,), (0, 1))),
    **dict.fromkeys(["mul", "dot_general"], ((0,), (1,))),
    **dict.fromkeys(["div", "neg", "reduce_sum", "convert_element_type"], ((0,),)),
}
_PICKS = MOVES | {"select_n", "dynamic_slice", "gather", "pad", "rev"}


def _times(factor: float, run: Formula, op: str, scale: float = 1.0) -> Callable[..., Sum]:
    """Makes ``factor * run(..., scale * x)`` from the arguments of a node."""

    def make(*inputs: Node) -> Sum:
        *shapes, x = inputs
        x = call(neg, x, op="neg") if scale < 0 else x
        x = Sum({x: abs(scale)}).node()
        return Sum({call(run, *shapes, x, op=op): factor})

    return make


# f - limit, for a function f and a limit that it nears.
_DISTANCES: dict[tuple[str, float], Callable[..., Sum]] = {
    ("ndtr", 1): _times(-1, elementary.ndtr, "ndtr", -1),
    ("logistic", 1): _times(-1, lax.logistic, "logistic", -1),
    ("igamma", 1): _times(-1, lax.igammac, "igammac"),
    ("igammac", 1): _times(-1, lax.igamma, "igamma"),
    ("regularized_incomplete_beta", 1): _times(-1, incomplete.betaincc, "betaincc"),
    ("betaincc", 1): _times(-1, lax.betainc, "regularized_incomplete_beta"),
    ("exp", 1): lambda x: Sum({call(lax.expm1, _exact_logarithm(x), op="expm1"): 1.0}),
    ("expm1", -1): _times(1, lax.exp, "exp"),
    ("erf", 1): _times(-1, lax.erfc, "erfc"),
    ("erf", -1): _times(1, lax.erfc, "erfc", -1),
    ("erfc", 1): _times(-1, lax.erf, "erf"),
    ("erfc", 2): _times(-1, lax.erfc, "erfc", -1),
    ("tanh", 1): _times(-2, lax.logistic, "logistic", -2),
    ("tanh", -1): _times(2, lax.logistic, "logistic", 2),
}


def keep_digits(outputs: Sequence[Node]) -> list[Node]:
    """Put each difference in a form that does not cancel where both sides near the same limit."""
    return rewrite(rewrite(rewrite(outputs, _log_normal_interval), _mixture), _difference)


def _log_normal_interval(node: Node) -> Node | None:
    """The normal tail is so thin that a poor start makes even its distance underflow."""
    found: dict[str, Node] = {}
    if node.is_double and node.level == Level.PARAMETER and match(node, _NORMAL_INTERVAL, found):
        return call(elementary.log_ndtr_between, found["high"], found["low"])
    return None


def _mixture(node: Node) -> Node | None:
    """``1 - (w * F + (1 - w) * G)`` as ``w * (1 - F) + (1 - w) * (1 - G)``, for any such weights.

    That holds if the whole sum is zero, term against term, once each F is replaced by 1.
    """
    if node.op == "log1p" and node.is_double and node.level == Level.PARAMETER:
        return _log_of_complement(*node.inputs)
    if node.op not in ("add", "sub") or not node.is_double or node.level < Level.PARAMETER:
        return None
    total, size = as_sum(node), abs(_number_added(node))
    if not (0 < size < np.inf and 1 < len(total.terms) <= _MOST_COMPONENTS):
        return None

    def if_small(written: Array, far: Array) -> Array:
        return _either(abs(written) < size / 2, written, far)

    rounding = _MOST_COMPONENTS * EPS * size  # as in 0.1 + 0.2 + 0.7
    if abs(total.constant) < rounding:
        # Each F was written as 1 - S, and the ones have cancelled already.
        are_tails = all(distance(term, 1) for term in total.terms)
        return call(if_small, node, Sum(total.terms).node()) if are_tails else None
    for readings in product(*map(_readings, total.terms)):
        at_limit, rest = Sum({}, total.constant), Sum({})
        for (weight, part), factor in zip(readings, total.terms.values(), strict=True):
            at_limit, rest = at_limit + weight * factor, rest + part * factor
        if rest.terms and not at_limit.terms and abs(at_limit.constant) < rounding:
            return call(if_small, node, rest.node())
    return None


def _log_of_complement(small: Node) -> Node | None:
    """``log1p(small)``, where ``small`` is minus a distribution function of several terms."""
    folded = _folded(as_sum(small), -1)
    whole = folded.node() if folded else _mixture(call(add, leaf(np.float64(1)), small, op="add"))
    return whole and call(log_of_either, small, whole)


def _number_added(node: Node, depth: int = _MOST_COMPONENTS) -> float:
    """A number that is itself a summand, and not a part of one."""
    if node.op not in ("add", "sub") or not depth:
        return node.number or 0.0
    return _number_added(node.inputs[0], depth - 1) or node.inputs[1].number or 0.0


def _readings(term: Node) -> list[tuple[Sum, Sum]]:
    """The ways to write a term as ``w + w * (F - 1)``: a weight, an F, or their product."""
    readings = [(Sum({term: 1.0}), Sum({}))]
    if rest := distance(term, 1):
        readings.append((Sum({}, 1.0), rest))
    for weight, other in (term.inputs, term.inputs[::-1]) if term.op == "mul" else ():
        if rest := distance(other, 1):
            readings.append((as_sum(weight), Sum({call(mul, weight, rest.node(), op="mul"): 1.0})))
    return readings


def _difference(node: Node) -> Node | None:
    if node.op not in ("add", "sub") or not node.is_double or node.level < Level.PARAMETER:
        return None
    (a, _), (b, sign) = summands(node)
    if a.number is not None or b.number is not None:
        fixed, other = (a, b) if a.number is not None else (b, a)
        rest = distance(other, -sign * (fixed.number or 0))
        return (rest * (sign if other is b else 1)).node() if rest else None
    return _by_distances(a, b, sign) or (_by_parts(a, b) if sign < 0 else None)


def _by_distances(a: Node, b: Node, sign: float) -> Node | None:
    """``a + sign * b``, for two functions with the same limit."""
    result, written = None, call(add if sign > 0 else sub, a, b)
    for limit in (1, -1):
        if (of_a := distance(a, limit)) and (of_b := distance(b, -sign * limit)):
            far = (of_a + of_b * sign).node()
            result = call(partial(_better, limit, sign), a, b, result or written, far)
    return result


def _by_parts(a: Node, b: Node, depth: int = _DEEPEST) -> Node | None:
    """``a - b``, for one weighted sum of two sets of probabilities, as in a mixture."""
    changed = [i for i, pair in enumerate(zip(a.inputs, b.inputs, strict=False)) if is_not(*pair)]
    if not (depth and _are_alike(a, b) and _is_linear(a, changed)):
        return None
    # What both sides add cancels, and what both are multiplied by stays.
    zero, is_sum = leaf(np.float64(0)), a.op in ("add", "sub")
    inputs = [shaped_like(each, zero) if is_sum else each for each in a.inputs]
    for i in changed:
        x, y = a.inputs[i], b.inputs[i]
        if not (part := _by_distances(x, y, -1) or _by_parts(x, y, depth - 1)):
            return None
        inputs[i] = shaped_like(x, part)
    return replace(a, inputs=tuple(inputs))


def _are_alike(a: Node, b: Node) -> bool:
    def form(node: Node) -> tuple:
        types = [(each.aval.shape, each.aval.dtype) for each in node.inputs]
        return types, node.equation and node.equation.params

    return a.equation is not None and a.op == b.op and a.op in _LINEAR and form(a) == form(b)


def _is_linear(node: Node, places: list[int]) -> bool:
    """Whether an operation is linear in these inputs together."""
    is_double = node.is_double and all(node.inputs[i].is_double for i in places)
    return is_double and tuple(places) in _LINEAR[node.op]


def _better(limit: float, sign: float, a: Array, b: Array, written: Array, far: Array) -> Array:
    """The difference of the distances, if the sides are nearer to the limit than to zero."""
    return _either(limit * (a - sign * b) > 1, written, far)


def _either(is_far: Array, written: Array, far: Array) -> Array:
    """Densities do not cancel in either tail, so one form gives the derivatives everywhere."""
    value = lax.stop_gradient(select(is_far, far, written))
    return value + select(jnp.isfinite(far), far - lax.stop_gradient(far), 0.0)


def distance(node: Node, limit: float, depth: int = _DEEPEST) -> Sum | None:
    """``node - limit``, if there is a form of it that keeps its digits as it nears zero."""
    if not (depth and limit and np.isfinite(limit)) or node.number is not None:
        return None
    if (node.op, limit) in _DISTANCES:
        return _DISTANCES[node.op, limit](*node.inputs)
    if node.op in _PICKS and not _is_filled(node):
        return _picked(node, limit, depth - 1)
    if node.op in ("max", "min"):
        return _clipped(node, limit, depth - 1)
    if node.op == "div" and limit == 1 and not summands(node):
        return _odds(*node.inputs)
    if node.op == "pow" and limit == 1 and (of_base := distance(node.inputs[0], 1, depth - 1)):
        return Sum({call(_power_minus_one, of_base.node(), *node.inputs): 1.0})
    total = as_sum(node)
    if len(total.terms) != 1 or node in total.terms:
        return _folded(total, limit)
    ((term, factor),) = total.terms.items()
    if total.constant == limit:
        return Sum(total.terms)
    rest = distance(term, (limit - total.constant) / factor, depth - 1)
    return rest and rest * factor


def _folded(total: Sum, limit: float) -> Sum | None:
    """For a symmetric law, ``(1 + sign) / 2 - sign * tail``, where ``sign - 1`` is exact."""
    signs = [term for term in total.terms if term.op == "sign"]
    if len(total.terms) != 2 or len(signs) != 1 or total.constant + total.terms[signs[0]] != limit:
        return None
    step = call(lambda sign: sign - 1.0, signs[0])
    return Sum({step if term is signs[0] else term: c for term, c in total.terms.items()})


def _clipped(node: Node, limit: float, depth: int) -> Sum | None:
    """The larger or the smaller of two distances."""

    def extreme(x: Array, y: Array, of_x: Array, of_y: Array) -> Array:
        # Each pair can round to a tie where the other does not.
        lead = select(abs(of_x) < abs(x), of_x - of_y, x - y) * (1 if node.op == "max" else -1)
        return select(lead > 0, of_x, select(lead < 0, of_y, (of_x + of_y) / 2))

    found = [distance(each, limit, depth) for each in node.inputs]
    if not any(found):
        return None
    pairs = zip(found, node.inputs, strict=True)
    shifted = [(rest or Sum({each: 1.0}, -limit)).node() for rest, each in pairs]
    return Sum({call(extreme, *node.inputs, *shifted): 1.0})


def _exact_logarithm(node: Node) -> Node:
    """``node``, with all its digits if it is the logarithm of a probability near 1."""
    if node.op == "log" and (rest := distance(node.inputs[0], 1)):
        return call(log_of_either, rest.node(), node.inputs[0])
    if node.op != "select_n":
        return node
    inputs = tuple(map(_exact_logarithm, node.inputs))
    return node if inputs == node.inputs else replace(node, inputs=inputs)


def log_of_either(small: Array, whole: Array) -> Array:
    """``log(whole)``, where ``whole = 1 + small``, from whichever of them is nearer to zero."""
    is_low = whole < 0.5
    return select(
        is_low, lax.log(select(is_low, whole, 1.0)), lax.log1p(select(is_low, 0.0, small))
    )


def _odds(top: Node, bottom: Node) -> Sum | None:
    """The distance of ``1 / (1 + u)`` or ``u / (1 + u)`` from 1, as in a log-logistic."""

    def share(top: Array, rest: Array, whole: Array) -> Array:
        return select(abs(rest) > abs(top), 1 - top / whole, rest / whole)

    rest = excess(bottom, top)
    if rest is None or (top.number is None and rest.terms):
        return None
    return Sum({call(share, top, rest.node(), bottom): -1.0})


def _power_minus_one(step: Array, base: Array, power: Array) -> Array:
    """``base ** power - 1``, where ``base = 1 + step``, as for the largest of several draws."""
    is_near, power = (abs(step) < 0.5) & (step != 0), jnp.asarray(power, float)
    near = elementary.expm1(power * lax.log1p(select(is_near, step, 0.0)))
    return select(is_near, near, elementary.power(base, power) - 1)


def _is_filled(node: Node) -> bool:
    fill = node.equation.params.get("fill_value") if node.equation else None
    return fill is not None and not np.isnan(fill)


def _picked(node: Node, limit: float, depth: int) -> Sum | None:
    """Picking entries commutes with subtracting a number from all of them."""
    found = {each: distance(each, limit, depth) for each in node.inputs if each.is_double}
    if not any(found.values()):
        return None

    def shifted(each: Node) -> Node:
        return shaped_like(each, (found[each] or Sum({each: 1.0}, -limit)).node())

    inputs = tuple(shifted(each) if each in found else each for each in node.inputs)
    return Sum({replace(node, inputs=inputs): 1.0})
