"""A traced function as a graph of expressions, which can be inspected, rewritten and run."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

# JAX's functions that stay whole, as one node, because their insides hide what they mean.
_WHOLE = {
    "logaddexp",
    "log_ndtr",
    "ndtr",
    "betaln",
    "xlogy",
    "xlog1py",
    "logit",
    "isinf",
    "exp_neg_sq",
}
# JAX's functions that are opened although they carry a derivative rule.
_OPENED = {"relu", "logsumexp_impl"}
# The operations that only rearrange entries.
MOVES = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "concatenate", "stack"}
_JAX_FOLDER = str(Path(jax.__file__).parent / "_")
_serials = itertools.count()


class Level(IntEnum):
    """The most changeable thing that a value depends on."""

    CONSTANT = 0
    DATA = 1
    PARAMETER = 2


@dataclass(eq=False, repr=False)
class Node:
    """The value ``run(*inputs)``. Nodes are numbered so that each follows its inputs."""

    op: str
    run: Callable[..., Any]
    inputs: tuple[Node, ...]
    aval: Any
    level: Level
    number: float | None = None  # the value of every entry, where that is known
    equation: JaxprEqn | None = None
    serial: int = field(default_factory=lambda: next(_serials), init=False)

    @property
    def is_double(self) -> bool:
        """Whether this is a float64 array; a node with several results has no type."""
        return self.aval is not None and self.aval.dtype == np.float64


def leaf(value: Any, level: Level = Level.CONSTANT) -> Node:
    """A node that holds a given value."""
    is_known = level == Level.CONSTANT and isinstance(value, int | float | np.ndarray | np.generic)
    number = float(value) if is_known and np.ndim(value) == 0 and np.isrealobj(value) else None
    return Node("leaf", lambda: value, (), jax.typeof(value), level, number)


def call(run: Callable[..., Any], *inputs: Node, op: str = "call", dtype: Any = float) -> Node:
    """A node for an elementwise function of other nodes."""
    shape = np.broadcast_shapes(*(node.aval.shape for node in inputs))
    return Node(op, run, inputs, jax.ShapeDtypeStruct(shape, dtype), level_of(inputs))


def level_of(nodes: Iterable[Node]) -> Level:
    """The level of anything computed from these nodes."""
    return max((node.level for node in nodes), default=Level.CONSTANT)


def bind(equation: JaxprEqn, *values: Any) -> Any:
    """Apply an equation's primitive to new values."""
    with equation.ctx.manager:
        return equation.primitive.bind(
            *values, **equation.primitive.get_bind_params(equation.params)
        )


def unfold(closed: Any, inputs: Sequence[Node], seen: dict[Any, Node]) -> list[Node]:
    """The outputs of a closed jaxpr, with calls inlined and repeated work merged via ``seen``."""
    jaxpr = getattr(closed, "jaxpr", closed)  # a checkpoint holds an open jaxpr
    constants = [leaf(value) for value in getattr(closed, "consts", ())]
    nodes = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(atom: Any) -> Node:
        if not isinstance(atom, Literal):
            return nodes[atom]
        return seen.setdefault((atom.aval, np.asarray(atom.val).tobytes()), leaf(atom.val))

    for equation in jaxpr.eqns:
        results = _unfold_equation(equation, tuple(map(read, equation.invars)), seen)
        nodes.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _unfold_equation(equation: JaxprEqn, inputs: tuple[Node, ...], seen: dict) -> list[Node]:
    op, level, run = equation.primitive.name, level_of(inputs), partial(bind, equation)
    if op in ("jit", "custom_jvp_call", "remat2"):
        body = equation.params["call_jaxpr" if op == "custom_jvp_call" else "jaxpr"]
        name = _library_name(body)
        if name in _OPENED or (op != "custom_jvp_call" and name not in _WHOLE):
            return unfold(body, inputs, seen)
        if len(equation.outvars) == 1:
            op, aval = name if name in _WHOLE else op, equation.outvars[0].aval
            return [Node(op, lambda *values: run(*values)[0], inputs, aval, level)]
    if op in ("split", "unstack"):
        return unfold(jax.make_jaxpr(partial(_pieces, equation))(inputs[0].aval), inputs, seen)
    if equation.primitive.multiple_results:
        whole = Node(op, run, inputs, None, level, equation=equation)
        avals = [var.aval for var in equation.outvars]
        return [Node("item", itemgetter(i), (whole,), aval, level) for i, aval in enumerate(avals)]
    node = Node(op, run, inputs, equation.outvars[0].aval, level, equation=equation)
    if op == "broadcast_in_dim" or (op == "convert_element_type" and node.is_double):
        node.number = inputs[0].number
    return [seen.setdefault(_work(node), node)]


def _work(node: Node) -> tuple:
    assert node.equation is not None
    return (node.op, node.inputs, *node.equation.params.items())


