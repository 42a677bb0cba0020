"""The two forms of a restriction, each of which turns the plan of a fit into a narrower one.

Null hypotheses, profiles and regions all use them. A restriction says that some quantities, which
`measure` gives, equal its ``target``.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxmle._estimation.plan import Chart, Plan, plan_from
from jaxmle._inference.function import Function
from jaxmle._likelihood.likelihood import Likelihood
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics.arrays import Array, namespace

_CANCELLED = 1e-10  # a difference this small, beside its terms, is zero


class Values(NamedTuple):
    """Entries that are held. A fit under it needs no program but the fit's own."""

    spec: Specification
    base: Plan  # of the fit that is restricted
    entries: np.ndarray
    target: np.ndarray

    def measure(self, theta: Array) -> tuple[Array, Array]:
        """The quantities (..., r), and their Jacobian (..., r, K)."""
        return theta[..., self.entries], self.entries[:, None] == np.arange(theta.shape[-1])

    def impose(self, theta: Array) -> tuple[Array, np.ndarray]:
        """``theta`` with the fixed and the restricted values in place, and which those are."""
        held, values = np.array(self.base.chart.held), np.array(self.base.chart.values)
        for places in (self.entries, self.spec.layout.twins[self.entries]):
            held[places], values[places] = True, self.target
        return namespace(theta).where(held, values, theta), held

    def plan(self, theta: Array) -> Plan:
        """The restricted search, from ``theta``."""
        return plan_from(self.spec.layout, *self.impose(theta), self.base.max_steps)


class Equations(NamedTuple):
    """Some of the results of a function, which are held by solving for as many coordinates."""

    spec: Specification
    base: Plan
    function: Function
    rows: np.ndarray
    target: np.ndarray
    se: np.ndarray  # of the entries, where it is known: it guides the choice of coordinates

    def measure(self, theta: Array) -> tuple[Array, Array]:
        """The quantities (..., r), and their Jacobian (..., r, K)."""
        value, jacobian = self.function.expand(theta)
        return value[..., self.rows], jacobian[..., self.rows, :]

    def crosses(self, root: np.ndarray, towards: np.ndarray) -> bool:
        """Whether the quantities leave a root with a slope, as a sum of squares does not."""
        move = 1e-3 * (towards - root)
        (value, jacobian), moved = self.measure(root), self.measure(root + move)[0]
        size = abs(jacobian) @ (abs(move) + 1e-9 * abs(root))
        return not (abs(moved - value - jacobian @ move) > size / 2).any()

    def plan(self, theta: np.ndarray, avoid: Array = False) -> Plan:
        """The restricted search, from near ``theta``. Its value is NaN wherever it has no root.

        It solves for the coordinates that matter most, but if it can for none in ``avoid``, and
        for none on an edge, which can move only one way.
        """
        plan, slopes, _, unit = slopes_at(self.spec, self.base, self.function, theta, self.se)
        slopes = slopes[self.rows]
        on_edge = ~np.isfinite(self.spec.layout.unconstrain(theta, plan.chart.held))
        pivots = list(independent(slopes * np.where(on_edge | avoid, 1e-30, 1))[1])
        # Where the slopes vanish there is nothing to solve for, and the value will be NaN.
        pivots += [0] * (len(self.rows) - len(pivots))
        axes = np.eye(len(theta))[:, pivots]
        weights = 1 / np.fmax(abs(slopes).max(1), np.finfo(float).tiny)
        surface = _Surface(self.spec, self.function, plan.chart, self.rows, self.target, weights)
        chart = plan.chart._replace(lift=Partial(_onto, surface, axes * unit[:, None]))
        return plan._replace(chart=chart, free=plan.free & ~axes.any(1))


Restriction = Values | Equations


