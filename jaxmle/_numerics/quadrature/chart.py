"""A coordinate ``t`` in which a density on an interval is a bump of width 1 with thin tails.

The interval is stretched over the real line, by a logarithm at each finite end, and the line is
then drawn in by a sinh. Poles and power tails both come out as exponential decay, or faster.
"""

from typing import NamedTuple

import numpy as np

from jaxmle._numerics.arrays import Array, namespace

ANCHORS = 4
_LOG_SPACING = np.log(8.0)
_LOG_FARTHEST = 230.0  # 1e100 widths, where an inverse cube has yet to underflow


def nudged(y: Array, side: Array) -> Array:
    """A float just to one side of ``y``, and not a subnormal one, which XLA takes for 0."""
    xp = namespace(y)
    return y + side * xp.clip(xp.abs(y) * 1.2e-16, 1e-300, 1e300)


class Chart(NamedTuple):
    """The ends of each density's support, a point in its bulk, and the bulk's half-width."""

    low: Array
    high: Array
    center: Array
    width: Array

    def take(self, rows: Array) -> "Chart":
        return Chart(*(field[rows] for field in self))

    def ahead(self, side: Array) -> tuple[Array, Array, Array]:
        """The end on a side (+1 or -1), and the inverse distances to it and to the other end."""
        xp = namespace(side, self.center)
        below, above = 1 / (self.center - self.low), 1 / (self.high - self.center)
        pairs = (self.high, self.low), (above, below), (below, above)
        end, near, far = (xp.where(side > 0, right, left) for right, left in pairs)
        return end, near, far

    def place(self, side: Array, t: Array) -> tuple[Array, Array, Array]:
        """The points at ``t``, all on one side; log dy/dt; and the log distance to the end."""
        xp = namespace(t, self.center)
        end, near, far = self.ahead(side)
        bend = near + far
        growth = xp.exp(side * t)  # sinh, cosh and expm1 are each several times slower
        length = self.width / 2 * (growth - 1 / growth)
        slope = self.width * growth - length
        if xp is np and not bend.any():
            return self.center + side * length, np.log(slope), np.full_like(t, np.inf)
        depth = bend * length
        decay = xp.exp(-depth)
        stretch = xp.where(bend == 0, 1.0, bend / (near + far * decay))
        series = length * (1 - depth / 2 * (1 - depth / 3 * (1 - depth / 4)))
        offset = stretch * xp.where(depth < 1e-3, series, (1 - decay) * (1 / bend))
        gap = decay * stretch * (1 / near)
        # Measuring from the nearer of the center and the end keeps every digit.
        y = xp.where(gap < offset, end - side * gap, self.center + side * offset)
        log_stretch = xp.log(stretch)
        return y, 2 * log_stretch - depth + xp.log(slope), log_stretch - depth - xp.log(near)

    def point(self, t: Array) -> Array:
        """The points at ``t``."""
        return self.inside(self.place(namespace(t, self.center).where(t < 0, -1.0, 1.0), t)[0])

    def inside(self, y: Array) -> Array:
        """Points kept finite and off the ends, where a density may be infinite."""
        xp = namespace(y, self.center)
        low, high = nudged(self.low, 1.0), nudged(self.high, -1.0)
        return xp.clip(y, xp.maximum(low, -1e300), xp.minimum(high, 1e300))

    def coordinate(self, y: Array) -> Array:
        """The ``t`` of each point, within the chart's reach."""
        xp = namespace(y, self.center)
        side = xp.where(y < self.center, -1.0, 1.0)
        end, near, far = self.ahead(side)
        offset = xp.abs(y - self.center)
        closing = xp.where(
            near * offset < 0.5,
            xp.log1p(-near * offset),
            xp.log(near * xp.maximum(side * (end - y), 0.0)),
        )
        bend = near + far
        length = xp.where(bend == 0, offset, (xp.log1p(far * offset) - closing) / bend)
        return side * xp.fmin(xp.arcsinh(length / self.width), self.reach(side))

    def reach(self, side: Array) -> Array:
        """The largest ``|t|`` at which the density is asked for."""
        xp = namespace(side, self.center)
        _, near, far = self.ahead(side)
        bend = (near + far) * self.width
        depth = xp.where(near > 0, 1e7, _LOG_FARTHEST)
        return xp.minimum(xp.arcsinh(depth / bend), _LOG_FARTHEST)

    def anchors(self, side: Array) -> tuple[Array, Array]:
        """The last points before an end that floats resolve well, and the first one's log gap.

        A beta density can hold 1e-3 of its mass where ``y`` rounds to 1. Beyond the anchors, which
        close in on the end by factors of 8, functions are continued and not evaluated.
        """
        xp = namespace(side, self.center)
        end, near, _ = self.ahead(side)
        length, ulp = 1 / near, xp.abs(end) * 2.0**-52
        gap = xp.maximum(xp.sqrt(ulp * length) / 8, xp.maximum(2048 * ulp, 2.0**-500 * length))
        gap = xp.ldexp(0.5, xp.frexp(xp.minimum(gap, length / 8))[1])
        points = end - side * gap * 8.0 ** -np.arange(ANCHORS)[None]
        return xp.where(near > 0, points, self.center), xp.where(near > 0, xp.log(gap), -xp.inf)


def steps_past(log_anchor: Array, log_gap: Array) -> Array:
    """How far each point lies beyond the first anchor, in the anchors' spacing."""
    return (log_anchor - log_gap) / _LOG_SPACING


def continue_density(anchors: Array, steps: Array) -> Array:
    """A log-density beyond its anchors, as a power of the distance to the end."""
    return anchors[:, :1] + steps * (anchors[:, 2:3] - anchors[:, :1]) / 2


def continue_values(anchors: Array, steps: Array) -> Array:
    """Functions beyond their anchors: as a pole, as nearing a limit, or else as a cubic in logs."""
    xp = namespace(anchors, steps)
    a, b, c, d = (anchors[:, j : j + 1] for j in range(ANCHORS))
    steps = steps[..., None]
    ratio, decay = (
        top / xp.where(x == 0, 1.0, x) * (x != 0) for top, x in ((b, a), (c - b, b - a))
    )
    pole = (ratio > 1.5) & (xp.abs(d / c - ratio) < 0.02 * ratio)
    settles = (decay > 0) & (decay < 0.7)
    power = xp.exp(steps * xp.log(xp.where(pole, ratio, xp.where(settles, decay, 1.0))))
    # Differences that are mere rounding must not be magnified.
    second, third = (
        xp.where(xp.abs(difference) > 1e-6 * xp.abs(b - a), difference, 0.0)
        for difference in (c - 2 * b + a, d - 3 * c + 3 * b - a)
    )
    cubic = a + steps * (b - a + (steps - 1) / 2 * (second + (steps - 2) / 3 * third))
    settled = a + (b - a) * (1 - power) / xp.where(settles, 1 - decay, 1.0)
    return xp.where(pole, a * power, xp.where(settles, settled, cubic))
