"""A user's function of the parameters, as a function of the flat vector with sound derivatives."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._numerics.arrays import Array
from jaxmle._numerics.compiling import Program, under_transform
from jaxmle._numerics.frozen import Trace
from jaxmle._numerics.jaxprs import Shapes
from jaxmle._numerics.modes import both_modes
from jaxmle._numerics.sound import repair
from jaxmle._spec.binding import Signature
from jaxmle._spec.errors import InputError
from jaxmle._spec.layout import Layout

_NOT_TRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


@jax.tree_util.register_static
class Function:
    """``function(theta)`` is the result as one vector. Equal code makes equal functions."""

    def __init__(self, fn: Callable[[Array], Array], shape: tuple[int, ...], code: Any):
        self.shape = shape
        self._flat = both_modes(repair(lambda theta: fn(theta).reshape(-1)))
        self._code = code
        self._expand = Program(jnp.vectorize(self._expansion, signature="(k)->(m),(m,k)"))

    def __call__(self, theta: Array) -> Array:
        return self._flat(theta)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._code == other._code

    def __hash__(self) -> int:
        return hash(self._code)

    def expand(self, theta: Array) -> tuple[Array, Array]:
        """The values (..., m) and their Jacobian (..., m, K)."""
        return self._expand(theta)

    def _expansion(self, theta: Array) -> tuple[Array, Array]:
        # Reverse mode keeps the infinite slope of one entry out of the columns of the others, and
        # forward mode keeps out that of a branch that is not taken.
        backward = jax.jacrev(self)(theta)
        return self(theta), jnp.where(jnp.isnan(backward), jax.jacfwd(self)(theta), backward)


def read_function(layout: Layout, g: Callable[..., Any], role: str) -> Function:
    """``g``, which takes parameters by name, frozen as it is now.

    It is traced at each call, since a variable that it reads may have changed. Compiled programs
    are shared by whatever traces to the same code, such as a lambda that is written in a loop.
    """
    signature = Signature(g, role=role)

    def of_theta(theta: Array) -> Array:
        return _as_array(signature.call(layout.unflatten(theta)), role)

    example = jax.ShapeDtypeStruct((layout.size,), float)
    try:
        if under_transform():
            return Function(of_theta, jax.eval_shape(of_theta, example).shape, object())
        trace = Trace(of_theta, Shapes.of((example,)))
    except _NOT_TRACEABLE as error:
        raise InputError(
            f"{role} must be written with jax.numpy, as its derivatives are needed. Use jnp in "
            "place of np and math, and jnp.where in place of if."
        ) from error
    return _first_equal(Function(trace, jax.eval_shape(trace, example).shape, trace.digest))


@lru_cache(maxsize=64)
def _first_equal(function: Function) -> Function:
    return function


def _as_array(result: Any, role: str) -> Array:
    """A list or tuple is stacked if its members have one shape, and is otherwise strung out."""
    if isinstance(result, Mapping | str | None):
        raise InputError(f"{role} must return a number or an array, not {type(result).__name__}.")
    if isinstance(result, list | tuple) and result:
        parts = [_as_array(part, role) for part in result]
        alike = len({part.shape for part in parts}) == 1
        return jnp.stack(parts) if alike else jnp.concatenate([part.ravel() for part in parts])
    array = jnp.asarray(result)
    if array.dtype == bool:
        raise InputError(f"{role} returns True or False. In place of a == b, write a - b.")
    if not array.size or np.dtype(array.dtype).kind == "c":
        raise InputError(f"{role} must return at least one real number.")
    return array.astype(float)
