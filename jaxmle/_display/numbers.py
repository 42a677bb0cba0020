"""Write numbers with the digits that their uncertainty supports."""

import math
from typing import Any

import numpy as np

MISSING = "nan"


def number(value: float, digits: int = 4) -> str:
    """``value`` to so many significant digits, where nothing says how precise it is."""
    return f"{float(value) + 0.0:.{digits}g}"


def rounded(value: float, error: float, digits: int = 3) -> str:
    """``value`` to the decimal place of the last of ``digits`` significant digits of ``error``."""
    value, error = float(value), float(error)
    if not (math.isfinite(value) and math.isfinite(error) and error > 0):
        return number(value, 6)
    places = digits - 1 - _exponent(error, digits)
    value = round(value, places) + 0.0
    size = max(_exponent(value, 17), _exponent(error, digits)) if value else digits - 1 - places
    if size >= -4 and places >= -3:
        return f"{value:.{min(max(places, 0), 16 - min(size, 16))}f}"
    return f"{value:.{min(_exponent(value, 17) + places, 16)}e}" if value else "0"


def rounded_each(values: Any, errors: Any, digits: int = 3) -> list[str]:
    """`rounded`, entry by entry."""
    pairs = zip(*map(np.ravel, np.broadcast_arrays(values, errors)), strict=True)
    return [rounded(value, error, digits) for value, error in pairs]


def plus_minus(values: Any, errors: Any) -> list[str]:
    """Each value with its Monte Carlo error, as in ``0.948 ± 0.007``."""
    pairs = zip(*map(np.ravel, np.broadcast_arrays(values, errors)), strict=True)
    return [_with_error(value, error) for value, error in pairs]


def pvalue(p: float) -> str:
    """A p-value. Far in the tail, no approximation supports its digits."""
    return "<1e-16" if p < 1e-16 else f"{float(p):#.3g}"


def _with_error(value: float, error: float) -> str:
    text, spread = rounded(value, error, 2), rounded(error, error, 2)
    if "e-" in spread and "." in text and "e" not in text:  # one notation for both
        spread = f"{error:.{1 - _exponent(error, 2)}f}" if error > 1e-9 else spread
    return text if spread == MISSING else f"{text} ± {spread}"


def _exponent(value: float, digits: int) -> int:
    return int(f"{value:.{digits - 1}e}".partition("e")[2])
