"""Figures. Each is a function of a result, and most are that result's ``plot`` method.

All take ``ax=``, return their axes and never call ``show``. matplotlib is imported on first use.
"""

from jaxmle.plots.curves import plot_accuracy, plot_power
from jaxmle.plots.fits import fit
from jaxmle.plots.identities import identity_check
from jaxmle.plots.profiles import profile, region
from jaxmle.plots.replicates import bootstrap, power, sampling_distribution

__all__ = [
    "bootstrap",
    "fit",
    "identity_check",
    "plot_accuracy",
    "plot_power",
    "power",
    "profile",
    "region",
    "sampling_distribution",
]
