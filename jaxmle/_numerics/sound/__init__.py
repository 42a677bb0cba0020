"""Sound derivatives for functions written in the ordinary way, by rewriting their jaxprs.

Each function here takes ``fn(params, *data)``. The first argument guides the rewriting: terms
that do not depend on it stay apart from those that do.
"""

from jaxmle._numerics.sound.transforms import index_faults, repair, switches

__all__ = ["index_faults", "repair", "switches"]
