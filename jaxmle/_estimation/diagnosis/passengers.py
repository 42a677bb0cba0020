"""Among coordinates that ran off together, find those that were only carried along.

Once a group of zeros has sent its intercept to minus infinity, its slope no longer matters. The
search moves the slope too, but which way is chance, so that one is flat and belongs in no tail.
"""

from collections.abc import Callable

import numpy as np

from jaxmle._numerics.arrays import Array

_FURTHER = (1, 30)  # multiples of the way that the others have come, to make up for one's return
_NO_LOSS = 1e-5  # of log-likelihood: what a search leaves on an asymptote


def passengers(
    drop: Callable[[np.ndarray], Array], travel: np.ndarray, runs: np.ndarray
) -> np.ndarray:
    """Those of ``runs`` that can go back to their start, if the rest go further.

    ``travel`` is the move from the start, and ``drop`` gives the loss after a further move. The
    arrays may have a leading axis of lanes.
    """
    carried = np.zeros_like(runs)
    for axis in np.eye(runs.shape[-1], dtype=bool)[np.atleast_2d(runs).any(0)][::-1]:
        back = (carried | axis) & runs
        others = runs & ~back
        losses = [drop(travel * ((factor - 1) * others - back)) for factor in _FURTHER]
        spared = (np.min(losses, axis=0) < _NO_LOSS) & others.any(-1)
        carried = np.where(spared[..., None], back, carried)
    return carried
