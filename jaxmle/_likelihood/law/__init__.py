"""The distribution of the response: its draws, expectations, means and quantiles."""

from collections.abc import Callable
from typing import Any

from jaxmle._likelihood.density import Density
from jaxmle._likelihood.law.interface import Law, WrongMass
from jaxmle._likelihood.law.quadrature import QuadratureLaw
from jaxmle._likelihood.law.sampled import SampledLaw, SampledQuadratureLaw, Sampler

__all__ = ["Law", "WrongMass", "law_of"]


def law_of(density: Density, support: Any, sampler: Callable[..., Any] | None) -> Law:
    """The law of a model. Keep it: it holds the compiled programs.

    Given both, draws come from the sampler and expectations from the log-density, so that an
    identity check compares the two. A series has no support to integrate over.
    """
    integrable = support is not None and not density.dependent
    if sampler is None:
        return QuadratureLaw(density, support) if integrable else Law(density)
    if integrable:
        return SampledQuadratureLaw(density, support, Sampler(density, sampler))
    return SampledLaw(density, Sampler(density, sampler))
