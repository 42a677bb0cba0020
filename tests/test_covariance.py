"""Each kind of covariance, with weights and degrees of freedom, against statsmodels."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

import jaxmle as jm

ROWS = 120
_rng = np.random.default_rng(5)
X = np.column_stack([np.ones(ROWS), _rng.normal(size=ROWS), 1900 + np.arange(ROWS)])
Y = (X[:, 1] + lfilter([1], [1, -0.6], _rng.normal(size=ROWS)) > 0) * 1.0
DATA = {"y": Y, "X": X}
GROUPS = _rng.integers(0, 14, ROWS)
COUNTS = _rng.choice([0, 1, 1, 2, 9], ROWS)
SHARES = _rng.uniform(0.2, 5, ROWS)
KINDS = ["observed", "expected", "opg", "sandwich", "cluster", "hac"]

PROBIT = jm.Model(
    lambda y, X, beta: norm.logcdf((2 * y - 1) * (X @ beta)),
    {"beta": np.zeros(3)},
    support=jm.integers(0, 1),
)


def reference(kind, rows=slice(None), columns=slice(None), lags=4):
    y, design = Y[rows], X[rows, columns]
    probit = sm.Probit(y, design)
    options = {
        "sandwich": {"cov_type": "HC0"},
        "hac": {"cov_type": "HAC", "cov_kwds": {"maxlags": lags, "use_correction": False}},
        "cluster": {
            "cov_type": "cluster",
            "cov_kwds": {"groups": GROUPS[rows], "use_correction": False},
        },
    }
    result = probit.fit(disp=False, tol=1e-12, **options.get(kind, {}))
    if kind == "expected":
        z = design @ result.params
        weights = stats.norm.pdf(z) ** 2 / (stats.norm.cdf(z) * stats.norm.sf(z))
        return np.linalg.inv(design.T * weights @ design)
    if kind == "opg":
        scores = probit.score_obs(result.params)
        return np.linalg.inv(scores.T @ scores)
    groups = len(set(GROUPS[rows]))
    return result.cov_params() * (groups / (groups - 1) if kind == "cluster" else 1)


def clusters_for(kind):
    return GROUPS if kind == "cluster" else None


@cache
def plain():
    return PROBIT.fit(DATA)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_whether_asked_for_before_or_after(kind):
    before = PROBIT.fit(DATA, covariance=kind, cluster=clusters_for(kind))
    after = plain().with_covariance(kind, cluster=clusters_for(kind))
    assert_allclose([before.cov, after.cov], 2 * [reference(kind)], rtol=1e-5)


@pytest.mark.parametrize("lags", [0, 1, 12, ROWS - 1])
def test_hac_at_the_same_lag(lags):
    ours = plain().with_covariance("hac", lags=lags).cov
    assert_allclose(ours, reference("hac", lags=lags), rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_frequency_weights_are_repeated_rows(kind):
    fit = PROBIT.fit(DATA, freq_weights=COUNTS, covariance=kind, cluster=clusters_for(kind))
    rows = np.repeat(np.arange(ROWS), COUNTS)
    lags = int(4 * (len(rows) / 100) ** (2 / 9))
    assert lags > 4
    assert_allclose(fit.cov, reference(kind, rows, lags=lags), rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fixed_entry_is_a_dropped_column(kind):
    fit = PROBIT.fit(DATA, fixed={"beta[2]": 0.0}, covariance=kind, cluster=clusters_for(kind))
    assert_allclose(fit.cov, np.pad(reference(kind, columns=slice(2)), (0, 1)), rtol=1e-5)


@pytest.mark.parametrize("kind", ["sandwich", "cluster", "hac"])
@pytest.mark.parametrize("scale", [1e-150, 1.0, 1e200])
def test_sampling_weights_on_any_scale(kind, scale):
    fit = PROBIT.fit(DATA, prob_weights=scale * SHARES, covariance=kind, cluster=clusters_for(kind))
    family = sm.families.Binomial(sm.families.links.Probit())
    glm = sm.GLM(Y, X, family, var_weights=SHARES)
    beta = glm.fit(tol=1e-14).params
    bread, scores = np.linalg.inv(glm.hessian(beta, observed=True)), glm.score_obs(beta)
    together = {
        "sandwich": np.eye(ROWS),
        "cluster": np.equal.outer(GROUPS, GROUPS) * 14 / 13,
        "hac": np.maximum(1 - abs(np.subtract.outer(*2 * [np.arange(ROWS)])) / 5, 0),
    }[kind]
    assert_allclose(fit.cov, bread @ scores.T @ together @ scores @ bread, rtol=1e-5)
    assert np.isnan(fit.aic)


def test_both_kinds_of_weight_together():
    rows = np.repeat(np.arange(ROWS), COUNTS)
    compact = PROBIT.fit(DATA, freq_weights=COUNTS, prob_weights=SHARES)
    repeated = PROBIT.fit({"y": Y[rows], "X": X[rows]}, prob_weights=SHARES[rows])
    assert_allclose(compact.cov, repeated.cov, rtol=1e-6)


def test_df_switches_to_t():
    fit = plain().with_covariance("cluster", cluster=GROUPS, df=13)
    beta, se = fit.params["beta"], np.sqrt(np.diag(reference("cluster")))
    assert_allclose(fit.confint()["beta"].T, stats.t.interval(0.95, 13, beta, se), rtol=1e-5)
    pvalue = 2 * stats.t.sf(abs(beta[1] / se[1]), 13)
    assert_allclose(jm.wald_test(fit, {"beta[1]": 0.0}).pvalue, pvalue, rtol=1e-5)


def test_hac_under_jit_with_traced_weights():
    def cov(counts):
        return PROBIT.fit(DATA, freq_weights=counts).with_covariance("hac", lags=3).cov

    whole, halves = jax.jit(jax.vmap(cov))(jnp.array([COUNTS, COUNTS / 2]))
    assert_allclose(whole, reference("hac", np.repeat(np.arange(ROWS), COUNTS), lags=3), rtol=1e-5)
    assert np.isnan(halves).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kind": "cluster"}, "needs cluster="),
        ({"kind": "cluster", "cluster": np.zeros(ROWS)}, "one label"),
        ({"kind": "hac", "lags": -1}, "lags"),
        ({"kind": "hac", "lags": ROWS}, "lags"),
        ({"kind": "sandwich", "lags": 2}, "lags"),
        ({"kind": "observed", "df": 0}, "df"),
        ({"kind": "observed", "df": np.nan}, "df"),
        ({"kind": "robust"}, "sandwich"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(jm.InputError, match=words):
        plain().with_covariance(**options)


def test_kinds_that_weights_rule_out():
    with pytest.raises(jm.InputError, match="prob_weights"):
        PROBIT.fit(DATA, prob_weights=SHARES).with_covariance("observed")
    with pytest.raises(jm.InputError, match="whole"):
        PROBIT.fit(DATA, freq_weights=SHARES, covariance="hac")
