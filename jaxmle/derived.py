"""``Derived``: a function of the parameters, with its uncertainty."""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxmle._display import numbers
from jaxmle._display.report import Displayed, Report, Table, frame, report
from jaxmle._estimation.bias import covariance_name
from jaxmle._estimation.problem import Solution, choose
from jaxmle._inference import delta
from jaxmle._inference.function import Function, read_function
from jaxmle._inference.profile import Component
from jaxmle._inference.wald import multiplier, wald_limits
from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._spec.errors import InputError
from jaxmle.profiles import Profile, profile_of, profiled, status_alert, warn

_ROUNDING = 1e-9  # how far two machines may differ on one function, as a share of its value


@dataclass(frozen=True, repr=False, eq=False)
class Derived(Displayed):
    """The result of `Fit.derive`. For a batch of fits, each array has a leading axis.

    >>> variance = fit.derive(lambda scale: scale**2)
    >>> print(variance.value.round(3), variance.se.round(3))
    4.667 3.81
    """

    name: str
    value: Array
    se: Array
    """NaN where the function reads an entry that has no standard error."""
    labels: tuple[str, ...]
    """The names of the results, and so of the rows of `cov`."""
    _spread: delta.Spread
    _solution: Solution
    _g: Callable[..., Any] | None
    _frozen: Function | None

    @classmethod
    def of(
        cls,
        solution: Solution,
        function: Function,
        g: Callable[..., Any],
        name: str,
        labels: Iterable[str] | None,
    ) -> "Derived":
        """The delta method for one function."""
        value, jacobian = function.expand(solution.estimate.theta)
        xp = namespace(value)
        spread = delta.spread(solution, xp.where(xp.isfinite(value)[..., None], jacobian, np.nan))
        shape = value.shape[:-1] + function.shape
        value, se = (x.reshape(shape)[()] for x in (value, spread.se))
        return cls(
            name,
            value,
            se,
            _read_labels(labels, name, function.shape),
            spread,
            solution,
            g,
            function,
        )

    def __getstate__(self) -> dict[str, Any]:
        """A lambda does not pickle. Without it, only profiles are lost."""
        try:
            pickle.dumps(g := self._g)
        except pickle.PicklingError, AttributeError, TypeError:
            g = None
        return vars(replace(self, _g=g, _frozen=None))

    @property
    def cov(self) -> Array:
        """The covariance of the results, taken as one vector."""
        return self._spread.cov

    def confint(self, *, level: float = 0.95, method: str = "wald") -> Array:
        """Limits by ``"wald"`` (symmetric) or ``"profile"``, with (low, high) on the last axis.

        >>> print(fit.derive(lambda scale: scale**2).confint(method="profile").round(2))
        [ 1.32 40.7 ]
        """
        if choose(method, ("wald", "profile"), "method") == "wald":
            return wald_limits(self.value, self.se, level, self._solution.problem.options.df)
        z, parts = multiplier(level), self._components()
        limits, _, alerts = profiled(
            self._solution,
            lambda profiler: np.array([profiler.interval(part, z).limits for part in parts]),
            lambda: self.labels,
        )
        warn(alerts)
        return limits.reshape(*np.shape(self.value), 2)

    def profile(self, index: int | tuple[int, ...] = ()) -> Profile:
        """The profile likelihood of the function or, for an array, of the result at ``index``.

        >>> fit.derive(lambda scale: scale**2).profile().verdicts()
        ('found', 'found')
        """
        shape = np.shape(self.value)[self._solution.estimate.status.ndim :]
        try:
            row = np.arange(len(self.labels)).reshape(shape)[index].item()
        except (IndexError, ValueError) as error:
            raise InputError(f"index must pick one result of shape {shape}: {index!r}.") from error
        result = profile_of(self._solution, self._components()[row], self.labels[row])
        warn(result.alerts)
        return result

    def summary(self) -> Report:
        """The values, their standard errors and their Wald limits.

        >>> print(fit.derive(lambda loc: 2 * loc).summary().splitlines()[-1].split())
        ['g', '6.00', '2.49', '1.11', '10.89']
        """
        title = f"Derived: {self.name}"
        if is_traced(self.value, self.se):
            return report(title, notes=["Its values are being traced."])
        columns = self._columns()
        columns |= {"2.5%": columns.pop("low"), "97.5%": columns.pop("high")}
        cells = {name: numbers.rounded_each(x, columns["se"]) for name, x in columns.items()}
        alerts = [status_alert(self._solution)]
        facts = {"covariance": covariance_name(self._solution), "limits": "95% Wald"}
        return report(title, Table(self._index(), cells), alerts=alerts, facts=facts)

    def to_frame(self) -> Any:
        """The same table as a pandas frame.

        >>> list(fit.derive(lambda loc: 2 * loc).to_frame())
        ['estimate', 'se', 'low', 'high']
        """
        return frame(self._columns(), self._index(), "label")

    def _columns(self) -> dict[str, np.ndarray]:
        low, high = np.reshape(self.confint(), (-1, 2)).T
        return {"estimate": np.ravel(self.value), "se": np.ravel(self.se), "low": low, "high": high}

    def _index(self) -> list[str]:
        fits = _places(self._solution.estimate.status.shape)
        return [f"{at}: {label}" if at else label for at in fits for label in self.labels]

    def _components(self) -> list[Component]:
        if self._g is None:
            raise InputError("The function was lost in a pickle. Call derive again to profile it.")
        function = self._frozen or self._read_again(self._g)
        return [Component(function, row) for row in range(len(self.labels))]

    def _read_again(self, g: Callable[..., Any]) -> Function:
        """A pickle keeps a function by its name, which may mean another by now."""
        function = read_function(self._solution.problem.spec.layout, g, "g")
        now, then = function.expand(self._solution.estimate.theta)[0].ravel(), np.ravel(self.value)
        if now.shape != then.shape or not np.allclose(now, then, _ROUNDING, 0, equal_nan=True):
            raise InputError("g has changed since this result was pickled. Call derive again.")
        return function


def _read_labels(labels: Any, name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    places = _places(shape)
    if labels is None:
        return tuple(f"{name}[{place}]" if place else name for place in places)
    many = isinstance(labels, Iterable) and not isinstance(labels, str)
    names = tuple(map(str, labels if many else [labels]))
    if not len(names) == len(set(names)) == len(places):
        raise InputError(f"labels must be {len(places)} distinct names, one for each result of g.")
    return names


def _places(shape: tuple[int, ...]) -> list[str]:
    return [",".join(map(str, at)) for at in np.ndindex(shape)]
