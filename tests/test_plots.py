"""Plots: what they draw is checked against closed forms, and all of them keep one contract."""

import subprocess
import sys
from functools import cache

import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest
from jax.scipy import stats as jstats
from matplotlib import cbook
from matplotlib import pyplot as plt
from matplotlib.text import Text
from scipy import stats

import jaxmle as jm
from jaxmle.plots import histograms
from tests.cases.common import ARCHAEOPTERYX, BERNOULLI, LINE, LOGIT, NORMAL, SAMPLE

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

TRUTH = {"mu": 1.0, "variance": 4.0}
N, MEAN, VARIANCE = len(SAMPLE), SAMPLE.mean(), SAMPLE.var()
HOSTILE = "_$\\bad{$ <b>"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def median(y):
    return {"mu": jnp.median(y)}


@cache
def fit():
    return NORMAL.fit(SAMPLE)


@cache
def study(n=N):
    return jm.sampling_distribution(
        NORMAL, TRUTH, n=n, reps=400, seed=0, estimators={HOSTILE: median}
    )


@cache
def power(mu=2.0):
    return jm.power(NORMAL, TRUTH | {"mu": mu}, {"mu": 1.0}, n=N, reps=400, seed=0, test="wald")


@cache
def check():
    return jm.check_identities(NORMAL, TRUTH, n=N, reps=400)


@cache
def boot():
    return fit().bootstrap(reps=400, seed=0, kind="parametric")


@cache
def region():
    return fit().region("mu", "variance", points=24)


PLOTS = {
    "fit": lambda **ax: fit().plot(**ax),
    "qq": lambda **ax: fit().plot("qq", **ax),
    "estimates": lambda **ax: fit().plot("estimates", **ax),
    "profile": lambda **ax: fit().profile("mu").plot(**ax),
    "region": lambda **ax: region().plot(**ax),
    "identities": lambda **ax: check().plot(**ax),
    "study": lambda **ax: study().plot(**ax),
    "bootstrap": lambda **ax: boot().plot(**ax),
    "power": lambda **ax: power().plot(**ax),
    "power curve": lambda **ax: jm.plot_power({2.0: power()}, **ax),
    "accuracy": lambda **ax: jm.plot_accuracy([study()], **ax),
}


def line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label() == label)
    return found.get_xydata().T


def bars(ax):
    """The centre, width and height of each bar of the first histogram."""
    return np.array(
        [(b.get_center()[0], b.get_width(), b.get_height()) for b in ax.containers[0]]
    ).T


def shown(ax):
    """The texts of a figure as they are drawn, none of which may be a formula."""
    ax.figure.canvas.draw()
    texts = [text.get_text() for text in ax.figure.findobj(Text)]
    assert not any(map(cbook.is_math_text, texts))
    return [text.replace("\\$", "$").strip() for text in texts]


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_returns_its_axes_and_touches_nothing_else(name, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("show was called"))
    figure, (ax, other) = plt.subplots(2)
    settings = dict(plt.rcParams)
    assert PLOTS[name](ax=ax) is ax
    assert (ax.has_data(), other.has_data(), figure.legends) == (True, False, [])
    assert plt.get_fignums() == [figure.number]
    made = np.ravel(PLOTS[name]())
    assert all(each.has_data() and each.get_xlabel() for each in made)
    assert made[0].figure is not figure
    shown(made[0])
    assert dict(plt.rcParams) == settings


@pytest.mark.slow
def test_matplotlib_is_not_imported_with_the_package():
    code = "import sys, jaxmle; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_without_matplotlib_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for plot in PLOTS.values():
        with pytest.raises(ImportError, match=r'pip install "jaxmle\[plots\]"'):
            plot()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit().plot("hist"), "kind"),
        (lambda: fit().plot(level=95), "level"),
        (lambda: fit().plot("qq", labels="mu"), "estimates"),
        (lambda: fit().plot(ax="left"), "ax must be"),
        (lambda: study().plot("sigma"), "'mu', 'variance'"),
        (lambda: study().plot(["mu", "variance"], ax=plt.gca()), "2 panels"),
        (lambda: jm.plot_power([power(), power(3.0)]), "share an n"),
        (lambda: jm.plot_power({"big": power()}), "numbers"),
        (lambda: jm.plot_accuracy([power()]), "sampling_distribution"),
        (lambda: jm.plot_accuracy([]), "sampling_distribution"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(jm.InputError, match=message):
        call()


def test_the_density_is_the_fitted_one_over_a_histogram_of_unit_area():
    ax = fit().plot()
    x, y = line(ax, "Fitted")
    np.testing.assert_allclose(y, stats.norm.pdf(x, MEAN, VARIANCE**0.5), rtol=1e-6)
    _, widths, heights = bars(ax)
    assert widths @ heights == pytest.approx(1)


def test_the_qq_plot_has_the_standardised_sample_and_the_band_of_its_order_statistics():
    ax = fit().plot("qq")
    expected = np.sort(SAMPLE - MEAN) / VARIANCE**0.5
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), expected, atol=1e-6)
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(stats.norm.ppf(0.975 ** (1 / N)))


