"""Fit each data set of a chunk: all together first, and then the doubtful ones alone."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle._estimation import bias, breakpoints, covariance
from jaxmle._estimation.admitted import failed_where
from jaxmle._estimation.diagnosis.terrain import Terrain
from jaxmle._estimation.estimate import Estimate, Status
from jaxmle._estimation.identity import NoIdentity
from jaxmle._estimation.kink_curvature import has_response_breaks, straddles, with_kink_curvature
from jaxmle._estimation.maximise import forms_no_matrix, higher_from, maximise, search, unreviewed
from jaxmle._estimation.plan import MAX_STEPS, Plan
from jaxmle._estimation.problem import Options, Problem, Solution, read_options, read_plan
from jaxmle._estimation.spread import Meat
from jaxmle._estimation.starts import best_of
from jaxmle._likelihood.dataset import Dataset
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics.arrays import Array
from jaxmle._simulation.chunk import CLUSTERS, FREQUENCIES, SAMPLING, Chunk, Source, dataset_of
from jaxmle._simulation.runner import Lanes, Runner
from jaxmle._simulation.second_look import Terrains, across_breakpoints, settle
from jaxmle._spec.binding import unknown_name
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

FIT_OPTIONS = {
    "init": None,
    "fixed": None,
    "freq_weights": None,
    "prob_weights": None,
    "method": "newton",
    "covariance": "observed",
    "cluster": None,
    "bias": None,
    "starts": None,
    "max_steps": MAX_STEPS,
    "on_failure": "warn",
}

# A chunk waits for its slowest lane, so one that needs more steps than this is set aside. A search
# from the model's own start, which is further off, has twice as many.
_BATCH_STEPS = {"newton": 12, "fisher": 30, "bhhh": 100, "lbfgs": 200}
_BATCH_ROWS = 2**16  # a longer data set keeps a device busy by itself

# Work on single lanes is mostly Python, and threads would only fight over the interpreter.
_ALONE = threading.RLock()


class Recipe(NamedTuple):
    """How every data set is to be fitted."""

    spec: Specification
    options: Options
    plan: Plan
    spare: Plan | None = None  # for data that are impossible at the start of ``plan``
    starts: Any = None
    unvetted: bool = False  # whether the data may lie outside the support

    def problem(self, table: Columns) -> Problem:
        return Problem(self.spec, self.options, dataset_of(self.spec, table), self.plan)

    def width(self, runner: Runner, rows: int) -> int:
        """The lanes of a chunk. Expectations work on many nodes a row, so they take fewer."""
        width, options = runner.width(rows, self.spec.layout.size), self.options
        integrates = options.bias or options.method == "fisher" or options.covariance == "expected"
        return max(width // 16, 1) if integrates else width


def read_fit_options(options: Any, role: str) -> dict[str, Any]:
    """All the options of a fit, with the defaults filled in."""
    if not isinstance(options, Mapping | None):
        raise InputError(f"{role} must map options of fit to values, not be {options!r}.")
    for name in options or ():
        if name not in FIT_OPTIONS:
            raise InputError(f"{role} has {unknown_name(name, FIT_OPTIONS)}")
    return FIT_OPTIONS | dict(options or {})


def read_recipe(
    spec: Specification, extras: Columns, options: Mapping[str, Any], near: Array | None = None
) -> Recipe:
    """Check a fit's ``options``, given any weights and clusters. The maxima lie ``near``."""
    weights = extras.get(FREQUENCIES, np.ones(1))
    like = Dataset(Sample({}, weights), len(weights), None, extras.get(CLUSTERS))
    like = replace(like, frequencies=weights) if SAMPLING in extras else like
    chosen = read_options(spec, like, options["method"], options["covariance"], options["bias"])
    given = options["init"], options["fixed"], options["max_steps"]
    usual = read_plan(spec.layout, *given)
    problem = Problem(spec, chosen, like, usual)
    covariance.check_kind(problem)
    bias.check(problem)
    if near is None:
        return Recipe(spec, chosen, usual, None, options["starts"])
    return Recipe(spec, chosen, read_plan(spec.layout, *given, near), usual, options["starts"])


def recipe_like(solution: Solution, **changes: Any) -> Recipe:
    """The recipe for data like those of a fit, with some of its `Options` changed."""
    spec, options, _, plan = solution.problem
    near = plan._replace(start=solution.estimate.u)
    if solution.estimate.status not in (Status.CONVERGED, Status.UNVERIFIED):
        near = plan  # no search should start on an edge or a kink
    return Recipe(spec, replace(options, **changes), *jax.device_get((near, plan)))


