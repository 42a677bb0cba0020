"""Compile programs quickly, and move their results to the host in one piece."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxmle._numerics import device, settings
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.lapack import without_deadlock
from jaxmle._numerics.latency import in_one_kernel, on_calling_thread

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()

# JAX 0.10 still has its older CPU code generator, which compiles these programs twice as fast.
_HAS_OLD_COMPILER = jax.__version_info__ < (0, 11)
_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
_OPTIONS |= {"xla_cpu_use_fusion_emitters": False} if _HAS_OLD_COMPILER else {}
_TIGHT_LOOPS: list[Callable[..., Any]] = []


def uses_old_cpu_compiler() -> bool:
    return _HAS_OLD_COMPILER and device.profile().is_cpu


def tight_loop[Function: Callable[..., Any]](fn: Function) -> Function:
    """Mark a function that loops over tiny operations, so that `Program` cuts its overheads."""
    _TIGHT_LOOPS.append(fn)
    return fn


def under_transform() -> bool:
    """Whether this call is inside ``jit``, ``vmap``, ``grad`` or the like."""
    return get_opaque_trace_state() != _NO_TRACE


class Program:
    """``jax.jit(fn)``, whose results are NumPy arrays unless it is called under a transform.

    Each array that leaves a compiled program costs microseconds, as much as a small fit's
    arithmetic, so all the small ones travel as one vector.
    """

    def __init__(self, fn: Callable[..., Any]):
        def packed(*args: Any) -> Any:
            return _pack(fn(*args))

        self._nested = jax.jit(without_deadlock(fn))
        self._packed = self._plain = _compiled(packed)
        if getattr(fn, "func", fn) in _TIGHT_LOOPS:
            self._packed = _compiled(partial(_with_low_latency, packed))
        self.on_device = _compiled(fn)
        """The same, with its results left where they are. Not for use under a transform."""

    def __call__(self, *args: Any) -> Any:
        if under_transform():
            with settings.usual():
                return self._nested(*args)
        return self.start(*args)()

    def start(self, *args: Any) -> Callable[[], Any]:
        """Set the program running on concrete values, and return what waits for its result."""
        with settings.usual():
            try:
                vector, large, unpacker = self._packed(*args)
            except jax.errors.JaxRuntimeError:  # a hint that XLA cannot follow must do no harm
                self._packed = self._plain
                vector, large, unpacker = self._plain(*args)
        return lambda: unpacker.unpack(np.asarray(vector), large)


def _compiled(fn: Callable[..., Any]) -> Any:
    return jax.jit(without_deadlock(fn), compiler_options=_OPTIONS)


def _with_low_latency(packed: Callable[..., Any], *args: Any) -> Any:
    if not device.profile().is_cpu:
        return packed(*args)
    vector, *rest = in_one_kernel(packed, *args) if _HAS_OLD_COMPILER else packed(*args)
    return on_calling_thread(vector), *rest


@jax.tree_util.register_static
class _Unpacker:
    """Knows where each leaf of a result lies. It is made once for each compilation."""

    def __init__(self, structure: Any, leaves: list[Array]):
        self._structure = structure
        self._places: list[tuple[Any, Any, Any]] = []
        offset = 0
        for leaf in leaves:
            size = math.prod(leaf.shape) if _is_small(leaf) else 0
            place = slice(offset, offset + size) if leaf.ndim else offset
            shape = leaf.shape if leaf.ndim > 1 else None
            kind = None if leaf.dtype == np.float64 else leaf.dtype.type
            self._places.append((place if _is_small(leaf) else None, shape, kind))
            offset += size

    def unpack(self, vector: np.ndarray, large: list[Array]) -> Any:
        leaves = []
        for place, shape, kind in self._places:
            if place is None:
                leaves.append(np.asarray(large.pop(0)))
                continue
            leaf = vector[place] if shape is None else vector[place].reshape(shape)
            leaves.append(leaf if kind is None else kind(leaf))
        return self._structure.unflatten(leaves)


def _is_small(leaf: Array) -> bool:
    return leaf.size <= 1024


def _pack(result: Any) -> tuple[Array, list[Array], _Unpacker]:
    leaves, structure = jax.tree.flatten(result)
    leaves = [jnp.asarray(leaf) for leaf in leaves]
    small = [leaf.astype(float).ravel() for leaf in leaves if _is_small(leaf)]
    large = [leaf for leaf in leaves if not _is_small(leaf)]
    return jnp.concatenate(small or [jnp.zeros(0)]), large, _Unpacker(structure, leaves)
