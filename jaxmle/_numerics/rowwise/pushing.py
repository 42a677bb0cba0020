"""The gradient and the sparse Hessian of a scalar expression, as expressions.

One reverse sweep gives both, and does no work twice for the Hessian's symmetry. This is the
"edge pushing" of Gower and Mello (2012), A new framework for the computation of Hessians.
"""

from collections import defaultdict
from collections.abc import Callable, Container
from functools import partial
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

from jax import lax

from jaxmle._numerics.rowwise.algebra import Algebra
from jaxmle._numerics.sound import zeros
from jaxmle._numerics.sound.graph import Node, ordered
from jaxmle._numerics.sound.kernel import slope

_FLAT = {"stop_gradient", "sign", "floor", "ceil", "round"}
_STRAIGHT = {"abs", "max", "min", "clamp", "rem"}


class Derivatives(NamedTuple):
    """By inlet. What is missing is zero."""

    first: dict[Node, Node]
    second: dict[Node, dict[Node, Node]]


class _Partials(NamedTuple):
    """The derivatives of one operation, by the positions of its arguments."""

    first: dict[int, Callable[[Node], Node]]  # each multiplies by the derivative
    second: dict[tuple[int, int], Node]


def differentiate(output: Node, inlets: Container[Node], algebra: Algebra) -> Derivatives:
    """The derivatives of ``output`` in the ``inlets``."""
    varying: dict[Node, list[int]] = {}
    for node in ordered([output]):
        positions = [i for i, each in enumerate(node.inputs) if each in varying]
        if node in inlets or (positions and node.is_double and node.op not in _FLAT):
            varying[node] = positions
    sweep = _Sweep(output, algebra)
    for node, positions in reversed(varying.items()):
        if node in sweep.first and node not in inlets:
            sweep.eliminate(node, _partials(node, positions, algebra))
    return Derivatives(sweep.first, sweep.second)


class _Sweep:
    """The derivatives of the output in the nodes that have not been eliminated yet."""

    def __init__(self, output: Node, algebra: Algebra):
        self.first = {output: algebra.number(1)}
        self.second: dict[Node, dict[Node, Node]] = defaultdict(dict)
        self._algebra = algebra

    def eliminate(self, node: Node, partials: _Partials) -> None:
        """Pass a node's derivatives on to its inputs, by the chain rule."""
        inputs, adjoint, row = node.inputs, self.first.pop(node), self.second.pop(node, {})
        own = row.pop(node, None)
        for other in row:
            del self.second[other][node]
        for i, times in partials.first.items():
            self.first[inputs[i]] = self._algebra.plus(self.first.get(inputs[i]), times(adjoint))
            for other, entry in row.items():
                self._add(inputs[i], other, times(entry), twice=inputs[i] is other)
        bends = [(i, j, self._algebra.times(adjoint, f)) for (i, j), f in partials.second.items()]
        if own is not None:
            by = partials.first
            pairs = [(i, i) for i in by]
            pairs += [] if node.op == "select_n" else combinations(by, 2)
            bends += [(i, j, by[j](by[i](own))) for i, j in pairs]
        for i, j, bend in bends:
            self._add(inputs[i], inputs[j], bend, twice=i != j and inputs[i] is inputs[j])

    def _add(self, a: Node, b: Node, term: Node, *, twice: bool) -> None:
        term = self._algebra.scaled(2, term) if twice else term
        self.second[a][b] = self.second[b][a] = self._algebra.plus(self.second[a].get(b), term)


def _partials(node: Node, positions: list[int], algebra: Algebra) -> _Partials:
    if node.op == "select_n":
        return _Partials({i: partial(_if_chosen, algebra, node, i) for i in positions}, {})
    first, second = _arithmetic(node, algebra) or _by_jax(node, positions, algebra)
    return _Partials(
        {i: partial(algebra.times, first[i]) for i in positions},
        {pair: bend for pair, bend in second.items() if {*pair} <= {*positions}},
    )


def _if_chosen(algebra: Algebra, choice: Node, position: int, value: Node) -> Node:
    cases = (value if i == position else algebra.number(0) for i in range(1, len(choice.inputs)))
    return algebra.select(choice.inputs[0], *cases)


_Table = tuple[dict[int, Node], dict[tuple[int, int], Node]]


def _arithmetic(node: Node, algebra: Algebra) -> _Table | None:
    """Rules for the commonest operations, which know the derivatives that are 0 or 1."""
    one, times = algebra.number(1), algebra.times
    match node.op, node.inputs:
        case "add" | "add_any" | "sub", _:
            return {0: one, 1: algebra.number(-1) if node.op == "sub" else one}, {}
        case "neg", _:
            return {0: algebra.number(-1)}, {}
        case "mul", (a, b):
            return {0: b, 1: a}, {(0, 1): one}
        case "exp", _:
            return {0: node}, {(0, 0): node}
        case "div", (_, b):
            inverse = algebra.apply("div", lax.div, one, b)
            minus = algebra.scaled(-1, inverse)
            in_b = times(node, minus)
            second = {(0, 1): times(inverse, minus), (1, 1): times(in_b, algebra.scaled(2, minus))}
            return {0: inverse, 1: in_b}, second
    return None


def _by_jax(node: Node, positions: list[int], algebra: Algebra) -> _Table:
    def derivative(of: Node, i: int) -> Node:
        return algebra.apply("slope", partial(slope, of.run, i), *node.inputs)

    function = (algebra.absorbing and zeros.absorbing(node)) or node
    first = {i: derivative(function, i) for i in positions}
    pairs = () if node.op in _STRAIGHT else combinations_with_replacement(positions, 2)
    return first, {(i, j): derivative(first[i], j) for i, j in pairs}
