"""A fingerprint of everything that some Python functions can read.

It errs on one side: a change that does not matter costs a trace, and so does any object that it
cannot see into.
"""

import dis
import functools
import gc
import sys
import types
import zlib
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from operator import call, is_
from typing import Any

import jax
import numpy as np

_MOST_OBJECTS = 20_000  # beyond which a look at each would cost as much as a trace

# Libraries whose functions compute from their arguments alone.
_PURE = frozenset(
    """abc builtins cmath collections contextlib copy dataclasses enum functools itertools math
    numbers operator _operator _functools types typing warnings numpy scipy jax jaxlib jaxtyping
    chex optax flax equinox diffrax lineax optimistix numpyro distrax
    jaxmle tensorflow_probability""".split()  # noqa: SIM905
)
# Names through which code reads what no walk can find: a file, or a variable named by a string.
_INDIRECT = frozenset(
    """open load loadtxt genfromtxt fromfile loadmat eval exec globals __globals__
    __import__""".split()  # noqa: SIM905
)
# Names through which code reads attributes that it does not name.
_REFLECTIVE = frozenset(
    "getattr vars attrgetter methodcaller asdict astuple __dict__ __getattribute__".split()  # noqa: SIM905
)
_IMMUTABLE = (
    *(int, float, complex, str, bytes, range, slice, types.NoneType, types.EllipsisType),
    *(np.generic, np.dtype, np.ufunc, jax.Array, jax.core.Tracer, jax.tree_util.PyTreeDef),
    *(types.CodeType, types.MemberDescriptorType, types.GetSetDescriptorType),
    type(vars(namedtuple("Example", "field"))["field"]),
)
# The types written in C whose whole state is the objects that they refer to.
_CONTAINERS = frozenset(
    {object, tuple, list, set, frozenset, dict, deque, defaultdict, OrderedDict, functools.partial}
    | {property, staticmethod, classmethod, types.MethodType, types.CellType}
    | {types.SimpleNamespace, types.MappingProxyType}
)


class _OpaqueError(Exception):
    """Something within reach can change unseen."""


