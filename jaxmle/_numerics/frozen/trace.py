"""One call of a function as a jaxpr, which nothing done later can alter."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxmle._numerics import jaxprs
from jaxmle._numerics.frozen.digest import Digest
from jaxmle._numerics.jaxprs import Shapes

# JAX remembers the trace of a jitted helper, a loop's body or an ODE's right-hand side by the
# function's identity, whatever its globals now are. In a context of its own it remembers none.
_context = jax.make_user_context()
_serials = itertools.count()
_TRACED = "<traced>"


class Trace:
    """``fn`` for arguments of some shapes. Whatever it returns beside tracers is kept as it is."""

    def __init__(self, fn: Callable[..., Any], shapes: Shapes):
        def tracers(*args: Any) -> list[Any]:
            found: list[Any] = []
            self._form = _map(partial(_set_aside, found), fn(*args))
            return found

        with _context(next(_serials)), jax.sharding.use_abstract_mesh(shapes.mesh):
            self._closed = _with_copies(jax.make_jaxpr(tracers)(*shapes.examples()))
            self.has_own_rules = any(map(jaxprs.has_own_rule, jaxprs.nested(self._closed.eqns)))
            """Whether a derivative of this trace would run the user's Python once more."""
            self._slope = _slope(self._closed) if self.has_own_rules else None

    def __call__(self, *args: Any) -> Any:
        values = iter(jaxpr_as_fun(self._closed)(*jax.tree.leaves(args)))
        return _map(lambda leaf: next(values) if leaf is _TRACED else leaf, self._form)

    @cached_property
    def has_solver(self) -> bool:
        """Whether it iterates under a derivative rule of its own, as an ODE solver does."""
        names = (each.primitive.name for each in jaxprs.nested(self._closed.eqns))
        return self.has_own_rules and "while" in names

    @cached_property
    def digest(self) -> bytes:
        """Equal for two traces only if they compute the same, and have the same derivative."""
        digest = Digest()
        digest.add((self._closed, self._slope, self._form))
        return digest.value()


def _set_aside(found: list[Any], leaf: Any) -> Any:
    if not isinstance(leaf, jax.core.Tracer):
        return _copied(leaf)
    found.append(leaf)
    return _TRACED


def _map(fn: Callable[[Any], Any], result: Any) -> Any:
    """``jax.tree.map``, which also opens any mapping and any dataclass, such as a support."""

    def opening(leaf: Any) -> Any:
        if isinstance(leaf, Mapping):
            return {name: _map(fn, part) for name, part in leaf.items()}
        if not dataclasses.is_dataclass(leaf) or isinstance(leaf, type):
            return fn(leaf)
        twin = copy.copy(leaf)
        vars(twin).update(opening(vars(leaf)))
        return twin

    return jax.tree.map(opening, result, is_leaf=lambda part: isinstance(part, Mapping))


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _with_copies(closed: ClosedJaxpr) -> ClosedJaxpr:
    """A jaxpr holds views of the NumPy arrays that it read. This one holds copies."""
    return jaxprs.rebuilt(closed, constant=_copied)


def _slope(closed: ClosedJaxpr) -> ClosedJaxpr | None:
    """The derivative in the first argument, where a change to a rule alone would show."""
    value, examples = partial(jaxprs.total, closed), closed.in_avals
    slope = jaxprs.attempt(jax.grad(value), *examples)
    slope = slope or jaxprs.attempt(partial(jaxprs.forward, value), *examples)
    return slope and _with_copies(slope)
