"""Draws, sampling distributions and power, against closed forms and the textbook's figures."""

import _thread
import gc
import pickle
import signal
import threading

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxmle as jm
from tests.cases.common import GAMMA, LINE, LOGIT, UNIFORM
from tests.cases.simulated import (
    AR1,
    DOSES,
    EXTRA_VARIANCE,
    NORMAL,
    SKEWED,
    STANDARD,
    assert_rate,
    normal_logpdf,
)


def normal_study(**options):
    return jm.sampling_distribution(NORMAL, STANDARD, **{"n": 20, "seed": 0} | options)


def test_the_gamma_study_and_the_method_of_moments():
    def moments(y):
        return {"shape": y.mean() ** 2 / y.var(), "rate": y.mean() / y.var()}

    options = {"n": 100, "reps": 40_000, "seed": 0, "estimators": {"moments": moments}}
    study = jm.sampling_distribution(GAMMA, SKEWED, **options)
    table = study.to_frame()
    assert study.counts == {jm.Status.CONVERGED: 40_000}
    assert_allclose(table.loc["MLE", "mean"], [0.2345, 5.70], rtol=0.005)
    assert_allclose(table.loc["MLE", "sd"] ** 2, [6.84e-4, 1.97], rtol=0.04)
    assert_allclose(table.loc["moments", "sd"], [0.067, 2.15], rtol=0.03)
    bound = [[6.33704832e-4, 1.47405254e-2], [1.47405254e-2, 1.58733396]]
    assert_allclose(study.cramer_rao, bound, rtol=1e-7)
    assert "moments" in study.summary()


def test_a_study_fits_the_samples_that_simulate_draws():
    study, y = normal_study(reps=20_000), NORMAL.simulate(STANDARD, n=20, reps=20_000, seed=0)
    assert_allclose(study.estimates["var"], y.var(1), rtol=1e-9)
    assert stats.pearsonr(y[1:].ravel(), y[:-1].ravel()).pvalue > 0.001
    assert_allclose(study.se["mu"], np.sqrt(y.var(1) / 20), rtol=1e-6)
    assert_array_equal(NORMAL.simulate(STANDARD, n=20, seed=jax.random.key(0)), y[0])
    assert abs(study.bias["var"] + 1 / 20) < 4 * np.sqrt(2 * 19 / 400 / 20_000)
    exact = 2 * stats.t.cdf(stats.norm.ppf(0.975) * np.sqrt(19 / 20), 19) - 1
    assert_rate(study.coverage["mu"], exact, 20_000)


def test_large_samples_are_normal_at_the_bound():
    study = normal_study(n=2000, reps=2000)
    for name, variance in {"mu": 1.0, "var": 2.0}.items():
        scaled = np.sqrt(2000 / variance) * (study.estimates[name] - STANDARD[name])
        assert stats.kstest(scaled, "norm").pvalue > 0.001
        assert_rate(study.coverage[name], 0.95, 2000)


@pytest.mark.slow
def test_the_uniform_maximum():
    options = {"n": 10, "reps": 2000, "seed": 0}
    study = jm.sampling_distribution(UNIFORM, {"top": 2.0}, **options)
    top = study.estimates["top"]
    assert study.counts == {jm.Status.NONREGULAR: 2000}
    assert_allclose(top, UNIFORM.simulate({"top": 2.0}, **options).max(1), rtol=1e-14)
    assert stats.kstest((top / 2) ** 10, "uniform").pvalue > 0.001
    assert abs(study.bias["top"] + 2 / 11) < 4 * top.std() / np.sqrt(2000)
    assert np.isnan(study.coverage["top"])
    assert "no interval" in study.summary()
    test = jm.power(UNIFORM, {"top": 2.0}, {"top": 2.0}, **options)
    assert stats.kstest(test.statistics, stats.chi2(2).cdf).pvalue > 0.001
    assert np.isnan(test.rate)


