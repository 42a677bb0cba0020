"""Models that the simulation tests share, so that each is compiled once."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import jaxmle as jm


def normal_logpdf(y, mu, var):
    return stats.norm.logpdf(y, mu, jnp.sqrt(var))


def ar1_logpdf(y, phi):
    return stats.norm.logpdf(y, phi * jnp.concatenate([jnp.zeros(1), y[:-1]]))


def ar1_sampler(key, n, phi):
    shocks = jax.random.normal(key, (n,))
    return jax.lax.scan(lambda last, shock: (phi * last + shock,) * 2, 0.0, shocks)[1]


NORMAL = jm.Model(normal_logpdf, {"mu": 0.0, "var": jm.positive()}, support=jm.real())
AR1 = jm.Model(ar1_logpdf, {"phi": 0.0}, sampler=ar1_sampler, dependent=True)
EXTRA_VARIANCE = jm.Model(
    lambda y, mu, extra: normal_logpdf(y, mu, 1 + extra),
    {"mu": 0.0, "extra": jm.positive()},
    support=jm.real(),
)

STANDARD = {"mu": 0.0, "var": 1.0}
SKEWED = {"shape": 0.23, "rate": 5.35}
DOSES = {"x": np.linspace(-1, 1, 8)}


def assert_rate(observed, expected, reps):
    """A share of ``reps`` trials is within four standard errors of its probability."""
    assert abs(observed - expected) < 4 * np.sqrt(expected * (1 - expected) / reps)
