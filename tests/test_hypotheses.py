"""The three tests against closed forms, R and statsmodels, and the cases that they refuse."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy import stats as jstats
from scipy import optimize, stats

import jaxmle as jm
from tests.cases.build import EXPECTED, reference
from tests.cases.common import ARCHAEOPTERYX, BERNOULLI, LINE, LOGIT, NORMAL, SAMPLE, UNIFORM
from tests.cases.inference import (
    CAUCHY,
    CLUMPS,
    COMPONENTS,
    COUNTS,
    MIXTURE,
    SHARES,
    WAVE,
    binary_data,
    cauchy_loglik,
)

TESTS = [jm.lr_test, jm.wald_test, jm.score_test]
HONEY = np.array([10.9, 11.8, 9.1, 12.4, 10.2, 11.5, 9.8, 12.0])
NOISE = stats.norm.ppf((np.arange(40) + 0.5) / 40)
approx = pytest.approx


def excess(spread, **fixed):
    """A fit whose variance is 1 plus whatever the entries that are not fixed add."""
    held = {"mu": 0, "variance": 0, "other": 0, "sd": 0} | fixed
    held = {name: value for name, value in held.items() if value is not None}
    data = {"y": spread * NOISE, "x": np.arange(40) % 2}
    return COMPONENTS.fit(data, fixed=held, on_failure="ignore")


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("null", [{"mu": 10}, lambda mu: mu - 10])
def test_honey_jars(test, null):
    fit = NORMAL.fit(HONEY, fixed={"variance": 2})
    z = (HONEY.mean() - 10) / np.sqrt(2 / len(HONEY))
    both, greater, less = (test(fit, null, alternative=a) for a in ("two-sided", "greater", "less"))
    assert (both.statistic, both.df, both.pvalue) == approx((z**2, 1, 2 * stats.norm.sf(z)))
    assert (greater.pvalue, less.pvalue) == approx((stats.norm.sf(z), stats.norm.cdf(z)))
    assert (greater.statistic, less.statistic, less.signed_root) == approx((z**2, 0, z))
    assert np.sqrt([both.critical(0.05), greater.critical(0.05)]) == approx([1.96, 1.645], abs=2e-4)


def test_honey_jars_ratio():
    test = jm.lr_test(NORMAL.fit(HONEY, fixed={"variance": 2}), {"mu": 10})
    assert test.ratio == approx(np.exp(-len(HONEY) * (HONEY.mean() - 10) ** 2 / 4))


def test_archaeopteryx_r_squared_and_f():
    power = jm.lr_test(LINE.fit(ARCHAEOPTERYX), {"beta": 0}).ratio ** (2 / 5)
    assert 1 - power == approx(0.9883, abs=5e-5)
    assert 3 * (1 / power - 1) == approx(254.1, abs=0.05)


def test_archaeopteryx_simulated_test_is_the_t_test():
    test = jm.lr_test(LINE.fit(ARCHAEOPTERYX), {"beta": 1}, reps=3999, seed=0)
    exact = 2 * stats.t.sf(0.19690011 / 0.07508543, 3)
    assert test.pvalue == approx(exact, abs=3.5 * test.mcse)
    assert test.pvalue == (1 + (test.simulated >= test.statistic).sum()) / 4000
    assert test.critical(0.05) == approx(5 * np.log1p(stats.f.isf(0.05, 1, 3) / 3), rel=0.08)


def test_simulated_test_takes_a_side():
    fit, t = LINE.fit(ARCHAEOPTERYX), 0.19690011 / 0.07508543
    for side, exact in (("greater", stats.t.sf(t, 3)), ("less", stats.t.cdf(t, 3))):
        test = jm.lr_test(fit, {"beta": 1}, alternative=side, reps=3999, seed=1)
        assert test.pvalue == approx(exact, abs=0.011)


@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if "lr_test" in case])
def test_likelihood_ratios_agree_with_r(name):
    *_, fit, expected = reference(name)
    test, expected = jm.lr_test(fit, expected["lr_test"]["null"]), expected["lr_test"]
    assert test.statistic == approx(expected["statistic"], abs=1e-4)
    assert (test.df, test.pvalue) == approx((expected["df"], expected["pvalue"]), rel=1e-4)


def test_a_proportion_has_three_textbook_statistics():
    fit = BERNOULLI.fit(np.arange(20) < 13)
    lr, wald, score = (test(fit, {"p": 0.3}).statistic for test in TESTS)
    assert lr == approx(stats.power_divergence([13, 7], [6, 14], lambda_=0).statistic)
    assert wald == approx(20 * 0.35**2 / (0.65 * 0.35))
    assert score == approx(20 * 0.35**2 / (0.3 * 0.7))


def test_data_that_the_null_forbids():
    test = jm.lr_test(BERNOULLI.fit(np.arange(20) < 1), {"p": 0})
    assert (test.statistic, test.ratio, test.pvalue) == (np.inf, 0, 0)


def test_a_nonlinear_null_with_a_redundant_restriction():
    fit, (mean, square) = NORMAL.fit(SAMPLE), (SAMPLE.mean(), (SAMPLE**2).mean())
    mu = (np.sqrt(mean**2 + 4 * square) - mean) / 2  # the fit of Normal(mu, mu²)
    expected = 2 * (fit.loglik - stats.norm.logpdf(SAMPLE, mu, mu).sum())

    def null(mu, variance):
        return [mu / jnp.sqrt(variance) - 1, 3 - 3 * mu / jnp.sqrt(variance)]

    lr, wald, score = (test(fit, null) for test in TESTS)
    assert (lr.statistic, lr.df) == approx((expected, 1))
    assert lr.null_fit.params == approx({"mu": mu, "variance": mu**2})
    assert lr.null_fit.se["mu"] == approx(
        mu / np.sqrt(25 * (3 * square / mu**2 - 2 * mean / mu - 1))
    )
    ratio = mean / SAMPLE.std()
    assert wald.statistic == approx(25 * (ratio - 1) ** 2 / (1 + ratio**2 / 2))
    z = SAMPLE / mu - 1
    assert score.statistic == approx(25 * (z.mean() ** 2 + ((z**2).mean() - 1) ** 2 / 2))
    assert [np.sign(test.signed_root) for test in (lr, wald, score)] == [1, 1, 1]


def test_a_function_is_read_afresh_at_each_call():
    fit, roots = NORMAL.fit(HONEY, fixed={"variance": 2}), []

    def null(mu):
        return mu - target

    for target in (9, 10):  # noqa: B007
        roots.append(jm.wald_test(fit, null).signed_root)
    assert roots[0] - roots[1] == approx(2)


def test_a_nested_fit():
    full, null = LINE.fit(ARCHAEOPTERYX), LINE.fit(ARCHAEOPTERYX, fixed={"beta": 0})
    other = NORMAL.fit(ARCHAEOPTERYX["humerus"])
    expected = -5 * np.log(1 - np.corrcoef(*ARCHAEOPTERYX.values())[0, 1] ** 2)
    assert jm.lr_test(full, null).statistic == approx(expected)
    assert jm.lr_test(full, other, df=1).pvalue == approx(stats.chi2.sf(expected, 1))
    with pytest.raises(jm.InputError, match="df is 2"):
        jm.lr_test(full, other, df=2)
    with pytest.raises(jm.InputError, match=r"reps=.*df=1"):
        jm.lr_test(full, other)
    with pytest.raises(jm.InputError, match="not nested"):
        jm.lr_test(null, full)
    with pytest.raises(jm.InputError, match="same data"):
        jm.lr_test(full, NORMAL.fit(ARCHAEOPTERYX["femur"]), df=1)


def test_df_switches_to_f_and_t():
    fit = LINE.fit(ARCHAEOPTERYX).with_covariance("observed", df=3)
    ols = sm.OLS(ARCHAEOPTERYX["humerus"], sm.add_constant(ARCHAEOPTERYX["femur"])).fit()
    f = ols.f_test("const = 0, x1 = 1").fvalue * 5 / 3  # with the variance's divisor n
    test = jm.wald_test(fit, {"alpha": 0, "beta": 1})
    assert (test.statistic, test.pvalue) == approx((f, stats.f.sf(f, 2, 3)))
    assert test.critical(0.01) == approx(stats.f.isf(0.01, 2, 3))
    one = jm.wald_test(fit, {"beta": 1}, alternative="greater")
    assert one.pvalue == approx(stats.t.sf(0.19690011 / 0.05816093, 3))


@pytest.mark.parametrize("kind", ["sandwich", "cluster", "weights"])
def test_robust_wald_and_score(kind):
    data = binary_data()
    x, y, group = data["x"], data["y"], np.arange(len(data["y"])) % 12
    w = 1 + group / 4 if kind == "weights" else np.ones(len(y))
    options = {"sandwich": {"covariance": kind}, "cluster": {"cluster": group}}
    fit = LOGIT.fit(data, **options.get(kind, {"prob_weights": w}))
    parts = w * (y - np.average(y, weights=w)) * (x - np.average(x, weights=w))
    variance = (
        (np.bincount(group, parts) ** 2).sum() * 12 / 11 if kind == "cluster" else parts @ parts
    )
    assert jm.score_test(fit, {"b": 0}).statistic == approx(parts.sum() ** 2 / variance)
    assert jm.wald_test(fit, {"b": 0}).signed_root == approx(fit.params["b"] / fit.se["b"])
    if kind == "weights":
        with pytest.raises(jm.InputError, match="prob_weights"):
            jm.lr_test(fit, {"b": 0})
    else:
        assert "assumes the model" in " ".join(jm.lr_test(fit, {"b": 0}).notes)


@pytest.mark.parametrize("test", [jm.wald_test, jm.score_test])
def test_too_few_clusters_are_refused(test):
    fit = NORMAL.fit(HONEY, cluster=np.arange(8) % 2)
    with pytest.raises(jm.InputError, match="clusters"):
        test(fit, {"mu": 10, "variance": 2})


def test_infinite_df_is_the_normal():
    fit = NORMAL.fit(HONEY, fixed={"variance": 2}).with_covariance("observed", df=np.inf)
    z = (HONEY.mean() - 10) / np.sqrt(2 / len(HONEY))
    assert jm.wald_test(fit, {"mu": 10}).pvalue == approx(2 * stats.norm.sf(z))


def test_a_simplex_counts_its_free_dimensions():
    fit, null = SHARES.fit(np.arange(3), freq_weights=COUNTS), np.array([0.5, 0.3, 0.2])
    lr, wald, score = (test(fit, {"shares": null}) for test in TESTS)
    for test, power in ((lr, 0), (wald, -2), (score, 1)):
        expected = stats.power_divergence(COUNTS, COUNTS.sum() * null, lambda_=power)
        assert (test.statistic, test.df, test.pvalue) == approx((expected[0], 2, expected[1]))
    equal = jm.lr_test(fit, lambda shares: shares[0] - shares[1])
    assert equal.statistic == approx(stats.power_divergence(COUNTS[:2], lambda_=0).statistic)
    with pytest.raises(jm.InputError, match="restricts nothing"):
        jm.lr_test(fit, lambda shares: shares.sum() - 1)


@pytest.mark.slow
def test_a_covariance_counts_each_pair_once():
    fit = reference("bivariate_normal_galton")[2]
    matrix, null = fit.params["cov"], {"cov[0,1]": 0, "cov[1,0]": 0}
    square = matrix[0, 1] ** 2 / np.diag(matrix).prod()
    test = jm.lr_test(fit, null)
    assert (test.statistic, test.df) == approx((-fit.nobs * np.log1p(-square), 1))
    expected = fit.nobs * square / (1 + square)
    assert jm.wald_test(fit, lambda cov: cov - jnp.diag(jnp.diag(cov))).statistic == approx(
        expected
    )


@pytest.mark.parametrize("null", [{"variance": 0}, lambda variance: variance])
def test_one_edge_takes_the_mixture(null):
    square = (NOISE**2).mean() * 1.2**2
    expected = {
        jm.lr_test: 40 * (square - 1 - np.log(square)),
        jm.wald_test: 20 * (1 - 1 / square) ** 2,
        jm.score_test: 20 * (square - 1) ** 2,
    }
    for test, statistic in expected.items():
        result = test(excess(1.2, variance=None), null)
        assert (result.statistic, result.pvalue) == approx(
            (statistic, stats.chi2.sf(statistic, 1) / 2), rel=1e-6
        )
        assert result.critical(0.05) == approx(stats.chi2.isf(0.1, 1))
        on_it = test(excess(0.8, variance=None), null)
        assert (on_it.statistic, on_it.pvalue) == (0, 1)


def test_an_edge_with_another_restriction():
    test = jm.lr_test(excess(1.2, mu=None, variance=None), {"mu": 0.3, "variance": 0})

    def tail(x):
        return (stats.chi2.sf(x, 1) + stats.chi2.sf(x, 2)) / 2

    assert (test.pvalue, tail(test.critical(0.05))) == approx((tail(test.statistic), 0.05))


def test_an_edge_where_the_information_vanishes():
    by_sd, by_variance = excess(1.2, sd=None), excess(1.2, variance=None)
    for test in (jm.lr_test, jm.score_test):
        expected = test(by_variance, {"variance": 0}).pvalue
        assert test(by_sd, {"sd": 0}).pvalue == approx(expected, rel=1e-5)
    with pytest.raises(jm.InputError, match="information vanishes"):
        jm.wald_test(by_sd, {"sd": 0})


@pytest.mark.slow
def test_an_edge_where_the_formula_fails():
    """Poisson against negative binomial, whose score test is Dean and Lawless's."""

    def negbin(y, mean, alpha):
        return jstats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * mean))

    params = {"mean": jm.positive(), "alpha": jm.positive()}
    y = np.random.RandomState(0).negative_binomial(5, 0.6, 100)
    fit = jm.Model(negbin, params, support=jm.integers()).fit(y)
    ratio = 2 * (fit.loglik - stats.poisson.logpmf(y, y.mean()).sum())
    score = ((y - y.mean()) ** 2 - y).sum() ** 2 / (200 * y.mean() ** 2)
    assert jm.lr_test(fit, {"alpha": 0}).statistic == approx(ratio, abs=1e-5)
    assert jm.score_test(fit, {"alpha": 0}).statistic == approx(score, rel=1e-3)


