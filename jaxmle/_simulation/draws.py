"""Data sets drawn from a model. Replicate r depends only on the seed and r."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxmle._likelihood.alignment import read_aligned
from jaxmle._likelihood.dataset import read_covariates, whole_number
from jaxmle._likelihood.law.uniforms import read_seed
from jaxmle._likelihood.likelihood import Likelihood
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics import machine
from jaxmle._numerics.arrays import Array, is_traced
from jaxmle._numerics.frozen import Snapshot
from jaxmle._simulation.chunk import FREQUENCIES, Chunk, as_user_table, read_extras
from jaxmle._simulation.runner import Lanes, require_room
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

_REPLICATES = 2**32  # a key has room for so many
_WORKING_COPIES = 8  # of a column, while one replicate is drawn and fitted


class Drawn(NamedTuple):
    """A source of random data sets: ``draw(key)`` gives the columns that differ between them."""

    spec: Specification
    shared: Columns
    draw: Partial
    seed: Array
    rows: int

    def chunk(self, lanes: Lanes) -> Chunk:
        numbers = lanes.numbers.astype(np.uint32)
        own = lanes.map(self.spec.likelihood, replicate, (self.draw, self.seed), numbers)
        return Chunk(self.shared, own)


def replicate(_: Likelihood, stream: tuple[Callable[..., Any], Array], number: Array) -> Columns:
    """The drawn columns of one replicate."""
    draw, seed = stream
    return draw(jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), number))


def read_reps(reps: Any, least: int = 1) -> range:
    """The replicate numbers that ``reps=`` stands for."""
    numbers = reps if isinstance(reps, range) else range(whole_number(reps, "reps", least))
    if numbers and max(numbers[0], numbers[-1]) >= _REPLICATES:
        raise InputError(
            f"reps is {reps!r}, which no memory could hold: the limit is {_REPLICATES:,} "
            "replicates a seed. Ask for fewer, in parts such as reps=range(0, 1_000_000)."
        )
    if len(numbers) < least or min(numbers[0], numbers[-1]) < 0:
        raise InputError(f"reps must hold at least {least} numbers from 0 up, not be {reps!r}.")
    return numbers


class Design(NamedTuple):
    """What the user says of the rows: a count, covariates, or a function that draws those."""

    n: Any
    data: Any

    @property
    def is_random(self) -> bool:
        return callable(self.data)

    def example(self) -> Any:
        """The covariates, or one draw of them."""
        if not self.is_random:
            return self.data
        if self.n is None:
            raise InputError("data is a function, so n= must say how many rows it is to draw.")
        rows = affordable(whole_number(self.n, "n"))
        first, second = (self.data(jax.random.key(0), rows) for _ in range(2))
        if not isinstance(first, Mapping):
            raise InputError("data(key, n) must return a mapping of columns.")
        same = (np.array_equal(first[name], second[name], equal_nan=True) for name in first)
        if not (is_traced(first) or all(same)):
            raise InputError(
                "data(key, n) gave two results for one key. It is compiled once, so all of its "
                "randomness must come from the key: use jax.random, not numpy.random."
            )
        return first


def from_model(
    spec: Specification,
    theta: Array,
    design: Design,
    seed: Any,
    *,
    target: Specification | None = None,
    options: Mapping[str, Any] | None = None,
    **drawing: Any,
) -> Drawn:
    """Draws from ``spec``, as the columns of ``target``, with any weights among ``options``."""
    target, options, words = target or spec, options or {}, read_seed(seed)
    example = design.example()
    columns, rows = read_covariates(spec, design.n, example)
    extras = read_extras(example, affordable(rows), options)
    if design.is_random:
        named = tuple((role, name) for role, name in options.items() if isinstance(name, str))
        drawer = spec.law.fresh_drawer(theta, columns, rows, **drawing)
        draw = Partial(
            _Afresh(spec, target, Covariates.of(spec, design.data, rows), rows, named), drawer
        )
        return Drawn(spec, extras, draw, words, rows)
    draw = spec.law.drawer(theta, columns, rows, **drawing)
    if target is not spec:
        columns = _covariates_for(target, example, rows)
        draw = Partial(_draw_for, spec, target, draw)
    return Drawn(spec, jax.device_put(columns | extras), draw, words, rows)


def affordable(rows: int) -> int:
    """``rows``, unless one sample of that size is too large for the memory."""
    require_room(_WORKING_COPIES * rows, f"A sample of n = {rows:,} rows", "Ask for fewer rows.")
    return rows


def written_out(table: Columns) -> Columns:
    """The table with a row for each observation, in place of its frequencies."""
    counts = table[FREQUENCIES]
    if (counts % 1).any():
        raise InputError("Draws from a model need freq_weights that are whole numbers.")
    # Each thread works on a data set of its own.
    total, what = int(counts.sum()), "Drawing each of the {:,} observations that freq_weights count"
    room = _WORKING_COPIES * (machine.cores() + 1) * total
    require_room(room, what.format(total), 'For a bootstrap, use kind="cases".')
    others = (name for name in table if name != FREQUENCIES)
    return {name: np.repeat(table[name], counts.astype(int), axis=0) for name in others}


def without_frequencies(
    spec: Specification, target: Specification, design: Design, options: Mapping[str, Any]
) -> tuple[Design, dict[str, Any]]:
    """The same study with its rows repeated, so that each observation gets a draw of its own."""
    spec.likelihood.require_independent_rows("Weighting")
    if design.is_random:
        raise InputError("With data as a function, have it repeat rows in place of freq_weights.")
    columns, rows = read_covariates(spec, *design)
    extras = read_extras(design.data, rows, options)
    table = as_user_table(spec, columns)
    table |= as_user_table(target, _covariates_for(target, design.data, rows))
    table = written_out(table | extras)
    weights = {name.strip("()"): table.pop(name, None) for name in extras}
    return Design(int(extras[FREQUENCIES].sum()), table or None), {**options, **weights}


@dataclass(frozen=True)
class Covariates:
    """The user's ``data(key, n)`` as a function of the key. Equal ones compute the same."""

    fn: Callable[[Array, int], Any] = field(compare=False)
    rows: int
    snapshot: Snapshot

    @classmethod
    def of(cls, spec: Specification, fn: Callable[[Array, int], Any], rows: int) -> "Covariates":
        """``fn`` as it stands."""
        return cls(fn, rows, spec.snapshot_of(fn, "data(key, n)"))

    def __call__(self, key: Array) -> Any:
        try:
            return self.snapshot.call(self.rows, lambda key: self.fn(key, self.rows), key)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError("data(key, n) is compiled, so write it with jax.numpy.") from error


