"""Rules that swap JAX's special functions for sound ones, and undo cancellation among them."""

from collections.abc import Sequence
from itertools import permutations
from operator import neg

import jax.numpy as jnp
from jax import Array, lax

from jaxmle._numerics.sound import elementary, gamma, incomplete
from jaxmle._numerics.sound.graph import Level, Node, call, match, ordered, rewrite
from jaxmle._numerics.sound.linear import Sum, as_sum, excess, summands

# JAX 0.10 leaves no call around these two functions, so they are known by their shape.
_LOW, _HIGH = ("min", "a", "b"), ("max", "a", "b")
_BY_LGAMMA = ("add", ("lgamma", _LOW), ("sub", ("lgamma", _HIGH), ("lgamma", ("add", _LOW, _HIGH))))
_BETALN = ("select_n", ("lt", _HIGH, 8), ("add", ("lgamma", _LOW), ...), _BY_LGAMMA)
_SCALED = ("mul", "x", 0.5**0.5)
_BY_ERF = ("add", 1, ("erf", _SCALED))
_NDTR = (
    "mul",
    0.5,
    ("select_n", ("lt", ("abs", _SCALED), ...), ("select_n", ..., ..., ...), _BY_ERF),
)

_SWAPS = {
    "lgamma": gamma.lgamma,
    "digamma": lambda x: gamma.lgamma(x, orders=(1,)),
    "betaln": gamma.log_beta,
    "igamma": incomplete.igamma,
    "igammac": incomplete.igammac,
    "regularized_incomplete_beta": incomplete.betainc,
    "logistic": elementary.logistic,
    "logaddexp": elementary.logaddexp,
    "log_ndtr": elementary.log_ndtr,
}
_LOG_CDFS = {"ndtr": elementary.log_ndtr, "logistic": lambda x: -elementary.softplus(-x)}


def recognise(node: Node) -> Node | None:
    """One node for a function that JAX traced as many."""
    found: dict[str, Node] = {}
    if node.is_double and match(node, _BETALN, found):
        return call(gamma.log_beta, found["a"], found["b"], op="betaln")
    if node.is_double and match(node, _NDTR, found):
        return call(_ndtr, found["x"], op="ndtr")
    return None


def _ndtr(x: Array) -> Array:
    return 0.5 * lax.erfc(x * -(0.5**0.5))


def swap(node: Node) -> Node | None:
    """The sound form of a special function."""
    if not node.is_double or node.level == Level.CONSTANT:
        return None
    match node.op, node.inputs:
        case "xlogy" | "xlog1py", (x, y):
            return _times_log(_widened(x), _widened(y), plus_one=node.op == "xlog1py")
        case "log" | "log1p", (x,):
            return _stable_log(as_sum(x) + Sum({}, float(node.op == "log1p")))
        case "logaddexp", (x, zero) | (zero, x) if zero.number == 0:
            return call(elementary.softplus, x)
        case "pow", (x, y) if y.number is not None and y.number.is_integer() and abs(y.number) < 99:
            return call(lambda base: lax.integer_pow(base, int(y.number or 0)), x)
        case "pow", (x, y) if node.level == Level.PARAMETER:
            return call(elementary.power, x, _widened(y))
    return call(_SWAPS[node.op], *map(_widened, node.inputs)) if node.op in _SWAPS else None


def _widened(node: Node) -> Node:
    return node if node.is_double else call(lambda x: jnp.asarray(x, float), node)


def _times_log(x: Node, y: Node, *, plus_one: bool) -> Node:
    """``x * log(y)``, or ``x * log1p(y)``, which is 0 wherever x is 0."""
    log, pole = (lax.log1p, -1.0) if plus_one else (lax.log, 0.0)
    void = call(lambda x, y: (x == 0) & ((y <= pole) | (y == jnp.inf)), x, y, dtype=bool)
    logarithm = _stable_log(as_sum(y) + Sum({}, -pole))
    if logarithm is None and y.level == Level.PARAMETER:
        logarithm = call(log, call(lambda void, y: jnp.where(void, pole + 1, y), void, y))
    else:
        logarithm = call(lambda void, z: jnp.where(void, 0.0, z), void, logarithm or call(log, y))
    return call(jnp.multiply, x, logarithm, op="mul")


