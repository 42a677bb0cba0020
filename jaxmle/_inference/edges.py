"""Which inequalities of the domains a null turns into equalities."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from jaxmle._inference.restriction import Restriction, Values
from jaxmle._spec.declaration import Leaf
from jaxmle._spec.joint_domains import Correlation, Covariance, Ordered, Simplex

Slope = dict[int, float]
"""How the slack of one inequality changes with some entries of a parameter, by flat place."""


def edges_of(imposed: Restriction, theta: np.ndarray) -> np.ndarray:
    """A row for each such inequality: the slope of its slack, (edges, K)."""
    layout, rows = imposed.spec.layout, []
    if isinstance(imposed, Values):
        null, held = imposed.impose(theta)
        tested = held & ~imposed.base.chart.held
        for leaf in (leaf for leaf in layout.leaves if tested[leaf.span].any()):
            for slope in _of_leaf(leaf, *(leaf.take(x) for x in (null, held, tested))):
                rows.append(np.zeros(layout.size))
                rows[-1][leaf.span][list(slope)] = list(slope.values())
    return np.reshape(rows, (-1, layout.size))


def _of_leaf(leaf: Leaf, value: np.ndarray, held: np.ndarray, tested: np.ndarray) -> list[Slope]:
    domain = leaf.domain
    if isinstance(domain, Ordered):
        return list(_ties(value, held, tested))
    if isinstance(domain, Simplex):
        # Held entries that sum to 1 leave nothing for the rest.
        full = (value * held).sum(-1, keepdims=True) > 1 - 1e-12
        sides = (full & ~held) | (tested & (value == 0))
    elif isinstance(domain, Covariance):
        variance = np.where(np.diag(held), np.diag(value), np.nan)
        variance = np.ones(len(value)) if isinstance(domain, Correlation) else variance
        perfect = tested & (value**2 >= np.outer(variance, variance))
        sides = np.diag(np.diag(tested) & (variance == 0)) - np.triu(perfect * np.sign(value), 1)
    else:
        low, high = domain.bounds(leaf.shape)
        sides = tested * ((value == low) * 1.0 - (value == high))
    return [{i: side} for i, side in enumerate(np.ravel(sides).astype(float)) if side]


def _ties(value: np.ndarray, held: np.ndarray, tested: np.ndarray) -> Iterator[Slope]:
    """Two held entries that are equal close every gap between them."""
    for below, above in pairwise(np.flatnonzero(held).tolist()):
        if value[below] == value[above] and tested[[below, above]].any():
            yield from [{below: -1.0 * tested[below], above: 1.0 * tested[above]}] * (above - below)
