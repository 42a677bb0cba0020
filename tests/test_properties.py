"""Shifting, rescaling, reordering and weighting change a fit only as the theory says."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxmle as jm
from benchmarks.validation.statuses import is_separated
from tests.cases.build import flat
from tests.cases.common import GAMMA, LINE, LOGIT

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
rngs = st.integers(0, 10**6).map(np.random.RandomState)
scales = st.integers(-9, 9).map(lambda power: 10.0**power)
shifts = st.sampled_from([0, 1, -1e3, 1e6])


def small_logistic(rng):
    """About a third of these are separated."""
    x = rng.randint(-4, 5, 10) if rng.rand() < 0.5 else rng.normal(size=10)
    return {"x": x, "y": x + rng.logistic(size=10) > 0}


def fit_logit(data, **options):
    return LOGIT.fit(data, on_failure="ignore", **options)


def assert_same(one, other):
    assert one.status == other.status
    if one.converged:
        assert_allclose(flat(one.params), flat(other.params), rtol=1e-8, atol=1e-8)
        assert_allclose([*flat(one.se), one.bic], [*flat(other.se), other.bic], rtol=1e-5)


@seeded
@given(rngs, scales, shifts, scales, shifts)
def test_a_line_follows_its_units(rng, x_scale, x_shift, y_scale, y_shift):
    x, y = rng.normal(size=(2, 20))
    plain = LINE.fit({"femur": x, "humerus": y})
    moved = LINE.fit({"femur": (x + x_shift) * x_scale, "humerus": (y + y_shift) * y_scale})
    for name, factor in {"beta": y_scale / x_scale, "sigma": y_scale}.items():
        assert_allclose(moved.params[name] / factor, plain.params[name], atol=1e-6)
        assert_allclose(moved.se[name] / factor, plain.se[name], rtol=1e-4)


@seeded
@given(rngs, scales, st.sampled_from([0.05, 1, 1e4]))
def test_a_gamma_follows_its_units(rng, scale, shape):
    y = rng.gamma(shape, size=20)
    plain, moved = GAMMA.fit(y), GAMMA.fit(y * scale)
    assert_allclose(flat(moved.params) * [1, scale], flat(plain.params), rtol=1e-6)
    assert_allclose(flat(moved.se) * [1, scale], flat(plain.se), rtol=1e-5)


@seeded
@given(rngs, scales, st.sampled_from([0, 1, -1e3]))
def test_diverged_means_separated_in_any_units(rng, scale, shift):
    x, y = small_logistic(rng).values()
    fit = fit_logit({"x": (x + shift) * scale, "y": y})
    separated = is_separated(np.c_[np.ones(10), x], y)
    assert fit.status == (jm.Status.DIVERGED if separated else jm.Status.CONVERGED)


@seeded
@given(rngs)
def test_the_order_of_rows_does_not_matter(rng):
    data, order = small_logistic(rng), rng.permutation(10)
    assert_same(fit_logit(data), fit_logit({name: column[order] for name, column in data.items()}))


@seeded
@given(rngs)
def test_weights_act_as_repeated_rows(rng):
    data, counts = small_logistic(rng), rng.permutation([0, 0, 1, 1, 1, 2, 2, 3, 3, 7])
    repeated = {name: np.repeat(column, counts) for name, column in data.items()}
    assert_same(fit_logit(data, freq_weights=counts), fit_logit(repeated))
