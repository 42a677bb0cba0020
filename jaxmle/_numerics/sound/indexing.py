"""Finds the results that rest on an index out of range, which JAX wraps or clamps in silence.

A fault is a boolean that follows the value it spoils. A branch that is not taken, or a factor
of zero in the data, drops it: ``where(y > 0, cuts[y - 1], 0)`` is sound.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import ne, or_

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxmle._numerics.sound.graph import (
    MOVES,
    Level,
    Node,
    call,
    is_from_library,
    leaf,
    level_of,
    match,
    ordered,
)
from jaxmle._numerics.sound.kernel import select
from jaxmle._numerics.sound.zeros import ELEMENTWISE

_WRAP = ("select_n", ("lt", "index", 0), "index", ("add", ..., ...))
# The operations that pick or add up entries, and how many of their first inputs hold entries.
_PICKS = {"dynamic_slice": 1, "gather": 1, "dynamic_update_slice": 2, "pad": 2, "rev": 1}
_PICKS |= {"cumsum": 1, "reduce_sum": 1, "reduce_max": 1}
_ENTRYWISE = ELEMENTWISE | frozenset(
    "add sub neg abs eq ne lt le gt ge and or not convert_element_type stop_gradient".split()  # noqa: SIM905
)


def find_faults(outputs: Sequence[Node], *, in_loop: bool = False) -> list[Node | None]:
    """For each output, which of its entries are spoilt; None where none can be."""
    faults: dict[Node, Node] = {}
    reruns: dict[Node, Node] = {}
    for node in ordered(outputs):
        found = []
        if any(each in faults for each in node.inputs):
            if _can_carry_nan(node, faults):
                reruns[node] = _rerun(node, faults)
            else:
                found.append(_inherited(node, faults))
        if node.op == "item" and node.inputs[0] in reruns:
            found.append(_newly_nan(node, reruns[node.inputs[0]]))
        if _is_checked(node, in_loop):
            found.append(_out_of_range(node))
        if found:
            faults[node] = reduce(partial(call, or_, dtype=bool), found)
    return [faults.get(node) for node in outputs]


def _is_checked(node: Node, in_loop: bool) -> bool:
    """Whether this is a look-up whose index the caller answers for.

    A library's solver may step past the end of its own buffers, and knows to discard the result.
    """
    if node.op == "dynamic_slice" or (node.op == "gather" and _is_unguarded(node)):
        indices = node.inputs[1:]
    elif _is_switch(node):
        indices = node.inputs[:1]
    else:
        return False
    is_from_data = level_of(indices) == Level.DATA and not in_loop
    return bool(indices) and (is_from_data or not is_from_library(node))


def _is_switch(node: Node) -> bool:
    """Whether this is ``lax.switch``, batched or not, on an index that varies."""
    if node.op not in ("cond", "select_n"):
        return False
    return node.inputs[0].op == "clamp" and node.inputs[0].level > Level.CONSTANT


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
    if index.op in MOVES or index.op == "convert_element_type":
        inputs = tuple(map(_unwrapped, index.inputs))
        return Node(index.op, index.run, inputs, index.aval, index.level)
    return index


def _out_of_range(node: Node) -> Node:
    assert node.equation is not None
    if _is_switch(node):
        clamped = node.inputs[0]
        return call(ne, clamped, clamped.inputs[1], dtype=bool)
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
    factors = [each for each in node.inputs if each not in faults and each.level < Level.PARAMETER]
    if node.op == "mul" and factors:
        return call(lambda flag, x: flag & (x != 0), *spoilt, *factors, dtype=bool)
    if node.op == "dot_general" and factors and node.is_double and spoilt[0].aval.shape:
        sizes = [faults.get(each) or call(jnp.abs, each) for each in node.inputs]
        return _flag(partial(_picked, node, 2), sizes, node.aval.shape)
    if node.op in _ENTRYWISE:
        return reduce(partial(call, or_, dtype=bool), spoilt)
    count = len(flags) if node.op in MOVES else _PICKS.get(node.op, 0)
    has_parts = count > 1 or flags[0].aval.shape
    if count and has_parts and not any(each in faults for each in node.inputs[count:]):
        inputs = [*flags[:count], *node.inputs[count:]]
        return _flag(partial(_picked, node, count), inputs, node.aval.shape)
    return _flag(any_fault, spoilt, ())


def _selected(shape: tuple[int, ...], which: Array, own: Array, *cases: Array) -> Array:
    return own | lax.select_n(which, *(jnp.broadcast_to(case, shape) for case in cases))


def _picked(node: Node, count: int, *inputs: Array) -> Array:
    """The same operation on flags, which are the first ``count`` inputs, in place of entries."""
    flags = map(
        jnp.broadcast_to, inputs[:count], (each.aval.shape for each in node.inputs), strict=False
    )
    return node.run(*(flag.astype(float) for flag in flags), *inputs[count:]) > 0


def _can_carry_nan(node: Node, faults: dict[Node, Node]) -> bool:
    """Whether this is a loop or a branch that surely ends, and only floats are spoilt in it."""
    spoilt = (each for each in node.inputs if each in faults)
    return node.op in ("scan", "cond") and all(each.is_double for each in spoilt)


def _rerun(node: Node, faults: dict[Node, Node]) -> Node:
    """A loop or a branch with NaN for its spoilt inputs, which shows the results that use them."""
    inputs = [call(poison, x, faults[x]) if x in faults else x for x in node.inputs]
    return replace(node, inputs=tuple(inputs), run=lambda *xs: node.run(*lax.stop_gradient(xs)))


def _newly_nan(item: Node, rerun: Node) -> Node:
    return call(newly_nan, replace(item, inputs=(rerun,)), item, dtype=bool)


def newly_nan(poisoned: Array, plain: Array) -> Array:
    """Where a result is NaN only once the faults are."""
    return jnp.isnan(poisoned) & ~jnp.isnan(plain)


def any_fault(*flags: Array) -> Array:
    """Whether any entry of any flag is set."""
    return reduce(or_, map(jnp.any, flags), jnp.asarray(False))


def poison(value: Array, fault: Array) -> Array:
    """NaN where there is a fault. Integers hold no NaN and stay as they are."""
    if not jnp.issubdtype(jnp.result_type(value), jnp.floating):
        return value
    return value + select(fault, jnp.nan, 0.0).astype(jnp.result_type(value))
