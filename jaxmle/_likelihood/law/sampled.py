"""The law of a response that has a sampler."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxmle._likelihood.density import Density
from jaxmle._likelihood.law import rows
from jaxmle._likelihood.law.interface import Law, RowFunction, as_argument, moved_by
from jaxmle._likelihood.law.quadrature import QuadratureLaw
from jaxmle._likelihood.law.uniforms import read_seed
from jaxmle._numerics.arrays import Array
from jaxmle._numerics.compiling import Program
from jaxmle._numerics.modes import with_solvers_closed
from jaxmle._spec.binding import Signature
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

_DRAWS = 200_000  # rows drawn in all, unless draws= says how many samples
_TRACED_DRAWS = 20_000
_FEWEST_SAMPLES = 16
_BATCH = 8192  # rows drawn at a time


class Sampler:
    """A user's sampler, made to draw all the rows of a sample."""

    def __init__(self, density: Density, sampler: Callable[..., Any]) -> None:
        self.density = density
        self.signature = Signature(sampler, skip=1, role="sampler")
        takes_length = "n" in self.signature.names and "n" not in density.layout.names
        self.supplied = ("n",) if density.dependent and takes_length else ()
        self._callers: dict[Any, Callable[..., Columns]] = {}

    def drawer(self, theta: Array, columns: Columns, n: int) -> Partial:
        return Partial(self._draw_fixed, *jax.device_put((theta, columns, np.zeros((n, 0)))))

    def fresh_drawer(self, theta: Array, sample_columns: Columns, n: int | None) -> Partial:
        return Partial(self._draw_fresh, theta, np.zeros((rows.length(sample_columns, n), 0)))

    def draw(self, theta: Array, columns: Columns, n: int, key: Array) -> Columns:
        if not self.density.dependent:
            one = functools.partial(self._call, self.signature, theta)
            return jax.vmap(one)(jax.random.split(key, n), columns)
        sized = Signature(
            self.signature.fn, skip=1, role="sampler", **dict.fromkeys(self.supplied, n)
        )
        drawn = self._call(sized, theta, key, columns)
        for name, column in drawn.items():
            if column.shape[:1] != (n,):
                raise InputError(
                    f"sampler must draw the whole series of {n} rows, but {name!r} has shape "
                    f"{column.shape}. It receives the length if it has an argument named n."
                )
        return drawn

    def _call(self, signature: Signature, theta: Array, key: Array, row: Columns) -> Columns:
        """Expectations that are simulated are differentiated forwards through the draws."""
        caller = with_solvers_closed(functools.partial(self._columns, signature))
        return self._callers.setdefault(signature.name, caller)(theta, key, row)

    def _columns(self, signature: Signature, theta: Array, key: Array, row: Columns) -> Columns:
        drawn = self.density.call(signature, key, theta=theta, row=row)
        drawn = drawn if isinstance(drawn, Mapping) else {self.density.response: drawn}
        if self.density.response not in drawn:
            raise InputError(f"sampler must draw the response, {self.density.response!r}.")
        return {name: jnp.asarray(column, float) for name, column in drawn.items()}

    # ``length`` is an empty array, which carries the number of rows through jit in its shape.
    def _draw_fixed(self, theta: Array, columns: Columns, length: Array, key: Array) -> Columns:
        return self.draw(theta, columns, len(length), key)

    def _draw_fresh(self, theta: Array, length: Array, key: Array, columns: Columns) -> Columns:
        return self.draw(theta, columns, rows.length(columns, len(length)), key)


