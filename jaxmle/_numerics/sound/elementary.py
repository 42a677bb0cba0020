"""Softplus, log-ratios, powers and the normal tail, whose derivatives share costly steps."""

from functools import partial
from math import factorial, pi, sqrt

import jax.numpy as jnp
from jax import Array, lax

from jaxmle._numerics.sound import logarithm
from jaxmle._numerics.sound.kernel import Orders, continued, kernel, polynomial, select, step_kernel

# The rational function that interpolates 3 / (u + 4 / (u + 5 / (u + ...))) at the 21 Chebyshev
# points of (u - 4) / (u + 4). Its relative error on u ≥ 0 is below 1e-15.
_TAIL_NUMERATOR = (
    67453119.73274553, 76889866.53747337, 45172583.43071401, 17578579.780348714, 4956722.7690051375,
    1051323.4703402952, 169410.9350385227, 20492.831621185433, 1788.5812841776092,
    102.66120610581628, 3.0,
)  # fmt: skip
_TAIL_DENOMINATOR = (
    42269974.28354255, 60196793.17140299, 43451102.891307406, 20664960.32046029, 7132201.74423832,
    1866418.2731883982, 377080.52456289844, 58835.086722035456, 6967.825481884044, 600.19376139251,
    34.2204020352721, 1.0,
)  # fmt: skip


def _softplus(sign: int, order: int, x: Array) -> Array:
    """A derivative of log(1 + exp(sign * x)). Both signs share their costly steps."""
    small, signed = lax.exp(-abs(x)), x if sign > 0 else -x
    if order == 0:
        return jnp.maximum(signed, 0.0) + logarithm.log1p(small)
    inverse = 1.0 / (1.0 + small)
    if order == 1:
        return sign * jnp.where(signed >= 0, 1.0, small) * inverse
    return small * inverse * inverse * (1.0 if order == 2 else -lax.tanh(x / 2))


softplus, softplus_of_minus = (
    kernel(name, continued({(k,): partial(_softplus, sign, k) for k in range(4)}))
    for name, sign in (("softplus", 1), ("softplus_of_minus", -1))
)
logistic = partial(softplus, orders=(1,))


def _logaddexp(orders: Orders, a: Array, b: Array) -> Array:
    gap = jnp.where(a == b, 0.0, a - b)  # two equal infinities are a tie too
    if not any(orders):
        return jnp.maximum(a, b) + logarithm.log1p(lax.exp(-abs(gap)))
    if orders == (0, 1):
        return logistic(-gap)
    return (-1) ** orders[1] * softplus(gap, orders=(sum(orders),))


logaddexp = kernel("logaddexp", lambda orders: partial(_logaddexp, orders))


def _log_ratio(orders: Orders, base: Array, step: Array, top: Array) -> Array:
    order = sum(orders)
    if not order:
        grows = ((step >= 0) == (base >= 0)) | (base == 0)
        ratio = step / jnp.where(grows, base, -top)
        size = logarithm.log1p(jnp.where(ratio == -jnp.inf, jnp.inf, ratio))  # a zero has no sign
        return jnp.where(grows, size, -size)
    change = (1.0 / top) ** order if orders[1] else _inverse_power_change(order, base, step, top)
    return (-1) ** (order - 1) * factorial(order - 1) * change


def _inverse_power_change(power: int, base: Array, step: Array, top: Array) -> Array:
    """``top ** -power - base ** -power`` without cancellation, where ``top = base + step``."""
    powers = sum((1.0 / top) ** j * (1.0 / base) ** (power - j) for j in range(power))
    return -(step / top) * powers


# log(top / base), where top = base + step
log_ratio = step_kernel("log_ratio", _log_ratio)


def _power(x: Array, y: Array) -> Array:
    size = jnp.where((y == 0) | (abs(x) == 1), 1.0, lax.exp(y * logarithm.log(abs(x))))
    whole, odd = lax.floor(y) == y, lax.floor(y / 2) != y / 2
    sign = jnp.where(whole, jnp.where(odd, -1.0, 1.0), jnp.where(x == -jnp.inf, 1.0, jnp.nan))
    return jnp.where((x < 0) | (jnp.signbit(x) & whole), sign, 1.0) * size


def _power_in_base(x: Array, y: Array) -> Array:
    return y * power(jnp.where((x == 0) & (y == 0), 1.0, x), y - 1.0)


def _power_in_exponent(x: Array, y: Array) -> Array:
    return power(x, y) * logarithm.log(jnp.where(x == 0, 1.0, x))


power = kernel(
    "power", continued({(0, 0): _power, (0, 1): _power_in_exponent, (1, 0): _power_in_base})
)


# JAX takes the derivative as expm1(x) + 1, which is zero from x = -37 down.
expm1 = kernel("expm1", lambda orders: lax.exp if any(orders) else lax.expm1)


def ndtr(x: Array) -> Array:
    """The normal distribution function."""
    return 0.5 * lax.erfc(x * -sqrt(0.5))


def _tail(u: Array) -> Array:
    u = jnp.minimum(u, 1e25)
    return polynomial(u, _TAIL_NUMERATOR) / polynomial(u, _TAIL_DENOMINATOR)


def _log_ndtr(order: int, x: Array) -> Array:
    """By the continued fraction of the normal hazard, u + 1 / (u + 2 / (u + 3 / (u + ...)))."""
    left, u = x < 0, jnp.where(x < 0, -x, jnp.minimum(x, 40.0))
    third = _tail(u)
    second = 2.0 / (u + third)
    first = 1.0 / (u + second)
    hazard = u + first
    density = lax.exp(-0.5 * u * u) / sqrt(2 * pi)
    if order == 0:
        logged = logarithm.log1p(jnp.where(left, sqrt(2 * pi) * hazard - 1.0, -density / hazard))
        return jnp.where(left, -0.5 * u * u - logged, logged)
    ratio = jnp.where(left, hazard, density * hazard / (hazard - density))
    if order == 1:
        return ratio
    gap = jnp.where(left, first, ratio + u)  # ratio + x, which cancels on the left
    if order == 2:
        return -ratio * gap
    cancelled = first * first * second * (third - second)
    return ratio * jnp.where(left, cancelled, gap * (gap + ratio) - 1.0)


log_ndtr = kernel("log_ndtr", continued({(k,): partial(_log_ndtr, k) for k in range(4)}))


def log_ndtr_between(high: Array, low: Array) -> Array:
    """``log(ndtr(high) - ndtr(low))``, from logarithms in the lower tail, by symmetry."""
    is_upper = high + low > 0
    whole = log_ndtr(select(is_upper, -low, high))
    part = log_ndtr(select(is_upper, -high, low))
    return whole + lax.log1p(-lax.exp(select(part == -jnp.inf, -jnp.inf, part - whole)))
