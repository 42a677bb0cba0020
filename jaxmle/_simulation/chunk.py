"""The data sets of one chunk, and how each becomes an ordinary `Dataset`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxmle._likelihood.alignment import listed_order
from jaxmle._likelihood.dataset import Dataset, assemble
from jaxmle._likelihood.likelihood import Sample
from jaxmle._likelihood.specification import Specification
from jaxmle._simulation.runner import Lanes
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns, by_name_or_value, check_weights

# What a table may hold besides the model's columns, under names that no argument can have.
EXTRAS = FREQUENCIES, SAMPLING, CLUSTERS = "(freq_weights)", "(prob_weights)", "(cluster)"
LENGTH = "(length)"  # one number: the rows that are not padding


class Chunk(NamedTuple):
    """Columns that all lanes share, and columns with a leading axis over lanes, which prevail."""

    shared: Columns
    own: Columns

    def table(self, lane: int) -> Columns:
        """One lane's columns, on the host."""
        own = {name: np.asarray(column)[lane] for name, column in self.own.items()}
        length = own.pop(LENGTH, None)
        return {name: np.asarray(column)[:length] for name, column in (self.shared | own).items()}


class Source(Protocol):
    """Makes the data sets of any chunk."""

    @property
    def rows(self) -> int: ...

    def chunk(self, lanes: Lanes) -> Chunk: ...


def dataset_of(spec: Specification, table: Columns) -> Dataset:
    """One lane's data set. Under a trace it has no padding."""
    if missing := [spec.schema.source(name) for name in spec.schema.names if name not in table]:
        raise InputError(
            f"{spec.name} reads the columns {missing}, which are neither drawn nor in data=."
        )
    columns = {name: table[name] for name in (*spec.schema.names, *spec.law_only) if name in table}
    data = assemble(spec, columns, table.get(FREQUENCIES), table.get(SAMPLING))
    return replace(data, clusters=table.get(CLUSTERS))


def read_extras(data: Any, rows: int, options: Mapping[str, Any]) -> Columns:
    """The weights and clusters among a fit's ``options``, as further columns."""
    extras: Columns = {}
    for name in EXTRAS:
        role = name.strip("()")
        if options.get(role) is None:
            continue
        given = by_name_or_value(data, options[role], role)
        if name == CLUSTERS:
            extras[name] = Dataset(Sample({}, np.ones(rows)), rows).clustered(given).clusters
            continue
        extras[name] = weights = check_weights(given, role)
        if len(weights) != rows:
            raise InputError(f"{role} has {len(weights)} rows, but the data have {rows}.")
    return extras


def table_of(data: Dataset) -> Columns:
    """The inverse of `dataset_of`, less the rows of weight zero."""
    weights, counts = data.sample.weights[: data.rows], data.counts[: data.rows]
    table = dict(data.columns)
    if ((counts != 1) & (counts != 0)).any():
        table[FREQUENCIES] = counts
    if data.has_sampling_weights:
        table[SAMPLING] = weights / np.where(counts > 0, counts, 1)
    if data.clusters is not None:
        table[CLUSTERS] = data.clusters
    table = {name: column[counts > 0] for name, column in table.items()}
    if CLUSTERS in table:
        table[CLUSTERS] = np.unique(table[CLUSTERS], return_inverse=True)[1]
    return table


def as_user_table(spec: Specification, columns: Columns) -> Columns:
    """Columns under the names that they have in the user's data."""
    table: Columns = {}
    for name, column in columns.items():
        if spec.schema.parts(name):
            parts = listed_order(spec, name, columns)
            table |= {part: column[..., i] for i, part in enumerate(parts)}
        else:
            table[spec.schema.source(name)] = column
    return table
