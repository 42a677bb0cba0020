"""Put a diagnosis into words: which parameters, what is wrong, and what to try."""

from collections.abc import Sequence

import numpy as np

from jaxmle._estimation.estimate import Estimate, Finding, Status

_MOST_NAMES = 12

_WORDS = {
    Finding.UNBOUNDED: "The likelihood grows without limit along {names}, so it has no maximum. "
    "A scale may have collapsed onto a few rows, or a density have a pole at an observation. Try "
    "another start or starts=, or bound the parameter with jm.interval.",
    Finding.RUNS: "The likelihood keeps rising as {limits}, so there is no finite maximum. The "
    "data may be separated, or a simpler model, the limit, may fit as well. Drop or fix the "
    'parameter, or try bias="firth".',
    Finding.NO_DERIVATIVE: "The derivatives in {names} are not finite where the search stopped. "
    "Try another start, or look for a root, a logarithm or a division at zero in logpdf.",
    Finding.UNSETTLED: "After {steps} the score for {names} is still not zero. Try a better "
    "start, a larger max_steps, or centring and rescaling the data.",
    Finding.FLAT: "The likelihood is flat in {names}{combination}, so the data do not determine "
    "{them}. Look for collinear columns, an empty category or a redundant parameter; drop one, "
    "or hold it with fixed=.",
    Finding.KINK: "The maximum in {names} is at a kink, or where the support ends. The estimate "
    "is right, but standard errors from the information do not apply: simulate its distribution "
    "with jm.sampling_distribution or a parametric bootstrap.",
    Finding.PLATEAU: "The likelihood has no curvature in {names} at the maximum, and nearby values "
    "may fit as well. Standard errors from the information do not apply: simulate the "
    "distribution with jm.sampling_distribution or a parametric bootstrap.",
    Finding.EDGE: "The maximum is on the edge of the domain of {values}. Such an entry has no "
    "standard error, and the others hold it fixed. Use a profile interval, or the simpler model.",
    Finding.UNCORRECTED: "The bias correction was refused, so there are no estimates: it leaves a "
    "domain or does not settle, or the maximum is not regular. For the reason, fit these data "
    "alone, outside jit and vmap.",
}

_WITHOUT_FINDINGS = {
    Status.CONVERGED: "Converged to a regular maximum in {steps}.",
    Status.STALLED: "The search ended after {steps}, short of a maximum. Try a better start "
    "or a larger max_steps, and check that every row is in the support, and has a finite "
    "log-density at the start.",
    Status.UNVERIFIED: "The search ended after {steps}, but could not check that this is a "
    "regular maximum. For a diagnosis, fit with a covariance and outside jit, vmap and grad.",
}


_NEGATED = (
    "If logpdf returns minus the log-density, as a cost for a minimiser does, drop the minus sign."
)
_IN_THE_LIMIT = "The other entries have the standard errors of the limit."
_ABSURD = 1e15  # no sample has so high a log-likelihood


def describe(estimate: Estimate, labels: Sequence[str]) -> str:
    """The message of one concrete estimate."""
    sentences = [
        _WORDS[finding].format_map(_Phrases(estimate, labels, estimate.findings == finding))
        for finding in _WORDS
        if (estimate.findings == finding).any()
    ]
    if _keeps_errors(estimate):
        sentences.append(_IN_THE_LIMIT)
    if _may_be_negated(estimate):
        sentences.append(_NEGATED)
    return " ".join(sentences) or _WITHOUT_FINDINGS[Status(int(estimate.status))].format(
        steps=_steps(estimate)
    )


def _keeps_errors(estimate: Estimate) -> bool:
    others = estimate.root[estimate.findings == Finding.NONE]
    return bool(estimate.status == Status.DIVERGED and (abs(others) > 0).any())


def _may_be_negated(estimate: Estimate) -> bool:
    """A cost grows without limit as the fit worsens."""
    unbounded = (estimate.findings == Finding.UNBOUNDED).any()
    return bool(unbounded or (estimate.findings.any() and estimate.loglik > _ABSURD))


class _Phrases(dict[str, str]):
    """The phrases about the entries in ``concerned`` that a message may use."""

    def __init__(self, estimate: Estimate, labels: Sequence[str], concerned: np.ndarray):
        names = [f"'{labels[i]}'" for i in np.flatnonzero(concerned).tolist()]
        theta, drift = estimate.theta[concerned], estimate.drift[concerned]
        limits = [f"{n} {'falls' if d < 0 else 'grows'}" for n, d in zip(names, drift, strict=True)]
        super().__init__(
            names=_join(names),
            them="it" if len(names) == 1 else "them",
            steps=_steps(estimate),
            values=_join([f"{name} (at {v:.6g})" for name, v in zip(names, theta, strict=True)]),
            limits=f"{_join(limits)} without bound",
            combination=_combination(names, drift),
        )


def _steps(estimate: Estimate) -> str:
    return f"{estimate.steps} step{'s' * int(estimate.steps != 1)}"


def _combination(names: list[str], drift: np.ndarray) -> str:
    if np.count_nonzero(drift) < 2 or not np.isfinite(drift).all():
        return ""
    drift = drift / drift[np.flatnonzero(drift)[0]]
    moves = [f"{name} by {move:+.3g}" for name, move in zip(names, drift, strict=True) if move]
    return f" (moving {_join(moves)} changes nothing)"


def _join(parts: list[str]) -> str:
    if len(parts) > _MOST_NAMES:
        parts = [*parts[:_MOST_NAMES], f"{len(parts) - _MOST_NAMES} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