def _stable_log(argument: Sum) -> Node | None:
    """The logarithm of a sum, where a form exists that never rounds a number close to 1."""
    if argument.level < Level.PARAMETER or len(argument.terms) > 1:
        return None
    ((term, factor),) = argument.terms.items()
    match term.op, argument.constant, factor:
        case "exp", 0, 1:
            return term.inputs[0]
        case "exp", 1, 1:
            return call(elementary.softplus, *term.inputs)
        case (("ndtr" | "logistic") as cdf, 0, 1) | (("ndtr" | "logistic") as cdf, 1, -1):
            return call(lambda x: _LOG_CDFS[cdf](factor * x), *term.inputs)
        case "div", 0, 1:
            return _log_quotient(*term.inputs)
        case "div", 1, -1 if rest := excess(*reversed(term.inputs)):
            return call(neg, call(elementary.log_ratio, rest.node(), *term.inputs))
    return call(lax.log1p, Sum(argument.terms).node()) if argument.constant == 1 else None


def _log_quotient(top: Node, bottom: Node) -> Node | None:
    if rest := excess(bottom, top):
        return call(neg, call(elementary.log_ratio, top, rest.node(), bottom))
    rest = excess(top, bottom)
    return call(elementary.log_ratio, bottom, rest.node(), top) if rest else None


def pair_differences(outputs: Sequence[Node]) -> list[Node]:
    """In every sum, join ``f(a + b) - f(a)`` for f among lgamma, betaln and log."""
    users = [node for node in ordered(outputs) if not summands(node)]
    sums = {*outputs, *(each for node in users for each in node.inputs)}
    runs = {node.run for node in sums if node.is_double and summands(node)}  # rewriting keeps these
    return rewrite(outputs, lambda node: _paired(as_sum(node)) if node.run in runs else None)


def _paired(total: Sum) -> Node | None:
    joined = total
    while better := _join_one(joined):
        joined = better
    return None if joined is total else joined.node()


def _join_one(total: Sum) -> Sum | None:
    """Join the pair of terms whose arguments differ by the least changeable amount."""
    terms = [n for n in total.terms if n.op in _JOINS and n.level == Level.PARAMETER]
    pairs = []
    for top, base in permutations(terms, 2):
        if top.op == base.op and total.terms[top] == -total.terms[base]:
            steps = [s for s in map(excess, top.inputs, base.inputs) if s]
            if len(steps) == len(top.inputs):
                pairs.append((top, base, steps))
    if not pairs:
        return None
    top, base, steps = min(pairs, key=lambda pair: _cost(*pair))
    joined = _JOINS[top.op](*base.inputs, *(step.node() for step in steps), *top.inputs)
    return total + Sum({joined: 1.0, top: -1.0, base: 1.0}) * total.terms[top]


def _cost(top: Node, base: Node, steps: list[Sum]) -> tuple:
    inner = as_sum(base.inputs[0])
    return max(step.level for step in steps), len(inner.terms), abs(inner.constant)


def _log_beta_change(a: Array, b: Array, da: Array, db: Array, top_a: Array, top_b: Array) -> Array:
    rising = gamma.log_rising
    return rising(a, da, top_a) + rising(b, db, top_b) - rising(a + b, da + db, top_a + top_b)


def _log_change(base: Array, step: Array, top: Array) -> Array:
    return elementary.log_ratio(base, step, top) + jnp.where(base < 0, jnp.nan, 0.0)


_JOINS = {
    "lgamma": lambda *nodes: call(gamma.log_rising, *nodes),
    "betaln": lambda *nodes: call(_log_beta_change, *nodes),
    "log": lambda *nodes: call(_log_change, *nodes),
}
