"""Likelihood-ratio, Wald and score tests, from one statement of the null."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmle import progress
from jaxmle._display import numbers
from jaxmle._display.report import Displayed, Report, Table, frame, report
from jaxmle._estimation.problem import Solution
from jaxmle._inference import testing
from jaxmle._inference.null_law import Evidence, NullLaw
from jaxmle._inference.simulated_law import SimulatedLaw
from jaxmle._inference.testing import Outcome
from jaxmle._inference.wald import read_probability
from jaxmle._simulation.nulls import simulated_lr
from jaxmle._spec.errors import FitWarning, InputError
from jaxmle.fit import Fit

Null = Mapping[str, Any] | Callable[..., Any]


@dataclass(frozen=True, repr=False, eq=False)
class HypothesisTest(Displayed):
    """The result of `lr_test`, `wald_test` or `score_test`.

    >>> test = jm.wald_test(fit, {"loc": 0.0})
    >>> round(test.statistic, 3), test.df, round(test.pvalue, 4)
    (5.786, 1, 0.0162)
    """

    name: str
    null: str
    alternative: str
    statistic: float
    """On the chi-square scale, or F with a covariance's ``df``. In a one-sided test it is zero
    where the data lie on the null's side."""
    df: int
    denominator_df: float | None
    """Those of the F distribution, from the covariance's ``df``; None for chi-square."""
    pvalue: float
    signed_root: float
    """For one restriction, the z or t statistic; otherwise NaN."""
    fit: Fit
    """The fit that was tested, or a better one if the null fit led to it."""
    null_fit: Fit | None
    alerts: tuple[str, ...]
    notes: tuple[str, ...]
    _law: NullLaw | SimulatedLaw

    @property
    def distribution(self) -> str:
        """Where the p-value comes from.

        >>> jm.lr_test(fit, {"loc": 0.0, "scale": 1.0}).distribution
        'χ²(2)'
        """
        return str(self._law)

    def critical(self, alpha: float = 0.05) -> float:
        """The value of `statistic` above which a test of size ``alpha`` rejects.

        >>> round(jm.lr_test(fit, {"loc": 0.0}).critical(0.05), 3)
        3.841
        """
        return self._law.critical(read_probability(alpha, "alpha"))

    def summary(self) -> Report:
        """The statistic and its p-value, with what they rest on.

        >>> print(jm.wald_test(fit, {"loc": 0.0}).summary().splitlines()[0])
        Wald test of loc = 0
        """
        cells = dict(
            ("p-value", [numbers.pvalue(x)]) if name == "pvalue" else (name, [numbers.number(x, 5)])
            for name, x in self._figures().items()
        )
        facts = {"alternative": self.alternative, "null distribution": self.distribution}
        title = f"{self.name} test of {self.null}"
        return report(title, Table([""], cells), alerts=self.alerts, facts=facts, notes=self.notes)

    def to_frame(self) -> Any:
        """The figures as one row of a pandas frame.

        >>> list(jm.wald_test(fit, {"loc": 0.0}).to_frame())
        ['statistic', 'df', 'pvalue']
        """
        return frame(
            {name: [value] for name, value in self._figures().items()}, [self.name], "test"
        )

    def _figures(self) -> dict[str, float]:
        return {"statistic": self.statistic, "df": self.df, "pvalue": self.pvalue}


class RatioTest(HypothesisTest):
    """The result of `lr_test`, whose `statistic` is −2 ln λ.

    >>> round(jm.lr_test(fit, {"loc": 0.0}).ratio, 4)
    0.1995
    """

    @property
    def ratio(self) -> float:
        """λ: the highest likelihood under the null, over the highest of all."""
        return float(np.exp(-self.statistic / 2))

    @property
    def simulated(self) -> np.ndarray | None:
        """With ``reps=``, the statistic of each sample drawn under the null; NaN if it failed."""
        law = self._law
        return law.rule.statistic(law.replicates) if isinstance(law, SimulatedLaw) else None

    @property
    def mcse(self) -> float:
        """The Monte Carlo error of the p-value; zero if it was not simulated."""
        reps = self._law.reps if isinstance(self._law, SimulatedLaw) else np.inf
        return float(np.sqrt(self.pvalue * (1 - self.pvalue) / reps))

    def _figures(self) -> dict[str, float]:
        error = {"mcse": self.mcse} if isinstance(self._law, SimulatedLaw) else {}
        return {"ratio": self.ratio, **super()._figures(), **error}


