"""Restore the curvature that lies in kinks, which a Hessian between the rows does not see.

Where the density has a kink in the response, as one that holds |y − μ| does, the score jumps as the
estimate passes each row. The jumps share a sign, and add up to a fixed part of the information.
Secants of the score over a few standard errors take them in. A kink in a covariate, such as a
breakpoint, needs none of this: its jumps have mean zero.
"""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._estimation.breakpoints import gaps_at, gaps_of_rows, has_both_signs
from jaxmle._estimation.climb import chart_expansion, through_chart
from jaxmle._estimation.estimate import Estimate, Finding, Status
from jaxmle._estimation.problem import Options, Problem
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, irregular_signs
from jaxmle._numerics.compiling import under_transform
from jaxmle._numerics.linalg import restrict, whitener
from jaxmle._numerics.sound.breaks import has_breaks_in
from jaxmle._numerics.trust_region import Local
from jaxmle._spec.schema import Columns

# In standard errors. A shorter secant passes fewer rows, and a longer one blurs the smooth part.
_REACH = 1.5
_MATERIAL = 0.1  # of the information, and so a twentieth of a standard error
_ROUNDS = 3  # each takes its standard errors from the one before
# Distances from a change of formula, in standard errors: where only a kink or a cusp has any
# effect, and where a cusp's has faded.
_BESIDE, _APART = 1e-9, 1e-3
_FAR_MORE = 30
_SECANTS = 8

_known: WeakKeyDictionary[Likelihood, bool] = WeakKeyDictionary()


def restored(problem: Problem, estimate: Estimate) -> Estimate:
    """One estimate, concrete or traced, with any kinks counted in its root."""
    if not (estimate.root.shape[-1] and _may_be_kinked(problem, estimate)):
        return estimate
    program = problem.spec.likelihood.program(with_kink_curvature)
    return program(problem._replace(options=Options()), estimate)


def is_kinked(problem: Problem, estimate: Estimate, axes: Array) -> Array:
    """Whether moves along ``axes``, each of about a standard error, pass kinks or cusps."""
    if not _may_be_kinked(problem, estimate):
        return False
    return problem.spec.likelihood.program(_is_kinked)(problem.data.sample, estimate.theta, axes)


def _may_be_kinked(problem: Problem, estimate: Estimate) -> bool:
    """The checks that compile little or nothing."""
    likelihood = problem.spec.likelihood
    if not has_response_breaks(likelihood, lambda: problem.data.sample.columns):
        return False
    plain = problem._replace(options=Options())
    return under_transform() or bool(
        np.isfinite(estimate.root).all() and likelihood.program(straddles)(plain, estimate.u)
    )


def has_response_breaks(likelihood: Likelihood, columns: Callable[[], Columns]) -> bool:
    """Whether a parameter moves a change of formula through the response. The form decides."""
    if (found := _known.get(likelihood)) is None:
        density, row = likelihood.density, likelihood.example_row(columns())
        theta = jax.ShapeDtypeStruct((likelihood.layout.size,), float)

        def logpdf(theta: Array, y: Array, rest: Columns) -> Array:
            return density.as_written(theta, rest | {density.response: y})

        found = _known[likelihood] = has_breaks_in(logpdf, theta, row[density.response], row)
    return found


def straddles(likelihood: Likelihood, problem: Problem, u: Array) -> Array:
    """Whether rows lie on both sides of some change of formula, as they do not of a mere guard."""
    gaps = gaps_at(likelihood, problem.data.sample, problem.plan.chart, u)
    return jnp.array([has_both_signs(gap) for gap in gaps]).any()