@dataclass(frozen=True)
class _Afresh:
    """Draws covariates, and then the response. Equal ones share their compiled programs."""

    spec: Specification
    target: Specification
    covariates: Covariates
    rows: int
    named: tuple[tuple[str, str], ...]

    def __call__(self, drawer: Partial, key: Array) -> Columns:
        first, second = jax.random.split(key)
        table = self.covariates(first)
        columns, _ = read_covariates(self.spec, self.rows, table)
        drawn = drawer(second, columns)
        if self.target is not self.spec:
            columns = _covariates_for(self.target, table, self.rows)
            drawn = renamed(self.spec, self.target, drawn)
        return columns | drawn | read_extras(table, self.rows, dict(self.named))


def _covariates_for(target: Specification, data: Any, rows: int) -> Columns:
    names = (*target.schema.covariates, *target.law_only)
    present = [name for name in names if data is not None and target.schema.has(data, name)]
    columns = read_aligned(target, data, present).columns if present else {}
    if any(len(column) != rows for column in columns.values()):
        raise InputError(
            f"The columns that fit_model reads must have {rows} rows, like the others."
        )
    return columns


def _draw_for(spec: Specification, target: Specification, draw: Partial, key: Array) -> Columns:
    return renamed(spec, target, draw(key))


def renamed(spec: Specification, target: Specification, drawn: Columns) -> Columns:
    """One model's drawn columns as another's arguments.

    They are matched by their names in the data, and then by argument. A response with no match is
    the other model's response.
    """
    by_source = {str(spec.schema.source(name)): name for name in drawn}
    origins = {
        name: by_source.get(str(target.schema.source(name)), name)
        for name in (*target.schema.names, *target.law_only)
    }
    origins = {name: origin for name, origin in origins.items() if origin in drawn}
    if target.schema.response not in origins:
        origins = {name: o for name, o in origins.items() if o != spec.schema.response}
        origins[target.schema.response] = spec.schema.response
    return {name: drawn[origin] for name, origin in origins.items()}
