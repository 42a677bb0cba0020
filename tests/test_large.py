"""Large fits take short cuts on the way, and end where a plain search does."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from jax.scipy import stats
from scipy.special import expit

import jaxmle as jm

ROWS, WIDTH = 70_001, 18
NAMES = [f"x{i}" for i in range(WIDTH)]
rng = np.random.default_rng(1)
X = rng.normal(size=(ROWS, WIDTH)) * 10.0 ** rng.integers(-3, 4, WIDTH)
Y = rng.binomial(1, expit(0.3 + X / X.std(0) @ rng.normal(0, 0.2, WIDTH))).astype(float)


def logit(y, X, alpha, beta):
    eta = alpha + X @ beta
    return y * eta - jax.nn.softplus(eta)


LOGIT = jm.Model(logit, {"alpha": 0.0, "beta": np.zeros(WIDTH)}, columns={"X": NAMES})
NORMAL = jm.Model(
    lambda y, g, mean, sd: stats.norm.logpdf(y, mean[g], sd),
    {"mean": np.zeros(150), "sd": jm.positive()},
)
EXPONENTIAL = jm.Model(lambda y, mean: stats.expon.logpdf(y, 0, mean), {"mean": jm.positive()})


def frame(y, X):
    return pd.DataFrame(X, columns=NAMES).assign(y=y)


def assert_same(fit, expected):
    assert fit.status == jm.Status.CONVERGED
    estimates, errors = (np.hstack([*values.values()]) for values in (fit.params, fit.se))
    np.testing.assert_array_less(abs(estimates - expected.params), 1e-6 * expected.bse)
    np.testing.assert_allclose(errors, expected.bse, rtol=1e-6)
    assert fit.loglik == pytest.approx(expected.llf, rel=1e-12)


def by_statsmodels(y, X):
    return sm.Logit(y, sm.add_constant(X), check_rank=False).fit(disp=False, tol=1e-12)


@pytest.mark.parametrize("rare", [0, 4, 30])
def test_order_of_rows_and_rare_dummies_change_nothing(rare):
    design = X.copy()
    if rare:
        design[:, 0] = 0
        design[[*np.flatnonzero(Y)[: rare - 1], Y.argmin()], 0] = 1
    expected = by_statsmodels(Y, design)
    for order in (np.arange(ROWS), np.lexsort((design[:, 1], Y))):
        assert_same(LOGIT.fit(frame(Y[order], design[order])), expected)


def test_frequency_weights_are_repeated_rows():
    counts = rng.integers(1, 3, ROWS) * (np.arange(ROWS) % 50 > 0)
    counts[5] = 3000
    expected = by_statsmodels(Y.repeat(counts), X.repeat(counts, axis=0))
    assert_same(LOGIT.fit(frame(Y, X), freq_weights=counts), expected)


def test_fixed_entries_stay():
    fit = LOGIT.fit(frame(Y, X), fixed={"beta[17]": 0.0})
    expected = by_statsmodels(Y, X[:, :-1])
    np.testing.assert_allclose(fit.params["beta"], [*expected.params[1:], 0], rtol=1e-7)
    np.testing.assert_allclose(fit.se["beta"], [*expected.bse[1:], 0], rtol=1e-6)


def test_a_limit_on_the_steps_holds():
    fit = LOGIT.fit(frame(Y, X), max_steps=1, on_failure="ignore")
    assert (fit.status, fit.steps) == (jm.Status.STALLED, 1)


def test_group_means():
    g = np.sort(rng.integers(0, 150, 2 * ROWS))
    y = rng.normal(g / 10, 2)
    fit, sizes = NORMAL.fit({"y": y, "g": g}), np.bincount(g)
    means = np.bincount(g, y) / sizes
    sd = (y - means[g]).std()
    np.testing.assert_allclose(fit.params["mean"], means, atol=1e-9)
    np.testing.assert_allclose(fit.se["mean"], sd / np.sqrt(sizes), rtol=1e-7)


def test_a_row_outside_the_subsample_still_counts():
    y = rng.exponential(3, 1_100_000)
    y[123_457] = 1e7
    fit = EXPONENTIAL.fit(y)
    assert fit.params["mean"] == pytest.approx(y.mean(), rel=1e-10)
    assert fit.se["mean"] == pytest.approx(y.mean() / np.sqrt(len(y)), rel=1e-8)
    y[123_457] = -1
    with pytest.raises(jm.InputError, match="123457"):
        EXPONENTIAL.fit(y)


def test_a_bad_untaken_branch_does_no_harm():
    def hurdle(y, share, rate):
        positive = jnp.log(share * rate) + jnp.log(y * rate) - rate * y
        return jnp.where(y > 0, positive, jnp.log1p(-share))

    y = rng.gamma(2, 3, ROWS) * Y
    fit = jm.Model(hurdle, {"share": jm.unit(), "rate": jm.positive()}).fit(y)
    rate = 2 / y[y > 0].mean()
    assert fit.params == pytest.approx({"share": Y.mean(), "rate": rate}, rel=1e-8)
    assert fit.se["rate"] == pytest.approx(rate / np.sqrt(2 * Y.sum()), rel=1e-6)
