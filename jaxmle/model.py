"""``Model``: a log-density and its parameters."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax

from jaxmle import many, studies
from jaxmle._estimation.plan import MAX_STEPS, Plan
from jaxmle._estimation.problem import Problem, choose, read_options, read_plan
from jaxmle._estimation.solve import solve
from jaxmle._likelihood import evaluation
from jaxmle._likelihood.dataset import read_covariates, read_dataset
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics.arrays import Array, is_traced
from jaxmle._numerics.compiling import under_transform
from jaxmle._simulation.runner import read_devices
from jaxmle.fit import ON_FAILURE, Fit, report_failure

Params = Mapping[str, Any]


class Model:
    """A statistical model, written as the log-density of one observation.

    Args:
        logpdf: Its first argument is the response. Each of the others is bound by name to a
            parameter, or else to a column; one with a default that is neither keeps the default.
        params: Names with their starting values (numbers, arrays, pytrees) or their domains.
        support: Where the response lives: a scalar domain, `integers`, `mixed`, or a function of
            parameters and columns that returns one. Needed only for draws and expectations.
        sampler: ``sampler(key, ...)`` draws one response, or a dict of columns. Needed only where
            the response is not one number.
        columns: Maps an argument to a column of another name, or to a list of columns.
        dependent: ``logpdf`` takes whole columns, and returns their joint log-density as one
            number or as a vector of conditional terms.

    >>> import jaxmle as jm
    >>> from jax.scipy.stats import norm
    >>> model = jm.Model(norm.logpdf, {"loc": 0.0, "scale": jm.positive()}, support=jm.real())
    >>> print(model.fit([1.0, 2.0, 6.0]).params["loc"].round(6))
    3.0
    """

    def __init__(
        self,
        logpdf: Callable[..., Any],
        params: Params,
        *,
        support: Any = None,
        sampler: Callable[..., Any] | None = None,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        dependent: bool = False,
    ):
        self._latest = Specification(logpdf, params, support, sampler, columns, dependent)

    def __repr__(self) -> str:
        return f"Model({self._latest.name}, params={list(self._latest.layout.names)})"

    def __getstate__(self) -> dict[str, Any]:
        return {"_latest": self._latest}

    @property
    def _spec(self) -> Specification:
        """The parts, with the functions as they stand. Read it once a call."""
        self._latest = self._latest.current()
        return self._latest

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the K entries, in the order of every score and matrix.

        >>> model.labels
        ('loc', 'scale')
        """
        return self._latest.layout.labels

    def loglik(
        self, params: Params, data: Any, *, per_row: bool = False, freq_weights: Any = None
    ) -> Array:
        """The log-likelihood: the sum over rows or, with ``per_row``, its terms.

        >>> print(model.loglik({"loc": 0.0, "scale": 1.0}, [0.0]).round(4))
        -0.9189
        """
        return evaluation.loglik(*self._at(params, data, freq_weights), per_row)

    def score(
        self, params: Params, data: Any, *, per_row: bool = False, freq_weights: Any = None
    ) -> Array:
        """The gradient of the log-likelihood: shape (K,) or, with ``per_row``, (n, K).

        >>> print(model.score({"loc": 0.0, "scale": 1.0}, [1.0, 2.0]))
        [3. 3.]
        """
        return evaluation.score(*self._at(params, data, freq_weights), per_row)

    def observed_information(self, params: Params, data: Any, *, freq_weights: Any = None) -> Array:
        """Minus the Hessian of the log-likelihood, shape (K, K).

        >>> print(model.observed_information({"loc": 0.0, "scale": 1.0}, [-1.0, 1.0]).diagonal())
        [2. 4.]
        """
        return evaluation.observed_information(*self._at(params, data, freq_weights))

    def expected_information(
        self,
        params: Params,
        *,
        n: int | None = None,
        data: Any = None,
        draws: int | None = None,
        seed: Any = None,
    ) -> Array:
        """The Fisher information for ``n`` rows, or for the covariates in ``data``, (K, K).

        It comes from quadrature over ``support``. With only a ``sampler``, it is an average over
        ``draws`` simulated responses.

        >>> print(model.expected_information({"loc": 0.0, "scale": 2.0}, n=8).diagonal().round(8))
        [2. 4.]
        """
        spec = self._spec
        theta, (columns, rows) = spec.layout.flatten(params), read_covariates(spec, n, data)
        return evaluation.expected_information(spec, theta, columns, rows, draws=draws, seed=seed)

    def fit(
        self,
        data: Any,
        *,
        init: Params | None = None,
        fixed: Params | None = None,
        freq_weights: Any = None,
        prob_weights: Any = None,
        method: str = "newton",
        covariance: str | None = "observed",
        cluster: Any = None,
        bias: str | None = None,
        starts: int | Sequence[Params] | None = None,
        max_steps: int = MAX_STEPS,
        on_failure: str = "warn",
        devices: Any = None,
    ) -> Fit:
        """Maximise the likelihood. It works under ``jax.jit``, ``jax.vmap`` and ``jax.grad``.

        Args:
            data: The response alone, a mapping of columns, or a pandas, polars or Arrow table.
            init: Starting values, by name, label or subtree.
            fixed: Values to hold, given likewise.
            freq_weights: How many times each row was seen: a column name or an array.
            prob_weights: Sampling weights. They imply a robust covariance.
            method: ``"newton"``, ``"fisher"``, ``"bhhh"`` or ``"lbfgs"``.
            covariance: A kind, as in `Fit.with_covariance`. None with ``"lbfgs"`` forms no matrix.
            cluster: A label for each row. It implies the cluster covariance.
            bias: ``"cox-snell"`` or ``"firth"`` removes the first-order bias.
            starts: A number of starts, or a list of them. The best result is kept.
            max_steps: The most steps that the search may take.
            on_failure: ``"warn"``, ``"raise"`` or ``"ignore"``, for any status but ``CONVERGED``.
            devices: JAX devices, or how many, that share the rows of a large sample.

        >>> print(model.fit([1.0, 2.0, 6.0], fixed={"scale": 3.0}).se["loc"].round(4))
        1.7321
        """
        spec = self._spec
        choose(on_failure, ON_FAILURE, "on_failure")
        dataset = read_dataset(spec, data, freq_weights, prob_weights, cluster)
        spec.admission.check(dataset.sample)
        options = read_options(spec, dataset, method, covariance, bias)
        if init is None and fixed is None and max_steps is MAX_STEPS and not under_transform():
            plan = self._usual_plan
        else:
            plan = read_plan(spec.layout, init, fixed, max_steps)
        devices = None if devices is None else read_devices(devices)
        fit = Fit(solve(Problem(spec, options, dataset, plan), starts, devices), data)
        if not is_traced(fit._solution.estimate.status):
            report_failure(fit, on_failure)
        return fit

    fit_many = many.fit_many
    simulate = studies.simulate

    @cached_property
    def _usual_plan(self) -> Plan:
        return jax.device_put(read_plan(self._latest.layout))

    def _at(self, params: Params, data: Any, freq_weights: Any) -> tuple[Specification, Array, Any]:
        spec = self._spec
        return spec, spec.layout.flatten(params), read_dataset(spec, data, freq_weights)
