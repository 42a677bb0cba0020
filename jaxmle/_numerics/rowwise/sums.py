"""Sum the derivatives of each row into a gradient and a Hessian."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import combinations_with_replacement
from operator import add
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._numerics import device
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.compiling import uses_old_cpu_compiler
from jaxmle._numerics.rowwise.algebra import Algebra, UnsuitableError
from jaxmle._numerics.rowwise.pushing import differentiate
from jaxmle._numerics.rowwise.scalars import Inlet, Scalars, Source, is_rearranged
from jaxmle._numerics.sound.graph import Level, Node, evaluate, ordered, trace_shapes

_MOST_INLETS = 16
# One loop over scalars beats matrix products, while the Hessian has few entries. So linear
# predictors of up to so many terms are spelt out, with the first limit that leaves few inlets.
_SHORT = (12, 3)
_CHEAP = frozenset(
    "leaf take add sub mul neg select_n eq ne lt le gt ge and or not convert_element_type".split()  # noqa: SIM905
)
Table = list[Array]


def take_apart(
    fn: Callable[[Array, Any], Array], theta: Any, row: Any, *, thorough: bool
) -> "RowSum | None":
    """``fn`` ready for summing, unless it does not come apart. Only shapes are read.

    With ``thorough``, zero times infinity or NaN is zero, in products and in the chain rule.
    """
    (output,), inputs = trace_shapes(fn, (theta, row))
    for short in _SHORT:
        with suppress(UnsuitableError, RecursionError):
            return RowSum(output, inputs, short, thorough)
    return None


class _Rows(NamedTuple):
    """An inlet that has a design, with the values of that design in each row."""

    node: Node
    source: Source
    design: Array

    def gather(self, values: Array) -> Array:
        """Designᵀ ``values``, where both have a row for each row of the data."""
        if self.design.ndim == 2:
            return jnp.tensordot(self.design, values, (0, 0))
        return jax.ops.segment_sum(values, self.design.astype(int), len(self.source.places))

    def cross(self, weights: Array, other: "_Rows") -> Array:
        """Designᵀ diag(``weights``) Design, with the other's design on the right."""
        if self.design.ndim == other.design.ndim == 2:
            return (self.design.T * weights) @ other.design
        if other.design.ndim == 2:
            return self.gather(weights[:, None] * other.design)
        if self.design.ndim == 2:
            return other.cross(weights, self).T
        counts = jnp.zeros((len(self.source.places), len(other.source.places)))
        return counts.at[self.design.astype(int), other.design.astype(int)].add(weights)


