"""The log-likelihood as a landscape that host code can explore, and its form near one point."""

from functools import cached_property, partial

import jax
import numpy as np

from jaxmle._estimation.climb import Summit, climb, through_chart
from jaxmle._estimation.plan import Chart, Plan
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics import settings
from jaxmle._numerics.arrays import EPS, Array, irregular_signs


class Terrain:
    """One sample's log-likelihood, as a function of search coordinates."""

    def __init__(self, likelihood: Likelihood, sample: Sample, plan: Plan):
        self.likelihood = likelihood
        self.plan = jax.tree.map(np.asarray, plan)
        with settings.usual():
            self.sample, self.chart = jax.device_put((sample, plan.chart))
        self.logarithmic = likelihood.layout.logarithmic(self.plan.chart.held)
        self.rows = np.count_nonzero(sample.weights)

    def height(self, u: np.ndarray) -> float:
        """The log-likelihood; minus infinity wherever it is not a finite number."""
        value = self.likelihood.program(_height)(self.sample, self.chart, u)[0]
        return value if np.isfinite(value) else -np.inf

    def theta(self, u: np.ndarray) -> np.ndarray:
        return self.likelihood.program(_height)(self.sample, self.chart, u)[1]

    def on_declared_scale(self, u: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Directions at ``u``, the columns of ``moves``, as directions of ``theta``."""
        return self.likelihood.program(_declared)(self.chart, u, moves)

    def climb(
        self,
        u: np.ndarray,
        free: np.ndarray,
        steps: int,
        *,
        scaled: bool = True,
        chart: Chart | None = None,
    ) -> Summit:
        """Newton's method from ``u``. With no steps it gives the derivatives there."""
        plan = Plan(chart or self.chart, u, free, np.int64(steps), np.bool_(scaled))
        return self.likelihood.program(climb)(self.sample, plan)


def _height(likelihood: Likelihood, sample: Sample, chart: Chart, u: Array) -> tuple[Array, Array]:
    theta = chart.theta(likelihood.layout, u)
    return likelihood.total(theta, sample), theta


def _declared(likelihood: Likelihood, chart: Chart, u: Array, moves: Array) -> Array:
    return through_chart(partial(chart.theta, likelihood.layout), u, moves)[1]


class Spot:
    """What the derivatives at a summit say of its surroundings, and how far to trust them."""

    def __init__(self, terrain: Terrain, summit: Summit, free: np.ndarray):
        self.terrain, self.summit, self.free = terrain, summit, free
        self.u, self.value = summit.u, summit.value
        self.bend = np.where(free, np.sqrt(abs(np.diag(summit.curvature))), 0)
        self.broken = free & ~np.isfinite(summit.gradient + summit.curvature.sum(1))
        self.bent = (self.bend > 0) & ~self.broken

    @cached_property
    def spread(self) -> np.ndarray:
        """Each coordinate's standard error when all the others are known."""
        return 1 / self.bend

    @cached_property
    def extent(self) -> np.ndarray:
        """A length that is neither negligible nor absurd for each coordinate."""
        size = np.maximum(abs(self.u), abs(self.u - self.terrain.plan.start))
        return np.where(self.terrain.logarithmic | (size == 0), 1, size)

    @cached_property
    def width(self) -> np.ndarray:
        """How far each free coordinate moves to change the log-likelihood by about 1."""
        width = 1 / np.fmax(self.bend, abs(self.summit.gradient))
        width = np.where(self.terrain.logarithmic, np.fmin(width, 1), width)
        return np.where(np.isfinite(width) & (width > 0), width, self.extent) * self.free

    @cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues of the unit-diagonal curvature, and its axes as moves in ``u``."""
        bend = self.bend[self.bent]
        scaled = self.summit.curvature[np.ix_(self.bent, self.bent)] / bend / bend[:, None]
        values, vectors = np.linalg.eigh(np.clip(scaled, -1e100, 1e100))
        axes = np.zeros((len(self.u), len(values)))
        axes[self.bent] = vectors / bend[:, None]
        return values, axes

    @cached_property
    def root(self) -> np.ndarray:
        """Moves of one standard error, were every curvature positive and above rounding."""
        values, axes = self.spectrum
        return axes / np.sqrt(np.maximum(abs(values), EPS))

    @cached_property
    def newton(self) -> np.ndarray:
        """Newton's step, turned uphill along any axis of negative curvature."""
        return self.root @ (self.summit.gradient @ self.root)

    def following(self, i: int) -> np.ndarray:
        """The move of one standard error in coordinate ``i``, with the others keeping up."""
        return self.root @ (self.root[i] / np.linalg.norm(self.root[i]))

    @cached_property
    def gain_left(self) -> float:
        """About how much the gradient says is still to be gained."""
        if self.broken.any() or self.summit.gradient[~self.bent].any():
            return np.inf
        values, axes = self.spectrum
        return ((self.summit.gradient @ axes) ** 2 / np.maximum(abs(values), 1e-12)).sum() / 2

    @cached_property
    def noise(self) -> float:
        """The rounding error of the log-likelihood here, from third differences of tiny moves."""
        # Far out on an asymptote, a sum such as 1 + exp(u) changes only in rare jumps.
        share = np.where(self.bent & (self.bend * self.extent < 0.1), 1e-3, 1e-7)
        tiny = np.maximum(share * np.minimum(self.width, self.extent), 4 * np.spacing(abs(self.u)))
        move = tiny * self.free * irregular_signs(len(self.u))
        heights = [self.terrain.height(self.u + k * move) for k in range(1, 7)]
        errors = abs(np.diff(heights, 3)) / 3
        measured = np.sort(errors)[1] if np.isfinite(errors).all() else 0
        return measured + EPS * abs(self.value)

    @property
    def same_height(self) -> float:
        """A search from here that gains less than this has found no other maximum."""
        return 1e-4 + 100 * self.noise

    @cached_property
    def stationary(self) -> bool:
        return self.gain_left < 1e-7 or self.gain_left < min(100 * self.noise, 0.1)

    @cached_property
    def walled(self) -> bool:
        """Whether the support ends so near that its curvature hides every other slope."""
        sharp = np.flatnonzero(self.bent & (self.width < 1e-3 * self.extent)).tolist()
        moves = (side * self.width[i] * self.axis(i) for i in sharp for side in (1, -1))
        return any(np.isinf(self.drop(move)) for move in moves)

    def is_quadratic(self, move: np.ndarray, shortest: float = 0) -> bool:
        """Whether, at some distance, the fall both ways is that of a move of one standard error."""
        return any(
            all(0.35 < self.drop(side * length * move) / length**2 < 0.65 for side in (1, -1))
            for length in (3e-2, 3e-3, 3e-4, 1e-4, 0.5, 1.5)
            if length > shortest
        )

    def others(self, i: int) -> np.ndarray:
        """The free coordinates but ``i``."""
        return self.free & (self.axis(i) == 0)

    def drop(self, move: np.ndarray) -> float:
        """How much lower the log-likelihood is after ``move``."""
        return self.value - self.terrain.height(self.u + move)

    def axis(self, i: int) -> np.ndarray:
        return (np.arange(len(self.u)) == i).astype(float)
