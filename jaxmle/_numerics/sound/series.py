"""The Laurent series of a graph in one small quantity, the gap, with coefficients as graphs.

Coefficients are made on demand, so a division by the gap asks for just the orders that it loses.
Each is a `Sum`, in which a zero that follows from the form of an expression is known for certain.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from operator import add, mul

import jax.numpy as jnp
from jax import Array, lax

from jaxmle._numerics.sound import gamma, special
from jaxmle._numerics.sound.graph import Node, call, leaf, ordered, shaped_like
from jaxmle._numerics.sound.kernel import slope
from jaxmle._numerics.sound.linear import Sum, as_sum, summands
from jaxmle._numerics.sound.zeros import ELEMENTWISE

_ZERO, _ONE = Sum({}), Sum({}, 1.0)
_DEEPEST_ZERO = 6  # a divisor that vanishes to a higher order is taken to be zero itself
_ODD = {"sin", "sinh", "tan", "tanh", "asin", "asinh", "atan", "atanh", "erf"}
_LINEAR = {"broadcast_in_dim", "reshape", "squeeze", "slice", "transpose", "reduce_sum"}
_ENTRYWISE = {"select_n", "eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "abs", "isinf"}
_ENTRYWISE |= {"is_finite", "convert_element_type", "limit", "nudge", *ELEMENTWISE}


class NoSeriesError(Exception):
    """An operation has no rule, or the expression has no Laurent series."""


class Series:
    """``Σ self[j] * gap ** j``, from ``j = low`` upwards."""

    def __init__(self, low: int, coefficient: Callable[[int], Sum]):
        self.low, self._coefficient = low, cache(coefficient)

    @staticmethod
    def of(*coefficients: Sum) -> Series:
        """The polynomial with these coefficients."""
        return Series(0, lambda j: coefficients[j] if j < len(coefficients) else _ZERO)

    def __getitem__(self, j: int) -> Sum:
        return _ZERO if j < self.low else self._coefficient(j)

    def __add__(self, other: Series) -> Series:
        return Series(min(self.low, other.low), lambda j: self[j] + other[j])

    def __mul__(self, other: Series) -> Series:
        def coefficient(j: int) -> Sum:
            places = range(self.low, j - other.low + 1)
            return _total(_times(self[i], other[j - i]) for i in places)

        return Series(self.low + other.low, coefficient)

    def scaled(self, factor: float) -> Series:
        return Series(self.low, lambda j: self[j] * factor)

    def factored(self) -> tuple[int, Series]:
        """The power of the leading term, and the series divided by the gap to that power."""
        for lead in range(self.low, _DEEPEST_ZERO):
            if self[lead] != _ZERO:
                return lead, self.shifted(-lead, low=0)
        raise NoSeriesError

    def shifted(self, power: int, low: int) -> Series:
        return Series(low, lambda j: self[j - power])

    def composed(self, taylor: Callable[[int], Sum]) -> Series:
        """``f(self)``, from the Taylor coefficients of f at ``self[0]``."""
        powers, taylor = [Series.of(_ONE)], cache(taylor)

        def coefficient(j: int) -> Sum:
            while len(powers) <= j:
                powers.append(powers[-1] * self.shifted(0, low=1))
            return _total(_times(taylor(n), powers[n][j]) for n in range(j + 1))

        return Series(0, coefficient)


class Expansion:
    """The series of nodes as ``gap`` leaves zero, by a move of its ``term`` alone.

    ``tests`` holds what the comparisons of the gap with zero give once it has left. The series
    are right only where all the ``remainders`` vanish. The logarithm of the gap counts as the
    number ``log_gap``, on which a function with a true series does not depend.
    """

    def __init__(self, gap: Sum, term: Node, tests: Mapping[Node, bool], log_gap: float = 0.0):
        self.remainders: list[Sum] = []
        self.has_pole = self.has_logarithm = False
        self._term, self._truths, self._log_gap = term, dict(tests), log_gap
        step = 1 / gap.terms[term]
        self._series = {term: Series.of(Sum({term: 1.0}) - gap * step, _ONE * step)}
        self._moves = dict.fromkeys([term, *tests], True)

    def moves(self, node: Node) -> bool:
        """Whether a node depends on the gap."""
        for each in ordered([node], self._moves.__contains__):
            self._moves[each] = any(map(self._moves.get, each.inputs))
        return self._moves[node]

    def series(self, node: Node) -> Series:
        """The series of a number, or of a test as 0 or 1."""
        if node not in self._series:
            if node.is_double and self.moves(node):
                self._series[node] = self._expanded(node)
            elif self.moves(node) and node.aval.dtype != bool:
                raise NoSeriesError
            else:
                self._series[node] = Series.of(as_sum(special.widened(self.value(node))))
        return self._series[node]

    def value(self, node: Node) -> Node:
        """The limit of a node of any type."""
        if not self.moves(node):
            return node
        if node.is_double:
            return shaped_like(node, self.regular(self.series(node))[0].node())
        if (truth := self._truth(node)) is not None:
            return shaped_like(node, leaf(node.aval.dtype.type(truth)))
        self._require_entrywise(node)
        return replace(node, inputs=tuple(map(self.value, node.inputs)))

    def regular(self, series: Series) -> Series:
        """The series without its negative powers, which must cancel."""
        poles = [series[j] for j in range(series.low, 0) if series[j] != _ZERO]
        if any(not pole.terms for pole in poles):
            raise NoSeriesError
        self.remainders += poles
        return series.shifted(0, low=0)

    def chosen(self, which: Node, cases: Sequence[Node]) -> Series:
        """The series of the case that holds once the gap has left zero."""
        if (truth := self._truth(which)) is not None:
            return self.series(cases[truth])
        return selected(self.value(which), [*map(self.series, cases)])

    def _truth(self, node: Node) -> bool | None:
        """What a test gives away from zero, if that does not depend on any value."""
        if node in self._truths:
            return self._truths[node]
        if node.op not in ("not", "and", "or", "broadcast_in_dim", "convert_element_type"):
            return None
        truths = [*map(self._truth, node.inputs)]
        if node.op in ("and", "or") and (node.op == "or") in truths:
            return node.op == "or" if node.aval.dtype == bool else None
        if None in truths or (node.op == "not" and node.aval.dtype != bool):
            return None
        return not truths[0] if node.op == "not" else truths[0]

    def _require_entrywise(self, node: Node) -> None:
        """Each entry of an array of gaps has its own series, so entries must not mix."""
        if node.aval is None or (self._term.aval.shape and node.op not in _ENTRYWISE):
            raise NoSeriesError

    def _expanded(self, node: Node) -> Series:
        if parts := summands(node):
            return reduce(add, (self.series(part).scaled(factor) for part, factor in parts))
        self._require_entrywise(node)
        of = self.series
        match node.op, node.inputs:
            case "limit" | "nudge" | "convert_element_type", (x, *_):
                return of(x)
            case "select_n", (which, *cases):
                return self.chosen(which, cases)
            case "mul", (a, b):
                return of(a) * of(b)
            case "div", (a, b):
                return of(a) * self._inverse(of(b))
            case "integer_pow" | "square", (x,) if node.equation:
                return self._whole_power(of(x), node.equation.params.get("y", 2))
            case "pow", (x, y) if y.number is not None and y.number.is_integer():
                return self._whole_power(of(x), int(y.number))
            case "pow", (x, y):
                return self._exp(of(y) * self._log(of(x)))
            case "exp" | "expm1", (x,):
                return self._exp(of(x)) + Series.of(_ONE * -(node.op == "expm1"))
            case "log" | "log1p", (x,):
                return self._log(of(x) + Series.of(_ONE * (node.op == "log1p")))
            case "xlogy" | "xlog1py", (x, y):
                return of(x) * self._log(of(y) + Series.of(_ONE * (node.op == "xlog1py")))
            case "lgamma", (x,) if of(x).factored()[0] < 0:
                return self._stirling(of(x))
            case op, (x,) if op in _LINEAR:
                return Series(of(x).low, lambda j: _applied(node, of(x)[j]))
        return self._by_differentiation(node)

    def _inverse(self, x: Series) -> Series:
        lead, unit = x.factored()
        self.has_pole |= lead > 0
        inverse = _reciprocal(unit[0])
        taylor = lambda n: _power(inverse, n + 1) * (-1) ** n  # noqa: E731
        return unit.composed(taylor).shifted(-lead, low=-lead)

    def _whole_power(self, x: Series, power: int) -> Series:
        if abs(power) > _DEEPEST_ZERO:
            raise NoSeriesError
        return reduce(mul, [x if power > 0 else self._inverse(x)] * abs(power), Series.of(_ONE))

    def _exp(self, x: Series) -> Series:
        x = self.regular(x)
        value = _ONE if x[0] == _ZERO else _term(call(lax.exp, x[0].node(), op="exp"))
        return x.composed(lambda n: value * (1 / math.factorial(n)))

    def _log(self, x: Series) -> Series:
        lead, unit = x.factored()
        self.has_logarithm |= lead != 0
        value = _ZERO if unit[0] == _ONE else _term(call(lax.log, unit[0].node(), op="log"))
        value, inverse = value + _ONE * (lead * self._log_gap), _reciprocal(unit[0])
        return unit.composed(lambda n: _power(inverse, n) * -((-1) ** n / n) if n else value)

    def _stirling(self, x: Series) -> Series:
        """The log-gamma function of a quantity that grows without bound."""
        leading = (x + Series.of(_ONE * -0.5)) * self._log(x) + x.scaled(-1)
        odd = [b / ((2 * n + 1) * (2 * n + 2)) for n, b in enumerate(gamma.BERNOULLI)]
        constant = math.log(2 * math.pi) / 2
        taylor = lambda n: _ONE * (odd[n // 2] * (n % 2) if n else constant)  # noqa: E731
        return leading + self._inverse(x).composed(taylor)

    def _by_differentiation(self, node: Node) -> Series:
        """Any other elementwise function, of which one argument moves."""
        moving = [i for i, each in enumerate(node.inputs) if self.moves(each)]
        if node.op not in ELEMENTWISE | {"abs"} or len(moving) > 1:
            raise NoSeriesError
        (i,) = moving
        x, arguments = self.series(node.inputs[i]), [*map(self.value, node.inputs)]

        def taylor(n: int) -> Sum:
            if n % 2 == 0 and node.op in _ODD and x[0] == _ZERO:
                return _ZERO
            fn = special.SWAPS.get(node.op, node.run)
            for _ in range(n):
                fn = partial(slope, fn, i)
            return _term(call(fn, *arguments)) * (1 / math.factorial(n))

        return x.composed(taylor)


def selected(which: Node, cases: Sequence[Series]) -> Series:
    """The series of ``cases[which]``."""

    def choose(which: Array, *values: Array) -> Array:
        return lax.select_n(*jnp.broadcast_arrays(which, *values))

    def coefficient(j: int) -> Sum:
        if all(case[j] == cases[0][j] for case in cases):
            return cases[0][j]
        return _term(call(choose, which, *(case[j].node() for case in cases)))

    return Series(min(case.low for case in cases), coefficient)


def _applied(linear: Node, x: Sum) -> Sum:
    if x == _ZERO:
        return x
    operand = shaped_like(linear.inputs[0], x.node())
    return _term(replace(linear, inputs=(operand,), level=operand.level))


def _term(node: Node) -> Sum:
    return Sum({node: 1.0})


def _total(parts: Iterable[Sum]) -> Sum:
    return sum(parts, _ZERO)


def _times(a: Sum, b: Sum) -> Sum:
    if _ZERO in (a, b):
        return _ZERO
    if not (a.terms and b.terms):
        return a * b.constant if a.terms else b * a.constant
    return _term(call(mul, a.node(), b.node(), op="mul"))


def _power(x: Sum, n: int) -> Sum:
    return reduce(_times, [x] * n, _ONE)


def _reciprocal(x: Sum) -> Sum:
    return _term(call(jnp.reciprocal, x.node())) if x.terms else _ONE * (1 / x.constant)
