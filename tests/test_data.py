"""Data as people hold them give the result of clean data, or an error that names the cause."""

import io
import math
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose

import jaxmle as jm
from tests.cases.build import flat
from tests.cases.common import LOGIT, NORMAL

X = np.array([1.0, 2, 3, 4, 5, 6, 7, 120])
Y = np.array([0.0, 0, 1, 0, 1, 0, 1, 1])
TABLE = pd.DataFrame({"y": Y, "x": X, "note": [*"abcdefg", None]})

FORMS = {
    "lists": {"y": Y.tolist(), "x": tuple(X)},
    "jax": {"y": jnp.array(Y), "x": jnp.array(X, "float32")},
    "narrow": {"y": Y.astype(bool), "x": X.astype("int8")},
    "unsigned": {"y": Y.astype("uint8"), "x": X.astype(">u8")},
    "objects": {"y": Y.astype(object), "x": [Decimal(int(x)) for x in X]},
    "column": {"y": Y[:, None], "x": X},
    "strided": {"y": Y[::-1], "x": X[::-1]},
    "unmasked": {"y": np.ma.array(Y), "x": np.ma.masked_invalid(X)},
    "records": TABLE.to_records(),
    "pandas": TABLE,
    "index": TABLE.set_axis(list("zzyxwvut")).iloc[::-1],
    "nullable": TABLE.astype({"y": "boolean", "x": "Int16"}),
    "categorical": TABLE.astype("category"),
    "arrow-backed": TABLE.convert_dtypes(dtype_backend="pyarrow"),
    "series": {"y": TABLE[["y"]], "x": TABLE.x},
    "polars": pl.from_pandas(TABLE).cast({"y": pl.Boolean, "x": pl.UInt8}),
    "arrow": pa.concat_tables([pa.table(TABLE[:3]), pa.table(TABLE[3:])]),
    "dictionary": pa.table({"y": pa.array(Y).dictionary_encode(), "x": X}),
    "batch": pa.RecordBatch.from_pandas(TABLE),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_fit(form):
    clean, fit = LOGIT.fit({"y": Y, "x": X}), LOGIT.fit(FORMS[form])
    assert_allclose(flat(fit.params), flat(clean.params), rtol=1e-9)
    assert_allclose(fit.cov, clean.cov, rtol=1e-6)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series, pa.array, jnp.array])
def test_the_response_alone(form):
    assert_allclose(NORMAL.fit(form([1, 2, 6])).params["mu"], 3)


def test_rows_of_weight_zero_may_hold_anything():
    table = pd.concat([pd.DataFrame({"y": [7, None], "x": [np.inf, 1]}), TABLE.assign(w=1)])
    fit, clean = LOGIT.fit(table.fillna({"w": 0}), freq_weights="w"), LOGIT.fit(TABLE)
    assert_allclose(fit.cov, clean.cov, rtol=1e-6)
    assert (fit.nobs, fit.bic) == (8, pytest.approx(clean.bic))


