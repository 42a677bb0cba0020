"""Refuse a response that lies outside the declared support, though its formula is finite there."""

from typing import Any

import jax
import numpy as np

from jaxmle._likelihood.density import Density
from jaxmle._likelihood.likelihood import Sample
from jaxmle._numerics.arrays import Array, is_traced
from jaxmle._spec.binding import Signature
from jaxmle._spec.errors import InputError
from jaxmle._spec.support import Integers, Mixed, integers
from jaxmle._spec.tables import describe_rows


class Admission:
    """Of a support that is a function, only whether it holds whole numbers is checked."""

    def __init__(self, density: Density, support: Any, name: Any):
        self._density, self._support, self._name = density, support, name

    def check(self, sample: Sample) -> None:
        """Look at the rows that count, if they are concrete."""
        y = sample.columns[self._density.response]
        if self._support is None or y.ndim > 1 or is_traced(y, sample.weights):
            return
        if callable(self._support):
            self._support = self._fixed_part(Signature(self._support, role="support"), sample)
        outside = _outside(self._support, y)
        if outside is not False and outside.any() and (bad := outside & (sample.weights > 0)).any():
            whole = " It holds only whole numbers." * isinstance(self._support, Integers)
            raise InputError(
                f"{self._name!r} is outside the model's support in {describe_rows(bad)}, the "
                f"first with {y[bad][0]:.15g}.{whole} Check the data, or support=."
            )

    def _fixed_part(self, support: Signature, sample: Sample) -> Integers | None:
        if set(support.required) - {*sample.columns, *self._density.layout.names}:
            return None
        found: list[Any] = []
        jax.eval_shape(
            lambda theta, row: found.append(self._density.call(support, theta=theta, row=row)),
            self._density.layout.start,
            {name: column[0] for name, column in sample.columns.items()},
        )
        return integers(None, None) if isinstance(found[0], Integers) else None


def _outside(support: Any, y: np.ndarray) -> Array:
    """A mask of the values outside, or False where none can be. The ends count as inside."""
    if support is None:
        return False
    if isinstance(support, Mixed):
        return _outside(support.continuous, y) & ~np.isin(y, support.atoms)
    outside = np.floor(y) != y if isinstance(support, Integers) else False
    outside = outside | (y < support.low) if support.low > -np.inf else outside
    return outside | (y > support.high) if support.high < np.inf else outside
