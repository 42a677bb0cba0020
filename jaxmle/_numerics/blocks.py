"""A long table as equal blocks of rows, so that one small program serves any number of them."""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from operator import add
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmle._numerics.compiling import Program

_AXIS = "rows"
_AHEAD = 16


def mesh_of(devices: Sequence[Any] | None) -> Mesh | None:
    """The devices in a line, along which each block is split."""
    return None if devices is None else Mesh(np.array(devices), (_AXIS,))


def place(block: Any, mesh: Mesh | None) -> Any:
    """Put a pytree of NumPy arrays on the default device, or a share of its rows on each."""
    if mesh is None:
        return jax.device_put(block)
    sharding = NamedSharding(mesh, PartitionSpec(_AXIS))
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), block
    )


class Latest:
    """The blocks of the last table that was cut, kept on their devices while that table lives.

    Tests and profiles refit one table many times, and to send it costs more than a pass over it.
    """

    def __init__(self) -> None:
        self._kept: tuple[Any, Any, Any] = (None, None, None)

    def blocks(self, table: Any, manner: Any, cut: Callable[[], list[Any]]) -> list[Any]:
        """``cut()``, unless the last call had the very same arrays and an equal ``manner``."""
        arrays = jax.tree.leaves(table)
        key, (known, _, blocks) = (manner, *map(id, arrays)), self._kept
        if key != known:
            del blocks
            self._forget()  # first, as the device may not have room for both
            blocks = cut()
            self._kept = key, [weakref.ref(array, self._forget) for array in arrays], blocks
        return blocks

    def _forget(self, *_: Any) -> None:
        self._kept = (None, None, None)


def share(values: Any, mesh: Mesh | None) -> Any:
    """Values that every block needs, moved once rather than with each block."""
    return jax.device_put(values) if mesh is None else values


def sum_shares(fn: Callable[..., Any], mesh: Mesh | None, block: Any, *shared: Any) -> Any:
    """``fn(block, *shared)`` inside a program, where ``fn`` adds over rows."""
    if mesh is None:
        return fn(block, *shared)
    return jax.shard_map(
        lambda part, shared: jax.lax.psum(fn(part, *shared), _AXIS),
        mesh=mesh,
        in_specs=(PartitionSpec(_AXIS), PartitionSpec()),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(block, shared)


def sum_blocks(program: Program, blocks: Sequence[Any], *shared: Any) -> Any:
    """The sum of ``program(block, *shared)``. A few blocks run while the host adds up."""
    running = deque(program.start(block, *shared) for block in blocks[:_AHEAD])
    total = running.popleft()()
    for i in range(_AHEAD, len(blocks) + _AHEAD - 1):
        running.extend(program.start(block, *shared) for block in blocks[i : i + 1])
        total = jax.tree.map(add, total, running.popleft()())
    return total
