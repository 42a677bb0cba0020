"""The expectations behind both corrections of bias.

Firth's adjustment to the score is ``A = Σ E[s · tr(I⁻¹ (s sᵀ + H))] / 2`` over rows, where ``s``
and ``H`` are a row's score and Hessian, and the first-order bias is ``-I⁻¹ A``. Along axes that
whiten ``I``, the trace is a sum of K second derivatives, so no K³ array of cumulants is needed.
Every domain is flat on the declared scale, so straight axes also serve for the constrained ones.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxmle._estimation.maximise import covariates
from jaxmle._estimation.plan import Chart
from jaxmle._estimation.problem import Problem
from jaxmle._likelihood.density import Density
from jaxmle._likelihood.likelihood import Likelihood
from jaxmle._numerics.arrays import Array, namespace
from jaxmle._numerics.compiling import under_transform
from jaxmle._numerics.linalg import restrict
from jaxmle._numerics.whitening import whiteners
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

QUADRATURE_TOLERANCE = 1e-6
"""The largest relative error at which a traced expectation is used."""

_IDENTITY_TOLERANCE = 1e-4


class Adjustment(NamedTuple):
    """What is expected at one point. ``shift`` is NaN where the theory does not hold."""

    axes: Array  # ``axes @ axes.T`` is the inverse expected information
    shift: Array  # ``axes.T @ A``, so that the bias is ``-axes @ shift``
    information: Array  # in the coordinates of the basis that was given
    factor: Array  # ``axes`` is ``basis @ factor``


def adjustment(problem: Problem, theta: Array, basis: Array) -> Adjustment:
    """The adjustment within the span of ``basis``, whose columns are zero where not free.

    Outside a transform, a failure is an InputError that says why.
    """
    likelihood, law = problem.spec.likelihood, problem.spec.law
    sample, traced = covariates(likelihood, problem.data.sample), under_transform()
    if traced:
        information, error = law.traced_information(theta, *sample, axes=basis)
    else:
        information = law.information(theta, *sample, axes=basis)
    axes, factor, usable = likelihood.program(_whiten)(information, basis)
    if not (traced or usable):
        raise InputError("The expected information is singular.")
    count = basis.any(0).sum()
    integrand = Partial(_Integrand(likelihood.density.thorough), axes, count / sample.weights.sum())
    if traced:
        (shift, trace), other_error = law.traced_expect(integrand, theta, *sample)
        usable &= jnp.maximum(error, other_error) < QUADRATURE_TOLERANCE
    else:
        shift, trace = law.expect(integrand, theta, *sample)
    # Minus the expected Hessian is the variance of the score, in a regular model only.
    regular = abs(trace + count) <= _IDENTITY_TOLERANCE * count
    if not (traced or regular):
        raise InputError(
            "The model is not regular: the variance of its score is not minus its expected "
            "Hessian, as happens when a parameter moves a kink or an end of the support."
        )
    shift = shift * namespace(shift).where(usable & regular, 1, np.nan)
    return Adjustment(axes, shift, information, factor)


def _whiten(_: Likelihood, information: Array, basis: Array) -> tuple[Array, Array, Array]:
    factor = whiteners(restrict(information, basis.any(0)))
    usable = jnp.isfinite(factor).all()
    # Quadrature would labour over NaN, and hold up the other lanes of a batch.
    return jnp.where(usable, basis @ factor, basis), factor, usable


@dataclass(frozen=True)
class _Integrand:
    """One response's share of the whitened adjustment, and of the whitened Hessian's trace."""

    density: Density

    def __call__(self, axes: Array, offset: Array, theta: Array, row: Columns) -> Any:
        def along(axis: Array) -> tuple[Array, Array]:
            def slope(at: Array) -> Array:
                return jax.jvp(lambda theta: self.density(theta, row), (at,), (axis,))[1]

            return jax.jvp(slope, (theta,), (axis,))

        slopes, bends = jax.vmap(along, 1)(axes)
        # The score has mean zero, so the offset adds nothing. Without it, a density that is linear
        # in its parameters would leave only rounding noise, whose integral never settles.
        return slopes * ((slopes**2 + bends).sum() + offset) / 2, bends.sum()


def coordinates(likelihood: Likelihood, chart: Chart, theta: Array, spare: Array) -> Array:
    """The search coordinates of ``theta``; not all finite unless it is inside every domain."""
    return jnp.where(chart.held, spare, likelihood.layout.unconstrain(theta, chart.held))
