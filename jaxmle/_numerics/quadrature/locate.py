"""Find where each density lives: its mode, its width, and the ends of its support."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle._numerics.arrays import Array, namespace
from jaxmle._numerics.quadrature.chart import Chart

LogDensity = Callable[[Array], Array]  # points (rows, m) -> log-densities (rows, m)

_FAR = 1e100
_ZOOM = np.arange(-9, 11)[None] / np.where(np.arange(-9, 11) < 0, 10, 11)
_BETWEEN = np.arange(1, 21)[None] / 21


class Bracket(NamedTuple):
    """The best point so far, its nearest much worse neighbours, and the last width before that."""

    left: Array
    best: Array
    right: Array
    previous: Array


def locate(
    log_density: LogDensity, low: Array, high: Array, hints: Array, discrete: bool, scan: int = 19
) -> Chart:
    """A chart for each density, from ``hints`` and a scan of ``2 * scan`` magnitudes."""
    xp = namespace(low, hints)
    points = _candidates(low, high, hints, scan)
    points = xp.round(points) if discrete else points
    values = _inside(log_density, low, high, points, discrete)
    if not discrete:
        low, high = _trim(log_density, low, high, points, values)
    heights = _heights(values, low, high, points, discrete)
    bracket = _bracket(points, heights, xp.maximum(low, -_FAR), xp.minimum(high, _FAR))
    return zoom(log_density, low, high, bracket, discrete)


def zoom(log_density: LogDensity, low: Array, high: Array, start: Bracket, discrete: bool) -> Chart:
    """Narrow each bracket until the peak in it is resolved."""
    xp = namespace(low, start.best)

    def unresolved(bracket: Bracket) -> Array:
        finest = 2.0 if discrete else 1e-15 * xp.abs(bracket.best) + 1e-30
        width = bracket.right - bracket.left
        return (width < 0.4 * bracket.previous) & (width > finest)

    def narrow(bracket: Bracket) -> Bracket:
        left, best, right, _ = bracket
        points = best + _ZOOM * xp.where(_ZOOM < 0, best - left, right - best)
        points = xp.round(points) if discrete else points
        values = _inside(log_density, low, high, points, discrete)
        narrower = _bracket(points, _heights(values, low, high, points, discrete), left, right)
        keep = ~unresolved(bracket)
        return Bracket(*(xp.where(keep, *pair) for pair in zip(bracket, narrower, strict=True)))

    start = start._replace(previous=xp.full_like(start.best, xp.inf))
    left, best, right, _ = _repeat(narrow, start, lambda bracket: unresolved(bracket).any(), 140)
    width = xp.maximum((right - left) / 2, 1e-15 * xp.abs(best))
    return Chart(low, high, best, width)


def peaks(
    log_density: LogDensity, chart: Chart, points: Array, discrete: bool, count: int
) -> Array:
    """Points on and beside the ``count`` highest local maxima that a scan reveals (host only)."""
    low, high = chart.low, chart.high
    points = np.sort(np.clip(np.round(points) if discrete else points, low, high), axis=1)
    heights = _heights(
        _inside(log_density, low, high, points, discrete), low, high, points, discrete
    )
    found = []
    rising = np.diff(heights, axis=1, prepend=-np.inf) > 0
    distinct = np.diff(points, axis=1, append=np.inf) > 0
    # Rounding repeats points: a peak is a last copy, reached by a rise and followed by none.
    first_copy = np.where(
        np.diff(points, axis=1, prepend=-np.inf) > 0, np.arange(rising.shape[1]), 0
    )
    risen = np.take_along_axis(rising, np.maximum.accumulate(first_copy, axis=1), axis=1)
    tops = np.where(risen & distinct & ~np.roll(rising, -1, axis=1), heights, -np.inf)
    order = np.argsort(-tops, axis=1)
    for rank in range(min(count, np.isfinite(tops).sum(axis=1).max())):
        best = np.take_along_axis(points, order[:, rank : rank + 1], axis=1)
        left = np.where(points < best, points, points[:, :1]).max(axis=1, keepdims=True)
        right = np.where(points > best, points, points[:, -1:]).min(axis=1, keepdims=True)
        peak = zoom(log_density, low, high, Bracket(left, best, right, best), discrete)
        found += [peak.center - peak.width, peak.center, peak.center + peak.width]
    return np.clip(np.concatenate([chart.center, *found], axis=1), low, high)


def _candidates(low: Array, high: Array, hints: Array, scan: int) -> Array:
    xp = namespace(low, hints)
    magnitudes = np.logspace(-12, 15, scan)[None]
    bottom, top = (xp.where(xp.isfinite(end), end, 0.0) for end in (low, high))
    middle = xp.where(xp.isfinite(high - low), bottom / 2 + top / 2, xp.clip(0.0, low, high))
    return xp.concatenate([middle, bottom + magnitudes, top - magnitudes, hints], axis=1)


def _inside(log_density: LogDensity, low: Array, high: Array, y: Array, closed: bool) -> Array:
    """The log-density, with -inf outside the support and wherever it is not a finite number."""
    xp = namespace(low, y)
    inside = (y >= low) & (y <= high) if closed else (y > low) & (y < high)
    values = log_density(xp.clip(y, low, high))
    return xp.where(inside & xp.isfinite(values), values, -xp.inf)


def _heights(values: Array, low: Array, high: Array, y: Array, discrete: bool) -> Array:
    """The log-density once the interval is stretched over the line, where it has no end poles."""
    if discrete:
        return values
    xp = namespace(values)
    squeeze = 1 / (y - low) + 1 / (high - y)
    return xp.where((y > low) & (y < high), values - xp.log(squeeze + 1e-300), -xp.inf)


def _bracket(points: Array, heights: Array, left: Array, right: Array) -> Bracket:
    xp = namespace(points, heights)
    previous = right - left
    best = xp.take_along_axis(points, xp.argmax(heights, axis=1, keepdims=True), axis=1)
    worse = heights < heights.max(axis=1, keepdims=True) - 0.5
    left = xp.where(worse & (points < best), xp.maximum(points, left), left)
    right = xp.where(worse & (points > best), xp.minimum(points, right), right)
    left, right = left.max(axis=1, keepdims=True), right.min(axis=1, keepdims=True)
    return Bracket(left, best, right, previous)


def _trim(
    log_density: LogDensity, low: Array, high: Array, points: Array, values: Array
) -> tuple[Array, Array]:
    """Move each end in to where the log-density stops being finite."""
    xp = namespace(points, values)
    alive, sides = xp.isfinite(values), np.array([-1.0, 1.0])[None, :, None]
    outward = sides * points[:, None]
    inner = xp.where(alive[:, None], outward, -xp.inf).max(axis=2, keepdims=True)
    dead = (outward > inner) & ((points > low) & (points < high))[:, None]
    outer = xp.where(dead, outward, xp.inf).min(axis=2, keepdims=True)
    cut = xp.isfinite(outer - inner)

    def narrow(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        inner, outer, last = state
        grid = xp.where(cut, inner + (outer - inner) * _BETWEEN[None], outward[..., :1])
        found = log_density((sides * grid).reshape(len(grid), -1)).reshape(grid.shape)
        inner = xp.where(xp.isfinite(found), grid, inner).max(axis=2, keepdims=True)
        outer = xp.where(grid > inner, grid, outer).min(axis=2, keepdims=True)
        at_inner = xp.where(xp.isfinite(found) & (grid == inner), found, -xp.inf)
        at_inner = at_inner.max(axis=2, keepdims=True)
        return inner, outer, xp.where(xp.isfinite(at_inner), at_inner, last)

    def abrupt(state: tuple[Array, Array, Array]) -> Array:
        """An end at which the density has already faded is only an overflow."""
        return cut & (state[2] > values.max(axis=1)[:, None, None] - 500)

    state = _repeat(narrow, (inner, outer, inner * 0 + xp.inf), lambda s: abrupt(s).any(), 16)
    ends = xp.where(abrupt(state), sides * state[1], xp.stack([low, high], axis=1))
    return ends[:, 0], ends[:, 1]


def _repeat(
    step: Callable[[Any], Any], state: Any, wanted: Callable[[Any], Array], most: int
) -> Any:
    """Apply ``step`` while it is wanted, at most ``most`` times."""
    if namespace(*state) is np:
        while most and wanted(state):
            state, most = step(state), most - 1
        return state
    return jax.lax.while_loop(
        lambda carry: (carry[0] < most) & wanted(carry[1]),
        lambda carry: (carry[0] + 1, step(carry[1])),
        (0, state),
    )[1]
