"""The fitted density over the data. With covariates, it is the average over their rows."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle._estimation.problem import Solution
from jaxmle._likelihood.dataset import Dataset
from jaxmle._likelihood.law import WrongMass
from jaxmle._likelihood.likelihood import Likelihood
from jaxmle._numerics.arrays import Array
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns
from jaxmle.plots import canvas, histograms
from jaxmle.plots.canvas import Axes, Canvas, literal

_ROWS = 1000
_POINTS = 400
_MOST_BARS = 40  # whole numbers that get a bar each
_MOST_ATOMS = 8


class _Fitted(NamedTuple):
    """The distribution of the response, mixed over some typical rows."""

    solution: Solution
    rows: Columns

    @property
    def y(self) -> np.ndarray:
        return self.rows[self.solution.problem.spec.schema.response]

    def density(self, y: np.ndarray, *, has_support: bool) -> np.ndarray:
        spec, theta = self.solution.problem.spec, self.solution.estimate.theta
        # Padding lets one compiled program serve every plot of a model.
        rows = {name: np.resize(v, (_ROWS, *v.shape[1:])) for name, v in self.rows.items()}
        logs = spec.likelihood.program(_log_densities)(theta, rows, np.resize(y, _POINTS))
        with np.errstate(over="ignore"):
            values = np.nan_to_num(np.exp(logs[: len(self.y), : len(y)]))
        if has_support:
            low, high = spec.law.ends(theta, self.rows, len(self.y))
            values = np.where((low[:, None] <= y) & (y <= high[:, None]), values, 0)
        return values.mean(0)

    def masses(self, y: Any) -> np.ndarray:
        """Each row's P(Y = y). It is refused unless the model has a support and a mass of 1."""
        spec, theta = self.solution.problem.spec, self.solution.estimate.theta
        rows = self.rows | {spec.schema.response: np.broadcast_to(y, self.y.shape)}
        return np.exp(spec.law.log_tails(theta, rows)[1])


def plot(solution: Solution, ax: Any) -> Any:
    """Draw it, or raise before drawing if the model has no density to show."""
    spec, _, data, _ = solution.problem
    spec.likelihood.require_independent_rows("A density plot")
    weights = data.sample.weights[: data.rows]
    y, weights = data.columns[spec.schema.response][weights > 0], weights[weights > 0]
    if y.ndim > 1:
        raise InputError('A density plot needs a response that is one number: use "estimates".')
    fitted = _Fitted(solution, typical_rows(data, _ROWS))
    has_support, is_discrete, atoms = _nature(fitted, y)
    between = np.where(np.isin(y, atoms), np.inf, y)  # atoms keep their share of the area
    edges = _edges(fitted.y, between, weights.sum(), is_discrete)
    grid = _grid(edges, is_discrete)
    grid = grid[~np.isin(grid, atoms)]
    curve = fitted.density(grid, has_support=has_support)
    if not has_support:
        _require_plausible(curve, grid, edges, is_discrete)
    chances = [(a, np.average(y == a, weights=weights), fitted.masses(a).mean()) for a in atoms]

    page = Canvas(ax)
    observed = histograms.heights(between, edges, weights)
    name = "Fitted" if len(fitted.rows) == 1 else "Fitted, averaged over rows"
    if is_discrete and edges[1] - edges[0] == 1:
        _draw_counts(page.ax, edges, observed, grid, curve, name)
    else:
        _draw_density(page.ax, edges, observed, grid, curve, name)
    _draw_atoms(page.ax, chances)
    response = literal(spec.schema.source(spec.schema.response))
    page.ax.set_xlabel(histograms.axis_name(response, edges, y[~np.isin(y, atoms)]))
    page.ax.set_ylabel("Probability" if is_discrete else "Density")
    return page.finish(canvas.status_alert(solution.estimate.status))


def typical_rows(data: Dataset, most: int) -> Columns:
    """Each row as often as its weight says, or else ``most`` rows in proportion to the weights."""
    totals = np.cumsum(data.sample.weights[: data.rows])
    count = most if (totals % 1).any() else int(min(totals[-1], most))
    shares = (np.arange(count) + np.random.default_rng(0).uniform(0.01, 0.99, count)) / count
    index = np.searchsorted(totals, shares * totals[-1])
    return {name: column[index] for name, column in data.columns.items()}


