"""How much a traced program does and holds, read from its shapes before it is compiled."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from jax.extend import core

from jaxmle._numerics import jaxprs

_measured: WeakKeyDictionary[core.Jaxpr, "Workload"] = WeakKeyDictionary()


class Workload(NamedTuple):
    """A scan counts each of its steps. A loop whose length is not known counts once."""

    operations: int
    numbers: int  # the sum over operations of the largest array that each reads or writes
    largest: int  # the numbers in the largest array of all


def measure(jaxpr: core.Jaxpr) -> Workload:
    """The workload of ``jaxpr``, with all that it calls."""
    if jaxpr not in _measured:
        operations, numbers, largest = zip(Workload(0, 0, 0), *map(_of, jaxpr.eqns), strict=True)
        _measured[jaxpr] = Workload(sum(operations), sum(numbers), max(largest))
    return _measured[jaxpr]


def _of(equation: core.JaxprEqn) -> Workload:
    written, read = (
        max((getattr(each.aval, "size", 0) for each in side), default=0)
        for side in (equation.outvars, equation.invars)
    )
    name, bodies = (
        equation.primitive.name,
        [*map(measure, map(jaxprs.opened, jaxprs.bodies(equation)))],
    )
    if name in _PARTIAL_ACCESS:
        return Workload(1, _PARTIAL_ACCESS[name](equation), written)
    if not bodies or name == "reduce":  # whose body is applied to single numbers
        return Workload(1, max(written, read), written)
    steps = equation.params["length"] if name == "scan" else 1
    operations, numbers, largest = zip(*bodies, strict=True)
    return Workload(steps * sum(operations), steps * sum(numbers), max(written, *largest))


# These touch only a piece of their operand, as when a loop reads one row of a long table.
_PARTIAL_ACCESS = {
    **dict.fromkeys(("slice", "dynamic_slice", "gather"), lambda eqn: eqn.outvars[0].aval.size),
    "dynamic_update_slice": lambda eqn: eqn.invars[1].aval.size,
    **dict.fromkeys(("scatter", "scatter-add"), lambda eqn: eqn.invars[2].aval.size),
}
