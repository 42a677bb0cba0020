"""The exact ARMA(1,1) likelihood, with standard errors, against statsmodels' ARIMA."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from scipy.signal import lfilter
from statsmodels.tsa.arima.model import ARIMA

import jaxmle as jm
from benchmarks.timing import Race, Side, race


def arma(level, phi, theta, mean, sigma):
    """The innovations algorithm: each value's density, given those before it."""

    def step(state, x):
        forecast, ratio = state
        following = phi * x + theta * (x - forecast) / ratio, 1 + theta**2 * (1 - 1 / ratio)
        return following, state

    stationary = (1 + 2 * phi * theta + theta**2) / (1 - phi**2)
    _, (forecast, ratio) = jax.lax.scan(step, (0.0, stationary), level - mean)
    return norm.logpdf(level, mean + forecast, sigma * jnp.sqrt(ratio))


def draw_arma(key, n, phi, theta, mean, sigma):
    """A stationary series: an AR(1), passed through the moving average."""
    shocks = sigma * jax.random.normal(key, (n + 1,))
    first = shocks[0] / jnp.sqrt(1 - phi**2)
    _, rest = jax.lax.scan(lambda x, shock: (phi * x + shock,) * 2, first, shocks[1:])
    return mean + rest + theta * jnp.append(first, rest[:-1])


PARAMS = {
    "phi": jm.interval(-1, 1),
    "theta": jm.interval(-1, 1),
    "mean": 0.0,
    "sigma": jm.positive(),
}


def run(quick: bool) -> Iterator[Race]:
    model = jm.Model(arma, PARAMS, dependent=True)
    for rows in (100,) if quick else (100, 2000):
        shocks = np.random.default_rng(rows).normal(0, 0.7, rows + 200)
        yield _race(model, 2 + lfilter([1, 0.3], [1, -0.75], shocks)[200:], 3 if rows < 1000 else 1)


def _race(model: jm.Model, level: np.ndarray, fits: int) -> Race:
    def ours():
        fit = model.fit(level)
        return list(fit.params.values()), list(fit.se.values())

    def theirs(**options):
        # "approx" is its observed information. Its default, the outer product, is not the same.
        result = ARIMA(level, order=(1, 0, 1)).fit(cov_type="approx", **options)
        mean, phi, theta, variance = result.params
        sigma = np.sqrt(variance)
        return [phi, theta, mean, sigma], result.bse[[1, 2, 0, 3]] / [1, 1, 1, 2 * sigma]

    def side(name, fit):
        return Side(name, lambda: [fit() for _ in range(fits)][-1], fits)

    peers = [
        side("ARIMA", lambda: theirs(start_params=[0.0, 0.0, 0.0, 1.0])),
        side("ARIMA, own start", theirs),
        side("ARIMA, innovations", lambda: theirs(method="innovations_mle")),
    ]
    return race(f"ARMA(1,1), {len(level):,} rows", side("jaxmle", ours), peers, target=2)
