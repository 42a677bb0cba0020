"""Information and draws from a log-density and a support alone, against closed forms and SciPy."""

import functools
import inspect
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.scipy import stats as js
from jax.scipy.special import gammaln
from scipy import special, stats

import jaxmle as jm
from jaxmle import InputError, integers, interval, mixed, positive, real, unit
from jaxmle._likelihood.law.uniforms import uniforms

ONE = np.ones(1)


def make_model(logpdf, support=None, **options):
    """A model whose parameters are those of ``a`` and ``b`` that ``logpdf`` takes."""
    names = [name for name in "ab" if name in inspect.signature(logpdf).parameters]
    return jm.Model(logpdf, dict.fromkeys(names, 1.0), support=support, **options)


def gev(y, a, b):
    z = 1 + b * (y - a)
    return -(1 + 1 / b) * jnp.log(z) - z ** (-1 / b)


def two_modes(y, a, b):
    return jnp.logaddexp(np.log(0.7) + js.norm.logpdf(y, a), np.log(0.3) + js.norm.logpdf(y, b))


def zero_inflated(y, a, b):
    count = jnp.log1p(-a) + js.poisson.logpmf(y, b)
    return jnp.where(y == 0, jnp.logaddexp(jnp.log(a), count), count)


def tobit(y, a, b):
    return jnp.where(y == 0, js.norm.logcdf(-a / b), js.norm.logpdf(y, a, b))


def steps(y, a, b):
    return jnp.log(jnp.where(y < 0.3, a / 0.3, jnp.where(y < 0.71, b / 0.41, (1 - a - b) / 0.29)))


MODELS = {
    "normal": (lambda y, a, b: js.norm.logpdf(y, a, b), real()),
    "gamma": (lambda y, a, b: js.gamma.logpdf(y, a, scale=1 / b), positive()),
    "beta": (lambda y, a, b: js.beta.logpdf(y, a, b), unit()),
    "laplace": (lambda y, a, b: js.laplace.logpdf(y, a, b), real()),
    "t": (lambda y, a, b: js.t.logpdf(y, a, b), real()),
    "lognormal": (lambda y, a, b: js.norm.logpdf(jnp.log(y), a, b) - jnp.log(y), positive()),
    "pareto": (
        lambda y, a, b: jnp.log(a / b) - (a + 1) * jnp.log(y / b),
        lambda b: interval(b, np.inf),
    ),
    "gev": (gev, real()),
    "uniform": (lambda y, a, b: js.uniform.logpdf(y, a, b), real()),
    "gpd": (lambda y, a, b: -jnp.log(b) - (1 + 1 / a) * jnp.log1p(a * y / b), positive()),
    "cusp": (lambda y, a, b: jnp.log(a / 2) - gammaln(1 / a) - jnp.abs(y - b) ** a, real()),
    "two modes": (two_modes, real()),
    "steps": (steps, unit()),
    "poisson": (lambda y, a: js.poisson.logpmf(y, a), integers()),
    "bernoulli": (lambda y, a: js.bernoulli.logpmf(y, a), integers(0, 1)),
    "yule": (
        lambda y, a: jnp.log(a) + jax.scipy.special.betaln(y, a + 1),
        integers(1),
    ),
    "geometric": (lambda y, a: jnp.log(a) + y * jnp.log1p(-a), integers()),
    "binomial": (
        lambda y, a: gammaln(501.0) - gammaln(y + 1) - gammaln(501 - y)
        + y * jnp.log(a) + (500 - y) * jnp.log1p(-a),
        integers(0, 500),
    ),
    "zero-inflated": (zero_inflated, integers()),
    "tobit": (tobit, mixed(positive(), atoms=[0])),
}  # fmt: skip


@functools.cache
def model_for(name):
    return make_model(*MODELS[name])


def law_for(name):
    return model_for(name)._spec.law


class Case(NamedTuple):
    model: str
    theta: tuple
    information: Any
    cdf: Any
    tolerance: float = 1e-8


def trigamma(x):
    return special.polygamma(1, x)


def normal_case(a, b):
    return Case("normal", (a, b), np.diag([1, 2]) / b**2, stats.norm(a, b).cdf)


def gamma_case(a, b):
    information = [[trigamma(a), -1 / b], [-1 / b, a / b**2]]
    return Case("gamma", (a, b), information, stats.gamma(a, scale=1 / b).cdf)


def beta_case(a, b):
    return Case("beta", (a, b), np.diag(trigamma([a, b])) - trigamma(a + b), stats.beta(a, b).cdf)


