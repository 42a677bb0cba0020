"""A scaled trust-region ascent, for any curvature, that also checks where it stopped.

Distances are measured by the curvature itself and gains in units of the objective, so no
threshold here depends on the units of a coordinate. The objective is evaluated at one place in
the loop, which keeps the compiled program small. From a concrete start, the same code runs in
NumPy and compiles nothing.

A gain alone does not show that a step stayed in its basin: what one coordinate gains can pay for
another's leap off its peak. Two rules hold the ascent back, in `_leaps` and `_best_step`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxmle._numerics.arrays import EPS, Array, irregular_signs, namespace, while_loop
from jaxmle._numerics.linalg import restrict, whitener

CONVERGED_GAIN = 5e-15  # a Newton step this small is 1e-7 long, in units of the curvature
_CRAWLING_GAIN = 1e-8  # below this, steps that do not shrink quadratically lead nowhere
_SMALLEST_SHIFT = 1e-13
_PROBE = 0.01
_ACCEPTED_RATIO = 0.1  # a step that gains less of its promise has outrun the quadratic model
_LEAPING_GAIN = 0.1  # a step that promises less is under half a standard error long
# An exponential's slope is explained this well over a step that multiplies it by 45.
_UNEXPLAINED_SHARE = 1 / 3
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
    evaluate: Callable[[Array], Local],
    start: Array,
    free: Array,
    max_steps: Array,
    scaled: Array,
    probe: Callable[[Array], Local] | None = None,
    enough: float = CONVERGED_GAIN,
    *,
    exact: bool = True,
) -> Stop:
    """Maximise over the ``free`` coordinates, until a step would gain less than ``enough``.

    From a concrete start, ``probe`` may stand in for ``evaluate`` where no curvature is read.
    The curvature is minus the Hessian if ``exact``, and otherwise only stands in for it.
    """
    xp, size = namespace(start), len(start)
    signs = xp.where(free, irregular_signs(size), 0)

    def iterate(state: _State) -> _State:
        aside = _PROBE * (state.step.whitener * signs).sum(1)
        point = state.point + xp.where(state.probing, aside, state.step.move)
        value, gradient, curvature = (probe if probe and state.probing else evaluate)(point)
        trial = Local(value, xp.where(free, gradient, 0), restrict(curvature, free))
        regular = state.probing & _confirms(state, trial, signs)
        state = _judge(state._replace(regular=regular), point, trial, scaled, exact)
        return _plan_next(state, signs, max_steps, enough)

    vector, matrix, no = xp.zeros(size), xp.zeros((size, size)), xp.array(False)
    zero = xp.zeros(())
    local, step = Local(zero, vector, matrix), _Step(vector, zero + xp.inf, zero, matrix)
    state = _State(start, local, vector, zero, step, xp.array(-1), no, no, no, no)
    state = while_loop(lambda state: ~state.done, iterate, state)
    inflation = xp.diag(state.local.curvature) * (state.step.whitener**2).sum(1)
    regular = state.regular & (inflation < WORST_INFLATION).all()
    point = state.point + xp.where(regular, state.step.move, 0)
    factor = xp.where(free[:, None] & free, state.step.whitener, 0)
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


def _judge(state: _State, point: Array, trial: Local, scaled: Array, exact: bool) -> _State:
    """Take or refuse the trial point, and resize the region."""
    xp, first = namespace(point), state.steps < 0
    usable = xp.isfinite(trial.value + (trial.curvature + trial.gradient).sum())
    ratio = xp.where(usable & ~(exact & _leaps(state, trial)), _gain_ratio(state, trial), -1)
    taken = first | (~state.probing & (ratio > _ACCEPTED_RATIO))
    point, local = jax.tree.map(
        lambda new, old: xp.where(taken, new, old), (point, trial), (state.point, state.local)
    )
    scale = xp.where(taken, _rescale(state.scale, local, scaled), state.scale)
    length = _norm(state.step.move * state.scale)
    radius = xp.where(ratio > 0.75, xp.maximum(state.radius, 3 * length), state.radius)
    radius = xp.where((ratio > 0.25) | state.probing, radius, length / 4)
    radius = xp.where(first, xp.where(scaled, 1 + 3 * _norm(local.gradient / scale), 1), radius)
    return state._replace(
        point=point,
        local=local,
        scale=scale,
        radius=radius,
        steps=state.steps + ~state.probing,
        done=state.probing | (first & ~usable),
        spoiled=state.spoiled | (xp.isfinite(trial.value) & ~usable),
    )


def _leaps(state: _State, trial: Local) -> Array:
    """Whether some coordinate passed over a feature that neither end of the step shows.

    The fall in the gradient is the integral of the curvature along the step. On one smooth flank
    the trapezoid rule nearly gives it; across a peak or a valley, its error is as large as its
    terms. An error below a coordinate's scale is within the sampling noise of its score.
    """
    xp, here, move = namespace(state.point), state.local, state.step.move
    near, far = ((end.curvature * move).sum(1) / 2 for end in (here, trial))
    error = abs(here.gradient - trial.gradient - near - far)
    terms = abs(here.gradient) + abs(trial.gradient) + abs(near) + abs(far)
    noise = xp.maximum(state.scale, xp.sqrt(abs(xp.diag(trial.curvature))))
    unexplained = (error > _UNEXPLAINED_SHARE * (terms + noise)).any()
    # A step whose shift outweighs the curvature is little more than a guess along the slope.
    disappoints = (state.step.shift > 1) & (trial.value - here.value < state.step.gain / 2)
    return (state.step.gain > _LEAPING_GAIN) & (unexplained | disappoints)


def _gain_ratio(state: _State, trial: Local) -> Array:
    """The actual gain over the predicted one."""
    xp, here, step = namespace(state.point), state.local, state.step
    gain = trial.value - here.value
    # Near the top, rounding swamps a difference of values long before it swamps the gradients.
    by_gradients = ((here.gradient + trial.gradient) * step.move).sum() / 2
    within_rounding = abs(gain - by_gradients) < 1e-6 + 1e-12 * abs(here.value)
    ratio = xp.where(within_rounding & (step.shift <= 2 * _SMALLEST_SHIFT), by_gradients, gain)
    ratio = ratio / step.gain
    # A small step that gains far more than the gradients explain has landed on rounding noise.
    unexplained = (step.gain < 1e-2) & (gain > 10 * (step.gain + abs(by_gradients)))
    return xp.where(unexplained & ~within_rounding, -1, ratio)


def _rescale(scale: Array, local: Local, scaled: Array) -> Array:
    """Follow the curvature's diagonal at once when it grows, and slowly when it shrinks."""
    xp = namespace(scale)
    diagonal = xp.sqrt(abs(xp.diag(local.curvature)))
    unbent = xp.where(scale > 0, scale, xp.where(local.gradient == 0, 1, abs(local.gradient)))
    return xp.where(scaled, xp.where(diagonal > 0, xp.maximum(scale / 2, diagonal), unbent), 1)


