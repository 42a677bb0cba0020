"""Let one piece of array code serve both concrete NumPy values and JAX tracers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

type Array = Any
"""A NumPy array, a JAX array or a tracer."""

EPS = float(np.finfo(np.float64).eps)


class _TracerTypes(dict[type, bool]):
    def __missing__(self, kind: type) -> bool:
        return self.setdefault(kind, issubclass(kind, jax.core.Tracer))


_TRACERS, _leaves = _TracerTypes(), jax.tree_util.tree_leaves
_PLAIN = frozenset({np.ndarray, np.float64, np.int64, np.bool_, type(None)})


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, so that its value cannot be read."""
    # Small fits ask this dozens of times, so it avoids every generic step that it can.
    if _PLAIN.issuperset(map(type, trees)):
        return False
    return any(map(_TRACERS.__getitem__, map(type, _leaves(trees))))


def namespace(*trees: Any) -> Any:
    """NumPy where the values are concrete, as it compiles nothing; otherwise jax.numpy."""
    return jnp if is_traced(*trees) else np


def while_loop[State](
    going: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    """JAX's loop for a traced state. For a concrete one, Python's, as silent about NaN."""
    if is_traced(state):
        return jax.lax.while_loop(going, body, state)
    with np.errstate(all="ignore"):
        while going(state):
            state = body(state)
    return state


def irregular_signs(size: int) -> np.ndarray:
    """A fixed direction with no symmetry, whose entries are between 0.5 and 1 in size."""
    spread = (np.arange(1, size + 1) * (np.sqrt(5) - 1) / 2) % 1
    return np.where(spread < 0.5, spread - 1, spread)
