"""Turn data as people hold them into float64 arrays, or say exactly why not."""

import math
import numbers
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._numerics.arrays import Array, is_traced
from jaxmle._numerics.compiling import under_transform
from jaxmle._spec.binding import listing, suggestion
from jaxmle._spec.errors import InputError

_NUMBERS = (numbers.Real, Decimal, np.bool_)
_MISSING_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")

HOW_TO_FILL = (
    "Where logpdf never reads the value, as with the limit of a row that is not censored, fill it "
    "with any valid number, as table.fillna(1) or np.nan_to_num(column, nan=1) does."
)


def column_names(data: Any) -> list[Any] | None:
    """The names of a table's columns, or None if ``data`` is a bare array."""
    if isinstance(data, np.ndarray):
        return None if data.dtype.names is None else list(data.dtype.names)
    if isinstance(data, Mapping):
        return list(data)
    return header(data)


def header(data: Any) -> list[Any] | None:
    """The names of a pandas, polars or Arrow frame's columns; None for anything else."""
    if attribute(data, "collect") is not None:
        raise InputError("data is a lazy table. Call its collect() first.")
    names = attribute(data, "column_names") or attribute(data, "columns")
    return None if names is None else list(names)


def attribute(data: Any, name: str) -> Any:
    """A true attribute, or None. pandas also answers with any column or entry of that name."""
    if is_pandas(data) and not hasattr(type(data), name):
        return None
    return getattr(data, name, None)


def is_pandas(data: Any) -> bool:
    """Whether this is a frame or a Series, and so has an index."""
    return hasattr(type(data), "iloc")


def is_sequence(value: Any) -> bool:
    """Whether this holds several things in an order, as a list or an index does."""
    sized = hasattr(value, "__len__") and getattr(value, "shape", None) != ()
    return sized and not isinstance(value, str | bytes | set | frozenset | type)


def is_missing(value: Any) -> bool:
    """Whether one object stands for a missing value."""
    return type(value).__name__ in _MISSING_TYPES or (
        isinstance(value, numbers.Number | np.generic) and bool(value != value)
    )


def count_rows(data: Any) -> int:
    """The number of rows of an array or a table, none of whose columns is read."""
    return len(next(iter(data.values()), ()) if isinstance(data, Mapping) else data)


def pick(data: Any, name: Any, wanted_for: str = "") -> Any:
    """One column of a table, as the table holds it."""
    names = column_names(data)
    if names is None:
        raise InputError(
            f"Column {name!r}{wanted_for} is needed, but data is a bare array, which holds only "
            "the response. Pass a mapping of columns or a table."
        )
    if names.count(name) > 1:
        raise InputError(f"The data have {names.count(name)} columns named {name!r}.")
    if name not in names:
        raise InputError(
            f"The data have no column {name!r}{wanted_for}. "
            f"Their columns are {listing(names)}.{suggestion(name, names)}"
        )
    return data[name]


def to_floats(column: Any, name: str) -> Array:
    """A column as float64, with NaN for each missing value. It may share memory with the input."""
    if type(column) is not np.ndarray:
        if under_transform() and is_traced(column):
            return jnp.asarray(column).astype(float)
        if np.ma.isMaskedArray(column):
            return np.where(np.ma.getmaskarray(column), np.nan, to_floats(column.data, name))
        column = to_numpy(column, name)
    if column.dtype.kind in "fiub":
        return column.astype(float, copy=False)
    if column.dtype.kind in "mM":
        raise InputError(f"Column {name!r} holds dates or durations. Convert them to numbers.")
    return _objects_to_floats(column.astype(object), name)


def to_numpy(column: Any, name: str) -> np.ndarray:
    # Arrow turns a missing entry of a dictionary column into some category; its lists keep it.
    if attribute(column, "to_pylist") and attribute(column, "null_count"):
        column = column.to_pylist()
    try:
        return np.asarray(column)
    except ValueError as error:
        raise InputError(
            f"The rows of column {name!r} are not all of one shape. For data sets of unequal "
            "sizes, make one long table and use fit_many(by=...)."
        ) from error


def _objects_to_floats(column: np.ndarray, name: str) -> np.ndarray:
    if column.ndim == 1 and any(isinstance(row, list | tuple | np.ndarray) for row in column[:9]):
        rows = [to_floats(row, name) for row in column]
        return to_floats(rows, name)
    missing = np.vectorize(lambda v: type(v).__name__ in _MISSING_TYPES, otypes=[bool])(column)
    numeric = np.vectorize(lambda v: isinstance(v, _NUMBERS), otypes=[bool])(column)
    if (other := ~missing & ~numeric).any():
        # A list with one string in it arrives as all strings: point to those that cannot be read.
        unreadable = other & ~np.vectorize(_looks_numeric, otypes=[bool])(column)
        other = unreadable if unreadable.any() else other
        example = column[other][0]
        kind = "text" if isinstance(example, str | bytes) else type(example).__name__
        raise InputError(
            f"Column {name!r} must hold numbers, but has {kind} such as {example!r} in "
            f"{describe_rows(other)}. Code categories as 0, 1, 2, ... or as dummy columns."
        )
    return np.where(missing, np.nan, column).astype(float)


def _looks_numeric(value: Any) -> bool:
    return str(value).lstrip("-").replace(".", "", 1).isdigit()


def refuse_missing(column: Array, name: str, counted: Array | None = None) -> None:
    """Refuse NaN in any row that is ``counted``. Infinite values are data, such as open limits."""
    if isinstance(column, jax.core.Tracer) or not _may_hold_nan(column):
        return
    missing = np.isnan(column)
    if counted is not None:
        missing &= counted.reshape(counted.shape + (1,) * (column.ndim - counted.ndim))
    if missing.any():
        raise InputError(
            f"Column {name!r} has missing values in {describe_rows(missing)}. "
            "No row is dropped for you: remove or fill them first. " + HOW_TO_FILL
        )


def _may_hold_nan(column: np.ndarray) -> bool:
    # A dot product is the quickest test, but a long one wakes threads that then hold the cores.
    return math.isnan(np.vdot(column, column) if column.size < 5000 else column.min())


def refuse_misalignment(sources: dict[str, Any]) -> None:
    """Refuse pandas columns whose rows would pair up differently by label and by position."""
    indexed = [(name, column.index) for name, column in sources.items() if is_pandas(column)]
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if not index.equals(first) and len(index) == len(first) and index.isin(first).all():
            raise InputError(
                f"{name!r} and {first_name!r} have the same index labels in another order, so "
                "their rows could be paired by label or by position. Reindex one, or pass arrays."
            )


def describe_rows(mask: np.ndarray, limit: int = 5) -> str:
    """The first rows in which ``mask`` holds anywhere, counted from 0."""
    mask = np.atleast_1d(mask)
    rows = np.flatnonzero(mask.reshape(len(mask), -1).any(1))
    shown = ", ".join(map(str, rows[:limit]))
    more = f" and {len(rows) - limit} more" if len(rows) > limit else ""
    return f"row{'s' * (len(rows) > 1)} {shown}{more} (counted from 0)"