def _plan_next(state: _State, signs: Array, max_steps: Array, enough: float) -> _State:
    """Choose the next step, or the probe, or to stop."""
    step = _best_step(state.local, state.scale, state.radius, signs)
    crawling = (step.gain < _CRAWLING_GAIN) & (step.gain > state.step.gain / 100)
    at_top = (step.shift <= 2 * _SMALLEST_SHIFT) & ((step.gain < enough) | crawling)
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
    """The step of about ``radius`` that gains most, by Moré and Sorensen's search for a shift.

    Along a negative curvature the model promises a gain without end, and would spend any radius.
    So beyond unit length, the shift is at least twice that curvature: the step is then no longer
    than Newton's would be with the sign reversed.
    """
    xp = namespace(scale)
    matrix, slope = local.curvature / scale / scale[:, None], local.gradient / scale
    # A slight tilt breaks the symmetry of a saddle, where the slope alone would never leave.
    tilt = xp.where(xp.diag(matrix) != 0, 1e-3 * radius * signs, 0)
    unit = xp.minimum(radius, 1)

    def refine(search: _Search) -> _Search:
        shift = search.shift
        factor = whitener(matrix + shift * xp.eye(len(slope)))
        tilted = slope + xp.where(shift > 1e-6, shift * tilt, 0)
        move = (factor * (factor * tilted[:, None]).sum(0)).sum(1)
        length, bend = _norm(move), _norm((factor * move[:, None]).sum(0))
        # The shifted curvature that the step meets, as a harmonic mean over its directions.
        met = (length / bend) ** 2
        mirror = 2 * (shift - met)
        short = length <= 1.2 * xp.where(shift >= mirror, radius, unit)
        low, high = xp.where(short, search.low, shift), xp.where(short, shift, search.high)
        floor = xp.maximum(low, _SMALLEST_SHIFT)
        narrow = high <= 1.2 * floor
        found = short & ((length >= 0.8 * xp.where(shift > 1.2 * mirror, radius, unit)) | narrow)
        newton = shift + met * (length / radius - 1)
        newton = xp.maximum(newton, xp.minimum(1.1 * mirror, shift + met * (length - 1)))
        guess = xp.where((newton > low) & (newton < high), newton, xp.sqrt(floor * high))
        guess = xp.where(found, shift, xp.where(narrow, high, guess))
        first = xp.where(search.tries == 0, factor, search.newton_whitener)
        return _Search(guess, low, high, move, first, found, search.tries + 1)

    zero = xp.zeros(())
    ceiling = 2 * (_norm(slope) / radius + abs(matrix).sum()) + _SMALLEST_SHIFT
    search = _Search(zero, zero, ceiling, slope, matrix, xp.array(False), xp.array(0))
    search = while_loop(lambda s: ~s.found & (s.tries < 40), refine, search)
    move = search.move
    gain = (move * (slope - (matrix * move).sum(1) / 2)).sum()
    return _Step(move / scale, gain, search.shift, search.newton_whitener / scale[:, None])


def _norm(vector: Array) -> Array:
    return namespace(vector).sqrt((vector**2).sum())
