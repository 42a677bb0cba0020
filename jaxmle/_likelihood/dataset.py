"""The user's data, read, checked and copied: all that a fit needs to know of them later."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxmle._likelihood.alignment import read_aligned
from jaxmle._likelihood.likelihood import Sample
from jaxmle._likelihood.specification import Specification, require_float64
from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._spec import tables
from jaxmle._spec.codes import to_codes
from jaxmle._spec.errors import InputError
from jaxmle._spec.names import Names
from jaxmle._spec.schema import Columns, by_name_or_value


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dataset:
    """A sample, whose first ``rows`` rows are the user's and whose others are padding."""

    sample: Sample
    rows: int = field(metadata={"static": True})
    frequencies: Array | None = None
    """How many observations each row of the sample is, if sampling weights make that differ from
    its weight."""
    clusters: Array | None = None  # a number from 0 for each of the user's rows
    originals: Columns | None = None  # kept where the sample replaced rows of weight zero
    headers: tuple[tuple[str, Names], ...] = field(default=(), metadata={"static": True})
    """The names along each vector argument that had some, for new rows to follow."""

    @property
    def columns(self) -> Columns:
        """The user's rows."""
        return self.originals or {n: v[: self.rows] for n, v in self.sample.columns.items()}

    @property
    def counts(self) -> Array:
        """How many observations each row of the sample is."""
        return self.sample.weights if self.frequencies is None else self.frequencies

    @property
    def has_sampling_weights(self) -> bool:
        return self.frequencies is not None

    def clustered(self, labels: Any) -> "Dataset":
        """These data, with a cluster label for each row."""
        if is_traced(labels):
            codes = jax.numpy.unique(labels, return_inverse=True, size=len(labels))[1]
        else:
            codes = to_codes(labels, "cluster")[0]
        if len(codes) != self.rows:
            raise InputError(f"cluster has {len(codes)} rows, but the data have {self.rows}.")
        counted = self.sample.weights[: self.rows] > 0
        if not is_traced(codes, counted) and np.ptp(codes[counted]) == 0:
            raise InputError("cluster has only one label; a cluster covariance needs several.")
        return replace(self, clusters=codes)


def read_dataset(
    spec: Specification,
    data: Any,
    freq_weights: Any = None,
    prob_weights: Any = None,
    cluster: Any = None,
) -> Dataset:
    """Check ``data`` and the options that name columns of it."""
    require_float64()
    names = spec.schema.names + tuple(n for n in spec.law_only if spec.schema.has(data, n))
    given = {"freq_weights": freq_weights, "prob_weights": prob_weights}
    columns, weights, headers = read_aligned(spec, data, names, None, **given)
    dataset = assemble(spec, columns, **weights, headers=tuple(headers.items()))
    return dataset if cluster is None else dataset.clustered(_labels(spec, data, cluster))


def recluster(spec: Specification, dataset: Dataset, data: Any, cluster: Any) -> Dataset:
    """Add clusters to a dataset that was read from ``data`` earlier. None stands for lost data."""
    if isinstance(cluster, str) and (data is None or not _still_holds(spec, data, dataset)):
        raise InputError(
            f"Column {cluster!r} cannot be read, as this fit's table has been changed, or was left "
            "behind by a pickle or a transform. Pass cluster= as an array, in the fitted order."
        )
    return dataset.clustered(cluster if data is None else _labels(spec, data, cluster))


def _still_holds(spec: Specification, data: Any, dataset: Dataset) -> bool:
    if is_traced(dataset):
        return True
    # As in the fit, a row of weight zero may hold missing values.
    counted = dataset.sample.weights[: dataset.rows]
    try:
        now = read_aligned(
            spec, data, spec.schema.names, dict(dataset.headers), freq_weights=counted
        ).columns
    except InputError:
        return False
    then = dataset.columns
    return all(np.array_equal(now[name], then[name], equal_nan=True) for name in now)


def _labels(spec: Specification, data: Any, cluster: Any) -> Any:
    labels = by_name_or_value(data, cluster, "cluster")
    tables.refuse_misalignment({**spec.schema.sources(data, spec.schema.names), "cluster": labels})
    return labels


def assemble(
    spec: Specification,
    columns: Columns,
    freq_weights: Array | None = None,
    prob_weights: Array | None = None,
    headers: tuple[tuple[str, Names], ...] = (),
) -> Dataset:
    """A dataset from checked columns and weights."""
    rows, weights = len(columns[spec.schema.response]), freq_weights
    if prob_weights is not None:
        counts = (prob_weights > 0) * (1.0 if freq_weights is None else freq_weights)
        # They average 1, so that their scale changes nothing.
        weights = counts * (prob_weights / prob_weights.max())
        weights = weights * (counts.sum() / weights.sum())
    sample = spec.likelihood.sample(columns, weights)
    if weights is None:
        return Dataset(sample, rows, headers=headers)
    padding = (0, len(sample.weights) - rows)
    frequencies = None if prob_weights is None else namespace(counts).pad(counts, padding)
    whole = is_traced(weights) or weights.all()
    originals = None if whole else {name: column.copy() for name, column in columns.items()}
    return Dataset(sample, rows, frequencies, None, originals, headers)


def read_covariates(spec: Specification, n: Any, data: Any) -> tuple[Columns, int]:
    """The columns that draws and expectations condition on, and the number of rows."""
    require_float64()
    if n is not None:
        n = whole_number(n, "n")
    if callable(data):
        raise InputError("Here data must be the covariates themselves, not a function.")
    if data is None and n is None:
        raise InputError("Give n=, the number of rows, or data=, the covariates.")
    # A sampler may draw any column of the log-density, so only its own are sure to be needed.
    needed = spec.law.required if spec.draws_columns else (*spec.schema.covariates, *spec.law_only)
    if data is None:
        if needed:
            raise InputError(f"This model reads the columns {list(needed)}, so it needs data=.")
        return {}, n
    optional = [
        name for name in (*spec.schema.covariates, *spec.law_only) if spec.schema.has(data, name)
    ]
    columns = read_aligned(spec, data, dict.fromkeys((*needed, *optional))).columns
    rows = len(next(iter(columns.values()))) if columns else tables.count_rows(data)
    if n is not None and n != rows:
        raise InputError(f"n is {n}, but data has {rows} rows. Give one or the other.")
    return columns, rows


def whole_number(value: Any, role: str, least: int = 1) -> int:
    """An option that counts something."""
    number = np.asarray(value)
    if number.shape or number.dtype.kind not in "iuf" or not (number >= least and number % 1 == 0):
        raise InputError(f"{role} must be a whole number, at least {least}, not {value!r}.")
    return int(number)
