"""Data sets like those of a fit: its rows or clusters drawn again, or new draws from its model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxmle._estimation.covariance import usable_theta
from jaxmle._estimation.estimate import Status
from jaxmle._estimation.problem import Problem, Solution
from jaxmle._likelihood.law.uniforms import read_seed, uniforms
from jaxmle._numerics.arrays import Array
from jaxmle._simulation.chunk import CLUSTERS, FREQUENCIES, Chunk, Source, table_of
from jaxmle._simulation.draws import Drawn, written_out
from jaxmle._simulation.runner import Lanes
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

_ALWAYS_REPEATED = 2**13  # up to so many observations, weighted rows are simply written out


def cases(problem: Problem, seed: Any) -> Source:
    """As many observations as the data have, drawn from them with replacement."""
    problem.spec.likelihood.require_independent_rows('The "cases" bootstrap')
    table, seed = table_of(problem.data), read_seed(seed)
    table.pop(CLUSTERS, None)
    if (counts := table.get(FREQUENCIES)) is not None:
        if (counts % 1).any() or counts.sum() > max(_ALWAYS_REPEATED, 4 * len(counts)):
            return _Recounted(table, np.asarray(seed), len(counts))
        table = written_out(table)
    rows = len(table[problem.spec.schema.response])
    return Drawn(problem.spec, {}, Partial(_draw_rows, jax.device_put(table)), seed, rows)


def clusters(problem: Problem, seed: Any) -> Source:
    """As many clusters as the data have, drawn likewise. A cluster drawn twice counts twice."""
    problem.spec.likelihood.require_independent_rows('The "cluster" bootstrap')
    if problem.data.clusters is None:
        raise InputError('kind="cluster" needs cluster=, a column name or an array.')
    table = table_of(problem.data)
    codes = table.pop(CLUSTERS)
    counts = table.get(FREQUENCIES, np.ones(len(codes)))
    draw = Partial(_draw_clusters, *jax.device_put((codes, counts, np.zeros(codes.max() + 1))))
    return Drawn(problem.spec, jax.device_put(table), draw, read_seed(seed), len(codes))


def parametric(solution: Solution, seed: Any) -> Drawn:
    """A new response for each observation, from the fitted model."""
    spec, estimate = solution.problem.spec, solution.estimate
    if not np.isfinite(estimate.theta).all() or estimate.status == Status.STALLED:
        raise InputError("This fit reached no maximum, so there is no fitted model to draw from.")
    shared = covariates_of(solution.problem)
    rows = round(float(solution.problem.data.counts.sum()))
    columns = {name: shared[name] for name in solution.problem.data.columns if name in shared}
    draw = spec.law.drawer(usable_theta(solution.problem, estimate), columns, rows)
    return Drawn(spec, jax.device_put(shared), draw, read_seed(seed), rows)


def covariates_of(problem: Problem) -> Columns:
    """All but the response, with a row for each observation."""
    table = table_of(problem.data)
    table.pop(CLUSTERS, None)
    del table[problem.spec.schema.response]
    return written_out(table) if FREQUENCIES in table else table


def _pick(key: Array, count: int) -> Array:
    return jnp.minimum(uniforms(key, count) * count, count - 1).astype(np.int32)


def _draw_rows(table: Columns, key: Array) -> Columns:
    rows = _pick(key, len(next(iter(table.values()))))
    return {name: column.at[rows].get(mode="promise_in_bounds") for name, column in table.items()}


def _draw_clusters(codes: Array, counts: Array, zeros: Array, key: Array) -> Columns:
    times = zeros.at[_pick(key, len(zeros))].add(1.0)
    return {FREQUENCIES: counts * times[codes]}


class _Recounted(NamedTuple):
    """Rows that stand for many observations each, with multinomial counts in place of their own."""

    table: Columns
    seed: np.ndarray
    rows: int

    def chunk(self, lanes: Lanes) -> Chunk:
        counts = self.table[FREQUENCIES]
        total = max(round(counts.sum()), 1)
        # NumPy's multinomial costs the same for any total, and needs no compiling.
        numbers, places = np.unique(lanes.numbers, return_inverse=True)
        generators = (np.random.default_rng([*self.seed, number]) for number in numbers)
        drawn = [rng.multinomial(total, counts / counts.sum()) for rng in generators]
        return Chunk(self.table, {FREQUENCIES: np.array(drawn, float)[places]})
