"""Each kind of trouble in ``hard.py`` again, with another density, scale or size.

Right values come from closed forms, SciPy or statsmodels. Entries that have none are left out.
"""

import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
from jax import nn
from jax.scipy import special, stats
from numpy.random import RandomState
from scipy import stats as scipy_stats

from tests.cases.hard import Hard

GUISES = []
POSITIVE, UNIT = "positive", "unit"


def guise(name, logpdf, start, data, outcome="converged", mentions="", **known):
    """A start is a value, or a pair of a constraint and a value."""
    pairs = {key: v if isinstance(v, tuple) else (None, v) for key, v in start.items()}
    constraints = {key: constraint for key, (constraint, _) in pairs.items()}
    start = {key: value for key, (_, value) in pairs.items()}
    known = {"params": None, "se": None, "mentions": tuple(mentions.split()), "why": ""} | known
    GUISES.append(Hard(name, logpdf, start, constraints, lambda: data, outcome, **known))


def glm(y, X, family):
    result = sm.GLM(y, X, family).fit(method="newton", tol=1e-13)
    return {"params": {"beta": result.params}, "se": {"beta": result.bse}}


def least_squares(y, X):
    """By Householder's QR, which does not square the condition number."""
    q, r = np.linalg.qr(X)
    beta, sigma = np.linalg.solve(r, q.T @ y), np.sqrt(np.mean((y - q @ (q.T @ y)) ** 2))
    se = sigma * np.linalg.norm(np.linalg.inv(r), axis=1)
    return {"params": {"beta": beta}, "se": {"beta": se}}


def linear(y, X, beta, sigma):
    return stats.norm.logpdf(y, X @ beta, sigma)


def probit(y, X, beta):
    return stats.norm.logcdf((2 * y - 1) * (X @ beta))


def logit(y, X, beta):
    return stats.bernoulli.logpmf(y, nn.sigmoid(X @ beta))


def counts(y, X, beta):
    return stats.poisson.logpmf(y, jnp.exp(X @ beta))


def exponential(y, rate):
    return stats.expon.logpdf(y, scale=1 / rate)


def weibull(y, shape, scale, shift=0.0):
    z = (y - shift) / scale
    return jnp.log(shape / scale) + (shape - 1) * jnp.log(z) - z**shape


def student(y, loc, scale, df):
    return stats.t.logpdf(y, df, loc, scale)


def two_variances(y, s, between, within):
    return stats.norm.logpdf(y, 0, jnp.sqrt(between + within * s))


def blend(y, shares, means, sds):
    return nn.logsumexp(jnp.log(shares) + stats.norm.logpdf(y, means, sds))


def multinomial(y, X, B):
    return nn.log_softmax(jnp.append(0, X @ B))[y]


def regression(size):
    return {"beta": np.zeros(size), "sigma": (POSITIVE, 1)}


rng = RandomState(2027)
ONES = np.ones(60)
X = np.c_[ONES, rng.normal(size=(60, 2))]
NOISE = rng.normal(size=60)
BINARY = 1.0 * (X @ [0.3, 1, -1] + NOISE > 0)
COUNTS = rng.poisson(np.exp(X @ [1, 0.4, -0.3]))
WAITS = rng.exponential(3, 60)
GROUP = np.arange(60) % 3
RATE = {"rate": (POSITIVE, 1)}
BETA = {"beta": np.zeros(3)}
LOCATION = {"loc": 0, "scale": (POSITIVE, 1)}
STUDENT = LOCATION | {"df": (POSITIVE, 5)}
POISSON_FIT = glm(COUNTS, X, sm.families.Poisson())
PROBIT_FIT = glm(BINARY, X, sm.families.Binomial(sm.families.links.Probit()))


def rate_of(y, count=60):
    return {"params": {"rate": 1 / np.mean(y)}, "se": {"rate": 1 / np.mean(y) / np.sqrt(count)}}


# Scales and starts

y = -3e11 + 50 * rng.logistic(size=60)
loc, scale = scipy_stats.logistic.fit(y + 3e11)
guise(
    "offset_response/logistic",
    stats.logistic.logpdf,
    LOCATION,
    {"x": y},
    params={"loc": loc - 3e11},
)

