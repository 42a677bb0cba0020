"""Search from several starts in one batch, and keep the distinct maxima."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxmle._estimation.climb import Summit
from jaxmle._estimation.estimate import Estimate, Status
from jaxmle._estimation.maximise import (
    across_breakpoints,
    diagnose,
    forms_no_matrix,
    is_bounded,
    search,
)
from jaxmle._estimation.plan import Plan
from jaxmle._estimation.problem import Problem, read_plan
from jaxmle._likelihood.dataset import whole_number
from jaxmle._likelihood.impossible import impossible_start
from jaxmle._likelihood.likelihood import Likelihood
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.compiling import under_transform
from jaxmle._spec.errors import InputError

_MOST_STARTS = 100_000


def best_of(problem: Problem, starts: Any) -> tuple[Estimate, Estimate]:
    """The best estimate, and all the distinct ones stacked, best first.

    ``starts`` is a list of starting values, or a count: the problem's own start and random ones.
    """
    if under_transform() or forms_no_matrix(problem):
        raise InputError(
            "starts= compares diagnosed fits, so it works neither under jit, vmap or grad nor "
            "with covariance=None. Map fit over init= instead."
        )
    plans = (
        _listed(problem, starts) if isinstance(starts, list | tuple) else _random(problem, starts)
    )
    summits = problem.spec.likelihood.program(_search_each)(problem, _stack(plans))
    estimates = [
        diagnose(problem._replace(plan=plan), jax.tree.map(lambda x, i=i: x[i], summits))
        for i, plan in enumerate(plans)
        if np.isfinite(summits.value[i])
    ]
    if not estimates:
        raise impossible_start(problem.spec, summits.theta[0], problem.data.sample)
    estimates.append(across_breakpoints(problem, max(estimates, key=_merit)))
    distinct = _distinct(sorted(estimates, key=_merit, reverse=True))
    return distinct[0], _stack(distinct)


def _search_each(likelihood: Likelihood, problem: Problem, plans: Plan) -> Summit:
    rows = len(problem.data.sample.weights)
    return jax.lax.map(
        lambda plan: search(likelihood, problem._replace(plan=plan)),
        plans,
        batch_size=len(plans.start) if rows * len(plans.start) < 2**18 else None,
    )


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _listed(problem: Problem, starts: Any) -> list[Plan]:
    layout, plan = problem.spec.layout, jax.tree.map(np.asarray, problem.plan)
    if not starts or not all(isinstance(start, Mapping) for start in starts):
        raise InputError("starts must be a count, or a list of mappings like init.")
    held, values = plan.chart.held, plan.chart.values
    fixed = dict(zip(layout.named(held), values[held], strict=True))
    return [read_plan(layout, start, fixed, plan.max_steps, base=values) for start in starts]


def _random(problem: Problem, count: Any) -> list[Plan]:
    """Scatter about a first result, on the scales of the start, the result and one observation."""
    if (count := whole_number(count, "starts")) > _MOST_STARTS:
        raise InputError(f"starts is {count:,}, but the limit is {_MOST_STARTS:,}.")
    plan = jax.tree.map(np.asarray, problem.plan)
    first = search(problem.spec.likelihood, problem)
    with np.errstate(all="ignore"):
        one_row = np.sqrt(problem.data.counts.sum() / abs(np.diag(first.curvature)))
    size = np.maximum(abs(first.u), abs(first.u - plan.start))
    one_row = np.where(np.isfinite(one_row), one_row, np.maximum(size, 1))
    scales = np.array([one_row, 3 * one_row, np.maximum(size, one_row), 10 * one_row])
    scales[:, problem.spec.layout.logarithmic(plan.chart.held)] = [[0.5], [1], [1], [1.5]]
    # A fixed seed, so that a fit is a function of its arguments.
    noise = np.random.default_rng(0).normal(size=(count - 1, len(size))) * plan.free
    centre = first.u if first.regular else plan.start
    moves: Array = noise * scales[np.arange(count - 1) % len(scales)]
    return [plan, *(plan._replace(start=centre + move) for move in moves)]


def _merit(estimate: Estimate) -> tuple[bool, float]:
    """A spike of unbounded likelihood, which every normal mixture has, is no maximum."""
    return bool(is_bounded(estimate)), estimate.loglik + 1e-6 * (
        estimate.status == Status.CONVERGED
    )


def _distinct(estimates: list[Estimate]) -> list[Estimate]:
    kept: list[Estimate] = []
    for estimate in estimates:
        if not any(_same(estimate, other) for other in kept):
            kept.append(estimate)
    return kept


def _same(one: Estimate, other: Estimate) -> bool:
    if one.status != other.status:
        return False
    if one.status in (Status.DIVERGED, Status.STALLED):
        return bool((one.findings == other.findings).all())
    # Entries with no standard error are compared through the log-likelihood alone.
    apart = abs(one.theta - other.theta) > 0.01 * np.linalg.norm(one.root, axis=1)
    level = abs(one.loglik - other.loglik) < 1e-4 + 1e-12 * abs(one.loglik)
    return bool(level and not (apart & (one.findings == 0)).any())
