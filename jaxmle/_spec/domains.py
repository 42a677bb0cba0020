"""The sets that a parameter may live in, and the maps that open them to a free search.

Every entry of a parameter has one search coordinate. Entries may be *held* at given values, and
the maps take that as a mask, so one compiled solver serves every choice of fixed entries.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._spec.errors import InputError
from jaxmle._spec.names import in_order, read_labels


@dataclass(frozen=True, eq=False, kw_only=True)
class Domain:
    """A set of arrays. The methods here describe one with no constraint."""

    init: Any = None
    labels: Sequence[Any] | None = None

    def default(self, shape: tuple[int, ...]) -> np.ndarray:
        """A start for a parameter that was declared without ``init``."""
        return np.zeros(shape)

    def shape_fault(self, shape: tuple[int, ...]) -> str | None:
        """What the shape must be, if this one will not do."""
        return None

    def fault(self, value: np.ndarray, given: np.ndarray, *, inside: bool) -> str | None:
        """What it must be, if the ``given`` entries are outside or, with ``inside``, on an edge."""
        return None

    def constrain(self, u: Array, held: Array, values: Array) -> Array:
        """The parameter at search coordinates ``u``, given that ``held`` entries are ``values``."""
        return u

    def unconstrain(self, theta: Array, held: np.ndarray) -> Array:
        """The search coordinates of ``theta``; not finite where it is on an edge or outside."""
        return theta

    def free(self, theta: Array, held: np.ndarray) -> Array:
        """Which search coordinates are needed to move about near ``theta``."""
        return ~held

    def logarithmic(self, held: np.ndarray) -> np.ndarray:
        """Which search coordinates are logarithms or logits, and so have no units."""
        return np.zeros_like(held)

    def mirror(self, entries: Array) -> Array:
        """Rearrange entries so that each stands in the place of the one it must equal."""
        return entries

    def project(self, directions: Array) -> Array:
        """Project onto the directions that the set allows. Leading axes are a batch."""
        return directions

    def bounds(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The lowest and the highest value of each entry."""
        return -np.inf, np.inf


@dataclass(frozen=True, eq=False, kw_only=True)
class Scalar(Domain):
    """Each entry lies between ``low`` and ``high``, which may be infinite."""

    low: Any
    high: Any

    @property
    def _ends(self) -> tuple[bool, bool]:
        return bool(np.isfinite(self.low).all()), bool(np.isfinite(self.high).all())

    def default(self, shape: tuple[int, ...]) -> np.ndarray:
        middle = {
            (True, True): lambda: (self.low + self.high) / 2,
            (True, False): lambda: self.low + 1.0,
            (False, True): lambda: self.high - 1.0,
            (False, False): lambda: 0.0,
        }[self._ends]()
        return np.zeros(shape) + middle

    def shape_fault(self, shape: tuple[int, ...]) -> str | None:
        if any(np.isfinite(end).any() != np.isfinite(end).all() for end in (self.low, self.high)):
            return "split in two: an end of its interval is finite for only some entries"
        if any(np.shape(end) not in ((), shape) for end in (self.low, self.high)):
            return "shaped like the ends of its interval"
        return None

    def fault(self, value: np.ndarray, given: np.ndarray, *, inside: bool) -> str | None:
        below = np.less if inside else np.less_equal
        if (below(self.low, value) & below(value, self.high) | ~given).all():
            return None
        return f"{'strictly ' if inside else ''}between {self.low} and {self.high}"

    def constrain(self, u: Array, held: Array, values: Array) -> Array:
        match self._ends:
            case True, True:
                share = jax.nn.sigmoid(u)
                return self.low * (1 - share) + self.high * share
            case True, False:
                return self.low + jnp.exp(u)
            case False, True:
                return self.high - jnp.exp(-u)
        return u

    def unconstrain(self, theta: Array, held: np.ndarray) -> Array:
        log = namespace(theta).log
        has_low, has_high = self._ends
        if not (has_low or has_high):
            return theta
        above = log(theta - self.low) if has_low else 0.0
        return above - (log(self.high - theta) if has_high else 0.0)

    def logarithmic(self, held: np.ndarray) -> np.ndarray:
        return np.full_like(held, any(self._ends))

    def bounds(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        return self.low, self.high


def real(*, init: Any = None, labels: Sequence[Any] | None = None) -> Scalar:
    """Any real number. A plain starting value means the same, but takes no ``labels``.

    >>> import jaxmle as jm
    >>> jm.Model(lambda y, beta: y, {"beta": jm.real(labels=["age", "dose"])}).labels
    ('beta[age]', 'beta[dose]')
    """
    return Scalar(low=-np.inf, high=np.inf, init=init, labels=labels)


def positive(*, init: Any = None, labels: Sequence[Any] | None = None) -> Scalar:
    """Numbers above zero. The default start is 1.

    >>> import jaxmle as jm
    >>> params = {"sigma": jm.positive(init=2.5)}
    """
    return Scalar(low=0.0, high=np.inf, init=init, labels=labels)


def unit(*, init: Any = None, labels: Sequence[Any] | None = None) -> Scalar:
    """Numbers between 0 and 1. The default start is one half.

    >>> import jaxmle as jm
    >>> params = {"p": jm.unit(init=0.1)}
    """
    return Scalar(low=0.0, high=1.0, init=init, labels=labels)


def interval(
    low: Any, high: Any, *, init: Any = None, labels: Sequence[Any] | None = None
) -> Scalar:
    """Numbers between ``low`` and ``high``, either of which may be infinite.

    >>> import jaxmle as jm
    >>> params = {"rho": jm.interval(-1, 1), "df": jm.interval(2, float("inf"), init=8.0)}
    """
    if labels is not None:
        spellings = [read_labels(labels, "interval")]
        low, high = (in_order(end, spellings, "an end of interval") for end in (low, high))
    if not is_traced(low, high):
        try:
            low, high = np.asarray(low, float)[()], np.asarray(high, float)[()]
        except (TypeError, ValueError) as error:
            raise InputError(f"interval needs numbers, not {low!r} and {high!r}.") from error
        if not np.all(low < high):
            raise InputError(f"interval needs low < high, but low is {low} and high is {high}.")
    return Scalar(low=low, high=high, init=init, labels=labels)
