"""Small models whose tests and profiles have closed forms, or are awkward in a known way."""

import jax.numpy as jnp
import numpy as np
import scipy.stats
from jax.scipy import stats

import jaxmle as jm


def components(y, x, mu, variance, other, sd):
    return stats.norm.logpdf(y, mu, jnp.sqrt(1 + variance + other * x + sd**2))


def wave(y, x, height, phase):
    return stats.norm.logpdf(y, height * jnp.sin(x + phase))


def mixture(y, share, shift):
    return jnp.log((1 - share) * stats.norm.pdf(y) + share * stats.norm.pdf(y, shift))


def categorical(y, shares):
    return jnp.log(shares[y])


_SPREADS = dict.fromkeys(["variance", "other", "sd"], jm.positive())
COMPONENTS = jm.Model(components, {"mu": 0, **_SPREADS}, support=jm.real())
WAVE = jm.Model(wave, {"height": 1, "phase": 0})
MIXTURE = jm.Model(mixture, {"share": jm.unit(), "shift": 1})
SHARES = jm.Model(categorical, {"shares": jm.simplex(labels="abc")}, support=jm.integers(0, 2))
CAUCHY = jm.Model(stats.cauchy.logpdf, {"loc": 0})

COUNTS = np.array([21, 12, 17])
CLUMPS = np.array([-0.2, 0.0, 0.1, 0.3, 9.9, 10.1])


def cauchy_loglik(loc, y=CLUMPS):
    return scipy.stats.cauchy.logpdf(y, loc).sum()


def binary_data():
    rng = np.random.RandomState(1)
    x = rng.normal(size=60)
    return {"x": x, "y": 1.0 * (rng.logistic(size=60) < x)}