def branches(cond: Node) -> list[list[Node]]:
    """The outputs of each branch of a conditional, which share the work done before it."""
    assert cond.equation is not None
    seen = {_work(node): node for node in ordered([cond]) if node.equation}
    return [unfold(body, cond.inputs[1:], seen) for body in cond.equation.params["branches"]]


def _pieces(equation: JaxprEqn, array: Any) -> list[Any]:
    """The results of an unpacking as slices, each of which depends on its own entries alone."""
    axis = equation.params["axis"]
    if "sizes" not in equation.params:
        return [lax.index_in_dim(array, i, axis, False) for i in range(array.shape[axis])]
    ends = [0, *itertools.accumulate(map(int, equation.params["sizes"]))]
    return [lax.slice_in_dim(array, *pair, axis=axis) for pair in itertools.pairwise(ends)]


def _library_name(body: Any) -> str:
    """The name of the function behind a jaxpr, if it is one of JAX's own."""
    name, _, place = getattr(body, "jaxpr", body).debug_info.func_src_info.partition(" at ")
    return name.lstrip("_") if place.startswith(_JAX_FOLDER) else ""


def is_from_library(node: Node) -> bool:
    """Whether an installed package other than JAX wrote this operation."""
    stack: Any = node.equation and node.equation.source_info.traceback
    files: list[str] = [frame.file_name for frame in stack.frames] if stack else []
    caller = Path(next((file for file in files if not file.startswith(_JAX_FOLDER)), ""))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(caller.parts)
    return is_installed and "jaxmle" not in caller.parts


def ordered(outputs: Iterable[Node], skip: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """Every node that the outputs need, each after its inputs, unless only skipped ones do."""
    found, pending = set(), list(outputs)
    while pending:
        node = pending.pop()
        if node not in found and not skip(node):
            found.add(node)
            pending.extend(node.inputs)
    return sorted(found, key=lambda node: node.serial)


def rewrite(outputs: Sequence[Node], rule: Callable[[Node], Node | None]) -> list[Node]:
    """Replace each node by what the rule gives for it, if anything, from the inputs upwards."""
    new: dict[Node, Node] = {}

    def updated(node: Node) -> Node:
        inputs = tuple(new.get(each, each) for each in node.inputs)
        return node if inputs == node.inputs else replace(node, inputs=inputs)

    for node in ordered(outputs):
        current = updated(node)
        new[node] = shaped_like(node, rule(current) or current)
    return [new[node] for node in outputs]


def shaped_like(old: Node, new: Node) -> Node:
    """The new node, broadcast to the shape of the old."""
    if old.aval is None or old.aval.shape == new.aval.shape:
        return new
    spread = partial(jnp.broadcast_to, shape=old.aval.shape)
    return Node("broadcast_in_dim", spread, (new,), old.aval, new.level, new.number)


def evaluate(outputs: Sequence[Node], given: Mapping[Node, Any] | None = None) -> list[Any]:
    """Compute the outputs, and nothing that they do not need or that is ``given``."""
    values = dict(given or {})
    for node in ordered(outputs, values.__contains__):
        values[node] = node.run(*(values[each] for each in node.inputs))
    return [values[node] for node in outputs]


def trace(fn: Callable[..., Any], args: tuple) -> tuple[list[Node], Any]:
    """The outputs of ``fn(*args)`` and their tree. The first argument holds the parameters."""
    closed, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    inputs = [leaf(jnp.asarray(value), Level.PARAMETER) for value in jax.tree.leaves(args[0])]
    inputs += [leaf(jnp.asarray(value), Level.DATA) for value in jax.tree.leaves(args[1:])]
    return unfold(closed, inputs, {}), jax.tree.structure(shapes)


def trace_shapes(fn: Callable[..., Any], args: tuple) -> tuple[list[Node], list[Node]]:
    """The outputs and the inputs of ``fn``, whose values are to be given to `evaluate`."""
    closed = jax.make_jaxpr(fn)(*args)
    count = len(jax.tree.leaves(args[0]))
    levels = [Level.PARAMETER] * count + [Level.DATA] * (len(closed.in_avals) - count)
    pairs = zip(closed.in_avals, levels, strict=True)
    inputs = [Node("leaf", lambda: None, (), aval, level) for aval, level in pairs]
    return unfold(closed, inputs, {}), inputs


def match(node: Node, pattern: Any, found: dict[str, Node]) -> bool:
    """Whether a node fits a pattern: ``(op, *patterns)``, a number, ``...`` or a name to fill."""
    if isinstance(pattern, str):
        return found.setdefault(pattern, node) is node
    if not isinstance(pattern, tuple):
        return pattern is ... or node.number == pattern
    op, *parts = pattern
    if node.op == "convert_element_type" and node.inputs[0].aval.dtype == node.aval.dtype:
        return match(node.inputs[0], pattern, found)
    return (node.op, len(node.inputs)) == (op, len(parts)) and all(
        match(each, part, found) for each, part in zip(node.inputs, parts, strict=True)
    )