def slopes_at(
    spec: Specification, base: Plan, function: Function, theta: np.ndarray, se: np.ndarray
) -> tuple[Plan, np.ndarray, np.ndarray, np.ndarray]:
    """A plan from ``theta``; the slopes of the function and of the entries; and the unit steps.

    Slopes are along each search coordinate, for a step of about one standard error.
    """
    layout, held = spec.layout, np.asarray(base.chart.held)
    plan = plan_from(layout, np.where(held, base.chart.values, theta), held, base.max_steps)
    inside, moves = spec.likelihood.program(_chart_slopes)(plan.chart, plan.start)
    logarithmic = layout.logarithmic(held)
    with np.errstate(all="ignore"):
        unit = se / abs(np.diag(moves))
        guess = np.where(logarithmic | (plan.start == 0), 1, abs(plan.start))
        unit = np.where((unit > 0) & (unit < np.where(logarithmic, 1, np.inf)), unit, guess)
        moves = moves * (unit * plan.free)
        jacobian = np.where(held, 0, function.expand(inside)[1])
        slopes = jacobian @ moves
        real = abs(slopes) > _CANCELLED * (abs(jacobian) @ abs(moves))
    return plan, np.where(real, slopes, 0), moves, unit


def independent(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that span the others, and a pivot column for each, whatever the scale of either."""
    matrix, sizes, rows, columns = matrix.astype(float), abs(matrix).astype(float), [], []
    for i in range(len(matrix)):
        row = np.where(abs(matrix[i]) > _CANCELLED * sizes[i], matrix[i], 0)
        if row.any():
            rows.append(i)
            columns.append(pivot := abs(row).argmax())
            update = np.outer(matrix[:, pivot] / row[pivot], row)
            matrix, sizes = matrix - update, sizes + abs(update)
    return np.array(rows, int), np.array(columns, int)


def _chart_slopes(likelihood: Likelihood, chart: Chart, u: Array) -> tuple[Array, Array]:
    return chart.theta(likelihood.layout, u), jax.jacfwd(chart.theta, 1)(likelihood.layout, u)


class _Surface(NamedTuple):
    spec: Specification
    function: Function
    chart: Chart
    rows: Array
    target: Array
    weights: Array

    def residual(self, u: Array) -> Array:
        theta = self.chart.theta(self.spec.layout, u)
        return self.weights * (self.function(theta)[self.rows] - self.target)


def _onto(surface: _Surface, axes: Array, u: Array) -> Array:
    """Move ``u`` along ``axes`` onto the surface, with exact first and second derivatives."""
    shift, inverse = _find_root(*jax.lax.stop_gradient((surface, axes, u)))
    u = u + axes @ shift
    # From the root, each step with a frozen Jacobian makes one more order of derivative exact.
    for _ in range(2):
        u = u - axes @ (inverse @ surface.residual(u))
    return u


class _Newton(NamedTuple):
    shift: Array
    error: Array
    inverse: Array
    step: Array
    found: Array
    tries: Array


def _find_root(surface: _Surface, axes: Array, u: Array) -> tuple[Array, Array]:
    """Damped Newton steps along ``axes``: the shift, and the inverse Jacobian there, or NaN."""
    count = axes.shape[1]
    tolerance = 1e-6 + 1e-14 * (abs(u) @ (axes > 0)) / axes.sum(0)

    def iterate(state: _Newton) -> _Newton:
        def twice(shift: Array) -> tuple[Array, Array]:
            return (surface.residual(u + axes @ shift),) * 2

        shift = state.shift + state.step
        jacobian, residual = jax.jacfwd(twice, has_aux=True)(shift)
        inverse = 1 / jacobian if count == 1 else jnp.linalg.inv(jacobian)
        step, error = -inverse @ residual, (residual**2).sum()
        # Steps may grow tenfold at a time, which keeps a flat start from leaping out of sight.
        longest = 10 * jnp.maximum(abs(shift).max(), 1)
        damped = step / jnp.maximum(abs(step).max() / longest, 1)
        found = (abs(step) < tolerance).all()
        taken = _Newton(shift, error, inverse, damped, found, state.tries + 1)
        refused = state._replace(step=state.step / 2, tries=state.tries + 1)
        better = found | ((error <= state.error) & jnp.isfinite(step).all())
        return jax.tree.map(lambda new, old: jnp.where(better, new, old), taken, refused)

    zeros = jnp.zeros(count)
    state = _Newton(zeros, jnp.array(np.inf), jnp.eye(count), zeros, jnp.array(False), jnp.array(0))
    state = jax.lax.while_loop(lambda s: ~s.found & (s.tries < 100), iterate, state)
    return jnp.where(state.found, state.shift, jnp.nan), state.inverse
