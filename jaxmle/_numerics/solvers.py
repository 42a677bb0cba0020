"""Make a solver inside a function give NaN where it would hang or raise.

A search tries wild parameters, and a diagnosis follows one that runs away. There an ODE is so
stiff that ``odeint``, which sets no limit on its steps, never returns, and diffrax raises from
inside the compiled program. NaN says the same in a form that a search can step back from.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import ode
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

from jaxmle._numerics.arrays import Array
from jaxmle._numerics.jaxprs import is_float, nested, rebuilt, source

MOST_STEPS = 2**14
"""Between two output times. It is four times what diffrax allows a whole solution."""


def failing_softly(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same values wherever there were any. Derivative rules are not changed."""

    def softened(equation: JaxprEqn) -> JaxprEqn:
        if _raises(equation):
            return _replaced(equation, partial(_nothing, equation))
        return _replaced(equation, partial(_limited, equation)) if _steps(equation) else equation

    return rebuilt(closed, equation=softened)


def may_raise(equations: list[JaxprEqn]) -> bool:
    return any(map(_raises, nested(equations)))


def _raises(equation: JaxprEqn) -> bool:
    """Whether this is the failing branch of an Equinox ``error_if`` that guards real numbers."""
    callback = getattr(equation.params.get("callback"), "callback_func", None)
    is_check = getattr(callback, "__module__", None) == "equinox._errors"
    return is_check and any(is_float(var.aval) for var in equation.outvars)


def _steps(equation: JaxprEqn) -> bool:
    """Whether this is the loop of ``odeint``, or of one of its adjoints."""
    test = equation.params.get("cond_jaxpr")
    return test is not None and source(test).startswith(ode.__file__)


def _replaced(equation: JaxprEqn, fn: Callable[..., Any]) -> JaxprEqn:
    (call,) = jax.make_jaxpr(jax.jit(fn))(*(var.aval for var in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _nothing(equation: JaxprEqn, *_: Array) -> list[Array]:
    avals: list[Any] = [var.aval for var in equation.outvars]
    return [_spoilt(jnp.zeros(aval.shape, aval.dtype), jnp.array(True)) for aval in avals]


def _limited(loop: JaxprEqn, *args: Array) -> list[Array]:
    """The loop with a count of its steps. Under ``vmap`` its test has an entry for each lane."""
    test, body = loop.params["cond_jaxpr"], loop.params["body_jaxpr"]
    zero = jnp.zeros(test.out_avals[0].shape, int)

    def goes_on(*state: Array) -> Array:
        return jaxpr_as_fun(test)(*state[:-1])[0] & (state[-1] < MOST_STEPS)

    def step(*state: Array) -> list[Array]:
        return [*jaxpr_as_fun(body)(*state[:-1]), state[-1] + 1]

    params = loop.params | {
        "cond_jaxpr": jax.make_jaxpr(goes_on)(*test.in_avals, zero),
        "body_jaxpr": jax.make_jaxpr(step)(*body.in_avals, zero),
    }
    *results, steps = loop.primitive.bind(*args, zero, **params)
    return [_spoilt(result, steps == MOST_STEPS) for result in results]


def _spoilt(value: Array, lanes: Array) -> Array:
    return jnp.where(lanes.T, jnp.nan, value.T).T if is_float(value) else value
