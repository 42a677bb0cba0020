"""How much of a gamma shape's bias each correction removes, at n = 30."""

import jax.numpy as jnp
import numpy as np
from jax.lax import lgamma

import jaxmle as jm

REPS = 100_000


def gamma(y, shape, rate):
    return shape * jnp.log(rate * y) - rate * y - jnp.log(y) - lgamma(shape)


MODEL = jm.Model(gamma, {"shape": jm.positive(), "rate": jm.positive()}, support=jm.positive())


def shape_errors(bias: str | None, reps: int, shape: float = 2.0) -> np.ndarray:
    """Each replicate's error, NaN if it failed. Every method sees the same samples."""
    study = jm.sampling_distribution(
        MODEL, {"shape": shape, "rate": 3.0}, n=30, reps=reps, seed=1, fit_options={"bias": bias}
    )
    return study.estimates["shape"] - shape


if __name__ == "__main__":
    for shape in 0.23, 2.0:
        for bias in None, "cox-snell", "firth":
            errors = shape_errors(bias, REPS, shape)
            mcse = errors.std() / np.sqrt(REPS)
            print(f"shape {shape}, bias={bias}: {errors.mean():.5f} ± {mcse:.5f}", flush=True)
