"""Incomplete gamma and beta functions that can be differentiated in their shapes.

On the scale of log x, or logit x, both densities are log-concave. The tail on the far side from
the bulk is a double-exponential quadrature, and its derivatives are those of the integrand.
"""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxmle._numerics.sound.elementary import power
from jaxmle._numerics.sound.gamma import lgamma, log_beta
from jaxmle._numerics.sound.kernel import continued, kernel

_STEP, _NODES, _LAST = 1 / 16, 128, 4.25


def _tail(log_ratio: Callable[[Array], Array], rate: Array, upward: Array | bool) -> Array:
    """The integral of ``exp(log_ratio(t))`` from 0 up or down; it decays at about ``rate``."""
    steps = _LAST - _STEP * lax.broadcasted_iota(float, (_NODES,) + (1,) * rate.ndim, 0)
    distance = lax.exp(steps - lax.exp(-steps)) / lax.stop_gradient(rate)
    weight = _STEP * (1.0 + lax.exp(-steps)) * distance
    return jnp.sum(weight * lax.exp(log_ratio(jnp.where(upward, distance, -distance))), axis=0)


def _side(tail: Array, wanted: Array, inside: Array, valid: Array) -> Array:
    """The tail, or its complement. At an end of the range the tail is empty."""
    tail = jnp.where(inside, tail, 0.0)
    return jnp.where(wanted, tail, 1.0 - tail) * jnp.where(valid, 1.0, jnp.nan)


def _gamma(upper: bool, a: Array, x: Array) -> Array:
    inside, valid = (x > 0) & (x < jnp.inf), (a > 0) & (x >= 0)
    upward = x > jnp.maximum(a, 0.25)  # from further down, the integrand is flat for too long
    x, spread = jnp.where(inside, x, a), jnp.sqrt(a)
    below = jnp.maximum(a - x, 0.0) + jnp.minimum(spread, a)
    rate = jnp.where(upward, x - a + jnp.maximum(spread, 1.0), below)
    tail = _tail(lambda t: a * t - x * lax.expm1(t), rate, upward)
    tail *= lax.exp(a * lax.log(x) - x - lgamma(a))
    return _side(tail, upward == upper, inside, valid)


def _gamma_density(sign: float, a: Array, x: Array) -> Array:
    edge = (x == 0) | (x == jnp.inf)
    safe = jnp.where(edge, 1.0, x)
    density = lax.exp((a - 1) * lax.log(safe) - safe - lgamma(a))
    return sign * jnp.where(edge, jnp.where(x == 0, power(x, a - 1), 0.0), density)


def _beta(a: Array, b: Array, x: Array) -> Array:
    inside, upward = (x > 0) & (x < 1), x * (a + b + 2) > a + 1
    valid = (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    x = jnp.where(inside, x, 0.5)
    near, far, share = (jnp.where(upward, *pair) for pair in ((b, a), (a, b), (1 - x, x)))
    spread = jnp.minimum(near, jnp.sqrt(a * b / (a + b)))
    rate = jnp.maximum(near - (a + b) * share, 0.0) + spread
    tail = _tail(lambda t: near * t - (near + far) * lax.log1p(share * lax.expm1(t)), rate, False)
    tail *= lax.exp(a * lax.log(x) + b * lax.log1p(-x) - log_beta(a, b))
    return _side(tail, ~upward, inside, valid)


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    edge = (x == 0) | (x == 1)
    safe = jnp.where(edge, 0.5, x)
    log_kernel = jnp.where(edge, 0.0, (a - 1) * lax.log(safe) + (b - 1) * lax.log1p(-safe))
    at_edge = power(jnp.where(edge, jnp.minimum(x, 1 - x), 1.0), jnp.where(x == 0, a, b) - 1)
    return at_edge * lax.exp(log_kernel - log_beta(a, b))


igamma = kernel(
    "igamma", continued({(0, 0): partial(_gamma, False), (0, 1): partial(_gamma_density, 1.0)})
)
igammac = kernel(
    "igammac", continued({(0, 0): partial(_gamma, True), (0, 1): partial(_gamma_density, -1.0)})
)
betainc = kernel("betainc", continued({(0, 0, 0): _beta, (0, 0, 1): _beta_density}))
