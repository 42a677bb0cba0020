"""A fixed entry does not look estimated."""

import numpy as np
from numpy.testing import assert_allclose

import jaxmle as jm
from tests.cases.simulated import NORMAL, STANDARD


def rows_of(summary, label):
    return [line.split()[1:] for line in summary.splitlines() if line.split()[:1] == [label]]


def test_in_a_study():
    options = {"n": 20, "reps": 200, "seed": 0, "fit_options": {"fixed": {"var": 2.0}}}
    study = jm.sampling_distribution(NORMAL, STANDARD, **options)
    assert rows_of(study.summary(), "var") == [["1", "fixed", "at", "2"], []]
    table = study.to_frame()
    assert table.loc["var", ["bias", "sd", "rmse", "model_se", "coverage"]].isna().all()
    assert_allclose(table.loc["mu", "model_se"], np.sqrt(2 / 20))


def test_in_a_bootstrap():
    fit = NORMAL.fit(np.arange(20.0), fixed={"var": 2.0})
    assert rows_of(fit.bootstrap(reps=200, seed=0).summary(), "var") == [["2", "fixed"]]
