"""Five models for the simulation jobs, each written for jaxmle, for Numba and for NumPy."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numba
import numpy as np
from jax.scipy import stats
from scipy.special import expit

import jaxmle as jm
from benchmarks.jobs._fits import Answer, by_iminuit

BETA = np.array([0.3, 0.5, -0.4])


class Family(NamedTuple):
    name: str
    logpdf: Callable[..., Any]
    model: jm.Model
    truth: dict[str, Any]
    cost: Callable[..., float]  # minus the log-likelihood, of theta and what ``prepare`` gives
    prepare: Callable[..., tuple[np.ndarray, ...]]  # what the cost needs only once, from y and x
    draw: Callable[..., np.ndarray]  # of a NumPy generator and x
    jax_draw: Callable[..., Any]  # of a key and x

    @property
    def theta(self) -> np.ndarray:
        return np.hstack([*self.truth.values()])

    @property
    def positive(self) -> np.ndarray:
        return np.array([not label.startswith("beta") for label in self.model.labels])

    def design(self, x: np.ndarray) -> dict[str, Any]:
        return {"data": {"x": x}} if "beta" in self.truth else {"n": len(x)}

    def by_iminuit(self, y: np.ndarray, x: np.ndarray, start: np.ndarray) -> Answer:
        limits = {int(i): (0, None) for i in np.flatnonzero(self.positive)}
        return by_iminuit(self.cost, start, limits, *self.prepare(y, x))


def covariates(rows: int) -> np.ndarray:
    return np.column_stack([np.ones(rows), np.random.default_rng(rows).normal(size=(rows, 2))])


def entries(by_name: dict[str, Any]) -> np.ndarray:
    """Values with a leading axis, as one matrix."""
    return np.column_stack([*by_name.values()])


def gamma(y, shape, rate):
    return stats.gamma.logpdf(y, shape, scale=1 / rate)


def weibull(y, shape, scale):
    z = shape * (jnp.log(y) - jnp.log(scale))
    return jnp.log(shape) - jnp.log(y) + z - jnp.exp(z)


def linear(y, x, beta, sigma):
    return stats.norm.logpdf(y, x @ beta, sigma)


def logit(y, x, beta):
    return y * (x @ beta) - jax.nn.softplus(x @ beta)


def poisson(y, x, beta):
    return stats.poisson.logpmf(y, jnp.exp(x @ beta))


@numba.njit(fastmath=True)
def gamma_cost(theta, y, log_y):
    shape, rate, total = theta[0], theta[1], 0.0
    for i in range(len(y)):
        total += rate * y[i] - (shape - 1) * log_y[i]
    return total + len(y) * (math.lgamma(shape) - shape * math.log(rate))


@numba.njit(fastmath=True)
def weibull_cost(theta, log_y):
    shape, log_scale, total = theta[0], math.log(theta[1]), 0.0
    for value in log_y:
        z = shape * (value - log_scale)
        total += math.exp(z) - z
    return total - len(log_y) * math.log(shape)


@numba.njit(fastmath=True)
def linear_cost(theta, y, x):
    total = 0.0
    for i, mean in enumerate(x @ theta[:-1]):
        total += (y[i] - mean) ** 2
    return total / (2 * theta[-1] ** 2) + len(y) * math.log(theta[-1])


@numba.njit(fastmath=True)
def logit_cost(beta, y, x):
    total = 0.0
    for i, eta in enumerate(x @ beta):
        total += max(eta, 0) + math.log1p(math.exp(-abs(eta))) - y[i] * eta
    return total


@numba.njit(fastmath=True)
def poisson_cost(beta, y, x):
    total = 0.0
    for i, eta in enumerate(x @ beta):
        total += math.exp(eta) - y[i] * eta
    return total


def _model(logpdf: Callable[..., Any], support: Any, *positive: str) -> jm.Model:
    params = {"beta": np.zeros(3)} if logpdf in (linear, logit, poisson) else {}
    return jm.Model(logpdf, params | dict.fromkeys(positive, jm.positive()), support=support)


GAMMA = Family(
    "gamma",
    gamma,
    _model(gamma, jm.positive(), "shape", "rate"),
    {"shape": 0.23, "rate": 5.35},
    gamma_cost,
    lambda y, x: (y, np.log(y)),
    lambda rng, x: rng.gamma(0.23, 1 / 5.35, len(x)),
    lambda key, x: jax.random.gamma(key, 0.23, (len(x),)) / 5.35,
)
WEIBULL = Family(
    "Weibull",
    weibull,
    _model(weibull, jm.positive(), "shape", "scale"),
    {"shape": 1.5, "scale": 2.0},
    weibull_cost,
    lambda y, x: (np.log(y),),
    lambda rng, x: 2 * rng.weibull(1.5, len(x)),
    lambda key, x: jax.random.weibull_min(key, 2.0, 1.5, (len(x),)),
)
LINEAR = Family(
    "linear regression",
    linear,
    _model(linear, jm.real(), "sigma"),
    {"beta": BETA, "sigma": 1.5},
    linear_cost,
    lambda y, x: (y, x),
    lambda rng, x: rng.normal(x @ BETA, 1.5),
    lambda key, x: x @ BETA + 1.5 * jax.random.normal(key, (len(x),)),
)
LOGIT = Family(
    "logit",
    logit,
    _model(logit, jm.integers(0, 1)),
    {"beta": BETA},
    logit_cost,
    lambda y, x: (y, x),
    lambda rng, x: 1.0 * (rng.random(len(x)) < expit(x @ BETA)),
    lambda key, x: 1.0 * jax.random.bernoulli(key, jax.nn.sigmoid(x @ BETA)),
)
POISSON = Family(
    "Poisson regression",
    poisson,
    _model(poisson, jm.integers()),
    {"beta": BETA},
    poisson_cost,
    lambda y, x: (y, x),
    lambda rng, x: 1.0 * rng.poisson(np.exp(x @ BETA)),
    lambda key, x: 1.0 * jax.random.poisson(key, jnp.exp(x @ BETA)),
)
FAMILIES = (GAMMA, WEIBULL, LINEAR, LOGIT, POISSON)
