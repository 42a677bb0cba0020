"""Derivatives of a log-likelihood, in any coordinates that map smoothly to ``theta``."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.compiling import under_transform
from jaxmle._numerics.trust_region import Local

ToTheta = Callable[[Array], Array]


def expansion(
    likelihood: Likelihood, sample: Sample, to_theta: ToTheta
) -> Callable[[Array], Local]:
    """The function from coordinates to the log-likelihood, score and observed information."""

    def over(part: Sample, u: Array) -> Local:
        def slope(u: Array) -> tuple[Array, tuple[Array, Array]]:
            value, gradient = jax.value_and_grad(lambda u: likelihood.total(to_theta(u), part))(u)
            return gradient, (value, gradient)

        hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(u)
        return Local(value, gradient, -(hessian + hessian.T) / 2)

    return lambda u: likelihood.summed(lambda part: over(part, u), sample)


def value_and_score(
    likelihood: Likelihood, sample: Sample, to_theta: ToTheta, u: Array
) -> tuple[Array, Array]:
    """The log-likelihood and its gradient."""
    differentiate = jax.value_and_grad(lambda u, part: likelihood.total(to_theta(u), part))
    return likelihood.summed(lambda part: differentiate(u, part), sample)


def unit_scores(likelihood: Likelihood, sample: Sample, to_theta: ToTheta, u: Array) -> Array:
    """The gradient of each term, before weighting: shape (units, K)."""
    return jax.jacfwd(lambda u: likelihood.terms(to_theta(u), sample))(u)


def outer_product(likelihood: Likelihood, sample: Sample, to_theta: ToTheta, u: Array) -> Array:
    """The weighted sum over units of the outer product of the score."""

    def over(part: Sample) -> Array:
        scores = unit_scores(likelihood, part, to_theta, u)
        return (scores.T * likelihood.weights(part)) @ scores

    return likelihood.summed(over, sample)


def along(theta: Array, directions: Array) -> tuple[ToTheta, Array]:
    """Coordinates whose axes are the columns of ``directions``, and the origin, at ``theta``."""
    return lambda v: theta + directions @ v, jnp.zeros(directions.shape[1])


def soundly(likelihood: Likelihood, fn: Callable[..., Any], *args: Any) -> Any:
    """The compiled ``fn(likelihood, *args)``, with thorough derivatives if quick ones may fail."""
    if not under_transform():
        result = likelihood.program(fn)(*args)
        if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result)):
            return result
    return likelihood.thorough.program(fn)(*args)
