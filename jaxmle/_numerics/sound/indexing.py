"""Finds the results that rest on an index out of range, which JAX wraps or clamps in silence.

A fault is a boolean that follows the value it spoils. A branch that is not taken, or a factor
of zero in the data, drops it: ``where(y > 0, cuts[y - 1], 0)`` is sound.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxmle._numerics.sound.graph import Level, Node, call, leaf, level_of, match, ordered
from jaxmle._numerics.sound.kernel import select
from jaxmle._numerics.sound.zeros import ELEMENTWISE

_WRAP = ("select_n", ("lt", "index", 0), "index", ("add", ..., ...))
_MOVES = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "concatenate", "stack"}


def find_faults(outputs: Sequence[Node]) -> list[Node | None]:
    """For each output, which of its entries are spoilt; None where none can be."""
    faults: dict[Node, Node] = {}
    for node in ordered(outputs):
        found = [_inherited(node, faults)] if any(each in faults for each in node.inputs) else []
        if node.op == "dynamic_slice" or (node.op == "gather" and _is_unguarded(node)):
            found.append(_out_of_range(node))
        if found:
            faults[node] = reduce(partial(call, or_, dtype=bool), found)
    return [faults.get(node) for node in outputs]


def _is_unguarded(gather: Node) -> bool:
    """Whether the indices vary, and the caller did not say what one out of range should give."""
    assert gather.equation is not None
    mode, fill = (gather.equation.params[name] for name in ("mode", "fill_value"))
    has_fill = gather.is_double and fill is not None and not np.isnan(fill)
    varies = gather.inputs[1].level > Level.CONSTANT
    return varies and mode != lax.GatherScatterMode.CLIP and not has_fill


def _flag(run: Callable[..., Array], inputs: Sequence[Node], shape: tuple[int, ...]) -> Node:
    return Node("fault", run, tuple(inputs), ShapeDtypeStruct(shape, bool), level_of(inputs))


def _unwrapped(index: Node) -> Node:
    """An index as it was before JAX added the length to a negative one."""
    found: dict[str, Node] = {}
    if index.level > Level.CONSTANT and match(index, _WRAP, found):
        return found["index"]
    if index.op in _MOVES or index.op == "convert_element_type":
        inputs = tuple(map(_unwrapped, index.inputs))
        return Node(index.op, index.run, inputs, index.aval, index.level)
    return index


def _out_of_range(node: Node) -> Node:
    assert node.equation is not None
    table, *indices = node.inputs
    check = _gather_fault if node.op == "gather" else _slice_fault
    shape = node.aval.shape if node.op == "gather" else ()
    return _flag(
        partial(check, table.aval.shape, node.equation.params), [*map(_unwrapped, indices)], shape
    )


def _slice_fault(shape: tuple[int, ...], params: dict, *starts: Array) -> Array:
    limits = np.subtract(shape, params["slice_sizes"]).tolist()
    return reduce(or_, ((i < 0) | (i > last) for i, last in zip(starts, limits, strict=True)))


def _gather_fault(shape: tuple[int, ...], params: dict, indices: Array) -> Array:
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    return lax.gather(jnp.zeros(shape, bool), indices, numbers, sizes, mode="fill", fill_value=True)


def _inherited(node: Node, faults: dict[Node, Node]) -> Node:
    """The faults that a node takes from its inputs."""
    flags = [faults.get(each) or leaf(np.False_) for each in node.inputs]
    spoilt = [faults[each] for each in node.inputs if each in faults]
    if node.op == "select_n":
        shape = node.aval.shape
        return _flag(partial(_selected, shape), [node.inputs[0], *flags], shape)
    if node.op == "mul" and len(spoilt) == 1:
        factor = next(each for each in node.inputs if each not in faults)
        if factor.level < Level.PARAMETER:
            return call(lambda flag, x: flag & (x != 0), *spoilt, factor, dtype=bool)
    if node.op in ELEMENTWISE or node.op in ("add", "sub", "neg", "convert_element_type"):
        return reduce(partial(call, or_, dtype=bool), spoilt)
    if node.op in _MOVES and (len(flags) > 1 or flags[0].aval.shape):
        return _flag(partial(_moved, node), flags, node.aval.shape)
    return _flag(any_fault, spoilt, ())


def _selected(shape: tuple[int, ...], which: Array, own: Array, *cases: Array) -> Array:
    return own | lax.select_n(which, *(jnp.broadcast_to(case, shape) for case in cases))


def _moved(node: Node, *flags: Array) -> Array:
    return node.run(*map(jnp.broadcast_to, flags, (each.aval.shape for each in node.inputs)))


def any_fault(*flags: Array) -> Array:
    """Whether any entry of any flag is set."""
    return reduce(or_, map(jnp.any, flags), jnp.asarray(False))


def poison(value: Array, fault: Array) -> Array:
    """NaN where there is a fault. Integers hold no NaN and stay as they are."""
    if not jnp.issubdtype(jnp.result_type(value), jnp.floating):
        return value
    return value + select(fault, jnp.nan, 0.0).astype(jnp.result_type(value))
