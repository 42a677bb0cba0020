"""A hash of what a jaxpr computes, which is the same in every process."""

import dataclasses
import hashlib
import re
import types
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxmle._numerics import jaxprs

_ADDRESS = re.compile(r"0x[0-9a-f]+")
_CAPTURE_DEPTH = 6  # enough for JAX's wrapper, a lambda, a partial and the function itself


class Digest:
    """Takes jaxprs, arrays and containers of them. Anything else counts by its ``repr``."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._numbers: dict[int, int] = {}  # of the jaxprs that have been added

    def value(self) -> bytes:
        return self._hash.digest()

    def add(self, thing: Any) -> None:
        if jaxprs.is_jaxpr(thing):
            self._jaxpr(thing)
        elif isinstance(thing, jax.core.Tracer):
            self._text(id(thing))
        elif isinstance(thing, np.ndarray | jax.Array):
            self._array(thing)
        elif isinstance(thing, tuple | list):
            self._text(len(thing))
            for part in thing:
                self.add(part)
        elif isinstance(thing, Mapping):
            self.add(list(thing.items()))
        elif dataclasses.is_dataclass(thing) and not callable(thing):
            fields = dataclasses.fields(thing)
            self.add([type(thing).__name__, *(getattr(thing, each.name) for each in fields)])
        elif hasattr(thing, "call_wrapped"):  # a derivative rule, whose repr tells if it has run
            self._text("rule")
        else:
            self._text(_ADDRESS.sub("", repr(thing)))

    def _text(self, thing: Any) -> None:
        self._hash.update(f"{thing};".encode())

    def _array(self, array: Any) -> None:
        self._text((array.shape, array.dtype))
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            with jax.core.eval_context():
                array = jax.random.key_data(array)
        array = np.asarray(array)
        self._hash.update(
            repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        )

    def _jaxpr(self, jaxpr: Any) -> None:
        body = jaxprs.opened(jaxpr)
        if id(jaxpr) in self._numbers:
            return self._text(self._numbers[id(jaxpr)])
        self._numbers[id(jaxpr)] = len(self._numbers)
        places = {var: i for i, var in enumerate((*body.constvars, *body.invars))}

        def read(atoms: Any) -> list[Any]:
            return [np.asarray(x.val) if isinstance(x, Literal) else places[x] for x in atoms]

        self.add(([str(var.aval) for var in places], getattr(jaxpr, "consts", ())))
        for equation in body.eqns:
            self.add((equation.primitive.name, read(equation.invars), equation.params))
            if equation.primitive.name == "pure_callback":
                self.add(list(_captured(equation.params["callback"], _CAPTURE_DEPTH)))
            places |= {var: len(places) + i for i, var in enumerate(equation.outvars)}
        return self.add(read(body.outvars))


def _captured(thing: Any, depth: int) -> Iterator[Any]:
    """The code of a callback, and the real numbers bound to it. Counts and logs are left out."""
    parts: tuple[Any, ...] = ()
    if isinstance(thing, float | np.ndarray | np.ufunc):
        yield thing
    elif isinstance(thing, types.FunctionType):
        yield thing.__code__.co_code, thing.__code__.co_names
        cells = (cell.cell_contents for cell in thing.__closure__ or ())
        parts = (*thing.__code__.co_consts, *(thing.__defaults__ or ()), *cells)
    elif isinstance(thing, partial):
        parts = (thing.func, *thing.args, *thing.keywords.values())
    elif isinstance(thing, types.MethodType):
        parts = (thing.__func__, thing.__self__)
    elif callable(thing) and not isinstance(thing, type):
        parts = tuple(getattr(thing, "__dict__", {}).values())
    for part in parts if depth else ():
        yield from _captured(part, depth - 1)
