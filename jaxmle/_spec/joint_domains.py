"""Domains whose entries constrain one another: simplices, ordered vectors and matrices."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._numerics.arrays import Array, namespace
from jaxmle._spec.domains import Domain

# Loose enough for values that were typed to seven digits or held in float32.
_TYPING_ERROR = 1e-6


class Simplex(Domain):
    """The entries that are not held share what the held ones leave, by a softmax."""

    def default(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.full(shape, 1 / shape[-1])

    def shape_fault(self, shape: tuple[int, ...]) -> str | None:
        return None if shape else "a vector, or rows of vectors: give init= or labels="

    def fault(self, value: np.ndarray, given: np.ndarray, *, inside: bool) -> str | None:
        signs = value[given] > 0 if inside else value[given] >= 0
        excess = (value * given).sum(-1) - 1
        if signs.all() and (np.where(given.all(-1), abs(excess), excess) < _TYPING_ERROR).all():
            return None
        return f"{'positive' if inside else 'not negative'} and sum to 1"

    def constrain(self, u: Array, held: Array, values: Array) -> Array:
        left = 1 - jnp.where(held, values, 0).sum(-1, keepdims=True)
        return left * jax.nn.softmax(jnp.where(held, -1e4, u))

    def unconstrain(self, theta: Array, held: np.ndarray) -> Array:
        return namespace(theta).log(theta)

    def free(self, theta: Array, held: np.ndarray) -> Array:
        # The largest entry is the reference, so an entry that vanishes does so on its own.
        largest = namespace(theta).where(held, -1, theta).argmax(-1)
        return ~held & (np.arange(held.shape[-1]) != largest[..., None])

    def logarithmic(self, held: np.ndarray) -> np.ndarray:
        return np.ones_like(held)

    def project(self, directions: Array) -> Array:
        return directions - directions.mean(-1, keepdims=True)

    def bounds(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        return 0.0, 1.0


class Ordered(Domain):
    """Positive gaps lead away from *anchors*: the held entries, or else the first entry."""

    def default(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.arange(shape[0]) - (shape[0] - 1) / 2

    def shape_fault(self, shape: tuple[int, ...]) -> str | None:
        return None if len(shape) == 1 else "a vector: give init= or labels="

    def fault(self, value: np.ndarray, given: np.ndarray, *, inside: bool) -> str | None:
        gaps = np.diff(value[given])
        return None if (gaps > 0 if inside else gaps >= 0).all() else "in increasing order"

    def constrain(self, u: Array, held: Array, values: Array) -> Array:
        anchor, below, above = _anchors(held)
        level = jnp.where(anchor, jnp.where(held, values, u), 0)
        has_low, has_high = below.any(1), above.any(1)
        between = has_low & has_high
        gaps = jnp.where(anchor, 0, u)
        gaps = jnp.where(between, -jax.nn.log_sigmoid(-gaps), jnp.exp(jnp.where(between, 0, gaps)))
        run = (below[:, None] == below).all(-1) & ~anchor
        rising, falling = jnp.tril(run) @ gaps, jnp.triu(run) @ gaps
        low, high = below @ level, above @ level
        theta = jnp.where(has_low, low + rising, high - falling)
        theta = jnp.where(between, low - (high - low) * jnp.expm1(-rising), theta)
        return jnp.where(anchor, level, theta)

    def unconstrain(self, theta: Array, held: np.ndarray) -> Array:
        xp = namespace(theta)
        anchor, below, above = _anchors(held)
        gap = xp.where(below.any(1), theta - xp.roll(theta, 1), xp.roll(theta, -1) - theta)
        room = xp.where(below.any(1) & above.any(1), above @ theta - theta, 1)
        return xp.where(anchor, theta, xp.log(gap) - xp.log(room))

    def logarithmic(self, held: np.ndarray) -> np.ndarray:
        return ~_anchors(held)[0]


def _anchors(held: Array) -> tuple[Array, Array, Array]:
    """The anchors, and matrices that pick each entry's nearest anchor below and above."""
    anchor = held | ((np.arange(len(held)) == 0) & ~held.any())
    passed = anchor.cumsum()
    return anchor, anchor & (passed == passed[:, None]), anchor & (passed == passed[:, None] + 1)


