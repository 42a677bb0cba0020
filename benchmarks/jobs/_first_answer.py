"""One side of the first-answer race: ``python -m benchmarks.jobs._first_answer SIDE MODEL``."""

import json
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from jax.scipy import stats

import jaxmle as jm


def gamma(y, first, second):
    return stats.gamma.logpdf(y, first, scale=1 / second)


def regression(y, x, first, second, slope):
    return stats.t.logpdf(y, first, slope * x, second)


def draw(model: str, rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(rows)
    if model == "gamma":
        return {"y": rng.gamma(2.5, 0.8, rows)}
    x = rng.normal(size=rows)
    return {"y": 0.5 * x + 1.5 * rng.standard_t(2, rows), "x": x}


def by_jaxmle(name: str, data: dict[str, np.ndarray]) -> dict[str, Any]:
    others = [draw(name, rows) for rows in (70, 90, 110, 120)]
    start = time.perf_counter()
    params = {"first": jm.positive(init=1.0), "second": jm.positive(init=1.0)}
    model = jm.Model(globals()[name], params | ({"slope": 0.0} if "x" in data else {}))
    fit = model.fit(data)
    answer = [[*map(float, values.values())] for values in (fit.params, fit.se)]
    first = time.perf_counter() - start
    jm.lr_test(fit, {"first": 2.0})
    fit.confint(method="profile")
    for other in others:
        model.fit(other)
    return {"answer": answer, "first": first, "whole": time.perf_counter() - start}


def by_optimistix(name: str, data: dict[str, np.ndarray]) -> dict[str, Any]:
    def declared(u):
        return jnp.concatenate([jnp.exp(u[:2]), u[2:]])

    def cost(theta, columns):
        return -globals()[name](*columns, *theta).sum()

    @jax.jit
    def fit(columns):
        solver, start = optimistix.BFGS(rtol=1e-8, atol=1e-8), jnp.zeros(1 + len(columns))
        u = optimistix.minimise(lambda u, c: cost(declared(u), c), solver, start, columns).value
        information = jax.hessian(cost)(declared(u), columns)
        return declared(u), jnp.sqrt(jnp.diag(jnp.linalg.inv(information)))

    start = time.perf_counter()
    answer = [values.tolist() for values in fit([*data.values()])]
    return {"answer": answer, "first": time.perf_counter() - start}


if __name__ == "__main__":
    side, model = sys.argv[1:]
    jax.devices()  # starting the backend is the same for both
    print(json.dumps(globals()[f"by_{side}"](model, draw(model, 100))))
