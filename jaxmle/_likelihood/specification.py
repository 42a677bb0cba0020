"""Everything that the user declared, assembled: the model as the inner layers know it."""

from collections.abc import Callable, Mapping
from functools import partial
from types import MethodType
from typing import Any

import jax
import numpy as np

from jaxmle._likelihood.admission import Admission
from jaxmle._likelihood.density import Density
from jaxmle._likelihood.law import law_of
from jaxmle._likelihood.likelihood import Dependent, Independent, Likelihood
from jaxmle._numerics.frozen import Snapshot
from jaxmle._spec.binding import Signature
from jaxmle._spec.errors import InputError
from jaxmle._spec.layout import Layout
from jaxmle._spec.schema import Schema

MAX_MATRIX = 10_000
"""The most entries for which a K × K matrix is formed. A fit holds about twenty of them."""


@jax.tree_util.register_static
class Specification:
    """A model's parts, with one version of its functions.

    It is equal only to itself, and its compiled programs live as long.
    """

    def __init__(
        self,
        logpdf: Callable[..., Any],
        params: Mapping[str, Any],
        support: Any = None,
        sampler: Callable[..., Any] | None = None,
        columns: Mapping[str, Any] | None = None,
        dependent: bool = False,
    ):
        if not isinstance(dependent, bool | np.bool_):
            raise InputError(f"dependent must be True or False, not {dependent!r}.")
        require_float64()
        signature = Signature(logpdf, skip=1, role="logpdf")
        self.name = getattr(getattr(logpdf, "func", logpdf), "__name__", "logpdf")
        self.layout = Layout(params)
        self.schema = Schema(signature, self.layout.names, columns)
        # Copies, as the parts may be built again after the user has edited these.
        params, columns = dict(params), dict(columns or {})
        self._declared = (logpdf, params, support, sampler, columns, dependent)
        modules = [value for value in params.values() if callable(value)]
        self._roots = (logpdf, sampler, support if callable(support) else None, *modules)
        self._snapshot = Snapshot(self._roots, partial(_changed, "logpdf, support or sampler"))
        self._others: dict[tuple[int, ...], Snapshot] = {}
        self.density = Density(signature, self.layout, self._snapshot, dependent=dependent)
        self.likelihood: Likelihood = (Dependent if dependent else Independent)(self.density)
        self.law = law_of(self.density, support, sampler)
        response = self.schema.source(self.schema.response)
        self.admission = Admission(self.density, support, response)
        self.draws_columns = sampler is not None
        self.schema.check_renames(self.law.reads)
        wanted = (n for n in self.law.reads if n in self.law.required or n in columns)
        self.law_only = tuple(name for name in wanted if name not in self.schema.names)
        """Columns that the support or the sampler reads, and the log-density does not."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A function is pickled by its name, which may mean another by the time it is loaded."""
        return Specification, self._declared, self._snapshot.record(self.density.logpdf.name)

    def __setstate__(self, record: Any) -> None:
        logpdf = self.density.logpdf
        self._snapshot.recall(logpdf.name, partial(self.density.call_afresh, logpdf), record)

    def __reaches__(self) -> tuple[Any, ...]:
        """For a user's function that calls a model: only that model's functions can change."""
        return self._roots

    def current(self) -> "Specification":
        """This, unless its functions have changed; and then the same with them as they stand."""
        return self if self._snapshot.is_current() else Specification(*self._declared)

    def snapshot_of(self, fn: Callable[..., Any], role: str) -> Snapshot:
        """Another function of the user's, as it stands. While that is the same, so is this."""
        # A bound method is a new object each time that it is named.
        key = (id(fn.__self__), id(fn.__func__)) if isinstance(fn, MethodType) else (id(fn),)
        if key not in self._others or not self._others[key].is_current():
            self._others[key] = Snapshot((fn,), partial(_changed, role))
        return self._others[key]

    def require_room_for_matrix(self, way_out: str) -> None:
        """Refuse a K × K matrix that would not fit in memory."""
        if (size := self.layout.size) > MAX_MATRIX:
            raise InputError(
                f"A {size:,} × {size:,} matrix would take {8 * size**2 / 1e9:,.0f} GB, and several "
                f"are needed; the limit is {MAX_MATRIX:,} parameters. {way_out}"
            )


def _changed(role: str) -> InputError:
    return InputError(
        f"{role} has changed since this result was computed, or a value that it reads has, and "
        "the old and the new must not be mixed. Fit or simulate again, or restore the value. If "
        "it draws random numbers of its own, give them a fixed seed."
    )


def require_float64() -> None:
    """Refuse to work in float32, where standard errors can be wrong with no sign of it."""
    if not jax.enable_x64.value:
        raise InputError(
            "jaxmle needs float64, but JAX's jax_enable_x64 is off. In float32, standard errors "
            "can be wrong with no sign of it. Unset JAX_ENABLE_X64, or set it to 1."
        )