class Reach:
    """The globals, cells, defaults, attributes and array contents behind ``roots``, as they are.

    A module, a class or a plain object is searched only for the names that the code uses, so
    whatever else it holds may be large, opaque or changing. An object with a method
    ``__reaches__`` says for itself what it leads to.
    """

    def __init__(self, roots: Iterable[Any]):
        self._getters: list[Callable[[str], Any]] = []
        self._keys: list[str] = []  # one for each getter
        self._holders: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []
        self._sized: list[Any] = []
        self._arrays: list[np.ndarray] = []
        self._names: set[str] = set()
        self._spaces: list[Mapping[str, Any]] = []
        try:
            self._walk(list(roots))
        except Exception:  # _OpaqueError, or an object that objects to being looked at
            self._then = None
        else:
            self._then = self._objects(), self._contents()

    def is_unchanged(self) -> bool:
        """True only if all of it is certainly as it was."""
        if self._then is None:
            return False
        (objects, contents), now = self._then, self._objects()
        same = len(now) == len(objects) and all(map(is_, now, objects, strict=True))
        return same and self._contents() == contents

    def _objects(self) -> list[Any]:
        named = map(call, self._getters, self._keys, strict=True)
        return [*named, *gc.get_referents(*self._holders), *chain(*self._dicts)]

    def _contents(self) -> list[Any]:
        return [*map(len, self._sized), *map(_checksum, self._arrays)]

    def _walk(self, pending: list[Any]) -> None:
        seen: dict[int, Any] = {}
        while pending:
            if id(thing := pending.pop()) not in seen:
                seen[id(thing)] = thing
                pending.extend(self._visit(thing))
            if len(seen) + len(pending) > _MOST_OBJECTS:
                raise _OpaqueError

    def _visit(self, thing: Any) -> Iterable[Any]:
        """Watch one object, and return those that it leads to."""
        if isinstance(thing, _IMMUTABLE) or _is_library(thing):
            return ()
        if type(thing) is np.ndarray and thing.dtype.kind in "biufcSU":
            self._arrays.append(thing)
            return ()
        if hasattr(type(thing), "__reaches__"):
            return thing.__reaches__()
        if isinstance(thing, types.FunctionType):
            return self._function(thing)
        if isinstance(thing, types.ModuleType):
            return self._search(vars(thing), "__getattr__")
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, types.BuiltinMethodType) and not _is_module(thing.__self__):
            return [thing.__self__]
        return self._instance(thing)

    def _function(self, fn: types.FunctionType) -> Iterator[Any]:
        yield from (fn.__defaults__, fn.__kwdefaults__, *(fn.__closure__ or ()))
        yield vars(fn)
        self._holders.append(fn)
        if _is_pure(fn.__globals__.get("__name__")):
            return
        for step in _instructions(fn.__code__):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield self._look_up(fn.__globals__, step.argval)
            if step.opname == "IMPORT_NAME" and not _is_pure(step.argval):
                raise _OpaqueError
            if step.opname == "MATCH_CLASS":
                yield from self._use("getattr")
            if step.opcode in dis.hasname:
                yield from self._use(step.argval)

    def _class(self, kind: type) -> Iterable[Any]:
        if _is_written_in_c(kind):
            raise _OpaqueError
        # Python calls special methods unnamed, and a library's base class may call any.
        members, is_plain = vars(kind), _is_plain(kind)
        unnamed = [
            name
            for name, member in members.items()
            if _is_method(member) and (name.startswith("__") or not is_plain)
        ]
        return [*kind.__bases__, *self._search(members, *unnamed)]

    def _instance(self, thing: Any) -> Iterable[Any]:
        kind, attributes = type(thing), getattr(thing, "__dict__", {})
        if any(_is_written_in_c(base) and base not in _CONTAINERS for base in kind.__mro__):
            if not (_is_library(kind) and "__wrapped__" in attributes):
                raise _OpaqueError
            return [attributes["__wrapped__"]]  # as from jax.jit
        has_slots = any(getattr(base, "__slots__", ()) for base in kind.__mro__)
        self._holders.append(thing)
        if _is_plain(kind) and not has_slots and jax.tree_util.all_leaves([thing]):
            return [kind, *self._search(attributes)]
        if isinstance(thing, dict):
            self._dicts.append(thing)
        if isinstance(thing, list | set | deque):
            self._sized.append(thing)
        return [kind, *gc.get_referents(thing)]

    def _search(self, space: Mapping[str, Any], *also: str) -> list[Any]:
        """Watch each name that the code uses, now or later, in this namespace."""
        self._spaces.append(space)
        self._sized.append(space)  # which shows a name that was missing
        return self._look_up_in(space, *also)

    def _use(self, name: str) -> list[Any]:
        if name in _INDIRECT:
            raise _OpaqueError
        if name in self._names:
            return []
        self._names.add(name)
        if name in _REFLECTIVE:
            return [found for space in self._spaces for found in self._look_up_in(space)]
        return [self._look_up(space, name) for space in self._spaces if name in space]

    def _look_up_in(self, space: Mapping[str, Any], *also: str) -> list[Any]:
        names = {*self._names, *also}
        if not names.isdisjoint(_REFLECTIVE):
            names |= {name for name in space if not name.startswith("__")}
        return [self._look_up(space, name) for name in names if name in space]

    def _look_up(self, space: Mapping[str, Any], name: str) -> Any:
        self._getters.append(space.get)
        self._keys.append(name)
        return space.get(name)


def _checksum(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype, zlib.crc32(array.ravel("K").data)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _is_pure(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _PURE


def _is_module(thing: Any) -> bool:
    return isinstance(thing, types.ModuleType)


def _is_library(thing: Any) -> bool:
    """Whether this is a pure library's own module, class or function, and not one that it made."""
    if _is_module(thing):
        return _is_pure(thing.__name__)
    if not callable(thing) or not _is_pure(module := getattr(thing, "__module__", "")):
        return False
    is_exported = getattr(sys.modules.get(module), getattr(thing, "__name__", ""), None) is thing
    return is_exported or (isinstance(thing, type) and module not in ("abc", "types"))


def _is_written_in_c(kind: type) -> bool:
    """Python code can give a class neither a built-in constructor nor the flag of a static type."""
    heap_type = 1 << 9
    constructor = vars(kind).get("__new__")
    return isinstance(constructor, types.BuiltinFunctionType) or not kind.__flags__ & heap_type


def _is_plain(kind: type) -> bool:
    """Whether all the code of a class is the user's."""
    return kind is not object and not any(map(_is_library, kind.__mro__[:-1]))


def _is_method(member: Any) -> bool:
    return callable(member) or hasattr(member, "__get__")
