"""Refits of resampled data, and the intervals that they give."""

from typing import Any

import numpy as np
from scipy import special

from jaxmle._estimation.problem import Problem, Solution
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array
from jaxmle._simulation import resample
from jaxmle._simulation.chunk import Source
from jaxmle._simulation.outcomes import Replicates
from jaxmle._simulation.refit import fit_all, over_fits, recipe_like
from jaxmle._simulation.runner import Lanes, Runner

KINDS = ("cases", "parametric", "cluster")
_ENDLESS = 1e300  # stands for infinity, between which and a number nothing can be interpolated


def source_of(solution: Solution, kind: str, seed: Any) -> Source:
    """The resampled data sets."""
    if kind == "parametric":
        return resample.parametric(solution, seed)
    return (resample.cases if kind == "cases" else resample.clusters)(solution.problem, seed)


def refit(solution: Solution, kind: str, numbers: range, seed: Any, runner: Runner) -> Replicates:
    """Fit each data set as the original was, though with no covariance of its own."""
    covariance = None if solution.problem.options.covariance is None else "observed"

    def keep(fits: Solution, *_: Any) -> Replicates:
        return Replicates.of(fits)

    recipe = recipe_like(solution, covariance=covariance)
    return fit_all(recipe, source_of(solution, kind, seed), numbers, runner, keep)


def ranked(replicates: Replicates, bounds: tuple[Array, Array]) -> np.ndarray:
    """The values that intervals are read from, (replicates, K); NaN where there is none.

    A refit that runs off to infinity belongs in a tail. To drop it would shorten the interval.
    """
    return replicates.with_ends(*np.clip(bounds, -_ENDLESS, _ENDLESS))


def limits(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The quantiles of each entry's known ``values`` at its own two ``shares``, (K, 2)."""
    ordered, count = np.sort(values, axis=0), (~np.isnan(values)).sum(0)
    place = np.nan_to_num(shares.T) * (count - 1)
    below = np.minimum(place.astype(int), count - 2)
    low, high = (np.take_along_axis(ordered, np.maximum(below + step, 0), 0) for step in (0, 1))
    unknown = np.isnan(shares) | (count < 2)[:, None]
    found = np.where(unknown, np.nan, (low + (place - below) * (high - low)).T)
    return np.where(abs(found) > _ENDLESS**0.9, np.copysign(np.inf, found), found)


@np.errstate(all="ignore")
def bca_shares(
    values: np.ndarray, theta: np.ndarray, acceleration: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Efron's (1987) correction of the percentile interval's ``shares``, for bias and skewness."""
    # Refits that are equal in theory, as for discrete data, differ in their last digits.
    finite = np.where(abs(values) < _ENDLESS, values, np.nan)
    tie = 1e-6 * np.diff(limits(finite, np.tile([0.1, 0.9], (len(theta), 1))))[:, 0]
    lower = ((values < theta - tie).sum(0) + (values <= theta + tie).sum(0)) / 2
    shift = special.ndtri(lower / (~np.isnan(values)).sum(0))
    z = shift[:, None] + special.ndtri(shares)
    stretch = 1 - acceleration[:, None] * z
    adjusted = special.ndtr(shift[:, None] + z / np.maximum(stretch, 0))
    return np.where(np.isfinite(shift)[:, None], adjusted, np.nan)


@np.errstate(all="ignore")
def acceleration(
    solution: Solution, kind: str, numbers: range, seed: Any, runner: Runner
) -> np.ndarray:
    """A sixth of the skewness of each entry's linear approximation; NaN where it has none."""
    estimate = solution.estimate
    if not estimate.root.size or not np.isfinite(estimate.root).all():
        return np.full(len(estimate.theta), np.nan)
    if kind == "parametric":
        scores = _simulated_scores(solution, numbers, seed, runner)
        counts = np.full(len(scores), 1 / len(scores))
    else:
        scores, counts = _unit_scores(solution, kind)
    influence = scores @ estimate.root.T
    influence = influence - counts @ influence / counts.sum()
    skewness = counts @ influence**3 / (counts @ influence**2) ** 1.5
    return np.where(estimate.findings > 0, np.nan, np.where(influence.any(0), skewness / 6, 0))


def _unit_scores(solution: Solution, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The whitened score of each unit that is resampled, and how often that unit occurs."""
    (spec, _, data, plan), estimate = solution.problem, solution.estimate
    scores = derivatives.soundly(spec.likelihood, _row_scores, data.sample, plan.chart, estimate)
    scores, counts = scores * data.sample.weights[:, None], data.counts
    if kind == "cases":
        return scores[counts > 0] / counts[counts > 0, None], counts[counts > 0]
    codes = np.asarray(data.clusters)
    totals = np.zeros((codes.max() + 1, scores.shape[1]))
    np.add.at(totals, codes, scores[: data.rows])
    present = np.bincount(codes, counts[: data.rows]) > 0
    return totals[present], np.ones(present.sum())


def _row_scores(likelihood: Likelihood, sample: Sample, chart: Any, estimate: Any) -> Array:
    theta = chart.theta(likelihood.layout, estimate.u)
    return derivatives.unit_scores(likelihood, sample, *derivatives.along(theta, estimate.root))


def _simulated_scores(solution: Solution, numbers: range, seed: Any, runner: Runner) -> np.ndarray:
    """The whitened score of each drawn sample, at the estimate."""
    source, recipe = resample.parametric(solution, seed), recipe_like(solution)
    recipe, root = (
        recipe._replace(plan=recipe.plan._replace(start=solution.estimate.u)),
        solution.estimate.root,
    )

    def work(lanes: Lanes) -> np.ndarray:
        roots = np.broadcast_to(root, (len(lanes.numbers), *root.shape))
        return over_fits(_score_at_start, recipe, lanes, source.chunk(lanes), roots)

    scores = runner.collect(work, numbers, recipe.width(runner, source.rows))
    return scores[np.isfinite(scores).all(1)]


def _score_at_start(likelihood: Likelihood, problem: Problem, root: Array) -> Array:
    axes = derivatives.along(problem.plan.chart.theta(likelihood.layout, problem.plan.start), root)
    return derivatives.value_and_score(likelihood.thorough, problem.data.sample, *axes)[1]
