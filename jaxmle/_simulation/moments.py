"""The score identities by Monte Carlo: each entry's discrepancy, and one p-value for them all."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxmle._likelihood import evaluation
from jaxmle._likelihood.law import WrongMass
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics.arrays import Array
from jaxmle._simulation import discrepancies, draws
from jaxmle._simulation.discrepancies import Sums
from jaxmle._simulation.draws import Design
from jaxmle._simulation.runner import Runner, require_room
from jaxmle._spec.errors import InputError

IDENTITIES = ("E[score] = 0", "Var[score] = −E[Hessian]", "−E[Hessian] = I(θ)")
_TAIL_SAMPLES = 500
_TAIL_ALLOWANCE = 1.5  # set by simulation, on Pareto tails of index 2 to 4 and on lighter ones
_MOST_WIDENING = 2


class Entries(NamedTuple):
    """One row for each number that is tested."""

    identity: np.ndarray  # an index into IDENTITIES
    row: np.ndarray
    column: np.ndarray
    simulated: np.ndarray
    theory: np.ndarray
    mcse: np.ndarray  # of the difference
    z: np.ndarray
    pvalue: np.ndarray  # allowing for the number of entries


class Findings(NamedTuple):
    """All that a check found. The matrices are for the whole sample."""

    rows: int
    mean_score: np.ndarray
    score_cov: np.ndarray
    mean_information: np.ndarray
    information: np.ndarray | None  # by quadrature, where that can be had
    entries: Entries
    pvalue: float
    broken: int  # replicates whose log-likelihood or derivatives are not finite
    wrong_mass: str
    unseen: list[str]  # entries whose variance could not be tested


def check(
    spec: Specification, theta: Array, design: Design, numbers: range, seed: Any, runner: Runner
) -> Findings:
    """Simulate the identities at ``theta``."""
    size = spec.layout.size
    require_room(40 * size**2, f"A check of {size:,} parameters", "Check a smaller model.")
    draw = partial(draws.from_model, spec, theta, design, seed, pooled=len(numbers))
    try:
        source, wrong_mass = draw(), ""
    except WrongMass as error:
        source = draw(normalise=True)
        wrong_mass = str(error).partition(". ")[0]
    information = None
    if not (design.is_random or spec.law.simulated or wrong_mass):
        with suppress(InputError):
            information = evaluation.expected_information(spec, theta, source.shared, source.rows)
    centre = np.zeros((size, size)) if information is None else information
    sums = discrepancies.total(source, theta, centre, numbers, runner)
    pieces = 1 if spec.density.dependent else source.rows
    with np.errstate(all="ignore"):
        score, cov, observed, entries, pvalue = _judge(spec, sums, information, pieces)
    broken = len(numbers) - int(sums.count)
    pvalue = 0.0 if broken else pvalue
    first, second = (entries.row[entries.identity == kind] for kind in (0, 1))
    unseen = [spec.layout.labels[i] for i in np.setdiff1d(first, second) if not broken]
    return Findings(
        source.rows, score, cov, observed, information, entries, pvalue, broken, wrong_mass, unseen
    )


def _judge(
    spec: Specification, sums: Sums, information: np.ndarray | None, pieces: int
) -> tuple[Any, ...]:
    """The three moments, the table of entries, and the p-value."""
    size, count, mean = spec.layout.size, sums.count, sums.powers[0] / sums.count
    upper, index = np.triu_indices(size), np.arange(size)
    identity = np.repeat([0, 1, 2], [size, len(upper[0]), len(upper[0])])
    row, column = (np.concatenate([index, side, side]) for side in upper)
    expected = np.zeros((size, size)) if information is None else information
    observed = np.zeros((size, size))
    observed[upper] = observed.T[upper] = mean[identity == 2] + expected[upper]
    theory = np.concatenate([np.zeros(size), observed[upper], expected[upper]])
    squares = (theory + mean)[(identity == 1) & (row == column)]
    unit = squares if information is None else np.diag(expected)

    once, seen = spec.layout.twins >= index, squares >= unit / 2
    # Only a sampler can be too narrow. Draws from logpdf that show so little of the information
    # have missed a rare event, and then say nothing about second moments.
    seen = seen[row] & seen[column]
    tested = np.choose(
        identity, [True, seen | spec.draws_columns, seen & (information is not None)]
    )
    tested &= once[row] & once[column] & (sums.powers[1] + unit[row] * unit[column] > 0)
    mcse, z, spread = _standardise(sums, unit, (unit[row] * unit[column] / pieces)[size:])
    leading = mean[: len(sums.products)]
    cov = (sums.products - count * np.outer(leading, leading)) / (count - 1)
    correlation = _correlation(cov[np.ix_(tested, tested)]) if len(cov) == len(mean) else None
    pvalue, each = _family(abs(z[tested]), spread[tested], correlation)
    fields = identity, row, column, theory + mean, theory, mcse, z
    entries = Entries(*(field[tested] for field in fields), each)  # type: ignore[call-arg]
    return mean[:size], cov[:size, :size], observed, entries, pvalue


def _standardise(sums: Sums, unit: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each discrepancy's Monte Carlo error, its z, and the spread of that z under the identities.

    Draws that missed a rare event understate every variance, so theory sets a floor under each:
    the information ``unit`` for the scores, and ``floor`` for the rest.
    """
    (mean, square, cube, fourth), count, size = sums.powers / sums.count, sums.count, len(unit)
    variance = np.maximum(square - mean**2, 0) * count / (count - 1)
    used = np.maximum(variance, np.concatenate([unit * (variance[:size] < unit / 2), floor]))
    spread = np.nan_to_num(np.sqrt(variance / used))
    spread[:size] = 1
    skewness = np.nan_to_num((cube - 3 * mean * square + 2 * mean**3) / used**1.5)
    central = fourth - 4 * mean * cube + 6 * mean**2 * square - 3 * mean**4
    heaviness = np.maximum(np.nan_to_num(central / used**2) - 3 - skewness**2, 0)
    mcse, trusted = np.sqrt(used / count), variance > used / 4
    return mcse, _as_normal(mean / mcse, skewness * trusted, heaviness * trusted, count), spread


