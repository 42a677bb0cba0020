"""Logarithms in plain arithmetic, for compilers that leave theirs to the C library.

One such call keeps the whole loop around it from being vectorised, which costs a factor of five.
"""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._numerics.compiling import uses_old_cpu_compiler
from jaxmle._numerics.sound.kernel import Orders, kernel, polynomial, select

_ROOT_HALF = np.float64(0.5**0.5).view(np.int64)
_MANTISSA_BITS = np.int64(52)
_ATANH = [2 / (2 * n + 3) for n in range(10)]  # of (2 atanh(s) - 2 s) / s³, in powers of s²


def _logarithm(plus_one: bool, order: int, x: Array) -> Array:
    whole = x + 1.0 if plus_one else x
    if order:
        return (-1) ** (order - 1) * math.factorial(order - 1) * (1.0 / whole) ** order
    if not uses_old_cpu_compiler():
        return lax.log1p(x) if plus_one else lax.log(x)
    # whole = 2 ** exponent * (1 + f), with 1 + f between √½ and √2.
    bits = lax.bitcast_convert_type(whole, np.int64)
    exponent = lax.shift_right_arithmetic(lax.sub(bits, _ROOT_HALF), _MANTISSA_BITS)
    mantissa = lax.sub(bits, lax.shift_left(exponent, _MANTISSA_BITS))
    f = lax.sub(lax.bitcast_convert_type(mantissa, np.float64), 1.0)
    f = lax.select(exponent == 0, x, f) if plus_one else f
    s = lax.div(f, lax.add(f, 2.0))
    square = lax.mul(s, s)
    fraction = lax.sub(f, lax.mul(s, lax.sub(f, lax.mul(square, polynomial(square, _ATANH)))))
    value = lax.add(lax.mul(exponent.astype(float), math.log(2)), fraction)
    value = lax.select(whole == jnp.inf, whole, value)
    return select(whole > 0, value, select(whole == 0, -jnp.inf, jnp.nan))


def _derivative(plus_one: bool, orders: Orders) -> partial:
    return partial(_logarithm, plus_one, orders[0])


log = kernel("log", partial(_derivative, False))
log1p = kernel("log1p", partial(_derivative, True))
