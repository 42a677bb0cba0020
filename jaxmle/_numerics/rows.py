"""Pad tables to a few sizes, so that programs are reused, and sum over them in chunks."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._numerics import device, machine
from jaxmle._numerics.arrays import Array

CHUNK = 4096
"""Long tables are padded to a multiple of this."""

_PIECE = 2**19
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
    if column.size < 2 * _PIECE:
        result[: len(column)] = column
    else:
        _copy_in_pieces(column, result[: len(column)])
    result[len(column) :] = filler
    return result


def _copy_in_pieces(source: np.ndarray, target: np.ndarray) -> None:
    """Threads share the cost of fresh pages, and a piece in any layout stays in the cache."""
    step = max(_PIECE * len(source) // source.size, 1)

    def copy(start: int) -> None:
        target[start : start + step] = source[start : start + step]

    with ThreadPoolExecutor(min(machine.cores(), 8)) as pool:
        list(pool.map(copy, range(0, len(source), step)))


def _aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    buffer = np.empty(math.prod(shape) + _ALIGNMENT)
    skip = -buffer.ctypes.data % _ALIGNMENT // buffer.itemsize
    return buffer[skip : skip + math.prod(shape)].reshape(shape)


def chunk_size(width: int = 256, results: int = 0) -> int:
    """How many rows of ``width`` numbers to take at a time, for a sum of so many ``results``.

    A chunk stays in a processor's cache, or keeps an accelerator busy.
    """
    numbers = device.profile().row_numbers
    return 2 ** int(math.log2(max(numbers / max(width, 64), results / width, 2048)))


def sum_chunks(fn: Callable[[Any], Any], table: Any, size: int | None = None) -> Any:
    """The sum of ``fn`` over chunks of the rows of ``table``. Both are pytrees of arrays."""
    size = size or chunk_size()
    whole, spare = divmod(len(jax.tree.leaves(table)[0]), size)
    if whole + (spare > 0) <= 1:
        return fn(table)

    def chunk(start: Array, count: int) -> Any:
        return fn(jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, count), table))

    def add(i: Array, total: Any) -> Any:
        return jax.tree.map(jnp.add, total, chunk(i * size, size))

    if spare:
        total = chunk(whole * size, spare)
    else:
        total = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: chunk(0, size)))
    return jax.lax.fori_loop(0, whole, add, total)
