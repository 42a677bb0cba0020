"""Many data sets that the user holds: along a leading axis, or as the groups of one table."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxmle._estimation.problem import Groups
from jaxmle._likelihood.alignment import align, read_aligned
from jaxmle._likelihood.likelihood import Sample
from jaxmle._likelihood.specification import Specification, require_float64
from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._simulation.chunk import (
    CLUSTERS,
    EXTRAS,
    FREQUENCIES,
    LENGTH,
    SAMPLING,
    Chunk,
    read_extras,
)
from jaxmle._simulation.runner import Lanes
from jaxmle._spec import tables
from jaxmle._spec.binding import unknown_name
from jaxmle._spec.codes import to_codes
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns, Table, by_name_or_value, check_weights

# Padding that costs about as much time as a tenth of compiling for one more length.
_PADDING_WORTH_A_PROGRAM = 2**19


class Stacked(NamedTuple):
    """Data sets of one length. The columns in ``own`` have a leading axis over them."""

    shared: Columns
    own: Columns
    rows: int

    def chunk(self, lanes: Lanes) -> Chunk:
        return Chunk(self.shared, {name: v[lanes.numbers] for name, v in self.own.items()})


def read_stacked(
    spec: Specification, data: Any, batched: Any, options: Mapping[str, Any]
) -> Stacked:
    """Check data whose response, and whose columns in ``batched``, have a leading axis."""
    require_float64()
    schema = spec.schema
    sources = schema.sources(data, _names(spec, data))
    marked = _batched_arguments(spec, list(sources), batched, options)
    response = schema.convert(schema.response, sources[schema.response])
    if response.ndim < 2 or not response.size:
        raise InputError(
            f"fit_many needs by=, or a response of shape (data sets, rows), but "
            f"{schema.source(schema.response)!r} has shape {response.shape}."
        )
    count, rows = response.shape[:2]
    columns = {schema.response: response[..., 0] if response.shape[2:] == (1,) else response}
    for name in list(sources)[1:]:
        leading = (count, rows) if name in marked else (rows,)
        columns[name] = _column(spec, name, sources[name], leading)
    shapes = {name: column.shape[1 + (name in marked) :] for name, column in columns.items()}
    table = align(spec, Table(columns, {}, schema.headers(sources, columns)), shapes)
    shared, own = _stacked_extras(data, count, rows, options)
    for name, column in table.columns.items():
        (own if name in marked else shared)[name] = column
    if not is_traced(shared, own):
        counted = np.broadcast_to(counts(shared | own) > 0, (count, rows))
        _refuse_missing(spec, shared, own, counted)
        spec.admission.check(Sample(own, counted), shared)
        if (clusters := (shared | own).get(CLUSTERS)) is not None:
            which = np.nonzero(counted)[0]
            clusters = np.broadcast_to(clusters, counted.shape)[counted]
            _refuse_one_cluster(which, clusters, "data set", range(count))
    return Stacked(shared, own, rows)


def _column(spec: Specification, name: str, source: Any, leading: tuple[int, ...]) -> Array:
    """One argument's values, whose shape must begin with ``leading``."""
    if isinstance(source, dict) and len(leading) > 1:
        # Of the columns that make up one vector, some may be shared.
        for part, values in source.items():
            if (values := tables.to_floats(values, part)).shape == leading[1:]:
                source[part] = namespace(values).broadcast_to(values, leading)
    column = spec.schema.convert(name, source)
    if column.shape[: len(leading)] != leading:
        advice = "is batched" if len(leading) > 1 else "is not named in batched="
        cure = f" If it differs between data sets, pass batched=[{name!r}]." * (len(leading) == 1)
        raise InputError(
            f"{spec.schema.source(name)!r} {advice}, so its shape must begin with {leading}, but "
            f"it is {column.shape}.{cure}"
        )
    return column


def _names(spec: Specification, data: Any) -> tuple[str, ...]:
    return spec.schema.names + tuple(n for n in spec.law_only if spec.schema.has(data, n))


def _batched_arguments(
    spec: Specification, names: list[str], batched: Any, options: Mapping[str, Any]
) -> set[str]:
    """``batched`` names arguments, or the columns behind them. Weights show it by their shape."""
    valid: dict[Any, str | None] = {v: None for v in options.values() if isinstance(v, str)}
    for name in names:
        valid |= dict.fromkeys(
            [*(spec.schema.parts(name) or [spec.schema.source(name)]), name], name
        )
    if not isinstance(batched, Iterable | None) or getattr(batched, "shape", None) == ():
        raise InputError(
            f"batched must list the columns that differ between data sets, not be {batched!r}."
        )
    chosen = [batched] if isinstance(batched, str) else list(() if batched is None else batched)
    for name in chosen:
        if not isinstance(name, Hashable) or name not in valid:
            raise InputError(f"batched names {unknown_name(name, names)}")
    return {spec.schema.response, *filter(None, map(valid.get, chosen))}


def _stacked_extras(
    data: Any, count: int, rows: int, options: Mapping[str, Any]
) -> tuple[Columns, Columns]:
    """The weights and clusters that all data sets share, and those of shape (count, rows)."""
    shared: Columns = {}
    own: Columns = {}
    for name in EXTRAS:
        role = name.strip("()")
        given = by_name_or_value(data, options[role], role)
        if given is None or np.shape(given) != (count, rows):
            shared |= read_extras(None, rows, {role: given})
        elif name == CLUSTERS:
            each = [read_extras(None, rows, {role: labels})[name] for labels in _rows_of(given)]
            own[name] = namespace(each).stack(each)
        else:
            own[name] = check_weights(tables.to_floats(given, role).ravel(), role).reshape(
                count, -1
            )
            if not is_traced(own[name]) and not (filled := own[name].any(1)).all():
                raise InputError(f"{role} is zero in every row of data set {filled.argmin()}.")
    return shared, own


