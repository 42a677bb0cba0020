"""No regular sample is flagged, and ``DIVERGED`` means separated, in `fit` and in `fit_many`."""

import sys

import jax.numpy as jnp
import numpy as np
from jax import nn
from jax.scipy import stats
from scipy.optimize import linprog

import jaxmle as jm

SAMPLES, ROWS = 10_000, 100
rng = np.random.default_rng(0)
X = np.c_[np.ones(ROWS), rng.normal(size=(ROWS, 2))]
ETA, SHAPE = X @ [0.3, 0.5, -0.5], (SAMPLES, ROWS)


def logit(y, X, beta):
    return y * (X @ beta) - nn.softplus(X @ beta)


REGULAR = {
    "gamma": (
        lambda y, shape, rate: stats.gamma.logpdf(y, shape, scale=1 / rate),
        {"shape": jm.positive(), "rate": jm.positive()},
        rng.gamma(0.23, 1 / 5.35, SHAPE),
    ),
    "Cauchy": (
        lambda y, loc, scale: stats.cauchy.logpdf(y, loc, scale),
        {"loc": 0.0, "scale": jm.positive()},
        1e4 + 0.01 * rng.standard_cauchy(SHAPE),
    ),
    "beta": (
        lambda y, a, b: stats.beta.logpdf(y, a, b),
        {"a": jm.positive(), "b": jm.positive()},
        rng.beta(2, 50, SHAPE),
    ),
    "Poisson regression": (
        lambda y, X, beta: stats.poisson.logpmf(y, jnp.exp(X @ beta)),
        {"beta": np.zeros(3)},
        rng.poisson(np.exp(ETA), SHAPE),
    ),
    "logistic regression": (logit, {"beta": np.zeros(3)}, ETA + rng.logistic(size=SHAPE) > 0),
}


def statuses(model, responses, X):
    """The status of each sample, from single fits and from one batch."""
    alone = [model.fit({"y": y, "X": X}, on_failure="ignore").status for y in responses]
    return np.array([alone, model.fit_many({"y": responses, "X": X}, on_failure="ignore").status])


def is_separated(X, y):
    signed = X * (2.0 * y - 1)[:, None]
    return -linprog(-signed.sum(0), -signed, np.zeros(len(y)), bounds=(-1, 1)).fun > 1e-7


def mistakes():
    for name, (logpdf, params, responses) in REGULAR.items():
        yield name, statuses(jm.Model(logpdf, params), responses, X) != jm.Status.CONVERGED
    small = np.c_[X[:14], np.arange(14) < 4]
    responses = small @ [0, 1, -1, 0.5] + rng.logistic(size=(2000, 14)) > 0
    separated = [is_separated(small, y) for y in responses]
    right = np.where(separated, jm.Status.DIVERGED, jm.Status.CONVERGED)
    found = statuses(jm.Model(logit, {"beta": np.zeros(4)}), responses, small)
    yield f"small logistic, {sum(separated)} separated", found != right


if __name__ == "__main__":
    total = 0
    for name, wrong in mistakes():
        alone, batched = wrong.sum(1)
        print(f"{name}: of {wrong.shape[1]:,}, {alone} wrong alone and {batched} in a batch")
        total += alone + batched
    sys.exit(bool(total))
