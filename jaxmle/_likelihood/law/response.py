"""The log-density and the support of a scalar response, on grids of its values."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from jaxmle._likelihood.density import Density
from jaxmle._likelihood.law.interface import RowFunction
from jaxmle._numerics.arrays import Array, namespace
from jaxmle._numerics.compiling import Program
from jaxmle._numerics.quadrature.chart import nudged
from jaxmle._spec.binding import Signature
from jaxmle._spec.domains import positive, real, unit
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns
from jaxmle._spec.support import Extent, Kind, check_support, describe, integers

_HINTED = 7  # entries of theta
_BLOCK = 256  # rows, so that one program finds the extents of any number


class Response:
    """Everything here takes a batch of rows, and can be traced."""

    def __init__(self, density: Density, support: Any) -> None:
        self.density = density
        if any(support is uncalled for uncalled in (real, positive, unit, integers)):
            raise InputError(f"support needs parentheses: jm.{support.__name__}().")
        self.signature = Signature(support, role="support") if callable(support) else None
        self._support = support if self.signature else check_support(support)
        self.moves = bool(self.signature and set(self.signature.names) & set(density.layout.names))
        self.evaluate = Program(self.grid)
        self._extents = Program(partial(self.extents, rows=_BLOCK))
        self._apply = jax.jit(lambda f, theta, row: f(theta, row))
        self._kind: Kind | None = None

    def score(self, moving: Array, *, thorough: bool = False) -> Partial:
        """The score as a function of ``(theta, row)``, with zeros outside the mask ``moving``."""
        return Partial(self._thorough_score if thorough else self._quick_score, moving)

    def _quick_score(self, moving: Array, theta: Array, row: Columns) -> Array:
        return jnp.where(moving, jax.grad(self.density)(theta, row), 0.0)

    def _thorough_score(self, moving: Array, theta: Array, row: Columns) -> Array:
        return jnp.where(moving, jax.jacfwd(self.density.thorough)(theta, row), 0.0)

    def covariates(self, columns: Columns) -> Columns:
        return {name: column for name, column in columns.items() if name != self.density.response}

    def kind(self, theta: Array, columns: Columns) -> Kind:
        if self._kind is None:
            jax.eval_shape(lambda theta, columns: self.extents(theta, columns, 0), theta, columns)
        return self.known_kind

    @property
    def known_kind(self) -> Kind:
        """The kind, once the support has been looked at."""
        assert self._kind is not None
        return self._kind

    def extents(self, theta: Array, columns: Columns, rows: int) -> Extent:
        """Ends (rows, 1) and atoms (rows, A)."""

        def of_row(row: Columns) -> Extent:
            support = self._support
            if self.signature:
                support = check_support(self.density.call(self.signature, theta=theta, row=row))
            self._kind, (low, high, atoms) = describe(support)
            return Extent(jnp.reshape(low, 1), jnp.reshape(high, 1), jnp.asarray(atoms))

        return jax.vmap(of_row, axis_size=None if columns else rows)(columns)

    def host_extents(self, theta: Array, columns: Columns, rows: int) -> Extent:
        """As ``extents``, with no program unless the support is a function, and then with one."""
        if not self.signature:
            parts = describe(self._support)[1]
            return Extent(*(np.tile(part, (rows, 1)) for part in parts))
        blocks = [
            self._extents(theta, {name: column[index] for name, column in columns.items()})
            for index in padded_blocks(rows, _BLOCK)
        ]
        return Extent(*(np.concatenate(part)[:rows] for part in zip(*blocks, strict=True)))

    def grid(
        self, f: RowFunction | None, theta: Array, columns: Columns, y: Array
    ) -> tuple[Array, Array]:
        """The log-density (rows, m) and the flattened ``f`` (rows, m, M) at ``y`` (rows, m)."""

        def at_point(covariates: Columns, y: Array) -> tuple[Array, Array]:
            row = {**covariates, self.density.response: y}
            values = jnp.zeros(0) if f is None else ravel_pytree(f(theta, row))[0].astype(float)
            return self.density(theta, row), values

        return jax.vmap(jax.vmap(at_point, (None, 0)))(columns, y)

    def template(self, f: RowFunction, theta: Array, columns: Columns) -> Any:
        """The shapes of what ``f`` returns."""
        row = {name: jax.ShapeDtypeStruct(c.shape[1:], float) for name, c in columns.items()}
        row[self.density.response] = jax.ShapeDtypeStruct((), float)
        return self._apply.eval_shape(f, theta, row)


def padded_blocks(size: int, block: int) -> Array:
    """The indices up to ``size`` in rows of ``block``, with the last one repeated to fill them."""
    return np.minimum(np.arange(-(-size // block) * block), size - 1).reshape(-1, block)


def flat_size(template: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(template))


def unflatten(template: Any, flat: Array) -> Any:
    leaves, tree = jax.tree.flatten(template)
    ends = np.cumsum([leaf.size for leaf in leaves])
    pairs = zip(leaves, ends, strict=True)
    return jax.tree.unflatten(tree, [flat[end - x.size : end].reshape(x.shape) for x, end in pairs])


def off_atoms(y: Array, atoms: Array) -> Array:
    """Step off the atoms, where the log-density means something else."""
    xp = namespace(y, atoms)
    for index in range(atoms.shape[1]):
        y = xp.where(y == atoms[:, index : index + 1], nudged(y, 1.0), y)
    return y


def atom_masses(log_density: Array, atoms: Array) -> Array:
    """The probabilities of the atoms, with one that is listed twice counted once."""
    xp = namespace(log_density, atoms)
    earlier = np.tri(atoms.shape[1], k=-1, dtype=bool)[None]
    repeated = ((atoms[:, :, None] == atoms[:, None]) & earlier).any(axis=2)
    return xp.exp(xp.where(repeated | xp.isnan(log_density), -xp.inf, log_density))


def pick_atom(u: Array, atoms: Array, thresholds: Array, otherwise: Array) -> Array:
    """The first atom whose threshold is at least ``u``, if there is one."""
    for index in reversed(range(atoms.shape[1])):
        otherwise = jnp.where(u <= thresholds[:, index], atoms[:, index], otherwise)
    return otherwise


def hints(theta: Array, rows: int) -> Array:
    """Points to try first, as parameters often are places, or the ends or width of a window."""
    xp = namespace(theta)
    first, second = theta[:_HINTED][:-1], theta[:_HINTED][1:]
    points = xp.concatenate([theta[:_HINTED], (first + second) / 2, first + second / 2])
    return xp.broadcast_to(points, (rows, len(points)))