def test_with_covariates_the_default_is_the_qq_plot_and_the_density_is_their_average():
    result = LINE.fit(ARCHAEOPTERYX)
    assert result.plot().get_ylabel() == "Quantile residual"
    x, y = line(result.plot("density"), "Fitted, averaged over rows")
    means = -3.65958668 + 1.19690011 * np.array(ARCHAEOPTERYX["femur"])
    expected = stats.norm.pdf(x[:, None], means, 2.35706085**0.5).mean(1)
    np.testing.assert_allclose(y, expected, rtol=1e-4)


def test_frequency_weights_act_as_repeated_rows():
    result = BERNOULLI.fit([0, 1], freq_weights=[12, 8])
    ax = result.plot()
    np.testing.assert_allclose(line(ax, "Fitted"), [[0, 1], [0.6, 0.4]], atol=1e-6)
    np.testing.assert_allclose(bars(ax)[[0, 2]], [[0, 1], [0.6, 0.4]], atol=1e-12)
    residuals = result.plot("qq").lines[-1].get_ydata()
    assert (len(set(residuals)), (residuals < stats.norm.ppf(0.6)).sum()) == (20, 12)


def test_an_atom_is_kept_apart_from_the_density():
    def hurdle(y, p):
        return jnp.where(y == 0, jnp.log(p), jnp.log1p(-p) - y)

    model = jm.Model(hurdle, {"p": jm.unit()}, support=jm.mixed(jm.positive(), atoms=[0]))
    ax = model.fit([0, 0, 0.2, 0.5, 0.9, 1.1, 1.6, 2.4]).plot()
    assert "At 0: 25.0% of data, 25.0% fitted" in shown(ax)
    (_, widths, heights), (x, y) = bars(ax), line(ax, "Fitted")
    assert widths @ heights == pytest.approx(0.75)
    np.testing.assert_allclose(y[x > 0], 0.75 * np.exp(-x[x > 0]), rtol=1e-6)


def test_what_is_no_density_is_not_drawn_as_one_and_names_stay_text():
    def censored(time, event, rate):
        return event * jnp.log(rate[0]) - rate[0] * time

    model = jm.Model(censored, {"rate": jm.positive(init=[1.0], labels=[HOSTILE])})
    result, label = model.fit({"time": SAMPLE, "event": SAMPLE < 3}), f"rate[{HOSTILE}]"
    with pytest.raises(jm.InputError, match="support"):
        result.plot("density")
    assert not plt.get_fignums()
    assert {label, "Estimate and 95% interval"} <= {*shown(result.plot())}
    assert {label, HOSTILE} <= {*shown(result.profile(label).plot(name=HOSTILE))}


def test_without_a_support_only_a_normalised_density_is_drawn():
    whole = jm.Model(jstats.expon.logpdf, {"scale": jm.positive()}).fit(SAMPLE)
    x, y = line(whole.plot(), "Fitted")
    np.testing.assert_allclose(y[x > 0], stats.expon.pdf(x[x > 0], scale=MEAN), rtol=1e-6)
    kernel = jm.Model(lambda y, mu: -((y - mu) ** 2) / 8, {"mu": 0.0}).fit(SAMPLE)
    with pytest.raises(jm.InputError, match="total mass"):
        kernel.plot("density")


def test_a_failed_fit_says_so_in_every_plot():
    edge = BERNOULLI.fit([0, 0], freq_weights=[12, 8], on_failure="ignore")
    for ax in (edge.plot(), edge.plot("qq"), edge.plot("estimates"), edge.profile("p").plot()):
        assert "The fit is BOUNDARY" in shown(ax)
    assert "No standard error" in shown(edge.plot("estimates"))


def test_a_batch_has_a_panel_for_each_entry():
    samples = np.random.default_rng(0).normal(size=(3, N))
    left, _ = NORMAL.fit_many(samples).plot()
    np.testing.assert_allclose(left.lines[0].get_xdata(), samples.mean(1), atol=1e-6)


@pytest.mark.parametrize("log", [True, False])
def test_the_profile_of_a_normal_mean_and_its_parabola(log):
    ax, scaled = fit().profile("mu").plot(log=log, level=0.9), np.asarray if log else np.exp
    x, y = line(ax, "Profile")
    np.testing.assert_allclose(y, scaled(-N / 2 * np.log1p((x - MEAN) ** 2 / VARIANCE)), atol=1e-5)
    x, y = line(ax, "Quadratic approximation")
    np.testing.assert_allclose(y, scaled(-N / 2 * (x - MEAN) ** 2 / VARIANCE), atol=1e-5)
    shaded = ax.collections[0].get_paths()[0].vertices[:, 0]
    reach = np.sqrt(VARIANCE * np.expm1(stats.chi2.ppf(0.9, 1) / N))
    assert [shaded.min(), shaded.max()] == pytest.approx([MEAN - reach, MEAN + reach], abs=1e-4)