def with_kink_curvature(likelihood: Likelihood, problem: Problem, estimate: Estimate) -> Estimate:
    """The estimate with a root from secants, if its Hessian misses a material part of them."""
    (_, _, data, plan), u = jax.lax.stop_gradient((problem, estimate.u))
    expand, free = chart_expansion(likelihood, data.sample, plan.chart), estimate.root.any(0)
    first = whitener(restrict(expand(u).curvature, free)) * free

    def widen(axes: Array, _: None) -> tuple[Array, Array]:
        secant, excess = _secants(expand, u, axes)
        return axes @ whitener(restrict(secant, free)) * free, excess

    axes, excess = jax.lax.scan(widen, first, length=_ROUNDS)
    missed = (excess[0] > _MATERIAL) & free & jnp.isfinite(estimate.root).all()
    missed &= _is_kinked(likelihood, data.sample, estimate.theta, estimate.root)
    root = through_chart(partial(plan.chart.theta, likelihood.layout), estimate.u, axes)[1]
    lost = missed.any() & ~jnp.isfinite(root).all()
    return estimate._replace(
        root=jnp.where(missed.any(), root, estimate.root),
        status=jnp.maximum(estimate.status, lost * int(Status.NONREGULAR)),
        findings=jnp.where(lost & missed, int(Finding.KINK), estimate.findings),
    )


def _is_kinked(likelihood: Likelihood, sample: Sample, theta: Array, axes: Array) -> Array:
    """Go to the nearest row's change of formula, and compare the derivatives on its two sides."""
    sample, theta, axes = jax.lax.stop_gradient((sample, theta, axes))
    way = axes @ irregular_signs(axes.shape[1])
    expand = derivatives.expansion(likelihood, sample, derivatives.along(theta, way[:, None])[0])

    def at(place: Array) -> Array:
        local = expand(place[None])
        return jnp.append(local.gradient, local.curvature)

    def gaps(which: int, place: Array) -> Array:
        return gaps_of_rows(likelihood, sample, theta + place * way)[which]

    count = len(gaps_of_rows(likelihood, sample, theta))
    places = jnp.array([_nearest_root(partial(gaps, i)) for i in range(count)])
    offsets = np.array([-_BESIDE, _BESIDE, _APART])
    found = jax.lax.map(at, (places[:, None] + offsets).ravel()).reshape(-1, 3, 2)
    (below, above, _), (left, right, apart) = found.T
    turn = abs(above - below) > _BESIDE * _FAR_MORE * (abs(left) + abs(right) + 1)
    spike = jnp.minimum(abs(left), abs(right)) > _FAR_MORE * (abs(apart) + 1)
    return (turn | spike).any()


def _nearest_root(gaps: Callable[[Array], Array]) -> Array:
    """The place nearest to 0 where a gap vanishes, by secants; NaN if all have one sign."""
    here = gaps(jnp.zeros(()))
    slopes = (gaps(jnp.asarray(_APART)) - here) / _APART
    row = jnp.nan_to_num(abs(here / slopes), nan=jnp.inf).argmin()

    def secant(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        place, gap, slope = state
        step = -gap / slope
        now = gaps(place + step)[row]
        return place + step, now, jnp.where(abs(step) > _BESIDE, (now - gap) / step, slope)

    place = jax.lax.fori_loop(0, _SECANTS, secant, (jnp.zeros(()), here[row], slopes[row]))[0]
    return jnp.where(has_both_signs(here), place, jnp.nan)


def _secants(expand: Callable[[Array], Local], u: Array, axes: Array) -> tuple[Array, Array]:
    """The mean curvature along each of ``axes``, and how far it is beyond the Hessians' reach.

    The axes whiten the curvature at ``u``. With no kink, the secant is the mean of the Hessian on
    the way. Simpson's rule gives that to within a third of its change, even where it jumps, as
    Huber's does.
    """

    def at(move: Array) -> tuple[Array, Array]:
        local = expand(u + _REACH * move)
        gradient = jnp.where(jnp.isfinite(local.value), local.gradient, jnp.nan)
        return gradient @ axes, move @ local.curvature @ move

    slopes, bends = jax.lax.map(at, jnp.concatenate([axes.T, -axes.T]))
    (ahead, behind), (front, back) = jnp.split(slopes, 2), jnp.split(bends, 2)
    secant, simpson = (behind - ahead) / (2 * _REACH), (front + 4 + back) / 6
    return (secant + secant.T) / 2, abs(secant.diagonal() - simpson) - abs(front - back) / 3
