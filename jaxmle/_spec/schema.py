"""Which argument of the log-density is a parameter, and which column feeds each of the others."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._spec import tables
from jaxmle._spec.binding import Signature, unknown_name
from jaxmle._spec.errors import InputError

Columns = dict[str, Array]
"""float64 arrays by argument name, with rows on axis 0."""


class Schema:
    """Reads a model's columns out of the user's data."""

    def __init__(
        self, logpdf: Signature, parameters: Sequence[str], renames: Mapping[str, Any] | None
    ):
        self.response = logpdf.leading[0]
        self._renames = dict(renames or {})
        self._parameters = tuple(parameters)
        for name in parameters:
            if name == self.response:
                raise InputError(f"{name!r} comes first in logpdf, so it is the response.")
            if name not in logpdf.names and not logpdf.takes_any_name:
                raise InputError(f"params declares {unknown_name(name, logpdf.names)}")
            if name in self._renames:
                raise InputError(f"{name!r} is in both params and columns.")
        others = [name for name in logpdf.names if name not in parameters]
        self.covariates = tuple(n for n in others if n in logpdf.required or n in self._renames)
        self.names = (self.response, *self.covariates)
        self._defaulted = [name for name in others if name not in self.covariates]

    def check_renames(self, also_read: Iterable[str]) -> None:
        """Refuse an entry of ``columns=`` that no function of the model reads."""
        valid = dict.fromkeys((*self.names, *also_read))
        for name in self._renames:
            if name not in valid:
                raise InputError(f"columns maps {unknown_name(name, valid)}")

    def source(self, name: str) -> Any:
        """The user's name for the column, or list of columns, behind an argument."""
        return self._renames.get(name, name)

    def has(self, data: Any, name: str) -> bool:
        """Whether ``data`` holds what feeds this argument."""
        source, present = self.source(name), tables.column_names(data)
        if present is None:
            return name == self.response
        return all(part in present for part in (source if _is_list(source) else [source]))

    def read(self, data: Any, names: Iterable[str], **weights: Any) -> tuple[Columns, Columns]:
        """Checked columns for the arguments ``names``, and those of ``weights`` that are given."""
        sources = self.sources(data, names)
        columns = {name: self.convert(name, source) for name, source in sources.items()}
        if self.response in columns and columns[self.response].shape[1:] == (1,):
            columns[self.response] = columns[self.response][:, 0]
        given = {
            role: by_name_or_value(data, w, role) for role, w in weights.items() if w is not None
        }
        weights = {role: check_weights(column, role) for role, column in given.items()}
        if len(sources) + len(given) > 1:
            tables.refuse_misalignment(sources | given)
        self.check_lengths(columns | weights)
        counted = None if not weights or is_traced(weights) else np.all([*weights.values()], axis=0)
        for name, column in columns.items():
            tables.refuse_missing(column, self.source(name), counted)
        return columns, weights

    def sources(self, data: Any, names: Iterable[str]) -> dict[str, Any]:
        """What feeds each argument, as the user holds it."""
        present = tables.column_names(data)
        for name in self._defaulted:
            if present is not None and name in present:
                raise InputError(
                    f"Column {name!r} shares its name with an argument of logpdf that has a "
                    f"default. Pass columns={{{name!r}: {name!r}}} to read it, or else drop it."
                )
        return {
            name: data if present is None and name == self.response else self._pick(data, name)
            for name in names
        }

    def convert(self, name: str, source: Any) -> Array:
        """One argument's values as float64, not yet checked for missing values."""
        label = self.source(name)
        if not _is_list(label):
            return tables.to_floats(source, label)
        if not isinstance(source, _Parts):
            return tables.to_floats(source, name)
        parts = {part: tables.to_floats(source[part], part) for part in label}
        tables.refuse_misalignment(source)
        self.check_lengths(parts)
        xp = namespace(parts)
        return xp.moveaxis(xp.stack([parts[part] for part in label]), 0, -1)

    def check_lengths(self, columns: Columns) -> None:
        """Refuse columns that are empty, single numbers, or of unequal lengths."""
        lengths = {column.shape[:1] for column in columns.values()}
        if len(lengths) > 1 or () in lengths:
            found = ", ".join(
                f"{self.source(name)!r} has {len(column) if column.ndim else 'a single value'}"
                for name, column in columns.items()
            )
            raise InputError(f"Every column needs the same number of rows, but {found}.")
        if (0,) in lengths:
            raise InputError(
                f"The data have no rows: {self.source(next(iter(columns)))!r} is empty."
            )

    def _pick(self, data: Any, name: str) -> Any:
        source = self.source(name)
        if name in self._renames:
            purpose = f" (for the argument {name!r})"
        elif name == self.response:
            purpose = " (the response; columns= can map it to another name)"
        else:
            purpose = f" (an argument that is not among the parameters {list(self._parameters)})"
        if _is_list(source):
            return _Parts((part, tables.pick(data, part, purpose)) for part in source)
        return tables.pick(data, source, purpose)


class _Parts(dict[Any, Any]):
    """The columns that one argument receives as a vector."""


def _is_list(source: Any) -> bool:
    return not isinstance(source, str) and hasattr(source, "__len__")


def by_name_or_value(data: Any, given: Any, role: str) -> Any:
    """An option that is either a column's name or the column itself."""
    return tables.pick(data, given, f" (for {role})") if isinstance(given, str) else given


def check_weights(column: Any, role: str) -> Array:
    """Weights as a float64 vector that is finite, not negative and not all zero."""
    weights = tables.to_floats(column, role)
    weights = weights[:, 0] if weights.shape[1:] == (1,) else weights
    if weights.ndim != 1:
        raise InputError(f"{role} must hold one number a row, but has shape {weights.shape}.")
    if is_traced(weights):
        return weights
    tables.refuse_missing(weights, role)
    if (bad := (weights < 0) | np.isinf(weights)).any():
        raise InputError(f"{role} is negative or infinite in {tables.describe_rows(bad)}.")
    if len(weights) and not weights.any():
        raise InputError(f"{role} is zero in every row, so no rows are left.")
    return weights