def fit_all(
    recipe: Recipe,
    source: Source,
    numbers: range,
    runner: Runner,
    keep: Callable[[Solution, Lanes, Chunk], Any],
    most_lanes: int = sys.maxsize,
) -> Any:
    """What ``keep`` takes from the fits of each chunk, for all of ``numbers``."""

    def work(lanes: Lanes) -> Any:
        chunk = source.chunk(lanes)
        return keep(fit_chunk(recipe, lanes, chunk), lanes, chunk)

    return runner.collect(work, numbers, min(recipe.width(runner, source.rows), most_lanes))


def fit_chunk(recipe: Recipe, lanes: Lanes, chunk: Chunk) -> Solution:
    """Each lane's fit, with the verdict that it would get alone. The problem holds no data."""
    problem = Problem(recipe.spec, recipe.options, None, recipe.plan)  # type: ignore[arg-type]
    estimate = _maximise_together(recipe, problem, lanes, chunk)
    for lane in lanes.among(estimate.status >= Status.STALLED):
        with _ALONE:
            put(estimate, lane, _maximise_alone(recipe, chunk.table(lane), estimate.root.shape[-1]))
    if recipe.unvetted or recipe.spec.admission.moves:
        outside = over_fits(_is_outside, recipe, lanes, chunk, estimate.theta)
        estimate = failed_where(outside, estimate)
    if _has_kinks_in_reach(recipe, lanes, chunk, estimate):
        plain = recipe._replace(options=Options())
        estimate = over_fits(with_kink_curvature, plain, lanes, chunk, estimate)
    if recipe.options.bias is None and recipe.options.covariance in ("observed", None):
        return Solution(problem, estimate, None)
    estimate, meat = over_fits(_finish, recipe, lanes, chunk, estimate)
    if recipe.options.covariance == "expected":
        _expect_alone(recipe, lanes, chunk, estimate, meat)
    return Solution(problem, estimate, None, meat)


def _expect_alone(
    recipe: Recipe, lanes: Lanes, chunk: Chunk, estimate: Estimate, meat: Meat
) -> None:
    """Update the lanes whose integrals need more care than a batch can give."""
    lost = np.isfinite(estimate.root).all((1, 2)) & ~np.isfinite(meat.matrix).all((1, 2))
    for lane in lanes.among(lost):
        with _ALONE:
            try:
                alone = covariance.meat(recipe.problem(chunk.table(lane)), take(estimate, lane))
            except NoIdentity:
                raise  # the fault is the model's, and not in these data alone
            except InputError:
                continue
            put(meat, lane, alone)


def over_fits(
    fn: Callable[..., Any],
    recipe: Recipe,
    lanes: Lanes,
    chunk: Chunk,
    *own: Any,
    likelihood: Likelihood | None = None,
) -> Any:
    """``fn(likelihood, problem, *own[i])`` for each lane, compiled, as writable arrays."""
    shared, likelihood = (Recipe(*recipe[:3]), chunk.shared), likelihood or recipe.spec.likelihood
    return jax.tree.map(np.array, lanes.map(likelihood, _OnProblem(fn), shared, (chunk.own, own)))


def take(batch: Any, lanes: Any) -> Any:
    """Some lanes of each array of a batch."""
    return jax.tree.map(lambda x: x[lanes], batch)


def put(batch: Any, lanes: Any, values: Any) -> None:
    """Overwrite some lanes of each array of a batch."""
    for array, value in zip(batch, values, strict=True):
        array[lanes] = value


@dataclass(frozen=True)
class _OnProblem:
    """Turns a function of a problem into one of a lane. Equal ones share a compiled program."""

    fn: Callable[..., Any]

    def __call__(self, likelihood: Likelihood, shared: Any, own: Any) -> Any:
        (recipe, common), (columns, rest) = shared, own
        return self.fn(likelihood, recipe.problem(common | columns), *rest)


def _maximise_together(recipe: Recipe, problem: Problem, lanes: Lanes, chunk: Chunk) -> Estimate:
    """The lanes that are ``UNVERIFIED`` or ``STALLED`` are left to be fitted alone."""
    size, likelihood = recipe.spec.layout.size, recipe.spec.likelihood
    rows = max(column.shape[1] for column in chunk.own.values() if column.ndim > 1)
    if recipe.starts is not None or forms_no_matrix(problem) or rows > _BATCH_ROWS:
        failure = _failure(size, 0 if forms_no_matrix(problem) else size)
        return Estimate(*(np.repeat([x], len(lanes.numbers), axis=0) for x in failure))
    method, plan = recipe.options.method, recipe.plan
    steps = np.minimum(plan.max_steps, _BATCH_STEPS[method] * (1 if recipe.spare else 2))
    # One program serves every covariance and correction.
    brief = Recipe(recipe.spec, Options(method), plan._replace(max_steps=steps))
    estimate = over_fits(_first_look, brief, lanes, chunk)
    # Newton's method might succeed within a limit on steps where the chosen method would stall.
    if estimate.status.any() and (method == "newton" or plan.max_steps >= MAX_STEPS):
        newton, doubtful = Recipe(recipe.spec, Options(), plan), estimate.status > 0
        spoiled = _look_again(likelihood, newton, lanes, chunk, estimate, doubtful)
        if likelihood.thorough is not likelihood:
            doubtful = spoiled & (estimate.status == Status.UNVERIFIED)
            _look_again(likelihood.thorough, newton, lanes, chunk, estimate, doubtful)
    if breakpoints.may_have_breakpoints(likelihood, lambda: chunk.table(lanes.wanted.start), plan):
        _look_across(Recipe(recipe.spec, Options(), plan), lanes, chunk, estimate)
    return estimate