def test_only_wald_can_test_an_interior_point_where_the_formula_fails():
    fit = jm.Model(lambda y, a: jstats.norm.logpdf(y, jnp.expm1(a) / a), {"a": 1}).fit(SAMPLE)
    assert jm.wald_test(fit, {"a": 0}).signed_root == approx(fit.params["a"] / fit.se["a"])
    with pytest.raises(jm.InputError, match=r"jnp\.where"):
        jm.lr_test(fit, {"a": 0})


@pytest.mark.parametrize("test", TESTS)
def test_no_asymptotic_null_is_refused(test):
    x = np.linspace(0, 6, 40)
    wave = WAVE.fit({"x": x, "y": np.sin(x + 0.3) + NOISE[np.arange(40) * 7 % 40]})
    cases = [
        (excess(1.3, variance=None, other=None), {"variance": 0, "other": 0}),
        (wave, {"height": 0}),
        (wave, lambda height: jnp.sinh(height)),
        (MIXTURE.fit(NOISE + 3 * (np.arange(40) % 4 == 0)), {"share": 0}),
        (UNIFORM.fit(SAMPLE / 2, on_failure="ignore"), {"top": 9}),
    ]
    for fit, null in cases:
        with pytest.raises(jm.InputError, match="reps="):
            test(fit, null)