def t_case(df):
    shape = (trigamma(df / 2) - trigamma((df + 1) / 2)) / 4 - (df + 5) / (
        2 * df * (df + 1) * (df + 3)
    )
    return Case("t", (df, 3.0), np.diag([shape, (df + 1) / (df + 3)]), stats.t(df, 3.0).cdf)


def gev_case(xi):
    """Prescott and Walden (1980), at scale 1."""
    p = (1 + xi) ** 2 * special.gamma(1 + 2 * xi)
    q = special.gamma(2 + xi) * (special.digamma(1 + xi) + (1 + xi) / xi)
    shape = (np.pi**2 / 6 + (1 - np.euler_gamma + 1 / xi) ** 2 - 2 * q / xi + p / xi**2) / xi**2
    cross = -(q - p / xi) / xi
    return Case("gev", (5.0, xi), [[p, cross], [cross, shape]], stats.genextreme(-xi, 5.0).cdf)


def gpd_case(a, b):
    """Smith (1984)."""
    information = np.array([[2, 1 / b], [1 / b, (1 + a) / b**2]]) / ((1 + a) * (1 + 2 * a))
    return Case("gpd", (a, b), information, stats.genpareto(a, 0, b).cdf)


def cusp_case(a, b):
    """With g = |y - b| ** a, which is gamma, the score of ``a`` is a constant less g log(g) / a."""
    k = 1 / a
    first = k * special.digamma(k + 1)
    second = k * (k + 1) * (special.digamma(k + 2) ** 2 + trigamma(k + 2))
    place = a**2 * special.gamma(2 - k) / special.gamma(k)
    information = np.diag([(second - first**2) / a**2, place])
    return Case("cusp", (a, b), information, stats.gennorm(a, b).cdf)


def two_modes_case(a, b):
    def cdf(y):
        return 0.7 * stats.norm.cdf(y, a) + 0.3 * stats.norm.cdf(y, b)

    return Case("two modes", (a, b), np.diag([0.7, 0.3]), cdf)


def yule_case(a):
    """Minus the Hessian is 1/a² − ψ′(a + 1) + ψ′(y + a + 1), summed by parts."""
    total = mpmath.nsum(
        lambda k: k * mpmath.beta(k, a + 1) / (k + a + 1) ** 2, [1, mpmath.inf], method="e"
    )
    return Case(
        "yule", (a,), [[1 / a**2 - 1 / (a + 1) ** 2 - float(total)]], stats.yulesimon(a).cdf
    )


def tobit_case(a, b):
    z = a / b
    pdf, cdf, hazard = stats.norm.pdf(z), stats.norm.cdf(z), stats.norm.pdf(z) / stats.norm.sf(z)
    cross = pdf * (z**2 + 1 - z * hazard)
    information = np.array([[cdf + pdf * (hazard - z), cross], [cross, 2 * cdf - z * cross]]) / b**2
    return Case("tobit", (a, b), information, lambda y: stats.norm.cdf(y, a, b) * (y >= 0))


CASES = [
    normal_case(1.0, 2.0),
    normal_case(3e-9, 1e-9),
    normal_case(-2e9, 1e9),
    normal_case(1e6, 1.0),
    normal_case(-1e-3, 1e-9),
    gamma_case(0.23, 5.35),
    gamma_case(0.02, 1e9),
    gamma_case(3000.0, 1e-9),
    beta_case(0.5, 0.3),
    beta_case(2.0, 700.0),
    beta_case(3.0, 0.1),
    beta_case(0.05, 0.05),
    gpd_case(-0.3, 2.0),
    gpd_case(2.0, 1e-9),
    cusp_case(1.5, 1000.0),
    cusp_case(0.9, 0.3),
    # A score with so strong a pole holds 1e-7 of the information where floats cannot reach.
    gpd_case(-0.45, 1.0)._replace(tolerance=1e-6),
    cusp_case(0.7, 0.3)._replace(tolerance=1e-6),
    Case("laplace", (0.37, 2.0), np.eye(2) / 4, stats.laplace(0.37, 2).cdf),
    t_case(1.0),
    t_case(0.3),
    Case("lognormal", (2.0, 6.0), np.diag([1, 2]) / 36, stats.lognorm(6, scale=np.exp(2)).cdf),
    Case("pareto", (0.5, 3.0), np.diag([4, 1 / 36]), stats.pareto(0.5, scale=3).cdf),
    gev_case(-0.18),
    gev_case(-0.35),
    gev_case(0.4),
    Case("uniform", (0.0, 3.0), np.diag([0, 1 / 9]), stats.uniform(0, 3).cdf),
    Case("uniform", (1e6, 2.0), np.diag([0, 1 / 4]), stats.uniform(1e6, 2).cdf),
    two_modes_case(-20.0, 30.0),
    two_modes_case(3e5, -17.0),
    Case(
        "steps",
        (0.2, 0.7),
        np.diag([1 / 0.2, 1 / 0.7]) + 10,
        lambda y: np.interp(y, [0, 0.3, 0.71, 1], [0, 0.2, 0.9, 1]),
    ),
    Case("poisson", (1e-3,), [[1e3]], stats.poisson(1e-3).cdf),
    Case("poisson", (4.2,), [[1 / 4.2]], stats.poisson(4.2).cdf),
    Case("poisson", (1e5,), [[1e-5]], stats.poisson(1e5).cdf),
    # The log-probability itself has rounding errors of 4e-6 here.
    Case("poisson", (1e9,), [[1e-9]], lambda y: special.ndtr(edgeworth(y, 1e9)), 1e-7),
    Case("bernoulli", (0.3,), [[1 / 0.21]], stats.bernoulli(0.3).cdf),
    Case("geometric", (1e-7,), [[1e14 / (1 - 1e-7)]], stats.geom(1e-7, -1).cdf),
    Case("binomial", (0.99,), [[500 / 0.0099]], stats.binom(500, 0.99).cdf),
    yule_case(0.8),
    Case(
        "zero-inflated",
        (0.2, 900.0),
        np.diag([1 / 0.16, 0.8 / 900]),
        lambda y: 0.2 * (y >= 0) + 0.8 * stats.poisson.cdf(y, 900),
    ),
    tobit_case(0.5, 2.0),
]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.model}{case.theta}")


