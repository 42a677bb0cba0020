"""A scaled trust-region ascent, for any curvature, that also checks where it stopped.

Distances are measured by the curvature itself and gains in units of the objective, so no
threshold here depends on the units of a coordinate. The objective is evaluated at one place in
the loop, which keeps the compiled program small.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmle._numerics.arrays import EPS, Array, irregular_signs
from jaxmle._numerics.linalg import restrict, whitener

_CONVERGED_GAIN = 5e-15  # a Newton step this small is 1e-7 long, in units of the curvature
_CRAWLING_GAIN = 1e-8  # below this, steps that do not shrink quadratically lead nowhere
_SMALLEST_SHIFT = 1e-13
_PROBE = 0.01
WORST_INFLATION = 1e11
"""The largest diagonal of the inverse of a unit-diagonal matrix that leaves four good digits."""


class Local(NamedTuple):
    """The objective near a point. ``curvature`` is positive definite at a maximum."""

    value: Array
    gradient: Array
    curvature: Array


class Stop(NamedTuple):
    """Where the ascent ended."""

    point: Array
    local: Local
    whitener: Array  # of the curvature, with zero columns for coordinates that are not free
    steps: Array
    regular: Array  # a well-conditioned maximum, whose quadratic model a nearby point confirms
    spoiled: Array  # some point had a finite value but no finite derivatives


class _Step(NamedTuple):
    move: Array
    gain: Array  # as the quadratic model predicts it
    shift: Array  # added to the scaled curvature: zero for a Newton step
    whitener: Array


class _State(NamedTuple):
    point: Array
    local: Local
    scale: Array
    radius: Array
    step: _Step
    steps: Array
    probing: Array
    done: Array
    regular: Array
    spoiled: Array


def ascend(
    evaluate: Callable[[Array], Local], start: Array, free: Array, max_steps: Array, scaled: Array
) -> Stop:
    """Maximise over the ``free`` coordinates, from ``start``."""
    size = len(start)
    signs = jnp.where(free, irregular_signs(size), 0)

    def iterate(state: _State) -> _State:
        probe = _PROBE * (state.step.whitener * signs).sum(1)
        point = state.point + jnp.where(state.probing, probe, state.step.move)
        value, gradient, curvature = evaluate(point)
        trial = Local(value, jnp.where(free, gradient, 0), restrict(curvature, free))
        regular = state.probing & _confirms(state, trial, signs)
        state = _judge(state._replace(regular=regular), point, trial, scaled)
        return _plan_next(state, signs, max_steps)

    vector, matrix, no = jnp.zeros(size), jnp.zeros((size, size)), jnp.array(False)
    zero = jnp.zeros(())
    local, step = Local(zero, vector, matrix), _Step(vector, zero + jnp.inf, zero, matrix)
    state = _State(start, local, vector, zero, step, jnp.array(-1), no, no, no, no)
    state = jax.lax.while_loop(lambda state: ~state.done, iterate, state)
    inflation = jnp.diag(state.local.curvature) * (state.step.whitener**2).sum(1)
    regular = state.regular & (inflation < WORST_INFLATION).all()
    point = state.point + jnp.where(regular, state.step.move, 0)
    factor = jnp.where(free[:, None] & free, state.step.whitener, 0)
    return Stop(point, state.local, factor, state.steps, regular, state.spoiled)


def _confirms(state: _State, probed: Local, signs: Array) -> Array:
    """Whether the value and the gradient at the probe are what the quadratic model foretold."""
    here = state.local
    change = (state.step.whitener * (probed.gradient - here.gradient)[:, None]).sum(0)
    fall = _PROBE**2 * (signs**2).sum() / 2
    value_error = abs(here.value - probed.value - fall)
    return (abs(change / _PROBE + signs) < 0.15).all() & (
        value_error <= fall / 2 + 1e-13 * abs(here.value)
    )


def _judge(state: _State, point: Array, trial: Local, scaled: Array) -> _State:
    """Take or refuse the trial point, and resize the region."""
    first = state.steps < 0
    usable = jnp.isfinite(trial.value + (trial.curvature + trial.gradient).sum())
    ratio = jnp.where(usable, _gain_ratio(state, trial), -1)
    taken = first | (~state.probing & (ratio > 1e-4))
    point, local = jax.tree.map(
        lambda new, old: jnp.where(taken, new, old), (point, trial), (state.point, state.local)
    )
    scale = jnp.where(taken, _rescale(state.scale, local, scaled), state.scale)
    length = _norm(state.step.move * state.scale)
    radius = jnp.where(ratio > 0.75, jnp.maximum(state.radius, 3 * length), state.radius)
    radius = jnp.where((ratio > 0.25) | state.probing, radius, length / 4)
    radius = jnp.where(first, jnp.where(scaled, 1 + 3 * _norm(local.gradient / scale), 1), radius)
    return state._replace(
        point=point,
        local=local,
        scale=scale,
        radius=radius,
        steps=state.steps + ~state.probing,
        done=state.probing | (first & ~usable),
        spoiled=state.spoiled | (jnp.isfinite(trial.value) & ~usable),
    )


def _gain_ratio(state: _State, trial: Local) -> Array:
    """The actual gain over the predicted one."""
    here, step = state.local, state.step
    gain = trial.value - here.value
    # Near the top, rounding swamps a difference of values long before it swamps the gradients.
    by_gradients = ((here.gradient + trial.gradient) * step.move).sum() / 2
    within_rounding = abs(gain - by_gradients) < 1e-6 + 1e-12 * abs(here.value)
    ratio = jnp.where(within_rounding & (step.shift <= 2 * _SMALLEST_SHIFT), by_gradients, gain)
    ratio = ratio / step.gain
    # A leap that gains far more than its tiny promise has most likely landed on rounding noise.
    return jnp.where((ratio > 1e3) & (step.gain < 1e-4) & ~within_rounding, -1, ratio)


def _rescale(scale: Array, local: Local, scaled: Array) -> Array:
    """Follow the curvature's diagonal at once when it grows, and slowly when it shrinks."""
    diagonal = jnp.sqrt(abs(jnp.diag(local.curvature)))
    unbent = jnp.where(scale > 0, scale, jnp.where(local.gradient == 0, 1, abs(local.gradient)))
    return jnp.where(scaled, jnp.where(diagonal > 0, jnp.maximum(scale / 2, diagonal), unbent), 1)


