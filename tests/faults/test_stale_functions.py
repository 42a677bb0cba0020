"""A result reflects the user's function as it stands, and never a mixture of two versions."""

import contextlib
import dataclasses
import functools
import pickle
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from jax.scipy import stats
from numpy.testing import assert_allclose

import jaxmle as jm

Y = np.arange(100.0)
MU = {"mu": 0.0}
SD = 1.0


@contextlib.contextmanager
def compiling_nothing():
    events = []

    def listen(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "backend_compile" in event]


def normal(y, mu, sd):
    return stats.norm.logpdf(y, mu, sd)


def by_global(y, mu):
    return normal(y, mu, SD)


def shifted_by_global(mu):
    return mu + SD


def test_changed_closure():
    def logpdf(y, mu):
        return normal(y, mu, known_sd)

    model, known_sd = jm.Model(logpdf, MU), 1.0
    old = model.fit(Y)
    known_sd = 5.0
    assert_allclose(model.fit(Y).se["mu"], 0.5)
    assert_allclose(old.with_covariance("opg").se["mu"], 1 / np.sqrt(Y.var() * 100))


class Settings:
    sd = 1.0

    def width(self):
        return self.sd

    def __call__(self, y, mu):
        return normal(y, mu, self.width())


@dataclasses.dataclass(slots=True)
class Slotted:
    sd: float = 1.0


def reading(holder, read, change):
    return lambda y, mu: normal(y, mu, read(holder)), lambda: change(holder)


def set_sd(holder):
    holder.sd = 5.0


def a_module():
    module = types.ModuleType("settings")
    exec("sd = 1.0\ndef width(): return sd", vars(module))
    return module


def a_default():
    def logpdf(y, mu, sd=1.0, /):
        return normal(y, mu, sd)

    return logpdf, lambda: setattr(logpdf, "__defaults__", (5.0,))


def a_partial():
    logpdf = functools.partial(normal, sd=1.0)
    return logpdf, lambda: logpdf.keywords.update(sd=5.0)


def an_attribute():
    return (logpdf := Settings()), lambda: set_sd(logpdf)


def a_class_attribute():
    kind = type("Mine", (Settings,), {})
    return kind().__call__, lambda: set_sd(kind)


def a_helper_that_jax_remembers(wrap):
    holder = Settings()
    helper = wrap(lambda x, _: (x * holder.sd, None))
    return reading(holder, lambda _: jax.lax.scan(helper, 1.0, length=1)[0], set_sd)


def another_model():
    inner = jm.Model(logpdf := Settings(), MU)
    return lambda y, mu: inner.loglik({"mu": mu}, y[None]), lambda: set_sd(logpdf)


def new_code():
    def logpdf(y, mu):
        return stats.norm.logpdf(y, mu, 1.0)

    edited = (lambda y, mu: stats.norm.logpdf(y, mu, 5.0)).__code__
    return logpdf, lambda: setattr(logpdf, "__code__", edited)


def a_callback():
    def width(holder):
        return jax.pure_callback(functools.partial(np.float64, holder.sd), jax.typeof(1.0))

    return reading(Settings(), width, set_sd)


GUISES = {
    "default": a_default,
    "partial": a_partial,
    "attribute": an_attribute,
    "class attribute": a_class_attribute,
    "code": new_code,
    "another model": another_model,
    "callback": a_callback,
    "loop body": lambda: a_helper_that_jax_remembers(lambda f: f),
    "jitted": lambda: a_helper_that_jax_remembers(jax.jit),
    "module": lambda: reading(a_module(), lambda m: m.width(), set_sd),
    "slots": lambda: reading(Slotted(), lambda s: s.sd, set_sd),
    "getattr": lambda: reading(Settings(), lambda s: getattr(s, "SD".lower()), set_sd),
    "array": lambda: reading(np.ones(2000), lambda a: jnp.asarray(a)[999], lambda a: a.put(999, 5)),
    "scalar array": lambda: reading(np.array(1.0), lambda a: a, lambda a: a.fill(5)),
    "nested": lambda: reading({"a": [1.0]}, lambda d: sum(d["a"]), lambda d: d["a"].append(4.0)),
    "series": lambda: reading(pd.Series([1.0]), lambda s: s.iloc[0], lambda s: s.update([5.0])),
}


