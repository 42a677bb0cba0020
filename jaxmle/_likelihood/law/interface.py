"""What can be asked of the distribution of the response.

``columns`` holds the covariates, with rows on axis 0. It may be empty, and need not hold the
response. ``f(theta, row)`` returns a pytree of arrays. Programs are compiled once for each ``f``,
so pass the same function from call to call, or a ``jax.tree_util.Partial`` of it and some arrays.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.tree_util import Partial

from jaxmle._likelihood.density import Density
from jaxmle._numerics.arrays import Array
from jaxmle._spec.binding import Signature
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

RowFunction = Callable[[Array, Columns], Any]


class WrongMass(InputError):
    """The log-density does not integrate to 1 over the support."""


def as_argument(f: RowFunction) -> Partial:
    """``f`` in a form that passes into a compiled program."""
    return f if isinstance(f, Partial) else Partial(f)


def moved_by(axes: Array | None, theta: Array) -> Array:
    """Which entries change along some axis."""
    return np.ones(len(theta), bool) if axes is None else (axes != 0).any(axis=1)


class Law:
    """The interface. By itself it is the law of a model that declares none, and refuses."""

    simulated = False
    """Whether expectations are Monte Carlo averages, which use ``draws`` and ``seed``."""

    reads: tuple[str, ...] = ()
    """The arguments of the support and the sampler that are not parameters."""

    required: tuple[str, ...] = ()
    """Those of ``reads`` that have no default."""

    support_requires: tuple[str, ...] = ()
    """Those of ``required`` that the support reads."""

    def __init__(self, density: Density) -> None:
        self.density = density

    def drawer(
        self, theta: Array, columns: Columns, n: int, *, normalise: bool = False, pooled: int = 1
    ) -> Partial:
        """``key -> drawn columns``, to pass into ``jit``. A draw that would be inexact is NaN.

        A total mass other than 1 raises ``WrongMass``, unless ``normalise`` divides by it.
        Mass that floats would clip against an end is refused if it would show in a sample, or in
        a mean over ``pooled`` samples.
        """
        raise self._undeclared()

    def fresh_drawer(
        self,
        theta: Array,
        sample: Columns,
        n: int | None = None,
        *,
        normalise: bool = False,
        pooled: int = 1,
    ) -> Partial:
        """``(key, columns) -> drawn columns``, for columns like those of ``sample``.

        ``n`` is needed only where there are no columns.
        """
        raise self._undeclared()

    def expect(
        self,
        f: RowFunction,
        theta: Array,
        columns: Columns,
        weights: Array,
        *,
        draws: int | None = None,
        seed: Any = None,
    ) -> Any:
        """The weighted sum over rows of E[f], checked."""
        raise self._undeclared()

    def information(
        self,
        theta: Array,
        columns: Columns,
        weights: Array,
        *,
        axes: Array | None = None,
        draws: int | None = None,
        seed: Any = None,
    ) -> Array:
        """The weighted sum over rows of E[score scoreᵀ], checked.

        With ``axes`` (K, ·) the score is along its columns, and entries that no axis moves may
        have no finite score.
        """
        raise self._undeclared()

    def traced_expect(
        self, f: RowFunction, theta: Array, columns: Columns, weights: Array
    ) -> tuple[Any, Array]:
        """``expect`` under a trace, and its relative error. It has forward-mode derivatives."""
        raise self._undeclared()

    def traced_information(
        self,
        theta: Array,
        columns: Columns,
        weights: Array,
        *,
        axes: Array | None = None,
        rough: bool = False,
    ) -> tuple[Array, Array]:
        """``information`` under a trace, and its relative error.

        If ``rough``, it may be right to only a few digits, which is enough to steer a search.
        """
        raise self._undeclared()

    def mean(self, theta: Array, columns: Columns, n: int, moving: Array) -> tuple[Array, Array]:
        """Each row's mean (n,), and its gradient (n, K), which is 0 outside the mask ``moving``."""
        raise self._no_support()

    def quantile(
        self, theta: Array, columns: Columns, n: int, q: float, moving: Array
    ) -> tuple[Array, Array]:
        """Likewise each row's least y with P(Y ≤ y) ≥ q. One that jumps has a NaN gradient."""
        raise self._no_support()

    def log_tails(self, theta: Array, columns: Columns) -> tuple[Array, Array, Array]:
        """The logs of P(Y < y), P(Y = y) and P(Y > y) in each row, precise however small."""
        raise self._no_support()

    def ends(self, theta: Array, columns: Columns, n: int) -> tuple[Array, Array]:
        """Bounds on each row's response that hold whatever the parameters are."""
        raise self._no_support()

    def _also_reads(self, signature: Signature, supplied: tuple[str, ...] = ()) -> None:
        known = {*self.density.layout.names, *supplied}
        names = (*self.reads, *(name for name in signature.names if name not in known))
        self.reads = tuple(dict.fromkeys(names))
        required = {*self.required, *signature.required}
        self.required = tuple(name for name in self.reads if name in required)

    def _undeclared(self) -> InputError:
        if self.density.dependent:
            return InputError("This needs a sampler that draws the whole series: pass sampler=.")
        return InputError(
            "Draws and expectations need to know where the response lives. Give Model a support=, "
            "such as jm.real(), jm.positive() or jm.integers(), or else a sampler=."
        )

    def _no_support(self) -> InputError:
        return InputError(
            "Means, quantiles and probabilities need independent rows with a scalar response, and "
            "a Model with support=, such as jm.real(), jm.positive() or jm.integers()."
        )
