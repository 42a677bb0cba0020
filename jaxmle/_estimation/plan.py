"""Where a search starts and what it may move: the one mechanism for every restriction."""

from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from jaxmle._numerics.arrays import Array, namespace
from jaxmle._spec.layout import Layout

MAX_STEPS = 30_000


class Chart(NamedTuple):
    """The map from search coordinates to ``theta``."""

    held: Array
    values: Array  # read only where held
    lift: Partial | None = None
    """Applied to the coordinates first: a change of basis, or a step onto a constraint."""

    def theta(self, layout: Layout, u: Array) -> Array:
        u = u if self.lift is None else self.lift(u)
        return layout.constrain(u, self.held, self.values)


class Plan(NamedTuple):
    """All that a compiled search takes besides the data. No change here compiles anything."""

    chart: Chart
    start: Array  # in search coordinates
    free: Array  # the coordinates that move; one for each free dimension
    max_steps: Array = np.int64(MAX_STEPS)
    scaled: Array = np.True_


def plan_from(layout: Layout, theta: Array, held: np.ndarray, max_steps: int = MAX_STEPS) -> Plan:
    """Start at ``theta``, and keep its ``held`` entries.

    A coordinate that ``theta`` puts on an edge, or outside, starts from the model's own start.
    """
    xp = namespace(theta, layout.start)
    start = layout.unconstrain(theta, held)
    if xp is not np or not np.isfinite(start).all():
        spare = layout.unconstrain(layout.start, np.zeros_like(held))
        spare = xp.where(layout.logarithmic(held) == layout.logarithmic(held & False), spare, 0)
        start = xp.where(xp.isfinite(start), start, spare)
    return Plan(Chart(held, theta), start, layout.free(theta, held), np.int64(max_steps))