@pytest.mark.parametrize("guise", GUISES)
def test_every_way_to_change(guise):
    logpdf, change = GUISES[guise]()
    model = jm.Model(logpdf, MU)
    assert_allclose(model.loglik(MU, Y), scipy.stats.norm.logpdf(Y).sum())
    with compiling_nothing():
        model.loglik(MU, Y)
    change()
    assert_allclose(model.loglik(MU, Y), scipy.stats.norm.logpdf(Y, 0, 5).sum())


def test_an_old_fit_keeps_its_array_or_refuses():
    sd = np.ones(1)
    model = jm.Model(
        lambda y, mu: jax.jit(lambda: normal(y, mu, sd).sum())(),
        MU,
        sampler=lambda key, mu: mu + sd[0] * jax.random.normal(key),
    )
    old = model.fit(Y)
    sd[:] = 5
    assert_allclose(old.profile("mu").confint(), scipy.stats.norm.interval(0.95, 49.5, 0.1))
    with pytest.raises(jm.InputError, match="has changed"):
        old.with_covariance("expected")


def test_a_pickle_is_held_to_its_function(monkeypatch):
    fit = jm.Model(by_global, MU).fit(Y)
    saved = pickle.dumps((fit, fit.derive(shifted_by_global)))
    assert np.isfinite(pickle.loads(saved)[0].with_covariance("opg").se["mu"])
    monkeypatch.setitem(globals(), "SD", 5.0)
    fit, derived = pickle.loads(saved)
    for ask in (lambda: fit.with_covariance("opg"), derived.profile):
        with pytest.raises(jm.InputError, match="has changed"):
            ask()


def test_a_derivative_rule_that_changes_alone():
    slope, same = [1.0], jax.custom_jvp(lambda x: x)
    same.defjvp(lambda x, dx: (x[0], slope[0] * dx[0]))
    model = jm.Model(lambda y, mu: y * same(mu), MU)
    assert_allclose(model.score(MU, Y), Y.sum())
    slope[0] = 2.0
    assert_allclose(model.score(MU, Y), 2 * Y.sum())


def test_counting_calls_compiles_nothing():
    calls = []

    def logpdf(y, mu):
        calls.append(1)
        return normal(y, mu, 1.0)

    model = jm.Model(logpdf, MU)
    model.loglik(MU, Y)
    logpdf(0.0, 0.0)
    with compiling_nothing():
        model.loglik(MU, Y)
        count = len(calls)
        model.loglik(MU, Y)
    assert len(calls) == count


def test_support_and_sampler():
    top, at = 1.0, 0.0
    flat = jm.Model(lambda y, mu: 0 * mu, MU, support=lambda: jm.interval(top - 1, top))
    point = jm.Model(by_global, MU, sampler=lambda key, mu: mu + at)
    before = [model.simulate(MU, n=5, seed=0) for model in (flat, point)]
    top, at = 11.0, 10.0
    assert_allclose([model.simulate(MU, n=5, seed=0) - 10 for model in (flat, point)], before)


@pytest.mark.slow
def test_the_functions_of_a_study():
    model = jm.Model(
        lambda y, x, mu: normal(y, mu + x, 1.0),
        MU,
        sampler=lambda key, x, mu: mu + x + jax.random.normal(key),
    )
    centre, offset, value = np.zeros(1), 0.0, np.zeros(1)
    design = {"n": 16, "reps": 8, "seed": 0, "data": lambda key, n: {"x": jnp.zeros(n) + centre}}
    estimators = {"mean": lambda table: {"mu": table["y"].mean() + offset}}

    def null(mu):
        return mu - value

    def run():
        study = jm.sampling_distribution(model, MU, estimators=estimators, **design)
        gap = study.estimators["mean"]["mu"] - study.estimates["mu"]
        return gap.mean(), jm.power(model, MU, null, test="wald", alpha=1e-6, **design).rate

    assert_allclose(run(), (0, 0), atol=1e-8)
    centre[:], offset, value[:] = 2, 1.0, 9
    assert_allclose(run(), (3, 1))
    fit = model.fit({"y": Y, "x": Y})
    derived = fit.derive(null)
    value[:] = 0
    assert_allclose(derived.confint(method="profile")[0], scipy.stats.norm.interval(0.95, -9, 0.1))
    assert_allclose(fit.derive(null).value, 0, atol=1e-8)
