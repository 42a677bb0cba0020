"""``Fit``: estimates, their uncertainty, and what is known of the point reached."""

import warnings
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle import fit_report, intervals, plots, predictions, resampling
from jaxmle._display.report import Displayed
from jaxmle._estimation import covariance
from jaxmle._estimation.estimate import Status
from jaxmle._estimation.message import describe
from jaxmle._estimation.problem import COVARIANCES, Solution, choose
from jaxmle._likelihood.dataset import Dataset, recluster
from jaxmle._numerics.arrays import Array, is_traced, namespace
from jaxmle._spec.errors import FitError, FitWarning, InputError

ON_FAILURE = ("warn", "raise", "ignore")


class Maximum(NamedTuple):
    """One of the distinct results of a fit from several starts."""

    loglik: float
    params: dict[str, Any]
    status: Status


@jax.tree_util.register_pytree_node_class
class Fit(Displayed):
    """The result of `Model.fit`: an immutable pytree. In a batch, each array has a leading axis.

    >>> fit = model.fit([1.0, 2.0, 6.0])
    >>> fit.converged, fit.nobs, fit.nfree
    (True, 3, 2)
    """

    _solution: Solution
    _table: Any  # the user's data, for columns named later; a pickle or a transform drops it

    def __init__(self, solution: Solution, table: Any = None):
        self.__dict__.update(_solution=solution, _table=table)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Fit cannot be changed.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (jax.device_get(self._solution),)

    def __reaches__(self) -> tuple[()]:
        """For a user's function that reads a fit: nothing in it can change."""
        return ()

    def tree_flatten(self) -> tuple[tuple[Solution], None]:
        return (self._solution,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Solution]) -> "Fit":
        return cls(*children)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the K entries, and so of the rows of `cov`."""
        return self._solution.problem.spec.layout.labels

    @property
    def groups(self) -> tuple[Any, ...] | None:
        """The label of each data set of ``fit_many(by=...)``; otherwise None."""
        return None if self._solution.groups is None else self._solution.groups.labels

    @property
    def params(self) -> dict[str, Any]:
        """The estimates by name, each shaped like its parameter."""
        return self._by_name(self._solution.estimate.theta)

    @property
    def se(self) -> dict[str, Any]:
        """Standard errors by name: zero for a fixed entry, NaN where there is no valid one."""
        return self._by_name(self._solution.se)

    @property
    def cov(self) -> Array:
        """The covariance of the entries, (K, K); None if the fit was made with none."""
        solution = self._solution
        return None if solution.problem.options.covariance is None else solution.cov

    @property
    def loglik(self) -> Array:
        """The log-likelihood at the estimates."""
        return self._solution.estimate.loglik

    @property
    def nobs(self) -> Array:
        """The number of observations: the sum of any frequency weights."""
        return _plain(self._solution.nobs)

    @property
    def nfree(self) -> Array:
        """The number of free dimensions, less the fixed ones."""
        free = self._solution.problem.plan.free
        return _plain((free if is_traced(free) else np.asarray(free)).sum(-1))

    @property
    def aic(self) -> Array:
        """Akaike's criterion; NaN with sampling weights."""
        return self._criterion(2.0)

    @property
    def bic(self) -> Array:
        """Schwarz's criterion; NaN with sampling weights."""
        return self._criterion(namespace(self.nobs).log(self.nobs))

    @property
    def steps(self) -> Array:
        """How many points the search tried."""
        return _plain(self._solution.estimate.steps)

    @property
    def status(self) -> Any:
        """A `Status`; in a batch or under a transform, an integer array that compares with one."""
        status = _plain(self._solution.estimate.status)
        return Status(status) if isinstance(status, int) else status

    @property
    def converged(self) -> Array:
        """Whether the status is ``CONVERGED``."""
        return self.status == int(Status.CONVERGED)

    @cached_property
    def message(self) -> Any:
        """What was found, the parameters concerned and what to try; an array, in a batch."""
        estimate = jax.device_get(self._solution.estimate)
        messages = np.empty(np.shape(estimate.status), object)
        for at in np.ndindex(messages.shape):
            messages[at] = describe(
                type(estimate)(*(np.asarray(x)[at] for x in estimate)), self.labels
            )
        return messages[()]

    @property
    def maxima(self) -> tuple[Maximum, ...]:
        """The distinct results that ``starts=`` led to, the one that was kept first."""
        found = self._solution.maxima
        if found is None:
            return (Maximum(self.loglik, self.params, self.status),)
        results = zip(found.loglik, found.theta, found.status, strict=True)
        return tuple(Maximum(v, self._by_name(theta), Status(s)) for v, theta, s in results)

    def with_covariance(
        self,
        kind: str,
        *,
        cluster: Any = None,
        df: float | None = None,
        lags: int | None = None,
        draws: int | None = None,
        seed: Any = None,
    ) -> "Fit":
        """This fit with another covariance, which its tables, intervals and Wald tests follow.

        Args:
            kind: ``"observed"``, ``"expected"``, ``"opg"``, ``"sandwich"``, ``"cluster"`` or
                ``"hac"``.
            cluster: A label for each row: an array, or the name of a column of the data.
            df: Degrees of freedom, which switch z to t and chi-square to F.
            lags: The last lag for ``"hac"``. The default is ``floor(4 * (n / 100) ** (2 / 9))``.
            draws, seed: For ``"expected"``, where a sampler stands in for a support.

        >>> print(fit.with_covariance("sandwich").se["loc"].round(4))
        1.2472
        """
        solution, problem = self._solution, self._solution.problem
        if problem.options.covariance is None and not solution.estimate.root.shape[-1]:
            raise InputError("This fit formed no matrix. Fit again with covariance= and init=.")
        options = covariance.with_kind(problem, choose(kind, COVARIANCES, "kind"), df, lags)
        if cluster is not None and kind != "cluster":
            raise InputError(f'cluster= is for the "cluster" covariance, not for {kind!r}.')
        if np.ndim(solution.estimate.status):
            raise InputError("For a batch of fits, pass covariance= when they are made.")
        problem = problem._replace(options=options, data=self._clustered(cluster))
        covariance.check_kind(problem)
        meat = covariance.meat(problem, solution.estimate, draws=draws, seed=seed)
        return Fit(solution._replace(problem=problem, meat=meat), self._table)

    summary = fit_report.summary
    to_frame = fit_report.to_frame
    plot = plots.fit
    confint = intervals.confint
    derive = intervals.derive
    profile = intervals.profile
    region = intervals.region
    predict = predictions.predict
    residuals = predictions.residuals
    bootstrap = resampling.bootstrap

    def _clustered(self, cluster: Any) -> Dataset:
        """The data with these cluster labels, given as an array or a column's name, if any."""
        spec, _, data, _ = self._solution.problem
        return data if cluster is None else recluster(spec, data, self._table, cluster)

    def _by_name(self, entries: Array) -> dict[str, Any]:
        # A copy, so that changing what is returned cannot change this fit.
        return self._solution.problem.spec.layout.unflatten(entries.copy())

    def _criterion(self, penalty: Array) -> Array:
        factor = np.nan if self._solution.problem.data.has_sampling_weights else 1
        return factor * (penalty * self.nfree - 2 * self.loglik)


def _plain(count: Array) -> Any:
    """A concrete whole number as an int; anything else as it is."""
    if is_traced(count) or np.ndim(count) or count % 1:
        return count
    return int(count)


def report_failure(fit: Fit, on_failure: str) -> None:
    """Warn or raise if a concrete fit, or any fit of a batch, is not ``CONVERGED``."""
    if on_failure == "ignore" or not np.count_nonzero(fit._solution.estimate.status):
        return
    text = fit_report.failure(fit)
    if on_failure == "raise":
        raise FitError(text)
    warnings.warn(text, FitWarning, stacklevel=3)