def lr_test(
    fit: Fit,
    null: Null | Fit,
    *,
    alternative: str = "two-sided",
    df: int | None = None,
    reps: int | range | None = None,
    seed: Any = None,
) -> RatioTest:
    """The likelihood-ratio test. With one parameter on its edge, it uses the ½ : ½ mixture.

    Args:
        fit: The fit of the full model.
        null: Values by name, label or subtree; a function of parameters by name that is zero under
            the null; or a nested fit.
        alternative: ``"two-sided"``, or for one restriction ``"greater"`` or ``"less"``.
        df: For a nested fit of another `Model`, your word that the null is on no boundary.
        reps, seed: Take the p-value from so many samples drawn from the null fit. That needs no
            large-sample theory, but does need a ``support`` or a ``sampler``.

    >>> round(jm.lr_test(fit, {"loc": 0.0}).pvalue, 4)
    0.0726
    """
    if (reps is None) != (seed is None):
        raise InputError("A simulated test needs both reps= and seed=.")
    stated = null._solution if isinstance(null, Fit) else null
    simulated = reps is not None
    outcome = testing.likelihood_ratio(_solution(fit), stated, alternative, df, simulated=simulated)
    law = _simulate(outcome, reps, seed) if simulated else outcome.law
    return RatioTest("Likelihood-ratio", *_fields(outcome, alternative, law))


def wald_test(fit: Fit, null: Null, *, alternative: str = "two-sided") -> HypothesisTest:
    """The Wald test, with the fit's covariance. The arguments are those of `lr_test`.

    >>> round(jm.wald_test(fit, lambda loc, scale: loc - scale).pvalue, 3)
    0.582
    """
    outcome = testing.wald(_solution(fit), null, alternative)
    return HypothesisTest("Wald", *_fields(outcome, alternative, outcome.law))


def score_test(fit: Fit, null: Null, *, alternative: str = "two-sided") -> HypothesisTest:
    """Rao's score test, or with a robust covariance its generalised form.

    It takes the expected information if the model has a ``support``, and otherwise the observed.
    The arguments are those of `lr_test`.

    >>> round(jm.score_test(fit, {"loc": 0.0}, alternative="greater").pvalue, 4)
    0.0799
    """
    outcome = testing.score(_solution(fit), null, alternative)
    return HypothesisTest("Score", *_fields(outcome, alternative, outcome.law))


def _solution(fit: Fit) -> Solution:
    if not isinstance(fit, Fit):
        raise InputError(f"fit must be the result of Model.fit, not a {type(fit).__name__}.")
    return fit._solution


def _simulate(outcome: Outcome, reps: Any, seed: Any) -> SimulatedLaw:
    if outcome.drawn_from is None or outcome.evidence.chisq == np.inf:
        raise InputError("The data cannot occur under the null, so there is nothing to simulate.")
    with progress.running("lr_test", None) as runner:
        fits = outcome.full, outcome.drawn_from
        chisq, theta = simulated_lr(*fits, reps=reps, seed=seed, runner=runner)
    sign = np.ones(len(chisq))
    if outcome.law.side and outcome.hypothesis is not None:
        stated = outcome.hypothesis.stated
        sign = np.sign(stated.measure(theta)[0] - stated.target)[:, 0]
    return SimulatedLaw(outcome.law, Evidence(chisq, sign))


def _fields(outcome: Outcome, alternative: str, law: NullLaw | SimulatedLaw) -> tuple[Any, ...]:
    """The fields of a result after its name. It warns of whatever its reader must not miss."""
    evidence, rule, alerts = outcome.evidence, outcome.law, [outcome.alert] * bool(outcome.alert)
    if isinstance(law, SimulatedLaw) and law.failures:
        alerts.append(
            f"{law.failures:,} of {law.reps:,} replicates failed. Each counts as an exceedance, so "
            "the p-value errs on the high side."
        )
    if outcome.alert:
        warnings.warn(outcome.alert, FitWarning, stacklevel=3)
    return (
        outcome.text,
        alternative,
        float(rule.statistic(evidence)),
        rule.df,
        rule.denominator,
        float(law.pvalue(evidence)),
        float(evidence.signed_root) if rule.df == 1 else np.nan,
        Fit(outcome.full),
        None if outcome.null is None else Fit(outcome.null),
        tuple(alerts),
        outcome.notes,
        law,
    )
