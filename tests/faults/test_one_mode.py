"""A density that JAX differentiates in only one mode gives what its closed form gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax.experimental.ode import odeint
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import jaxmle as jm

T = np.arange(6.0)
DATA = {"t": T, "y": np.exp(-T / 2) + np.array([0, 0.01, -0.02, 0.01, 0, 0.02])}
SD = 0.02


def decay(curve, **options):
    def logpdf(y, t, k):
        return stats.norm.logpdf(y, curve(t, k), SD)

    return jm.Model(logpdf, {"k": jm.positive()}, **options)


def score_and_information(k):
    """Those of exponential decay, by hand."""
    mean = np.exp(-k * T)
    residual = DATA["y"] - mean
    return -(T * mean * residual).sum() / SD**2, (T**2 * mean * (mean - residual)).sum() / SD**2


def assert_is_decay(model, rtol):
    score, information = score_and_information(0.4)
    assert_allclose(model.score({"k": 0.4}, DATA, per_row=True).sum(), score, rtol)
    assert_allclose(model.observed_information({"k": 0.4}, DATA), information, rtol)


def test_reverse_mode_only():
    model = decay(lambda t, k: odeint(lambda z, _, k: -k * z, 1.0, t, k), dependent=True)
    fit = model.fit(DATA)
    assert_allclose(fit.se["k"], score_and_information(fit.params["k"])[1] ** -0.5, rtol=1e-5)
    for k in fit.profile("k").confint():
        loglik = stats.norm.logpdf(DATA["y"], np.exp(-k * T), SD).sum()
        assert_allclose(2 * (fit.loglik - loglik), 3.8415, rtol=1e-3)
    assert np.isnan(model.loglik({"k": 1e15}, DATA))  # so stiff that odeint would never return


def test_forward_mode_only():
    def logpdf(count, size):  # a negative binomial with p = 1/2
        rising = jax.lax.fori_loop(0, count, lambda i, total: total + jnp.log(size + i), 0.0)
        return rising - special.gammaln(count + 1) - (size + count) * jnp.log(2)

    counts = np.array([0, 1, 1, 2, 3, 3, 5, 8])
    fit = jm.Model(logpdf, {"size": jm.positive()}).fit(counts)
    trigamma = scipy.special.polygamma(1, fit.params["size"] + np.array([0 * counts, counts]))
    assert_allclose(fit.se["size"], (trigamma[0] - trigamma[1]).sum() ** -0.5)


def with_a_vjp(exp, *, recursive=False):
    fn = jax.custom_vjp(lambda x: exp(x))
    fn.defvjp(lambda x: ((fn if recursive else exp)(x),) * 2, lambda value, g: (value * g,))
    return fn


def by_series(x):
    def add(state):
        n, term, total = state
        return n + 1, term * x / n, total + term * x / n

    return jax.lax.while_loop(lambda state: abs(state[1]) > 1e-18, add, (1.0, 1.0, 1.0))[2]


def by_bisection(x):
    def halve(_, ends):
        middle = ends.mean()
        return jnp.where(jnp.log(middle) < x, ends.at[0].set(middle), ends.at[1].set(middle))

    return jax.lax.fori_loop(0, 60, halve, jnp.array([0.0, 2.0])).mean()


def by_numpy(x):
    return jax.pure_callback(np.exp, jax.typeof(x), x, vmap_method="expand_dims")


def with_a_jvp(exp):
    fn = jax.custom_jvp(lambda x: exp(x))
    fn.defjvp(lambda x, dx: (value := exp(*x), value * dx[0]))
    return fn


RULED = with_a_vjp(jnp.exp, recursive=True)
EXPONENTIALS = {
    "a rule": with_a_vjp(jnp.exp),
    "a loop": by_series,
    "both": lambda x: RULED(x / 2) * by_series(x / 2),
    "NumPy": with_a_vjp(by_numpy),
    "bisection": with_a_vjp(by_bisection),
    "bisection, recursively": with_a_vjp(by_bisection, recursive=True),
    "bisection, forwards": with_a_jvp(by_bisection),
}


@pytest.mark.parametrize("name", EXPONENTIALS)
def test_derivatives(name):
    assert_is_decay(decay(lambda t, k: EXPONENTIALS[name](-k * t)), 1e-8)


def test_expectations_and_functions_of_the_parameters():
    exp = EXPONENTIALS["both"]
    fit = decay(lambda t, k: exp(-k * t), support=jm.real()).fit(DATA, covariance="expected")
    k = fit.params["k"]
    slopes = T * np.exp(-k * T)
    assert_allclose(fit.se["k"], SD / np.linalg.norm(slopes))
    assert_allclose(fit.derive(lambda k: exp(-2 * k)).se, slopes[2] * fit.se["k"])


def test_a_value_that_an_outer_transform_traces():
    def score(speed):
        return decay(lambda t, k: RULED(-speed * k * t)).score({"k": 0.4}, DATA)[0]

    first, information = score_and_information(0.4)
    assert_allclose(jax.grad(score)(1.0), first - 0.4 * information)


@pytest.mark.slow
def test_diffrax():
    diffrax = pytest.importorskip("diffrax")

    def curve(t, k):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _, z, k: -k * z),
            diffrax.Tsit5(),
            *(0.0, t[-1], None, 1.0, k),
            saveat=diffrax.SaveAt(ts=t),
            stepsize_controller=diffrax.PIDController(1e-9, 1e-9),
            adjoint=diffrax.ForwardMode(),
        ).ys

    model = decay(curve, dependent=True)
    assert_allclose(model.score({"k": 0.4}, DATA), score_and_information(0.4)[0], rtol=1e-6)
    assert np.isnan(model.loglik({"k": 1e15}, DATA))  # where diffrax would raise
