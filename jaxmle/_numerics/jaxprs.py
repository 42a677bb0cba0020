"""Look into jaxprs, rebuild them, and say which of them a call needs."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

_OUR_FOLDERS = str(Path(jax.__file__).parent / "_"), str(Path(__file__).parents[1] / "_")


class Shapes(NamedTuple):
    """All that a trace knows of its arguments."""

    tree: Any
    leaves: tuple[tuple[tuple[int, ...], Any], ...]
    mesh: Any  # a traced operation remembers the devices among which the rows were shared

    @classmethod
    def of(cls, args: tuple[Any, ...]) -> "Shapes":
        leaves, tree = jax.tree.flatten(args)
        types = tuple((jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
        return cls(tree, types, jax.sharding.get_abstract_mesh())

    def examples(self) -> tuple[Any, ...]:
        """Abstract arguments of these shapes."""
        return self.tree.unflatten(jax.ShapeDtypeStruct(*leaf) for leaf in self.leaves)


def is_jaxpr(thing: Any) -> bool:
    return isinstance(thing, Jaxpr | ClosedJaxpr)


def opened(jaxpr: Any) -> Jaxpr:
    """A jaxpr, whether or not it comes with its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def bodies(equation: JaxprEqn) -> list[Any]:
    """The jaxprs that an equation calls."""
    return [
        part
        for value in equation.params.values()
        for part in (value if isinstance(value, tuple) else [value])
        if is_jaxpr(part)
    ]


def nested(equations: list[JaxprEqn]) -> Iterator[JaxprEqn]:
    """The equations, and all those inside them. A body that is called twice comes once."""
    pending, seen = list(equations), set()
    while pending:
        yield (equation := pending.pop())
        for body in bodies(equation):
            if id(body) not in seen:
                seen.add(id(body))
                pending.extend(opened(body).eqns)


def rebuilt(
    closed: ClosedJaxpr,
    *,
    equation: Callable[[JaxprEqn], JaxprEqn] = lambda same: same,
    constant: Callable[[Any], Any] = lambda same: same,
) -> ClosedJaxpr:
    """A jaxpr with each equation and each constant replaced, at every depth."""
    done: dict[int, Any] = {}

    def atoms(old: list[Any]) -> list[Any]:
        return [Literal(constant(x.val), x.aval) if isinstance(x, Literal) else x for x in old]

    def step(old: JaxprEqn) -> JaxprEqn:
        params = {name: param(value) for name, value in old.params.items()}
        return equation(old.replace(invars=atoms(old.invars), params=params))

    def param(old: Any) -> Any:
        if isinstance(old, tuple) and any(map(is_jaxpr, old)):
            return jax.tree.map(param, old)
        if is_jaxpr(old) and id(old) not in done:
            body = opened(old)
            new = body.replace(eqns=list(map(step, body.eqns)), outvars=atoms(body.outvars))
            if isinstance(old, ClosedJaxpr):
                new = old.replace(jaxpr=new, consts=list(map(constant, old.consts)))
            done[id(old)] = new
        return done.get(id(old), old)

    return param(closed)


def has_own_rule(equation: JaxprEqn) -> bool:
    """Whether its derivative comes from Python, run only on need, that is not JAX's or ours."""
    if equation.primitive.name != "custom_jvp_call":
        return equation.primitive.name == "custom_vjp_call"
    return not source(equation.params["call_jaxpr"]).startswith(_OUR_FOLDERS)


def source(jaxpr: Any) -> str:
    """The file and line of the function behind a jaxpr."""
    return opened(jaxpr).debug_info.func_src_info.partition(" at ")[2]


def is_float(value: Any) -> bool:
    return jnp.issubdtype(value.dtype, jnp.floating)


def attempt(fn: Callable[..., Any], *examples: Any) -> ClosedJaxpr | None:
    """The jaxpr of a derivative, or None if the function lacks the mode that it takes."""
    try:
        closed = jax.make_jaxpr(fn)(*examples)
    except Exception:  # JAX and its libraries refuse with errors of many types
        return None
    # The forward derivative of a custom_vjp traces, and fails only when it is compiled.
    is_void = any(each.primitive.name == "custom_lin" for each in nested(closed.eqns))
    return None if is_void else closed


def forward(fn: Callable[..., Any], first: Any, *rest: Any) -> Any:
    """Some forward derivative of ``fn`` in its first argument, for `attempt`."""
    return jax.jvp(lambda first: fn(first, *rest), (first,), (first,))


def total(closed: ClosedJaxpr, *args: Any) -> jax.Array:
    """The sum of all the real results of a jaxpr: a scalar whose derivative needs every rule."""
    results = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *args)
    return sum((jnp.sum(each) for each in results if is_float(jax.typeof(each))), jnp.zeros(()))
