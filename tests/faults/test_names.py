"""Names decide which value is which, and a partial match is refused."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats as scipy_stats

import jaxmle as jm
from tests.cases.simulated import NORMAL

RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.uniform(20, 60, 50), "dose": RNG.uniform(0, 3, 50), "one": 1.0})
Y = RNG.normal(0.2 * X.age - 2 * X.dose)
SHUFFLED = X[["dose", "one", "age"]]
BETA = pd.Series(np.linalg.lstsq(X, Y)[0], X.columns)
FRAMES = [pd.DataFrame, pl.from_pandas, pa.table]


def linear(y, X, beta):
    return stats.norm.logpdf(y, X @ beta)


LABELLED = jm.Model(linear, {"beta": jm.real(labels=X.columns)}, support=jm.real())
UNLABELLED = jm.Model(linear, {"beta": np.zeros(3)}, support=jm.real())


@pytest.mark.parametrize("frame", FRAMES)
def test_named_columns_in_another_order(frame):
    shuffled = {"X": frame(SHUFFLED)}
    fit = LABELLED.fit({"y": Y, "X": X.to_numpy()})
    assert_allclose(fit.predict(shuffled).value, X @ BETA, atol=1e-7)
    assert_allclose(LABELLED.fit({"y": Y} | shuffled).params["beta"], BETA)
    loglik = scipy_stats.norm.logpdf(Y, X @ BETA).sum()
    assert_allclose(LABELLED.loglik({"beta": BETA[::-1]}, {"y": Y} | shuffled), loglik)


def test_frames_in_many_fits_and_in_draws():
    twice = np.stack([Y, Y])
    for fits in (
        LABELLED.fit_many({"y": twice, "X": SHUFFLED}),
        LABELLED.fit_many({"y": twice, "X": [SHUFFLED, X]}, batched=["X"]),
        LABELLED.fit_many({"y": Y, "X": SHUFFLED}, by=[0] * 50),
    ):
        assert_allclose(fits.params["beta"] / BETA.to_numpy(), 1)
    drawn = LABELLED.simulate({"beta": 100 * BETA}, data={"X": SHUFFLED}, seed=0)
    assert_allclose(drawn, 100 * X @ BETA, atol=5)


def test_a_study_orders_the_columns_for_each_model():
    truth = {"beta": 100 * BETA[::-1]}
    study = jm.sampling_distribution(
        UNLABELLED,
        {"beta": 100 * BETA[SHUFFLED.columns].to_numpy()},
        data={"X": SHUFFLED},
        reps=20,
        seed=0,
        fit_model=LABELLED,
        truth=truth,
    )
    assert_allclose(study.bias["beta"], 0, atol=0.5)


def test_new_rows_follow_the_fitted_columns_without_labels():
    data = {"y": Y, "X": SHUFFLED}
    fit = UNLABELLED.fit(data)
    assert_allclose(fit.params["beta"], BETA[SHUFFLED.columns])
    for same in fit, jax.tree.map(np.array, fit):
        assert_allclose(same.predict({"X": X}).value, X @ BETA, atol=1e-7)
    with pytest.raises(jm.InputError, match=r"fitted only in part.*lacks 'age'"):
        fit.predict({"X": X.rename(columns={"age": "years"})})


def test_a_list_of_columns_in_another_order():
    params = {"beta": jm.real(labels=X.columns)}
    model = jm.Model(linear, params, columns={"X": SHUFFLED.columns}, support=jm.real())
    fit = model.fit(X.assign(y=Y, pair=np.arange(50) // 2))
    assert_allclose(pickle.loads(pickle.dumps(fit)).params["beta"], BETA)
    assert np.isfinite(fit.with_covariance("cluster", cluster="pair").cov).all()
    oldest = {"oldest": lambda table: table["age"].max()}
    study = jm.sampling_distribution(model, fit.params, data=X, reps=2, seed=0, estimators=oldest)
    assert_allclose(study.estimators["oldest"], X.age.max())


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (X.rename(columns={"age": "Age"}), "lacks 'age' and also has 'Age'.*letter case"),
        (X[["age", "one"]], "lacks 'dose'"),
        (X.assign(site=2.0), "also has 'site'"),
        (X[["age", "dose", "dose"]], "repeats 'dose'"),
    ],
)
def test_a_partial_match_is_refused(frame, words):
    with pytest.raises(jm.InputError, match=f"'X' match the labels of 'beta' only.*{words}"):
        LABELLED.fit({"y": Y, "X": frame})


def test_unrelated_names_are_read_by_position():
    for frame in X.add_prefix("x_"), pd.DataFrame(X.to_numpy()):
        assert_allclose(LABELLED.fit({"y": Y, "X": frame}).params["beta"], BETA)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
@pytest.mark.parametrize("gamma", [np.zeros(3), jm.real(labels=SHUFFLED.columns)])
def test_each_design_goes_with_its_own_coefficients(wrap, gamma):
    def logpdf(y, X, Z, beta, gamma):
        return stats.norm.logpdf(y, X @ beta, jnp.exp((Z * gamma).sum()))

    model = jm.Model(wrap(logpdf), {"beta": jm.real(labels=X.columns), "gamma": gamma})
    at = {"beta": BETA, "gamma": [0.1, 0.2, 0.003]}
    expected = scipy_stats.norm.logpdf(Y, X @ BETA, np.exp(SHUFFLED @ at["gamma"])).sum()
    assert_allclose(model.loglik(at, {"y": Y, "X": SHUFFLED, "Z": SHUFFLED}), expected)


def test_an_intercept_without_a_column():
    model = jm.Model(
        lambda y, X, beta: linear(y - beta[0], X, beta[1:]),
        {"beta": jm.real(labels=["one", "age", "dose"])},
    )
    at, expected = {"beta": BETA}, scipy_stats.norm.logpdf(Y, X @ BETA).sum()
    assert_allclose(model.loglik(at, {"y": Y, "X": X[["age", "dose"]]}), expected)
    with pytest.raises(jm.InputError, match="only in part"):
        model.loglik(at, {"y": Y, "X": X[["dose", "age"]]})


def test_a_vector_response_and_a_named_matrix():
    pair, labels = X[["dose", "age"]], ["age", "dose"]
    params = {"mean": jm.real(labels=labels), "cov": jm.covariance(init=pair.cov(), labels=labels)}
    model = jm.Model(stats.multivariate_normal.logpdf, params)
    expected = scipy_stats.multivariate_normal.logpdf(pair, pair.mean(), pair.cov()).sum()
    for cov in pair.cov(), pair.cov()[labels], pl.from_pandas(pair.cov()):
        assert_allclose(model.loglik({"mean": pair.mean(), "cov": cov}, {"x": pair}), expected)


def test_counts_whose_rows_are_the_labels():
    params, counts = {"p": jm.simplex(labels="abc")}, pd.Series([*"abbccc"]).value_counts()
    model = jm.Model(lambda y, p: y @ jnp.log(p), params, dependent=True)
    with pytest.raises(jm.InputError, match="labels of 'p' in another order"):
        model.fit(counts)
    loglik = model.loglik({"p": counts / 6}, counts.sort_index())
    assert_allclose(loglik, counts @ np.log(counts / 6))


def test_named_values_of_a_parameter():
    data, backwards = {"y": Y, "X": X}, BETA[::-1]
    fit = LABELLED.fit(data)
    for value in backwards, dict(backwards), fit.to_frame().estimate[::-1]:
        assert_allclose(LABELLED.fit(data, fixed={"beta": value}).params["beta"], BETA)
    start = LABELLED.fit(data, init={"beta": backwards}, max_steps=0, on_failure="ignore")
    assert_allclose(start.params["beta"], BETA)
    assert jm.wald_test(fit, {"beta": backwards}).statistic < 1e-12
    with pytest.raises(jm.InputError, match=r"fixed for 'beta'.*lacks 'one'"):
        LABELLED.fit(data, fixed={"beta": BETA[:2]})


def test_named_ends_of_an_interval():
    low = pd.Series({"b": 10.0, "a": 0.0})
    model = jm.Model(lambda y, p: -p.sum(), {"p": jm.interval(low, low + 1, labels="ab")})
    assert model.loglik({"p": [0.5, 10.5]}, [0.0]) == -11


@pytest.mark.parametrize("gap", [np.nan, np.float32("nan"), None, pd.NaT, pd.NA, np.ma.masked])
@pytest.mark.parametrize("holder", [list, tuple, lambda x: np.fromiter(x, object)])
def test_missing_label(gap, holder):
    data = {"y": [1.0, 2, 3, 4, 50, 60], "site": holder(["a", "a", "b", "b", gap, gap])}
    with pytest.raises(jm.InputError, match="'site' has missing values in rows 4, 5"):
        NORMAL.fit_many(data, by="site")
    with pytest.raises(jm.InputError, match="missing values in rows 4, 5"):
        NORMAL.fit(data, cluster="site")


ATTRIBUTES = ["collect", "column_names", "columns", "keys", "iloc", "index", "dtype", "shape"]
ATTRIBUTES += ["null_count", "to_pylist", "type", "values", "items", "cat"]


@pytest.mark.parametrize("frame", FRAMES)
def test_column_named_like_a_method(frame):
    table = pd.DataFrame({"y": [1.0, 2, 6]} | dict.fromkeys(ATTRIBUTES, 1.0))
    assert_allclose(NORMAL.fit(frame(table), freq_weights="collect").params["mu"], 3)
    model = jm.Model(linear, {"beta": jm.real(labels=ATTRIBUTES)})
    at = {"beta": pd.Series(0.0, ATTRIBUTES)}
    loglik = model.loglik(at, {"y": table.y, "X": frame(table[ATTRIBUTES])})
    assert_allclose(loglik, scipy_stats.norm.logpdf(table.y).sum())


def test_a_series_with_rows_named_like_methods():
    y = pd.Series(np.arange(len(ATTRIBUTES)), ATTRIBUTES)
    fit = NORMAL.fit(y, cluster=y // 2)
    assert_allclose(fit.params["mu"], y.mean())


DOSES, LEVELS = ["high", "low", "mid"] * 2, ["low", "unused", "mid", "high"]
ORDERED = pd.Categorical(DOSES, LEVELS, ordered=True)


@pytest.mark.parametrize(
    "by",
    [
        ORDERED,
        pd.Series(ORDERED),
        pd.DataFrame({"dose": ORDERED}),
        pd.CategoricalIndex(ORDERED),
        pl.Series(DOSES, dtype=pl.Enum(LEVELS)),
        pa.chunked_array([pa.array(ORDERED[:2]), pa.array(ORDERED[2:])]),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(ORDERED))),
    ],
)
def test_ordered_categories_keep_their_order(by):
    fits = NORMAL.fit_many([30.0, 10, 20, 32, 12, 22], by=by)
    assert fits.groups == ("low", "mid", "high")
    assert_allclose(fits.params["mu"], [11, 21, 31])


class Curve(eqx.Module):
    layers: list
    power: int
    shrink: float
    picks: jax.Array
    centred: bool

    def __call__(self, x):
        x = x[self.picks] ** self.power if self.centred else x
        for layer in self.layers:
            x = layer(x)
        return self.shrink * x[0]


def curve(power=2):
    layers = [lambda x: jnp.tanh(x), eqx.nn.Linear(2, 1, key=jax.random.key(0))]
    return Curve(layers, power, 0.5, jnp.array([2, 0]), True)


def test_an_equinox_module_holds_what_is_not_an_array():
    data = {"y": Y, "x": np.random.default_rng(1).normal(size=(50, 3))}
    model = jm.Model(lambda y, x, net: stats.norm.logpdf(y, net(x)), {"net": curve()})
    assert model.labels == tuple(
        f"net.layers[1].{e}" for e in ("weight[0,0]", "weight[0,1]", "bias[0]")
    )
    design = 0.5 * np.c_[np.tanh(data["x"][:, [2, 0]] ** 2), np.ones(50)]
    fit, expected = model.fit(data, init={"net": curve()}), design @ np.linalg.lstsq(design, Y)[0]
    assert_allclose(jax.vmap(fit.params["net"])(data["x"]), expected)
    assert_allclose(model.loglik(fit.params, data), scipy_stats.norm.logpdf(Y, expected).sum())
    assert fit.confint()["net"].layers[1].weight.shape == (1, 2, 2)
    assert_array_equal(fit.se["net"].picks, [2, 0])
    with pytest.raises(jm.InputError, match=r"'net.power'.*holds it at 2"):
        model.loglik({"net": curve(power=3)}, data)


class Record(eqx.Module):
    loc: float
    scale: object
    link: object


def test_a_module_without_arrays_holds_starts():
    params = {"p": Record(0, jm.positive(), jnp.negative)}
    fit = jm.Model(lambda y, p: stats.norm.logpdf(y, p.link(p.loc), p.scale), params).fit(Y)
    assert_allclose([fit.params["p"].loc, fit.params["p"].scale], [-Y.mean(), Y.std()])


def test_a_perceptron():
    net, x = eqx.nn.MLP(1, "scalar", 2, 1, jnp.tanh, key=jax.random.key(0)), X[["dose"]].to_numpy()
    model = jm.Model(lambda y, x, net: stats.norm.logpdf(y, net(x)), {"net": net})
    expected = scipy_stats.norm.logpdf(Y, jax.vmap(net)(x)).sum()
    assert_allclose(model.loglik({"net": net}, {"y": Y, "x": x}), expected)
    assert len(model.labels) == 7


@pytest.mark.parametrize(
    "options",
    [
        {"columns": ["y"]},
        {"columns": "y"},
        {"columns": {"X": []}},
        {"columns": {"X": {"age", "dose"}}},
        {"columns": {"X": [["age"]]}},
        {"columns": {"X": None}},
        {"support": 3, "dependent": True},
        {"dependent": "no"},
        {"params": {"beta": jm.real(labels=3)}},
        {"params": {"beta": jm.real(labels={"age", "dose"})}},
    ],
)
def test_wrongly_typed_options_of_a_model(options):
    with pytest.raises(jm.InputError, match=r"columns|support|dependent|labels"):
        jm.Model(linear, **{"params": {"beta": 0.0}} | options)


@pytest.mark.parametrize("batched", [3, True, np.array(3), [["X"]], [np.ones(2)]])
def test_wrongly_typed_batched(batched):
    with pytest.raises(jm.InputError, match="batched"):
        LABELLED.fit_many({"y": [Y], "X": X}, batched=batched)


def test_a_missing_value_comes_with_the_way_to_fill_it():
    for call in NORMAL.fit, lambda y: NORMAL.fit_many([y]):
        with pytest.raises(jm.InputError, match=r"never reads.*fillna"):
            call([1.0, np.nan, 2.0])
