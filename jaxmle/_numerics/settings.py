"""The settings of JAX that this package's own arithmetic needs, whatever the user has chosen."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import jax

_UNCHANGED = nullcontext()


def usual() -> AbstractContextManager[None]:
    """Float64, with NumPy's promotion of ranks and types. A new thread needs this afresh."""
    ranks, types = jax.numpy_rank_promotion.value, jax.numpy_dtype_promotion.value
    # Each small fit passes here, and three contexts would cost it several microseconds.
    is_usual = jax.enable_x64.value and ranks == "allow" and types == "standard"
    return _UNCHANGED if is_usual else _made_usual()


@contextmanager
def _made_usual() -> Iterator[None]:
    ranks, types = jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard")
    with jax.enable_x64(True), ranks, types:
        yield
