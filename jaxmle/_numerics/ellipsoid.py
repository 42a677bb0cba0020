"""The ellipsoid method: a maximiser that needs no smoothness, only a side to discard."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmle._numerics.arrays import EPS, Array


class _State(NamedTuple):
    centre: Array
    axes: Array
    best: Array
    best_value: Array
    steps: Array
    done: Array


def shrink(
    cut: Callable[[Array, Array], tuple[Array, Array]], start: Array, widths: Array
) -> Array:
    """The best point found in and about the ellipsoid with half-axes ``widths`` around ``start``.

    ``cut(point, best)`` gives the value at ``point`` and a direction in which the maximum lies:
    a gradient, or the way back to where the value is finite. A zero width fixes a coordinate.
    """
    count = jnp.maximum((widths > 0).sum(), 2)
    across, along = count / jnp.sqrt(count**2 - 1), count / (count + 1)

    def halve(state: _State) -> _State:
        value, uphill = cut(state.centre, state.best)
        reach = (state.axes**2).sum(1)
        homeward = (state.best - state.centre) / jnp.where(reach > 0, reach, 1)
        uphill = jnp.where(widths > 0, uphill, 0)
        informed = jnp.isfinite(uphill).all() & (jnp.isfinite(value) | uphill.any())
        normal = jnp.where(informed, uphill, homeward) @ state.axes
        possible_gain = jnp.linalg.norm(normal)
        unit = normal / possible_gain
        move = state.axes @ unit
        # Later centres are nearer the top than rounded values can show, so ties go to them.
        better = jnp.isfinite(value) & (value >= state.best_value - 4 * EPS * abs(value))
        centre = state.centre + move / (count + 1)
        spent = (centre == state.centre).all() | ~jnp.isfinite(centre).all()
        return _State(
            centre,
            across * state.axes + (along - across) * jnp.outer(move, unit),
            jnp.where(better, state.centre, state.best),
            jnp.where(better, jnp.maximum(value, state.best_value), state.best_value),
            state.steps + 1,
            spent | (better & (possible_gain < 1e-15)),
        )

    state = _State(start, jnp.diag(widths), start, -jnp.inf, 0, False)
    limit = 100 * count * (count + 1)
    return jax.lax.while_loop(lambda s: ~s.done & (s.steps < limit), halve, state).best
