"""Time every public call on a regression: ``python -m benchmarks.sweep ROWS COLUMNS``."""

import argparse
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy import stats

import jaxmle as jm
from benchmarks.__main__ import duration
from benchmarks.timing import timed

REPS = 200


def logpdf(y, X, beta, shape):
    return stats.gamma.logpdf(y, shape, scale=jnp.exp(X @ beta) / shape)


def calls(rows: int, columns: int) -> dict[str, Callable[[], Any]]:
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(columns)]
    table = pd.DataFrame(rng.normal(size=(rows, columns)), columns=names).assign(x0=1)
    truth = {"beta": np.full(columns, 0.5 / columns**0.5), "shape": 2.0}
    table = table.assign(y=rng.gamma(2, np.exp(table @ truth["beta"]) / 2), g=np.arange(rows) % 5)
    params = {"beta": np.zeros(columns), "shape": jm.positive()}
    model = jm.Model(logpdf, params, support=jm.positive(), columns={"X": names})
    fit, null, study = model.fit(table), {"beta[1]": 0.1}, {"data": table, "reps": REPS, "seed": 0}
    return {
        "fit": lambda: model.fit(table).se,
        **{m: lambda m=m: model.fit(table, method=m).se for m in ("fisher", "bhhh", "lbfgs")},
        **{b: lambda b=b: model.fit(table, bias=b).se for b in ("cox-snell", "firth")},
        "starts=8": lambda: model.fit(table, starts=8).se,
        "fit_many": lambda: model.fit_many(table, by="g").se,
        "observed_information": lambda: model.observed_information(truth, table),
        **{k: lambda k=k: fit.with_covariance(k).se for k in ("expected", "sandwich", "hac")},
        "cluster": lambda: fit.with_covariance("cluster", cluster="g").se,
        "summary": fit.summary,
        **{t.__name__: lambda t=t: t(fit, null) for t in (jm.lr_test, jm.wald_test, jm.score_test)},
        "profile intervals": lambda: fit.confint(method="profile"),
        "profile of a function": lambda: fit.derive(lambda shape: shape**2).confint(
            method="profile"
        ),
        "region": lambda: fit.region("beta[0]", "shape"),
        "predict": lambda: fit.predict().se,
        "quantile residuals": lambda: fit.residuals("quantile"),
        "bootstrap": lambda: fit.bootstrap(reps=REPS, seed=0).se,
        "simulate": lambda: model.simulate(truth, **study),
        "check_identities": lambda: jm.check_identities(model, truth, **study),
        "sampling_distribution": lambda: jm.sampling_distribution(model, truth, **study).summary(),
        "power": lambda: jm.power(model, truth, null, **study),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("columns", type=int)
    print(f"{'call':<24}{'first':>10}{'second':>10}   (simulations have {REPS} replicates)")
    for name, call in calls(**vars(parser.parse_args())).items():
        print(f"{name:<24}", *(f"{duration(timed(call)[0]):>9}" for _ in range(2)), flush=True)
