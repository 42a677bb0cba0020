"""Put named values, such as a frame's columns, in the order of a vector's labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxmle._spec import tables
from jaxmle._spec.binding import listing, suggestion
from jaxmle._spec.errors import InputError

Names = tuple[str, ...]
"""Names are compared as text, which is all that polars and Arrow can hold."""


def as_names(names: Iterable[Any]) -> Names:
    return tuple(map(str, names))


def read_labels(labels: Any, owner: str) -> Names:
    """Check ``labels=``. A set will not do, as it has no order."""
    if not tables.is_sequence(labels) and not isinstance(labels, str):
        raise InputError(f"The labels of {owner} must be a list, not {labels!r}.")
    return as_names(labels)


def bears_on(names: Names, labels: Names) -> bool:
    """Whether these names speak of those labels. The 0, 1, 2, ... of pandas may meet by chance."""
    if names[:1] == ("0",) and names == as_names(range(len(names))):
        return set(names) == set(labels)
    return not set(names).isdisjoint(labels)


def places(names: Names, labels: Names, subject: str, target: str) -> list[int]:
    """Where each label stands among the names. Both must hold the same ones."""
    if sorted(names) != sorted(labels):
        raise partial_match(names, labels, subject, target)
    if names == labels:
        return list(range(len(names)))
    place = {name: i for i, name in enumerate(names)}
    if len(place) < len(names):
        raise InputError(f"{subject} repeats a name, so it cannot be matched to {target}.")
    return [place[label] for label in labels]


def partial_match(names: Names, labels: Names, subject: str, target: str) -> InputError:
    """The refusal of names that leave it unclear which value is which."""
    absent = [label for label in labels if label not in names]
    extra = [name for name in names if name not in labels]
    repeated = [name for name in dict.fromkeys(names) if names.count(name) > 1]
    found = {"lacks": absent, "also has": extra, "repeats": repeated}
    faults = " and ".join(f"{verb} {listing(some)}" for verb, some in found.items() if some)
    return InputError(
        f"The names in {subject} match {target} only in part: it {faults}."
        f"{suggestion(extra[0], absent) if extra else ''} Use the names {listing(labels)}, or "
        "pass an array, which is read by position."
    )


def in_order(value: Any, spellings: Sequence[Names], subject: str, *, square: bool = False) -> Any:
    """A parameter's value with its last axis in the order of its labels, however they are spelt.

    A value whose names have nothing to do with the labels is left as it is. If ``square``, the
    labels name the rows too, and rows without names are taken to follow the columns.
    """

    def order(names: Iterable[Any] | None) -> list[int] | None:
        given = as_names(() if names is None else names)
        labels = next((labels for labels in spellings if bears_on(given, labels)), None)
        return None if labels is None else places(given, labels, subject, "its labels")

    if isinstance(value, Mapping):
        values, found = list(value.values()), order(value)
        return value if found is None else [values[i] for i in found]
    header, index = tables.header(value), value.index if tables.is_pandas(value) else None
    if header is None:
        return value if (found := order(index)) is None else np.asarray(value)[found]
    # The rows of any other matrix have no labels, unless they bear just those of its columns.
    if index is not None and not square and set(as_names(index)) != set(spellings[0]):
        index = None
    array, rows, columns = np.asarray(value), order(index), order(header)
    if square and len(array) == len(header):
        rows, columns = rows or columns, columns or rows
    elif rows and not columns:
        raise InputError(f"{subject} has its labels on its rows, but they name its last axis.")
    return array[rows or slice(None)][:, columns or slice(None)]
