"""Predictions and residuals: methods of `Fit`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from scipy import special

from jaxmle import fit_report
from jaxmle._display import numbers
from jaxmle._display.report import Displayed, Report, Table, frame, report
from jaxmle._estimation.covariance import usable_theta
from jaxmle._estimation.problem import Solution, choose
from jaxmle._inference import refit
from jaxmle._inference.delta import spread
from jaxmle._inference.wald import read_probability, wald_limits
from jaxmle._likelihood.alignment import read_aligned
from jaxmle._likelihood.law.uniforms import read_seed
from jaxmle._numerics.arrays import Array
from jaxmle._spec import tables
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

if TYPE_CHECKING:
    from jaxmle.fit import Fit

RESIDUALS = ("response", "quantile")
_OWN_STREAM = 0x7E51D  # so that the seed which made a user's data does not also jitter them
_NO_ERROR = (
    "A row has no standard error if it rests on a parameter that has none, or if its quantile is "
    "a point with a probability of its own, which moves only in jumps."
)


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Displayed):
    """The response's mean or quantile in each row, from `Fit.predict`.

    Attributes:
        value: The prediction for each row.
        se: Its standard error by the delta method; NaN where there is no valid one.
        quantile: The probability whose quantile this is, or None for the mean.

    >>> prediction = fit.predict()
    >>> print(prediction.value.round(4), prediction.se.round(4))
    [3. 3. 3.] [1.2472 1.2472 1.2472]
    """

    value: Array
    se: Array
    quantile: float | None
    _response: str
    _ends: tuple[Array, Array]
    _df: float | None
    _alert: str
    _index: Any

    def confint(self, *, level: float = 0.95) -> Array:
        """Wald limits for each row's `value`, (n, 2). They are not limits for a new response.

        They are symmetric on the log scale if the support has one finite end, and on the logit
        scale if it has two.

        >>> print(fit.predict().confint()[0].round(3))
        [0.555 5.445]
        """
        return wald_limits(self.value, self.se, level, self._df, self._ends)

    def summary(self, *, level: float = 0.95) -> Report:
        """The predictions with their standard errors and limits; just one, if all are equal.

        >>> print(fit.predict([0.0], quantile=0.9).summary())
        Predicted 0.9 quantile of x
        <BLANKLINE>
           value    se  2.5%  97.5%
        0   5.77  1.68  2.47   9.07
        """
        low, high = self.confint(level=level).T
        ends = {f"{50 * (1 - level):.6g}%": low, f"{50 * (1 + level):.6g}%": high}
        columns = {"value": self.value, "se": self.se} | ends
        index = range(len(self.value)) if self._index is None else self._index
        table = np.column_stack([*columns.values()])
        if len(table) > 1 and np.array_equal(table[1:], table[:-1], equal_nan=True):
            index, columns = ["every row"], {name: x[:1] for name, x in columns.items()}
        cells = {name: numbers.rounded_each(x, columns["se"]) for name, x in columns.items()}
        what = "mean" if self.quantile is None else f"{self.quantile:.12g} quantile"
        return report(
            f"Predicted {what} of {self._response}",
            Table([str(label) for label in index], cells),
            alerts=[self._alert],
            notes=[_NO_ERROR] if np.isnan(self.se).any() else [],
        )

    def to_frame(self, *, level: float = 0.95) -> Any:
        """The summary's table as a pandas frame, with the index of any pandas data.

        >>> list(fit.predict().to_frame().columns)
        ['value', 'se', 'low', 'high']
        """
        low, high = self.confint(level=level).T
        columns = {"value": self.value, "se": self.se, "low": low, "high": high}
        table = frame(columns)
        return table if self._index is None else table.set_axis(self._index)


def predict(fit: "Fit", data: Any = None, *, quantile: float | None = None) -> Prediction:
    """The response's mean, or a quantile of it, in each row. The model needs a ``support``.

    Args:
        data: Covariates, in any form that `Model.fit` takes. By default, the rows that were fitted.
            The columns of a frame that feeds a vector are matched by name to the fitted ones.
        quantile: A probability. The result is the least y with P(Y ≤ y) at least that.

    >>> print(fit.predict(quantile=0.975).value.round(3))
    [7.234 7.234 7.234]
    """
    solution = _single(fit, "A prediction")
    spec, theta = solution.problem.spec, usable_theta(solution.problem, solution.estimate)
    quantile = None if quantile is None else read_probability(quantile, "quantile")
    columns, known = _fitted_rows(solution, False) if data is None else _new_rows(solution, data)
    rows = int(known.sum())
    if quantile is None:
        value, gradient = spec.law.mean(theta, columns, rows, _moving(solution))
    else:
        value, gradient = spec.law.quantile(theta, columns, rows, quantile, _moving(solution))
    low, high = (_in_place(end, known) for end in spec.law.ends(theta, columns, rows))
    return Prediction(
        _in_place(value, known),
        _in_place(spread(solution, gradient).se, known),
        quantile,
        str(spec.schema.source(spec.schema.response)),
        (low, high),
        solution.problem.options.df,
        fit_report.failure(fit),
        _index_of(fit._table if data is None else data, len(known)),
    )


def residuals(fit: "Fit", kind: str = "response", *, seed: Any = 0) -> Array:
    """A residual for each row that was fitted. The model needs a ``support``.

    Args:
        kind: ``"response"`` is the response less its mean. ``"quantile"`` is the normal score of
            its fitted distribution function, which is standard normal if the model is right.
        seed: A response that has a probability of its own gets a quantile residual at random
            within it. An int or a JAX key.

    >>> print(fit.residuals().round(4), fit.residuals("quantile").round(4))
    [-2. -1.  3.] [-0.9258 -0.4629  1.3887]
    """
    solution, words = _single(fit, "A residual"), np.asarray(read_seed(seed))
    spec, theta = solution.problem.spec, usable_theta(solution.problem, solution.estimate)
    columns, known = _fitted_rows(solution, True)
    if choose(kind, RESIDUALS, "kind") == "response":
        mean, _ = spec.law.mean(theta, columns, int(known.sum()), np.zeros(len(theta), bool))
        return _in_place(columns[spec.schema.response] - mean, known)
    below, at, above = (_in_place(part, known) for part in spec.law.log_tails(theta, columns))
    share = np.random.default_rng([_OWN_STREAM, *words]).random(len(known))
    with np.errstate(all="ignore"):
        lower = np.logaddexp(below, at + np.log(share))
        upper = np.logaddexp(above, at + np.log1p(-share))
        return np.where(lower < upper, special.ndtri_exp(lower), -special.ndtri_exp(upper))


def _single(fit: "Fit", purpose: str) -> Solution:
    return jax.device_get(refit.single(fit._solution, purpose))


def _moving(solution: Solution) -> Array:
    """The entries whose uncertainty a prediction inherits."""
    has_covariance = solution.problem.options.covariance is not None
    return ~solution.problem.plan.chart.held & has_covariance


def _fitted_rows(solution: Solution, with_response: bool) -> tuple[Columns, Array]:
    """The rows with no missing value, as only those of weight zero can have, and their mask."""
    data, response = solution.problem.data, solution.problem.spec.schema.response
    columns = {name: c for name, c in data.columns.items() if with_response or name != response}
    if absent := set(solution.problem.spec.law.support_requires) - set(data.columns):
        raise InputError(
            f"support reads the columns {sorted(absent)}, which the fit was not given."
        )
    known = np.ones(data.rows, bool)
    for column in columns.values():
        known &= ~np.isnan(column).reshape(data.rows, -1).any(axis=1)
    return {name: column[known] for name, column in columns.items()}, known


def _new_rows(solution: Solution, data: Any) -> tuple[Columns, Array]:
    spec = solution.problem.spec
    optional = (name for name in spec.law_only if spec.schema.has(data, name))
    names = dict.fromkeys((*spec.schema.covariates, *spec.law.support_requires, *optional))
    names.pop(spec.schema.response, None)
    columns = read_aligned(spec, data, names, dict(solution.problem.data.headers)).columns
    rows = len(next(iter(columns.values()))) if columns else tables.count_rows(data)
    if not rows:
        raise InputError("data has no rows.")
    return columns, np.ones(rows, bool)


def _index_of(table: Any, rows: int) -> Any:
    """That of a pandas table, so that predictions line up with it."""
    return table.index if tables.is_pandas(table) and len(table) == rows else None


def _in_place(values: Array, known: Array) -> Array:
    result = np.full(len(known), np.nan)
    result[known] = values
    return result
