"""A Jacobian from central differences, for code that JAX cannot see into."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxmle._numerics.arrays import Array

# The scale on which the function bends is unknown, so a ladder of steps is tried. It runs from a
# share of the input, or of 1 if that is larger, down to a share that leaves it seven digits.
_LONGEST, _SHORTEST, _RUNGS = 1e-3, 1e-9, 8


def jacobian_by_differences(fn: Callable[..., Any], *, has_aux: bool) -> Callable[..., Any]:
    """Like ``jax.jacfwd`` of a function from a list of arrays to a list of arrays and extras."""
    assert has_aux

    def jacobian(inputs: list[Array]) -> tuple[list[list[Array]], Any]:
        (point, unravel), (outputs, extras) = ravel_pytree(inputs), fn(inputs)

        def flat(point: Array) -> Array:
            return ravel_pytree(fn(unravel(point))[0])[0]

        matrix = jax.lax.map(lambda i: _column(flat, point, i), jnp.arange(len(point))).T
        blocks = [
            [
                block.reshape(output.shape + each.shape).astype(output.dtype)
                for block, each in zip(_split(rows, inputs, 1), inputs, strict=True)
            ]
            for rows, output in zip(_split(matrix, outputs, 0), outputs, strict=True)
        ]
        return blocks, extras

    return jacobian


def _split(matrix: Array, like: list[Array], axis: int) -> list[Array]:
    return jnp.split(matrix, np.cumsum([each.size for each in like])[:-1], axis)


def _column(fn: Callable[[Array], Array], point: Array, i: Array) -> Array:
    """For each result, the quotient that agrees best with that of the next longer step."""
    size = jnp.where(point[i] == 0, 1, abs(point[i]))
    steps = jnp.geomspace(_LONGEST * jnp.maximum(size, 1), _SHORTEST * size, _RUNGS)

    def quotient(step: Array) -> tuple[Array, Array]:
        up, down = point.at[i].add(step), point.at[i].add(-step)
        high, low, width = fn(up), fn(down), up[i] - down[i]
        return (high - low) / width, np.finfo(float).eps * (abs(high) + abs(low)) / width

    slopes, rounding = jax.lax.map(quotient, steps)
    doubt = (abs(jnp.diff(slopes, axis=0)) + rounding[1:]) / abs(slopes[1:])
    # Where every quotient is zero or NaN, the shortest step is taken.
    best = jnp.argmin(jnp.where(jnp.isnan(doubt), jnp.inf, doubt)[::-1], axis=0)
    return jnp.take_along_axis(slopes[::-1], best[None], axis=0)[0]