powers = np.vander(np.arange(1961.0, 2021), 4, increasing=True)
y = 1e-4 * (powers[:, 1] - 1990) ** 3 + NOISE
data = {"y": y, "X": powers}
guise("offset_covariate/cubic_in_year", linear, regression(4), data, **least_squares(y, powers))
guise("tiny_scale/exponential", exponential, RATE, {"y": 1e-15 * WAITS}, **rate_of(1e-15 * WAITS))

units = np.array([1, 1e6, 1e-6])
known = {key: {"beta": values["beta"] / units} for key, values in POISSON_FIT.items()}
data = {"y": COUNTS, "X": X * units}
guise("overflowing_step/counts", counts, {"beta": np.array([0, 1e-5, 0])}, data, **known)

known = {"params": PROBIT_FIT["params"], "se": {"beta": PROBIT_FIT["se"]["beta"] / 1e6}}
data = {"y": BINARY, "X": X, "w": 1e12 * ONES}
guise("huge_likelihood/probit", probit, BETA, data, weights="w", **known)

start, known = {"p": (UNIT, 1 - 1e-15)}, {"params": {"p": BINARY.mean()}}
guise("start_near_edge/bernoulli", stats.bernoulli.logpmf, start, {"k": BINARY}, **known)

start = {"shares": ("simplex", np.ones(2) / 2), "means": np.zeros(2), "sds": (POSITIVE, np.ones(2))}
guise("saddle_start/equal_components", blend, start, {"y": NOISE + 8 * (GROUP == 0)})

# No maximum, or many

data = {"y": 1.0 * (X @ [1, 2, -1] > 0), "X": X}
guise("separation/probit", probit, BETA, data, "diverged", "beta")

rare = np.c_[X[:, :2], np.arange(60) < 4]
data = {"y": np.where(rare[:, 2], 1, GROUP), "X": rare}
guise("partial_separation/multinomial", multinomial, {"B": np.zeros((3, 2))}, data, "diverged", "B")

line = np.c_[ONES, np.linspace(-30, 30, 60)]
y = 1.0 * np.r_[np.zeros(29), 1, 0, np.ones(29)]
known = glm(y[12:-12], line[12:-12], sm.families.Binomial())  # the others fit to within 1e-10
guise("near_separation/one_swap", logit, {"beta": np.zeros(2)}, {"y": y, "X": line}, **known)

start = {"between": (POSITIVE, 1), "within": (POSITIVE, 2)}
data = {"y": NOISE, "s": ONES}
guise("ridge/two_variances", two_variances, start, data, "unidentified", "between within")

data = {"y": COUNTS, "X": X * [1, 1, 0]}
guise("no_information/zero_column", counts, BETA, data, "unidentified", "beta")

data = {"y": np.sign(NOISE) * (1 + GROUP), "s": 1.0 + GROUP}
known = {"params": {"between": 0, "within": 2}, "se": {"within": 2 * np.sqrt(2 / 60)}}
guise("edge_zero/variance_component", two_variances, start, data, "boundary", "between", **known)

data, known = {"k": ONES}, {"params": {"p": 1}}
guise(
    "edge_upper/all_ones",
    stats.bernoulli.logpmf,
    {"p": (UNIT, 0.5)},
    data,
    "boundary",
    "p",
    **known,
)

data = {"k": np.array([1, 0]), "w": np.array([1e10 - 3, 3])}
known = {"params": {"p": 1 - 3e-10}, "se": {"p": np.sqrt(3) * 1e-10}, "weights": "w"}
guise("near_edge/almost_sure", stats.bernoulli.logpmf, {"p": (UNIT, 0.5)}, data, **known)

guise(
    "empty_category/transition_matrix",
    lambda to, origin, P: jnp.log(P[origin, to]),
    {"P": ("simplex", np.full((2, 3), 1 / 3))},
    {"to": np.array([1, 1, 2, 1, 0, 1, 2, 2]), "origin": np.repeat([0, 1], 4)},
    "boundary",
    "P",
    params={"P": np.array([[0, 0.75, 0.25], [0.25, 0.25, 0.5]])},
)

