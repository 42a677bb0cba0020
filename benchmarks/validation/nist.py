"""NIST's 27 certified nonlinear regressions, posed as normal likelihoods, from both starts.

Run ``python -m benchmarks.validation.nist FOLDER``, where the folder holds the ``.dat`` files of
NIST's Statistical Reference Datasets (https://www.itl.nist.gov/div898/strd/nls/nls_main.shtml).
A run passes with six certified digits, or with the certified residual sum of squares.
"""

import argparse
import re
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

import jaxmle as jm


def rational(b, x):
    top, bottom = jnp.split(b, [len(b) // 2 + 1])
    return jnp.polyval(top[::-1], x) / (1 + x * jnp.polyval(bottom[::-1], x))


def cycles(b, x):
    angles = 2 * jnp.pi * x / jnp.array([12, b[3], b[6]])
    return b[0] + b[1::3] @ jnp.cos(angles) + b[2::3] @ jnp.sin(angles)


def peaks(b, x):
    return b[0] * jnp.exp(-b[1] * x) + b[2::3] @ jnp.exp(-(((x - b[3::3]) / b[4::3]) ** 2))


MEANS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD Misra1a": lambda b, x: b[0] * (1 - jnp.exp(-b[1] * x)),
    "Chwirut1 Chwirut2": lambda b, x: jnp.exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "Eckerle4": lambda b, x: b[0] / b[1] * jnp.exp(-(((x - b[2]) / b[1]) ** 2) / 2),
    "ENSO": cycles,
    "Gauss1 Gauss2 Gauss3": peaks,
    "Hahn1 Thurber": rational,
    "Kirby2": rational,
    "Lanczos1 Lanczos2 Lanczos3": lambda b, x: b[::2] @ jnp.exp(-b[1::2] * x),
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * jnp.exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1:3] @ jnp.exp(-x * b[3:]),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x: b[0] - b[1] * x[0] * jnp.exp(-b[2] * x[1]),
    "Rat42": lambda b, x: b[0] / (1 + jnp.exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + jnp.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - jnp.arctan(b[2] / (x - b[3])) / jnp.pi,
}


def read(path):
    """The data, both starts, the certified values and the certified residual sum of squares."""
    head, _, body = path.read_text().rpartition("\nData:")
    table = np.loadtxt(body.splitlines()[1:])
    response = np.log(table[:, 0]) if "log[y]" in head else table[:, 0]
    *starts, certified, _ = np.loadtxt(re.findall(r"b\d+ +=(.*)", head)).T
    squares = float(head.partition("Residual Sum of Squares:")[2].split()[0])
    return {"y": response, "x": table[:, 1:].squeeze()}, starts, certified, squares


def runs(folder, names, mean):
    """Fit the problems that share a mean function, and say whether each run passed."""
    model = None
    for name in names.split():
        data, starts, certified, squares = read(folder / f"{name}.dat")
        params = {"b": starts[0], "sigma": jm.positive()}
        model = model or jm.Model(lambda y, x, b, sigma: norm.logpdf(y, mean(b, x), sigma), params)
        for number, start in enumerate(starts, 1):
            fit = model.fit(data, init={"b": start}, on_failure="ignore")
            error = np.max(abs(fit.params["b"] / certified - 1))
            excess = fit.params["sigma"] ** 2 * fit.nobs / squares - 1
            passed = error < 1e-6 or abs(excess) < 1e-9
            print(
                f"{name:9} start {number}  {fit.status!s:12} {fit.steps:5} steps  error "
                f"{error:7.1e}  excess of squares {excess:8.1e}  {'' if passed else 'FAILED'}"
            )
            yield passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    results = [passed for names, mean in MEANS.items() for passed in runs(folder, names, mean)]
    print(f"{sum(results)} of {len(results)} runs passed")
    sys.exit(not all(results))
