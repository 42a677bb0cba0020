"""Tests applied to simulated data: under the null for a p-value, and elsewhere for power."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxmle._estimation.estimate import Estimate
from jaxmle._estimation.maximise import conclude, search
from jaxmle._estimation.plan import Plan, plan_from
from jaxmle._estimation.problem import Problem, Solution
from jaxmle._inference import evidence
from jaxmle._inference.hypothesis import Hypothesis
from jaxmle._inference.null_law import Evidence
from jaxmle._inference.restriction import Values
from jaxmle._likelihood.likelihood import Likelihood
from jaxmle._numerics.arrays import Array
from jaxmle._simulation import resample
from jaxmle._simulation.chunk import Chunk, Source
from jaxmle._simulation.draws import read_reps, renamed
from jaxmle._simulation.refit import Recipe, fit_chunk, over_fits, put, recipe_like
from jaxmle._simulation.runner import Lanes, Runner, require_room
from jaxmle._spec.errors import InputError

TESTS = ("lr", "wald", "score")


def simulated_lr(
    full: Solution, null: Solution, *, reps: Any, seed: Any, runner: Runner | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """−2 ln λ for draws from the null fit, NaN where a fit failed; and the full fits' ``theta``."""
    numbers, runner, (full, null) = (
        read_reps(reps),
        runner or Runner(),
        jax.device_get((full, null)),
    )
    spec, null_spec = full.problem.spec, null.problem.spec
    require_room(len(numbers) * (spec.layout.size + 1), "The results", "Ask for fewer reps.")
    source = resample.parametric(null, seed)
    wide, narrow = (recipe_like(fit, covariance="observed") for fit in (full, null))
    if null_spec is spec:
        wide = wide._replace(plan=_plan_at(wide, null.estimate.theta))
    else:
        wide = wide._replace(unvetted=spec.admission.has_limits)
    shared = jax.device_put(resample.covariates_of(full.problem))

    def work(lanes: Lanes) -> tuple[np.ndarray, np.ndarray]:
        chunk = source.chunk(lanes)
        restricted = fit_chunk(narrow, lanes, chunk).estimate
        chunk = Chunk(shared, renamed(null_spec, spec, chunk.own))
        free = fit_chunk(wide, lanes, chunk).estimate
        if null_spec is spec:
            _climb_from_null(wide, lanes, chunk, free, restricted)
        sound = evidence.has_supremum(free) & evidence.has_supremum(restricted)
        statistic = evidence.lr_statistic(free.loglik, restricted.loglik)
        return np.where(sound, statistic, np.nan), free.theta

    return runner.collect(work, numbers, wide.width(runner, source.rows))


def simulated_tests(
    test: str,
    hypothesis: Hypothesis,
    theta: np.ndarray,
    recipe: Recipe,
    source: Source,
    numbers: range,
    runner: Runner,
) -> tuple[Evidence, np.ndarray]:
    """Each replicate's evidence, and the status of the fit that decides whether it has a p-value.

    The null fits start from ``theta``.
    """
    if test != "wald" and recipe.options.bias is not None:
        raise InputError(f'test={test!r} compares maxima, so with bias= use test="wald".')
    plain = recipe._replace(options=replace(recipe.options, covariance="observed"))
    narrow = plain._replace(plan=hypothesis.null_plan(theta), spare=None, starts=None)
    if recipe.spare is not None:
        narrow = narrow._replace(spare=hypothesis.null_plan(recipe.spare.chart.values))

    def wald(lanes: Lanes, chunk: Chunk) -> tuple[Evidence, np.ndarray]:
        solution = fit_chunk(recipe, lanes, chunk)
        return evidence.wald_evidence(hypothesis, solution), solution.estimate.status

    def lr(lanes: Lanes, chunk: Chunk) -> tuple[Evidence, np.ndarray]:
        free, held = (fit_chunk(each, lanes, chunk).estimate for each in (plain, narrow))
        _climb_from_null(plain, lanes, chunk, free, held)
        seen = evidence.lr_evidence(hypothesis, free, held)
        sound = evidence.has_supremum(free) & evidence.has_supremum(held)
        sound &= evidence.keeps_its_law(hypothesis, free, held)
        status = np.maximum(free.status, held.status)  # the graver of the two
        return seen._replace(chisq=np.where(sound, seen.chisq, np.nan)), status

    def score(lanes: Lanes, chunk: Chunk) -> tuple[Evidence, np.ndarray]:
        held = fit_chunk(narrow, lanes, chunk).estimate
        moves = np.broadcast_to(leaving, (len(lanes.numbers), *leaving.shape))
        asked = narrow._replace(options=recipe.options)
        seen = over_fits(_Score.of(hypothesis), asked, lanes, chunk, held, moves)
        sound = evidence.keeps_its_law(hypothesis, held, held)
        return seen._replace(chisq=np.where(sound, seen.chisq, np.nan)), held.status

    leaving = evidence.leaving_moves(hypothesis, theta) if test == "score" else np.zeros(0)
    apply = {"wald": wald, "lr": lr, "score": score}[test]
    # The score test takes the expected information.
    costliest = (
        replace(recipe.options, covariance="expected") if test == "score" else recipe.options
    )
    width = recipe._replace(options=costliest).width(runner, source.rows)
    return runner.collect(lambda lanes: apply(lanes, source.chunk(lanes)), numbers, width)


def _plan_at(recipe: Recipe, theta: np.ndarray) -> Plan:
    held, values = recipe.plan.chart[:2]
    return plan_from(recipe.spec.layout, np.where(held, values, theta), held, recipe.plan.max_steps)


def _climb_from_null(
    recipe: Recipe, lanes: Lanes, chunk: Chunk, full: Estimate, null: Estimate
) -> None:
    """Where the null fit is the higher, the full one was a local maximum: go on from the null's."""
    for lane in lanes.among(null.loglik > full.loglik + evidence.rounding(full.loglik)):
        problem = recipe.problem(chunk.table(lane))._replace(
            plan=_plan_at(recipe, null.theta[lane])
        )
        better = conclude(problem, search(recipe.spec.likelihood, problem))
        if better.loglik > full.loglik[lane]:
            put(full, lane, better)


@dataclass(frozen=True)
class _Score:
    """The score statistic of one lane. Nulls that differ only in their values share a program."""

    hypothesis: Hypothesis = field(compare=False)
    form: tuple[Any, ...]

    @classmethod
    def of(cls, hypothesis: Hypothesis) -> "_Score":
        stated = hypothesis.stated
        which = stated.entries if isinstance(stated, Values) else stated.rows
        function = None if isinstance(stated, Values) else stated.function
        return cls(hypothesis, (function, which.tobytes(), hypothesis.inward.tobytes()))

    def __call__(self, _: Likelihood, problem: Problem, null: Estimate, leaving: Array) -> Evidence:
        return evidence.score_evidence(self.hypothesis, problem, null, leaving)[0]
