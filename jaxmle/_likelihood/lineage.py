"""Follow the arguments of a traced function through its operations."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend import core

Origins = frozenset[Any]


def follow(
    jaxpr: Any, origins: Sequence[Origins], passes: Callable[[Any, Origins], bool] | None = None
) -> list[Origins]:
    """The ``origins`` of the arguments that reach each result.

    ``passes(equation, origins)`` sees all that enter an operation, and says whether they go on.
    """
    known = dict(zip(jaxpr.invars, origins, strict=True))

    def read(variables: Sequence[Any]) -> list[Origins]:
        nothing: Origins = frozenset()
        return [
            nothing if isinstance(v, core.Literal) else known.get(v, nothing) for v in variables
        ]

    for equation in jaxpr.eqns:
        inputs = read(equation.invars)
        if equation.primitive.name == "jit":
            outputs = follow(equation.params["jaxpr"].jaxpr, inputs, passes)
        else:
            merged: Origins = frozenset().union(*inputs)
            kept = merged if passes is None or passes(equation, merged) else frozenset()
            outputs = [kept] * len(equation.outvars)
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)
