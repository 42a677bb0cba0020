"""One warm fit to 100 rows through ``model.fit``, beside iminuit with a Numba cost."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numba
import numpy as np
from jax.scipy import stats

import jaxmle as jm
from benchmarks.jobs._fits import Answer, by_iminuit, by_jaxmle
from benchmarks.timing import Race, Side, race

ROWS = 100
compiled = numba.njit(fastmath=True, error_model="numpy")


def gamma(y, shape, rate):
    return stats.gamma.logpdf(y, shape, scale=1 / rate)


@compiled
def gamma_cost(theta, y):
    shape, rate = theta
    total = len(y) * (math.lgamma(shape) - shape * math.log(rate))
    for value in y:
        total += rate * value - (shape - 1) * math.log(value)
    return total


def student(y, loc, scale, df):
    return stats.t.logpdf(y, df, loc, scale)


@compiled
def student_cost(theta, y):
    loc, scale, df = theta
    total = len(y) * (math.lgamma(df / 2) - math.lgamma((df + 1) / 2) + math.log(scale * df**0.5))
    for value in y:
        total += (df + 1) / 2 * math.log1p(((value - loc) / scale) ** 2 / df)
    return total


def logit(y, X, beta):
    return stats.bernoulli.logpmf(y, jax.nn.sigmoid(X @ beta))


@compiled
def logit_cost(theta, y, X):
    total = 0.0
    for i in range(len(y)):
        eta = 0.0
        for j in range(len(theta)):
            eta += X[i, j] * theta[j]
        total += math.log1p(math.exp(eta)) - y[i] * eta
    return total


def run(quick: bool) -> Iterator[Race]:
    rng, positive, repeats = np.random.default_rng(0), (0, None), 20 if quick else 200
    X = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, 2))])
    one = jm.positive(init=1.0)
    jobs = [
        (gamma, {"shape": one, "rate": one}, gamma_cost, {0: positive, 1: positive}),
        (student, {"loc": 0.0, "scale": one, "df": one}, student_cost, {1: positive, 2: positive}),
        (logit, {"beta": np.zeros(3)}, logit_cost, {}),
    ]
    starts = [[1, 1], [0, 1, 1], [0, 0, 0]]
    tables = [
        {"y": rng.gamma(2.5, 0.8, ROWS)},
        {"y": 0.5 + 1.5 * rng.standard_t(2, ROWS)},
        {"y": (rng.logistic(size=ROWS) < X @ [0.3, 1, -0.5]).astype(float), "X": X},
    ]
    for (logpdf, params, cost, limits), start, data in zip(jobs, starts, tables, strict=True):
        ours = partial(by_jaxmle, jm.Model(logpdf, params), data)
        theirs = partial(by_iminuit, cost, start, limits, *data.values())
        yield race(
            f"one {logpdf.__name__} fit, {ROWS} rows",
            repeated("jaxmle", ours, repeats),
            [repeated("iminuit + Numba", theirs, repeats)],
            target=2,
            rounds=9,
        )


def repeated(name: str, fit: Callable[[], Answer], count: int) -> Side:
    return Side(name, lambda: [fit() for _ in range(count)][-1], count)
