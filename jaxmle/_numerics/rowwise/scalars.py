"""Rewrite a function of one row in scalars, and find the inlets through which parameters enter."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmle._numerics.rowwise.algebra import Algebra, UnsuitableError
from jaxmle._numerics.sound import logarithm
from jaxmle._numerics.sound.graph import Level, Node, level_of, ordered
from jaxmle._numerics.sound.zeros import ELEMENTWISE

_SHORT_TABLE = 4  # a look-up in a longer one is summed by scattering
_LONG = 32  # no longer vector is spelt out

_ENTRY_BY_ENTRY = ELEMENTWISE | frozenset(
    """add add_any sub neg abs sign floor ceil round rem clamp select_n eq ne lt le gt ge and or not
    xor is_finite isinf convert_element_type stop_gradient copy""".split()  # noqa: SIM905
)
_VECTORISED = {"log": logarithm.log, "log1p": logarithm.log1p}
_FOLDS = {
    "reduce_sum": ("add", lax.add),
    "reduce_prod": ("mul", lax.mul),
    "reduce_max": ("max", lax.max),
    "reduce_min": ("min", lax.min),
    "reduce_and": ("and", lax.bitwise_and),
    "reduce_or": ("or", lax.bitwise_or),
}


class Source(NamedTuple):
    """Some entries of an array, counted as if it were flat."""

    array: Node
    places: tuple[int, ...]

    def take(self, value: jax.Array) -> jax.Array:
        """These entries of the array's value, as a vector."""
        first, last, flat = self.places[0], self.places[-1], jnp.ravel(value)
        step = max(self.places[1] - first, 1) if first < last else 1
        if self.places == tuple(range(first, last + 1, step)):
            return lax.slice(flat, [first], [last + 1], [step])
        return flat[np.array(self.places)]

    def node(self) -> Node:
        aval = jax.ShapeDtypeStruct((len(self.places),), self.array.aval.dtype)
        return Node("take", self.take, (self.array,), aval, self.array.level)


class Inlet(NamedTuple):
    """A scalar that is linear in a source that does not depend on the row.

    With no ``design`` it is the source's one entry. Otherwise the design, which depends on the
    row alone, is either a vector of coefficients or the place of an entry.
    """

    source: Source
    design: Node | None = None


