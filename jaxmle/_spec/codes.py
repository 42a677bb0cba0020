"""Number the labels of groups and clusters."""

from typing import Any

import numpy as np

from jaxmle._spec import tables
from jaxmle._spec.errors import InputError


def to_codes(column: Any, name: str) -> tuple[np.ndarray, list[Any]]:
    """Number the distinct labels of a column 0, 1, 2, ... and list them.

    Ordered categories keep their order. Other labels are sorted.
    """
    if (header := tables.header(column)) is not None and len(header) == 1:
        column = column[header[0]]
    if np.ma.isMaskedArray(column):
        column = np.ma.filled(column.astype(object), np.nan)
    values = tables.to_numpy(column, name)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise InputError(f"{name!r} must hold one label a row, but has shape {values.shape}.")
    if (missing := _missing(column, values)).any():
        raise InputError(
            f"Column {name!r} has missing values in {tables.describe_rows(missing)}. No row is "
            "dropped for you: remove them first, or give them a label."
        )
    if (ranks := _ranks(column)) is not None:
        _, first, codes = np.unique(ranks, return_index=True, return_inverse=True)
        return codes, _listed(values[first])
    try:
        labels, codes = np.unique(values, return_inverse=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name!r} mixes labels of several types, such as text and 1.") from error
    return codes, _listed(labels)


def _listed(labels: np.ndarray) -> list[Any]:
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def _missing(column: Any, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "US" and not isinstance(column, np.ndarray):
        values = np.array(column, object).ravel()  # beside text, NumPy turns NaN into "nan"
    if values.dtype.kind in "OT":
        return np.fromiter(map(tables.is_missing, values), bool, len(values))
    return values != values


def _ranks(column: Any) -> np.ndarray | None:
    """Each row's place among the categories of its column, if they are ordered."""
    kind = tables.attribute(column, "dtype")
    if getattr(kind, "ordered", False):  # pandas
        return np.asarray(getattr(column, "cat", column).codes)
    if type(kind).__name__ == "Enum":  # polars
        return np.asarray(column.to_physical())
    if hasattr(kind, "pyarrow_dtype"):  # Arrow inside pandas
        column = getattr(column, "array", column).__arrow_array__()
    if getattr(tables.attribute(column, "type"), "ordered", False):  # Arrow
        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        return np.asarray(whole.indices)
    return None
