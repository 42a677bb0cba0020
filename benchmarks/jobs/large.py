"""Fits to 500,000 rows: regressions beside specialised code, and other models beside iminuit."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import glum
import jax
import jax.numpy as jnp
import numba
import numpy as np
import statsmodels.api as sm
from jax.scipy import stats
from jax.scipy.special import logsumexp
from scipy.special import expit, ndtr

import jaxmle as jm
from benchmarks.jobs._fits import Answer, by_iminuit, by_jaxmle
from benchmarks.timing import Race, Side, race

ROWS, QUICK_ROWS = 500_000, 70_000


def logit(y, X, beta):
    return stats.bernoulli.logpmf(y, jax.nn.sigmoid(X @ beta))


def probit(y, X, beta):
    return stats.norm.logcdf((2 * y - 1) * (X @ beta))


def poisson(y, X, beta):
    return stats.poisson.logpmf(y, jnp.exp(X @ beta))


def negative_binomial(y, X, beta, alpha):
    return stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * jnp.exp(X @ beta)))


# For each log-density: how to draw from it, statsmodels' class, and glum's family if it has one.
# glum cannot estimate the dispersion of a negative binomial.
REGRESSIONS: dict[Callable[..., Any], tuple[Callable[..., Any], Any, str | None]] = {
    logit: (lambda rng, eta: rng.binomial(1, expit(eta)), sm.Logit, "binomial"),
    probit: (lambda rng, eta: rng.binomial(1, ndtr(eta)), sm.Probit, None),
    poisson: (lambda rng, eta: rng.poisson(np.exp(eta)), sm.Poisson, "poisson"),
    negative_binomial: (
        lambda rng, eta: rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
        sm.NegativeBinomial,
        None,
    ),
}


def run(quick: bool) -> Iterator[Race]:
    rows = QUICK_ROWS if quick else ROWS
    for columns in (10,) if quick else (10, 100):
        for logpdf in (logit, negative_binomial) if quick else REGRESSIONS:
            yield regression(logpdf, rows, columns)
    yield mixture(rows)
    yield censored(rows)
    yield scaling(rows)


def design(rng: np.random.Generator, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """An intercept with covariates, and a linear predictor."""
    X = rng.normal(size=(rows, columns))
    X[:, 0] = 1
    return X, X @ (0.7 * rng.normal(size=columns) / math.sqrt(columns))


def regression(logpdf: Callable[..., Any], rows: int, columns: int) -> Race:
    rng, (draw, specialised, family) = np.random.default_rng(0), REGRESSIONS[logpdf]
    X, eta = design(rng, rows, columns)
    y = draw(rng, eta).astype(float)
    params, start = {"beta": np.zeros(columns)}, np.zeros(columns)
    if logpdf is negative_binomial:
        params, start = params | {"alpha": jm.positive(init=1.0)}, np.append(start, 1.0)
    peers = [Side("statsmodels", partial(by_statsmodels, specialised, y, X, start))]
    if family:
        peers.append(Side("glum", partial(by_glum, family, y, X)))
    ours = Side("jaxmle", partial(by_jaxmle, jm.Model(logpdf, params), {"y": y, "X": X}))
    return race(f"{logpdf.__name__}, {rows:,} x {columns}", ours, peers, target=3, rounds=2)


def by_statsmodels(specialised: Any, y: np.ndarray, X: np.ndarray, start: np.ndarray) -> Answer:
    # Newton's method leaves the negative binomial's domain, so that one keeps its default.
    options = {"maxiter": 200} if specialised is sm.NegativeBinomial else {"method": "newton"}
    with warnings.catch_warnings(action="ignore"):
        result = specialised(y, X, check_rank=False).fit(start, disp=False, **options)
    return result.params, result.bse


def by_glum(family: str, y: np.ndarray, X: np.ndarray) -> Answer:
    model = glum.GeneralizedLinearRegressor(
        family=family, alpha=0, fit_intercept=False, start_params=np.zeros(X.shape[1])
    ).fit(X, y)
    errors = model.std_errors(X, y, dispersion=1, robust=False, expected_information=True)
    return model.coef_, errors


def mixture(rows: int) -> Race:
    def logpdf(y, share, mu, sigma):
        return logsumexp(jnp.log(jnp.array([share, 1 - share])) + stats.norm.logpdf(y, mu, sigma))

    @numba.njit(fastmath=True, parallel=True, error_model="numpy")
    def cost(theta, y):
        share, mu0, mu1, sigma0, sigma1 = theta
        total = 0.0
        for i in numba.prange(len(y)):
            first = share / sigma0 * math.exp(-0.5 * ((y[i] - mu0) / sigma0) ** 2)
            second = (1 - share) / sigma1 * math.exp(-0.5 * ((y[i] - mu1) / sigma1) ** 2)
            total -= math.log(first + second)
        return total

    rng = np.random.default_rng(0)
    y = np.where(rng.random(rows) < 0.3, rng.normal(-1, 0.7, rows), rng.normal(2, 1.2, rows))
    params = {"share": jm.unit(), "mu": np.array([-2.0, 1.0]), "sigma": jm.positive(init=[1, 1])}
    limits = {0: (0, 1), 3: (0, None), 4: (0, None)}
    ours = Side("jaxmle", partial(by_jaxmle, jm.Model(logpdf, params), y))
    peer = Side("iminuit + Numba", partial(by_iminuit, cost, [0.5, -2, 1, 1, 1], limits, y))
    return race(f"normal mixture, {rows:,} rows", ours, [peer], target=3, rounds=2)


def censored(rows: int, columns: int = 5) -> Race:
    def logpdf(y, X, beta, sigma):
        mean = X @ beta
        return jnp.where(y > 0, stats.norm.logpdf(y, mean, sigma), stats.norm.logcdf(-mean / sigma))

    @numba.njit(fastmath=True, parallel=True, error_model="numpy")
    def cost(theta, y, X):
        sigma, total = theta[-1], 0.0
        log_sigma = math.log(sigma)
        for i in numba.prange(len(y)):
            z = y[i]
            for j in range(X.shape[1]):
                z -= X[i, j] * theta[j]
            z /= sigma
            total += z * z / 2 + log_sigma if y[i] > 0 else -math.log(math.erfc(-z * 0.5**0.5))
        return total

    rng = np.random.default_rng(0)
    X, eta = design(rng, rows, columns)
    y = np.maximum(rng.normal(eta, 1.5), 0)
    model = jm.Model(logpdf, {"beta": np.zeros(columns), "sigma": jm.positive(init=1.0)})
    ours = Side("jaxmle", partial(by_jaxmle, model, {"y": y, "X": X}))
    start, limits = [0] * columns + [1], {columns: (0, None)}
    peer = Side("iminuit + Numba", partial(by_iminuit, cost, start, limits, y, X))
    return race(f"censored regression, {rows:,} x {columns}", ours, [peer], target=3, rounds=2)


def scaling(rows: int, columns: int = 10) -> Race:
    """The time for each row, at ten times the rows."""
    rng = np.random.default_rng(0)
    X, eta = design(rng, 10 * rows, columns)
    y, model = rng.binomial(1, expit(eta)).astype(float), jm.Model(logit, {"beta": np.zeros(10)})
    many, few = (
        Side(name, partial(by_jaxmle, model, {"y": y[:count], "X": X[:count]}), count)
        for name, count in (("jaxmle", 10 * rows), ("a tenth of the rows", rows))
    )

    def agree(ours: Answer, theirs: Answer) -> bool:
        return bool((abs(ours[0] - theirs[0]) < 5 * theirs[1]).all())

    return race(f"logit, {10 * rows:,} rows, a row", many, [few], agree=agree, target=10 / 12)