class Scalars:
    """Gives a scalar node for any entry of a node on the way to ``output``.

    A linear predictor of more than ``short`` terms stays whole, as one inlet.
    """

    def __init__(self, output: Node, algebra: Algebra, short: int):
        self.inlets: dict[Node, Inlet] = {}
        self._algebra, self._short = algebra, short
        self._entries: dict[tuple[Node, int], Node] = {}
        self._designs: dict[Source, Node] = {}
        self._by_row: set[Node] = set()
        for node in ordered([output]):
            if node.level == Level.DATA or not self._by_row.isdisjoint(node.inputs):
                self._by_row.add(node)

    def entry(self, node: Node, place: int) -> Node:
        key = (node, int(place))
        if key not in self._entries:
            self._entries[key] = self._opened(*key) or self._whole(*key)
        return self._entries[key]

    def _is_shared(self, node: Node) -> bool:
        return node.level == Level.PARAMETER and node not in self._by_row

    def _opened(self, node: Node, place: int) -> Node | None:
        """The entry in terms of the entries of the node's inputs, if there is a rule for it."""
        if node.number is not None and node.is_double:
            return self._algebra.number(node.number)
        if node.level < Level.PARAMETER and not node.aval.shape:
            return node
        if node.level == Level.PARAMETER and not node.is_double and node.aval.dtype.kind in "fcV":
            raise UnsuitableError
        if node.op in _MOVES:
            which, origin = (moved.flat[place] for moved in _origins(node))
            return self.entry(node.inputs[which], origin)
        if node.op in _ENTRY_BY_ENTRY or node.op.startswith("jaxmle_") or _is_scalar_call(node):
            return self._elementwise(node, place)
        if node.level < Level.PARAMETER:
            return None
        if node.op in _FOLDS:
            return self._fold(node, place)
        if node.op == "dot_general":
            return self._inner_product(*_factors(node, place))
        return self._look_up(node, place) if node.op in ("gather", "dynamic_slice") else None

    def _whole(self, node: Node, place: int) -> Node:
        """The entry, picked from the array as it was computed."""
        if node.level == Level.PARAMETER and node in self._by_row:
            raise UnsuitableError
        picked = _pick(node, place)
        if node.level == Level.PARAMETER and node.is_double:
            self.inlets[picked] = Inlet(Source(node, (place,)))
        return picked

    def _elementwise(self, node: Node, place: int) -> Node:
        inputs = [self.entry(each, _spread(each, node).flat[place]) for each in node.inputs]
        if node.op in ("convert_element_type", "copy") and inputs[0].aval.dtype == node.aval.dtype:
            return inputs[0]
        if node.op == "mul" and node.is_double:
            return self._algebra.times(*inputs)
        if node.op in _VECTORISED and node.is_double and node in self._by_row:
            return self._algebra.apply(node.op, _VECTORISED[node.op], *inputs)
        is_call = node.equation is None and node.aval.shape
        run = partial(_on_scalars, node) if is_call else node.run
        return self._algebra.apply(node.op, run, *inputs, dtype=node.aval.dtype, key=node)

    def _fold(self, node: Node, place: int) -> Node | None:
        (array,) = node.inputs
        places = _lines(array, _params(node)["axes"])[place]
        if node.op == "reduce_sum" and array.op == "mul" and len(places):
            factors = (Source(f, tuple(_spread(f, array).flat[places])) for f in array.inputs)
            return self._inner_product(*factors)
        if not 0 < len(places) <= _LONG:
            return None
        combine = partial(self._algebra.apply, *_FOLDS[node.op], dtype=node.aval.dtype)
        return reduce(combine, (self.entry(array, each) for each in places))

    def _inner_product(self, *factors: Source) -> Node | None:
        design, source = sorted(factors, key=lambda factor: factor.array.level)
        if not (source.places and source.array.is_double and design.array.is_double):
            return None
        is_linear = design.array.level == Level.DATA and self._is_shared(source.array)
        if is_linear and len(source.places) > self._short:
            inputs = (self._designs.setdefault(design, design.node()), source.node())
            predictor = Node("inlet", jnp.dot, inputs, _SCALAR, Level.PARAMETER)
            self.inlets[predictor] = Inlet(source, inputs[0])
            return predictor
        if len(source.places) > _LONG:
            return None
        entries = (map(partial(self.entry, factor.array), factor.places) for factor in factors)
        return reduce(self._algebra.plus, map(self._algebra.times, *entries, strict=True))

    def _look_up(self, node: Node, place: int) -> Node | None:
        table, *indices = node.inputs
        size, fill = math.prod(table.aval.shape), _params(node).get("fill_value")
        if not node.is_double or level_of(indices) == Level.PARAMETER or not _is_nan(fill):
            return None
        # The same look-up in a table of places tells which entry is read, or NaN for none.
        run = partial(node.run, np.arange(float(size)).reshape(table.aval.shape))
        origin = _pick(Node("places", run, tuple(indices), node.aval, level_of(indices)), place)
        if self._is_shared(table) and size > _SHORT_TABLE and origin.level == Level.DATA:
            picked = _pick(node, place)
            self.inlets[picked] = Inlet(Source(table, tuple(range(size))), origin)
            return picked
        if size > _LONG:
            return None
        chosen = self._algebra.number(np.nan)
        for i in range(size):
            here = self._algebra.apply("eq", lax.eq, origin, self._algebra.number(i), dtype=bool)
            chosen = self._algebra.select(here, chosen, self.entry(table, i))
        return chosen