class RowSum:
    """The weighted sum of a function over rows, with derivatives in ``sources(theta)``."""

    def __init__(self, output: Node, inputs: Sequence[Node], short: int, thorough: bool):
        self._theta, *self._columns = inputs
        algebra = Algebra(absorbing=thorough)
        scalars = Scalars(output, algebra, short)
        self._value = scalars.entry(output, 0)
        if len(scalars.inlets) > _MOST_INLETS:
            raise UnsuitableError
        self._first, self._second = differentiate(self._value, scalars.inlets, algebra)
        inlets = {node: inlet for node, inlet in scalars.inlets.items() if node in self._first}
        # What happens before an inlet is differentiated by JAX, in which zeros absorb nothing.
        arrays = {inlet.source.array for inlet in inlets.values()}
        if not inlets or (thorough and not all(map(is_rearranged, arrays))):
            raise UnsuitableError
        self._designed = {node: inlet for node, inlet in inlets.items() if inlet.design}
        self._plain, self._plain_sources = _grouped(inlets)
        self._designed_sources = [*dict.fromkeys(i.source for i in self._designed.values())]
        # A long source that few parameters determine has a far larger Hessian than they do.
        if sum(len(s.places) for s in self._designed_sources) > 16 + 3 * self._theta.aval.size:
            raise UnsuitableError
        self._costly = _costly_data(self._wanted(curved=True))

    def sources(self, theta: Array) -> Array:
        """The values, the same for every row, in which the derivatives are taken."""
        sources = [source.node() for source in (*self._plain_sources, *self._designed_sources)]
        return jnp.concatenate(evaluate(sources, {self._theta: theta}))

    def table(self, columns: Any, *, hoist: bool) -> Table:
        """The columns and, with ``hoist``, the costly terms that depend on them alone."""
        leaves = jax.tree.leaves(columns)
        if not (hoist and self._costly):
            return leaves
        return leaves + jax.vmap(lambda row: evaluate(self._costly, self._given(row)))(leaves)

    def sums(self, theta: Array, table: Table, weights: Array, *, curved: bool) -> list[Array]:
        """The value, the gradient and, if ``curved``, the Hessian."""
        wanted = self._wanted(curved=curved)

        def one(row: Table) -> list[Array]:
            return evaluate(wanted, self._given(row) | {self._theta: theta})

        values = dict(zip(wanted, jax.vmap(one)(table), strict=True))
        values[self._value] = jnp.where(weights == 0, 0, values[self._value])
        designs = [
            _Rows(node, source, values[design])
            for node, (source, design) in self._designed.items()
            if design
        ]

        def weighted(node: Node | None) -> Array:
            return jnp.zeros_like(weights) if node is None else weights * values[node]

        value, edge = self._plain_sums(weighted, curved)
        # An edge has the gradient in its first column, then the Hessian's plain columns.
        edges = defaultdict(list)
        for rows in designs:
            columns = jnp.stack([*map(weighted, self._edge(rows.node, curved))], axis=1)
            edges[rows.source].append(rows.gather(columns))
        edge = jnp.concatenate([edge, *(reduce(add, edges[s]) for s in self._designed_sources)])
        if not curved:
            return [value, edge[:, 0]]
        hessian = edge[:, 1:]
        if designs:
            right = [hessian[len(self._plain) :].T, self._crosses(designs, weighted)]
            hessian = jnp.concatenate([hessian, jnp.concatenate(right)], axis=1)
        return [value, edge[:, 0], hessian]

    def _given(self, row: Table) -> dict[Node, Array]:
        return dict(zip([*self._columns, *self._costly], row, strict=False))

    def _edge(self, inlet: Node, curved: bool) -> list[Node | None]:
        """An inlet's first derivative, and its second ones with each plain inlet."""
        return [self._first[inlet], *map(self._second[inlet].get, self._plain if curved else ())]

    def _wanted(self, *, curved: bool) -> list[Node]:
        second = [entry for row in self._second.values() for entry in row.values() if curved]
        designs = [inlet.design for inlet in self._designed.values() if inlet.design]
        return [*dict.fromkeys([self._value, *self._first.values(), *second, *designs])]

    def _plain_sums(self, weighted: Callable[..., Array], curved: bool) -> tuple[Array, Array]:
        edges = [self._edge(inlet, curved) for inlet in self._plain]
        parts = [*dict.fromkeys([self._value, *(node for edge in edges for node in edge)])]
        totals = add_up([*map(weighted, parts)])
        places = np.array([[*map(parts.index, edge)] for edge in edges], int)
        return totals[0], totals[places.reshape(len(edges), 1 + curved * len(edges))]

    def _crosses(self, designs: list[_Rows], weighted: Callable[..., Array]) -> Array:
        """The Hessian in the sources of the inlets that have a design."""
        sources = self._designed_sources
        blocks = {
            (a, b): jnp.zeros((len(a.places), len(b.places))) for a in sources for b in sources
        }
        for a, b in combinations_with_replacement(designs, 2):
            if entry := self._second[a.node].get(b.node):
                block = a.cross(weighted(entry), b)
                blocks[a.source, b.source] += block
                if a is not b:
                    blocks[b.source, a.source] += block.T
        return jnp.block([[blocks[a, b] for b in sources] for a in sources])


def _grouped(inlets: dict[Node, Inlet]) -> tuple[list[Node], list[Source]]:
    """The inlets that have no design, and a source for each run of them in an array."""
    plain = [(node, inlet.source) for node, inlet in inlets.items() if inlet.design is None]
    plain.sort(key=lambda pair: (pair[1].array.serial, pair[1].places))
    runs: list[Source] = []
    for _, (array, (place,)) in plain:
        follows = runs and runs[-1].array is array and runs[-1].places[-1] + 1 == place
        runs.append(Source(array, (*runs.pop().places, place) if follows else (place,)))
    return [node for node, _ in plain], runs


def _costly_data(outputs: list[Node]) -> list[Node]:
    """The largest scalar terms that depend on the data alone and are worth keeping."""
    nodes = ordered(outputs)
    costly: set[Node] = set()
    for node in nodes:
        if node.level == Level.DATA and (node.op not in _CHEAP or costly & {*node.inputs}):
            costly.add(node)
    used = [*outputs, *(x for node in nodes if node.level > Level.DATA for x in node.inputs)]
    return [node for node in dict.fromkeys(used) if node in costly and not node.aval.shape]


def add_up(parts: list[Array]) -> Array:
    """The sum of each vector, in one loop where the compiler can vectorise that."""
    if device.profile().is_cpu and not uses_old_cpu_compiler():
        return jnp.stack(parts) @ jnp.ones(len(parts[0]))
    totals = jax.lax.reduce(
        parts, [0.0] * len(parts), lambda a, b: [*map(add, a, b, strict=True)], [0]
    )
    return jnp.stack(totals)
