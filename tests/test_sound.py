"""The jaxpr rewriting: loops, other libraries, zeros, indices and switches."""

from functools import partial

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from jax.scipy import special, stats
from scipy.special import polygamma

from jaxmle._numerics.sound import index_faults, repair, switches

THETA = jnp.array([0.7, 1.3])


def value_and_hessian(fn, *args):
    return jax.jit(lambda *args: (fn(*args), jax.hessian(fn)(*args)))(*args)


own_root = jax.custom_jvp(lambda x: jnp.sqrt(x))
own_root.defjvps(lambda tangent, root, _: tangent / (2 * root))


def kalman(theta, ys):
    def step(state, y):
        mean, variance = theta[0] * state[0], theta[0] ** 2 * state[1] + 1
        total = variance + jax.nn.softplus(theta[1])
        gain = variance / total
        after = mean + gain * (y - mean), (1 - gain) * variance
        return after, stats.t.logpdf(y, 5 * theta[1], mean, jnp.sqrt(total))

    return lax.scan(step, (0.0, 1.0), ys)[1].sum()


@pytest.mark.parametrize(
    "logpdf",
    [
        kalman,
        lambda t, y: own_root(t[0] * y[0] + t[1]),
        lambda t, y: lax.cond(y[0] > 0, lambda: (t[0] * y).sum() ** t[1], lambda: t[0]),
        lambda t, y: jax.checkpoint(jax.nn.logsumexp)(t[0] * y + jnp.log(t[1])),
        lambda t, y: dist.Weibull(*t).log_prob(y).sum(),
        lambda t, y: dist.NegativeBinomialLogits(*t).log_prob(jnp.round(y)).sum(),
        lambda t, y: distrax.Categorical(logits=t).log_prob(y.astype(int) % 2).sum(),
    ],
)
def test_a_sound_function_is_unchanged(logpdf):
    y = jnp.array([0.4, 1.9, 3.2])
    found, expected = (value_and_hessian(f, THETA, y) for f in (repair(logpdf), logpdf))
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize(
    "loop",
    [
        lambda body: lax.scan(lambda total, _: (total + body(), None), 0.0, length=2)[0],
        lambda body: lax.while_loop(
            lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] + body()), (0, 0.0)
        )[1],
        lambda body: lax.cond(True, lambda: 2 * body(), lambda: 0.0),
    ],
)
def test_repairs_reach_into_loops_and_branches(loop):
    fn = repair(lambda t: loop(lambda: special.betaln(t[0], t[1])))
    hessian = jax.jit(jax.jacfwd(jax.jacfwd(fn)))(jnp.array([2.0, 2.0]))
    np.testing.assert_allclose(hessian, 2 * (polygamma(1, 2) * np.eye(2) - polygamma(1, 4)))


def test_a_carried_value_that_starts_as_data_is_repaired():
    def step(shift, x, _):
        return x + shift, jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))

    fn = repair(lambda shift, y: lax.scan(partial(step, shift), y, length=2)[1][1])
    np.testing.assert_allclose(jax.jit(jax.grad(fn))(0.0, 0.0), 0.5)


def test_the_result_is_flat_and_keeps_data_terms_apart():
    def logpdf(params, y, x):
        mean = jnp.exp(x @ params["beta"])
        return stats.nbinom.logpmf(y, params["size"], params["size"] / (params["size"] + mean))

    def by_hand(size, y):
        return special.gammaln(y + size) - special.gammaln(y + 1) - special.gammaln(size)

    traced = jax.make_jaxpr(repair(logpdf))({"beta": THETA, "size": 2.0}, 3.0, THETA)
    names = [equation.primitive.name for equation in traced.eqns]
    assert "dot_general" in names
    assert not {"jit", "custom_jvp_call"} & set(names)
    names = [e.primitive.name for e in jax.make_jaxpr(repair(by_hand))(2.0, 3.0).eqns]
    assert (names.count("jaxmle_lgamma"), names.count("jaxmle_log_rising")) == (1, 1)


def test_a_function_of_the_callers_own_is_not_mistaken_by_its_name():
    @jax.jit
    def log_ndtr(x):
        return 3 * x

    assert repair(log_ndtr)(2.0) == 6


def test_a_long_unrolled_recurrence_is_handled():
    def recurrence(x):
        a, b = x, 2 * x
        for _ in range(300):
            a, b = b, 0.5 * a + 0.5 * b
        return jnp.log(b)

    np.testing.assert_allclose(jax.jit(repair(recurrence))(3.0), np.log(5.0))


