"""Say why a log-likelihood is not a finite number."""

from collections.abc import Sequence

import numpy as np

from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.sound import index_faults
from jaxmle._spec.errors import InputError
from jaxmle._spec.tables import describe_rows


def refuse_bad_indices(spec: Specification, theta: Array, sample: Sample) -> None:
    """Refuse a column that the log-density uses as an index or a flag, and that cannot be one."""
    density, counted = spec.density, sample.weights > 0
    casts = density.casts(density.logpdf, row=spec.likelihood.example_row(sample.columns))
    for name, kind in casts.items():
        column = sample.columns[name]
        with np.errstate(invalid="ignore"):
            bad = (column.astype(kind) != column).reshape(len(column), -1).any(1) & counted
        if bad.any():
            raise InputError(
                f"logpdf needs {spec.schema.source(name)!r} to be "
                f"{'0 or 1' if kind is bool else 'whole numbers'}, but it is {column[bad][0]} in "
                f"{describe_rows(bad)}."
            )
    faults = spec.likelihood.program(_index_faults)(theta, sample)
    if (bad := faults & counted).any():
        where = describe_rows(bad) if len(faults) > 1 else "the series"
        raise InputError(
            f"logpdf indexes an array out of range in {where}: "
            f"{_show_row(spec, sample, bad, [*casts] or spec.schema.names)}. "
            "An index must run from 0 to one less than the length."
        )


def impossible_start(spec: Specification, theta: Array, sample: Sample) -> InputError:
    """The error for a start at which the log-likelihood is not finite."""
    refuse_bad_indices(spec, theta, sample)
    terms = spec.likelihood.program(Likelihood.terms)(theta, sample)
    bad = ~np.isfinite(terms) & (spec.likelihood.weights(sample) > 0)
    start = ", ".join(
        f"{n} = {v:.6g}" for n, v in zip(spec.layout.labels[:12], theta, strict=False)
    )
    response = spec.schema.source(spec.schema.response)
    if len(terms) != len(sample.weights) or not bad.any():
        where = f"for {response!r}"
    else:
        first = _show_row(spec, sample, bad, spec.schema.names)
        where = f"in {describe_rows(bad)}, the first with {first}"
    return InputError(
        f"The log-density is {terms[bad][0] if bad.any() else 'too large to sum'} {where}, at the "
        f"start ({start}). Either {response!r} holds values that the model cannot produce, or the "
        "start rules them out: check the data, or pass init=."
        + " NaN in every row often means 0 / 0, as from a start of zero."
        * np.isnan(terms).all().item()
    )


def _index_faults(likelihood: Likelihood, theta: Array, sample: Sample) -> Array:
    return likelihood.each(index_faults(likelihood.density.as_written), theta, sample)


def _show_row(spec: Specification, sample: Sample, bad: np.ndarray, names: Sequence[str]) -> str:
    values = (np.array2string(sample.columns[name][bad.argmax()], threshold=8) for name in names)
    shown = zip(map(spec.schema.source, names), values, strict=True)
    return ", ".join(f"{name!r} = {value.removesuffix('.')}" for name, value in shown)
