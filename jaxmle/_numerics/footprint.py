"""How much a program holds at once, read from its shapes before it is compiled."""

from typing import Any
from weakref import WeakKeyDictionary

from jaxmle._numerics import jaxprs

_measured: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def largest_array(jitted: Any, *args: Any) -> int:
    """The most numbers in any array that a call builds. The call itself reuses this trace."""
    jaxpr = jaxprs.opened(jitted.trace(*args).jaxpr)
    if jaxpr not in _measured:
        results = (result for each in jaxprs.nested(jaxpr.eqns) for result in each.outvars)
        _measured[jaxpr] = max((getattr(result.aval, "size", 0) for result in results), default=0)
    return _measured[jaxpr]
