"""The cores and the memory that this process may use, which in a container are not the host's."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_UNKNOWN_MEMORY = 2**36  # bytes, where the system does not say


@cache
def cores() -> int:
    """Those that the process may run on, unless a quota on its time allows fewer."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = _limits("cpu", "cpu.max") + _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([usable or 1, *(math.ceil(quota / period) for quota, period in limits)])


@cache
def memory() -> int:
    """In bytes."""
    installed = _UNKNOWN_MEMORY
    with suppress(AttributeError, ValueError):
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = _limits("memory", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([installed, *(limit for (limit,) in limits)])


def _limits(controller: str, *names: str) -> list[list[int]]:
    """The numbers in these files, for each control group that sets them. No limit is -1 or max."""
    found = []
    for group in _groups(controller):
        with suppress(OSError):
            words = [word for name in names for word in (group / name).read_text().split()]
            found += [[*map(int, words)]] if all(map(str.isdigit, words)) else []
    return found


def _groups(controller: str) -> list[Path]:
    """The folders of this process's control groups, in Linux's two layouts, and all above them."""
    folders: list[Path] = []
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, place = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(place.lstrip("/"))
                folders += [_CONTROL_GROUPS / controllers / each for each in (own, *own.parents)]
    return folders
