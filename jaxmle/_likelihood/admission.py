"""Find responses that lie outside the declared support, though their formula is finite there.

Most of a support is known before a fit. An end that moves with the parameters is not, and can be
judged only at the estimates.
"""

from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._likelihood.density import Density
from jaxmle._likelihood.likelihood import Sample
from jaxmle._likelihood.lineage import follow
from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._numerics.compiling import Program
from jaxmle._spec.binding import Signature
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns
from jaxmle._spec.support import Integers, Mixed, check_support
from jaxmle._spec.tables import describe_rows

# An end that is computed, such as loc + scale, is rounded otherwise than in the log-density, and a
# maximum can lie right on it. So much slack is left, as a share of the largest response.
_ROUNDING = 1e-12


class _Limits(NamedTuple):
    """A support as numbers, for one row or for each. NaN stands for one that is not known."""

    low: Array
    high: Array
    whole: Array  # whether only whole numbers lie between them
    atoms: tuple[Array, ...]

    @classmethod
    def of(cls, support: Any) -> "_Limits":
        atoms = support.atoms if isinstance(check_support(support), Mixed) else ()
        between = support.continuous if isinstance(support, Mixed) else support
        return cls(between.low, between.high, isinstance(support, Integers), atoms)

    @property
    def can_exclude(self) -> bool:
        return bool(self.whole or self.low > -np.inf or self.high < np.inf)

    def exclude(self, y: Array, slack: Array = 0.0) -> Array:
        """A mask of the values that are surely outside. The ends count as inside."""
        outside = (y < self.low - slack) | (y > self.high + slack)
        if self.whole is not False:
            outside |= self.whole & (namespace(y).floor(y) < y)
        for atom in self.atoms:
            outside &= abs(y - atom) > slack
        return outside


class Admission:
    """Judges a scalar response. Only the rows that count are looked at."""

    def __init__(self, density: Density, support: Any, name: Any):
        self._density, self._name = density, name
        self._function = Signature(support, role="support") if callable(support) else None
        self._fixed = None if support is None or self._function else _Limits.of(support)
        self.has_limits = bool(self._function or (self._fixed and self._fixed.can_exclude))
        self.moves = self._function is not None and (
            self._function.takes_any_name or bool({*self._function.names} & {*density.layout.names})
        )
        """Whether the support depends on the parameters."""
        self._by_function = Program(self._outside_function)

    def check(self, sample: Sample, shared: Columns | None = None) -> None:
        """Refuse concrete data that no parameters could admit.

        With ``shared`` columns, the sample has a leading axis over data sets, which they lack.
        """
        if not self.has_limits or is_traced(sample, shared):
            return
        if (bad := self._outside(sample, shared, None)) is not None and bad.any():
            raise self._refusal(sample, bad, "", "Check the data, or support=.")

    def check_at(self, theta: Array, sample: Sample) -> None:
        """Refuse estimates that have moved an end of the support past a response."""
        if (bad := self._outside(sample, None, theta)) is not None and bad.any():
            cure = "Make logpdf -inf outside the support, as with jnp.where, or check support=."
            raise self._refusal(sample, bad, " at the estimates", cure)

    def excludes(self, theta: Array, sample: Sample) -> Array:
        """Whether any response is outside the support at ``theta``. It can be traced."""
        bad = self._outside(sample, None, theta)
        return np.False_ if bad is None else bad.any()

    def _outside(self, sample: Sample, shared: Columns | None, theta: Array | None) -> Array | None:
        """A mask like the weights, or None where there is nothing to judge."""
        y = sample.columns[self._density.response]
        if not self.has_limits or y.ndim > sample.weights.ndim:
            return None
        if self._fixed is not None:
            return self._fixed.exclude(y) & (sample.weights > 0)
        assert self._function is not None
        names = (self._density.response, *self._function.names)
        own, common = (
            {name: table[name] for name in names if name in table}
            for table in (sample.columns, shared or {})
        )
        if set(self._function.required) - {*own, *common, *self._density.layout.names}:
            return None
        at = self._density.layout.start if theta is None else theta
        # Concrete data are judged now, even inside a user's jit.
        with nullcontext() if is_traced(at, sample, shared) else jax.core.eval_context():
            always, there = self._by_function(at, own, common, sample.weights > 0)
        return always if theta is None else there

    def _outside_function(
        self, theta: Array, own: Columns, shared: Columns, counted: Array
    ) -> tuple[Array, Array]:
        """The rows that are outside the support whatever the parameters are, and at ``theta``."""
        if counted.ndim > 1:
            each = partial(self._outside_function, theta)
            return jax.vmap(each, (0, None, 0))(own, shared, counted)
        columns, y = own | shared, own[self._density.response]
        limits = jax.vmap(self._limits, (None, 0))(theta, columns)
        slack = _ROUNDING * jnp.where(counted & jnp.isfinite(y), abs(y), 0).max()
        fixed = self._unmoved(limits, theta, {name: v[0] for name, v in columns.items()})
        return fixed.exclude(y, slack) & counted, limits.exclude(y, slack) & counted

    def _limits(self, theta: Array, row: Columns) -> _Limits:
        assert self._function is not None
        return _Limits.of(self._density.call(self._function, theta=theta, row=row))

    def _unmoved(self, limits: _Limits, theta: Array, row: Columns) -> _Limits:
        """These limits, with NaN for each that is computed from ``theta``."""
        traced = jax.make_jaxpr(self._limits)(theta, row).jaxpr
        moved = follow(traced, [frozenset(["theta"])] + [frozenset()] * len(row))
        marks = jax.tree.unflatten(jax.tree.structure(limits), map(bool, moved))
        return jax.tree.map(lambda value, moves: np.nan if moves else value, limits, marks)

    def _refusal(self, sample: Sample, bad: np.ndarray, when: str, cure: str) -> InputError:
        first = sample.columns[self._density.response][bad][0]
        counts = self._fixed is not None and self._fixed.whole
        where, whole = describe_rows(bad), " It holds only whole numbers." * counts
        if bad.ndim > 1:
            which = bad.any(1).argmax()
            where = f"data set {which}, in {describe_rows(bad[which])}"
        return InputError(
            f"{self._name!r} is outside the model's support{when} in {where}, the first with "
            f"{first:.15g}.{whole} {cure}"
        )
