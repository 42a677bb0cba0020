"""optax's L-BFGS, run to the limit of rounding, for problems too wide for a K × K matrix."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxmle._numerics.arrays import EPS, Array

_PATIENCE = 5


def ascend(
    objective: Callable[[Array], Array], start: Array, free: Array, max_steps: Array
) -> tuple[Array, Array]:
    """The best point reached and the number of steps. It stops when steps no longer gain."""
    import optax  # slow to import, and only this method needs it

    def loss(point: Array) -> Array:
        value = -objective(jnp.where(free, point, start))
        return jnp.where(jnp.isfinite(value), value, jnp.inf)

    # A quasi-Newton step is already scaled, so each line search tries the whole of it first.
    search = optax.scale_by_zoom_linesearch(max_linesearch_steps=60, initial_guess_strategy="one")
    solver = optax.lbfgs(linesearch=search)

    def step(carry: tuple[Array, Any, Array, Array]) -> tuple[Array, Any, Array, Array]:
        point, state, steps, idle = carry
        value, gradient = optax.value_and_grad_from_state(loss)(point, state=state)
        update, state = solver.update(
            gradient, state, point, value=value, grad=gradient, value_fn=loss
        )
        gain = value - optax.tree.get(state, "value")
        rounding = 4 * EPS * abs(value)
        idle = jnp.where(gain > rounding, 0, idle + 1)
        sound = gain >= -rounding
        point = jnp.where(sound, point + update, point)
        return point, state, steps + 1, jnp.where(sound, idle, _PATIENCE)

    carry = (start, solver.init(start), 0, 0)
    carry = jax.lax.while_loop(lambda c: (c[2] < max_steps) & (c[3] < _PATIENCE), step, carry)
    return carry[0], carry[2]
