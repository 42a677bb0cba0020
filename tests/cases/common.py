"""Models that many tests share, so that each is compiled once."""

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import jaxmle as jm


def normal(y, mu, variance):
    return stats.norm.logpdf(y, mu, jnp.sqrt(variance))


def line(humerus, femur, alpha, beta, sigma):
    return stats.norm.logpdf(humerus, alpha + beta * femur, sigma)


def gamma(y, shape, rate):
    return stats.gamma.logpdf(y, shape, scale=1 / rate)


def logit(y, x, a, b):
    return stats.bernoulli.logpmf(y, 1 / (1 + jnp.exp(-a - b * x)))


def uniform(y, top):
    return stats.uniform.logpdf(y, 0, top)


BERNOULLI = jm.Model(stats.bernoulli.logpmf, {"p": jm.unit()}, support=jm.integers(0, 1))
NORMAL = jm.Model(normal, {"mu": 0, "variance": jm.positive()}, support=jm.real())
LINE = jm.Model(line, {"alpha": 0, "beta": 0, "sigma": jm.positive()}, support=jm.real())
GAMMA = jm.Model(gamma, {"shape": jm.positive(), "rate": jm.positive()}, support=jm.positive())
LOGIT = jm.Model(logit, {"a": 0, "b": 0}, support=jm.integers(0, 1))
UNIFORM = jm.Model(uniform, {"top": jm.positive(init=10)}, support=lambda top: jm.interval(0, top))

ARCHAEOPTERYX = {"femur": [38, 56, 59, 64, 74], "humerus": [41, 63, 70, 72, 84]}
SAMPLE = np.random.RandomState(0).gamma(2.0, 1.5, 25)
