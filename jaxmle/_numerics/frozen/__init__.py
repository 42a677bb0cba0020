"""A user's function as it stood when it was traced, and whether it still stands so.

`Snapshot` traces once and replays. `Reach` tells in microseconds that nothing which the function
can read has changed; only if something has is it traced again, and the two `Trace`s compared.
"""

from jaxmle._numerics.frozen.snapshot import Snapshot
from jaxmle._numerics.frozen.trace import Trace

__all__ = ["Snapshot", "Trace"]
