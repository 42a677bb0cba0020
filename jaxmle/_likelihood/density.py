"""The user's log-density as a function of one flat vector and one row of float64 columns."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxmle._likelihood.tracing import Casts, cast, needed_casts
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.frozen import Snapshot
from jaxmle._numerics.modes import both_modes, with_solvers_closed
from jaxmle._numerics.sound import repair
from jaxmle._spec.binding import Signature
from jaxmle._spec.errors import InputError
from jaxmle._spec.layout import Layout
from jaxmle._spec.schema import Columns


class Density:
    """``density(theta, row)``, with sound derivatives in both modes.

    If ``dependent``, the row is the whole series, and the result is a vector of terms. Every call
    of a user's function goes through ``snapshot``, so that all of them see one version of it.
    """

    def __init__(
        self,
        logpdf: Signature,
        layout: Layout,
        snapshot: Snapshot,
        *,
        dependent: bool = False,
        thorough: bool = False,
    ):
        self.logpdf = logpdf
        self.layout = layout
        self.snapshot = snapshot
        self.response = logpdf.leading[0]
        self.dependent = dependent
        repaired = repair(self._value, thorough=thorough)
        self._repaired = self.in_both_modes(repaired)
        self.quick = self.in_both_modes(repair(self._value)) if thorough else self._repaired
        self.joint = self.in_both_modes(lambda theta, row: repaired(theta, row).sum())
        """The sum of the terms. In reverse mode it takes one pass, where they take one each."""
        self.as_written = with_solvers_closed(self._value)
        """The log-density with JAX's own derivatives, to look for kinks and bad indices in."""
        self.is_thorough = thorough
        self._casts: dict[Any, Casts] = {}

    def __call__(self, theta: Array, row: Columns) -> Array:
        return self._repaired(theta, row)

    @cached_property
    def thorough(self) -> "Density":
        """A slower twin whose derivatives also survive bad untaken branches and 0 · log 0."""
        if self.is_thorough:
            return self
        parts = self.logpdf, self.layout, self.snapshot
        return Density(*parts, dependent=self.dependent, thorough=True)

    def in_both_modes(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """``fn(theta, ...)``, which calls the user's functions, fit for any derivative."""
        completed = both_modes(fn)

        def guarded(*args: Any) -> Any:
            self.snapshot.require_current_rules()
            return completed(*args)

        return guarded

    def _value(self, theta: Array, row: Columns) -> Array:
        value = self.call(self.logpdf, theta=theta, row=row)
        if not isinstance(value, jax.Array | float | int):
            raise InputError(f"logpdf must return one number, not a {type(value).__name__}.")
        value = jnp.asarray(value, float)
        for name, kind in self.casts(self.logpdf, row=row).items():
            # An index of 1.5 must not pass for 1.
            value = jnp.where(jnp.all(row[name].astype(kind) == row[name]), value, jnp.nan)
        if self.dependent:
            return self._as_terms(value, len(row[self.response]))
        if value.size != 1:
            raise InputError(
                f"logpdf must return one number for one row, but returns shape {value.shape}. "
                "Is there a * where @ was meant, or a vector that needs a sum?"
            )
        return value.reshape(())

    def arguments(self, theta: Array, row: Columns) -> dict[str, Any]:
        """Parameters and columns by name."""
        return {**row, **self.layout.unflatten(theta)}

    def call(self, signature: Signature, *leading: Any, theta: Array, row: Columns) -> Any:
        """Call one of the user's functions by name, with the column types that it needs."""
        row = self._read_by(signature, row)
        casts = self.casts(signature, *leading, row=row)
        return self._call(signature, leading, theta, cast(row, casts))

    def casts(self, signature: Signature, *leading: Any, row: Columns) -> Casts:
        """Which columns the function takes as integers or booleans. Only shapes are read."""
        shapes = {n: jnp.shape(value) for n, value in self._read_by(signature, row).items()}
        key = (signature.name, *sorted(shapes.items()))
        if key not in self._casts:
            abstract = {name: jax.ShapeDtypeStruct(shape, float) for name, shape in shapes.items()}
            theta = jax.ShapeDtypeStruct((self.layout.size,), float)
            self._casts[key] = needed_casts(
                self._for_trial(signature, leading), theta, abstract, signature.role
            )
        return self._casts[key]

    def _for_trial(self, signature: Signature, leading: tuple[Any, ...]) -> Callable[..., Any]:
        def arrays_of(theta: Array, row: Columns) -> list[Array]:
            result = jax.tree.leaves(self._call(signature, leading, theta, row))
            return [leaf for leaf in result if isinstance(leaf, jax.Array)]

        return arrays_of

    def _call(self, signature: Signature, leading: Any, theta: Array, row: Columns) -> Any:
        live = partial(self.call_afresh, signature)
        return self.snapshot.call(signature.name, live, theta, row, leading)

    def call_afresh(self, signature: Signature, theta: Array, row: Columns, leading: Any) -> Any:
        """Run the user's Python as it now is, with its present defaults. For the snapshot alone."""
        if signature is self.logpdf:
            leading = (row[self.response],)
        return signature.renewed().call(*leading, self.arguments(theta, row))

    def _read_by(self, signature: Signature, row: Columns) -> Columns:
        names = (*signature.leading, *signature.names)
        return {name: value for name, value in row.items() if name in names}

    def _as_terms(self, value: Array, rows: int) -> Array:
        if math.prod(value.shape[1:]) != 1 or value.size > rows:
            raise InputError(
                "With dependent=True, logpdf must return one number or a vector with at most "
                f"one term a row, but it returns shape {value.shape} for {rows} rows."
            )
        return value.reshape(-1)
