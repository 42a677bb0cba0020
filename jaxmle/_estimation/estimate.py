"""What a maximisation returns."""

from enum import IntEnum
from typing import NamedTuple

from jaxmle._numerics.arrays import Array


class Status(IntEnum):
    """What holds at the point that a fit reached. Only ``CONVERGED`` is a regular maximum.

    A batch of fits holds an integer array, which compares with these members.

    >>> import jaxmle as jm
    >>> from jax.scipy.stats import uniform
    >>> model = jm.Model(lambda y, top: uniform.logpdf(y, 0, top), {"top": jm.positive(init=9.0)})
    >>> model.fit([1.0, 4.0, 2.5], on_failure="ignore").status
    <Status.NONREGULAR: 2>
    """

    CONVERGED = 0
    BOUNDARY = 1
    NONREGULAR = 2
    DIVERGED = 3
    UNIDENTIFIED = 4
    STALLED = 5
    UNVERIFIED = 6

    def __str__(self) -> str:
        return self.name


class Finding(IntEnum):
    """What the diagnosis found about one entry."""

    NONE = 0
    EDGE = 1  # on an edge of its domain
    KINK = 2  # at a kink, or where the support ends
    PLATEAU = 3  # at a maximum that has no curvature
    RUNS = 4  # runs off to infinity, while the likelihood nears a limit
    UNBOUNDED = 5  # the likelihood grows without limit as it moves
    FLAT = 6  # moves along a flat direction
    UNSETTLED = 7  # the score is still not zero
    NO_DERIVATIVE = 8  # the score or the information is not finite
    UNCORRECTED = 9  # the correction of its bias was refused


class Estimate(NamedTuple):
    """A maximum, or the point where the search ended. Each array may have leading batch axes."""

    theta: Array
    u: Array  # the same point in search coordinates, which stay finite on an edge
    root: Array
    """(K, K), with ``root @ root.T`` the inverse observed information on the declared scale.

    Its nonzero columns span the directions that are free to move. It is NaN where no entry has
    a standard error, and has no columns where none was asked for.
    """
    loglik: Array
    status: Array
    steps: Array
    findings: Array  # a Finding for each entry; any but NONE means no standard error
    drift: Array  # the way that the entries with a finding move, on the declared scale