@pytest.mark.parametrize(
    ("rough", "y", "smooth"),
    [
        (
            lambda t, y: jnp.where(y > 0, (jnp.log(y) - t[0]) ** 2 / t[1], t[0] * t[1] ** 2),
            0.0,
            lambda t: t[0] * t[1] ** 2,
        ),
        (
            lambda t, y: jnp.log(jnp.exp(-t[0] / t[1]) - jnp.exp(-y / t[1])),
            np.inf,
            lambda t: -t[0] / t[1],
        ),
        (
            lambda t, y: jnp.log(stats.norm.cdf(y, *t) - stats.norm.cdf(1.0, *t)),
            np.inf,
            lambda t: stats.norm.logsf(1.0, *t),
        ),
        (lambda t, y: jnp.where(y > 0, own_root(y * t[0]), t @ t), 0.0, lambda t: t @ t),
        (lambda t, y: t[0] ** 3 / (1 + (y / t[1]) ** t[0]), 0.0, lambda t: t[0] ** 3),
        (lambda t, y: y * jnp.log(t[0] * y) + jnp.sqrt(y * t[1]) + t @ t, 0.0, lambda t: t @ t),
        (
            lambda t, y: special.logsumexp(t**3 + jnp.log(jnp.array([y, 1.0]) * t[0])),
            0.0,
            lambda t: t[1] ** 3 + jnp.log(t[0]),
        ),
    ],
)
def test_thorough_repair_lets_zero_absorb_infinity(rough, y, smooth):
    fn = repair(rough, thorough=True)
    both = jax.jit(
        jax.vmap(lambda y: [jax.jacfwd(d(fn))(THETA, y) for d in (jax.jacfwd, jax.grad)])
    )
    for hessian in both(np.array([y])):
        np.testing.assert_allclose(hessian[0], jax.jit(jax.hessian(smooth))(THETA), atol=1e-13)


def in_a_loop(table, i):
    return lax.scan(lambda total, j: (total + table[j], None), 0.0, jnp.array([0, i]))[0]


@pytest.mark.parametrize(
    "lookup",
    [
        lambda table, i: table[i],
        lambda table, i: table[jnp.array([0, i])].sum(),
        lambda table, i: jnp.take(table, i),
        lambda table, i: jnp.outer(table, table)[i, -1],
        lambda table, i: jnp.outer(table, table)[jnp.array([i]), -1][0],
        lambda table, i: table[jnp.array([1, 0])[i]],
        lambda table, i: jnp.where(table[i] > 1, 1.0, 2.0),
        in_a_loop,
    ],
)
def test_an_index_out_of_range_poisons_the_result(lookup):
    def run(i):
        return repair(lookup)(THETA, i), lookup(THETA, i), index_faults(lookup)(THETA, i)

    found, plain, faults = jax.jit(jax.vmap(run))(jnp.array([-1, 0, 1, 2]))
    assert faults.tolist() == [True, False, False, True]
    np.testing.assert_array_equal(found, np.where(faults, np.nan, plain))


@pytest.mark.parametrize(
    "lookup",
    [
        lambda table, i: jnp.where(i >= 0, jnp.exp(table[i]), 0.0),
        lambda table, i: (i >= 0) * table[i],
        lambda table, i: jnp.where(jnp.array([0, i]) >= 0, table[jnp.array([0, i])], 0).sum(),
        lambda table, i: table[i % 2] + table[-1],
        lambda table, i: jnp.take(table, i + 5, mode="clip"),
        lambda table, i: jnp.interp(i, jnp.arange(2.0), table),
    ],
)
def test_an_index_that_is_unused_or_guarded_is_no_fault(lookup):
    def run(i):
        return repair(lookup)(THETA, i), lookup(THETA, i), index_faults(lookup)(THETA, i)

    found, plain, fault = jax.jit(run)(-1)
    assert (found, fault) == (plain, False)


@pytest.mark.parametrize(
    ("logpdf", "gaps"),
    [
        (lambda t, y: -jnp.abs(y - t[0]) - jnp.log(y), [1.3]),
        (lambda t, y: jnp.where(y <= t[1], -jnp.log(t[1]), -jnp.inf), [0.7, 1.3]),
        (lambda t, y: jnp.log1p(t[0] * y) + (y - t[1]) ** 1.5 + t[0] ** 2.0, [0.7, 2.4]),
        (lambda t, y: jnp.clip(t[0], 0.5, y), [0.2, 1.3]),
        (lambda t, y: jnp.where(t[0] == 0, y, y / t[0]), []),
        (lambda t, y: jnp.where(jnp.isinf(t[0]) | jnp.isnan(t[0]), 0, t[0]), []),
        (lambda t, y: special.logsumexp(t) + jax.nn.softplus(t[0]) + special.betaln(*t), []),
        (lambda t, y: stats.norm.cdf(y, *t) + stats.norm.logcdf(y, *t), []),
    ],
)
def test_switches_are_the_places_where_the_formula_changes(logpdf, gaps):
    found = jax.jit(switches(logpdf))(THETA, 2.0)
    np.testing.assert_allclose(np.sort(np.abs(found)), gaps)


def test_switches_are_differentiable():
    gaps = switches(lambda t, y: jnp.abs(y - t[0] * t[1]))
    np.testing.assert_allclose(jax.jacfwd(gaps)(THETA, 2.0), [[-1.3, -0.7]])
