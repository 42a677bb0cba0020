"""``fit_many``: one model fitted to many data sets."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmle._estimation.maximise import maximise
from jaxmle._estimation.problem import Groups, Solution, choose
from jaxmle._estimation.solve import solve
from jaxmle._likelihood.dataset import Dataset
from jaxmle._likelihood.likelihood import Sample
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics import device
from jaxmle._numerics.compiling import under_transform
from jaxmle._simulation import given
from jaxmle._simulation.chunk import SAMPLING, Source
from jaxmle._simulation.refit import Recipe, fit_all, read_fit_options, read_recipe, take
from jaxmle._simulation.runner import Runner, require_room
from jaxmle._spec.errors import InputError
from jaxmle.fit import ON_FAILURE, Fit, report_failure
from jaxmle.progress import running

if TYPE_CHECKING:
    from jaxmle.model import Model


def fit_many(
    model: "Model",
    data: Any,
    *,
    by: Any = None,
    batched: Sequence[str] | None = None,
    devices: Any = None,
    **options: Any,
) -> Fit:
    """Fit many data sets at once. Each array of the result has a leading axis over them.

    Each gets the estimates and the status that `fit` would give it. One that is impossible at the
    start is ``STALLED``, with NaN estimates, and does no harm to the others.

    Args:
        data: A table with the column ``by``, or else data whose response has a leading axis.
        by: A column's name, or a label for each row. The groups, of any sizes, are the data sets.
            They come in sorted order, or that of ordered categories; `Fit.groups` has their labels.
        batched: The other columns that have the leading axis. The rest are shared.
        devices: JAX devices, or how many, to share the data sets.
        options: Any options of `fit`. Weights and clusters may have the leading axis too.

    >>> fits = model.fit_many({"x": [1.0, 2.0, 6.0, 5.0, 7.0], "site": list("aaabb")}, by="site")
    >>> fits.groups, fits.params["loc"].round(6)
    (('a', 'b'), array([3., 6.]))
    """
    options = read_fit_options(options, "fit_many")
    choose(options["on_failure"], ON_FAILURE, "on_failure")
    if by is not None and batched is not None:
        raise InputError("Give by=, for the groups of one table, or batched=, but not both.")
    spec = model._spec
    if under_transform():
        return _fit_traced(spec, data, by, batched, options)
    if by is None:
        fits = Fit(_fit_stacked(spec, data, batched, options, devices))
    else:
        fits = Fit(_fit_groups(spec, data, by, options, devices))
    report_failure(fits, options["on_failure"])
    return fits


def _fit_traced(
    spec: Specification, data: Any, by: Any, batched: Any, options: dict[str, Any]
) -> Fit:
    if by is not None:
        raise InputError("by= cannot be used under jit, vmap or grad: stack the groups instead.")
    stacked = given.read_stacked(spec, data, batched, options)
    recipe = read_recipe(spec, stacked.shared | stacked.own, options)
    each = jax.vmap(lambda own: solve(recipe.problem(stacked.shared | own), recipe.starts))
    return Fit(each(stacked.own))


def _fit_stacked(
    spec: Specification, data: Any, batched: Any, options: dict[str, Any], devices: Any
) -> Solution:
    stacked = given.read_stacked(spec, data, batched, options)
    table, count = stacked.shared | stacked.own, len(stacked.own[spec.schema.response])
    recipe = _affordable(read_recipe(spec, table, options), count)
    with running("fit_many", devices) as runner:
        results = _fit_source(recipe, stacked, count, runner)
    first = stacked.shared | take(stacked.own, 0)
    nobs = np.broadcast_to(given.counts(table), (count, stacked.rows)).sum(1)
    return _assembled(recipe, first, results, nobs, None)


def _fit_groups(
    spec: Specification, data: Any, by: Any, options: dict[str, Any], devices: Any
) -> Solution:
    grouped, groups = given.read_grouped(spec, data, by, options)
    count = len(groups.labels)
    recipe = _affordable(read_recipe(spec, grouped.table, options), count)
    # A series cannot be padded, and the lags of "hac" depend on the length.
    padded = not spec.density.dependent and recipe.options.covariance != "hac"
    with running("fit_many", devices, count) as runner:
        places, parts = zip(
            *(
                (which, _fit_source(recipe, part, len(which), runner))
                for which, part in grouped.by_length(padded)
            ),
            strict=True,
        )
    order = np.argsort(np.concatenate(places))
    results = jax.tree.map(lambda *arrays: np.concatenate(arrays)[order], *parts)
    first = take(grouped.table, slice(grouped.sizes[0]))
    return _assembled(recipe, first, results, grouped.observations, groups)


def _affordable(recipe: Recipe, count: int) -> Recipe:
    size = recipe.spec.layout.size
    matrices = 0 if recipe.options.covariance is None else 4
    require_room(count * size * (4 + matrices * size), f"{count:,} fits", "Fit them in parts.")
    return recipe


def _fit_source(recipe: Recipe, source: Source, count: int, runner: Runner) -> Any:
    def keep(fits: Solution, *_: Any) -> Any:
        return fits.estimate, fits.meat

    # The host fills every lane, so a few data sets take one of a few narrower widths.
    most_lanes = max(4 ** math.ceil(math.log(count, 4)), device.CPU.most_lanes)
    return fit_all(recipe, source, range(count), runner, keep, most_lanes)


def _assembled(
    recipe: Recipe, first: dict[str, Any], results: Any, nobs: np.ndarray, groups: Groups | None
) -> Solution:
    """One solution for all the fits. It keeps none of their rows."""
    (estimate, meat), problem = results, recipe.problem(first)
    if np.isnan(estimate.loglik).all() and recipe.options.bias is None:
        maximise(problem)  # raises, and says why the start is impossible
    # A NaN weight makes anything that would need the rows NaN too.
    nothing = np.full(1, np.nan)
    columns = {name: column[:1] for name, column in problem.data.sample.columns.items()}
    data = Dataset(Sample(columns, nothing), 1, nothing if SAMPLING in first else None)
    each = jax.tree.map(
        lambda x: np.broadcast_to(x, (len(nobs), *np.shape(x))), problem._replace(data=data)
    )
    return Solution(each, estimate, nobs, meat, None, groups)
