"""The compiled searches: Newton's method, and the methods that lead up to it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmle._estimation.plan import Chart, Plan
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics import lbfgs, trust_region
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.compiling import tight_loop
from jaxmle._numerics.trust_region import Local

# A search that has not ended by then does better to start afresh than to go on.
STEPS_A_RUN = 1500
# Within 0.01 standard errors, two of Newton's steps do what takes other curvatures many.
_HANDOVER_GAIN = 5e-5

Curvature = Callable[[Likelihood, Sample, derivatives.ToTheta, Array], Array]
"""Stands in for the observed information, in the coordinates of its last two arguments."""


class Summit(NamedTuple):
    """Where Newton's method stopped. The derivatives are in search coordinates."""

    u: Array
    theta: Array
    value: Array
    gradient: Array
    curvature: Array
    root: Array  # as in Estimate
    steps: Array
    regular: Array  # a regular maximum beyond doubt; anything else needs a review
    spoiled: Array  # some point had a finite value but no finite derivatives


@tight_loop
def climb(likelihood: Likelihood, sample: Sample, plan: Plan) -> Summit:
    """Newton's method. It can be traced and batched."""
    to_theta = partial(plan.chart.theta, likelihood.layout)
    stop = _ascend(chart_expansion(likelihood, sample, plan.chart), plan)
    theta, root = through_chart(to_theta, stop.point, stop.whitener)
    return Summit(stop.point, theta, *stop.local, root, stop.steps, stop.regular, stop.spoiled)


def chart_expansion(
    likelihood: Likelihood, sample: Sample, chart: Chart, *, curved: bool = True
) -> Callable[[Array], Local]:
    """The function from search coordinates to the log-likelihood and its derivatives."""
    # A change of basis is there to gain digits, which takes derivatives along its own axes.
    expansion = derivatives.rowwise_expansion if chart.lift is None else derivatives.expansion
    return expansion(likelihood, sample, partial(chart.theta, likelihood.layout), curved=curved)


def through_chart(to_theta: derivatives.ToTheta, u: Array, axes: Array) -> tuple[Array, Array]:
    """A point, and directions at it (the columns of ``axes``), on the declared scale."""
    return jax.vmap(lambda axis: jax.jvp(to_theta, (u,), (axis,)), 1, (None, 1))(axes)


def approach(
    likelihood: Likelihood, curvature: Curvature | None, sample: Sample, plan: Plan
) -> tuple[Array, Array]:
    """The point that another curvature leads to, or L-BFGS with none, and the steps taken."""
    to_theta = partial(plan.chart.theta, likelihood.layout)
    if curvature is None:

        def total(u: Array) -> Array:
            return likelihood.total(to_theta(u), sample)

        return lbfgs.ascend(total, plan.start, plan.free, plan.max_steps)

    def evaluate(u: Array) -> Local:
        value, score = derivatives.value_and_score(likelihood, sample, to_theta, u)
        return Local(value, score, curvature(likelihood, sample, to_theta, u))

    stop = _ascend(evaluate, plan, enough=_HANDOVER_GAIN, exact=False)
    return stop.point, stop.steps


def _ascend(evaluate: Callable[[Array], Local], plan: Plan, **options: Any) -> trust_region.Stop:
    steps = jnp.minimum(plan.max_steps, STEPS_A_RUN)
    return trust_region.ascend(evaluate, plan.start, plan.free, steps, plan.scaled, **options)