def test_a_study_can_be_split():
    whole, *parts = (normal_study(reps=r) for r in (1000, range(700), range(700, 1000)))
    for field in ("estimates", "se"):
        joined = jax.tree.map(lambda *x: np.concatenate(x), *(getattr(p, field) for p in parts))
        chex.assert_trees_all_equal(joined, getattr(whole, field))
    assert_allclose(normal_study(reps=range(5, 900, 7)).se["mu"], whole.se["mu"][5:900:7], 1e-12)
    assert not np.isin(normal_study(reps=1000, seed=1).se["mu"], whole.se["mu"]).any()


def test_another_study_compiles_nothing():
    normal_study(reps=10)
    compiled = []

    def listen(event, seconds, **_):
        compiled.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        jm.sampling_distribution(NORMAL, {"mu": 50.0, "var": 3.0}, n=20, reps=1500, seed=7)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not compiled


def test_separated_samples_are_counted():
    options = {"data": DOSES, "reps": 300, "seed": 0}
    study = jm.sampling_distribution(LOGIT, {"a": 0.0, "b": 1.0}, **options)
    y = LOGIT.simulate({"a": 0.0, "b": 1.0}, **options)
    separated = np.count_nonzero(np.diff(y), axis=1) <= 1
    assert_array_equal(study.status, np.where(separated, jm.Status.DIVERGED, jm.Status.CONVERGED))
    assert_allclose(study.bias["b"], study.estimates["b"][~separated].mean() - 1)
    assert f"{separated.sum()} of 300 replicates have no estimate" in study.summary()


@pytest.mark.slow
def test_maxima_on_an_edge():
    options, null = {"n": 200, "reps": 1000, "seed": 0}, {"mu": 0.0, "extra": 0.0}
    study = jm.sampling_distribution(EXTRA_VARIANCE, null, **options)
    variance = EXTRA_VARIANCE.simulate(null, **options).var(1)
    clear = abs(variance - 1) > 1e-3  # of the edge, by a hundredth of a standard error
    assert_array_equal(study.status[clear] == jm.Status.BOUNDARY, variance[clear] < 1)
    assert_allclose(study.estimates["extra"][clear], np.maximum(variance - 1, 0)[clear], rtol=1e-5)
    assert_allclose(study.se["mu"], np.sqrt(np.maximum(variance, 1) / 200), rtol=1e-3)
    test = jm.power(EXTRA_VARIANCE, null, {"extra": 0.0}, **options)
    ratio = np.maximum(variance, 1)
    assert_allclose(test.statistics, 200 * (ratio - 1 - np.log(ratio)), atol=1e-4)
    assert_allclose(test.critical, stats.chi2.isf(0.1, 1))


@pytest.mark.slow
@pytest.mark.parametrize("test", ["lr", "wald", "score"])
def test_the_power_of_the_honey_jar_test(test):
    options = {"n": 20, "reps": 4000, "seed": 0, "test": test, "fit_options": {"fixed": {"var": 2}}}
    truth, shift = {"mu": 10.6, "var": 2.0}, 0.6 / np.sqrt(2 / 20)
    both = jm.power(NORMAL, truth, {"mu": 10.0}, **options)
    means = NORMAL.simulate(truth, n=20, reps=4000, seed=0).mean(1)
    assert_allclose(both.statistics, 20 * (means - 10) ** 2 / 2, rtol=1e-6, atol=1e-9)
    assert_rate(both.rate, stats.norm.cdf([shift - 1.96, -shift - 1.96]).sum(), 4000)
    one = jm.power(NORMAL, truth, {"mu": 10.0}, alternative="greater", **options)
    assert_rate(one.rate, stats.norm.cdf(shift - 1.645), 4000)


@pytest.mark.slow
def test_fresh_covariates():
    def design(key, n):
        return {"x": jax.random.normal(key, (n,))}

    options = {"n": 8, "data": design, "reps": 20, "seed": 0}
    drawn = LOGIT.simulate({"a": 0.0, "b": 0.2}, **options)
    assert len(np.unique(drawn["x"])) == 160
    study = jm.sampling_distribution(LOGIT, {"a": 0.0, "b": 0.2}, **options)
    regular, fits = study.status == 0, LOGIT.fit_many(drawn, batched=["x"], on_failure="ignore")
    assert_allclose(study.estimates["b"][regular], fits.params["b"][regular], rtol=1e-6)