class Covariance(Domain):
    """Log variances on the diagonal, and the atanh of partial correlations below it."""

    def default(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.eye(shape[0])

    def shape_fault(self, shape: tuple[int, ...]) -> str | None:
        square = len(shape) == 2 and shape[0] == shape[1]
        return None if square else "a square matrix: give init= or labels="

    def fault(self, value: np.ndarray, given: np.ndarray, *, inside: bool) -> str | None:
        # Only the largest block that is given whole, and the given variances, can be judged.
        whole = given[:, np.diag(given)].all(1) & np.diag(given)
        known = given & (np.outer(whole, whole) | np.eye(len(value), dtype=bool))
        value = np.where(known, value, np.eye(len(value)))
        spread = np.sqrt(np.where(np.diag(value) > 0, np.diag(value), 1))
        scaled = value / np.outer(spread, spread)
        if not np.allclose(scaled, scaled.T, rtol=0, atol=_TYPING_ERROR):
            return "symmetric"
        smallest = np.linalg.eigvalsh(scaled)[0]
        return None if smallest > (0 if inside else -_TYPING_ERROR) else "positive definite"

    def constrain(self, u: Array, held: Array, values: Array) -> Array:
        variance = jnp.where(jnp.diag(held), jnp.diag(values), jnp.exp(jnp.diag(u)))
        scale = jnp.outer(jnp.sqrt(variance), jnp.sqrt(variance))
        wanted = jnp.where(held, values, 0) / jnp.where(held & (values != 0), scale, 1)
        factor = _correlation_factor(u, held, wanted)
        product = scale * (factor @ factor.T)
        return jnp.where(np.eye(len(u), dtype=bool), variance, (product + product.T) / 2)

    def unconstrain(self, theta: Array, held: np.ndarray) -> Array:
        xp = namespace(theta)
        partial, u = theta, xp.diag(xp.log(xp.diag(theta)))
        for j, column in enumerate(np.eye(len(held), dtype=bool)):
            rho = partial[:, j] / xp.sqrt(xp.diag(partial) * partial[j, j])
            u = xp.where(np.tri(len(held), k=-1, dtype=bool) & column, xp.arctanh(rho)[:, None], u)
            partial = partial - xp.outer(partial[j], partial[j] / partial[j, j])
        return u

    def free(self, theta: Array, held: np.ndarray) -> Array:
        return np.tril(~held)

    def logarithmic(self, held: np.ndarray) -> np.ndarray:
        return np.ones_like(held)

    def mirror(self, entries: Array) -> Array:
        return entries.swapaxes(-1, -2)

    def project(self, directions: Array) -> Array:
        return (directions + self.mirror(directions)) / 2

    def bounds(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        return np.where(np.eye(shape[0]), 0, -np.inf), np.inf


def _correlation_factor(u: Array, held: Array, wanted: Array) -> Array:
    """A Cholesky factor, column by column, with held correlations solved to equal ``wanted``."""
    index = np.arange(len(u))
    factor, room = jnp.zeros_like(u), jnp.ones(len(u))
    for j in index:
        below = index > j
        solved = below & held[:, j]
        gap = (wanted[:, j] - factor @ factor[j]) / jnp.where(solved, room * room[j], 1)
        rho = jnp.where(solved, gap, 0)
        angle = jnp.where(below & ~solved, u[:, j], 0)
        factor = factor.at[:, j].set(room * jnp.where(index == j, 1, rho + jnp.tanh(angle)))
        # The reciprocal of cosh, in a form whose derivatives do not overflow near an edge.
        room = room * jnp.sqrt(1 - rho**2) * jnp.exp(np.log(2) - jnp.logaddexp(angle, -angle))
    return factor


class Correlation(Covariance):
    """A covariance whose diagonal is held at 1."""

    def fault(self, value: np.ndarray, given: np.ndarray, *, inside: bool) -> str | None:
        diagonal = np.eye(len(value), dtype=bool)
        if (abs(value[diagonal & given] - 1) > _TYPING_ERROR).any() or abs(
            value[given]
        ).max() > 1 + _TYPING_ERROR:
            return "1 on its diagonal, and between -1 and 1 elsewhere"
        return super().fault(value, given | diagonal, inside=inside)

    def constrain(self, u: Array, held: Array, values: Array) -> Array:
        diagonal = np.eye(len(u), dtype=bool)
        return super().constrain(u, held | diagonal, jnp.where(diagonal, 1, values))

    def free(self, theta: Array, held: np.ndarray) -> Array:
        return np.tril(~held, -1)

    def project(self, directions: Array) -> Array:
        return super().project(directions) * (1 - np.eye(directions.shape[-1]))

    def bounds(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        return -1.0, 1.0


def simplex(*, init: Any = None, labels: Sequence[Any] | None = None) -> Simplex:
    """Probabilities that sum to 1. In a matrix, each row does.

    >>> import jaxmle as jm
    >>> params = {"shares": jm.simplex(init=[0.2, 0.3, 0.5])}
    """
    return Simplex(init=init, labels=labels)


def ordered(*, init: Any = None, labels: Sequence[Any] | None = None) -> Ordered:
    """A vector in increasing order.

    >>> import jaxmle as jm
    >>> params = {"cuts": jm.ordered(init=[-1.0, 1.0])}
    """
    return Ordered(init=init, labels=labels)


def covariance(*, init: Any = None, labels: Sequence[Any] | None = None) -> Covariance:
    """A symmetric, positive definite matrix. ``labels`` name both its rows and its columns.

    >>> import jaxmle as jm
    >>> params = {"cov": jm.covariance(init=[[1.0, 0.0], [0.0, 1.0]])}
    """
    return Covariance(init=init, labels=labels)


def correlation(*, init: Any = None, labels: Sequence[Any] | None = None) -> Correlation:
    """A covariance matrix with ones on its diagonal.

    >>> import jaxmle as jm
    >>> params = {"R": jm.correlation(labels=["height", "weight", "age"])}
    """
    return Correlation(init=init, labels=labels)
