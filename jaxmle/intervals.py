"""Confidence intervals, derived quantities, profiles and regions: methods of `Fit`."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from jaxmle import resampling
from jaxmle._estimation.problem import choose
from jaxmle._inference.function import read_function
from jaxmle._inference.hypothesis import name_of
from jaxmle._inference.wald import entry_limits, limits_by_name, multiplier
from jaxmle._spec.errors import InputError
from jaxmle.derived import Derived
from jaxmle.profiles import Profile, Region, profile_of, profiled, region_of, warn

if TYPE_CHECKING:
    from jaxmle.fit import Fit


def confint(
    fit: "Fit",
    *,
    level: float = 0.95,
    method: str = "wald",
    reps: int | range | None = None,
    seed: Any = None,
) -> dict[str, Any]:
    """Confidence limits by name, with (low, high) on the last axis.

    Args:
        level: The confidence level.
        method: ``"wald"`` limits are symmetric on the log scale for positive entries, on the logit
            scale for bounded ones, and else on the declared scale. A ``"profile"`` limit that is
            not reached is the edge of the domain, or infinite. ``"bootstrap"`` gives percentile
            limits; `Fit.bootstrap` has more choices.
        reps, seed: For the bootstrap. The defaults are 2,000 and 0.

    >>> print(fit.confint(method="profile")["loc"].round(3))
    [-0.482  6.482]
    """
    solution = fit._solution
    layout, z = solution.problem.spec.layout, multiplier(level)
    if choose(method, ("wald", "profile", "bootstrap"), "method") == "bootstrap":
        reps, seed = 2000 if reps is None else reps, 0 if seed is None else seed
        resampled = resampling.bootstrap(fit, reps=reps, seed=seed, kind=None)
        warn([resampled.alert])
        return resampled.confint(level=level)
    if reps is not None or seed is not None:
        raise InputError(f'reps= and seed= are for method="bootstrap", not for {method!r}.')
    if method == "wald":
        return limits_by_name(layout, entry_limits(solution, level))
    limits, _, alerts = profiled(solution, lambda p: p.all_entries(z), lambda: layout.labels)
    warn(alerts)
    return limits_by_name(layout, limits)


def derive(
    fit: "Fit", g: Callable[..., Any], *, labels: str | Iterable[str] | None = None
) -> Derived:
    """A function of the parameters, which it takes by name, with its error by the delta method.

    ``labels`` names its results in tables and plots, in place of ``g[0]``, ``g[1]`` and so on.

    >>> print(fit.derive(lambda scale: scale**2).value.round(4))
    4.6667
    """
    function = read_function(fit._solution.problem.spec.layout, g, "g")
    return Derived.of(fit._solution, function, g, name_of(g), labels)


def profile(fit: "Fit", label: str) -> Profile:
    """The profile likelihood of one entry.

    >>> print(fit.profile("scale").confint(level=0.9).round(3))
    [1.247 5.114]
    """
    layout = fit._solution.problem.spec.layout
    entry = layout.index(label)
    result = profile_of(fit._solution, entry, layout.labels[entry])
    warn(result.alerts)
    return result


def region(fit: "Fit", a: str, b: str, *, level: float = 0.95, points: int = 60) -> Region:
    """The joint likelihood-ratio confidence region of two entries, with the others profiled out.

    >>> fit.region("loc", "scale", points=12).boundary.shape
    (12, 2)
    """
    result = region_of(fit._solution, a, b, level, points)
    warn(result.alerts)
    return result
