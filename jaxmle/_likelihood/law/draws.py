"""Draws by inversion, from tables that all replicates share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._likelihood.law.survey import Patch, Survey
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.quadrature import table
from jaxmle._numerics.quadrature.table import Table

_FAINTEST = 1e-12
_MOST_ROWS = 30_000
_MOST_CELLS = 2_000_000  # 160 MB


class Tables(NamedTuple):
    """The distribution of each distinct row."""

    atoms: Array  # (rows, A)
    thresholds: Array  # (rows, A), their cumulative probabilities
    range: Table | None
    discrete: Array


def build(survey: Survey) -> Tables | None:
    """Tables for a survey's rows, unless they would take too much memory."""
    if survey.size > _MOST_ROWS:
        return None
    atoms, thresholds = np.empty((2, survey.size, survey.kind.atoms))
    cells: list[table.Cells] = []
    for patch in survey.patches():
        atoms[patch.rows] = patch.extent.atoms
        thresholds[patch.rows] = _thresholds(patch)
        if patch.line:
            for part in table.tabulate(patch.line, patch.integral.panels, _FAINTEST):
                cells.append(part._replace(row=patch.rows[part.row]))
        if sum(len(part.row) for part in cells) > _MOST_CELLS:
            return None
    return Tables(
        atoms,
        thresholds,
        table.assemble(survey.size, cells) if cells else None,
        survey.kind.discrete,
    )


def draw(tables: Tables, row: Array, key: Array) -> Array:
    """One draw for each entry of ``row``, which indexes the tables."""
    u, thresholds = uniforms(key, len(row)), tables.thresholds[row]
    y = jnp.zeros(len(row))
    if tables.range is not None:
        rest = u - thresholds[:, -1] if thresholds.size else u
        y = table.look_up(tables.range, row, jnp.log(jnp.abs(rest) / (1 - u)))
        y = jnp.where(tables.discrete, jnp.floor(y), y)
    return pick_atom(u, tables.atoms[row], thresholds, y)


def pick_atom(u: Array, atoms: Array, thresholds: Array, otherwise: Array) -> Array:
    """The first atom whose threshold is at least ``u``, if there is one."""
    for index in reversed(range(atoms.shape[1])):
        otherwise = jnp.where(u <= thresholds[:, index], atoms[:, index], otherwise)
    return otherwise


def uniforms(key: Array, n: int) -> Array:
    """Uniform numbers strictly between 0 and 1: the SplitMix64 stream that the key seeds.

    JAX's own generator costs more on a CPU than all the rest of a draw. SplitMix64 is from Steele,
    Lea and Flood (2014), "Fast splittable pseudorandom number generators".
    """
    words = jax.random.key_data(key).astype(np.uint64)
    seed = _mix((words[-2] << np.uint64(32)) | words[-1])
    bits = _mix(seed + jnp.arange(1, n + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    mantissa = (bits >> np.uint64(12)) | np.float64(1.0).view(np.uint64)
    return jax.lax.bitcast_convert_type(mantissa, np.float64) - (1 - 2.0**-53)


def _mix(z: Array) -> Array:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _thresholds(patch: Patch) -> Array:
    """Exactly 1 at the last atom where the range holds next to nothing."""
    running = np.cumsum(patch.atom_masses, axis=1)
    rest = np.where(patch.integral.mass > 1e-14, patch.integral.mass, 0.0)
    return running / (running[:, -1:] + rest[:, None])
