"""An Equinox module as a parameter: which of its parts are estimated, and which are held."""

import numbers
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._numerics.arrays import Array, is_traced
from jaxmle._spec.domains import Domain
from jaxmle._spec.errors import InputError

_ARRAYS = (np.ndarray, np.generic, jax.Array)


Rule = Callable[[Any], bool]
"""Whether a part of a module holds anything to estimate."""


def rule_for(value: Any) -> Rule | None:
    """None unless ``value`` is a module.

    Its float arrays are estimated, as Equinox would train them, and so are any domains. A module
    that has no such array is a plain record, whose numbers are starts.
    """
    # Whoever has made a module has imported Equinox.
    if not isinstance(value, getattr(sys.modules.get("equinox"), "Module", ())):
        return None
    is_estimated = _is_weight if any(map(_is_weight, jax.tree.leaves(value))) else _is_number
    return lambda part: any(isinstance(x, Domain) or is_estimated(x) for x in jax.tree.leaves(part))


@dataclass(frozen=True, eq=False)
class Setting:
    """A part that is not estimated, such as an activation function. It stays as it was declared."""

    path: str
    value: Any

    def take(self, flat: Array) -> Any:
        return self.value

    def map(self, fn: Callable[..., Any]) -> Any:
        return self.value

    def leaves(self) -> Iterator[Any]:
        yield from ()

    def check(self, value: Any, role: str) -> None:
        """Refuse another setting, which would be ignored. Equinox's filters leave None."""
        ours, theirs = jax.tree.leaves(self.value), jax.tree.leaves(value)
        if theirs and not is_traced(theirs) and [*map(_mark, ours)] != [*map(_mark, theirs)]:
            raise InputError(
                f"{role}: {self.path!r} is not an array of floats, so the model holds it at "
                f"{self.value!r}, but it is given as {value!r}."
            )


def _mark(setting: Any) -> Any:
    """What tells settings apart. Each instance of a module may make its functions afresh."""
    if _is_array(setting, jax.dtypes.prng_key):
        setting = jax.random.key_data(setting)
    if isinstance(setting, (numbers.Number, str, *_ARRAYS)):
        return np.asarray(setting).tolist()
    return getattr(setting, "__name__", type(setting))


def _is_weight(leaf: Any) -> bool:
    return _is_array(leaf, jnp.inexact)


def _is_number(leaf: Any) -> bool:
    is_scalar = isinstance(leaf, numbers.Real) and not isinstance(leaf, bool)
    return is_scalar or _is_array(leaf, jnp.integer)


def _is_array(value: Any, kind: Any) -> bool:
    return isinstance(value, _ARRAYS) and jnp.issubdtype(value.dtype, kind)
