"""A fit to be made, and a fit that has been made, as the inner layers pass them about."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle._estimation.estimate import Estimate
from jaxmle._estimation.plan import MAX_STEPS, Plan, plan_from
from jaxmle._estimation.spread import Spread
from jaxmle._likelihood.dataset import Dataset, whole_number
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics.arrays import Array, namespace
from jaxmle._spec.binding import unknown_name
from jaxmle._spec.errors import InputError
from jaxmle._spec.layout import Layout

METHODS = ("newton", "fisher", "bhhh", "lbfgs")
COVARIANCES = ("observed", "expected", "opg", "sandwich", "cluster", "hac")
ROBUST = ("sandwich", "cluster", "hac")
BIASES = ("cox-snell", "firth")


@jax.tree_util.register_static
@dataclass(frozen=True)
class Options:
    """The choices that shape a compiled program, or only the report."""

    method: str = "newton"
    covariance: str | None = "observed"
    bias: str | None = None
    df: float | None = None  # of the t and F distributions; None for normal and chi-square
    lags: int | None = None


class Problem(NamedTuple):
    """A pytree, with ``spec`` and ``options`` static."""

    spec: Specification
    options: Options
    data: Dataset
    plan: Plan


@jax.tree_util.register_static
@dataclass(frozen=True)
class Groups:
    """The column that split a table into data sets, and the label of each."""

    name: Any
    labels: tuple[Any, ...]


class Solution(NamedTuple):
    """An estimate, with its covariance ``root @ meat @ root.T``."""

    problem: Problem
    estimate: Estimate
    nobs: Array
    meat: Array | None = None  # None stands for the identity, and so the observed information
    maxima: Estimate | None = None  # the distinct results of several starts, best first
    groups: Groups | None = None

    @property
    def unsupported(self) -> Array:
        """The entries that have no standard error."""
        return self.estimate.findings >= (0 if self.problem.options.covariance is None else 1)

    @property
    def cov(self) -> Array:
        """The covariance of the entries; NaN in the row and the column of one that has none."""
        matrix, bad = Spread(self.estimate.root, self.meat).cov, self.unsupported
        return namespace(matrix).where(bad[..., None] | bad[..., None, :], np.nan, matrix)

    @property
    def se(self) -> Array:
        """The standard error of each entry: zero if it is fixed, NaN if it has none."""
        se = Spread(self.estimate.root, self.meat).se
        return namespace(se).where(self.unsupported, np.nan, se)


def choose(value: Any, valid: tuple[Any, ...], role: str) -> Any:
    """``value``, if it is one of the ``valid`` choices for an option."""
    if not isinstance(value, str | None) or value not in valid:
        raise InputError(f"{role} is {unknown_name(value, valid)}")
    return value


def read_options(
    spec: Specification, data: Dataset, method: str, covariance: str | None, bias: str | None
) -> Options:
    """Check the options of a fit. Clusters and sampling weights change the default covariance."""
    choose(covariance, (*COVARIANCES, None), "covariance")
    if covariance == "observed" and data.clusters is not None:
        covariance = "cluster"
    if covariance == "observed" and data.has_sampling_weights:
        covariance = "sandwich"
    choose(method, METHODS, "method")
    choose(bias, (*BIASES, None), "bias")
    if method != "lbfgs" or covariance is not None:
        spec.require_room_for_matrix('Pass method="lbfgs" and covariance=None.')
    return Options(method, covariance, bias)


def read_plan(
    layout: Layout,
    init: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    max_steps: Any = MAX_STEPS,
    base: Array | None = None,
) -> Plan:
    """Check a start and fixed values. Entries that neither gives start from ``base``."""
    given, start = layout.assign({} if init is None else init, "init")
    held, values = layout.assign({} if fixed is None else fixed, "fixed")
    xp = namespace(start, values, layout.start, base)
    start = xp.where(given, start, layout.start if base is None else base)
    layout.check(start, given & ~held, "init", inside=True)
    theta = xp.where(held, values, start)
    layout.check(theta, held, "fixed", inside=False)
    return plan_from(layout, theta, held, whole_number(max_steps, "max_steps", 0))
