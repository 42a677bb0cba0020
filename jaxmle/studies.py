"""Simulation: draws from a model, the sampling distribution of its estimates, and power."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmle._estimation.problem import choose
from jaxmle._inference.hypothesis import read_hypothesis
from jaxmle._inference.wald import read_probability
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics.compiling import under_transform
from jaxmle._simulation import draws, nulls
from jaxmle._simulation.chunk import EXTRAS, as_user_table
from jaxmle._simulation.draws import Design, read_reps
from jaxmle._simulation.pilot import PILOT_REPS, Pilot, needs_pilot
from jaxmle._simulation.runner import Runner, require_room
from jaxmle._simulation.study import IN_PARTS, bound_rows, read_study, run_study
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns
from jaxmle.progress import running
from jaxmle.rejections import Power
from jaxmle.study_results import SamplingDistribution

if TYPE_CHECKING:
    from jaxmle.model import Model

Params = Mapping[str, Any]


def simulate(
    model: "Model",
    params: Params,
    *,
    n: int | None = None,
    data: Any = None,
    reps: int | range | None = None,
    seed: Any,
    devices: Any = None,
) -> Any:
    """Draw the response: shape (n,), or (reps, n). Several drawn columns come as a dict.

    These are the very samples that a study with the same seed fits.

    Args:
        params: A value for every parameter.
        n: The number of rows.
        data: Covariates, which are held fixed; or, with ``n``, a function ``(key, n) -> columns``
            that draws them afresh for each replicate.
        reps: A count, or a range of replicate numbers. Replicate r depends only on ``seed`` and r.
        seed: An int or a JAX key.
        devices: JAX devices, or how many, to share the replicates.

    >>> model.simulate({"loc": 0.0, "scale": 1.0}, n=20, reps=3, seed=0).shape
    (3, 20)
    """
    spec, numbers = model._spec, read_reps(1 if reps is None else reps)
    source = draws.from_model(spec, spec.layout.flatten(params), Design(n, data), seed)
    if under_transform():
        each = partial(draws.replicate, spec.likelihood, (source.draw, source.seed))
        columns = jax.vmap(each)(np.array(numbers, np.uint32))
    else:
        require_room(
            len(numbers) * source.rows, f"{len(numbers):,} × {source.rows:,} draws", IN_PARTS
        )
        with running("simulate", devices) as runner:
            width = 1 if reps is None else runner.width(source.rows, spec.layout.size)
            columns = runner.collect(lambda lanes: source.chunk(lanes).own, numbers, width)
        _refuse_missing_draws(spec, columns)
    columns = columns if reps is not None else {name: v[0] for name, v in columns.items()}
    return columns[spec.schema.response] if len(columns) == 1 else as_user_table(spec, columns)


def _refuse_missing_draws(spec: Specification, columns: Columns) -> None:
    for name, column in columns.items():
        if np.isnan(column.max()):
            raise InputError(
                f"Some draws of {spec.schema.source(name)!r} are NaN. Check that the parameters "
                "are valid for every row; if logpdf is hard to integrate, give Model a sampler=."
            )


def sampling_distribution(
    model: "Model",
    params: Params,
    *,
    n: int | None = None,
    data: Any = None,
    reps: int | range,
    seed: Any,
    level: float = 0.95,
    estimators: Mapping[str, Callable[[Any], Any]] | None = None,
    fit_options: Mapping[str, Any] | None = None,
    fit_model: "Model | None" = None,
    truth: Params | None = None,
    devices: Any = None,
) -> SamplingDistribution:
    """Draw many samples at ``params``, fit each, and see how the estimates behave.

    Args:
        n, data, reps, seed, devices: As in `Model.simulate`.
        level: Of the Wald intervals whose coverage is measured.
        estimators: JAX functions, by name, to run on the same samples. Each takes the response,
            or a dict of columns, and returns parameters by name or one vector of all K entries.
        fit_options: Any options of `Model.fit`. Without ``init``, fits start from ``params``.
        fit_model: Another model to fit to the draws.
        truth: The values that the estimates of ``fit_model`` are to be judged against.

    >>> study = jm.sampling_distribution(model, {"loc": 0.0, "scale": 1.0}, n=20, reps=500, seed=0)
    >>> study.estimates["scale"].shape, bool(study.bias["scale"] < 0)
    ((500,), True)
    """
    spec, numbers = spec_of(model), read_reps(reps)
    level, target = read_probability(level, "level"), _target(fit_model)
    study = read_study(spec, params, Design(n, data), seed, fit_options, target, truth)
    with running("sampling_distribution", devices) as runner:
        fits, se, status, others = run_study(study, numbers, estimators, runner)
    is_own = target is None and study.source.shared.keys().isdisjoint(EXTRAS)
    rows = bound_rows(spec, study.design) if is_own and truth is None else None
    return SamplingDistribution(
        numbers,
        study.source.rows,
        level,
        study.recipe,
        study.truth,
        fits,
        se,
        status,
        others,
        rows,
    )


def power(
    model: "Model",
    params: Params,
    null: Params | Callable[..., Any],
    *,
    n: int | None = None,
    data: Any = None,
    reps: int | range,
    seed: Any,
    test: str = "lr",
    alpha: float = 0.05,
    alternative: str = "two-sided",
    fit_options: Mapping[str, Any] | None = None,
    fit_model: "Model | None" = None,
    truth: Params | None = None,
    devices: Any = None,
) -> Power:
    """How often a test rejects ``null`` when ``params`` is true. Under the null, that is its size.

    Args:
        null, alternative: As in `lr_test`.
        test: ``"lr"``, ``"wald"`` or ``"score"``.
        alpha: The nominal size.
        n, data, reps, seed, devices: As in `Model.simulate`.
        fit_options, fit_model, truth: As in `sampling_distribution`.

    >>> result = jm.power(model, {"loc": 2.0, "scale": 1.0}, {"loc": 0.0}, n=20, reps=500, seed=0)
    >>> result.rate
    1.0
    """
    spec, numbers, alpha = spec_of(model), read_reps(reps), read_probability(alpha, "alpha")
    test, target = choose(test, nulls.TESTS, "test"), _target(fit_model)
    require_room(6 * len(numbers), f"{len(numbers):,} replicates", IN_PARTS)
    study = read_study(spec, params, Design(n, data), seed, fit_options, target, truth)
    recipe, plan = study.recipe, study.recipe.plan
    if test == "lr" and study.has_sampling_weights:
        raise InputError('With prob_weights the LR statistic is not chi-square: use test="wald".')
    if recipe.options.covariance is None:
        raise InputError("A test needs a checked maximum, so covariance cannot be None.")
    theta = plan.chart.values
    hypothesis = read_hypothesis(recipe.spec, plan, theta, null, alternative)
    law = hypothesis.law()
    pilot = Pilot(test, null, alternative, recipe, study.source, numbers[:PILOT_REPS])
    if early := needs_pilot(test, hypothesis):
        pilot.run(Runner(devices))
    with running("power", devices) as runner:
        seen, status = nulls.simulated_tests(
            test, hypothesis, theta, recipe, study.source, numbers, runner
        )
    result = Power.of(test, hypothesis.text, alpha, study.source.rows, numbers, law, seen, status)
    if not early and np.isnan(result.pvalues).all():
        pilot.run(Runner(devices))
    return result


def _target(fit_model: "Model | None") -> Specification | None:
    return None if fit_model is None else spec_of(fit_model, "fit_model")


def spec_of(model: Any, role: str = "model") -> Specification:
    """The parts of a model, for work that cannot run under a transform."""
    if not isinstance(spec := getattr(model, "_spec", None), Specification):
        raise InputError(f"{role} must be a Model, not a {type(model).__name__}.")
    if under_transform():
        raise InputError("A study compiles and batches itself: call it outside jit, vmap and grad.")
    return spec
