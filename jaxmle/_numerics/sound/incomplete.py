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
from jaxmle._numerics.sound.kernel import Formula, continued, kernel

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
    # A shape of zero or infinity puts all the mass at that end.
    inside = (x > 0) & (x < jnp.inf) & (a > 0) & (a < jnp.inf)
    valid = (a >= 0) & (x >= 0) & ((a > 0) | (x > 0))
    # From below 1/4, the integrand is flat for too long.
    upward = (x > jnp.maximum(a, 0.25)) | (a == 0) | (x == jnp.inf)
    a = jnp.where(inside, a, 1.0)
    x, spread = jnp.where(inside, x, a), jnp.sqrt(a)
    below = jnp.maximum(a - x, 0.0) + jnp.minimum(spread, a)
    rate = jnp.where(upward, x - a + jnp.maximum(spread, 1.0), below)
    tail = _tail(lambda t: a * t - x * lax.expm1(t), rate, upward)
    tail *= lax.exp(a * lax.log(x) - x - lgamma(a))
    return _side(tail, upward == upper, inside, valid)


def _gamma_density(sign: float, a: Array, x: Array) -> Array:
    edge = (x == 0) | (x == jnp.inf) | (a == 0) | (a == jnp.inf)
    safe = jnp.where(edge, 1.0, x)
    density = lax.exp((a - 1) * lax.log(safe) - safe - lgamma(a))
    return sign * jnp.where(edge, jnp.where(x == 0, power(x, a - 1), 0.0), density)


def _beta(upper: bool, a: Array, b: Array, x: Array) -> Array:
    all_at_0, all_at_1 = (a == 0) | (b == jnp.inf), (b == 0) | (a == jnp.inf)
    inside = (x > 0) & (x < 1) & ~(all_at_0 | all_at_1)
    valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(all_at_0 & all_at_1)
    upward = jnp.where(inside, x * (a + b + 2) > a + 1, (x == 1) | (all_at_0 & (x > 0)))
    a, b, x = (jnp.where(inside, each, 0.5) for each in (a, b, x))
    near, far, share = (jnp.where(upward, *pair) for pair in ((b, a), (a, b), (1 - x, x)))
    spread = jnp.minimum(near, jnp.sqrt(a * b / (a + b)))
    rate = jnp.maximum(near - (a + b) * share, 0.0) + spread
    tail = _tail(lambda t: near * t - (near + far) * lax.log1p(share * lax.expm1(t)), rate, False)
    tail *= lax.exp(a * lax.log(x) + b * lax.log1p(-x) - log_beta(a, b))
    return _side(tail, upward == upper, inside, valid)


def _beta_density(sign: float, a: Array, b: Array, x: Array) -> Array:
    edge = (x == 0) | (x == 1)
    safe = jnp.where(edge, 0.5, x)
    log_kernel = jnp.where(edge, 0.0, (a - 1) * lax.log(safe) + (b - 1) * lax.log1p(-safe))
    at_edge = power(jnp.where(edge, jnp.minimum(x, 1 - x), 1.0), jnp.where(x == 0, a, b) - 1)
    is_empty = (jnp.minimum(a, b) == 0) | (a + b == jnp.inf)
    return sign * jnp.where(is_empty, 0.0, at_edge * lax.exp(log_kernel - log_beta(a, b)))


def _tails(name: str, value: Formula, density: Formula, shapes: int) -> list[Formula]:
    """The kernels of the lower tail and of the upper one."""
    fixed = (0,) * shapes
    return [
        kernel(
            "integral_" + name + "c" * upper,  # which tells `in_one_kernel` that it holds a sum
            continued(
                {(*fixed, 0): partial(value, upper), (*fixed, 1): partial(density, (-1.0) ** upper)}
            ),
        )
        for upper in (False, True)
    ]


igamma, igammac = _tails("igamma", _gamma, _gamma_density, shapes=1)
betainc, betaincc = _tails("betainc", _beta, _beta_density, shapes=2)