@pytest.mark.slow
def test_the_uniform_statistic_is_chi_square_on_two_df():
    y = np.linspace(0.1, 4.4, 12)
    test = jm.lr_test(UNIFORM.fit(y, on_failure="ignore"), {"top": 5}, reps=199, seed=0)
    assert test.statistic == approx(24 * np.log(5 / 4.4), rel=1e-6)
    assert test.pvalue == approx(stats.chi2.sf(test.statistic, 2), abs=3.5 * test.mcse)


def test_a_null_fit_that_beats_the_full_fit():
    fit = CAUCHY.fit(CLUMPS, init={"loc": 10})
    best = optimize.minimize_scalar(lambda x: -cauchy_loglik(x), bounds=(-1, 1))
    with pytest.warns(jm.FitWarning, match="local maximum"):
        test = jm.lr_test(fit, {"loc": 0.5})
    assert test.statistic == approx(2 * (-best.fun - cauchy_loglik(0.5)))
    assert test.fit.params["loc"] == approx(best.x, abs=1e-4)


def test_a_corrected_fit_has_only_the_wald_test():
    fit = BERNOULLI.fit(np.arange(20) < 13, bias="firth")
    assert jm.wald_test(fit, {"p": 0.3}).signed_root == approx(
        (fit.params["p"] - 0.3) / fit.se["p"]
    )
    for test in (jm.lr_test, jm.score_test):
        with pytest.raises(jm.InputError, match="bias="):
            test(fit, {"p": 0.3})