def _correlation(cov: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.diag(cov))
    correlation = np.clip(np.nan_to_num(cov / scale / scale[:, None], posinf=0, neginf=0), -1, 1)
    np.fill_diagonal(correlation, 1)
    return correlation


def _as_normal(
    t: np.ndarray, skewness: np.ndarray, heaviness: np.ndarray, count: int
) -> np.ndarray:
    """Normal deviates for studentised means of skewed and heavy-tailed values.

    The cubic is from Hall (1992), "On the removal of skewness by transformation". Beyond that, a
    sample from a heavy tail has usually missed the values that would balance its mean and raise its
    variance. Its ``heaviness``, the excess kurtosis less the squared skewness, shows the risk, and
    is nothing for values that are merely rare. The allowance is capped, so gross failures stand.
    """
    bend = skewness / (3 * np.sqrt(count))
    widening = np.sqrt(np.fmin(1 + _TAIL_ALLOWANCE * t**2 * heaviness / count, _MOST_WIDENING**2))
    cubic = t + bend * t**2 + bend**2 * t**3 / 3 + bend / 2
    t = np.where(np.isfinite(t), cubic / widening, t)
    z = -np.sign(t) * special.ndtri(special.stdtr(count - 1, -abs(t)))
    return np.where(np.isfinite(z), z, t)


def _family(z: np.ndarray, spread: np.ndarray, correlation: Any) -> tuple[float, np.ndarray]:
    """The chance that some normal with these spreads passes the largest ``z``; and each one's."""
    if not len(z) or np.isnan(z).any():
        return float(not len(z)), np.full(len(z), np.nan)
    heights = z.max() / np.maximum(spread, 1e-8)
    chances = 2 * special.ndtr(-heights)
    if correlation is None or chances.sum() < 1e-200:
        pvalue = -np.expm1(np.log1p(-chances).sum())
    else:
        pvalue = min(_union(heights, chances, correlation), 1.0)
    single = 2 * special.ndtr(-z)
    tests = pvalue / single.min() if pvalue > 0 else len(z)
    return float(pvalue), np.minimum(tests * single, 1)


def _union(heights: np.ndarray, chances: np.ndarray, correlation: np.ndarray) -> float:
    """P(some |Z| > its height), from draws in which at least one is: precise however small it is.

    The method is from Owen, Maximov and Chertkov (2019), "Importance sampling the union of rare
    events with an application to power systems analysis".
    """
    rng, (values, vectors) = np.random.default_rng(0), np.linalg.eigh(correlation)
    factor = vectors * np.sqrt(np.maximum(values, 0))
    normals = rng.standard_normal((_TAIL_SAMPLES, len(heights)))
    # A small product avoids BLAS, whose threads would wake and spin on the cores that XLA needs.
    free = np.einsum("sk,jk->sj", normals, factor, optimize=len(heights) > 40)
    spaced = (np.arange(_TAIL_SAMPLES) + 0.5) / _TAIL_SAMPLES
    chosen = np.searchsorted(np.cumsum(chances) / chances.sum(), spaced)
    beyond = -special.ndtri(rng.permutation(spaced) * chances[chosen] / 2)
    drawn = free + correlation[chosen] * (beyond - free[np.arange(len(free)), chosen])[:, None]
    return chances.sum() * np.mean(1 / np.maximum((abs(drawn) >= heights).sum(1), 1))
