"""The size of each test and the coverage of each interval, by simulation in large samples.

Run ``python -m benchmarks.validation.inference [REPS]``. Samples come from NumPy, and each goes
through the calls that a user would make. A rate passes within 3.5 standard errors of 5%.
"""

import sys
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import jaxmle as jm

ROWS = 400
TESTS = {"LR": jm.lr_test, "Wald": jm.wald_test, "score": jm.score_test}


def gamma(y, shape, rate):
    return stats.gamma.logpdf(y, shape, scale=1 / rate)


def effects(y, mu, between):
    return stats.norm.logpdf(y, mu, jnp.sqrt(1 + between))


def counts(y, x, a, b):
    return stats.poisson.logpmf(y, jnp.exp(a + b * x))


GAMMA = jm.Model(gamma, {"shape": jm.positive(), "rate": jm.positive()})
EFFECTS = jm.Model(effects, {"mu": 0.0, "between": jm.positive()}, support=jm.real())
COUNTS = jm.Model(counts, {"a": 0.0, "b": 0.0})


def mean(shape, rate):
    return shape / rate


def misses(limits, truth) -> bool:
    return not limits[0] <= truth <= limits[1]


def regular(rng: np.random.Generator) -> Iterator[tuple[str, bool]]:
    fit = GAMMA.fit(rng.gamma(2, 1 / 4, ROWS))
    for name, test in TESTS.items():
        yield f"{name}, two values", test(fit, {"shape": 2, "rate": 4}).pvalue < 0.05
        yield f"{name}, one-sided", test(fit, {"shape": 2}, alternative="less").pvalue < 0.05
        yield f"{name}, function", test(fit, lambda shape, rate: shape / rate - 0.5).pvalue < 0.05
    derived = fit.derive(mean)
    for method in ("wald", "profile"):
        yield f"{method} interval", misses(fit.confint(method=method)["shape"], 2)
        yield f"{method} interval, function", misses(derived.confint(method=method), 0.5)
    yield "region", not fit.region("shape", "rate", points=3).contains(2, 4)


def on_an_edge(rng: np.random.Generator) -> Iterator[tuple[str, bool]]:
    # An estimated variance is skewed, so these tests need more rows to reach their size.
    fit = EFFECTS.fit(rng.normal(size=25 * ROWS), on_failure="ignore")
    for name, test in TESTS.items():
        yield f"{name}, on an edge", test(fit, {"between": 0}).pvalue < 0.05
    yield "LR, on an edge with a value", jm.lr_test(fit, {"mu": 0, "between": 0}).pvalue < 0.05


def misspecified(rng: np.random.Generator) -> Iterator[tuple[str, bool]]:
    x, group = rng.normal(size=5 * ROWS), np.arange(5 * ROWS) // 4
    frailty = rng.gamma(2, 1 / 2, group.max() + 1)[group]
    data = {"x": x, "y": rng.poisson(frailty * np.exp(0.5 + 0.3 * x))}
    fit = COUNTS.fit(data, cluster=group)
    for name in ("Wald", "score"):
        yield f"{name}, clustered", TESTS[name](fit, {"a": 0.5}).pvalue < 0.05
    yield "wald interval, clustered", misses(fit.confint()["a"], 0.5)


def main(reps: int = 2000) -> bool:
    rng, error, passed = np.random.default_rng(0), np.sqrt(0.05 * 0.95 / reps), True
    for design in (regular, on_an_edge, misspecified):
        outcomes = [dict(design(rng)) for _ in range(reps)]
        for name in outcomes[0]:
            rate = np.mean([outcome[name] for outcome in outcomes])
            passed &= (near := abs(rate - 0.05) < 3.5 * error)
            print(f"{name:32}{rate:.4f} ± {error:.4f}{'' if near else '  FAILED'}", flush=True)
    return passed


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
