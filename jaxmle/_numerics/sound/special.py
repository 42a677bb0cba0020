"""Rules that swap JAX's special functions for sound ones."""

from dataclasses import replace
from operator import neg

import jax.numpy as jnp
from jax import lax

from jaxmle._numerics.sound import elementary, gamma, incomplete, tails
from jaxmle._numerics.sound.graph import Level, Node, call, match, ordered, rewrite
from jaxmle._numerics.sound.kernel import Formula, select
from jaxmle._numerics.sound.linear import Sum, as_sum, excess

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

SWAPS: dict[str, Formula] = {
    "lgamma": gamma.lgamma,
    "digamma": gamma.digamma,
    "betaln": gamma.log_beta,
    "igamma": incomplete.igamma,
    "igammac": incomplete.igammac,
    "regularized_incomplete_beta": incomplete.betainc,
    "logistic": elementary.logistic,
    "ndtr": elementary.ndtr,
    "expm1": elementary.expm1,
    "betaincc": incomplete.betaincc,
    "logaddexp": elementary.logaddexp,
    "log_ndtr": elementary.log_ndtr,
}


def recognise(node: Node) -> Node | None:
    """One node for a function that JAX traced as many."""
    found: dict[str, Node] = {}
    if node.is_double and match(node, _BETALN, found):
        return call(gamma.log_beta, found["a"], found["b"], op="betaln")
    if node.is_double and match(node, _NDTR, found):
        return call(elementary.ndtr, found["x"], op="ndtr")
    return _written_logistic(*node.inputs) if node.is_double and node.op == "div" else None


def _written_logistic(top: Node, bottom: Node) -> Node | None:
    """``1 / (1 + exp(x))`` or ``exp(x) / (1 + exp(x))``, in a form that cannot overflow."""
    total = as_sum(bottom)
    if total.constant != 1 or list(total.terms.values()) != [1]:
        return None
    (term,) = total.terms
    if term.op != "exp" or not (top.number == 1 or top is term):
        return None
    x = term.inputs[0] if top is term else call(neg, *term.inputs, op="neg")
    return call(lax.logistic, x, op="logistic")


def swap(node: Node) -> Node | None:
    """The sound form of a special function."""
    if not node.is_double or node.level == Level.CONSTANT:
        return None
    match node.op, node.inputs:
        case "xlogy" | "xlog1py", (x, y):
            return _times_log(widened(x), widened(y), plus_one=node.op == "xlog1py")
        case "log" | "log1p", (x,):
            return _stable_log(as_sum(x) + Sum({}, float(node.op == "log1p")))
        case "logaddexp", (x, zero) if zero.number == 0:
            return _softplus(x)
        case "pow", (x, y) if y.number is not None and y.number.is_integer() and abs(y.number) < 99:
            return call(lambda base: lax.integer_pow(base, int(y.number or 0)), x)
        case "pow", (x, y) if node.level == Level.PARAMETER:
            return call(elementary.power, x, widened(y), op="pow")
        case op, inputs if op in SWAPS:
            return call(SWAPS[op], *map(widened, inputs), op=op)
    return None


def widened(node: Node) -> Node:
    """The node in float64."""
    if node.is_double:
        return node
    return replace(call(lambda x: jnp.asarray(x, float), node), number=node.number)


def _softplus(x: Node, *, of_minus: bool = False) -> Node:
    if x.op == "neg":
        return _softplus(*x.inputs, of_minus=not of_minus)
    return call(elementary.softplus_of_minus if of_minus else elementary.softplus, x)


def _times_log(x: Node, y: Node, *, plus_one: bool) -> Node:
    """``x * log(y)``, or ``x * log1p(y)``, which is 0 wherever x is 0."""
    log, pole = (lax.log1p, -1.0) if plus_one else (lax.log, 0.0)
    void = call(lambda x, y: (x == 0) & ((y <= pole) | (y == jnp.inf)), x, y, dtype=bool)
    logarithm = _stable_log(as_sum(y) + Sum({}, -pole))
    if logarithm is None and y.level == Level.PARAMETER:
        logarithm = call(log, call(lambda void, y: select(void, pole + 1, y), void, y))
    else:
        logarithm = call(lambda void, z: select(void, 0.0, z), void, logarithm or call(log, y))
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
            return _softplus(*term.inputs)
        case ("ndtr", 0, 1) | ("ndtr", 1, -1):
            return call(lambda x: elementary.log_ndtr(factor * x), *term.inputs)
        case ("logistic", 0, 1) | ("logistic", 1, -1):
            return call(neg, _softplus(*term.inputs, of_minus=factor > 0))
        case "div", 0, 1:
            return _log_quotient(*term.inputs)
        case "div", 1, -1 if rest := excess(*reversed(term.inputs)):
            return call(neg, call(elementary.log_ratio, rest.node(), *term.inputs))
        case "expm1", 1, 1:
            return term.inputs[0]
    if argument.constant != 1:
        return None
    small = Sum(argument.terms).node()
    if not (whole := tails.distance(small, -1)):
        return call(lax.log1p, small)
    known = set(ordered([small]))
    (sound,) = rewrite([whole.node()], lambda node: None if node in known else swap(node))
    return call(tails.log_of_either, small, sound)


def _log_quotient(top: Node, bottom: Node) -> Node | None:
    if rest := excess(bottom, top):
        return call(neg, call(elementary.log_ratio, top, rest.node(), bottom))
    rest = excess(top, bottom)
    return call(elementary.log_ratio, bottom, rest.node(), top) if rest else None
