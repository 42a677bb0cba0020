"""Derivatives of a log-likelihood, in any coordinates that map smoothly to ``theta``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics import rows
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.compiling import under_transform
from jaxmle._numerics.trust_region import Local

ToTheta = Callable[[Array], Array]

_MOST_HOISTED = 2**18  # rows, beyond which terms of the data alone would take too much memory


def expansion(
    likelihood: Likelihood, sample: Sample, to_theta: ToTheta, *, curved: bool = True
) -> Callable[[Array], Local]:
    """The function from coordinates to the log-likelihood, score and observed information.

    Unless ``curved``, the information is None.
    """
    if not curved:
        return lambda u: Local(*value_and_score(likelihood, sample, to_theta, u), None)

    def over(part: Sample, u: Array) -> Local:
        def slope(u: Array) -> tuple[Array, tuple[Array, Array]]:
            value, gradient = jax.value_and_grad(lambda u: likelihood.total(to_theta(u), part))(u)
            return gradient, (value, gradient)

        hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(u)
        return Local(value, gradient, -(hessian + hessian.T) / 2)

    return lambda u: likelihood.summed(lambda part: over(part, u), sample)


def rowwise_expansion(
    likelihood: Likelihood, sample: Sample, to_theta: ToTheta, *, curved: bool = True
) -> Callable[[Array], Local]:
    """`expansion`, several times faster, for a search.

    Rows are summed before ``to_theta`` is differentiated, so coordinates that undo bad
    conditioning gain no digits here. It is not meant to be differentiated further.
    """
    apart = likelihood.taken_apart(sample)
    if apart is None:
        return expansion(likelihood, sample, to_theta, curved=curved)
    size = likelihood.chunk_size(sample)
    hoist = len(sample.weights) <= _MOST_HOISTED
    table = apart.table(sample.columns, hoist=hoist), sample.weights

    def pull_back(u: Array, gradient: Array) -> Array:
        return jax.vjp(lambda u: apart.sources(to_theta(u)), u)[1](gradient)[0]

    def at(u: Array) -> Local:
        sums = partial(apart.sums, to_theta(u), curved=curved)
        value, gradient, *hessian = rows.sum_chunks(lambda part: sums(*part), table, size)
        if not curved:
            return Local(value, pull_back(u, gradient), None)
        half = jax.vmap(partial(pull_back, u), out_axes=1)(*hessian)
        change = jax.vmap(partial(jax.jvp, pull_back, (u, gradient)), out_axes=(None, 0))
        score, bend = change((jnp.eye(len(u)), half))
        return Local(value, score, -(bend + bend.T) / 2)

    return at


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
