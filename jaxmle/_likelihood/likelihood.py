"""The one interface that estimation sees: a log-likelihood term for each independent unit."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._likelihood.density import Density
from jaxmle._numerics import rows
from jaxmle._numerics.arrays import Array, is_traced
from jaxmle._numerics.compiling import Program
from jaxmle._numerics.rowwise import RowSum, take_apart
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

RowFunction = Callable[[Array, Columns], Any]


class Sample(NamedTuple):
    """Data as compiled programs take them.

    A row of weight zero, padding included, is always a copy of a row that counts. So it is
    never the only one whose log-density has no finite derivative.
    """

    columns: Columns
    weights: Array


class Likelihood(ABC):
    """How a density adds up over a sample."""

    def __init__(self, density: Density):
        self.density = density
        self.layout = density.layout
        self._programs: dict[Any, Program] = {}

    @abstractmethod
    def sample(self, columns: Columns, weights: Array | None = None) -> Sample:
        """A private copy of checked columns, ready for the methods below."""

    @abstractmethod
    def each(self, fn: RowFunction, theta: Array, sample: Sample) -> Any:
        """``fn(theta, row)`` for each piece of the sample that the density takes, stacked."""

    @abstractmethod
    def weights(self, sample: Sample) -> Array:
        """The weights of the terms, in a shape that broadcasts against them."""

    @abstractmethod
    def summed(self, fn: Callable[[Sample], Any], sample: Sample) -> Any:
        """``fn(sample)`` for a function that adds over terms, in bounded memory."""

    @abstractmethod
    def example_row(self, columns: Columns) -> Columns:
        """Something of the shape that the density takes."""

    @abstractmethod
    def require_independent_rows(self, purpose: str) -> None:
        """Refuse ``purpose`` unless rows can be weighted, resampled and taken one by one."""

    def taken_apart(self, sample: Sample) -> RowSum | None:
        """The density in the form that sums fastest over such a sample, if it has one."""
        return None

    def chunk_size(self, sample: Sample) -> int:
        """How many rows to sum at a time, once the density is taken apart."""
        width = sum(math.prod(column.shape[1:]) for column in sample.columns.values())
        return rows.chunk_size(width, self.layout.size**2)

    def terms(self, theta: Array, sample: Sample) -> Array:
        """The log-likelihood of each unit, before weighting."""
        return self.each(self.density, theta, sample).reshape(-1)

    def total(self, theta: Array, sample: Sample) -> Array:
        """The log-likelihood."""
        return self.summed(lambda part: self.weighted_terms(theta, part).sum(), sample)

    def weighted_terms(self, theta: Array, sample: Sample) -> Array:
        """Each unit's share of the log-likelihood."""
        weights = self.weights(sample)
        return weights * jnp.where(weights == 0, 0, self.terms(theta, sample))

    def program(self, fn: Callable[..., Any], *static: Any) -> Program:
        """``fn(self, *static, ...)``, compiled once and kept as long as this likelihood."""
        key = (fn, *static)
        if key not in self._programs:
            self._programs[key] = Program(partial(fn, self, *static))
        return self._programs[key]

    @cached_property
    def thorough(self) -> Self:
        """The same likelihood, with the density's slower and surer derivatives."""
        density = self.density.thorough
        return self if density is self.density else type(self)(density)


class Independent(Likelihood):
    """Each row is a unit."""

    def __init__(self, density: Density):
        super().__init__(density)
        self.capacity = rows.Capacities()
        self._taken_apart: dict[Any, RowSum | None] = {}

    def sample(self, columns: Columns, weights: Array | None = None) -> Sample:
        count = len(columns[self.density.response])
        if is_traced(*columns.values(), weights):
            return _traced_sample(columns, count, weights)
        length = self.capacity(count)
        counted = 0 if weights is None else weights.argmax()
        copies = {name: rows.padded(v, length, v[counted]) for name, v in columns.items()}
        if weights is None:
            padded_weights = np.zeros(length)
            padded_weights[:count] = 1
            return Sample(copies, padded_weights)
        for copy in () if weights.all() else copies.values():
            copy[:count][weights == 0] = copy[counted]
        return Sample(copies, rows.padded(weights, length, 0))

    def each(self, fn: RowFunction, theta: Array, sample: Sample) -> Any:
        return jax.vmap(lambda row: fn(theta, row))(sample.columns)

    def weights(self, sample: Sample) -> Array:
        return sample.weights

    def summed(self, fn: Callable[[Sample], Any], sample: Sample) -> Any:
        return rows.sum_chunks(fn, sample)

    def example_row(self, columns: Columns) -> Columns:
        return {name: jax.ShapeDtypeStruct(v.shape[1:], float) for name, v in columns.items()}

    def require_independent_rows(self, purpose: str) -> None:
        """They are."""

    def taken_apart(self, sample: Sample) -> RowSum | None:
        row = self.example_row(sample.columns)
        # A traced operation remembers the devices among which the rows were shared.
        key = (jax.sharding.get_abstract_mesh(), *sorted(row.items()))
        if key not in self._taken_apart:
            theta = jax.ShapeDtypeStruct((self.layout.size,), float)
            thorough = self.density.is_thorough
            self._taken_apart[key] = take_apart(self.density.quick, theta, row, thorough=thorough)
        return self._taken_apart[key]


def _traced_sample(columns: Columns, count: int, weights: Array | None) -> Sample:
    if weights is None:
        return Sample(columns, jnp.ones(count))
    source = jnp.where(weights == 0, jnp.argmax(weights), jnp.arange(count))
    # A traced weight cannot be refused, so a negative one spoils the result where it shows.
    weights = jnp.where(weights < 0, jnp.nan, weights)
    return Sample({name: jnp.asarray(v)[source] for name, v in columns.items()}, weights)


class Dependent(Likelihood):
    """The density takes the whole series, and gives its joint value or its conditional terms."""

    def sample(self, columns: Columns, weights: Array | None = None) -> Sample:
        if weights is not None:
            self.require_independent_rows("Weighting")
        count = len(columns[self.density.response])
        return Sample({name: v.copy() for name, v in columns.items()}, np.ones(count))

    def each(self, fn: RowFunction, theta: Array, sample: Sample) -> Any:
        return jax.tree.map(lambda value: value[None], fn(theta, sample.columns))

    def weights(self, sample: Sample) -> Array:
        return np.ones(1)

    def total(self, theta: Array, sample: Sample) -> Array:
        return self.density.joint(theta, sample.columns)

    def summed(self, fn: Callable[[Sample], Any], sample: Sample) -> Any:
        return fn(sample)

    def example_row(self, columns: Columns) -> Columns:
        return columns

    def require_independent_rows(self, purpose: str) -> None:
        raise InputError(f"{purpose} needs independent rows, but this model has dependent=True.")
