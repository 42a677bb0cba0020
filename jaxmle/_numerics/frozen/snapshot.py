"""Some functions as they stood at one time, so that no result mixes two versions of them."""

from collections.abc import Callable, Hashable
from typing import Any

import jax

from jaxmle._numerics.frozen.reach import Reach
from jaxmle._numerics.frozen.trace import Trace
from jaxmle._numerics.jaxprs import Shapes

Function = Callable[..., Any]
Record = tuple[str, list[tuple[Any, Any, bytes]]]
"""A version of JAX, and the tree, the leaves and the digest of some traces that it made."""


class Snapshot:
    """Traces each call once, and replays it ever after.

    ``roots`` must lead to all of the user's code that the calls run. A call that has to run that
    code when it has changed raises ``refusal()``.
    """

    def __init__(self, roots: tuple[Any, ...], refusal: Callable[[], Exception]):
        self._roots, self._refusal = roots, refusal
        self._functions: dict[Hashable, Function] = {}
        self._traces: dict[tuple[Hashable, Shapes], Trace] = {}
        self._recalled: dict[tuple[Hashable, Shapes], bytes] = {}
        self._reach: Reach | None = None

    def call(self, name: Hashable, fn: Function, *args: Any) -> Any:
        """``fn(*args)``, where calls of one ``name`` are calls of one function."""
        if (key := (name, Shapes.of(args))) not in self._traces:
            self._require_current()
            self._traces[key] = Trace(self._functions.setdefault(name, fn), key[1])
            self._reach = Reach(self._roots)  # after the call, which may have counted itself
        return self._traces[key](*args)

    def is_current(self) -> bool:
        """Whether the functions would trace today as they did."""
        if self._reach is not None and self._reach.is_unchanged():
            return True
        digests = self._recalled | {key: old.digest for key, old in self._traces.copy().items()}
        if not all(self._digest_now(*key) == digest for key, digest in digests.items()):
            return False
        self._reach = Reach(self._roots) if digests else None
        return True

    def require_current_rules(self) -> None:
        """A derivative rule is run when it is needed, so it cannot be replayed as it was."""
        if any(trace.has_own_rules for trace in self._traces.copy().values()):
            self._require_current()

    def has_solver(self) -> bool:
        """Whether a call so far has run a solver, which costs a thousand times a formula."""
        return any(trace.has_solver for trace in self._traces.copy().values())

    def record(self, name: Hashable) -> Record:
        """What another process needs to tell whether it has the same function. It pickles."""
        digests = self._recalled | {key: old.digest for key, old in self._traces.items()}
        return jax.__version__, [
            (shapes.tree, shapes.leaves, digest)
            for (called, shapes), digest in digests.items()
            if called == name and shapes.mesh.empty
        ]

    def recall(self, name: Hashable, fn: Function, record: Record) -> None:
        """Hold ``fn`` to a record, unless that is of another JAX, which traces differently."""
        version, traces = record
        self._functions[name], mesh = fn, jax.sharding.AbstractMesh((), ())
        for tree, leaves, digest in traces if version == jax.__version__ else ():
            self._recalled[name, Shapes(tree, leaves, mesh)] = digest

    def _require_current(self) -> None:
        if not self.is_current():
            raise self._refusal()

    def _digest_now(self, name: Hashable, shapes: Shapes) -> bytes | None:
        try:
            trace = Trace(self._functions[name], shapes)
        except Exception:  # it has changed; a new snapshot will raise the error in its place
            return None
        return trace.digest
