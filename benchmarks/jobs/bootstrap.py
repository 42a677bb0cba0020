"""The cases bootstrap, against a loop of iminuit with a Numba cost. Both start at the estimate."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from iminuit import Minuit

from benchmarks.jobs._families import FAMILIES, GAMMA, Family, covariates, entries
from benchmarks.timing import Race, Side, race


def run(quick: bool) -> Iterator[Race]:
    for family in (GAMMA,) if quick else FAMILIES:
        for rows in (100,) if quick else (100, 1000):
            yield _race(family, covariates(rows), 2000)


def _race(family: Family, x: np.ndarray, reps: int) -> Race:
    rng = np.random.default_rng(0)
    y = family.draw(rng, x)
    fit = family.model.fit({"y": y, "x": x})
    start, prepared = np.hstack([*fit.params.values()]), family.prepare(y, x)

    def refit(rows: np.ndarray) -> Any:
        """A bootstrap needs no standard errors of its refits, so HESSE is left out."""
        columns = [column.take(rows, axis=0) for column in prepared]
        minuit = Minuit(lambda theta: family.cost(theta, *columns), start)
        minuit.errordef, minuit.strategy = Minuit.LIKELIHOOD, 0
        for index in np.flatnonzero(family.positive):
            minuit.limits[int(index)] = (0, None)
        return np.array(minuit.migrad().values)

    def theirs() -> np.ndarray:
        return np.std([refit(rng.integers(len(y), size=len(y))) for _ in range(reps // 4)], axis=0)

    return race(
        f"bootstrap, {family.name}, n = {len(y):,}",
        Side("jaxmle", lambda: entries(fit.bootstrap(reps=reps, seed=0).estimates).std(0), reps),
        [Side("iminuit + Numba", theirs, reps // 4)],
        agree=lambda ours, theirs: np.allclose(ours, theirs, rtol=0.2),
        target=10,
    )
