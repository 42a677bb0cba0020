"""Generated densities, on which our value, score and Hessian must be those of plain JAX.

Run as ``python -m benchmarks.validation.rewrites [count] [first seed]``.

A density is a line of source, so a failure can be read and pasted. It is compared in the rows
where plain JAX is finite and does not feel a change in the last digits of its arguments.
"""

import re
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special, stats

from jaxmle._numerics.rowwise import take_apart
from jaxmle._numerics.sound import repair

ROWS, SIZE = 12, 3
TOLERANCE = 1e-7
JITTER = 1e-13  # a result that moves by a hundredth of the tolerance under this is ill conditioned
UNITS = (1.0, 1.0, 1e-4, 365.0, 1e6)
SLOT = re.compile(r"\b[RPUTKI]\d?\b")
NAMES = {"jax": jax, "jnp": jnp, "lax": lax, "special": special, "stats": stats}
# JAX's own betaln has only six digits from 8 upwards, and wrong derivatives at equal arguments.
OURS = NAMES | {"betaln": special.betaln}
PLAIN = NAMES | {"betaln": lambda a, b: lax.lgamma(a) + lax.lgamma(b) - lax.lgamma(a + b)}
# A probability near 1 does not feel its arguments' last digits, so its own are moved by `ulps`.
OURS["rounded"] = lambda probability, ulps: probability
PLAIN["rounded"] = lambda probability, ulps: probability * (1 - ulps * 2.0**-52)

# In a template, R is any real expression, P a positive one, U one in (0, 1), T a test, K a
# parameter and I an index. A letter stands for the same expression throughout a template; R2 is
# another. The data are y (real), t (positive, in units of `unit`), n (a count) and g (a code).
LEAVES = {
    "R": ["K", "K", "K * y", "y", "K * t / unit", "p[I]", "K - K2", "n", "0.5"],
    "P": ["jnp.exp(K)", "t / unit", "1 + K * K", "n + 1", "jnp.exp(K * y)", "2.0"],
    "U": ["jax.nn.sigmoid(K)", "stats.norm.cdf(y, K)", "0.3"],
    "T": ["g == 1", "y > 0", "n != 0", "K > 0", "K != 0", "K == 0", "abs(K) < 1e-8", "K == K2"],
    "K": ["p[0]", "p[1]", "p[2]"],
    "I": ["g", "2 - g", "(g + 1) % 3"],
}
BRANCHES = {
    "R": [
        "R + R2", "R - R2", "R * R2", "R / P", "-R", "R ** 2", "jnp.log(P)", "jnp.log1p(P)",
        "jnp.log(U)", "jnp.log(1 - U)", "jnp.log1p(-U)", "jnp.log(abs(U - U2))", "U - U2",
        "jnp.log(special.ndtr(R + P) - special.ndtr(R))", "(R + K * U) / P - (R + K * U2) / P",
        "jnp.expm1(R)", "jnp.tanh(R)", "jnp.sin(R)", "special.erf(R) - special.erf(R2)",
        "jnp.where(T, R, R2)", "jnp.where(T, R, R2 / K)", "jnp.select([T, T2], [R, R2], R3)",
        "jnp.where(T & (K != 0), jnp.expm1(K * R) / K, R2)",
        "jnp.where(T | (K == 0), R, jnp.expm1(K * R) / K)",
        "jnp.where(K == 0, t, jnp.expm1(-abs(K) * t / unit) / (-abs(K) / unit)) / unit",
        "jnp.where(jnp.isclose(K, 1), jnp.log(P), (P ** (1 - K) - 1) / (1 - K))",
        "lax.cond(T, lambda: R + 0.0, lambda: R2 / P)",
        "lax.switch(I, [lambda: R + 0.0, lambda: R2 + 0.0, lambda: P + 0.0])",
        "jnp.maximum(R, R2)", "jnp.clip(R, -0.7, P)", "abs(R)", "jnp.logaddexp(R, R2)",
        "jnp.maximum(R, 0) + jnp.log1p(jnp.exp(-abs(R)))", "special.log_ndtr(R)",
        "special.gammaln(P)", "special.digamma(P)", "betaln(P, P2)",
        "special.gammaln(P + P2) - special.gammaln(P)", "jnp.log(P + P2) - jnp.log(P)",
        "P * jnp.log(P + P2) - P * jnp.log(P)", "jnp.log(P / (P + P2))",
        "jnp.log(1 - P / (P + P2))", "special.xlogy(n, P)", "special.xlog1py(n, -U)",
        "stats.t.logpdf(y, P, R)", "stats.nbinom.logpmf(n, P, U)", "stats.norm.logpdf(y, R, P)",
        "stats.gamma.logpdf(t, P, scale=P2 * unit)", "stats.poisson.logpmf(n, P)",
        "special.logsumexp(jnp.array([R, R2]))", "jnp.array([R, R2, R3])[I]",
        "jnp.array([R, R2, y]) @ p", "jnp.diff(jnp.array([0, U, U2, 1]))[I]",
        "jnp.where(g > 0, p[g - 1], R)", "jnp.subtract(*jnp.array([R, R2]))",
        "(R).astype(jnp.float32).astype(int) * K",
        "lax.scan(lambda c, x: (jnp.tanh(c * x) + R, None), y, p)[0]",
        "lax.fori_loop(0, 3, lambda i, c: jnp.log1p(jnp.exp(c * p[i])), R + 0.0)",
    ],
    "P": [
        "P + P2", "P * P2", "P / P2", "jnp.exp(R)", "jnp.sqrt(P)", "P ** R", "jax.nn.softplus(R)",
        "jnp.where(T, P, P2)", "U",
    ],
    "U": [
        "1 - U", "U * U2", "jax.nn.sigmoid(R)", "1 / (1 + jnp.exp(R))", "special.ndtr(R)",
        "-jnp.expm1(-P)", "1 - jnp.exp(-P)", "jnp.exp(-P)", "0.5 * (1 + special.erf(R))",
        "(1 + jnp.tanh(R)) / 2", "special.gammaincc(n, P)", "stats.gamma.cdf(P, n + 0.5)",
        "special.betainc(n + 1, 2.5, U)", "stats.expon.cdf(t, scale=P * unit)",
        "stats.laplace.cdf(y, R)", "jnp.where(T, U, 1.0)", "P / (P + P2)", "U ** P",
        "1 / (1 + P)",
    ],
    "T": ["T & T2", "T | T2", "~T", "R > R2", "T ^ T2"],
}  # fmt: skip


