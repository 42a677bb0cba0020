"""Put the columns of a frame in the order of the labelled vector that they go with.

Names alone cannot say which vector that is: the two designs of a zero-inflated model share some
names, and each has its own coefficients. Where it matters, the log-density is asked.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxmle._likelihood.lineage import Origins, follow
from jaxmle._likelihood.specification import Specification
from jaxmle._likelihood.tracing import cast
from jaxmle._spec import tables
from jaxmle._spec.binding import listing
from jaxmle._spec.declaration import Leaf
from jaxmle._spec.errors import InputError
from jaxmle._spec.names import Names, as_names, bears_on, partial_match, places
from jaxmle._spec.schema import Columns, Headers, Table

Shapes = Mapping[str, tuple[int, ...]]
"""Of one row of each argument."""

Partners = dict[Leaf, set[str]]
"""The vector arguments that the log-density combines with each labelled parameter."""

_PARTNERS: WeakKeyDictionary[Specification, dict[Any, Partners | None]] = WeakKeyDictionary()
_SUMS = ("dot_general", "reduce_sum")  # after which an axis no longer stands for the names
_SERIES = 64  # rows on which a series is traced, enough for any usual lag


def read_aligned(
    spec: Specification,
    data: Any,
    names: Iterable[str],
    fitted: Headers | None = None,
    **weights: Any,
) -> Table:
    """`Schema.read`, with each vector in the order of its labels, or of the ``fitted`` rows."""
    table = spec.schema.read(data, names, **weights)
    if spec.density.dependent:
        _refuse_shuffled_rows(spec, spec.schema.sources(data, table.columns))
    if not table.headers:
        return table
    shapes = {name: column.shape[1:] for name, column in table.columns.items()}
    return align(spec, table, shapes, fitted)


def align(
    spec: Specification, table: Table, shapes: Shapes, fitted: Headers | None = None
) -> Table:
    """Reorder the last axis of each argument whose rows are vectors with names."""
    columns, headers = dict(table.columns), {}
    for name, names in table.headers.items():
        if not shapes[name]:
            continue  # in a stack of data sets, the columns of a frame can be rows
        if fitted and bears_on(names, fitted.get(name, ())):
            order = fitted[name]
        else:
            order = _wanted_order(spec, name, names, shapes)
        if order != names:
            found = places(names, order, repr(name), "the columns that were fitted")
            columns[name] = columns[name][..., found]
        headers[name] = order
    return Table(columns, table.weights, headers)


def listed_order(spec: Specification, name: str, columns: Columns) -> list[Any]:
    """The columns that ``columns=`` lists for an argument, in the order that it receives them."""
    parts, leading = spec.schema.parts(name) or [], columns[name].ndim - 1
    shapes = {other: column.shape[leading:] for other, column in columns.items()}
    order = _wanted_order(spec, name, names := as_names(parts), shapes)
    return [parts[i] for i in places(names, order, repr(name), "its labels")]


def _refuse_shuffled_rows(spec: Specification, sources: Mapping[str, Any]) -> None:
    """A whole column can be the vector, as counts by category are. Rows are never reordered."""
    for (name, source), leaf in itertools.product(sources.items(), spec.layout.leaves):
        if tables.is_pandas(source) and len(source) == len(leaf.names):
            index = as_names(source.index)
            if index != leaf.names and set(index) == set(leaf.names):
                raise InputError(
                    f"The index of {spec.schema.source(name)!r} holds the labels of {leaf.path!r} "
                    f"in another order. Put the rows in their order: {listing(leaf.names)}."
                )


def _wanted_order(spec: Specification, name: str, names: Names, shapes: Shapes) -> Names:
    labelled = [leaf for leaf in spec.layout.leaves if leaf.names]
    if all(leaf.names == names or not bears_on(names, leaf.names) for leaf in labelled):
        return names
    leaves = [leaf for leaf in labelled if bears_on(names, leaf.names)]
    partners = _partners(spec, shapes)
    if partners is not None:
        # Only a vector that is seen to go with other arguments alone is ruled out.
        leaves = [leaf for leaf in leaves if name in partners.get(leaf, {name})]
    whole = {leaf.names: leaf.path for leaf in leaves if set(leaf.names) == set(names)}
    if len(whole) > 1:
        raise InputError(
            f"The names in {name!r} match the labels of {' and '.join(map(repr, whole.values()))}, "
            "which are in different orders. List those labels in one order, or pass an array."
        )
    if whole:
        return next(iter(whole))
    for leaf in leaves:
        relabelled = spec.schema.parts(name) and _in_place(names, leaf.names)
        sliced = partners is not None and _is_stretch(names, leaf.names)
        if not (relabelled or sliced):
            raise partial_match(names, leaf.names, repr(name), f"the labels of {leaf.path!r}")
    return names


def _in_place(names: Names, labels: Names) -> bool:
    """A model may relabel some of the columns that it lists, if the others keep their order."""
    shared = set(names) & set(labels)
    if len(names) == len(labels):
        return all(a == b for a, b in zip(names, labels, strict=True) if a in shared)
    return [n for n in names if n in shared] == [n for n in labels if n in shared]


def _is_stretch(names: Names, labels: Names) -> bool:
    """Whether one is the other with entries left out, as in ``beta[0] + X @ beta[1:]``."""
    short, long = sorted((names, labels), key=len)
    return short == tuple(name for name in long if name in short)


def _partners(spec: Specification, shapes: Shapes) -> Partners | None:
    """None if the log-density does not take rows of these shapes."""
    known, key = _PARTNERS.setdefault(spec, {}), tuple(sorted(shapes.items()))
    if key not in known:
        traced = (_trace_partners(spec, row) for row in _example_rows(spec, shapes))
        known[key] = next((partners for partners in traced if partners is not None), None)
    return known[key]


def _example_rows(spec: Specification, shapes: Shapes) -> Iterator[Columns]:
    """A response that is still to be drawn may be a number, or as long as a labelled vector."""
    response, lead = spec.schema.response, (_SERIES,) * spec.density.dependent
    lengths = [(len(leaf.names),) for leaf in spec.layout.leaves if leaf.names]
    for shape in [shapes[response]] if response in shapes else dict.fromkeys([(), *lengths]):
        row = {**shapes, response: shape}
        yield {name: jax.ShapeDtypeStruct(lead + row[name], float) for name in row}


def _trace_partners(spec: Specification, row: Columns) -> Partners | None:
    density, leaves, partners = spec.density, spec.layout.leaves, Partners()
    try:
        casts = density.casts(density.logpdf, row=row)
    except InputError:
        return None

    def logpdf(values: list[Any], columns: list[Any]) -> Any:
        params = spec.layout.map(dict(zip(leaves, values, strict=True)).__getitem__)
        given = cast(dict(zip(row, columns, strict=True)), casts)
        return density.logpdf.call(given[density.response], given | params)

    def passes(equation: Any, origins: Origins) -> bool:
        if arguments := {origin for origin in origins if isinstance(origin, str)}:
            for leaf in origins - arguments:
                partners.setdefault(leaf, set()).update(arguments)
        is_vector = any(np.prod(getattr(v.aval, "shape", ())) > 1 for v in equation.outvars)
        return is_vector and equation.primitive.name not in _SUMS

    values = [jax.ShapeDtypeStruct(leaf.shape, float) for leaf in leaves]
    origins: list[Origins] = [frozenset([leaf] if leaf.names else []) for leaf in leaves]
    origins += [frozenset([n] if v.ndim > density.dependent else []) for n, v in row.items()]
    follow(jax.make_jaxpr(logpdf)(values, list(row.values())).jaxpr, origins, passes)
    return partners
