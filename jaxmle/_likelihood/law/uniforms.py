"""Seeds, and the uniform numbers behind each draw."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import bitcast_convert_type

from jaxmle._numerics.arrays import Array, is_traced
from jaxmle._spec.errors import InputError


def read_seed(seed: Any) -> Array:
    """The two words of a key. The int ``s`` and ``jax.random.key(s)`` are the same seed."""
    if isinstance(seed, jax.Array) and jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
        words = jax.random.key_data(seed)
        if seed.ndim == 0:
            return words if len(words) == 2 else jax.random.bits(seed, (2,), np.uint32)
    elif getattr(seed, "shape", None) == (2,) and seed.dtype == np.uint32:
        return seed
    elif is_traced(seed) and seed.ndim == 0 and seed.dtype.kind in "iu":
        return jax.random.key_data(jax.random.key(seed, impl="threefry2x32"))
    elif np.ndim(seed) == 0 and np.asarray(seed).dtype.kind in "iu":
        return np.array(divmod(int(seed) % 2**64, 2**32), np.uint32)
    raise InputError(f"seed must be an int of at most 64 bits or one JAX key, not {seed!r}.")


def uniforms(key: Array, n: int) -> Array:
    """Uniform numbers strictly between 0 and 1: the SplitMix64 stream that the key seeds.

    JAX's own generator costs more on a CPU than all the rest of a draw. SplitMix64 is from Steele,
    Lea and Flood (2014), "Fast splittable pseudorandom number generators".
    """
    words = jax.random.key_data(key).astype(np.uint64)
    seed = _mix((words[-2] << np.uint64(32)) | words[-1])
    bits = _mix(seed + jnp.arange(1, n + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    mantissa = (bits >> np.uint64(12)) | np.float64(1.0).view(np.uint64)
    return bitcast_convert_type(mantissa, np.float64) - (1 - 2.0**-53)


def _mix(z: Array) -> Array:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
