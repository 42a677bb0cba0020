"""Settings for every test."""

import os

# JAX would otherwise take most of a GPU's memory for the first worker, and leave the others none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