def test_the_profile_of_a_function_has_the_parabola_of_the_delta_method():
    ax = fit().derive(lambda variance: jnp.log(variance)).profile().plot()
    x, y = line(ax, "Quadratic approximation")
    np.testing.assert_allclose(y, -N / 4 * (x - np.log(VARIANCE)) ** 2, atol=1e-5)


def test_the_region_and_its_ellipse_lie_on_their_contours():
    ax, cutoff = region().plot(), stats.chi2.ppf(0.95, 2)
    mu, v = line(ax, "95% region")
    statistic = N * (np.log(v / VARIANCE) + (VARIANCE + (mu - MEAN) ** 2) / v - 1)
    np.testing.assert_allclose(statistic, cutoff, rtol=0.02)
    mu, v = line(ax, "Quadratic approximation")
    statistic = N * ((mu - MEAN) ** 2 / VARIANCE + (v / VARIANCE - 1) ** 2 / 2)
    np.testing.assert_allclose(statistic, cutoff, rtol=1e-5)


def test_an_identity_check_shows_every_entry_and_a_failure():
    ax = check().plot()
    np.testing.assert_allclose(ax.containers[0][0].get_xdata(), check().entries["z"])
    assert {"E[score] = 0", "mu, variance"} <= {*shown(ax)}
    wrong = jm.Model(lambda y, mu: mu - (y - mu) ** 2 / 2, {"mu": 0.0}, support=jm.real())
    ax = jm.check_identities(wrong, {"mu": 1.0}, n=N, reps=400).plot()
    assert any(text.startswith("FAILED") for text in shown(ax))


def test_a_study_has_the_normal_limit_and_other_estimators():
    left, right = study().plot()
    for ax, centre, variance in ((left, 1, 4 / N), (right, 4, 32 / N)):
        x, y = line(ax, "Normal limit")
        np.testing.assert_allclose(y, stats.norm.pdf(x, centre, variance**0.5), rtol=1e-6)
    assert shown(left).count(HOSTILE) == 1
    assert study().plot("variance").get_xlabel() == "variance"


@pytest.mark.slow
def test_failed_replicates_are_counted_on_the_plot():
    design = {"data": {"x": np.linspace(-1, 1, 6)}, "reps": 40, "seed": 0}
    result = jm.sampling_distribution(LOGIT, {"a": 0.0, "b": 3.0}, **design)
    lost = result.counts[jm.Status.DIVERGED]
    for axes in (result.plot(), jm.plot_accuracy([result])):
        assert f"No estimate: {lost} of 40 replicates" in shown(axes[0])


def test_a_bootstrap_marks_its_interval():
    ends, _ = line(boot().plot("mu", level=0.9), "90% interval")
    np.testing.assert_allclose(ends, boot().confint(level=0.9)["mu"])


def test_the_bars_are_split_where_the_test_rejects():
    _, widths, heights = bars(power().plot())
    assert widths @ heights == pytest.approx(1 - power().rate)


def test_curves_are_in_order_with_their_monte_carlo_error():
    ax = jm.plot_power({3.0: power(3.0), 2.0: power()})
    points, _, (errors,) = ax.containers[0]
    np.testing.assert_allclose(points.get_xydata(), [[2, power().rate], [3, power(3.0).rate]])
    assert np.ptp(errors.get_segments()[0][:, 1]) == pytest.approx(3.92 * power().mcse)
    ax = jm.plot_accuracy([study(), study(N - 1)], "mu")
    expected = [[N - 1, N], 2 / np.sqrt([N - 1, N])]
    np.testing.assert_allclose(line(ax, "Cramér–Rao bound"), expected)


def test_bins_hold_a_whole_number_of_the_points_of_a_lattice():
    values = np.repeat(np.arange(171) / 170, 20)
    counts = np.histogram(values, histograms.bin_edges(values))[0]
    assert counts.sum() == len(values)
    assert len(set(counts[:-1])) == 1


def test_outliers_are_counted_and_keep_their_share():
    values = np.append(np.linspace(0, 1, 98), [1e9, np.inf, np.nan])
    edges = histograms.bin_edges(values)
    assert np.diff(edges) @ histograms.heights(values, edges) == pytest.approx(0.98)
    assert histograms.axis_name("y", edges, values) == "y  (2 outliers not shown)"


@pytest.mark.parametrize("values", [[np.nan], [0.0], [1e12] * 5, [1e-300, 3e-300], [0] * 99 + [1]])
def test_degenerate_samples_still_get_bins(values):
    values = np.array(values, float)
    edges = histograms.bin_edges(values)
    assert (np.diff(edges) > 0).all()
    assert histograms.axis_name("y", edges, values) == "y"
