"""One fit with its standard errors, by jaxmle and by iminuit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from iminuit import Minuit

import jaxmle as jm

Answer = tuple[np.ndarray, np.ndarray]
"""Estimates and their standard errors."""


def by_jaxmle(model: jm.Model, data: Any) -> Answer:
    fit = model.fit(data)
    return np.hstack([*fit.params.values()]), np.hstack([*fit.se.values()])


def by_iminuit(
    cost: Callable[..., float], start: Sequence[float], limits: Mapping[int, Any], *columns: Any
) -> Answer:
    """MIGRAD, then HESSE, on ``cost(theta, *columns)``, which is minus the log-likelihood."""
    minuit = Minuit(lambda theta: cost(theta, *columns), np.array(start, float))
    minuit.errordef = Minuit.LIKELIHOOD
    minuit.strategy = 0  # HESSE follows, so MIGRAD need not check its own curvature
    for index, limit in limits.items():
        minuit.limits[index] = limit
    minuit.migrad().hesse()
    return np.array(minuit.values), np.array(minuit.errors)
