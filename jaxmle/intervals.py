"""Confidence intervals, derived quantities, profiles and regions: methods of `Fit`."""

from typing import TYPE_CHECKING, Any

from jaxmle._inference.wald import entry_limits, limits_by_name

if TYPE_CHECKING:
    from jaxmle.fit import Fit


def confint(fit: "Fit", *, level: float = 0.95, method: str = "wald") -> dict[str, Any]:
    """Confidence limits by name, with (low, high) on the last axis."""
    return limits_by_name(fit._solution.problem.spec.layout, entry_limits(fit._solution, level))


derive = None
profile = None
region = None
