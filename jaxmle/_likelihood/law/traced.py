"""Expectations and draws that can be traced, for a few rows at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxmle._likelihood.law.interface import RowFunction
from jaxmle._likelihood.law.response import (
    Response,
    atom_masses,
    flat_size,
    hints,
    off_atoms,
    padded_blocks,
    pick_atom,
)
from jaxmle._likelihood.law.rows import take
from jaxmle._likelihood.law.survey import MASS_TOLERANCE
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.quadrature.locate import locate
from jaxmle._numerics.quadrature.march import March, Step
from jaxmle._spec.schema import Columns
from jaxmle._spec.support import Extent

_LANES = 128
_MOST_TERMS = 100_000


def expect(
    response: Response,
    squared: bool,
    slack: float,
    f: RowFunction,
    theta: Array,
    columns: Columns,
    weights: Array,
    axes: Array | None = None,
) -> tuple[Array, Array]:
    """The weighted sum of E[f], flattened, or of E[f fᵀ]; and the worst row's relative error.

    ``f`` is taken along any ``axes``, but its error is judged before, where nothing cancels.
    """
    if not columns:
        weights = weights.sum(keepdims=True)
    kind, width = response.kind(theta, columns), flat_size(response.template(f, theta, columns))
    rows = len(weights)
    blocks = padded_blocks(rows, min(rows, _LANES if kind.ranged else 8 * _LANES))
    weights = jnp.pad(weights, (0, blocks.size - rows)).reshape(blocks.shape)

    def add_block(total: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
        index, weight = block
        # A row of weight 0 may be padding, whose covariates are not valid.
        index = jnp.where(weight != 0, index, index[jnp.argmax(weight != 0)])
        batch = _Batch(response, f, theta, take(columns, index), len(index))

        def add(total: Array, masses: Array, values: Array) -> Array:
            values = jnp.where(((masses != 0) & (weight != 0)[:, None])[..., None], values, 0.0)
            values = values if axes is None else values @ axes
            terms = (
                jnp.where((weight != 0)[:, None], weight[:, None] * masses, 0.0)[..., None] * values
            )
            return total + (
                jnp.einsum("rmi,rmj->ij", terms, values) if squared else terms.sum((0, 1))
            )

        total = add(total, batch.masses, batch.values) if kind.atoms else total
        total, error = batch.fold(
            lambda total, step: add(total, step.masses, step.values), total, squared, slack
        )
        return total, jnp.where(weight != 0, error, 0.0).max()

    width = width if axes is None else axes.shape[1]
    zero = jnp.zeros((width, width) if squared else width)
    total, errors = jax.lax.scan(add_block, zero, (blocks, weights))
    return total, jnp.where(jnp.isfinite(total).all(), errors.max(), jnp.inf)


def draw(response: Response, theta: Array, u: Array, columns: Columns) -> Array:
    """One draw for each row and its uniform number, with no table."""
    rows = len(u)

    def draw_block(index: Array) -> Array:
        batch = _Batch(response, None, theta, take(columns, index), len(index))
        return batch.draw(u[index])

    return jax.lax.map(draw_block, padded_blocks(rows, min(rows, _LANES))).ravel()[:rows]


def count_up(response: Response, theta: Array, u: Array, columns: Columns) -> Array:
    """As ``draw``, for small counts: add probabilities from the lowest until they reach ``u``."""
    low, high = (end[:, 0] for end in response.extents(theta, columns, len(u))[:2])

    def short(state: tuple[Array, Array, Array]) -> Array:
        step, total, _ = state
        return (step < _MOST_TERMS) & ((total < u) & (low + step <= high)).any()

    def add(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        step, total, y = state
        log_mass = response.grid(None, theta, columns, (low + step)[:, None])[0][:, 0]
        mass = jnp.where(low + step <= high, jnp.exp(log_mass), 0.0)
        mass = jnp.where(total < u, mass, 0.0)
        return step + 1, total + mass, jnp.where(mass > 0, low + step, y)

    zero = jnp.zeros_like(u)
    _, total, y = jax.lax.while_loop(short, add, (jnp.zeros(()), zero, zero + jnp.nan))
    return jnp.where(total > u - 1e-9, y, jnp.nan)


class _Batch:
    """The atoms of some rows, and the means to march over their ranges."""

    def __init__(
        self, response: Response, f: RowFunction | None, theta: Array, columns: Columns, rows: int
    ) -> None:
        self.response, self.f, self.theta, self.columns = response, f, theta, columns
        self.kind = response.kind(theta, columns)
        self.extent: Extent = jax.lax.stop_gradient(response.extents(theta, columns, rows))
        log_density, self.values = response.grid(f, theta, columns, self.extent.atoms)
        self.masses = atom_masses(log_density, self.extent.atoms)
        self.rest = 1 - self.masses.sum(axis=1, keepdims=True)

    def fold(
        self, visit: Callable[[Any, Step], Any], carry: Any, squared: bool, slack: float
    ) -> tuple[Any, Array]:
        if not self.kind.ranged:
            return carry, jnp.abs(self.rest[:, 0])
        return (
            self._march()
            ._replace(squared=squared, slack=slack)
            .run(visit, carry, self.values.shape[2])
        )

    def draw(self, u: Array) -> Array:
        thresholds = jnp.cumsum(self.masses, axis=1)
        if self.kind.ranged:
            y, error = self._march().draw(u[:, None] - (1 - self.rest))
        else:
            y, error = jnp.full_like(u, jnp.nan), jnp.abs(self.rest[:, 0])
            thresholds = thresholds / thresholds[:, -1:]
        y = pick_atom(u, self.extent.atoms, thresholds, y)
        return jnp.where(error < MASS_TOLERANCE, y, jnp.nan)

    def _march(self) -> March:
        low, high, atoms = self.extent
        theta, columns = jax.lax.stop_gradient((self.theta, self.columns))

        def log_density(y: Array) -> Array:
            return self.response.grid(None, theta, columns, off_atoms(y, atoms))[0]

        def integrand(y: Array) -> tuple[Array, Array]:
            return self.response.grid(self.f, self.theta, self.columns, off_atoms(y, atoms))

        chart = locate(log_density, low, high, hints(theta, len(low)), self.kind.discrete)
        return March(integrand, chart, self.kind.discrete, jax.lax.stop_gradient(self.rest))