def _first_look(likelihood: Likelihood, problem: Problem) -> Estimate:
    return unreviewed(search(likelihood, problem), problem.plan)


def _look_again(
    likelihood: Likelihood,
    recipe: Recipe,
    lanes: Lanes,
    chunk: Chunk,
    estimate: Estimate,
    doubtful: np.ndarray,
) -> np.ndarray:
    """Update the ``doubtful`` lanes, a few at a time. Say in which the derivatives failed."""
    spoiled = np.zeros_like(doubtful)
    for few, terrains in _regrouped(likelihood, recipe, lanes, chunk, doubtful):
        found, spoiled[few.numbers] = settle(terrains)
        put(estimate, few.numbers, found)
    return spoiled


def _look_across(recipe: Recipe, lanes: Lanes, chunk: Chunk, estimate: Estimate) -> None:
    """Update the settled lanes that have a higher maximum across the kinks of a breakpoint."""
    settled, best = estimate.status < Status.STALLED, estimate.u.copy()
    for few, terrains in _regrouped(recipe.spec.likelihood, recipe, lanes, chunk, settled):
        best[few.numbers] = across_breakpoints(terrains, take(estimate, few.numbers))
    for lane in lanes.among(settled & (best != estimate.u).any(1)):
        with _ALONE:
            problem = recipe.problem(chunk.table(lane))
            put(estimate, lane, higher_from(problem, take(estimate, lane), best[lane]))


def _regrouped(
    likelihood: Likelihood, recipe: Recipe, lanes: Lanes, chunk: Chunk, mask: np.ndarray
) -> Iterator[tuple[Lanes, Terrains]]:
    """The lanes in ``mask``, a few at a time, with their log-likelihoods."""
    own = jax.tree.map(np.asarray, chunk.own)
    for few in lanes.regrouped(mask):
        part = Chunk(chunk.shared, jax.device_put(take(own, few.numbers)))

        def run(fn: Callable[..., Any], *each: Any, few: Lanes = few, part: Chunk = part) -> Any:
            return over_fits(fn, recipe, few, part, *each, likelihood=likelihood)

        yield few, Terrains(recipe.spec.layout, recipe.plan, len(few.numbers), run)


def _maximise_alone(recipe: Recipe, table: Columns, columns: int) -> Estimate:
    problem, starts = recipe.problem(table), recipe.starts
    for plan in filter(None, (recipe.plan, recipe.spare)):
        problem = problem._replace(plan=plan)
        try:
            return maximise(problem) if starts is None else best_of(problem, starts)[0]
        except InputError:
            terrain = Terrain(recipe.spec.likelihood, problem.data.sample, plan)
            if np.isfinite(terrain.height(plan.start)):
                raise  # the fault is not in these data alone
    return _failure(recipe.spec.layout.size, columns)


def _failure(size: int, columns: int) -> Estimate:
    """The estimate for data that have no likelihood where the search was to start."""
    unknown, root = np.full(size, np.nan), np.full((size, columns), np.nan)
    stalled, none = np.int64(Status.STALLED), np.zeros(size, int)
    return Estimate(unknown, unknown, root, np.float64("nan"), stalled, np.int64(0), none, unknown)


def _has_kinks_in_reach(recipe: Recipe, lanes: Lanes, chunk: Chunk, estimate: Estimate) -> bool:
    """Whether the rows of any lane lie on both sides of a kink in the response."""
    likelihood = recipe.spec.likelihood
    return (
        bool(estimate.root.shape[-1])
        and has_response_breaks(likelihood, lambda: chunk.table(lanes.wanted.start))
        and over_fits(straddles, recipe._replace(options=Options()), lanes, chunk, estimate.u).any()
    )


def _is_outside(_: Likelihood, problem: Problem, theta: Array) -> Array:
    return problem.spec.admission.excludes(theta, problem.data.sample)


def _finish(_: Likelihood, problem: Problem, estimate: Estimate) -> tuple[Estimate, Meat | None]:
    if problem.options.bias is not None:
        estimate = bias.correct(problem, estimate)
    return estimate, covariance.meat(problem, estimate)
