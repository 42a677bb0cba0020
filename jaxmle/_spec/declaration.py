"""Read the user's ``params`` into a tree whose leaves are domains with a place in one vector."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._numerics.arrays import Array, is_traced
from jaxmle._spec.domains import Domain, real
from jaxmle._spec.errors import InputError
from jaxmle._spec.joint_domains import Covariance
from jaxmle._spec.modules import Rule, Setting, rule_for
from jaxmle._spec.names import Names, as_names, in_order, read_labels


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array of parameters, and the stretch of the flat vector that holds it."""

    path: str
    domain: Domain
    start: Array
    shape: tuple[int, ...]
    span: slice

    def take(self, flat: Array) -> Array:
        """This parameter's entries, from the last axis of ``flat``."""
        if not self.shape and flat.ndim == 1:
            return flat[self.span.start]
        return flat[..., self.span].reshape(flat.shape[:-1] + self.shape)

    def map(self, fn: Callable[["Leaf"], Any]) -> Any:
        return fn(self)

    def leaves(self) -> Iterator["Leaf"]:
        yield self

    @cached_property
    def names(self) -> Names:
        """The labels of the last axis, if it has any."""
        return as_names(() if self.domain.labels is None else self.domain.labels)

    def read(self, value: Any, role: str) -> Array:
        """A value for this parameter as float64. Any names that it has decide its order."""
        if self.shape and not isinstance(value, np.ndarray | jax.Array | list | tuple):
            # A fit's table spells an entry in full, as beta[age].
            spellings = [self.names, tuple(self.labels()) if len(self.shape) == 1 else ()]
            square = _labelled_axes(self.domain) == 2
            value = in_order(value, spellings, f"{role} for {self.path!r}", square=square)
        return as_floats(value, self.path)

    def labels(self, *, named: bool = True) -> list[str]:
        """The label of each entry, by the domain's names or else by number."""
        axes: list[Any] = [range(length) for length in self.shape]
        if named and self.domain.labels is not None:
            count = _labelled_axes(self.domain)
            axes[-count:] = [self.domain.labels] * count
        if not axes:
            return [self.path]
        return [f"{self.path}[{','.join(map(str, at))}]" for at in itertools.product(*axes)]


@dataclass(frozen=True, eq=False)
class Branch:
    """A container of parameters. Unlike JAX, it keeps a dict in the order declared."""

    path: str
    children: dict[Any, "Node"]
    build: Callable[[list[Any]], Any]

    def take(self, flat: Array) -> Any:
        """The container, filled from the last axis of ``flat``."""
        return self.build([child.take(flat) for child in self.children.values()])

    def map(self, fn: Callable[[Leaf], Any]) -> Any:
        """The container, with ``fn(leaf)`` for each parameter."""
        return self.build([child.map(fn) for child in self.children.values()])

    def leaves(self) -> Iterator[Leaf]:
        for child in self.children.values():
            yield from child.leaves()


Node = Leaf | Setting | Branch


def declare(value: Any, path: str = "", offset: int = 0, rule: Rule | None = None) -> Node:
    """The tree for ``value``, whose entries begin at ``offset`` in the flat vector."""
    rule = rule or rule_for(value)
    if rule and not rule(value):
        return Setting(path, value)
    if is_array_like(value) or isinstance(value, Domain):
        return _leaf(value if isinstance(value, Domain) else real(init=value), path, offset)
    items, build = open_container(value, path)
    children = {}
    for key, item in items.items():
        children[key] = declare(item, child_path(path, key), offset, rule)
        offset += sum(math.prod(leaf.shape) for leaf in children[key].leaves())
    return Branch(path, children, build)


def child_path(path: str, key: Any) -> str:
    """The label of a container's member."""
    if not path:
        return str(key)
    return f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}"


def open_container(value: Any, path: str) -> tuple[dict[Any, Any], Callable[[list[Any]], Any]]:
    """One level of a pytree: its members by key, and how to put it together again."""
    if isinstance(value, Mapping):
        keys = list(value)
        return dict(value), lambda members: dict(zip(keys, members, strict=True))
    structure: Any
    members, structure = jax.tree.flatten_with_path(value, is_leaf=lambda node: node is not value)
    if jax.tree_util.treedef_is_leaf(structure) and members:
        raise InputError(f"Parameter {path!r} must be a number, an array or a domain: {value!r}.")
    names = [jax.tree_util.keystr(key, simple=True) for key, _ in members]
    keys = [int(name) if name.isdigit() else name for name in names]
    return dict(zip(keys, [member for _, member in members], strict=True)), structure.unflatten


def is_array_like(value: Any) -> bool:
    """Whether ``value`` is a number, an array, or nested lists of numbers."""
    if type(value) in (list, tuple):
        nested = all(is_array_like(item) and not getattr(item, "ndim", 0) for item in value)
        return nested and len({np.shape(item) for item in value}) == 1
    return isinstance(value, numbers.Number) or hasattr(value, "__array__")


def as_floats(value: Any, path: str) -> Array:
    """A parameter's value as finite float64 numbers."""
    if is_traced(value):
        return jnp.asarray(value, float)
    try:
        floats = np.asarray(value).astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"Parameter {path!r} must hold real numbers, not {value!r}.") from error
    if not np.isfinite(floats).all():
        raise InputError(f"Parameter {path!r} must be finite, but is {value!r}.")
    return floats


def _labelled_axes(domain: Domain) -> int:
    return 2 if isinstance(domain, Covariance) else 1


def _leaf(domain: Domain, path: str, offset: int) -> Leaf:
    labels = () if domain.labels is None else read_labels(domain.labels, repr(path))
    named = () if domain.labels is None else (len(labels),) * _labelled_axes(domain)
    blank = Leaf(path, domain, None, named, slice(0))
    start = None if domain.init is None else blank.read(domain.init, "init")
    shape = named if start is None or not start.ndim else start.shape
    if named and (shape[-len(named) :] != named or len(set(labels)) < len(labels)):
        raise InputError(
            f"Parameter {path!r} has shape {shape}, and needs one distinct label for each entry "
            f"of its last axis, not {domain.labels!r}."
        )
    if fault := domain.shape_fault(shape):
        raise InputError(f"Parameter {path!r} has shape {shape}, but must be {fault}.")
    start = domain.default(shape) if start is None else start + np.zeros(shape)
    return Leaf(path, domain, start, shape, slice(offset, offset + math.prod(shape)))
