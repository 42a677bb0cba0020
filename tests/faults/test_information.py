"""No error or p-value may rest on information that is not there."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import integrate, special
from scipy import stats as scipy_stats

import jaxmle as jm

NORMAL = {"loc": 0.0, "scale": jm.positive()}


def skew_normal(y, loc, scale, a):
    z = (y - loc) / scale
    return jnp.log(2 / scale) + stats.norm.logpdf(z) + stats.norm.logcdf(a * z)


def skewed(seed):
    rng = np.random.default_rng(seed)
    return np.round(10 + 2 * abs(rng.normal(size=120)) + 0.4 * rng.normal(size=120), 2)


@pytest.mark.parametrize("support", [jm.real(), None])
def test_score_test_without_information(support):
    model = jm.Model(skew_normal, NORMAL | {"a": 0.0}, support=support)
    for seed in range(4):
        fit = model.fit(skewed(seed))
        for kind in ("observed", "sandwich", "opg"):
            with pytest.raises(jm.InputError, match="singular"):
                jm.score_test(fit.with_covariance(kind), {"a": 0.0})
    assert jm.score_test(fit, {"a": 0.5}).pvalue < 0.05


@pytest.mark.slow
def test_score_test_of_components_that_merge():
    def split(y, mu, d):
        return jnp.logaddexp(
            jnp.log(0.25) + stats.norm.logpdf(y, mu + d), jnp.log(0.75) + stats.norm.logpdf(y, mu)
        )

    model = jm.Model(split, {"mu": 0.0, "d": 1.0}, support=jm.real())
    truth = {"mu": 0.0, "d": 3.0}
    with pytest.raises(jm.InputError, match="singular"):
        jm.score_test(model.fit(model.simulate(truth, n=200, seed=0)), {"d": 0.0})
    with pytest.raises(jm.InputError, match="singular"):
        jm.power(model, truth, {"d": 0.0}, n=200, reps=50, seed=0, test="score")


def test_score_test_on_nearly_collinear_columns():
    year = np.arange(1950.0, 2020)
    X = year[:, None] ** np.arange(3)
    y = np.random.default_rng(0).normal(1e-3 * (year - 1980) ** 2)
    model = jm.Model(lambda y, X, b: stats.norm.logpdf(y, X @ b), {"b": np.zeros(3)})
    squares = [np.polyfit(year - 1985, y, degree, full=True)[1][0] for degree in (1, 2)]
    test = jm.score_test(model.fit({"y": y, "X": X}), {"b[2]": 0.0})
    assert_allclose(test.statistic, squares[0] - squares[1], rtol=1e-5)


def test_too_few_rows_for_an_outer_product():
    model = jm.Model(lambda n, s: stats.poisson.logpmf(n, s + 10.0), {"s": jm.positive()})
    fit = model.fit([100])
    assert_allclose(jm.score_test(fit, {"s": 0.0}).statistic, 90**2 / 100, rtol=1e-3)
    for kind in ("sandwich", "opg", "hac"):
        assert np.isnan(fit.with_covariance(kind, lags=0 if kind == "hac" else None).se["s"])
    assert "too few rows" in str(fit.with_covariance("sandwich"))
    with pytest.raises(jm.InputError, match="Too few rows"):
        jm.score_test(fit.with_covariance("sandwich"), {"s": 0.0})


def test_a_signal_in_one_bin_of_many():
    def binned(n, shape, s, b):
        return stats.poisson.logpmf(n, b + s * shape)

    n = np.append(np.random.default_rng(0).poisson(10, 49), 100)
    model = jm.Model(binned, {"s": jm.positive(), "b": jm.positive()})
    fit = model.fit({"n": n, "shape": np.arange(50) == 49})
    assert jm.score_test(fit, {"s": 0.0}).pvalue < 1e-10


REGRESSION = jm.Model(
    lambda y, X, b, sigma: stats.norm.logpdf(y, X @ b, sigma),
    {"b": np.zeros(4), "sigma": jm.positive()},
)


def regression_data(dummy):
    rng = np.random.default_rng(1)
    X = np.c_[np.ones(60), rng.normal(size=(60, 2)), dummy]
    return {"y": rng.normal(X.sum(1)), "X": X}


def test_a_row_with_its_own_dummy():
    data = regression_data(np.arange(60) == 0)
    expected = np.append(sm.OLS(data["y"], data["X"]).fit(cov_type="HC0").bse[:3], np.nan)
    fit = REGRESSION.fit(data, covariance="sandwich")
    assert_allclose(fit.se["b"], expected, rtol=1e-6)
    assert np.isnan(fit.derive(lambda b: b[0] + b[3]).se)
    many = REGRESSION.fit_many(data | {"y": np.tile(data["y"], (3, 1))}, covariance="sandwich")
    assert_allclose(many.se["b"], 3 * [expected], rtol=1e-6)
    with pytest.raises(jm.InputError, match="no standard error"):
        jm.wald_test(fit, {"b[3]": 0.0})


@pytest.mark.parametrize("count", [3, 12])
def test_few_clusters_lose_only_what_one_of_them_determines(count):
    cluster = np.arange(60) % count

    def se(data):
        return REGRESSION.fit(data, cluster=cluster).se["b"]

    def reference(data):
        options = {"groups": cluster, "use_correction": False}
        result = sm.OLS(data["y"], data["X"]).fit(cov_type="cluster", cov_kwds=options)
        return result.bse * np.sqrt(count / (count - 1))

    spread, treated = regression_data(np.arange(60) < 30), regression_data(cluster == 0)
    for errors in se, jax.jit(se):
        assert_allclose(errors(spread), reference(spread), rtol=1e-6)
        assert_allclose(errors(treated), [*reference(treated)[:3], np.nan], rtol=1e-6)


def kinked(y, mu):
    return jnp.logaddexp(stats.norm.logpdf(y, mu), stats.laplace.logpdf(y, mu)) - jnp.log(2)


def test_kink_between_the_rows():
    model, se = jm.Model(kinked, {"mu": 0.0}, support=jm.real()), 0.0150  # 1/√I
    samples = model.simulate({"mu": 0.0}, n=5000, reps=10, seed=0)
    alone = np.array([model.fit(y, on_failure="ignore").se["mu"] for y in samples])
    traced = np.array(jax.jit(jax.vmap(lambda y: model.fit(y).se["mu"]))(samples))
    assert_allclose(model.fit_many(samples, on_failure="ignore").se["mu"], alone, rtol=1e-3)
    for errors in alone, traced:
        assert_allclose(errors[np.isfinite(errors)], se, rtol=0.1)
        assert np.isfinite(errors).any()


@pytest.mark.slow
def test_a_cusp_in_a_regression():
    power = 1.2

    def logpdf(y, x, a, b):
        return -(abs(y - a - b * x) ** power)

    rng, law = np.random.default_rng(0), scipy_stats.gennorm(power)
    information = integrate.quad(lambda z: 2 * law.pdf(z) * (power * z ** (power - 1)) ** 2, 0, 50)
    x, y = np.tile([-1.0, 1.0], 1000), law.rvs((30, 2000), random_state=rng)
    fits = jm.Model(logpdf, {"a": 0.5, "b": 0.5}).fit_many({"y": y, "x": x}, on_failure="ignore")
    errors = fits.se["b"][fits.converged] * np.sqrt(2000 * information[0])
    assert len(errors) > 15
    assert_allclose(errors, 1, rtol=0.15)


@pytest.mark.slow
def test_a_smooth_join_keeps_its_hessian():
    def huber(y, mu):
        return -jnp.where(
            abs(y - mu) < 1.345, (y - mu) ** 2 / 2, 1.345 * abs(y - mu) - 1.345**2 / 2
        )

    y = np.random.default_rng(0).standard_t(3, (40, 30))
    fits = jm.Model(huber, {"mu": 0.0}).fit_many(y)
    inside = (abs(y - fits.params["mu"][:, None]) < 1.345).sum(1)
    assert_allclose(fits.se["mu"], inside**-0.5, rtol=1e-6)


def pairs(correlation):
    """An independence likelihood for two responses."""

    def sampler(key, mu):
        return jax.random.multivariate_normal(key, mu, correlation + (1 - correlation) * np.eye(2))

    return jm.Model(
        lambda y, mu: stats.norm.logpdf(y, mu).sum(), {"mu": np.zeros(2)}, sampler=sampler
    )


@pytest.mark.slow
def test_the_expected_covariance_needs_the_identity():
    data = {"y": np.random.default_rng(0).normal(size=(100, 2))}
    assert_allclose(pairs(0.0).fit(data, covariance="expected").se["mu"], 0.1, rtol=0.02)
    composite, options = pairs(0.6), {"covariance": "expected"}
    with pytest.raises(jm.InputError, match="sandwich"):
        composite.fit(data, **options)
    with pytest.raises(jm.InputError, match="sandwich"):
        jm.sampling_distribution(
            composite, {"mu": np.zeros(2)}, n=50, reps=20, seed=0, fit_options=options
        )
    assert np.isnan(jax.jit(lambda data: composite.fit(data, **options).cov)(data)).all()


@pytest.mark.slow
@pytest.mark.parametrize("declared", [True, False])
def test_the_expected_covariance_on_a_window_that_moves(declared):
    def logpdf(y, mu):
        inside = stats.norm.logpdf(y, mu) - np.log(special.erf(2 / np.sqrt(2)))
        return jnp.where(abs(y - mu) <= 2, inside, -jnp.inf)

    support = (lambda mu: jm.interval(mu - 2, mu + 2)) if declared else jm.real()
    fit = jm.Model(logpdf, {"mu": 0.0}, support=support).fit([-1.0, -0.5, 0.2, 0.4, 1.1])
    with pytest.raises(jm.InputError, match="support moves"):
        fit.with_covariance("expected")


@pytest.mark.slow
def test_the_expected_covariance_of_a_kinked_density():
    def density(z):
        return (scipy_stats.norm.pdf(z) + np.exp(-z) / 2) / 2

    def slope(z):
        return (z * scipy_stats.norm.pdf(z) + np.exp(-z) / 2) / 2

    information = 2 * integrate.quad(lambda z: slope(z) ** 2 / density(z), 0, 50)[0]
    fit = jm.Model(kinked, {"mu": 0.0}, support=jm.real()).fit([-2.0, -0.9, 1.0, 2.1])
    assert_allclose(fit.with_covariance("expected").se["mu"], (4 * information) ** -0.5, rtol=1e-6)


@pytest.mark.slow
def test_a_smooth_density_that_is_written_with_abs():
    def cauchy(size, y, loc, scale):
        return -jnp.log1p((size(y - loc) / scale) ** 2) - jnp.log(scale)

    y = np.random.default_rng(1).standard_cauchy((100, 24))
    folded, plain = (jm.Model(partial(cauchy, size), NORMAL) for size in (abs, jnp.positive))
    errors = [m.fit_many(y[:, :8], on_failure="ignore").se["loc"] for m in (folded, plain)]
    assert_allclose(*errors, rtol=1e-5)
    assert_allclose(*(jm.score_test(m.fit(y[0]), {"loc": 0.3}).statistic for m in (folded, plain)))


def test_a_score_test_among_kinks_takes_the_outer_product():
    y = np.outer([-1, 1], np.random.default_rng(0).exponential(size=150)).ravel()
    normal, laplace = scipy_stats.norm.pdf(y - 0.3), scipy_stats.laplace.pdf(y - 0.3)
    scores = ((y - 0.3) * normal + np.sign(y - 0.3) * laplace) / (normal + laplace)
    test = jm.score_test(jm.Model(kinked, {"mu": 0.0}).fit(y), {"mu": 0.3})
    assert_allclose(test.statistic, scores.sum() ** 2 / (scores @ scores))


def test_a_treated_cluster_that_holds_most_of_the_rows():
    cluster = np.maximum(np.arange(60) - 44, 0)
    se = REGRESSION.fit(regression_data(cluster == 0), cluster=cluster).se["b"]
    assert np.isnan(se).tolist() == [False, False, False, True]


def test_a_cluster_with_no_score_costs_only_its_own_dummy():
    cluster = np.append(3, np.arange(59) % 3)
    data, options = regression_data(cluster == 3), {"groups": cluster, "use_correction": False}
    result = sm.OLS(data["y"], data["X"]).fit(cov_type="cluster", cov_kwds=options)
    expected = np.append(result.bse[:3] * np.sqrt(4 / 3), np.nan)
    assert_allclose(REGRESSION.fit(data, cluster=cluster).se["b"], expected, rtol=1e-6)


def test_an_outlier_leaves_the_other_rows_a_robust_score_test():
    y = np.append(np.random.default_rng(0).normal(1, 1, 3000), 200)
    fit = jm.Model(stats.norm.logpdf, NORMAL).fit(y, fixed={"scale": 1.0}, covariance="sandwich")
    assert_allclose(jm.score_test(fit, {"loc": 0.0}).statistic, y.sum() ** 2 / (y @ y))
