"""10,000 groups of 20 to 200 rows, in a shuffled table, against a loop of iminuit with Numba."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.jobs._families import GAMMA, LINEAR, POISSON, Family, covariates, entries
from benchmarks.timing import Race, Side, race, same_fit


def run(quick: bool) -> Iterator[Race]:
    for family in (GAMMA,) if quick else (GAMMA, LINEAR, POISSON):
        yield _race(family, 1000 if quick else 10_000)


def _race(family: Family, count: int) -> Race:
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(count), rng.integers(20, 201, count)))
    x = covariates(len(group))
    y, start = family.draw(rng, x), 1.0 * family.positive
    looped = count // 10  # the peer's groups are split out before its clock starts
    order = np.argsort(group, kind="stable")
    parts = np.split(order, np.cumsum(np.bincount(group)))[:looped]
    samples = [(y[rows], x[rows]) for rows in parts]

    def ours() -> Any:
        fits = family.model.fit_many({"y": y, "x": x, "group": group}, by="group")
        return entries(fits.params), entries(fits.se)

    def agree(ours: Any, theirs: Any) -> bool:
        # MIGRAD stops a little short now and then.
        each = [same_fit((ours[0][i], ours[1][i]), fit) for i, fit in enumerate(theirs)]
        return np.mean(each) > 0.95

    return race(
        f"{count:,} groups, {family.name}",
        Side("jaxmle", ours, count),
        [Side("iminuit + Numba", lambda: [family.by_iminuit(*s, start) for s in samples], looped)],
        agree=agree,
        target=5,
    )