def test_another_model_with_a_sandwich():
    options = {"n": 20, "reps": 50, "seed": 0}
    study = jm.sampling_distribution(
        GAMMA,
        {"shape": 2.0, "rate": 4.0},
        fit_model=NORMAL,
        truth={"mu": 0.5},
        fit_options={"covariance": "sandwich"},
        **options,
    )
    y = GAMMA.simulate({"shape": 2.0, "rate": 4.0}, **options)
    assert list(study.bias) == list(study.coverage) == ["mu"]
    squares = (y - y.mean(1, keepdims=True)) ** 2
    assert_allclose(study.se["var"], np.sqrt(squares.var(1) / 20), rtol=1e-5)


@pytest.mark.slow
def test_a_corrected_study():
    study = normal_study(reps=10, fit_options={"bias": "firth"})
    y = NORMAL.simulate(STANDARD, n=20, reps=10, seed=0)
    assert_allclose(study.estimates["var"], y.var(1, ddof=1), rtol=1e-6)


def test_a_series():
    options = {"n": 50, "reps": 200, "seed": 0}
    study = jm.sampling_distribution(AR1, {"phi": 0.5}, **options)
    y = AR1.simulate({"phi": 0.5}, **options)
    assert_allclose(study.estimates["phi"], (y[:, 1:] * y[:, :-1]).sum(1) / (y[:, :-1] ** 2).sum(1))


def test_draws_under_a_transform():
    draws = jax.vmap(lambda seed: NORMAL.simulate(STANDARD, n=20, seed=seed))(np.arange(2))
    assert_allclose(draws[1], NORMAL.simulate(STANDARD, n=20, seed=1), rtol=1e-12)


def test_a_study_pickles():
    study = normal_study(reps=10)
    copy = pickle.loads(pickle.dumps(study))
    assert copy.bias == study.bias
    assert normal_logpdf.__name__ in repr(study)


def test_an_interrupt_stops_a_study(request):
    # A process that was started in the background ignores the signal.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    gc.disable()  # Python discards an interrupt that lands in a collector's callback
    request.addfinalizer(gc.enable)
    normal_study(reps=10)
    before = threading.active_count()
    timer = threading.Timer(0.2, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        normal_study(reps=10_000_000)
    timer.join()
    assert threading.active_count() <= before


def test_progress_is_shown_only_to_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr("jaxmle.progress._DELAY", 0)
    normal_study(reps=10)
    assert not capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with jm.show_progress(False):
        normal_study(reps=10)
    assert not capsys.readouterr().err
    normal_study(reps=10)
    assert "sampling_distribution" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reps": 0}, "reps"),
        ({"reps": range(-1, 5)}, "reps"),
        ({"reps": 10**12}, "range"),
        ({"n": 10**12}, "GB"),
        ({"seed": 0.5}, "seed"),
        ({"level": 95}, "level"),
        ({"fit_options": {"methd": "bhhh"}}, "method"),
        ({"fit_options": {"freq_weights": [1, 2]}}, "freq_weights"),
        ({"fit_options": {"starts": 0}}, "starts"),
        ({"estimators": {"bad": np.median}}, "bad"),
        ({"data": lambda key, n: {"x": np.random.default_rng().random(n)}}, "jax.random"),
        ({"fit_model": LOGIT}, "'x'"),
        ({"devices": 99}, "devices"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(jm.InputError, match=words):
        normal_study(**{"reps": 10} | options)


def test_frequency_weights_in_a_study_are_repeated_rows():
    truth, femur, counts = {"alpha": 0, "beta": 1, "sigma": 2}, np.arange(6.0), [0, 1, 2, 3, 9, 5]
    common = {"model": LINE, "params": truth, "reps": 50, "seed": 0}
    weighted = jm.sampling_distribution(
        data={"femur": femur, "w": counts}, fit_options={"freq_weights": "w"}, **common
    )
    repeated = jm.sampling_distribution(data={"femur": np.repeat(femur, counts)}, **common)
    assert weighted.summary() == repeated.summary()
