"""Pad tables to a few sizes, so that programs are reused, and sum over them in chunks."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._numerics.arrays import Array

CHUNK = 4096
"""Rows handled at a time, so that intermediate values stay in the processor's cache."""

_ALIGNMENT = 64  # XLA reads a NumPy buffer in place only if it starts at a multiple of this


class Capacities:
    """Chooses padded lengths, and prefers those for which programs are already compiled."""

    def __init__(self) -> None:
        self._chosen: dict[int, int] = {}

    def __call__(self, rows: int) -> int:
        if rows not in self._chosen:
            waste = 3 if rows <= CHUNK else 1.5
            known = [size for size in self._chosen.values() if rows <= size <= waste * rows]
            self._chosen[rows] = min(known, default=_roomy(rows))
        return self._chosen[rows]


def _roomy(rows: int) -> int:
    """A round length with room for a somewhat larger table."""
    wanted = max(32, rows * (1.25 if rows < 16 * CHUNK else 1.05))
    unit = 2 ** (int(math.log2(wanted)) - 2) if wanted <= CHUNK else CHUNK
    return unit * math.ceil(wanted / unit)


def padded(column: np.ndarray, length: int, filler: Array) -> np.ndarray:
    """A copy of ``column``, lengthened with rows of ``filler``."""
    shape = (length, *column.shape[1:])
    result = np.empty(shape) if length <= CHUNK else _aligned_empty(shape)
    result[: len(column)] = column
    result[len(column) :] = filler
    return result


def _aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    buffer = np.empty(math.prod(shape) + _ALIGNMENT)
    skip = -buffer.ctypes.data % _ALIGNMENT // buffer.itemsize
    return buffer[skip : skip + math.prod(shape)].reshape(shape)


def sum_chunks(fn: Callable[[Any], Any], table: Any) -> Any:
    """The sum of ``fn`` over chunks of the rows of ``table``. Both are pytrees of arrays."""
    whole, spare = divmod(len(jax.tree.leaves(table)[0]), CHUNK)
    if whole + (spare > 0) <= 1:
        return fn(table)

    def chunk(start: Array, size: int) -> Any:
        return fn(jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), table))

    def add(i: Array, total: Any) -> Any:
        return jax.tree.map(jnp.add, total, chunk(i * CHUNK, CHUNK))

    if spare:
        total = chunk(whole * CHUNK, spare)
    else:
        total = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: chunk(0, CHUNK)))
    return jax.lax.fori_loop(0, whole, add, total)