FLAT = np.linspace(-1, 1, 60)
guise("limit_at_infinity/student", student, STUDENT, {"y": FLAT}, "diverged", "df")
guise(
    "limit_at_zero/beta_binomial",
    lambda y, p, rho: stats.betabinom.logpmf(y, 10, p * (1 / rho - 1), (1 - p) * (1 / rho - 1)),
    {"p": (UNIT, 0.5), "rho": (UNIT, 0.3)},
    {"y": 3 + GROUP},
    "boundary",
    "rho",
    params={"p": 0.4, "rho": 0},
    se={"p": np.sqrt(0.24 / 600)},
)
data = {"y": X @ [1, 2, 3], "X": X}
guise("collapsing_scale/exact_plane", linear, regression(3), data, "diverged", "sigma")

# Supports and kinks

y = 1e6 + 1e-2 * rng.uniform(size=60)
guise(
    "support_upper/both_ends",
    lambda y, low, high: stats.uniform.logpdf(y, low, high - low),
    {"low": 0, "high": 2e6},
    {"y": y},
    "nonregular",
    "low high",
    params={"low": y.min(), "high": y.max()},
)
y = 1e-3 * np.exp(WAITS / 6)
start = {"b": (POSITIVE, 1), "scale": (POSITIVE, 1e-5)}
known = {"params": {"scale": y.min(), "b": 1 / np.log(y / y.min()).mean()}}
guise("support_lower/pareto", stats.pareto.logpdf, start, {"x": y}, "nonregular", "scale", **known)

start = {"shape": (POSITIVE, 1.5), "scale": (POSITIVE, 1)}
data = {"y": 100 + rng.weibull(0.6, 60)}
guise("support_pole/weibull", weibull, start | {"shift": 95}, data, "diverged", "shift")
guise("support_regular/weibull", weibull, start | {"shift": 0}, {"y": 10 + rng.weibull(3, 400)})

y = X @ [1, 2, 3] + NOISE
guise(
    "kink/median_regression",
    lambda y, X, beta, sigma: stats.laplace.logpdf(y, X @ beta, sigma),
    regression(3),
    {"y": y, "X": X},
    "nonregular",
    "beta",
)
guise(
    "piecewise_smooth/split_normal",
    lambda y, loc, s: -(((y - loc) / jnp.where(y < loc, s, 2 * s)) ** 2) / 2 - jnp.log(s),
    {"loc": 50, "s": (POSITIVE, 1)},
    {"y": np.array([0.0, 5])},
    params={"loc": 1, "s": np.sqrt(2.5)},
)

guise(
    "support_pole/bent_wall",
    lambda y, scale, xi: -jnp.log(scale) - (1 + 1 / xi) * jnp.log1p(xi * y / scale),
    {"scale": (POSITIVE, 1), "xi": 0.1},
    {"y": RandomState(0).beta(2, 0.5, 40)},
    "diverged",
)
guise(
    "limit_at_infinity/bent_valley",
    lambda y, shift, mu, sigma: (
        stats.norm.logpdf(jnp.log(y - shift), mu, sigma) - jnp.log(y - shift)
    ),
    {"shift": 0, "mu": 0, "sigma": (POSITIVE, 1)},
    {"y": 20 - RandomState(0).gamma(8, 0.5, 100)},
    "diverged",
)
guise(
    "collapsing_scale/singular_covariance",
    stats.multivariate_normal.logpdf,
    {"mean": np.zeros(2), "cov": ("covariance", np.eye(2))},
    {"x": np.c_[NOISE, 3 - 2 * NOISE]},
    "diverged",
    "cov",
)

# Derivatives that JAX gets wrong

