"""The model's parameters as one flat vector, on the declared scale and on the search scale."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._spec import tables
from jaxmle._spec.binding import listing, unknown_name
from jaxmle._spec.declaration import Branch, Leaf, Node, declare, open_container
from jaxmle._spec.domains import Domain
from jaxmle._spec.errors import InputError
from jaxmle._spec.modules import Setting


class Layout:
    """Names, shapes and domains of the K entries of ``theta``."""

    def __init__(self, params: Mapping[str, Any]):
        if not isinstance(params, Mapping) or not params:
            raise InputError("params must map at least one name to a starting value or a domain.")
        self._tree = declare(params)
        self.names = tuple(params)
        self.leaves = tuple(self._tree.leaves())
        if not self.leaves:
            raise InputError(f"params holds no number, array or domain to estimate: {params!r}.")
        self.start = _join([leaf.start for leaf in self.leaves])
        self.size = len(self.start)
        self.check(self.start, np.ones(self.size, bool), "The start", inside=True)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(label for leaf in self.leaves for label in leaf.labels())

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value of each entry."""
        ends = [np.broadcast_arrays(*f.domain.bounds(f.shape), f.start) for f in self.leaves]
        return _join([end[0] for end in ends]), _join([end[1] for end in ends])

    def unflatten(self, theta: Array) -> dict[str, Any]:
        """Parameters by name, from the last axis of ``theta``."""
        return self._tree.take(theta)

    def map(self, fn: Callable[[Leaf], Any]) -> dict[str, Any]:
        """``fn(leaf)`` for each parameter, by name."""
        return self._tree.map(fn)

    def flatten(self, params: Mapping[str, Any], role: str = "params") -> Array:
        """The vector for a full set of parameters, checked against their domains."""
        given, theta = self.assign(params, role)
        if not given.all():
            raise InputError(f"{role} has no value for {listing(self.named(~given))}.")
        self.check(theta, given, role, inside=False)
        return theta

    def named(self, mask: np.ndarray) -> list[str]:
        """The labels of the entries in ``mask``."""
        return [self.labels[i] for i in np.flatnonzero(mask)]

    def index(self, label: str, role: str = "label") -> int:
        """The place of one entry."""
        if not isinstance(label, str) or label not in self._places:
            raise InputError(f"{role} names {unknown_name(label, self.labels)}")
        return self._places[label]

    def assign(self, values: Any, role: str) -> tuple[np.ndarray, Array]:
        """Which entries ``values`` gives by name, label or subtree, and a vector that has them."""
        if tables.is_pandas(values) and np.ndim(values) == 1 and values.index.is_unique:
            values = dict(values)
        if not isinstance(values, Mapping):
            raise InputError(f"{role} must map names to values, not be a {type(values).__name__}.")
        pieces = [piece for key in values for piece in self._locate(key, values[key], role)]
        theta: Array = np.zeros(self.size)
        given, traced = np.zeros(self.size, bool), is_traced(pieces)
        for span, value in pieces:
            given[span] = True
            if traced:
                theta = jnp.asarray(theta).at[span].set(value)
            else:
                theta[span] = value
        theta = namespace(theta).where(given, theta, theta[self.twins])
        return given | given[self.twins], theta

    def check(self, theta: Array, given: np.ndarray, role: str, *, inside: bool) -> None:
        """Refuse ``given`` entries outside their domains or, with ``inside``, on their edges."""
        for leaf in () if is_traced(theta) else self.leaves:
            value, part = leaf.take(theta), leaf.take(given)
            if part.any() and (fault := leaf.domain.fault(value, part, inside=inside)):
                shown = value if part.all() else f"given {value[part]}"
                raise InputError(f"{role}: {leaf.path!r} must be {fault}, but is {shown}.")

    @cached_property
    def twins(self) -> np.ndarray:
        """For each entry, the place of the one that it must equal: its own, or its transpose's."""
        return self._each(lambda domain, at: domain.mirror(at), np.arange(self.size))

    def constrain(self, u: Array, held: Array, values: Array) -> Array:
        """``theta`` at search coordinates ``u``, with the ``held`` entries at ``values``."""
        theta = self._each(lambda d, *parts: d.constrain(*parts), jnp.asarray(u), held, values)
        return jnp.where(held, values, theta)

    def unconstrain(self, theta: Array, held: np.ndarray) -> Array:
        """The search coordinates of ``theta``; not finite where it is on an edge or outside."""
        with np.errstate(all="ignore"):
            return self._each(lambda domain, *parts: domain.unconstrain(*parts), theta, held)

    def free(self, theta: Array, held: np.ndarray) -> Array:
        """Which search coordinates move: one for each free dimension."""
        return self._each(lambda domain, *parts: domain.free(*parts), theta, held)

    def logarithmic(self, held: np.ndarray) -> np.ndarray:
        """Which search coordinates are logarithms or logits."""
        return self._each(lambda domain, part: domain.logarithmic(part), held)

    def project(self, directions: Array) -> Array:
        """Project the last axis onto the directions that the domains allow."""
        return self._each(lambda domain, part: domain.project(part), directions)

    def project_matrix(self, matrix: Array) -> Array:
        """Project both of the last two axes."""
        return self.project(self.project(matrix).swapaxes(-1, -2))

    def _each(self, fn: Callable[..., Array], *vectors: Array) -> Array:
        parts = [fn(leaf.domain, *map(leaf.take, vectors)) for leaf in self.leaves]
        return _join(parts, vectors[0].shape[:-1])

    @cached_property
    def _places(self) -> dict[str, int]:
        numbered = [label for leaf in self.leaves for label in leaf.labels(named=False)]
        spaced = [label.replace(",", ", ") for label in numbered]
        return {
            name: i for names in (spaced, numbered, self.labels) for i, name in enumerate(names)
        }

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        nodes, waiting = {}, [self._tree]
        while waiting:
            node = waiting.pop()
            nodes[node.path] = node
            waiting.extend(node.children.values() if isinstance(node, Branch) else ())
        return nodes

    def _locate(self, key: str, value: Any, role: str) -> Iterator[tuple[slice, Array]]:
        if key in self._nodes:
            return _fill(self._nodes[key], value, role)
        place = self.index(key, role)
        return _fill(Leaf(key, Domain(), None, (), slice(place, place + 1)), value, role)


def _fill(node: Node, value: Any, role: str) -> Iterator[tuple[slice, Array]]:
    """The stretches of the flat vector that ``value`` sets under ``node``, with their values."""
    if isinstance(node, Setting):
        node.check(value, role)
        return
    if isinstance(node, Branch):
        for key, member in open_container(value, node.path)[0].items():
            if key not in node.children:
                raise InputError(f"{role}: {node.path!r} has {unknown_name(key, node.children)}")
            yield from _fill(node.children[key], member, role)
        return
    floats = node.read(value, role)
    if floats.shape not in ((), node.shape):
        raise InputError(f"{role}: {node.path!r} has shape {node.shape}, not {floats.shape}.")
    yield node.span, floats.reshape(-1)


def _join(parts: list[Array], batch: tuple[int, ...] = ()) -> Array:
    xp = np if all(isinstance(part, np.ndarray | np.generic) for part in parts) else jnp
    return xp.concatenate([part.reshape(*batch, -1) for part in parts], axis=-1)
