"""Maximum-likelihood estimation on JAX, from a log-density alone."""

import os

import jax

from jaxmle._spec.errors import FitError, FitWarning, InputError

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

__version__ = "0.1.0"
__all__ = ["FitError", "FitWarning", "InputError"]
