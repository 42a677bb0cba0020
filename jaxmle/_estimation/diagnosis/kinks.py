"""Find a maximum at a kink or where the support ends, which no gradient points to."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._estimation.diagnosis.terrain import Spot
from jaxmle._estimation.plan import Chart
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics import ellipsoid
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.sound import switches

_ROUNDS = 12


def search(spot: Spot) -> Spot:
    """The best point of ever larger ellipsoids, until one holds it well inside."""
    terrain, u, widths = spot.terrain, spot.u, 30 * spot.width
    for _ in range(_ROUNDS):
        widths = np.where(terrain.logarithmic, np.minimum(widths, 3), widths)
        found = terrain.likelihood.program(shrink)(terrain.sample, terrain.chart, u, widths)
        travelled = np.linalg.norm((found - u)[spot.free] / widths[spot.free])
        u, widths = found, 10 * widths
        if travelled < 0.3:
            break
    return _inside(spot, u)


def _inside(before: Spot, u: np.ndarray) -> Spot:
    """Step back by a few bits, as two programs may round a point to either side of a wall."""
    terrain, back = before.terrain, -np.sign(np.nan_to_num(before.summit.gradient))
    for bits in (0, *2.0 ** np.arange(20)):
        summit = terrain.climb(u + bits * back * np.spacing(abs(u)), before.free, 0)
        if np.isfinite(summit.value + terrain.height(summit.u)):
            return Spot(terrain, summit, before.free)
    return before


def shrink(likelihood: Likelihood, sample: Sample, chart: Chart, u: Array, widths: Array) -> Array:
    """The best point of one ellipsoid around ``u``. It can be traced and batched."""
    to_theta = partial(chart.theta, likelihood.layout)

    def cut(point: Array, best: Array) -> tuple[Array, Array]:
        value, score = derivatives.value_and_score(likelihood, sample, to_theta, point)
        back = partial(_way_back, likelihood, sample, to_theta, point, best)
        return value, jax.lax.cond(jnp.isfinite(value), lambda: score, back)

    return ellipsoid.shrink(cut, u, widths)


def _way_back(
    likelihood: Likelihood, sample: Sample, to_theta: derivatives.ToTheta, point: Array, best: Array
) -> Array:
    """The normal of a wall between ``point`` and ``best``: the gradient of a gap that flipped."""
    find = switches(likelihood.density.as_written)

    def gaps(u: Array) -> Array:
        return likelihood.each(find, to_theta(u), sample)

    before, now = gaps(best), gaps(point)
    if not now.size:
        return jnp.zeros_like(point)
    terms = likelihood.each(likelihood.density, to_theta(point), sample)
    impossible = ~jnp.isfinite(terms.reshape(len(now), -1).sum(1, keepdims=True))
    flipped = impossible & (jnp.sign(before) != jnp.sign(now)) & jnp.isfinite(now)
    # Every row is on the same side of a wall, whereas a mere kink usually has rows on both.
    is_wall = (before >= 0).all(0) | (before <= 0).all(0)
    chosen = jnp.argmax(flipped * (1 + is_wall))
    normal = jax.jacfwd(lambda u: gaps(u).ravel()[chosen])(point)
    return jnp.where(flipped.any(), jnp.sign((before - now).ravel()[chosen]) * normal, 0)


def kinked(spot: Spot) -> np.ndarray:
    """The coordinates along which the fall from here is too sharp for the curvature."""
    return np.array([free and _is_kinked(spot, i) for i, free in enumerate(spot.free)])


def _is_kinked(spot: Spot, i: int) -> bool:
    for share in (1e-4, 1e-6):
        length = max(share * spot.width[i], 16 * np.spacing(abs(spot.u[i])))
        drops = [spot.drop(side * length * spot.axis(i)) for side in (1, -1)]
        smooth = 10 * np.nan_to_num(length * spot.bend[i]) ** 2 + 30 * spot.noise
        if sum(drops) > smooth and min(drops) > -sum(drops) / 100 and min(drops) > -1e-6 - smooth:
            return True
    return False