@pytest.mark.parametrize(
    ("null", "options", "words"),
    [
        ({"Beta": 0}, {}, "letter case"),
        ({}, {}, "restricts nothing"),
        ({"sigma": -1}, {}, "between 0"),
        ({"alpha": 0, "beta": 1}, {"alternative": "less"}, "one restriction"),
        ({"beta": 1}, {"alternative": "larger"}, "alternative"),
        ({"sigma": 0}, {"alternative": "less"}, "outside the domain"),
        ({"beta": 1}, {"reps": 99}, "seed="),
        ({"beta": 1}, {"df": 2}, "df is 2"),
        ("beta = 1", {}, "null must map"),
        (lambda gamma: gamma, {}, "gamma"),
        (lambda beta: beta == 1, {}, "a - b"),
        (lambda beta: np.log(beta), {}, "jax.numpy"),
        (lambda beta: [beta, beta - 1], {}, "contradict"),
    ],
)
def test_bad_input(null, options, words):
    with pytest.raises(jm.InputError, match=words):
        jm.lr_test(LINE.fit(ARCHAEOPTERYX), null, **options)


@pytest.mark.parametrize("test", [jm.lr_test, jm.wald_test])
def test_a_sum_of_squares_is_refused(test):
    with pytest.raises(jm.InputError, match=r"slope|No parameters"):
        test(NORMAL.fit(SAMPLE), lambda mu, variance: (mu - 3) ** 2 + (variance - 3) ** 2)


@pytest.mark.parametrize("test", TESTS)
def test_a_function_that_holds_only_on_an_edge_is_refused(test):
    with pytest.raises(jm.InputError, match="only on the edge"):
        test(excess(1.3, variance=None), lambda variance: variance / (1 + variance))


def test_the_null_fit_of_a_function_takes_no_further_restriction():
    fit = NORMAL.fit(SAMPLE)
    null_fit = jm.lr_test(fit, lambda mu, variance: mu - variance).null_fit
    for use in (
        *(lambda test=test: test(null_fit, {"mu": 2}) for test in TESTS),
        lambda: null_fit.profile("mu"),
        lambda: jm.lr_test(fit, null_fit),
    ):
        with pytest.raises(jm.InputError, match="null fit of a function"):
            use()


def test_a_result_pickles():
    test = jm.lr_test(
        jm.Model(jstats.expon.logpdf, {"scale": jm.positive()}).fit(SAMPLE), {"scale": 2}
    )
    assert repr(pickle.loads(pickle.dumps(test))) == repr(test)
