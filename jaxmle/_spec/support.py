"""The set that a response lives in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._spec.domains import Scalar
from jaxmle._spec.errors import InputError

_FEW = 32  # a range of integers up to this long is listed point by point


@dataclass(frozen=True, eq=False)
class Integers:
    """The whole numbers from ``low`` to ``high``."""

    low: Any
    high: Any


@dataclass(frozen=True, eq=False)
class Mixed:
    """An interval, and points that have probabilities of their own."""

    continuous: Scalar
    atoms: tuple[Any, ...]


class Extent(NamedTuple):
    """A support as numbers: the ends of its range, and the points that are listed singly."""

    low: Array
    high: Array
    atoms: Array


class Kind(NamedTuple):
    """What a support is made of, which is the same in every row."""

    continuous: bool
    discrete: bool  # has a range of integers that is not listed
    atoms: int

    @property
    def ranged(self) -> bool:
        return self.continuous or self.discrete


def integers(low: Any = 0, high: Any = None) -> Integers:
    """The support of a count: the whole numbers from ``low`` to ``high``, both included.

    ``None`` leaves an end open. For ends that differ by row, give ``support`` a function, such as
    ``lambda trials: jm.integers(0, trials)``.

    >>> import jaxmle as jm
    >>> from jax.scipy.stats import bernoulli
    >>> model = jm.Model(bernoulli.logpmf, {"p": jm.unit()}, support=jm.integers(0, 1))
    >>> print(model.expected_information({"p": 0.5}, n=10).round(6))
    [[40.]]
    """
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    for name, end in ("low", low), ("high", high):
        _require_number(end, f"The {name} end of integers")
        if not is_traced(end) and end != np.round(end):
            raise InputError(f"The {name} end of integers must be a whole number, not {end}.")
    if not is_traced(low, high) and low > high:
        raise InputError(f"integers needs low <= high, but they are {low} and {high}.")
    return Integers(low, high)


def mixed(continuous: Scalar, atoms: Sequence[Any]) -> Mixed:
    """The support of a hurdle or Tobit response: an interval, and ``atoms``.

    At an atom ``logpdf`` is a log-probability, and elsewhere a log-density.

    >>> import jax.numpy as jnp, jaxmle as jm
    >>> def hurdle(y, p):
    ...     return jnp.where(y == 0, jnp.log(p), jnp.log1p(-p) - y)
    >>> model = jm.Model(hurdle, {"p": jm.unit()}, support=jm.mixed(jm.positive(), atoms=[0]))
    >>> print(model.expected_information({"p": 0.5}, n=10).round(6))
    [[40.]]
    """
    if not isinstance(continuous, Scalar):
        raise InputError("The first argument of mixed must be real, positive, unit or interval.")
    if not isinstance(atoms, list | tuple) and np.ndim(atoms) != 1:
        raise InputError("atoms must be a list of numbers, such as [0].")
    for atom in atoms:
        _require_number(atom, "Each of atoms")
    return Mixed(check_support(continuous), tuple(atoms))


def check_support(support: Any) -> Any:
    """``support``, if it is a set that one number can live in."""
    if not isinstance(support, Scalar | Integers | Mixed):
        raise InputError(
            "support must be real(), positive(), unit(), interval(low, high), integers(low, high), "
            f"mixed(...) or a function that returns one of them, not {type(support).__name__}."
        )
    if isinstance(support, Scalar):
        if support.init is not None or support.labels is not None:
            raise InputError("support takes a domain without init or labels.")
        for end in support.low, support.high:
            _require_number(end, "Each end of support")
    return support


def describe(support: Scalar | Integers | Mixed) -> tuple[Kind, Extent]:
    """The kind and the extent of one row's support."""
    atoms: Sequence[Any] = ()
    if isinstance(support, Mixed):
        atoms, support = support.atoms, support.continuous
    low, high, discrete = support.low, support.high, isinstance(support, Integers)
    listed = discrete and not is_traced(low, high) and float(high) - float(low) < _FEW
    if listed:
        atoms = range(int(low), int(high) + 1)
    xp = namespace(low, high, list(atoms))
    low, high, points = (xp.asarray(x, float) for x in (low, high, list(atoms)))
    if discrete:
        low, high = xp.ceil(low), xp.floor(high)
    return Kind(not discrete, discrete and not listed, len(atoms)), Extent(low, high, points)


def _require_number(value: Any, role: str) -> None:
    if np.shape(value) != () or not (is_traced(value) or np.asarray(value).dtype.kind in "biuf"):
        raise InputError(f"{role} must be one number, not {value!r}.")