def expression(rng: np.random.Generator, kind: str, depth: int) -> str:
    """The source of a random expression of this kind."""
    is_branch = depth > 0 and kind in BRANCHES and rng.random() < 0.85
    template = rng.choice((BRANCHES if is_branch else LEAVES)[kind])
    parts = {
        name: expression(rng, name[0], depth - 1) for name in dict.fromkeys(SLOT.findall(template))
    }
    source = SLOT.sub(lambda slot: parts[slot[0]], template)
    source = f"jnp.asarray({source})" if source[0].isdigit() and kind != "T" else f"({source})"
    return f"rounded({source}, ulps)" if kind == "U" else source


def problem(seed: int) -> tuple[str, np.ndarray, dict[str, np.ndarray]]:
    """A density's source, a point and some rows."""
    rng = np.random.default_rng(seed)
    unit = rng.choice(UNITS)
    source = f"p[0] * y + {expression(rng, 'R', rng.integers(2, 4))}"
    source = f"lambda p, y, t, n, g, ulps, unit={unit}: {source}"
    rows = {
        "y": rng.normal(size=ROWS),
        "t": rng.exponential(unit, ROWS),
        "n": rng.poisson(1.5, ROWS).astype(float),
        "g": rng.integers(0, 3, ROWS),
        "ulps": np.zeros(ROWS),
    }
    point = rng.normal(0, 0.8, SIZE)
    # Half the points lie on a special case, where the value must still be the one written.
    point[rng.integers(SIZE)] = rng.choice([0, 0, 1, *point])
    return source, point, rows


def function(source: str, names: dict) -> Callable:
    density = eval(source, names)
    return lambda point, row: density(point, **row)


def flat(value: jax.Array, score: jax.Array, hessian: jax.Array) -> jax.Array:
    return jnp.concatenate([value[None], score, hessian.ravel()])


def whole(density: Callable, point: jax.Array, rows: dict) -> jax.Array:
    """For each row, the value, the score and the Hessian, forward over reverse."""

    def score(point: jax.Array, row: dict) -> tuple:
        value, gradient = jax.value_and_grad(density)(point, row)
        return gradient, (value, gradient)

    def one(row: dict) -> jax.Array:
        hessian, (value, gradient) = jax.jacfwd(score, has_aux=True)(point, row)
        return flat(value, gradient, hessian)

    return jax.vmap(one)(rows)


