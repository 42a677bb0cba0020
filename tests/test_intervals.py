"""Wald and profile limits, derived quantities and regions, against closed forms and R."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from scipy import optimize, special, stats

import jaxmle as jm
from jaxmle._inference.quick_limits import CALLS_BEFORE_COMPILING
from tests.cases.build import EXPECTED, reference
from tests.cases.common import ARCHAEOPTERYX, BERNOULLI, LINE, LOGIT, NORMAL, SAMPLE, UNIFORM
from tests.cases.inference import CAUCHY, COMPONENTS, COUNTS, SHARES, cauchy_loglik

CUTOFF, Z, N = stats.chi2.isf(0.05, 1), stats.norm.isf(0.025), len(SAMPLE)
SIDES = np.array([-1, 1])
approx = pytest.approx


def crossings(statistic, low, middle, high, cutoff=CUTOFF):
    ends = ((low, middle), (middle, high))
    return np.array([optimize.brentq(lambda x: statistic(x) - cutoff, *end) for end in ends])


def mean_limits(y, cutoff=CUTOFF):
    return y.mean() + SIDES * y.std() * np.sqrt(np.expm1(cutoff / len(y)))


def variance_limits(y):
    return y.var() * crossings(lambda r: len(y) * (np.log(r) + 1 / r - 1), 1e-3, 1, 1e3)


def proportion_limits(k, n):
    def statistic(p):
        return 2 * (stats.binom.logpmf(k, n, k / n) - stats.binom.logpmf(k, n, p))

    return crossings(statistic, 1e-12, k / n, 1 - 1e-12)


def test_wald_limits_are_symmetric_on_the_scale_that_opens_the_domain():
    fit = NORMAL.fit(SAMPLE)
    limits = fit.confint()
    assert limits["mu"] == approx(SAMPLE.mean() + SIDES * Z * SAMPLE.std() / np.sqrt(N))
    assert limits["variance"] == approx(SAMPLE.var() * np.exp(SIDES * Z * np.sqrt(2 / N)))
    logit = special.logit(0.05) + SIDES * Z / np.sqrt(20 * 0.05 * 0.95)
    assert BERNOULLI.fit(np.arange(20) < 1).confint()["p"] == approx(special.expit(logit))
    with_t = fit.with_covariance("observed", df=7).confint(level=0.9)["mu"]
    assert with_t == approx(stats.t.interval(0.9, 7, fit.params["mu"], fit.se["mu"]))


def test_a_fixed_entry_is_its_own_interval_and_one_on_an_edge_has_no_wald_limits():
    fit = NORMAL.fit(SAMPLE, fixed={"variance": 2})
    for method in ("wald", "profile"):
        limits = fit.confint(method=method)
        assert limits["variance"].tolist() == [2, 2]
        assert limits["mu"] == approx(SAMPLE.mean() + SIDES * Z * np.sqrt(2 / N))
    assert np.isnan(BERNOULLI.fit(np.zeros(9), on_failure="ignore").confint()["p"]).all()


@pytest.mark.slow
def test_wald_limits_and_derive_work_under_transforms_and_on_batches():
    samples = SAMPLE * np.array([[1.0], [2.0]])

    def analyse(y):
        fit = NORMAL.fit(y)
        return fit, fit.confint()["mu"], fit.derive(lambda variance: jnp.sqrt(variance)).se

    fits, limits, se = jax.vmap(analyse)(samples)
    assert limits[1] == approx(2 * NORMAL.fit(SAMPLE).confint()["mu"])
    assert se == approx(samples.std(1) / np.sqrt(2 * N))
    assert fits.confint()["mu"] == approx(np.asarray(limits))
    assert fits.derive(lambda variance: jnp.sqrt(variance)).se == approx(np.asarray(se))
    with pytest.raises(jm.InputError, match="batch"):
        fits.confint(method="profile")


def test_the_delta_method_for_an_array():
    fit = LINE.fit(ARCHAEOPTERYX).with_covariance("sandwich", df=3)
    design = np.array([[1, 40, 0], [1, 70, 0]])
    derived = fit.derive(lambda alpha, beta: alpha + beta * design[:, 1])
    assert derived.cov == approx(design @ fit.cov @ design.T)
    reach = stats.t.isf(0.025, 3) * np.sqrt(np.diag(derived.cov))
    assert derived.confint() == approx(derived.value[:, None] + reach[:, None] * SIDES)
    assert list(derived.to_frame().index) == ["g[0]", "g[1]"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if "profile95" in case])
def test_profiles_agree_with_r(name):
    *_, fit, expected = reference(name)
    for label, limits in expected["profile95"].items():
        assert fit.profile(label).confint() == approx(limits, abs=1e-5 * np.ptp(limits))


def test_profiles_do_not_depend_on_the_parameterisation():
    by_variance = NORMAL.fit(SAMPLE)
    by_sd = LINE.fit({"humerus": SAMPLE, "femur": SAMPLE}, fixed={"beta": 0})
    expected = approx(variance_limits(SAMPLE), rel=1e-6)
    assert by_variance.confint(method="profile")["variance"] == expected
    assert by_sd.confint(method="profile")["sigma"] ** 2 == expected
    assert by_sd.derive(lambda sigma: sigma**2).confint(method="profile") == expected
    assert 1 / by_sd.derive(lambda sigma: sigma**-2).confint(method="profile")[::-1] == expected
    assert by_sd.derive(lambda sigma: sigma**2).se == approx(by_variance.se["variance"])


def test_the_profile_of_a_function_is_fiellers_interval():
    """Where the line crosses a height. With a weak slope the interval has no end."""
    x = np.array(ARCHAEOPTERYX["femur"], float)

    def statistic(y, at):
        through = np.linalg.lstsq((x - at)[:, None], y - 70)[1][0]
        return 5 * np.log(through / np.polyfit(x, y, 1, full=True)[1][0])

    def profile(y):
        fit = LINE.fit({"femur": x, "humerus": y})
        return fit.derive(lambda alpha, beta: (70 - alpha) / beta).profile()

    y = np.array(ARCHAEOPTERYX["humerus"], float)
    assert profile(y).confint() == approx(crossings(lambda at: statistic(y, at), 40, 61.5, 90))
    y = np.array([61.0, 66, 58, 65, 64])
    weak = profile(y)
    assert weak.verdicts() == ("found", "unbounded")
    assert (statistic(y, weak.confint()[0]), weak.confint()[1]) == approx((CUTOFF, np.inf))


def test_the_curve():
    profile = NORMAL.fit(SAMPLE).profile("mu")
    square = ((SAMPLE - profile.values[:, None]) ** 2).mean(1)
    assert profile.loglik == approx(-N / 2 * (np.log(2 * np.pi * square) + 1))
    assert profile.signed_root[[0, -1]] == approx([-3, 3])
    assert profile.confint(level=0.5) == approx(mean_limits(SAMPLE, stats.chi2.isf(0.5, 1)))


@pytest.mark.slow
def test_entries_of_a_simplex_and_of_a_covariance():
    limits = SHARES.fit(np.arange(3), freq_weights=COUNTS).confint(method="profile")["shares"]
    assert limits == approx(np.array([proportion_limits(k, 50) for k in COUNTS]))
    fit = reference("bivariate_normal_galton")[2]
    limits, n = fit.confint(method="profile")["cov"], fit.nobs
    ratios = crossings(lambda r: n * (np.log(r) + 1 / r - 1), 0.1, 1, 10)
    assert limits[1, 1] == approx(fit.params["cov"][1, 1] * ratios)
    assert limits[0, 1].tolist() == limits[1, 0].tolist()
    tests = [jm.lr_test(fit, {"cov[0,1]": limit}).statistic for limit in limits[0, 1]]
    assert tests == approx([CUTOFF] * 2)


def test_an_estimate_on_the_edge():
    fit = BERNOULLI.fit(np.zeros(20), on_failure="ignore")
    profile, high = fit.profile("p"), -np.expm1(-CUTOFF / 40)
    assert (profile.confint().tolist(), profile.verdicts()) == (
        approx([0, high]),
        ("edge", "found"),
    )
    assert profile.loglik == approx(20 * np.log1p(-profile.values), abs=1e-7)
    odds = fit.derive(lambda p: p / (1 - p))
    assert np.isnan(odds.se)
    assert odds.confint(method="profile") == approx([0, high / (1 - high)])


@pytest.mark.slow
def test_a_limit_on_the_edge_and_a_nuisance_that_leaves_its_edge():
    y, held = stats.norm.ppf((np.arange(10) + 0.5) / 10), {"other": 0, "sd": 0}
    near = COMPONENTS.fit({"y": 1.2 * y, "x": y}, fixed=held).profile("variance")
    assert near.verdicts() == ("edge", "found")
    assert near.confint() == approx([0, variance_limits(1.2 * y)[1] - 1])

    def loglik(mu):
        return stats.norm.logpdf(y, mu, np.sqrt(max(1, ((y - mu) ** 2).mean()))).sum()

    on_it = COMPONENTS.fit({"y": y, "x": y}, fixed=held, on_failure="ignore")
    assert on_it.status == jm.Status.BOUNDARY
    expected = crossings(lambda mu: 2 * (loglik(0) - loglik(mu)), -5, 0, 5)
    assert on_it.profile("mu").confint() == approx(expected)
    # The sum is lowest with the variance left on its edge.
    total = on_it.derive(lambda mu, variance: mu + variance)
    assert total.confint(method="profile")[0] == approx(-Z / np.sqrt(10))


def test_separated_data_have_a_one_sided_interval():
    x = np.array([-3.0, -2, -1, 1, 2, 3])
    fit = LOGIT.fit({"x": x, "y": x > 0}, on_failure="ignore")
    low = optimize.brentq(lambda b: -2 * special.log_expit(b * abs(x)).sum() - CUTOFF, 0, 9)
    profile = fit.profile("b")
    assert profile.verdicts() == ("found", "unbounded")
    assert profile.confint() == approx([low, np.inf])


def test_a_nonregular_profile_ends_where_the_support_does():
    y = np.linspace(0.1, 4.4, 12)
    with pytest.warns(jm.FitWarning, match="NONREGULAR"):
        profile = UNIFORM.fit(y, on_failure="ignore").profile("top")
    assert profile.verdicts() == ("edge", "found")
    assert profile.confint() == approx([4.4, 4.4 * np.exp(CUTOFF / 24)])


def test_a_better_maximum_on_the_way_is_reported_and_used():
    y = np.array([-0.2, 0.1, 0.4, 3.6, 3.6, 3.7])
    best = optimize.minimize_scalar(lambda x: -cauchy_loglik(x, y), bounds=(2.5, 5))
    fit = CAUCHY.fit(y)
    assert fit.loglik < -best.fun - 0.05
    with pytest.warns(jm.FitWarning, match="local maximum"):
        profile = fit.profile("loc")
    assert (profile.estimate, profile.maximum) == approx((best.x, -best.fun), abs=1e-4)
    falls = [2 * (-best.fun - cauchy_loglik(limit, y)) for limit in profile.confint()]
    assert falls == approx([CUTOFF] * 2)


def test_the_region_of_a_normal_sample():
    region = NORMAL.fit(SAMPLE).region("mu", "variance", level=0.9, points=12)
    heights = [stats.norm.logpdf(SAMPLE, mu, np.sqrt(v)).sum() for mu, v in region.boundary]
    top = stats.norm.logpdf(SAMPLE, SAMPLE.mean(), SAMPLE.std()).sum()
    assert 2 * (top - np.array(heights)) == approx(stats.chi2.isf(0.1, 2))
    moves = region.boundary - region.estimate
    assert (np.diff(np.unwrap(np.arctan2(moves[:, 1], moves[:, 0]))) > 0).all()
    assert region.contains(*(region.estimate + 0.99 * moves[1]))
    assert not region.contains(*(region.estimate + 1.01 * moves[1]))


def test_the_region_of_a_line_is_the_f_ellipse():
    x, y = map(np.array, ARCHAEOPTERYX.values())
    alpha, beta = LINE.fit(ARCHAEOPTERYX).region("alpha", "beta", points=8).boundary.T
    squares = ((y - alpha[:, None] - beta[:, None] * x) ** 2).mean(1)
    assert 5 * np.log(squares / 2.35706085) == approx(stats.chi2.isf(0.05, 2))


def test_a_profile_says_what_it_assumes_or_refuses():
    with pytest.warns(jm.FitWarning, match="assumes the model"):
        NORMAL.fit(SAMPLE, covariance="sandwich").confint(method="profile")
    fit = NORMAL.fit(SAMPLE)
    refusals = {
        "prob_weights": lambda: NORMAL.fit(SAMPLE, prob_weights=SAMPLE).profile("mu"),
        "bias=": lambda: BERNOULLI.fit(np.arange(20) < 13, bias="firth").profile("p"),
        "STALLED": lambda: NORMAL.fit(SAMPLE, max_steps=1, on_failure="ignore").profile("mu"),
        "between 0 and 1": lambda: fit.confint(level=95),
        "method": lambda: fit.confint(method="minos"),
        "bootstrap": lambda: fit.confint(reps=99),
        "'variance'": lambda: fit.profile("sigma"),
        "vary apart": lambda: fit.region("mu", "mu"),
        "one result": lambda: fit.derive(lambda mu: [mu, mu]).profile(),
    }
    for words, call in refusals.items():
        with pytest.raises(jm.InputError, match=words):
            call()


def test_an_analysis_compiles_once_and_a_long_loop_gives_the_same_limits():
    compiled = []

    def listen(event, *_, **__):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    model = jm.Model(jstats.norm.logpdf, {"loc": 0, "scale": jm.positive()})
    fit = model.fit(SAMPLE)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        jm.lr_test(fit, {"loc": 2})
        jm.wald_test(fit, {"scale": 2})
        first = fit.confint(method="profile")
        assert fit.profile("scale").values.size
        assert not compiled
        for factor in range(2, 6):
            model.fit(factor * SAMPLE).confint(method="profile")
        for _ in range(CALLS_BEFORE_COMPILING):
            last = fit.confint(method="profile")
        assert len(compiled) == 1
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert first["loc"] == approx(mean_limits(SAMPLE), rel=1e-6)
    assert np.array([*last.values()]) == approx(np.array([*first.values()]), rel=1e-12)


def test_derived_results_take_labels():
    fit = NORMAL.fit(SAMPLE)
    both = fit.derive(lambda mu, variance: [mu, variance**0.5], labels=["mean", "sd"])
    assert list(both.to_frame().index) == ["mean", "sd"]
    assert fit.derive(lambda variance: variance**0.5, labels="sd").profile().label == "sd"
    with pytest.raises(jm.InputError, match="labels"):
        fit.derive(lambda mu: mu, labels=["a", "b"])


def test_results_pickle_even_with_a_lambda():
    fit = NORMAL.fit(SAMPLE)
    derived = fit.derive(lambda variance: 1 / variance)
    results = [derived, fit.profile("mu"), fit.region("mu", "variance", points=4)]
    for result in (*results, fit.derive(lambda mu: 2 * mu).profile()):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    with pytest.raises(jm.InputError, match="pickle"):
        pickle.loads(pickle.dumps(derived)).confint(method="profile")


def test_bootstrap_limits_are_those_of_the_bootstrap():
    fit = NORMAL.fit(SAMPLE)
    limits = fit.confint(method="bootstrap", level=0.8, reps=200, seed=3)
    assert limits["mu"] == approx(fit.bootstrap(reps=200, seed=3).confint(level=0.8)["mu"])