y = WAITS * (GROUP > 0)
guise(
    "untaken_branch/hurdle_weibull",
    lambda y, p, shape, scale: jnp.where(
        y == 0, jnp.log(p), jnp.log1p(-p) + weibull(y, shape, scale)
    ),
    start | {"p": (UNIT, 0.5)},
    {"y": y},
    params={"p": 1 / 3},
    se={"p": np.sqrt(2 / 9 / 60)},
)
guise(
    "zero_log_zero/zero_dose",
    lambda y, dose, slope, power: stats.poisson.logpmf(y, slope * dose**power),
    {"slope": (POSITIVE, 1), "power": 1},
    {"y": np.array([0, 0, 2, 4, 11, 13]), "dose": np.array([0.0, 0, 1, 1, 2, 2])},
    params={"slope": 3, "power": 2},
    se={"slope": np.sqrt(1.5)},
)
edges, bins = np.array([-np.inf, 0, 1, np.inf]), np.repeat([0, 1, 2], [10, 25, 15])
z = scipy_stats.norm.ppf([0.2, 0.7])
guise(
    "infinite_limit/binned_normal",
    lambda low, high, loc, scale: jnp.log(
        stats.norm.cdf(high, loc, scale) - stats.norm.cdf(low, loc, scale)
    ),
    LOCATION,
    {"low": edges[bins], "high": edges[bins + 1]},
    params={"loc": -z[0] / np.ptp(z), "scale": 1 / np.ptp(z)},
)


def pareto_or_exponential(y, scale, xi):
    general = -(1 + 1 / xi) * jnp.log1p(xi * y / scale)
    return jnp.where(xi == 0, -y / scale, general) - jnp.log(scale)


y = scipy_stats.genpareto.ppf(np.linspace(0.01, 0.99, 60), 0.4)
start = {"scale": (POSITIVE, y.mean()), "xi": 0}
guise("special_case_start/generalised_pareto", pareto_or_exponential, start, {"y": y})
guise(
    "wrong_autodiff_hessian/beta_binomial",
    lambda y, a, b: stats.betabinom.logpmf(y, 2, a, b),
    {"a": (POSITIVE, 2), "b": (POSITIVE, 2)},
    {"y": GROUP},
    params={"a": 1, "b": 1},
    se=dict.fromkeys("ab", np.sqrt(56 / 3 / 60)),  # a row's information is [[14, -13], ...] / 36
)
guise(
    "missing_derivative/truncated_beta",
    lambda y, a, b: stats.beta.logpdf(y, a, b) - stats.beta.logcdf(0.8, a, b),
    {"a": (POSITIVE, 1), "b": (POSITIVE, 1)},
    {"y": 0.8 * rng.beta(2, 2, 60)},
)

# Data as they are held

age = rng.randint(20, 120, 60)
known = least_squares(NOISE, np.c_[ONES, age**2, age**3])
guise(
    "integer_overflow/int8",
    lambda y, age, beta, sigma: linear(y, jnp.array([1, age * age, age**3]), beta, sigma),
    regression(3),
    {"y": NOISE, "age": age.astype(np.int8)},
    **known,
)
guise(
    "integer_response/booleans",
    lambda y, p: special.xlogy(y, p) + special.xlog1py(1 - y, -p),
    {"p": (UNIT, 0.5)},
    {"y": BINARY > 0},
    params={"p": BINARY.mean()},
)
y = WAITS.astype(np.float16)
guise("float32/half_precision", exponential, RATE, {"y": y}, **rate_of(y.astype(float)))
guise("column_vector/counts", counts, BETA, {"y": COUNTS[:, None], "X": X}, **POISSON_FIT)

data = {"y": np.r_[-1, np.nan, WAITS], "w": np.r_[0, 0, ONES]}
guise("zero_weight/missing_value", exponential, RATE, data, weights="w", **rate_of(WAITS))

# Refusals

guise("impossible_row/coded_one_two", logit, BETA, {"y": BINARY + 1, "X": X}, "error", "'y'")
start = {"shape": (POSITIVE, 2.5), "scale": (POSITIVE, 1), "shift": 1}
guise("start_outside_support/weibull", weibull, start, {"y": WAITS}, "error", "'y'")
start = {"shares": ("simplex", np.ones(2)), "means": np.zeros(2), "sds": (POSITIVE, np.ones(2))}
guise("start_outside_constraint/simplex", blend, start, {"y": NOISE}, "error", "shares")
data = {"y": BINARY, "X": np.ma.masked_greater(X, 1.5)}
guise("missing_value/masked_matrix", probit, BETA, data, "error", "'X'")
data = {"y": GROUP + 1, "X": X}
guise("index_out_of_range/response", multinomial, {"B": np.zeros((3, 2))}, data, "error", "'y'")
data = {"y": X[:, 1:], "X": X}
guise("not_scalar/vector_response", linear, regression(3), data, "error", "shape")
