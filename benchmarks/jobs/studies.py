"""Simulation studies: draw, fit from the true values, and take standard errors.

Each side draws in its own way. The answers are compared on a few of jaxmle's samples.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optimistix

import jaxmle as jm
from benchmarks.jobs._families import FAMILIES, GAMMA, Family, covariates, entries
from benchmarks.timing import Race, Side, race, same_fit

_COMPARED = 5


def run(quick: bool) -> Iterator[Race]:
    for family in (GAMMA,) if quick else FAMILIES:
        for rows in (100,) if quick else (20, 100, 1000):
            yield from races(family, rows, 2000 if quick else 2_000_000 // max(rows, 100))


def races(family: Family, rows: int, reps: int, *, vmapped: bool = True) -> Iterator[Race]:
    x, job = covariates(rows), f"study, {family.name}, n = {rows:,}"
    options = {"seed": 0, **family.design(x)}
    samples = family.model.simulate(family.truth, reps=_COMPARED, **options)
    looped, batched = reps // 50, reps // 10
    if jax.default_backend() != "cpu":
        reps = batched = 10 * reps  # or neither side would fill the device

    def study() -> Any:
        result = jm.sampling_distribution(family.model, family.truth, reps=reps, **options)
        return entries(result.estimates), entries(result.se), result.status

    def agree(ours: Any, fit: Callable[[np.ndarray], Any]) -> bool:
        regular = np.flatnonzero(ours[2][:_COMPARED] == jm.Status.CONVERGED)
        return all(same_fit((ours[0][i], ours[1][i]), fit(samples[i])) for i in regular)

    ours = Side("jaxmle", study, reps)
    yield race(job, ours, [_loop(family, x, looped)], agree=agree, target=20 if rows < 1e3 else 5)
    if vmapped:
        yield race(job, ours, [_vmapped(family, x, batched)], agree=agree, target=2)


def _loop(family: Family, x: np.ndarray, reps: int) -> Side:
    rng, start = np.random.default_rng(0), family.theta

    def fit(y: np.ndarray) -> Any:
        return family.by_iminuit(y, x, start)

    def work() -> Any:
        for _ in range(reps):
            fit(family.draw(rng, x))
        return fit

    return Side("iminuit + Numba", work, reps)


def _vmapped(family: Family, x: np.ndarray, reps: int) -> Side:
    positive, theta = family.positive, family.theta
    start = np.where(positive, np.log(abs(theta)), theta)
    solver = optimistix.BFGS(rtol=1e-6, atol=1e-6)

    def declared(u: Any) -> Any:
        return jnp.where(positive, jnp.exp(u), u)

    def cost(theta: Any, y: Any) -> Any:
        if "beta" not in family.truth:
            return -family.logpdf(y, *theta).mean()
        return -family.logpdf(y, x, theta[:3], *theta[3:]).mean()

    def fit(y: Any) -> Any:
        found = optimistix.minimise(
            lambda u, y: cost(declared(u), y), solver, start, y, max_steps=100, throw=False
        )
        estimate = declared(found.value)
        return estimate, jnp.sqrt(jnp.diag(jnp.linalg.inv(jax.hessian(cost)(estimate, y))) / len(y))

    study = jax.jit(jax.vmap(lambda key: fit(family.jax_draw(key, x))))
    keys, one = jax.random.split(jax.random.key(0), reps), jax.jit(fit)

    def work() -> Any:
        jax.block_until_ready(study(keys))
        return one

    return Side("vmap of optimistix", work, reps)
