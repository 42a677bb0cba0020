"""The log-gamma function, its derivatives of every order, and differences that do not cancel.

Each is Stirling's series after a shift of small arguments, with reflection for negative ones.
"""

from math import factorial, log, pi
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from numpy.polynomial import Polynomial

from jaxmle._numerics.sound import logarithm
from jaxmle._numerics.sound.elementary import log_ratio
from jaxmle._numerics.sound.kernel import Formula, Orders, kernel, polynomial, select, step_kernel

_SHIFT = 8
BERNOULLI = (
    1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798,
)  # fmt: skip
_SINE = [(-1) ** n * pi ** (2 * n) / factorial(2 * n + 1) for n in range(10)]


class _Expansion(NamedTuple):
    value: Array
    series: Array  # what a large argument adds to the leading term


def _expand(x: Array, order: int) -> _Expansion:
    """The derivative of lgamma of the given order."""
    negative = x < 0
    w = lax.select(negative, 1.0 - x, x)
    small = w < _SHIFT
    z = lax.select(small, w + _SHIFT, w)
    series = _series(1.0 / z, order)
    if order == 0:
        product = jnp.where(small, _shift_product(w), 1.0)
        product = product / jnp.where(negative, _sine(abs(x - lax.round(x))), 1.0)
        value = (
            (z - 0.5) * (logarithm.log(z) - 1.0)
            + (series + (log(2 * pi) - 1) / 2)
            - logarithm.log(product)
        )
        value = jnp.where((x == 1) | (x == 2), 0.0, lax.select(negative, -value, value))
        return _Expansion(jnp.where(abs(x) == jnp.inf, jnp.inf, value), series)
    sign = (-1) ** order
    leading = (
        logarithm.log(z) if order == 1 else sign * factorial(order - 2) * (1.0 / z) ** (order - 1)
    )
    shift = jnp.where(small, sign * factorial(order - 1) * _shift_sum(w, order), 0.0)
    value = leading + series + shift
    return _Expansion(lax.select(negative, -sign * value - _log_sine(x, order), value), series)


def _series(inverse: Array, order: int) -> Array:
    """Stirling's series without its leading term, at ``1 / inverse``."""
    coefficients = [
        (-1) ** order * b * factorial(2 * n + order) / factorial(2 * n + 2)
        for n, b in enumerate(BERNOULLI)
    ]
    half = (-1) ** order * factorial(order - 1) / 2 if order else 0.0
    return (polynomial(inverse * inverse, coefficients) * inverse + half) * inverse**order


def _shift_product(w: Array) -> Array:
    """w (w + 1) ... (w + 7), from the products of its outer pairs."""
    pair = w * (w + 7.0)
    return pair * (pair + 6.0) * (pair + 10.0) * (pair + 12.0)


def _shift_sum(w: Array, order: int) -> Array:
    """The sum of (w + j) ** -order over the shift, with one division."""
    numerator, denominator = lax.full_like(w, 1.0), w**order
    for j in range(1, _SHIFT):
        power = lax.integer_pow(lax.add(w, float(j)), order)
        numerator = lax.add(lax.mul(numerator, power), denominator)
        denominator = lax.mul(denominator, power)
    return numerator / denominator


def _sine(r: Array) -> Array:
    """sin(πr) / π for |r| ≤ 1/2. XLA's own sine is not vectorised."""
    return r * polynomial(r * r, _SINE)


def _log_sine(x: Array, order: int) -> Array:
    """A derivative of log |sin(πx)|, which is a polynomial in the cotangent."""
    r = x - lax.round(x)
    if order == 2:
        return -1.0 / _sine(r) ** 2
    in_cotangent = Polynomial([0, pi])
    for _ in range(order - 1):
        in_cotangent = in_cotangent.deriv() * Polynomial([-pi, 0, -pi])
    return polynomial(_sine(0.5 - abs(r)) / _sine(r), list(in_cotangent.coef))


def _log_rising(orders: Orders, base: Array, step: Array, top: Array) -> Array:
    order = sum(orders)
    if orders[1]:
        return lgamma(top, orders=(order,))
    low, high = _expand(base, order), _expand(top, order)
    if order == 0:
        leading = (base - 0.5) * log_ratio(base, step, top) + step * (logarithm.log(top) - 1.0)
    else:
        leading = log_ratio(base, step, top, orders=(order - 1, 0, 0))
    large = (base >= _SHIFT) & (top >= _SHIFT)
    return jnp.where(large, leading + (high.series - low.series), high.value - low.value)


def _log_beta_derivative(orders: Orders) -> Formula:
    in_a, in_b = orders
    if in_a and in_b:
        return lambda a, b: -lgamma(a + b, orders=(in_a + in_b,))
    if in_a:
        return lambda a, b: -log_rising(a, b, a + b, orders=(in_a, 0, 0))
    if in_b:
        return lambda a, b: -log_rising(b, a, a + b, orders=(in_b, 0, 0))
    return _log_beta


def _log_beta(a: Array, b: Array) -> Array:
    low, high = jnp.minimum(a, b), jnp.maximum(a, b)
    is_edge, at_edge = (low == 0) | (high == jnp.inf), jnp.where(low > 0, -jnp.inf, jnp.inf)
    return jnp.where(is_edge, at_edge, lgamma(low) - log_rising(high, low, a + b))


def digamma(x: Array) -> Array:
    """The derivative of lgamma, which has no sign at a negative pole."""
    return lgamma(x, orders=(1,)) + select((x < 0) & (x == lax.floor(x)), jnp.nan, 0.0)


lgamma = kernel("lgamma", lambda orders: lambda x: _expand(x, *orders).value)
log_beta = kernel("log_beta", _log_beta_derivative)
# lgamma(top) - lgamma(base), where top = base + step
log_rising = step_kernel("log_rising", _log_rising)
