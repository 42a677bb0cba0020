"""A user's own estimators, run on the samples of a study."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._likelihood.likelihood import Likelihood
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics.frozen import Snapshot
from jaxmle._simulation.chunk import EXTRAS, as_user_table
from jaxmle._spec.errors import InputError
from jaxmle._spec.layout import Layout
from jaxmle._spec.schema import Columns

MLE = "MLE"


def read_estimators(estimators: Any) -> Mapping[str, Callable[..., Any]]:
    """Check ``estimators=``."""
    if estimators is None:
        return {}
    if not isinstance(estimators, Mapping) or not all(map(callable, estimators.values())):
        raise InputError("estimators must map names to JAX functions of a sample.")
    if MLE in estimators:
        raise InputError(f"estimators cannot have the name {MLE!r}, which is that of the fits.")
    return estimators


@dataclass(frozen=True)
class Estimator:
    """A user's function of a sample. Equal ones share a compiled program."""

    spec: Specification
    name: str
    fn: Callable[[Any], Any] = field(compare=False)
    snapshot: Snapshot

    @classmethod
    def of(cls, spec: Specification, name: str, fn: Callable[[Any], Any]) -> "Estimator":
        """``fn`` as it stands."""
        return cls(spec, name, fn, spec.snapshot_of(fn, f"estimators[{name!r}]"))

    def __call__(self, _: Likelihood, shared: Columns, own: Columns) -> Any:
        columns = {name: v for name, v in (shared | own).items() if name not in EXTRAS}
        table, response = as_user_table(self.spec, columns), columns[self.spec.schema.response]
        # The sample is the response alone or a dict of columns: whichever the function takes.
        failures = []
        for sample in (response, table) if len(columns) == 1 else (table, response):
            try:
                return self.snapshot.call("estimator", self._estimates, sample)
            except (TypeError, ValueError, AttributeError, LookupError) as error:
                failures.append(error)
        raise InputError(
            f"estimators[{self.name!r}] must be a JAX function of the response, or of a dict with "
            f"the columns {list(table)}. It raised: {str(failures[0]).splitlines()[0]}"
        ) from failures[0]

    def _estimates(self, sample: Any) -> Any:
        return jax.tree.map(jnp.asarray, _sequences_as_arrays(self.fn(sample)))


def _sequences_as_arrays(result: Any) -> Any:
    numbers = isinstance(result, list | tuple) and all(np.shape(x) == () for x in result)
    return jnp.array(result) if numbers else result


def as_entries(layout: Layout, results: Any) -> np.ndarray | None:
    """Results as (reps, K), if they are parameters by name or whole vectors; NaN if not finite."""
    if isinstance(results, Mapping):
        values = _by_name(layout, results)
    elif isinstance(results, np.ndarray) and results[0].size == layout.size:
        values = results.reshape(len(results), -1)
    else:
        values = None
    return None if values is None else np.where(np.isfinite(values), values, np.nan)


def _by_name(layout: Layout, results: Mapping[str, Any]) -> np.ndarray | None:
    """Number the values of one replicate, and see where the layout puts each number."""
    known = {name: v for name, v in results.items() if name in (*layout.names, *layout.labels)}
    if not (leaves := jax.tree.leaves(known)):
        return None
    numbers = iter(range(sum(leaf[0].size for leaf in leaves)))
    numbered = jax.tree.map(
        lambda x: np.fromiter(numbers, int, x[0].size).reshape(x.shape[1:]), known
    )
    try:
        given, places = layout.assign(numbered, "estimators")
    except InputError:
        return None
    flat = np.hstack([leaf.reshape(len(leaf), -1) for leaf in leaves])
    return np.where(given, flat[:, places.astype(int)], np.nan)
