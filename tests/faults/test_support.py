"""Every way to a fit holds the response to the declared support."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxmle as jm


def binomial(y, size, a):
    """Without its constant, the formula is finite for any y."""
    return y * a - size * jnp.logaddexp(0, a)


def shifted(y, low, scale):
    """Nothing here keeps ``low`` below the responses."""
    return -(((y - low) / scale) ** 2) / 2 - jnp.log(scale)


BINARY = jm.Model(lambda y, a: binomial(y, 1, a), {"a": 0.0}, support=jm.integers(0, 1))
BINOMIAL = jm.Model(binomial, {"a": 0.0}, support=lambda size: jm.integers(0, size))
SHIFTED = jm.Model(
    shifted, {"low": 0.0, "scale": jm.positive()}, support=lambda low: jm.interval(low, 10)
)
SIZE = np.array([2.0, 5, 3, 4])
GOOD, BAD = np.array([2.0, 1, 0, 3]), np.array([2.0, 1, 4, 3])


def test_response_outside_the_support():
    data = {"y": [0, 1] * 20 + [9], "g": [1] * 20 + [0] * 21}
    with pytest.raises(jm.InputError, match=r"'y' is outside.* row 40 .*first with 9"):
        BINARY.fit_many(data, by="g")
    with pytest.raises(jm.InputError, match="data set 1, in row 2 "):
        BINARY.fit_many([[0, 1, 1], [0, 1, 0.5]])


@pytest.mark.parametrize(
    "call",
    [
        lambda y, **w: BINOMIAL.fit({"y": y, "size": SIZE}, **w),
        lambda y, **w: BINOMIAL.fit_many({"y": y, "size": SIZE}, by=[0] * 4, **w),
        lambda y, **w: BINOMIAL.fit_many({"y": [y], "size": SIZE}, **w),
        lambda y, **w: BINOMIAL.fit_many({"y": [y], "size": [SIZE]}, batched=["size"], **w),
    ],
)
def test_more_successes_than_trials(call):
    with pytest.raises(jm.InputError, match=r"outside.* row 2 .*first with 4"):
        call(BAD)
    assert_allclose(call(BAD, freq_weights=[1, 1, 0, 1]).params["a"], special.logit(6 / 11))


def test_ends_and_atoms_that_are_computed():
    model = jm.Model(
        lambda y, mu: -((y - mu) ** 2),
        {"mu": 0.0},
        support=lambda x: jm.mixed(jm.interval(0, 0.1 * x.sum()), atoms=[-x[0]]),
    )
    x = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 1.0]])
    assert_allclose(model.fit({"y": [0.3, -3, 0.6], "x": x}).params["mu"], -0.7)
    with pytest.raises(jm.InputError, match="data set 1, in rows 0, 2 "):
        model.fit_many({"y": [[0.3, -3, 0.6], [0.31, 0, -3]], "x": x})


def test_concrete_data_are_refused_inside_jit():
    with pytest.raises(jm.InputError, match="outside"):
        jax.jit(lambda a: BINOMIAL.fit({"y": BAD, "size": SIZE}, init={"a": a}).loglik)(0.0)


def test_the_end_that_stays_where_the_other_moves():
    with pytest.raises(jm.InputError, match="support in row 1 "):
        SHIFTED.fit([-1.0, 11.0, 2.0])


@pytest.mark.slow
def test_traced_data_give_a_failed_status():
    stack, statuses = np.stack([GOOD, BAD]), [jm.Status.CONVERGED, jm.Status.STALLED]
    for fits in (
        jax.vmap(lambda y: BINOMIAL.fit({"y": y, "size": SIZE}))(stack),
        jax.jit(lambda y: BINOMIAL.fit_many({"y": y, "size": SIZE}))(stack),
    ):
        assert list(fits.status) == statuses
        assert_allclose(fits.params["a"], [special.logit(6 / 14), np.nan])
    slope = jax.jit(jax.grad(lambda y: BINARY.fit(y).params["a"]))
    assert_allclose(slope(np.array([0.0, 1, 1, 0])), 1)
    assert np.isnan(slope(np.array([0.0, 2, 0, 0]))).all()


def test_replicates_that_the_fitted_model_cannot_produce():
    counts = jm.Model(jax.scipy.stats.poisson.logpmf, {"mu": jm.positive()}, support=jm.integers())
    design = {"params": {"mu": 0.3}, "n": 20, "reps": 50, "seed": 0}
    y = counts.simulate(**design)
    study = jm.sampling_distribution(counts, **design, fit_model=BINARY)
    assert np.array_equal(study.status == jm.Status.STALLED, y.max(1) > 1)
    expected = np.where(y.max(1) > 1, np.nan, special.logit(y.mean(1)))
    assert_allclose(study.estimates["a"], expected, atol=1e-8)


@pytest.mark.slow
def test_an_end_that_the_search_carries_past_a_response():
    with pytest.raises(jm.InputError, match="at the estimates in row 0 "):
        SHIFTED.fit([1.0, 4.0, 5.0])
    fits = SHIFTED.fit_many([[1.0, 4.0, 5.0]], on_failure="ignore")
    assert fits.status == jm.Status.STALLED
    assert_allclose(SHIFTED.fit([1.0, 7.0], fixed={"low": 1.0}).params["scale"], 18**0.5)
