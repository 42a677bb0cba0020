"""Row by row bookkeeping."""

from typing import NamedTuple

import numpy as np

from jaxmle._numerics.arrays import Array
from jaxmle._spec.schema import Columns


class Distinct(NamedTuple):
    """The distinct rows of a table, their number, and which of them each row is."""

    columns: Columns
    size: int
    index: Array


def distinct(columns: Columns, n: int) -> Distinct:
    """Merge equal rows. They are sorted by a hash, which is quicker than by their entries."""
    columns = {name: np.asarray(column, float) for name, column in columns.items()}
    if not columns:
        return Distinct({}, 1, np.zeros(n, np.int32))
    bits = np.concatenate([c.reshape(n, -1) for c in columns.values()], axis=1).view(np.uint64)
    multipliers = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64)
    order = np.argsort((bits ^ (bits >> 32)) @ (2 * multipliers + 1))
    bits = bits[order]
    new = np.concatenate([[True], (bits[1:] != bits[:-1]).any(axis=1)])
    index = np.empty(n, np.int32)
    index[order] = np.cumsum(new) - 1
    return Distinct(take(columns, order[new]), int(new.sum()), index)


def take(columns: Columns, rows: Array) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def length(columns: Columns, default: int | None) -> int:
    """The number of rows."""
    return next((len(column) for column in columns.values()), default or 1)
