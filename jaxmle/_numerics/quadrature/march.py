"""Adaptive quadrature under a trace, in constant memory.

Each density is a lane that steps outwards from its mode as an ODE solver would, shortening a
panel that is rough and lengthening the next if it is not. It goes right and then left until the
tails die away. If mass is still missing, it goes on along both sides in search of other modes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.quadrature import panel
from jaxmle._numerics.quadrature.chart import Chart
from jaxmle._numerics.quadrature.panel import NODES, Integrand, Rule

_MOST_STEPS = 1500
_PATIENCE = 80  # steps in which the tolerance doubles, so that a noisy function ends too
_FIRST = 0.8  # the length of the first panel on each side of an interval
_LEGS = 4
_MISSING = 1e-7


class Step(NamedTuple):
    """One panel of each lane. A lane that rejects its panel has no mass in it."""

    start: Array  # (lanes, 1)
    length: Array  # (lanes, 1)
    before: Array  # (lanes, 1), the mass met so far
    density: Array  # (lanes, 16)
    masses: Array  # (lanes, 16)
    values: Array  # (lanes, 16, M)


class _Lanes(NamedTuple):
    leg: Array  # even to the right, odd to the left
    front: Array
    other_front: Array
    length: Array
    mass: Array
    size: Array  # (lanes, ·), the integral of each absolute integrand
    error: Array


class March(NamedTuple):
    """Densities to integrate. Each has the mass ``wanted``, if it is proper."""

    integrand: Integrand
    chart: Chart
    discrete: bool
    wanted: Array  # (lanes, 1)
    squared: bool = False
    slack: float = 1.0  # multiplies every tolerance

    def run(self, visit: Callable[[Any, Step], Any], carry: Any, width: int) -> tuple[Any, Array]:
        """Fold ``visit`` over the panels of ``width`` functions. Also each lane's error."""
        zero = jnp.zeros_like(self.chart.center)
        front, length = zero, zero + _FIRST
        if self.discrete:
            near_end = self.chart.center - self.chart.low < NODES
            front = jnp.where(near_end, self.chart.low, self.chart.center)
            length = _run_length(self.chart.width)
        leg = jnp.where(self.wanted > panel.NEGLIGIBLE, zero, _LEGS)
        integrands = 1 + width * (2 if self.squared else 1)
        lanes = _Lanes(leg, front, front, length, zero, jnp.zeros((len(zero), integrands)), zero)

        def body(state: tuple[Array, _Lanes, Any]) -> tuple[Array, _Lanes, Any]:
            steps, lanes, carry = state
            tolerance = 4 * panel.TOLERANCE * self.slack * 2.0 ** (steps / _PATIENCE)
            lanes, step = self._advance(lanes, tolerance)
            return steps + 1, jax.lax.stop_gradient(lanes), visit(carry, step)

        _, lanes, carry = jax.lax.while_loop(
            lambda state: (state[0] < _MOST_STEPS) & (state[1].leg < _LEGS).any(),
            body,
            (jnp.zeros(()), jax.lax.stop_gradient(lanes), carry),
        )
        error = lanes.error + jnp.abs(lanes.mass - self.wanted)
        return carry, jnp.where((lanes.leg < _LEGS) | jnp.isnan(error), jnp.inf, error)[:, 0]

    def _advance(self, lanes: _Lanes, tolerance: Array) -> tuple[_Lanes, Step]:
        side = 1 - 2 * (lanes.leg % 2)
        room = side * (panel.limit(self.chart, side, self.discrete) - lanes.front)
        length = jnp.minimum(lanes.length, _run_length(room) if self.discrete else room)
        start = jnp.where(side > 0, lanes.front, lanes.front - length)
        rule = self._rule(length)
        sample = panel.sample_run if self.discrete else panel.sample_interval
        log_density, values = sample(self.integrand, self.chart, start, length, rule.nodes)
        density = jnp.exp(log_density)
        values, terms, unknown = panel.weigh(density, values, self.squared)
        part = (rule.weights[:, None] @ jnp.abs(terms))[:, 0]
        size = lanes.size + part
        rough = jnp.abs(rule.roughness @ terms).sum(axis=1)
        error = (rough / panel.yardstick(size, self.squared)).max(axis=1, keepdims=True)
        finest = NODES if self.discrete else 1e-14 * jnp.maximum(jnp.abs(start), 0.1)
        smooth = (error <= tolerance) & ~_hides_peak(log_density)
        accept = (smooth | (length <= finest)) & (lanes.leg < _LEGS)

        growth = jnp.clip(0.85 * (tolerance / (error + 1e-300)) ** (1 / 12), 0.3, 2.0)
        if self.discrete:
            growth = jnp.where(error < tolerance / 30, 2.0, 1.0)
        shrinkage = 0.5 if self.discrete else jnp.where(error > tolerance, growth, 0.5)
        masses = jnp.where(accept, rule.weights * density, 0.0)
        error += (rule.weights * unknown).sum(axis=1, keepdims=True)
        error = jnp.where(panel.runs_away(part, size).any(axis=1, keepdims=True), jnp.inf, error)
        moved = lanes._replace(
            front=lanes.front + side * length,
            length=length * growth,
            mass=lanes.mass + masses.sum(axis=1, keepdims=True),
            size=size,
            error=lanes.error + error,
        )
        edge = jnp.abs(jnp.where(side > 0, terms[:, -1], terms[:, 0])) / (size + 1e-300)
        moved = self._turn(moved, edge.max(axis=1, keepdims=True) / length, length >= room)
        stayed = lanes._replace(
            length=jnp.where(lanes.leg < _LEGS, length * shrinkage, 1.0 * NODES)
        )
        step = Step(start, length, lanes.mass, density, masses, values)
        return jax.tree.map(lambda new, old: jnp.where(accept, new, old), moved, stayed), step

    def _turn(self, lanes: _Lanes, height: Array, at_limit: Array) -> _Lanes:
        """Go over to the other side, in the lanes that have come to the end of a leg."""
        distance = jnp.abs(lanes.front - (self.chart.center if self.discrete else 0.0))
        tail = height * jnp.maximum(distance, 1)
        whole = lanes.mass > self.wanted - _MISSING * self.slack
        far = distance > (1e15 if self.discrete else 40)
        faded = tail < panel.NEGLIGIBLE * self.slack**2
        turn = at_limit | (faded & ((lanes.leg < 2) | whole | far))
        open_end = distance > panel.LAST_INTEGER / 2 if self.discrete else True
        longest = _run_length(distance) if self.discrete else jnp.maximum(distance / 2, 1.0)
        first = _run_length(self.chart.width) if self.discrete else _FIRST
        # A count whose mode is near its lower end has no left leg.
        covered = (lanes.leg == 0) & (lanes.other_front <= self.chart.low) & self.discrete
        leg = jnp.where(whole & ((lanes.leg > 0) | covered), _LEGS, lanes.leg + 1)
        return lanes._replace(
            leg=jnp.where(turn, leg, lanes.leg),
            front=jnp.where(turn, lanes.other_front, lanes.front),
            other_front=jnp.where(turn, lanes.front, lanes.other_front),
            length=jnp.where(turn, first, jnp.minimum(lanes.length, longest)),
            error=jnp.where(at_limit & open_end & (tail > 1e-9), jnp.inf, lanes.error),
        )

    def _rule(self, length: Array) -> Rule:
        rules = panel.doubling_rules()
        if not self.discrete:
            return Rule(*(field[-1:] for field in rules))
        index = jnp.clip(jnp.frexp(length[:, 0] / NODES)[1] - 1, 0, len(rules.nodes) - 1)
        return Rule(*(jnp.asarray(field)[index] for field in rules))

    def draw(self, mass: Array) -> tuple[Array, Array]:
        """The point at which the march has met ``mass`` (lanes, 1), and each lane's error."""

        def keep_if_reached(kept: Step, step: Step) -> Step:
            reached = (step.before <= mass) & (step.masses.sum(axis=1, keepdims=True) > 1e-13)
            step = step._replace(masses=kept.masses, values=kept.values)
            return jax.tree.map(lambda new, old: jnp.where(reached, new, old), step, kept)

        zero = jnp.zeros_like(mass)
        blank = Step(zero, zero + NODES, zero, jnp.zeros((len(mass), NODES)), zero, zero)
        step, error = self.run(keep_if_reached, blank, 0)
        series = (self._rule(step.length).primitive * step.density[:, None]).sum(axis=2)

        def bisect(depth: Array, low: Array) -> Array:
            probe = low + 0.5**depth
            point = jnp.floor(probe * step.length) / step.length if self.discrete else probe
            return jnp.where(_legendre(series, 2 * point - 1) <= mass - step.before, probe, low)

        offset = jax.lax.fori_loop(1, 48, bisect, zero) * step.length
        if self.discrete:
            y = jnp.clip(step.start + jnp.floor(offset), self.chart.low, self.chart.high)
            return y[:, 0], error
        return self.chart.point(step.start + offset)[:, 0], error


def _run_length(most: Array) -> Array:
    """The greatest of 16, 32, 64, ... that is at most ``most``, if any is."""
    return jnp.ldexp(0.5, jnp.frexp(jnp.maximum(most, NODES))[1])


def _hides_peak(log_density: Array) -> Array:
    """Whether a node stands so far above a neighbour that a whole mode could lie beside it."""
    left, middle, right = log_density[:, :-2], log_density[:, 1:-1], log_density[:, 2:]
    fall = middle - jnp.minimum(left, right)
    return ((middle > jnp.maximum(left, right)) & (fall > 3)).any(axis=1, keepdims=True)


def _legendre(series: Array, x: Array) -> Array:
    """Clenshaw's sum of a Legendre series in each row."""
    last, before = jnp.zeros_like(x), jnp.zeros_like(x)
    for k in range(series.shape[1] - 1, -1, -1):
        term = (2 * k + 1) / (k + 1) * x * last - (k + 1) / (k + 2) * before
        last, before = series[:, k : k + 1] + term, last
    return last
