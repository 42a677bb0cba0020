"""A simulation study: draws from one model, fitted by the same or by another."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle._estimation.plan import Plan
from jaxmle._estimation.problem import Solution
from jaxmle._inference.hypothesis import allowed_moves
from jaxmle._likelihood import evaluation
from jaxmle._likelihood.dataset import read_covariates
from jaxmle._likelihood.specification import Specification
from jaxmle._simulation import draws
from jaxmle._simulation.chunk import EXTRAS, SAMPLING, Chunk
from jaxmle._simulation.draws import Design, Drawn
from jaxmle._simulation.estimators import Estimator, read_estimators
from jaxmle._simulation.outcomes import Replicates
from jaxmle._simulation.refit import Recipe, fit_all, read_fit_options, read_recipe
from jaxmle._simulation.runner import Lanes, Runner, require_room
from jaxmle._spec.schema import Columns

IN_PARTS = "Ask for fewer, or run them in parts such as reps=range(0, 100_000)."
_BOUND_ROWS = 4000  # of random covariates, over which the information is averaged


class Study(NamedTuple):
    """What is drawn, and how it is fitted."""

    source: Drawn
    recipe: Recipe
    truth: np.ndarray  # of the fitted model's entries; NaN where it is unknown
    has_sampling_weights: bool
    design: Design


def read_study(
    spec: Specification,
    params: Mapping[str, Any],
    design: Design,
    seed: Any,
    fit_options: Any,
    target: Specification | None,
    truth: Mapping[str, Any] | None,
) -> Study:
    """Check a study. Its fits start from the truth, where that is known."""
    theta, options = spec.layout.flatten(params), read_fit_options(fit_options, "fit_options")
    if options["freq_weights"] is not None:
        design, options = draws.without_frequencies(spec, target or spec, design, options)
    source = draws.from_model(spec, theta, design, seed, target=target, options=options)
    known = theta if target is None else np.full(target.layout.size, np.nan)
    layout = (target or spec).layout
    if truth is not None:
        given, values = layout.assign(truth, "truth")
        layout.check(values, given, "truth", inside=False)
        known = np.where(given, values, known)
    near = theta if target is None or target is spec else None
    extras = {name: np.asarray(v) for name, v in source.shared.items() if name in EXTRAS}
    recipe = read_recipe(target or spec, extras, options, near)
    # Only a model's own draws by inversion are sure to lie in its support.
    if recipe.spec is not spec or spec.draws_columns:
        recipe = recipe._replace(unvetted=recipe.spec.admission.has_limits)
    return Study(source, recipe, known, SAMPLING in extras, design._replace(n=source.rows))


def run_study(study: Study, numbers: range, estimators: Any, runner: Runner) -> tuple[Any, ...]:
    """The `Replicates`, their standard errors and statuses, and the estimators' results."""
    spec, estimators = study.recipe.spec, read_estimators(estimators)
    # A summary works on several arrays as large as the results.
    require_room(6 * len(numbers) * spec.layout.size, f"{len(numbers):,} replicates", IN_PARTS)
    functions = [Estimator.of(spec, name, fn) for name, fn in estimators.items()]

    def keep(solution: Solution, lanes: Lanes, chunk: Chunk) -> tuple[Any, ...]:
        others = [lanes.map(spec.likelihood, fn, chunk.shared, chunk.own) for fn in functions]
        return Replicates.of(solution), solution.se, solution.estimate.status, others

    *results, others = fit_all(study.recipe, study.source, numbers, runner, keep)
    return *results, dict(zip(estimators, others, strict=True))


def bound_rows(spec: Specification, design: Design) -> tuple[Columns, int]:
    """The covariates that the information of one sample is taken over, and their number of rows."""
    if not design.is_random:
        columns, rows = read_covariates(spec, *design)
        return jax.tree.map(np.array, columns), rows
    keys = jax.random.split(jax.random.key(0), max(_BOUND_ROWS // design.n, 1))
    keys = keys[:1] if spec.density.dependent else keys
    covariates = draws.Covariates.of(spec, design.data, design.n)
    stacked = jax.vmap(lambda key: read_covariates(spec, design.n, covariates(key))[0])
    columns = jax.tree.map(lambda x: np.concatenate(np.asarray(x)), stacked(keys))
    return columns, len(keys) * design.n


def cramer_rao(
    spec: Specification, theta: np.ndarray, plan: Plan, columns: Columns, rows: int, n: int
) -> np.ndarray:
    """The least covariance of an unbiased estimator, for a sample of ``n`` rows like these."""
    information = evaluation.expected_information(spec, theta, columns, rows) * n / rows
    moves = allowed_moves(spec.layout, plan.chart.held, np.flatnonzero(plan.free)).T
    if np.linalg.matrix_rank(moves) < moves.shape[1]:
        return np.full_like(information, np.nan)
    matrix = moves.T @ information @ moves
    with np.errstate(all="ignore"):
        scale = np.sqrt(np.diag(matrix))
        matrix, moves = matrix / scale / scale[:, None], moves / scale
    if not np.isfinite(matrix).all() or (matrix.size and np.linalg.cond(matrix) > 1e12):
        return np.full_like(information, np.nan)
    return moves @ np.linalg.solve(matrix, moves.T)
