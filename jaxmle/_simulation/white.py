"""White's (1982) information-matrix test, calibrated by draws from the fitted model.

The sandwich's meat is the product of the scores in coordinates that whiten the observed
information. The identity Var[score] = −E[Hessian] says that it is the unit matrix.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxmle._estimation.estimate import Status
from jaxmle._estimation.problem import Problem, Solution
from jaxmle._estimation.solve import solve
from jaxmle._simulation import resample
from jaxmle._simulation.refit import fit_all, recipe_like
from jaxmle._simulation.runner import Runner, require_room
from jaxmle._spec.errors import InputError

_ROUNDING = 1e-6  # a discrepancy this small is only what the search for the maximum left


class Discrepancy(NamedTuple):
    """How far the data, and each replicate, are from the identity."""

    observed: float
    simulated: np.ndarray  # NaN for a replicate that has no regular maximum
    status: np.ndarray
    rank: int
    ratios: np.ndarray  # of sandwich to model standard errors: the data's, then each replicate's


def measure(solution: Solution, numbers: range, seed: Any, runner: Runner) -> Discrepancy:
    """The statistic of a regular fit, and of the same fit to draws from it."""
    problem = solution.problem
    size = problem.spec.layout.size
    require_room(2 * len(numbers) * size**2, f"{len(numbers):,} replicates", "Ask for fewer reps.")
    recipe = recipe_like(solution, covariance="sandwich", bias=None, df=None, lags=None)
    # The same search as each replicate's, so that all are whitened alike.
    data = replace(problem.data, clusters=None)
    solution = solve(Problem(problem.spec, recipe.options, data, recipe.plan))
    if solution.estimate.status != Status.CONVERGED:
        raise InputError("The information-matrix test needs a CONVERGED fit.")
    free = np.flatnonzero(solution.estimate.root.any(0))
    row, column = (free[side] for side in np.triu_indices(len(free)))

    def keep(fits: Solution, *_: Any) -> tuple[np.ndarray, ...]:
        gaps = fits.meat.matrix[..., row, column] - (row == column)  # type: ignore[union-attr]
        with np.errstate(invalid="ignore"):
            return gaps, fits.se / fits._replace(meat=None).se, fits.estimate.status

    source = resample.parametric(solution, seed)
    own, drawn = keep(solution), fit_all(recipe, source, numbers, runner, keep)
    gaps, ratios, status = (
        np.concatenate([[one], rest]) for one, rest in zip(own, drawn, strict=True)
    )
    sound = (status == Status.CONVERGED) & np.isfinite(gaps).all(1)
    distances = np.full(len(gaps), np.nan)
    distances[sound], rank = _distances(gaps[sound])
    ratios[~sound] = np.nan
    return Discrepancy(float(distances[0]), distances[1:], status[1:], rank, ratios)


def _distances(gaps: np.ndarray) -> tuple[np.ndarray, int]:
    """Mahalanobis distances, and their rank. The data count as one more replicate, so that the
    two are exchangeable under the model."""
    if len(gaps) < 2:
        return np.zeros(len(gaps)), 0
    gaps = gaps - gaps.mean(0)
    spread = gaps.std(0)
    if not (varies := spread > _ROUNDING).any():
        raise InputError(
            "This model meets the identity whatever the data are, as a saturated one does, so "
            "there is nothing to test."
        )
    scaled = gaps[:, varies] / spread[varies]
    left, singular, _ = np.linalg.svd(scaled, full_matrices=False)
    values = singular**2 / len(gaps)
    real = values > (_ROUNDING / spread[varies].max()) ** 2
    # With nearly as many entries as replicates, their correlations are mostly noise.
    doubt = min(scaled.shape[1] / len(gaps), 1)
    weights = singular**2 / ((1 - doubt) * values + doubt)
    return left[:, real] ** 2 @ weights[real], int(real.sum())
