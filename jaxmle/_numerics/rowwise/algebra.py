"""Scalar expressions, each made only once, with the few simplifications that derivatives need."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from jaxmle._numerics.sound.graph import Node, call, leaf
from jaxmle._numerics.sound.zeros import product

_MOST_NODES = 3000  # more take longer to compile than they can save


class UnsuitableError(Exception):
    """The function is better differentiated as a whole."""


class Algebra:
    """Makes scalar nodes. A sum with None is the other term.

    If ``absorbing``, zero times anything is zero.
    """

    def __init__(self, *, absorbing: bool):
        self.absorbing = absorbing
        self._multiply = product if absorbing else lax.mul
        self._made: dict[Any, Node] = {}

    def apply(
        self, op: str, run: Callable[..., Any], *inputs: Node, dtype: Any = float, key: Any = None
    ) -> Node:
        """``run(*inputs)``. A ``key`` stands in for a ``run`` that is made afresh each time."""
        key = (op, run if key is None else key, *inputs)
        if key not in self._made:
            if len(self._made) > _MOST_NODES:
                raise UnsuitableError
            self._made[key] = call(run, *inputs, op=op, dtype=dtype)
        return self._made[key]

    def number(self, value: float) -> Node:
        return self._made.setdefault(repr(float(value)), leaf(np.float64(value)))

    def plus(self, a: Node | None, b: Node) -> Node:
        if a is None:
            return b
        return self.apply("add", lax.add, *_in_order(a, b))

    def times(self, a: Node, b: Node) -> Node:
        if a.number is not None and b.number is not None:
            return self.number(a.number * b.number)
        if 1 in (a.number, b.number):
            return b if a.number == 1 else a
        return self.apply("mul", self._multiply, *_in_order(a, b))

    def scaled(self, factor: float, a: Node) -> Node:
        return self.times(self.number(factor), a)

    def select(self, which: Node, *cases: Node) -> Node:
        return self.apply("select_n", lax.select_n, which, *cases, dtype=cases[0].aval.dtype)


def _in_order(*nodes: Node) -> list[Node]:
    return sorted(nodes, key=lambda node: node.serial)
