"""The main job on real data: ``python -m jaxmle``."""

import io
import sys

from jax.scipy.stats import gamma

import jaxmle as jm
from jaxmle._numerics.arrays import Array

# Hours between failures of one Boeing 720's air conditioning (Proschan 1963, Technometrics 5).
HOURS = [
    3, 5, 5, 13, 14, 15, 22, 22, 23, 30, 36, 39, 44, 46, 50, 72, 79, 88, 97, 102, 139, 188, 197, 210
]  # fmt: skip


def waiting_time(hours: Array, shape: Array, mean: Array) -> Array:
    return gamma.logpdf(hours, shape, scale=mean / shape)


def main() -> None:
    params = {"shape": jm.positive(), "mean": jm.positive()}
    model = jm.Model(waiting_time, params, support=jm.positive())
    fit = model.fit(HOURS)
    print(fit, end="\n\n", flush=True)
    print(jm.check_identities(model, fit.params, n=len(HOURS)), end="\n\n", flush=True)
    print(jm.sampling_distribution(model, fit.params, n=len(HOURS), reps=10_000, seed=0))


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a code page has no θ
    main()