class _DrawsBySampler(Law):
    def _use(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._also_reads(sampler.signature, sampler.supplied)

    def drawer(
        self, theta: Array, columns: Columns, n: int, *, normalise: bool = False, pooled: int = 1
    ) -> Partial:
        return self._sampler.drawer(theta, columns, n)

    def fresh_drawer(
        self,
        theta: Array,
        sample: Columns,
        n: int | None = None,
        *,
        normalise: bool = False,
        pooled: int = 1,
    ) -> Partial:
        return self._sampler.fresh_drawer(theta, sample, n)


class SampledQuadratureLaw(_DrawsBySampler, QuadratureLaw):
    """Draws from the sampler, and everything else from the log-density and the support."""

    def __init__(self, density: Density, support: Any, sampler: Sampler) -> None:
        super().__init__(density, support)
        self._use(sampler)


class SampledLaw(_DrawsBySampler):
    """Expectations are averages over ``draws`` samples: of every row, or of the whole series.

    Rows with no covariates are alike, so a sample is then one row. The traced forms always use
    the same random numbers, which makes them smooth in ``theta`` where the sampler is.
    """

    simulated = True

    def __init__(self, density: Density, sampler: Sampler) -> None:
        super().__init__(density)
        self._use(sampler)
        self._average = functools.cache(
            lambda *static: Program(functools.partial(self._monte_carlo, *static))
        )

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
        if draws is not None and (not isinstance(draws, int | np.integer) or draws < 2):
            raise InputError(f"draws must be a whole number of at least 2, not {draws!r}.")
        key = jax.random.wrap_key_data(read_seed(0 if seed is None else seed), impl="threefry2x32")
        value, _ = self._average(draws, _DRAWS)(as_argument(f), theta, columns, weights, key)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(value)):
            raise InputError(
                "The simulated expectation is not finite. Check that sampler draws only values "
                "at which logpdf and its derivatives are finite."
            )
        return value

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
        outer = Partial(self._outer_score, axes)
        return self.expect(outer, theta, columns, weights, draws=draws, seed=seed)

    def traced_expect(
        self, f: RowFunction, theta: Array, columns: Columns, weights: Array
    ) -> tuple[Any, Array]:
        key = jax.random.key(0)
        return self._average(None, _TRACED_DRAWS)(as_argument(f), theta, columns, weights, key)

    def traced_draws(self, rows: int) -> int:
        """The fewest independent draws, of rows or of series, behind a traced expectation."""
        return _TRACED_DRAWS // (min(rows, 100) if self.density.dependent else 2)

    def traced_information(
        self,
        theta: Array,
        columns: Columns,
        weights: Array,
        *,
        axes: Array | None = None,
        rough: bool = False,
    ) -> tuple[Array, Array]:
        return self.traced_expect(Partial(self._outer_score, axes), theta, columns, weights)

    def _outer_score(self, axes: Array | None, theta: Array, row: Columns) -> Array:
        score = jax.grad(lambda theta: self.density.thorough(theta, row).sum())(theta)
        if axes is not None:
            score = jnp.where(moved_by(axes, theta), score, 0.0) @ axes
        return jnp.outer(score, score)

    def _monte_carlo(
        self,
        samples: int | None,
        budget: int,
        f: RowFunction,
        theta: Array,
        columns: Columns,
        weights: Array,
        key: Array,
    ) -> tuple[Any, Array]:
        """The average, and the largest standard error as a share of the mean absolute value."""
        dependent = self.density.dependent
        if not (columns or dependent):
            weights = weights.sum(keepdims=True)
        n = len(weights)
        samples = samples or max(budget // (min(n, 100) if dependent else n), _FEWEST_SAMPLES)

        def one_sample(key: Array) -> Any:
            sample = columns | self._sampler.draw(theta, columns, n, key)
            if dependent:
                return f(theta, sample)
            terms = jax.vmap(f, (None, 0))(theta, sample)
            return jax.tree.map(lambda t: (jnp.where(weights != 0, t.T, 0.0) @ weights).T, terms)

        values = jax.lax.map(one_sample, jax.random.split(key, samples), batch_size=_BATCH // n + 1)
        errors = [
            (leaf.std(axis=0) / (jnp.abs(leaf).mean(axis=0) + 1e-300)).max()
            for leaf in jax.tree.leaves(values)
        ]
        mean = jax.tree.map(lambda leaf: leaf.mean(axis=0), values)
        return mean, jnp.stack(errors).max() / np.sqrt(samples)
