"""A fit under ``jit``, ``vmap`` or ``grad``, differentiated by the implicit function theorem."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from jaxmle._estimation.climb import Summit, through_chart
from jaxmle._estimation.estimate import Estimate
from jaxmle._estimation.maximise import forms_no_matrix, search, search_without_matrix, unreviewed
from jaxmle._estimation.problem import Problem
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.likelihood import Likelihood
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.lapack import without_deadlock
from jaxmle._numerics.linalg import restrict, whitener


def maximise_traced(problem: Problem) -> Estimate:
    """No review can follow a traced search, so it takes the surest derivatives from the start."""
    likelihood = problem.spec.likelihood.thorough
    return likelihood.program(_without_matrix if forms_no_matrix(problem) else _implicit)(problem)


def _implicit(likelihood: Likelihood, problem: Problem) -> Estimate:
    sample, plan = problem.data.sample, problem.plan
    to_theta = partial(plan.chart.theta, likelihood.layout)
    start = jax.lax.stop_gradient(plan.start)

    @without_deadlock  # a derivative of the fit calls it anew, outside any compiled program
    def stationarity(u: Array) -> Array:
        score = derivatives.value_and_score(likelihood, sample, to_theta, u)[1]
        return jnp.where(plan.free, -score, u - start)

    def solve(_: Callable[[Array], Array], start: Array) -> tuple[Array, Array]:
        summit = search(likelihood, problem._replace(plan=plan._replace(start=start)))
        return summit.u, jnp.array([summit.steps, summit.regular, summit.spoiled], float)

    def tangent_solve(linear: Callable[[Array], Array], change: Array) -> Array:
        curvature = restrict(jax.jacfwd(linear)(jnp.zeros_like(start)), plan.free)
        factor = without_deadlock(whitener)(curvature)
        return factor @ (factor.T @ change)

    u, (steps, regular, spoiled) = jax.lax.custom_root(
        stationarity, start, solve, tangent_solve, has_aux=True
    )
    local = derivatives.expansion(likelihood, sample, to_theta)(u)
    factor = whitener(restrict(local.curvature, plan.free)) * plan.free
    theta, root = through_chart(to_theta, u, factor)
    summit = Summit(u, theta, *local, root, steps.astype(int), regular > 0, spoiled > 0)
    return _differentiable_if(regular, unreviewed(summit, plan), problem)


def _without_matrix(likelihood: Likelihood, problem: Problem) -> Estimate:
    estimate = search_without_matrix(likelihood, jax.lax.stop_gradient(problem))
    return _differentiable_if(0.0, estimate, problem)


def _differentiable_if(regular: Array, estimate: Estimate, problem: Problem) -> Estimate:
    """Only a regular maximum has derivatives. Any other gets NaN, as a zero would pass for one."""
    inputs = sum(x.sum() for x in jax.tree.leaves(problem) if x.dtype == float)
    mark = _zero(regular, inputs)
    return estimate._replace(
        theta=estimate.theta + mark, loglik=estimate.loglik + mark, root=estimate.root + mark
    )


@jax.custom_jvp
def _zero(regular: Array, inputs: Array) -> Array:
    return jnp.zeros(())


@_zero.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _zero(*primals), tangents[1] * jnp.where(primals[0] > 0, 0, jnp.nan)
