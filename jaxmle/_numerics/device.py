"""Every choice that depends on the kind of device: how much work to give it at a time."""

from functools import cache
from typing import Any, NamedTuple

from jax.extend.backend import get_default_device

# A program holds some tens of its largest array, and several programs run at once.
_ARRAYS_IN_MEMORY = 128


class Profile(NamedTuple):
    """How to cut work for a device. A CPU wants it in cache; an accelerator wants much at once."""

    is_cpu: bool
    row_numbers: int  # in a chunk of one table's rows
    lane_numbers: int  # in one array of a chunk of data sets, for a plain density
    most_lanes: int
    largest_array: int  # numbers, whatever the density builds
    solver_lanes: int  # at a time, where each solves an ODE or the like, and waits for the slowest


CPU = Profile(
    True,
    row_numbers=2**20,
    lane_numbers=2**17,
    most_lanes=2**10,
    largest_array=2**24,
    solver_lanes=8,
)
ACCELERATOR = Profile(
    False,
    row_numbers=2**25,
    lane_numbers=2**23,
    most_lanes=2**15,
    largest_array=2**26,
    solver_lanes=2**10,
)


def profile(device: Any = None) -> Profile:
    """That of ``device``, or else of the one that ``jax.default_device`` has chosen."""
    return _profile_of(device or get_default_device())


@cache
def _profile_of(device: Any) -> Profile:
    if device.platform == "cpu":
        return CPU
    room = (device.memory_stats() or {}).get("bytes_limit", float("inf")) / 8 / _ARRAYS_IN_MEMORY
    return ACCELERATOR._replace(largest_array=int(min(room, ACCELERATOR.largest_array)))
