"""How often a default fit reaches the good maximum from a plausible start, against Minuit.

Run ``python -m benchmarks.validation.basins``. Each likelihood has several maxima, or kinks, or
grows without limit somewhere. Minuit gets the same function, start and limits, and its default
strategy. The run fails if Minuit succeeds more often on any problem.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from iminuit import Minuit
from jax.scipy import special, stats

import jaxmle as jm

Values = dict[str, float]
Table = dict[str, np.ndarray]


class Problem(NamedTuple):
    logpdf: Callable[..., Any]
    start: Values
    positive: tuple[str, ...]
    draw: Callable[[np.random.Generator], Table]
    is_good: Callable[[Values, Table], bool]

    def model(self) -> jm.Model:
        domains = {name: jm.positive(init=self.start[name]) for name in self.positive}
        return jm.Model(self.logpdf, self.start | domains)


def near(**ranges):
    return lambda found, _: all(low < found[name] < high for name, (low, high) in ranges.items())


def resonance(y, signal, background, mass, width, slope):
    falling = jnp.exp(-y / slope) / slope / -jnp.expm1(-10 / slope)
    intensity = signal * stats.norm.pdf(y, mass, width) + background * falling
    return jnp.log(intensity) - (signal + background) / 1050


def draw_resonance(rng):
    rest = rng.exponential(6, 3000)
    return {"y": np.r_[rng.normal(4, 0.2, 50), rest[rest < 10][:1000]]}


def spectral_line(y, x, level, height, centre, width, sigma):
    return stats.norm.logpdf(y, level + height / (1 + ((x - centre) / width) ** 2), sigma)


def draw_spectral_line(rng):
    x = np.linspace(640, 670, 150)
    return {"x": x, "y": rng.normal(10 + 3 / (1 + ((x - 656.3) / 0.6) ** 2), 0.7)}


def transit(y, t, flux, depth, middle, duration, sigma):
    return stats.norm.logpdf(y, flux - depth * jnp.exp(-(((t - middle) / duration) ** 2)), sigma)


def draw_transit(rng):
    t = np.linspace(0, 2, 300)
    return {"t": t, "y": rng.normal(1 - 0.01 * np.exp(-(((t - 1.2) / 0.05) ** 2)), 0.004)}


def sinusoid(y, t, amplitude, frequency, phase, sigma):
    return stats.norm.logpdf(y, amplitude * jnp.sin(frequency * t + phase), sigma)


def draw_sinusoid(rng):
    t = rng.uniform(0, 20, 80)
    return {"t": t, "y": rng.normal(1.5 * np.sin(2 * t + 0.5), 1)}


def von_mises(y, direction, kappa):
    return kappa * (jnp.cos(y - direction) - 1) - jnp.log(special.i0e(kappa))


def on_the_nearest_turn(found, data):
    return abs(found["direction"] - np.angle(np.exp(1j * data["y"]).sum())) < 0.05


def mixture(y, logit, first, second, narrow, wide):
    one = jax.nn.log_sigmoid(logit) + stats.norm.logpdf(y, first, narrow)
    return jnp.logaddexp(one, jax.nn.log_sigmoid(-logit) + stats.norm.logpdf(y, second, wide))


def draw_mixture(rng):
    return {"y": np.r_[rng.normal(3, 0.3, 25), rng.normal(0, 1.5, 125)]}


def extreme_value(y, loc, scale, shape):
    t = 1 + shape * (y - loc) / scale
    return -jnp.log(scale) - (1 + 1 / shape) * jnp.log(t) - t ** (-1 / shape)


def draw_extreme_value(rng):
    return {"y": 0.02 + 0.016 * (1 - rng.exponential(size=60) ** 0.25)}


def pareto(y, scale, shape):
    return -jnp.log(scale) - (1 + 1 / shape) * jnp.log1p(shape * y / scale)


def draw_pareto(rng):
    return {"y": 0.01 * (1 - rng.random(80) ** 0.3)}


def hinge(y, x, level, slope, change, knot, sigma):
    return stats.norm.logpdf(y, level + slope * x + change * jnp.maximum(x - knot, 0), sigma)


def draw_hinge(rng):
    x = np.sort(rng.uniform(0, 10, 40))
    return {"x": x, "y": rng.normal(1 + 0.2 * x + 0.8 * np.maximum(x - 6, 0), 0.6)}


def beats_a_grid_of_knots(found, data):
    x, y = data["x"], data["y"]

    def squares(knot):
        design = np.c_[np.ones_like(x), x, np.maximum(x - knot, 0)]
        return ((y - design @ np.linalg.lstsq(design, y)[0]) ** 2).sum()

    least = min(map(squares, np.r_[x[1:-1], np.linspace(x[1], x[-2], 500)]))
    return squares(found["knot"]) < least * (1 + 1e-4)


PROBLEMS = {
    "A resonance on a falling background": Problem(
        resonance,
        {"signal": 30.0, "background": 800.0, "mass": 3.9, "width": 0.3, "slope": 5.0},
        ("background", "width", "slope"),
        draw_resonance,
        near(mass=(3.7, 4.3), width=(0.06, 0.6)),
    ),
    "A spectral line": Problem(
        spectral_line,
        {"level": 9.0, "height": 2.0, "centre": 655.5, "width": 1.0, "sigma": 1.0},
        ("width", "sigma"),
        draw_spectral_line,
        near(centre=(655.8, 656.8), width=(0.15, 2), height=(1, 9)),
    ),
    "A dip in a light curve": Problem(
        transit,
        {"flux": 1.0, "depth": 0.005, "middle": 1.15, "duration": 0.08, "sigma": 0.01},
        ("duration", "sigma"),
        draw_transit,
        near(middle=(1.17, 1.23), duration=(0.02, 0.12)),
    ),
    "The frequency of a sinusoid": Problem(
        sinusoid,
        {"amplitude": 1.0, "frequency": 1.95, "phase": 0.0, "sigma": 1.0},
        ("sigma",),
        draw_sinusoid,
        near(frequency=(1.9, 2.1), phase=(0.5 - np.pi / 2, 0.5 + np.pi / 2)),
    ),
    "A direction": Problem(
        von_mises,
        {"direction": 0.0, "kappa": 1.0},
        ("kappa",),
        lambda rng: {"y": rng.vonmises(1.2, 0.6, 30)},
        on_the_nearest_turn,
    ),
    "A small component of a mixture": Problem(
        mixture,
        {"logit": -1.0, "first": 2.5, "second": 0.5, "narrow": 0.5, "wide": 1.0},
        ("narrow", "wide"),
        draw_mixture,
        near(first=(2.7, 3.3), narrow=(0.1, 0.7)),
    ),
    "Extreme values on small numbers": Problem(
        extreme_value,
        {"loc": 0.0, "scale": 1.0, "shape": 0.1},
        ("scale",),
        draw_extreme_value,
        near(loc=(0.018, 0.022), scale=(0.002, 0.006), shape=(-0.7, 0.2)),
    ),
    "A generalised Pareto on small numbers": Problem(
        pareto,
        {"scale": 1.0, "shape": 0.1},
        ("scale",),
        draw_pareto,
        near(scale=(0.0015, 0.006), shape=(-0.8, 0.2)),
    ),
    "A line with a breakpoint": Problem(
        hinge,
        {"level": 0.0, "slope": 0.0, "change": 0.5, "knot": 5.0, "sigma": 1.0},
        ("sigma",),
        draw_hinge,
        beats_a_grid_of_knots,
    ),
}


def by_minuit(problem, loglik, data):
    names = list(problem.start)

    def cost(theta):
        value = float(loglik(dict(zip(names, theta, strict=True)), data))
        return -value if np.isfinite(value) else 1e30

    minuit = Minuit(cost, list(problem.start.values()), name=names)
    minuit.errordef = Minuit.LIKELIHOOD
    for name in problem.positive:
        minuit.limits[name] = (0, None)
    return minuit.migrad().values.to_dict()


def successes(problem, samples, seed):
    """How many samples we bring to the good maximum, and how many Minuit does."""
    model, rng = problem.model(), np.random.default_rng(seed)
    loglik = jax.jit(lambda params, data: problem.logpdf(**data, **params).sum())
    ours = theirs = 0
    for _ in range(samples):
        data = problem.draw(rng)
        ours += problem.is_good(model.fit(data, on_failure="ignore").params, data)
        theirs += problem.is_good(by_minuit(problem, loglik, data), data)
    return ours, theirs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    arguments, behind = parser.parse_args(), False
    print(f"{f'Good maxima in {arguments.samples} samples':40} jaxmle  Minuit")
    for title, problem in PROBLEMS.items():
        ours, theirs = successes(problem, arguments.samples, arguments.seed)
        print(f"{title:40} {ours:6} {theirs:7}", flush=True)
        behind |= ours < theirs
    sys.exit(int(behind))