_SCALAR = jax.ShapeDtypeStruct((), float)


def is_rearranged(node: Node) -> bool:
    """Whether the node holds nothing but entries of the function's arguments and constants."""
    return all(each.op == "leaf" or each.op in _MOVES for each in ordered([node]))


def _is_nan(fill: Any) -> bool:
    return fill is None or bool(np.isnan(fill))


def _params(node: Node) -> dict[str, Any]:
    assert node.equation is not None
    return node.equation.params


def _pick(node: Node, place: int) -> Node:
    def run(value: jax.Array) -> jax.Array:
        return lax.index_in_dim(jnp.ravel(value), place, keepdims=False)

    return Node("pick", run, (node,), jax.ShapeDtypeStruct((), node.aval.dtype), node.level)


def _is_scalar_call(node: Node) -> bool:
    """Whether this is a function of scalars with a derivative rule of its own."""
    return node.op == "custom_jvp_call" and not any(x.aval.shape for x in (node, *node.inputs))


def _on_scalars(node: Node, *values: jax.Array) -> jax.Array:
    """Run an elementwise function that was traced for arrays."""
    shapes = (each.aval.shape for each in node.inputs)
    return node.run(*map(jnp.broadcast_to, values, shapes, strict=True)).ravel()[0]


def _places(node: Node) -> np.ndarray:
    return np.arange(math.prod(node.aval.shape)).reshape(node.aval.shape)


def _spread(operand: Node, result: Node) -> np.ndarray:
    """For each entry of an elementwise result, the place of the operand's."""
    return np.broadcast_to(_places(operand), result.aval.shape)


def _lines(node: Node, axes: Sequence[int], leading: Sequence[int] = ()) -> np.ndarray:
    """The places along ``axes``, with a row for each place along the others."""
    others = [axis for axis in range(len(node.aval.shape)) if axis not in (*axes, *leading)]
    count = math.prod(node.aval.shape[axis] for axis in (*leading, *others))
    return _places(node).transpose(*leading, *others, *axes).reshape(count, -1)


def _factors(product: Node, place: int) -> list[Source]:
    """The two lines whose inner product is an entry of a matrix product."""
    contracted, batched = _params(product)["dimension_numbers"]
    left, right = map(_lines, product.inputs, contracted, batched, strict=True)
    batches = math.prod(product.inputs[0].aval.shape[axis] for axis in batched[0])
    columns = len(right) // batches
    row, column = divmod(place, columns)
    lines = left[row], right[row // (len(left) // batches) * columns + column]
    return [Source(array, tuple(line)) for array, line in zip(product.inputs, lines, strict=True)]


def _origins(node: Node) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of a rearrangement, which input it comes from, and its place there."""
    count = len(node.inputs)
    codes = [_places(each) * count + i for i, each in enumerate(node.inputs)]
    places, which = np.divmod(_MOVES[node.op](codes, **_params(node)), count)
    return np.asarray(which), np.asarray(places)


def _broadcast(xs: list[np.ndarray], shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    new_axes = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(np.expand_dims(xs[0], new_axes), shape)


def _slice(xs: list[np.ndarray], start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return xs[0][
        tuple(map(slice, start_indices, limit_indices, strides or [1] * xs[0].ndim, strict=True))
    ]


# Only the order of the entries matters, so no rule needs to get the shape right.
_MOVES: dict[str, Callable[..., np.ndarray]] = {
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "squeeze": lambda xs, **_: xs[0],
    "reshape": lambda xs, dimensions, **_: np.transpose(xs[0], dimensions) if dimensions else xs[0],
    "transpose": lambda xs, permutation: np.transpose(xs[0], permutation),
    "rev": lambda xs, dimensions: np.flip(xs[0], dimensions),
    "concatenate": lambda xs, dimension: np.concatenate(xs, dimension),
    "stack": lambda xs, axis: np.stack(xs, axis),
}
