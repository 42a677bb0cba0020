"""Every choice that depends on the kind of device: how much work at a time, and whether at all."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import jax
from jax.extend.backend import get_default_device

from jaxmle._numerics import settings
from jaxmle._numerics.workload import Workload

# In the time that an accelerator takes to start one operation, a CPU handles this many numbers.
_NUMBERS_A_LAUNCH = 10_000
# The trip to an accelerator and back, and its slower compiler, count as this many operations.
_LAUNCHES_A_CALL = 500
# Fewer numbers than this travel to an accelerator in about the time of that trip.
_LIGHT_TO_CARRY = 2**18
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


def spare_cpu() -> Any:
    """The CPU beside an accelerator, unless the user has chosen a device or turned the CPU off."""
    return None if jax.default_device.value else _cpu_beside_accelerator()


@cache
def _cpu_beside_accelerator() -> Any:
    try:
        return None if profile().is_cpu else jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return None


def quickest(workload: Callable[[], Workload]) -> AbstractContextManager[Any]:
    """The context in which to run a program: on the spare CPU, unless it would be slower there.

    An accelerator wins only with many numbers to each operation, which neither a small sample
    nor a long recursion has. ``workload`` traces the program for the default device.
    """
    if (cpu := spare_cpu()) is None:
        return nullcontext()
    # A small program, which is the usual case, is then traced only for the CPU that runs it.
    with jax.default_device(cpu):
        is_small = workload().numbers < _NUMBERS_A_LAUNCH * _LAUNCHES_A_CALL
    return jax.default_device(cpu) if is_small or _is_too_thin(workload()) else nullcontext()


def _is_too_thin(work: Workload) -> bool:
    return work.numbers < _NUMBERS_A_LAUNCH * (work.operations + _LAUNCHES_A_CALL)


def kept(arrays: Any) -> Any:
    """A pytree that many calls will read, on the device where they are likely to run."""
    is_light = sum(leaf.size for leaf in jax.tree.leaves(arrays)) < _LIGHT_TO_CARRY
    # A device that is named to device_put would bind every later call to itself.
    home = (is_light and spare_cpu()) or jax.default_device.value
    with settings.usual(), jax.default_device(home):
        return jax.device_put(arrays)
