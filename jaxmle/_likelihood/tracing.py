"""Trace a user's function, with the column types that it needs and errors that name the cause."""

import itertools
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

Casts = dict[str, type]
"""The columns that are not passed as float64, and their types."""

_ADVICE: dict[type[Exception], str] = {
    jax.errors.TracerBoolConversionError: "uses a Python `if`, `and`, `or`, `min` or `max` on a "
    "parameter or a column. Use jnp.where, &, |, jnp.minimum or jnp.maximum",
    jax.errors.TracerArrayConversionError: "passes a parameter or a column to NumPy or SciPy, or "
    "indexes a NumPy array with one. Use jax.numpy and jax.scipy in their place",
    jax.errors.TracerIntegerConversionError: "uses a parameter or a column as a Python integer. "
    "Index a jnp.array, not a list, and loop with lax.scan",
    jax.errors.ConcretizationTypeError: "needs the Python value of a parameter or a column, as "
    "the math module, float() and int() do. Use jax.numpy in their place",
    jax.errors.NonConcreteBooleanIndexError: "selects with a boolean mask. Use jnp.where",
}


def cast(row: Columns, casts: Casts) -> Columns:
    """The row as the user's function receives it."""
    return {n: jnp.asarray(v).astype(casts[n]) if n in casts else v for n, v in row.items()}


def needed_casts(fn: Callable[[Any, Columns], Any], other: Any, row: Columns, role: str) -> Casts:
    """The fewest columns that must be integers or booleans for ``fn(other, row)`` to trace.

    The rest stay float64, where no power overflows and every function has a derivative.
    """
    failures: list[Exception] = []

    def works(casts: Casts) -> bool:
        try:
            traced = jax.make_jaxpr(lambda other, row: fn(other, cast(row, casts)))(other, row)
        except InputError:
            raise
        except (TypeError, ValueError, IndexError) as error:
            failures.append(error)
            return False
        return not casts or not _negates_an_integer(traced.jaxpr)

    for casts in _candidates(list(row)):
        if works(casts):
            return _fewest(casts, works) if len(casts) > 2 else casts
    raise _explain(failures, row, role)


def _candidates(names: list[str]) -> Iterator[Casts]:
    yield {}
    for count in (1, 2) if len(names) <= 8 else (1,):
        for chosen in itertools.combinations(names, count):
            for kinds in itertools.product((int, bool), repeat=count):
                yield dict(zip(chosen, kinds, strict=True))
    if len(names) > 2:
        yield dict.fromkeys(names, int)
        yield from ({**dict.fromkeys(names, int), name: bool} for name in names)
        yield dict.fromkeys(names, bool)


def _fewest(casts: Casts, works: Callable[[Casts], bool]) -> Casts:
    for name in list(casts):
        if works(fewer := {other: kind for other, kind in casts.items() if other != name}):
            casts = fewer
    return casts


def _negates_an_integer(jaxpr: Any) -> bool:
    """``~event`` traces with an integer too, but gives -1 and -2 where a boolean was meant."""
    return any(
        eqn.primitive.name == "not" and eqn.outvars[0].aval.dtype != bool for eqn in jaxpr.eqns
    ) or any(map(_negates_an_integer, core.subjaxprs(jaxpr)))


def _explain(failures: list[Exception], row: Columns, role: str) -> InputError:
    # The trial that got furthest is past every fault that a cast can mend.
    error = max(failures, key=lambda failure: _own_frame(failure).lineno or 0)
    advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), None)
    if advice is None:
        shapes = ", ".join(f"{name} {jnp.shape(value)}" for name, value in row.items())
        advice = f"fails on columns of shapes {shapes}, with {type(error).__name__}: {error}"
    frame = _own_frame(error)
    explained = InputError(
        f"{role} {advice}.\n  In {frame.name}, line {frame.lineno}: {frame.line}"
    )
    explained.__cause__ = error
    return explained


def _own_frame(error: Exception) -> traceback.FrameSummary:
    """The innermost frame in the user's own code."""
    frames = traceback.extract_tb(error.__traceback__)
    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    libraries = ("jax", "jaxlib", "jaxmle", "numpy", "scipy")
    own = [
        f for f, name in zip(frames, modules, strict=True) if name.split(".")[0] not in libraries
    ]
    return (own or frames)[-1]
