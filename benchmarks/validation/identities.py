"""The share of seeds on which correct models fail the identity check, beside its level.

Run as ``python -m benchmarks.validation.identities [seeds]``.
"""

import sys

import jax.numpy as jnp
import numpy as np

import jaxmle as jm
from benchmarks.jobs._families import GAMMA, LOGIT, POISSON, covariates

LEVELS = np.array([0.2, 0.05, 0.01, 0.001])


def gev(y, loc, scale, xi):
    log_t = -jnp.log1p(xi * (y - loc) / scale) / xi
    return (xi + 1) * log_t - jnp.exp(log_t) - jnp.log(scale)


def main(seeds: int) -> None:
    extremes = jm.Model(
        gev,
        {"loc": 0.0, "scale": jm.positive(), "xi": -0.1},
        support=lambda loc, scale, xi: jm.interval(-np.inf, loc - scale / xi),
    )
    cases = {
        "gamma, n = 1": (GAMMA.model, GAMMA.truth, {"n": 1}),
        "gamma, n = 20": (GAMMA.model, GAMMA.truth, {"n": 20}),
        "logit, n = 20": (LOGIT.model, LOGIT.truth, LOGIT.design(covariates(20))),
        "Poisson, n = 20": (POISSON.model, POISSON.truth, POISSON.design(covariates(20))),
        "GEV, n = 20": (extremes, {"loc": 3.0, "scale": 2.0, "xi": -0.18}, {"n": 20}),
    }
    print(f"{'level':<18}", *(f"{level:7.3f}" for level in LEVELS))
    for name, (model, truth, design) in cases.items():
        checks = (
            jm.check_identities(model, truth, reps=1000, seed=s, **design) for s in range(seeds)
        )
        pvalues = np.array([check.pvalue for check in checks])
        print(f"{name:<18}", *(f"{np.mean(pvalues <= level):7.3f}" for level in LEVELS), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