def by_rows(apart, point: jax.Array, rows: dict) -> jax.Array:
    """The same from a density that was taken apart, each row being a sum of its own."""

    def one(row: dict) -> jax.Array:
        table = apart.table(jax.tree.map(lambda x: x[None], row), hoist=True)
        value, gradient, hessian = apart.sums(point, table, jnp.ones(1), curved=True)
        jacobian = jax.jacfwd(apart.sources)(point)
        bend = jax.hessian(lambda p: apart.sources(p) @ gradient)(point)
        return flat(value, gradient @ jacobian, jacobian.T @ hessian @ jacobian + bend)

    return jax.vmap(one)(rows)


def routes(density: Callable, point: np.ndarray, rows: dict) -> dict[str, Callable]:
    """Each way in which a fit may differentiate the density."""
    quick, row = repair(density), {name: column[0] for name, column in rows.items()}
    found = {
        "quick": partial(whole, quick),
        "thorough": partial(whole, repair(density, thorough=True)),
    }
    for name, thorough in (("rowwise quick", False), ("rowwise thorough", True)):
        if apart := take_apart(quick, point, row, thorough=thorough):
            found[name] = partial(by_rows, apart)
    return found


def cheaply(fn: Callable) -> Callable:
    """``fn``, compiled without optimisation, as it runs only a few times."""
    options = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    options |= {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    compiled = jax.jit(fn, compiler_options=options)
    return lambda *args: np.array(compiled(*args))


def reference(density: Callable, point: np.ndarray, rows: dict) -> tuple[np.ndarray, np.ndarray]:
    """Plain JAX's results, NaN where they cannot be trusted, and the error allowed in each."""
    plain, rng = cheaply(partial(whole, density)), np.random.default_rng(0)
    expected = plain(point, rows)
    allowed = TOLERANCE * (1 + np.nan_to_num(abs(expected), posinf=0).max(1, keepdims=True))
    allowed = np.where(np.arange(expected.shape[1]), allowed, TOLERANCE * (1 + abs(expected)))
    trusted = np.isfinite(expected)
    for shift in (0, 0, 1, -1):
        near = point * (1 + JITTER * rng.normal(size=SIZE)) + shift * 1e-11 * np.arange(1, SIZE + 1)
        moved = rows | {name: rows[name] * (1 + JITTER * rng.normal(size=ROWS)) for name in "yt"}
        moved["ulps"] = np.ones(ROWS)
        is_steady = abs(plain(near, moved) - expected) <= allowed / 100
        # Derivatives must also hold on either side of a tie, as they do not at a kink.
        trusted[:, bool(shift) :] &= is_steady[:, bool(shift) :]
    trusted[:, 1:] &= trusted.all(1, keepdims=True)
    return np.where(trusted, expected, np.nan), allowed


def check(seed: int) -> tuple[list[str], Counter]:
    """The ways in which one density fails, and how many rows each route was held to."""
    source, point, rows = problem(seed)
    with np.errstate(all="ignore"):
        expected, allowed = reference(function(source, PLAIN), point, rows)
    failures, counts = [], Counter(densities=1, values=np.isfinite(expected[:, 0]).sum())
    for name, route in routes(function(source, OURS), point, rows).items():
        found = cheaply(route)(point, rows)
        wrong = ~(abs(found - expected) <= allowed) & np.isfinite(expected)
        if "quick" in name:  # a derivative that is NaN sends a fit to the thorough route
            wrong[:, 1:] &= np.isfinite(found).all(1, keepdims=True)
        counts[name] += np.isfinite(found + expected).all(1).sum()
        if wrong.any():
            i, j = np.argwhere(wrong)[0]
            row = {name: column[i].item() for name, column in rows.items()}
            failures.append(
                f"seed {seed}, {name}, entry {j}: {found[i, j]} for {expected[i, j]} "
                f"at {point.tolist()} and {row} in {source}"
            )
    return failures, counts


def main(count: int = 1000, first: int = 0) -> None:
    totals: Counter = Counter()
    for seed in range(first, first + count):
        failures, counts = check(seed)
        totals += counts + Counter(failed=int(bool(failures)))
        for failure in failures[:1]:
            print(failure, flush=True)
        if seed % 25 == 24 or seed == first + count - 1:
            print(", ".join(f"{name}: {total}" for name, total in totals.items()), flush=True)
            jax.clear_caches()
    sys.exit(totals["failed"] > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
