"""Wald limits. Everything here takes leading batch axes, and can be traced."""

from typing import Any

import numpy as np
from scipy import special

from jaxmle._estimation.problem import Solution
from jaxmle._numerics.arrays import Array, namespace
from jaxmle._spec.errors import InputError
from jaxmle._spec.layout import Layout


def read_probability(value: Any, role: str) -> float:
    """A level or a size, which must lie strictly between 0 and 1."""
    is_number = isinstance(value, float) or (
        np.ndim(value) == 0 and np.asarray(value).dtype.kind == "f"
    )
    if not (is_number and 0 < value < 1):
        raise InputError(f"{role} must be a number between 0 and 1, not {value!r}.")
    return float(value)


def multiplier(level: Any, df: float | None = None) -> float:
    """How many standard errors a two-sided interval reaches: from z, or from t if ``df`` is set."""
    tail = (1 - read_probability(level, "level")) / 2
    return -float(special.ndtri(tail) if df is None else special.stdtrit(df, tail))


def entry_limits(solution: Solution, level: Any = 0.95) -> Array:
    """The limits of every entry, (..., K, 2). They are NaN where it has no standard error."""
    problem = solution.problem
    bounds = problem.spec.layout.bounds
    return wald_limits(solution.estimate.theta, solution.se, level, problem.options.df, bounds)


def limits_by_name(layout: Layout, limits: Array) -> dict[str, Any]:
    """Limits (..., K, 2) as a dict by name, with (low, high) on the last axis of each value."""
    sides = limits.transpose(-1, *range(limits.ndim - 1))
    return layout.map(lambda leaf: namespace(sides).moveaxis(leaf.take(sides), 0, -1).copy())


def wald_limits(
    value: Array,
    se: Array,
    level: Any = 0.95,
    df: float | None = None,
    bounds: tuple[Array, Array] = (-np.inf, np.inf),
) -> Array:
    """Limits that are symmetric on the scale that opens ``bounds``, on a new last axis."""
    reach = multiplier(level, df) * se
    limits = [stride(value, reach, side, bounds) for side in (-1, 1)]
    return namespace(value, se).stack(limits, axis=-1)


def stride(value: Array, length: Array, side: Any, bounds: tuple[Array, Array]) -> Array:
    """Where a step leads that is straight on the log scale, or between two bounds on the logit.

    ``length`` is on the declared scale, as it would be if the step were tiny. ``side`` is ±1.
    """
    xp = namespace(value, length)
    ahead, behind = np.where(side > 0, bounds[1], bounds[0]), np.where(side > 0, *bounds)
    with np.errstate(all="ignore"):
        near, far = (1 / xp.where(length == 0, 1, abs(end - value)) for end in (ahead, behind))
        bent = (np.isfinite(ahead) | np.isfinite(behind)) & (length != 0)
        rate = xp.where(bent, length * (near + far), 1)
        spread = xp.where(bent, near + far * xp.exp(-rate), 1)
        moved = value + side * xp.where(bent, -xp.expm1(-rate) / spread, length)
        # Close to the bound ahead, only the gap that is left keeps its digits.
        close = np.isfinite(ahead) & (rate > 1)
        gap = xp.exp(-rate) * (near + far) / xp.where(close, near * spread, 1)
        return xp.where(close, ahead - side * gap, moved)
