"""Remember recent results, as the studies of one analysis often share their parameters."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_KEPT = 4
_MOST_BYTES = 2**17  # of the arguments. Larger ones have results too large to keep


class Recent:
    """A function of concrete pytrees, with its last few results."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._results: dict[Any, Any] = {}

    def __call__(self, *args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        arrays = [np.asarray(leaf) for leaf in leaves]
        if sum(array.nbytes for array in arrays) > _MOST_BYTES:
            return self._fn(*args)
        key = structure, *((array.shape, array.dtype, array.tobytes()) for array in arrays)
        results = dict(self._results)  # a copy, which no other thread can change
        result = results.pop(key) if key in results else self._fn(*args)
        self._results = dict([*results.items(), (key, result)][-_KEPT:])
        return result