def _plan_next(state: _State, signs: Array, max_steps: Array) -> _State:
    """Choose the next step, or the probe, or to stop."""
    step = _best_step(state.local, state.scale, state.radius, signs)
    crawling = (step.gain < _CRAWLING_GAIN) & (step.gain > state.step.gain / 100)
    at_top = (step.shift <= 2 * _SMALLEST_SHIFT) & ((step.gain < _CONVERGED_GAIN) | crawling)
    hemmed_in = (step.shift > 0) & ~(step.gain > EPS * abs(state.local.value))
    stuck = hemmed_in | (state.point + step.move == state.point).all()
    probing = (at_top | stuck) & (step.shift == 0) & (step.gain < _CRAWLING_GAIN)
    ended = at_top | stuck | (state.steps >= max_steps)
    return state._replace(step=step, probing=probing, done=state.done | (ended & ~probing))


class _Search(NamedTuple):
    shift: Array
    low: Array
    high: Array
    move: Array
    newton_whitener: Array
    found: Array
    tries: Array


def _best_step(local: Local, scale: Array, radius: Array, signs: Array) -> _Step:
    """The step of about ``radius`` that gains most, by Moré and Sorensen's search for a shift."""
    matrix, slope = local.curvature / scale / scale[:, None], local.gradient / scale
    # A slight tilt breaks the symmetry of a saddle, where the slope alone would never leave.
    tilt = jnp.where(jnp.diag(matrix) != 0, 1e-3 * radius * signs, 0)

    def refine(search: _Search) -> _Search:
        shift = search.shift
        factor = whitener(matrix + shift * jnp.eye(len(slope)))
        tilted = slope + jnp.where(shift > 1e-6, shift * tilt, 0)
        move = (factor * (factor * tilted[:, None]).sum(0)).sum(1)
        length, bend = _norm(move), _norm((factor * move[:, None]).sum(0))
        short = length <= 1.2 * radius
        low, high = jnp.where(short, search.low, shift), jnp.where(short, shift, search.high)
        floor = jnp.maximum(low, _SMALLEST_SHIFT)
        narrow = high <= 1.2 * floor
        found = short & ((length >= 0.8 * radius) | narrow)
        newton = shift + (length / bend) ** 2 * (length / radius - 1)
        guess = jnp.where((newton > low) & (newton < high), newton, jnp.sqrt(floor * high))
        guess = jnp.where(found, shift, jnp.where(narrow, high, guess))
        first = jnp.where(search.tries == 0, factor, search.newton_whitener)
        return _Search(guess, low, high, move, first, found, search.tries + 1)

    zero = jnp.zeros(())
    ceiling = 2 * (_norm(slope) / radius + abs(matrix).sum()) + _SMALLEST_SHIFT
    search = _Search(zero, zero, ceiling, slope, matrix, jnp.array(False), jnp.array(0))
    search = jax.lax.while_loop(lambda s: ~s.found & (s.tries < 40), refine, search)
    move = search.move
    gain = (move * (slope - (matrix * move).sum(1) / 2)).sum()
    return _Step(move / scale, gain, search.shift, search.newton_whitener / scale[:, None])


def _norm(vector: Array) -> Array:
    return jnp.sqrt((vector**2).sum())
