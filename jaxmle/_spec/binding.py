"""Call a user's function with the arguments that it names."""

import difflib
import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxmle._spec.errors import InputError

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Signature:
    """A function whose first ``skip`` arguments go by position and whose others go by name.

    It is always given the values in ``supplied``.
    """

    def __init__(
        self, fn: Callable[..., Any], *, skip: int = 0, role: str = "the function", **supplied: int
    ):
        if not callable(fn):
            raise InputError(f"{role} must be a function, not {type(fn).__name__}.")
        # An annotation may name what is imported only for a type checker.
        every = inspect.signature(fn, annotation_format=Format.FORWARDREF).parameters.values()
        named = [argument for argument in every if argument.kind not in _VARIADIC]
        if len(named) < skip:
            raise InputError(f"{role} must name its arguments, and take at least {skip}.")
        self.fn = fn
        self.role = role
        self.name = (role, *supplied.items())
        """Tells it from the other functions of a model."""
        self._supplied = supplied
        self.leading = tuple(argument.name for argument in named[:skip])
        self._arguments = named[skip:]
        self.names = tuple(argument.name for argument in self._arguments)
        self.required = tuple(a.name for a in self._arguments if a.default is a.empty)
        self.takes_any_name = any(a.kind is a.VAR_KEYWORD for a in every)

    def renewed(self) -> "Signature":
        """The same, read again from the function, whose defaults may have changed."""
        return Signature(self.fn, skip=len(self.leading), role=self.role, **self._supplied)

    def call(self, *arguments: Any) -> Any:
        """Call with the leading arguments, then whatever it names of the mapping given last."""
        *leading, values = arguments
        values = {**self._supplied, **values}
        if missing := [name for name in self.required if name not in values]:
            raise InputError(f"{self.role} takes {unknown_name(missing[0], values)}")
        by_name = {
            name: value
            for name, value in values.items()
            if name in self.names or (self.takes_any_name and name not in self.leading)
        }
        by_position = [
            by_name.pop(argument.name, argument.default)
            for argument in self._arguments
            if argument.kind is argument.POSITIONAL_ONLY
        ]
        return self.fn(*leading, *by_position, **by_name)


def listing(names: Iterable[Any], limit: int = 30) -> str:
    """Names for a message, quoted and cut short where there are many."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more if quoted else "none"


def suggestion(name: Any, valid: Iterable[Any]) -> str:
    """A sentence that offers the nearest valid name, or nothing if none is near."""
    folded = {str(candidate).lower(): candidate for candidate in valid}
    if str(name).lower() in folded:
        return f" {folded[str(name).lower()]!r} differs from it only in letter case."
    near = difflib.get_close_matches(str(name).lower(), folded, n=1)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""


def unknown_name(name: Any, valid: Mapping[str, Any] | Iterable[str]) -> str:
    """The end of a message about a name that is not among the valid ones."""
    valid = list(valid)
    return f"{name!r}, which is not one of {listing(valid)}.{suggestion(name, valid)}"
