"""Maximum-likelihood estimation on JAX, from a log-density alone."""

import os

import jax

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

from jaxmle._estimation.estimate import Status
from jaxmle._spec.domains import interval, positive, real, unit
from jaxmle._spec.errors import FitError, FitWarning, InputError
from jaxmle._spec.joint_domains import correlation, covariance, ordered, simplex
from jaxmle._spec.support import integers, mixed
from jaxmle.comparison import compare
from jaxmle.fit import Fit
from jaxmle.hypotheses import lr_test, score_test, wald_test
from jaxmle.identities import check_identities
from jaxmle.misspecification import information_matrix_test
from jaxmle.model import Model
from jaxmle.plots import plot_accuracy, plot_power
from jaxmle.progress import show_progress
from jaxmle.studies import power, sampling_distribution

__version__ = "0.1.0"
__all__ = [
    "Fit",
    "FitError",
    "FitWarning",
    "InputError",
    "Model",
    "Status",
    "check_identities",
    "compare",
    "correlation",
    "covariance",
    "information_matrix_test",
    "integers",
    "interval",
    "lr_test",
    "mixed",
    "ordered",
    "plot_accuracy",
    "plot_power",
    "positive",
    "power",
    "real",
    "sampling_distribution",
    "score_test",
    "show_progress",
    "simplex",
    "unit",
    "wald_test",
]
