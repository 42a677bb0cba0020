"""The three transforms, each a few passes over the graph of a function."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.sound import differences, indexing, kinks, limits, special, tails, zeros
from jaxmle._numerics.sound.graph import (
    Level,
    Node,
    bind,
    call,
    evaluate,
    leaf,
    rewrite,
    trace,
    unfold,
)

_BODIES = {"scan": "jaxpr", "while": "body_jaxpr", "cond": "branches"}
Pass = Callable[[Sequence[Node]], list[Node]]


def repair(fn: Callable[..., Any], *, thorough: bool = False) -> Callable[..., Any]:
    """``fn`` with right derivatives, and NaN where it rests on an index out of range.

    With ``thorough``, zero times infinity or NaN is zero, in products and in the chain rule.

    >>> from jax.scipy.special import gammainc
    >>> curvature = jax.grad(jax.grad(repair(gammainc)))
    >>> round(float(curvature(2.0, 1.0)), 4)
    0.2051
    """
    sound = partial(_run, fn, lambda outputs: _mend(_guard(outputs)))
    return partial(_run, sound, _absorb) if thorough else sound


def index_faults(fn: Callable[..., Any]) -> Callable[..., Array]:
    """A function that tells whether ``fn`` rests on an index that is negative or too large.

    >>> bool(index_faults(lambda means, group: means[group])(jnp.ones(3), 3))
    True
    """

    def faults(*args: Any) -> Array:
        outputs, _ = trace(fn, args)
        flags = [flag for flag in indexing.find_faults(outputs) if flag]
        # A fault inside a loop or a branch shows only as a NaN that is not there otherwise.
        values = zip(evaluate(_guard(outputs)), evaluate(outputs), strict=True)
        spoilt = [indexing.newly_nan(*pair) for pair in values]
        return indexing.any_fault(*evaluate(flags), *spoilt)

    return faults


def switches(fn: Callable[..., Any]) -> Callable[..., Array]:
    """A function that gives the numbers on whose signs ``fn`` switches its formula, outside loops.

    >>> switches(lambda loc, y: -abs(y - loc))(1.0, 3.0).tolist()
    [2.0]
    """

    def gaps(*args: Any) -> Array:
        found = kinks.find_gaps(rewrite(trace(fn, args)[0], special.recognise))
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, evaluate(_mend(found)))])

    return gaps


def _run(fn: Callable[..., Any], change: Pass, *args: Any) -> Any:
    outputs, tree = trace(fn, args)
    return jax.tree.unflatten(tree, map(jnp.asarray, evaluate(change(outputs))))


def _guard(outputs: Sequence[Node], in_loop: bool = False) -> list[Node]:
    outputs = rewrite(outputs, partial(_inside, partial(_guard, in_loop=True)))
    pairs = zip(outputs, indexing.find_faults(outputs, in_loop=in_loop), strict=True)
    return [
        call(indexing.poison, node, fault, dtype=node.aval.dtype) if fault else node
        for node, fault in pairs
    ]


def _mend(outputs: Sequence[Node]) -> list[Node]:
    outputs = limits.fill_special_cases(rewrite(outputs, special.recognise))
    outputs = differences.join_differences(tails.keep_digits(kinks.align_ties(outputs)))
    return rewrite(outputs, lambda node: special.swap(node) or _inside(_mend, node))


def _absorb(outputs: Sequence[Node]) -> list[Node]:
    return rewrite(outputs, lambda node: zeros.absorbing(node) or _inside(_absorb, node))


def _inside(change: Pass, node: Node) -> Node | None:
    """Apply a pass to the body of a loop, or to the branches of a conditional."""
    if node.op not in _BODIES or node.equation is None:
        return None
    name = _BODIES[node.op]
    bodies = jax.tree.map(partial(_changed, change, node), node.equation.params[name])
    equation = node.equation.replace(params=node.equation.params | {name: bodies})
    return replace(node, run=partial(bind, equation), equation=equation)


def _changed(change: Pass, node: Node, body: Any) -> Any:
    operands = node.inputs[len(node.inputs) - len(body.in_avals) :]
    levels = list(map(partial(_level_inside, node), operands, body.in_avals, strict=True))

    def run(*values: Any) -> list[Any]:
        return evaluate(change(unfold(body, list(map(leaf, values, levels, strict=True)), {})))

    return jax.make_jaxpr(run)(*body.in_avals)


def _level_inside(loop: Node, operand: Node, inner: Any) -> Level:
    """A float that a loop may carry can take in any other operand; one that it scans cannot."""
    may_be_carried = operand.is_double and operand.aval.shape == inner.shape
    return loop.level if may_be_carried and loop.op != "cond" else operand.level
