"""Find responses that lie outside the declared support, though their formula is finite there.

Most of a support is known before a fit. An end that moves with the parameters is not, and can be
judged only at the estimates.
"""

from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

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


_COMPUTED = None  # the source of a limit that takes a program to find


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Limits:
    """A support as numbers, for one row or for each. NaN stands for one that is not known."""

    low: Array
    high: Array
    atoms: tuple[Array, ...]
    whole: bool = field(metadata={"static": True})  # only whole numbers lie between the ends

    @classmethod
    def of(cls, support: Any) -> "_Limits":
        atoms = support.atoms if isinstance(check_support(support), Mixed) else ()
        between = support.continuous if isinstance(support, Mixed) else support
        return cls(between.low, between.high, atoms, isinstance(support, Integers))

    @property
    def can_exclude(self) -> bool:
        return bool(self.whole or self.low > -np.inf or self.high < np.inf)

    def exclude(self, y: Array, slack: Array = 0.0) -> Array:
        """A mask of the values that are surely outside. The ends count as inside."""
        outside = y < self.low - slack
        if not (isinstance(self.high, float) and self.high == np.inf):
            outside |= y > self.high + slack
        if self.whole:
            outside |= namespace(y).floor(y) < y
        for atom in self.atoms:
            outside &= abs(y - atom) > slack
        return outside


class _Sources(NamedTuple):
    """Where a function gets its limits. Most only hand on a constant or a column."""

    structure: Any
    each: tuple[float | str | None, ...]  # a constant, NaN if it moves, a column, or _COMPUTED

    def unmoved(self, columns: dict[Any, Array], computed: _Limits | None = None) -> _Limits:
        """The limits that hold whatever the parameters are."""
        found = jax.tree.leaves(computed)
        return self.structure.unflatten(
            found[i] if source is _COMPUTED else columns.get(source, source)
            for i, source in enumerate(self.each)
        )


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
        by_row = jax.vmap(self._limits, (None, 0, 0))
        self._programs = Program(by_row), Program(jax.vmap(by_row, (None, 0, None)))
        self._sources = cache(self._trace)

    def check(self, sample: Sample, shared: Columns | None = None) -> None:
        """Refuse concrete data that no parameters could admit.

        With ``shared`` columns, the sample has a leading axis over data sets, which they lack.
        """
        if not self.has_limits or is_traced(sample, shared):
            return
        if (bad := self._outside(sample, shared or {}, None)) is not None and bad.any():
            raise self._refusal(sample, bad, "", "Check the data, or support=.")

    def check_at(self, theta: Array, sample: Sample) -> None:
        """Refuse estimates that have moved an end of the support past a response."""
        if (bad := self._outside(sample, {}, theta)) is not None and bad.any():
            cure = "Make logpdf -inf outside the support, as with jnp.where, or check support=."
            raise self._refusal(sample, bad, " at the estimates", cure)

    def excludes(self, theta: Array, sample: Sample) -> Array:
        """Whether any response is outside the support at ``theta``. It can be traced."""
        bad = self._outside(sample, {}, theta)
        return np.False_ if bad is None else bad.any()

    def _outside(self, sample: Sample, shared: Columns, theta: Array | None) -> Array | None:
        """A mask of the rows that count and are outside, or None where none is."""
        y = sample.columns[self._density.response]
        if not self.has_limits or y.ndim > sample.weights.ndim:
            return None
        limits = self._fixed or self._limits_of_rows(sample, shared, theta)
        if limits is None:
            return None
        outside = limits.exclude(y)
        if not is_traced(outside) and not outside.any():
            return None
        counted, xp = sample.weights > 0, namespace(y, sample.weights)
        if self._fixed is None:
            largest = xp.where(counted & xp.isfinite(y), abs(y), 0).max()
            outside = limits.exclude(y, _ROUNDING * largest)
        return outside & counted

    def _limits_of_rows(
        self, sample: Sample, shared: Columns, theta: Array | None
    ) -> _Limits | None:
        """Without ``theta``, those that move are unknown. None if a column is not given."""
        assert self._function is not None
        names, stacked = (self._density.response, *self._function.names), sample.weights.ndim > 1
        own = {name: sample.columns[name] for name in names if name in sample.columns}
        common = {name: shared[name] for name in names if name in shared}
        shapes = [(name, v.shape[1 + stacked :]) for name, v in own.items()]
        sources = self._sources((*shapes, *((n, v.shape[1:]) for n, v in common.items())))
        if sources is None:
            return None
        if theta is None and _COMPUTED not in sources.each:
            return sources.unmoved(own | common)
        at = self._density.layout.start if theta is None else theta
        # Concrete data are judged now, even inside a user's jit.
        with nullcontext() if is_traced(at, own, common) else jax.core.eval_context():
            limits = self._programs[stacked](at, own, common)
        return limits if theta is not None else sources.unmoved(own | common, limits)

    def _limits(self, theta: Array, own: Columns, shared: Columns) -> _Limits:
        """Of one row."""
        assert self._function is not None
        return _Limits.of(self._density.call(self._function, theta=theta, row=own | shared))

    def _trace(self, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> _Sources | None:
        assert self._function is not None
        row = {name: jax.ShapeDtypeStruct(shape, float) for name, shape in sorted(shapes)}
        if set(self._function.required) - {*row, *self._density.layout.names}:
            return None
        traced, limits = jax.make_jaxpr(self._limits, return_shape=True)(
            self._density.layout.start, row, {}
        )
        jaxpr, sources = traced.jaxpr, []
        columns = dict(zip(jaxpr.invars[1:], row, strict=True))
        moved = follow(jaxpr, [frozenset(["theta"])] + [frozenset()] * len(row))
        for result, moves in zip(jaxpr.outvars, moved, strict=True):
            if isinstance(result, Literal):
                sources.append(np.asarray(result.val).item())
            else:
                sources.append(np.nan if moves else columns.get(result, _COMPUTED))
        return _Sources(jax.tree.structure(limits), tuple(sources))

    def _refusal(self, sample: Sample, bad: np.ndarray, when: str, cure: str) -> InputError:
        first = sample.columns[self._density.response][bad][0]
        is_fraction = self._fixed is not None and self._fixed.whole and first % 1 > 0
        where, whole = describe_rows(bad), " It holds only whole numbers." if is_fraction else ""
        if bad.ndim > 1:
            which = bad.any(1).argmax()
            where = f"data set {which}, in {describe_rows(bad[which])}"
        return InputError(
            f"{self._name!r} is outside the model's support{when} in {where}, the first with "
            f"{first:.15g}.{whole} {cure}"
        )
