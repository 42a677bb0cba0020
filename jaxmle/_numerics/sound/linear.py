"""Nodes seen as sums, in which a term that two expressions share cancels exactly."""

import math
from dataclasses import dataclass
from functools import partial, reduce
from operator import add, mul
from typing import Any

import numpy as np

from jaxmle._numerics.sound.graph import Level, Node, call, leaf, level_of

_LONGEST = 64  # beyond so many operations, what is left of a sum counts as terms


@dataclass(frozen=True)
class Sum:
    """``constant + Σ coefficient * term``."""

    terms: dict[Node, float]
    constant: float = 0.0

    def __add__(self, other: Sum) -> Sum:
        merged = self.terms | {n: self.terms.get(n, 0.0) + c for n, c in other.terms.items()}
        return Sum({node: c for node, c in merged.items() if c}, self.constant + other.constant)

    def __mul__(self, factor: float) -> Sum:
        return Sum({node: c * factor for node, c in self.terms.items()}, self.constant * factor)

    def __sub__(self, other: Sum) -> Sum:
        return self + other * -1.0

    @property
    def level(self) -> Level:
        """The highest level among the terms."""
        return level_of(self.terms)

    def direction(self) -> tuple[Any, float]:
        """A key shared by all multiples of this sum, and which way this multiple points."""
        lead = self.terms[min(self.terms, key=lambda node: node.serial)]
        scaled = frozenset((node, c / lead) for node, c in self.terms.items())
        return (scaled, self.constant / lead), math.copysign(1.0, lead)

    def node(self) -> Node:
        """A node for the sum, in which constants and data are added before parameters."""
        parts = [leaf(np.float64(self.constant))] if self.constant or not self.terms else []
        for term in sorted(self.terms, key=lambda node: node.level):
            factor = leaf(np.float64(self.terms[term]))
            parts.append(term if factor.number == 1 else call(mul, term, factor, op="mul"))
        return reduce(partial(call, add, op="add"), parts)


def as_sum(node: Node) -> Sum:
    """A float64 node as a sum of the terms that are not sums themselves."""
    terms, pending, constant = {}, {node: 1.0}, 0.0
    for _ in range(_LONGEST):
        if not pending:
            break
        latest = max(pending, key=lambda each: each.serial)
        weight, parts = pending.pop(latest), summands(latest)
        if latest.number is not None and math.isfinite(latest.number):
            constant += weight * latest.number
        elif parts:
            for part, factor in parts:
                pending[part] = pending.get(part, 0.0) + weight * factor
        else:
            terms[latest] = weight
    return Sum({term: c for term, c in reversed((terms | pending).items()) if c}, constant)


def summands(node: Node) -> list[tuple[Node, float]]:
    """The inputs of a linear operation with their factors; nothing for another operation."""
    match node.op, node.inputs:
        case "add" | "sub", (a, b):
            return [(a, 1.0), (b, 1.0 if node.op == "add" else -1.0)]
        case "neg", (a,):
            return [(a, -1.0)]
        case "mul" | "div", (a, b) if b.number and math.isfinite(b.number):
            return [(a, b.number if node.op == "mul" else 1 / b.number)]
        case "mul", (a, b) if a.number and math.isfinite(a.number):
            return [(b, a.number)]
        case "convert_element_type", (a,) if a.is_double:
            return [(a, 1.0)]
        case "broadcast_in_dim", (a,) if not a.aval.shape:
            return [(a, 1.0)]
    return []


def excess(whole: Node, part: Node) -> Sum | None:
    """``whole - part``, if the leading terms of ``part`` all cancel in it."""
    inner = as_sum(part)
    rest = as_sum(whole) - inner
    if not inner.terms:
        return rest if inner.constant and not rest.constant else None
    leading = [term for term in inner.terms if term.level == inner.level]
    return None if any(term in rest.terms for term in leading) else rest