def _nature(fitted: _Fitted, y: np.ndarray) -> tuple[bool, bool, np.ndarray]:
    """Whether the model has a usable support, whether it is discrete, and any atoms it has."""
    is_whole = bool((y == y.round()).all())
    try:
        is_atom = fitted.masses(fitted.y) > 0
    except InputError as error:
        # Unchecked, a second column may flag censoring, and then this is no density.
        if isinstance(error, WrongMass) or len(fitted.rows) > 1:
            raise
        halves = fitted.density(fitted.y[:_POINTS] + 0.5, has_support=False)
        is_discrete = is_whole and (not halves.any() or 2 * len(np.unique(fitted.y)) <= len(y))
        return False, is_discrete, np.zeros(0)
    if is_whole and is_atom.all():
        return True, True, np.zeros(0)
    atoms, counts = np.unique(fitted.y[is_atom], return_counts=True)
    return True, False, atoms[np.argsort(-counts)[:_MOST_ATOMS]]


def _edges(typical: np.ndarray, y: np.ndarray, count: float, is_discrete: bool) -> np.ndarray:
    # The typical rows set the width, as they follow the weights; all the rows set the range.
    edges = histograms.bin_edges(typical[np.isin(typical, y)], y, count=count)
    if not is_discrete:
        return edges
    low, high = max(np.ceil(edges[0]), y.min()), min(np.floor(edges[-1]), y.max())
    width = 1 if high - low < _MOST_BARS else np.ceil(edges[1] - edges[0])
    return np.arange(low - 0.5, high + width, width)


def _grid(edges: np.ndarray, is_discrete: bool) -> np.ndarray:
    margin = 0.08 * np.ptp(edges)
    if is_discrete:
        return np.unique(
            np.linspace(edges[0] - margin - 1, edges[-1] + margin + 1, _POINTS).round()
        )
    return np.linspace(edges[0] - margin, edges[-1] + margin, _POINTS)


def _require_plausible(curve: Array, grid: Array, edges: Array, is_discrete: bool) -> None:
    """With no support to check it on, refuse what is plainly not a normalised density."""
    masses = np.sort((curve * np.gradient(grid))[(edges[0] <= grid) & (grid <= edges[-1])])
    sure = masses if is_discrete else masses[:-1]  # one point may sit on a pole
    if masses.sum() < 0.2 or sure.sum() > 1.2:
        raise InputError(
            "A density plot needs a logpdf whose total mass is 1. Give it all of its constants, "
            "and give Model a support=."
        )


def _draw_counts(
    ax: Axes, edges: np.ndarray, observed: Array, grid: Array, curve: Array, name: str
) -> None:
    ax.bar(edges[:-1] + 0.5, observed, 0.85, color="C0", alpha=0.45, label="Data")
    ax.plot(grid[curve > 0], curve[curve > 0], "o", color=canvas.ink(), markersize=4, label=name)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.margins(y=0.22)  # room for the legend


def _draw_density(
    ax: Axes, edges: np.ndarray, observed: Array, grid: Array, curve: Array, name: str
) -> None:
    histograms.bars(ax, observed, edges, label="Data")
    shown = np.convolve(curve > 0, np.ones(3))[1:-1] > 0  # with the drop where the support ends
    ax.plot(grid, np.where(shown, curve, np.nan), color=canvas.ink(), linewidth=1.4, label=name)
    if curve.max() > 2 * observed.max() > 0:  # a pole would flatten everything else
        ax.set_ylim(0, 2 * observed.max())


def _draw_atoms(ax: Axes, chances: list[tuple[float, float, float]]) -> None:
    """Probabilities are not densities, so each atom is marked and its figures are written out."""
    for i, (atom, seen, expected) in enumerate(chances):
        label = f"At {atom:.4g}: " + literal(f"{seen:.1%} of data, {expected:.1%} fitted")
        ax.axvline(atom, color=f"C{i + 1}", linewidth=2.5, label=label)


def _log_densities(likelihood: Likelihood, theta: Array, rows: Columns, y: Array) -> Array:
    def at(row: Columns, value: Array) -> Array:
        return likelihood.density(theta, row | {likelihood.density.response: value})

    return jax.vmap(jax.vmap(at, (None, 0)), (0, None))(rows, y)
