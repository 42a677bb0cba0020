"""Sums of derivatives taken row by row equal JAX's own Hessian of the whole sum."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.scipy import stats
from jax.scipy.special import logsumexp

import jaxmle as jm
from jaxmle._likelihood import derivatives
from jaxmle._numerics.compiling import Program
from jaxmle._numerics.sound import logarithm

ROWS = 40
rng = np.random.default_rng(0)
COLUMNS = {
    "y": rng.integers(0, 3, ROWS).astype(float),
    "x": rng.normal(size=(ROWS, 3)),
    "X": rng.normal(size=(ROWS, 14)),
    "g": rng.integers(0, 7, ROWS).astype(float),
    "h": rng.integers(0, 5, ROWS).astype(float),
}
WEIGHTS = rng.integers(0, 4, ROWS).astype(float)


@jax.custom_jvp
def cube(x):
    return x**3


cube.defjvps(lambda tangent, _, x: 3 * x**2 * tangent)


def wide_predictors(y, X, alpha, beta, gamma):
    return stats.norm.logpdf(y, alpha + X @ beta, jnp.exp((X[1:] * gamma).sum() + beta[0]))


def one_vector_twice(y, X, beta):
    return -((y - X @ beta) ** 2) * jnp.exp((X[::-1] ** 2) @ beta)


def crossed_groups(y, X, g, h, a, b, beta, sigma):
    return stats.norm.logpdf(y, sigma * a[g] + b[h] + X @ beta, sigma)


def group_slopes(y, x, g, B):
    return stats.poisson.logpmf(y, jnp.exp(x @ B[g]))


def multinomial(y, X, B):
    return jax.nn.log_softmax(jnp.concatenate([jnp.zeros(1), X @ B]))[y]


def ordinal(y, x, beta, cuts):
    cdf = jnp.concatenate([jnp.zeros(1), jax.nn.sigmoid(cuts - x @ beta), jnp.ones(1)])
    return jnp.log(cdf[y + 1] - cdf[y])


def mixture(y, share, mu, sigma):
    return logsumexp(jnp.log(share) + stats.norm.logpdf(y, mu, sigma))


def rearranged(y, x, A, s):
    batched = jnp.einsum("bij,bj->bi", A, jnp.stack([x, x[::-1] * s])).T[::-1]
    return -(jnp.tanh(batched) ** 2).sum(0).prod() + s * s / (1 + y) + cube(s + y) / 50


def opaque_parameters(y, x, cov):
    factor = jnp.linalg.cholesky(cov)
    return -jnp.sum((x[:2] @ factor - y) ** 2) / 2 + jnp.linalg.slogdet(cov)[1]


def branches(y, x, a, b):
    z = jnp.where(x[0] > 0, a * a, a / b) + jnp.maximum(b * x[1], a) + abs(x[2] - b)
    return jnp.where(y > 0, -(z**2) * y**b, jnp.log1p(z**2))


def some(*shape):
    return 0.2 * rng.normal(size=shape)


MODELS = {
    wide_predictors: {"alpha": 0.3, "beta": some(14), "gamma": some(13)},
    one_vector_twice: {"beta": some(14)},
    crossed_groups: {"a": some(7), "b": some(5), "beta": some(14), "sigma": jm.positive(init=2.0)},
    group_slopes: {"B": some(7, 3)},
    multinomial: {"B": some(14, 2)},
    ordinal: {"beta": some(3), "cuts": jm.ordered(init=[-0.5, 0.7])},
    mixture: {
        "share": jm.simplex(init=[0.3, 0.7]),
        "mu": some(2),
        "sigma": jm.positive(init=[1.0, 2.0]),
    },
    rearranged: {"A": some(2, 2, 3), "s": 0.7},
    opaque_parameters: {"cov": jm.covariance(init=[[2.0, 0.5], [0.5, 1.0]])},
    branches: {"a": 0.4, "b": 1.3},
}


@pytest.mark.parametrize("logpdf", MODELS, ids=lambda logpdf: logpdf.__name__)
def test_derivatives_are_those_of_the_whole_sum(logpdf):
    spec = jm.Model(logpdf, MODELS[logpdf])._spec
    likelihood, layout = spec.likelihood, spec.layout
    columns = {name: COLUMNS[name] for name in spec.schema.names}
    sample, held = likelihood.sample(columns, WEIGHTS), np.zeros(layout.size, bool)
    u = layout.unconstrain(layout.start, held)

    def to_theta(u):
        return layout.constrain(u, held, layout.start)

    def total(u):
        return WEIGHTS @ jax.vmap(spec.density.as_written, (None, 0))(to_theta(u), columns)

    def both(u, sample):
        slope = jax.jacfwd(total)
        expected = total(u), slope(u), -jax.jacfwd(slope)(u)
        return derivatives.rowwise_expansion(likelihood, sample, to_theta)(u), expected

    assert likelihood.taken_apart(sample) is not None
    for ours, expected in zip(*Program(both)(u, sample), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-10, atol=1e-12 * abs(expected).max())


def test_a_solve_in_each_row_is_left_whole():
    params = {"mean": np.zeros(3), "cov": jm.covariance(init=np.eye(3))}
    likelihood = jm.Model(stats.multivariate_normal.logpdf, params)._spec.likelihood
    assert likelihood.taken_apart(likelihood.sample({"x": COLUMNS["x"]})) is None


def test_a_long_table_of_few_parameters_is_left_whole():
    def logpdf(y, rate):
        return jax.nn.log_softmax(-rate * jnp.arange(50_000.0))[y]

    likelihood = jm.Model(logpdf, {"rate": jm.positive()})._spec.likelihood
    assert likelihood.taken_apart(likelihood.sample({"y": COLUMNS["y"]})) is None


def test_logarithms_are_right_to_the_last_digits():
    x = np.concatenate([10 ** rng.uniform(-300, 300, 200), rng.uniform(0.5, 2, 200)])
    small = np.concatenate([x, -rng.random(200), -(10 ** rng.uniform(-300, 0, 200))])
    exact = [float(mpmath.log(v)) for v in x], [float(mpmath.log1p(v)) for v in small]
    np.testing.assert_allclose(logarithm.log(x), exact[0], rtol=5e-16)
    np.testing.assert_allclose(logarithm.log1p(small), exact[1], rtol=7e-16)


def test_logarithms_at_the_ends_of_their_domain():
    x = np.array([0, -0.0, 1, np.inf, -1, -np.inf, np.nan])
    expected = [-np.inf, -np.inf, 0, np.inf, np.nan, np.nan, np.nan]
    np.testing.assert_array_equal(logarithm.log(x), expected)
    np.testing.assert_array_equal(logarithm.log1p(x - 1), expected)