def _rows_of(labels: Any) -> Any:
    return labels if tables.header(labels) is None else np.asarray(labels)


def _refuse_missing(spec: Specification, shared: Columns, own: Columns, counted: Array) -> None:
    table = shared | own
    for name in (name for name in table if name not in EXTRAS):
        if name in shared:
            tables.refuse_missing(table[name], spec.schema.source(name), counted.any(0))
            continue
        missing = np.isnan(table[name]).reshape(*counted.shape, -1).any(2) & counted
        if missing.any():
            which = missing.any(1).argmax()
            raise InputError(
                f"Column {spec.schema.source(name)!r} has missing values in data set {which}, in "
                f"{tables.describe_rows(missing[which])}. No row is dropped for you: give such "
                "rows freq_weights of zero, or use by= for data sets of unequal sizes. "
                + tables.HOW_TO_FILL
            )


def counts(table: Columns) -> Any:
    """How many observations each row is."""
    return table.get(FREQUENCIES, 1.0) * (table.get(SAMPLING, 1.0) > 0)


class Grouped(NamedTuple):
    """The groups of one table, whose rows have been sorted by group."""

    table: Columns
    starts: np.ndarray
    sizes: np.ndarray
    rows: int  # to which each group is padded
    padded: bool

    def chunk(self, lanes: Lanes) -> Chunk:
        sizes, place = self.sizes[lanes.numbers, None], np.arange(self.rows)
        rows = self.starts[lanes.numbers, None] + np.minimum(place, sizes - 1)
        own = {name: column.take(rows, axis=0) for name, column in self.table.items()}
        if self.padded:
            own[FREQUENCIES] = own.get(FREQUENCIES, 1.0) * (place < sizes)
        return Chunk({}, own | {LENGTH: sizes[:, 0]})

    @property
    def observations(self) -> np.ndarray:
        rows = len(next(iter(self.table.values())))
        return np.add.reduceat(np.broadcast_to(counts(self.table), rows), self.starts)

    def by_length(self, padded: bool) -> Iterator[tuple[np.ndarray, "Grouped"]]:
        """Which groups can share a compiled program, and those groups."""
        lengths = _padded_lengths(self.sizes) if padded else self.sizes
        for length in np.unique(lengths):
            which = np.flatnonzero(lengths == length)
            yield (
                which,
                Grouped(self.table, self.starts[which], self.sizes[which], int(length), padded),
            )


def read_grouped(
    spec: Specification, data: Any, by: Any, options: Mapping[str, Any]
) -> tuple[Grouped, Groups]:
    """Check a table and split it. Groups come in the order of their labels."""
    require_float64()
    names, weights = _names(spec, data), {r: options[r] for r in ("freq_weights", "prob_weights")}
    columns, weights, _ = read_aligned(spec, data, names, None, **weights)
    column, name = by_name_or_value(data, by, "by"), by if isinstance(by, str) else "by"
    tables.refuse_misalignment({**spec.schema.sources(data, names), "by": column})
    (codes, labels), rows = to_codes(column, name), len(columns[spec.schema.response])
    if len(codes) != rows:
        raise InputError(
            f"by has {len(codes)} rows, but the data have {rows}. It takes one column."
        )
    table = columns | {f"({role})": values for role, values in weights.items()}
    spec.admission.check(Sample(columns, np.broadcast_to(counts(table), rows)))
    table |= read_extras(data, rows, {"cluster": options["cluster"]})
    if CLUSTERS in table:
        counted = np.broadcast_to(counts(table) > 0, rows)
        _refuse_one_cluster(codes[counted], table[CLUSTERS][counted], "group", labels)
        table[CLUSTERS] = _numbered_within(codes, table[CLUSTERS])
    if (np.diff(codes) < 0).any():
        # NumPy sorts short integers by radix, several times faster.
        order = np.argsort(codes.astype(np.min_scalar_type(len(labels))), kind="stable")
        table = {name: values.take(order, axis=0) for name, values in table.items()}
    sizes = np.bincount(codes)
    grouped = Grouped(table, np.cumsum(sizes) - sizes, sizes, int(sizes.max()), False)
    if not (filled := grouped.observations > 0).all():
        raise InputError(f"The weights are zero in every row of group {labels[filled.argmin()]!r}.")
    return grouped, Groups(name, tuple(labels))


def _refuse_one_cluster(which: np.ndarray, clusters: np.ndarray, noun: str, labels: Any) -> None:
    """``which`` gives the data set of each row that counts."""
    stride = clusters.max() + 1
    if (alone := np.bincount(np.unique(which * stride + clusters) // stride) == 1).any():
        more = f", as in {alone.sum() - 1:,} more" if alone.sum() > 1 else ""
        raise InputError(
            f"cluster has only one label in {noun} {labels[alone.argmax()]!r}{more}; a cluster "
            "covariance needs several."
        )


def _numbered_within(groups: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Number each group's clusters from 0."""
    stride = clusters.max() + 1
    pairs, codes = np.unique(groups * stride + clusters, return_inverse=True)
    return codes - np.searchsorted(pairs, groups * stride)


def _padded_lengths(sizes: np.ndarray) -> np.ndarray:
    """A power of two for each size, and as few different ones as waste little time."""
    lengths = 2 ** np.ceil(np.log2(np.maximum(sizes, 8))).astype(int)
    kept = lengths.max()
    for length in np.unique(lengths)[::-1]:
        if np.count_nonzero(lengths <= length) * (kept - length) > _PADDING_WORTH_A_PROGRAM:
            kept = length
        lengths[lengths == length] = kept
    return lengths