def test_a_fit_keeps_its_own_copy():
    data = {"y": Y.copy(), "x": X.copy(), "pair": np.arange(8) // 2}
    fit = LOGIT.fit(data)
    by_name = fit.with_covariance("cluster", cluster="pair").cov
    data["x"][:] = 0
    assert_allclose(fit.with_covariance("cluster", cluster=data["pair"]).cov, by_name)
    with pytest.raises(jm.InputError, match="changed"):
        fit.with_covariance("cluster", cluster="pair")


GAP = [1, 2, None, 4, 5, 6, 7, 8]
REFUSED = {
    "'x' has missing values in row 2": [
        {"y": Y, "x": GAP},
        {"y": Y, "x": np.ma.masked_equal(X, 3)},
        TABLE.assign(x=pd.array(GAP, "Int64")),
        TABLE.assign(x=pd.Categorical(GAP)),
        pl.DataFrame({"y": Y, "x": GAP}),
        pa.table({"y": Y, "x": pa.array(GAP).dictionary_encode()}),
    ],
    "'x'.*text.*'n/a' in row 1": [
        {"y": Y[:3], "x": [1, "n/a", 3]},
        pd.read_csv(io.StringIO("y,x\n0,1\n1,n/a"), keep_default_na=False),
    ],
    "'x'.*dates": [TABLE.assign(x=pd.date_range("2020", periods=8))],
    "'x'.*complex": [{"y": Y, "x": X + 1j}],
    "'X' differs from it only in letter case": [TABLE.rename(columns={"x": "X"})],
    "'y' has 8, 'x' has 7": [{"y": Y, "x": X[1:]}],
    "no rows": [TABLE[:0], {"y": [], "x": []}],
    "'x'.*bare array": [Y],
    "2 columns named 'x'": [pd.concat([TABLE, TABLE.x], axis=1)],
    "by label or by position": [{"y": TABLE.y, "x": TABLE.x[::-1]}],
    "'y' is outside the model's support in rows 2, 4, 6, 7.*first with 2": [TABLE.assign(y=Y + 1)],
    "lazy": [pl.from_pandas(TABLE).lazy()],
}


@pytest.mark.parametrize(("words", "data"), [(w, d) for w in REFUSED for d in REFUSED[w]])
def test_bad_data_are_refused(words, data):
    with pytest.raises(jm.InputError, match=words):
        LOGIT.fit(data)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"freq_weights": 3 - X}, "freq_weights is negative.*rows 3, 4"),
        ({"prob_weights": 0 * X}, "prob_weights is zero in every row"),
        ({"freq_weights": "w"}, "no column 'w'"),
        ({"cluster": "note"}, "missing values in row 7"),
        ({"method": "Newton"}, "method.*letter case"),
        ({"covariance": "cluster"}, "needs cluster="),
        ({"init": {"c": 1}}, "init names 'c'.*'a', 'b'"),
        ({"fixed": {"a": [1, 2]}}, "fixed: 'a' has shape"),
        ({"fixed": {"a": np.nan}}, "'a' must be finite"),
        ({"max_steps": -1}, "max_steps"),
        ({"starts": 0}, "starts"),
        ({"on_failure": "quiet"}, "on_failure"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(jm.InputError, match=words):
        LOGIT.fit(TABLE, **options)


@pytest.mark.parametrize(
    ("logpdf", "words"),
    [
        (lambda y, mu: -y if y > mu else y, "Python `if`"),
        (lambda y, mu: -np.square(y - mu), "NumPy"),
        (lambda y, mu: -math.exp(y - mu), "math module"),
        (lambda y, mu: jnp.array([y, mu]), "one number"),
        (lambda y, mu: None, "one number"),
        (lambda y, m: norm.logpdf(y, m), "'mu', which is not one of 'm'"),
        (lambda y, mu, x=1: norm.logpdf(y, mu * x), "'x' shares its name"),
    ],
)
def test_bad_densities_are_refused(logpdf, words):
    with pytest.raises(jm.InputError, match=words):
        jm.Model(logpdf, {"mu": 0.0}).fit(TABLE)


@pytest.mark.parametrize(
    "support",
    [jm.unit(), jm.integers(), jm.mixed(jm.unit(), atoms=[2]), lambda x: jm.integers(0, x)],
)
def test_a_response_outside_the_support_is_refused(support):
    model = jm.Model(lambda y, mu: norm.logpdf(y, mu), {"mu": 0}, support=support)
    with pytest.raises(jm.InputError, match=r"'y' is outside.*row 1 "):
        model.fit({"y": [1, 1.5, 0], "x": [3, 3, 3]})


def test_a_matrix_too_large_is_refused_with_the_way_out():
    model = jm.Model(lambda y, mu: -((y - mu[0]) ** 2), {"mu": np.zeros(10**6)})
    with pytest.raises(jm.InputError, match='method="lbfgs" and covariance=None'):
        model.fit(X)
