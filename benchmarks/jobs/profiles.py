"""95% profile intervals for every entry of a finished fit, against MINOS with a Numba cost.

The jaxmle side is timed twice: as a single analysis, which calls the solver that the fit compiled,
and in a long loop, for which small problems get one program of their own.
"""

from collections.abc import Callable, Iterator

import numpy as np
from iminuit import Minuit
from scipy.special import chdtri, expit

import jaxmle as jm
from benchmarks.jobs._families import logit, logit_cost, weibull, weibull_cost
from benchmarks.timing import Race, Side, race
from jaxmle._inference.quick_limits import CALLS_BEFORE_COMPILING


def run(quick: bool) -> Iterator[Race]:
    rng = np.random.default_rng(0)
    model = jm.Model(weibull, {"shape": jm.positive(), "scale": jm.positive()})
    for rows in (100,) if quick else (100, 1000, 10_000):
        y = 2 * rng.weibull(1.5, rows)
        peer = _minuit(weibull_cost, [1.0, 1.0], np.log(y), low=0)
        yield from _races(f"Weibull, 2 parameters, n = {rows:,}", model.fit(y), peer)
    for size in (5,) if quick else (5, 10):
        model = jm.Model(logit, {"beta": np.zeros(size)})
        for rows in (1000,) if quick else (100, 1000, 10_000):
            x = np.column_stack([np.ones(rows), rng.normal(size=(rows, size - 1))])
            y = 1.0 * (rng.random(rows) < expit(x @ np.linspace(-0.5, 0.5, size)))
            peer, fit = _minuit(logit_cost, np.zeros(size), y, x), model.fit({"y": y, "x": x})
            yield from _races(f"logit, {size} parameters, n = {rows:,}", fit, peer)


def _minuit(cost: Callable, start, *data, low: float = -np.inf) -> Minuit:
    peer = Minuit(lambda theta: cost(theta, *data), start)
    # This is faster than minos(cl=0.95), which asks SciPy for the same number at each call.
    peer.errordef, peer.limits = chdtri(1, 0.05) / 2, (low, np.inf)
    return peer.migrad().hesse()


def _races(name: str, fit: jm.Fit, peer: Minuit) -> Iterator[Race]:
    def ours():
        return fit.confint(method="profile")

    def theirs():
        return peer.minos().merrors

    def agree(limits, errors):
        limits = np.concatenate([np.reshape(x, (-1, 2)) for x in limits.values()])
        others = np.array([[e.min + e.lower, e.min + e.upper] for e in errors.values()])
        return bool((abs(limits - others) < 0.005 * np.diff(limits)).all())

    def compare(job: str, calls: int, rounds: int) -> Race:
        mine, minos = (
            Side(side, lambda work=work: [work() for _ in range(calls)][-1], calls)
            for side, work in (("jaxmle", ours), ("iminuit MINOS", theirs))
        )
        return race(job, mine, [minos], agree=agree, target=2, rounds=rounds)

    yield compare(f"Profiles, {name}", 1, CALLS_BEFORE_COMPILING - 1)
    yield compare(f"Profiles in a loop, {name}", 10 if fit.nobs < 10_000 else 1, 5)
