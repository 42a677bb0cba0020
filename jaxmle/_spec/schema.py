"""Which argument of the log-density is a parameter, and which column feeds each of the others."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._spec import tables
from jaxmle._spec.binding import Signature, unknown_name
from jaxmle._spec.errors import InputError
from jaxmle._spec.names import Names, as_names, bears_on, places

Columns = dict[str, Array]
"""float64 arrays by argument name, with rows on axis 0."""

Headers = dict[str, Names]
"""The names along the last axis of each argument that has some."""


class Table(NamedTuple):
    """The user's data, checked."""

    columns: Columns
    weights: Columns  # by option, such as "freq_weights"
    headers: Headers


class Schema:
    """Reads a model's columns out of the user's data."""

    def __init__(
        self, logpdf: Signature, parameters: Sequence[str], renames: Mapping[str, Any] | None
    ):
        self.response = logpdf.leading[0]
        self._renames = _read_renames(renames)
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

    def parts(self, name: str) -> list[Any] | None:
        """The columns that an argument receives as a vector, if ``columns=`` lists some."""
        source = self.source(name)
        return source if isinstance(source, list) else None

    def headers(self, sources: Mapping[str, Any], columns: Columns) -> Headers:
        """Those of the ``columns`` that `convert` made of frames, or of lists of columns."""
        headers: Headers = {}
        for name, source in sources.items():
            if type(source) is not np.ndarray and columns[name].ndim > 1:
                first = source[0] if _are_frames(source) else source
                names = self.parts(name) if isinstance(source, _Parts) else tables.header(first)
                headers |= {name: as_names(names)} if names else {}
        return headers

    def has(self, data: Any, name: str) -> bool:
        """Whether ``data`` holds what feeds this argument."""
        if (present := tables.column_names(data)) is None:
            return name == self.response
        return all(part in present for part in self.parts(name) or [self.source(name)])

    def read(self, data: Any, names: Iterable[str], **weights: Any) -> Table:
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
        return Table(columns, weights, self.headers(sources, columns))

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
        listed = self.parts(name)
        if listed is None or not isinstance(source, _Parts):
            label = name if listed else self.source(name)
            return tables.to_floats(_alike(source, label) if _are_frames(source) else source, label)
        parts = {part: tables.to_floats(source[part], part) for part in listed}
        tables.refuse_misalignment(source)
        self.check_lengths(parts)
        xp = namespace(parts)
        return xp.moveaxis(xp.stack([parts[part] for part in listed]), 0, -1)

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
        if self.parts(name):
            return _Parts((part, tables.pick(data, part, purpose)) for part in source)
        return tables.pick(data, source, purpose)


class _Parts(dict[Any, Any]):
    """The columns that one argument receives as a vector."""


def _read_renames(renames: Any) -> dict[str, Any]:
    """Check ``columns=``. Each sequence of names becomes a list."""
    example = """such as {"y": "weight", "X": ["age", "dose"]}"""
    if not isinstance(renames, Mapping | None):
        raise InputError(f"columns must map arguments to columns, {example}, not be {renames!r}.")
    checked = {}
    for name, source in (renames or {}).items():
        checked[name] = list(source) if tables.is_sequence(source) else source
        parts = checked[name] if tables.is_sequence(source) else [source]
        if not parts or not all(isinstance(part, Hashable) and part is not None for part in parts):
            raise InputError(
                f"columns must map {name!r} to a column's name or a list of names, not {source!r}."
            )
    return checked


def _are_frames(source: Any) -> bool:
    return type(source) in (list, tuple) and bool(source) and all(map(tables.header, source))


def _alike(frames: Sequence[Any], label: Any) -> list[Array]:
    """A frame for each data set, as arrays whose columns are in the order of the first."""
    first, arrays = as_names(tables.header(frames[0]) or ()), []
    for i, frame in enumerate(frames):
        names, array = as_names(tables.header(frame) or ()), tables.to_floats(frame, label)
        if bears_on(names, first):
            array = array[:, places(names, first, f"frame {i} of {label!r}", "those of frame 0")]
        arrays.append(array)
    return arrays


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