def edgeworth(y, mean):
    """A Poisson's normal score, to within 1/mean."""
    z = (y + 0.5 - mean) / np.sqrt(mean)
    return z - (z**2 - 1) / (6 * np.sqrt(mean))


def assert_information(found, expected, tolerance):
    scale = np.sqrt(np.diag(expected))
    scale = np.where(scale > 0, scale, 1.0)
    assert np.abs((found - np.asarray(expected)) / np.outer(scale, scale)).max() < tolerance


def just_below(case, y):
    if isinstance(MODELS[case.model][1], type(integers())):
        return np.minimum(y - 1, np.nextafter(y, -np.inf))
    return np.where(np.abs(y) <= 1e-300, -1e-300, y - 4e-16 * np.abs(y))


@every_case
def test_information(case):
    params = dict(zip("ab", case.theta, strict=False))
    found = model_for(case.model).expected_information(params, n=1)
    assert_information(found, case.information, case.tolerance)


run = jax.jit(lambda drawer, *arguments: drawer(*arguments))


@every_case
def test_draws_invert_the_distribution_function(case):
    key, n = jax.random.key(1), 20_000
    if case.model == "beta" and case.cdf(1 - 2e-16) < 0.99:
        with pytest.raises(InputError, match="closer to 1 than floats can tell"):
            law_for(case.model).drawer(np.array(case.theta), {}, n)
        return
    y = np.asarray(run(law_for(case.model).drawer(np.array(case.theta), {}, n), key)["y"])
    u = np.asarray(uniforms(key, n))
    assert (u - case.cdf(y + 4e-16 * np.abs(y))).max() < case.tolerance
    assert (case.cdf(just_below(case, y)) - u).max() < case.tolerance


@every_case
def test_quantiles_and_tail_probabilities(case):
    law, theta = law_for(case.model), np.array(case.theta)
    y = np.concatenate([law.quantile(theta, {}, 1, q, theta != theta)[0] for q in (0.01, 0.6)])
    assert (case.cdf(y) > np.array([0.01, 0.6]) - case.tolerance).all()
    assert (case.cdf(just_below(case, y)) < np.array([0.01, 0.6]) + case.tolerance).all()
    below, at, above = np.exp(law.log_tails(theta, {"y": y}))
    up_to = below + at
    np.testing.assert_allclose(up_to + above, 1, atol=case.tolerance)
    np.testing.assert_allclose(up_to, case.cdf(y), atol=case.tolerance, rtol=0)
    np.testing.assert_allclose(below, case.cdf(just_below(case, y)), atol=case.tolerance, rtol=0)


TRACED = "beta", "two modes", "poisson", "tobit"


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [case for case in CASES if case.model in TRACED], ids=lambda c: f"{c.model}{c.theta}"
)
def test_traced_information_is_right_or_says_that_it_is_not(case):
    found, error = law_for(case.model).traced_information(np.array(case.theta), {}, ONE)
    if case.theta != (3e5, -17.0):  # only the search on the host finds a mode so far away
        assert error < 1000 * case.tolerance
    assert_information(found, case.information, max(error, 1e-8))
