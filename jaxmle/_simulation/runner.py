"""Spread numbered lanes over chunks, threads, devices and processes.

A lane is one replicate, or one data set of many. A chunk of lanes is one call of a compiled
program. Its size never depends on how many lanes there are, and a lane's place in it depends only
on its number, so a job that is cut in two gives the same bits as the whole.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxmle._likelihood.likelihood import Likelihood
from jaxmle._numerics import device, machine, settings
from jaxmle._numerics.footprint import largest_array
from jaxmle._spec.errors import InputError

Watcher = Callable[[int, int], None]
"""Is told how many lanes a chunk added, and of how many in all."""


class Lanes(NamedTuple):
    """The lanes of one chunk. Those outside ``wanted`` repeat others, to fill it."""

    numbers: np.ndarray
    wanted: slice
    mesh: Mesh | None
    stopped: threading.Event
    narrow: dict[Any, int]  # what `narrowed` has found, for all the chunks of one job

    def program(self, likelihood: Likelihood, fn: Callable[..., Any]) -> Any:
        """The compiled ``(shared, own) -> fn(likelihood, shared, own[i])``, for every i."""
        return likelihood.program(_each_lane, fn, self.mesh).on_device

    def map(self, likelihood: Likelihood, fn: Callable[..., Any], shared: Any, own: Any) -> Any:
        """`program` for arrays ``own`` that have an entry for each lane.

        A function that builds large arrays, such as a matrix over pairs of rows, takes the chunk
        in pieces, and skips those that hold nothing wanted.
        """
        program, devices = self.program(likelihood, fn), self.mesh.size if self.mesh else 1
        size = devices * self.narrowed(
            likelihood, len(self.numbers) // devices, program, shared, own
        )
        if size == len(self.numbers):
            return program(shared, own)
        own, first, pieces = jax.device_get(own), self.wanted.start // size * size, []
        for start in range(first, self.wanted.stop, size):
            self._stop_if_asked()
            piece = jax.tree.map(itemgetter(slice(start, start + size)), own)
            pieces.append(jax.device_get(program(shared, piece)))
        places = np.arange(len(self.numbers)).clip(self.wanted.start, self.wanted.stop - 1)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[places - first], *pieces)

    def narrowed(self, likelihood: Likelihood, width: int, jitted: Any, *args: Any) -> int:
        """The lanes to take at a time, of a program whose ``args`` hold ``width`` a device."""
        if (jitted, width) not in self.narrow:
            profile = device.profile()
            excess = largest_array(jitted, *args) / profile.largest_array
            room = max(width >> math.ceil(math.log2(max(excess, 1))), 1)
            most = profile.solver_lanes if likelihood.density.snapshot.has_solver() else width
            self.narrow[jitted, width] = min(room, most)
        return self.narrow[jitted, width]

    def regrouped(self, mask: np.ndarray) -> Iterator["Lanes"]:
        """The wanted lanes in ``mask``, as narrower chunks for one device, numbered by place."""
        places = self.wanted.start + np.flatnonzero(mask[self.wanted])
        width = len(self.numbers) // (self.mesh.size if self.mesh else 1)
        width = max(width // 16, min(width, 16))
        for first in range(0, len(places), width):
            self._stop_if_asked()
            some = places[first : first + width]
            yield self._replace(
                numbers=np.resize(some, width), wanted=slice(0, len(some)), mesh=None
            )

    def among(self, mask: np.ndarray) -> Iterator[int]:
        """The wanted lanes in ``mask``, one at a time, for slow work that must be interruptible."""
        for lane in self.wanted.start + np.flatnonzero(mask[self.wanted]):
            self._stop_if_asked()
            yield int(lane)

    def _stop_if_asked(self) -> None:
        if self.stopped.is_set():
            raise CancelledError


def _each_lane(
    likelihood: Likelihood, fn: Callable[..., Any], mesh: Mesh | None, shared: Any, own: Any
) -> Any:
    each = jax.vmap(lambda shared, own: fn(likelihood, shared, own), (None, 0))
    if mesh is not None:
        whole, split = PartitionSpec(), PartitionSpec("lanes")
        each = jax.shard_map(
            each, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
        )
    return each(shared, own)


class Runner:
    """Runs a host function of `Lanes` on every chunk of a job."""

    def __init__(self, devices: Any = None, watcher: Watcher | None = None):
        devices = read_devices(devices)
        local = [each for each in devices if each.process_index == jax.process_index()]
        self._processes = jax.process_count() if len(local) < len(devices) else 1
        self._mesh = Mesh(np.array(local), ("lanes",)) if len(local) > 1 else None
        # A default device that the caller chose holds only in the caller's thread.
        self._device = local[0] if local else jax.default_device.value
        self._watcher = watcher or (lambda done, total: None)
        self._profile = device.profile(*local[:1])

    def width(self, rows: int, size: int) -> int:
        """The lanes that each device takes at a time, for a model with ``size`` entries."""
        cells = size * max(rows, size)  # a Hessian works on about K numbers a row, then on K × K
        lanes = max(self._profile.lane_numbers / cells, 1)
        return min(2 ** int(math.log2(lanes)), self._profile.most_lanes)

    def collect(self, work: Callable[[Lanes], Any], numbers: range, width: int) -> Any:
        """The arrays that ``work`` gives, with one entry for each of ``numbers``."""
        share, room = self._share(numbers)
        stores: list[np.ndarray] = []
        structure, filled = None, 0

        def store(lanes: Lanes, result: Any) -> None:
            nonlocal structure, filled
            leaves, structure = jax.tree.flatten(result)
            if not stores:
                stores.extend(np.zeros((room, *x.shape[1:]), x.dtype) for x in leaves)
            count = lanes.wanted.stop - lanes.wanted.start
            for whole, part in zip(stores, leaves, strict=True):
                whole[filled : filled + count] = np.asarray(part)[lanes.wanted]
            filled += count

        self._run(work, share or numbers[-1:], width, store)
        joined = [x.reshape(len(x) * room, *x.shape[2:]) for x in self._from_all(stores)]
        return jax.tree.unflatten(structure, [x[: len(numbers)] for x in joined])

    def total(self, work: Callable[[Lanes], Any], numbers: range, width: int) -> Any:
        """The sum over chunks of what ``work`` gives, which must leave out the unwanted lanes."""
        share, _ = self._share(numbers)
        sums: list[Any] = []

        def add(_: Lanes, result: Any) -> None:
            sums[:] = [jax.tree.map(np.add, sums[0], result) if sums else result]

        self._run(work, share or numbers[-1:], width, add)
        mine = sums[0] if share else jax.tree.map(np.zeros_like, sums[0])
        return jax.tree.map(lambda x: x.sum(0), self._from_all(mine))

    def _share(self, numbers: range) -> tuple[range, int]:
        """This process's part of the job, and the length of the longest part."""
        room = -(-len(numbers) // self._processes)
        first = room * jax.process_index() if self._processes > 1 else 0
        return numbers[first : first + room], room

    def _from_all(self, tree: Any) -> Any:
        """Every process's arrays, stacked."""
        if self._processes == 1:
            return jax.tree.map(lambda x: np.asarray(x)[None], tree)
        from jax.experimental import multihost_utils

        def gather(x: np.ndarray) -> np.ndarray:
            if not x.size:
                return np.stack([x] * self._processes)
            return np.array(multihost_utils.process_allgather(x))

        return jax.tree.map(gather, tree)

    def _run(
        self,
        work: Callable[[Lanes], Any],
        numbers: range,
        width: int,
        consume: Callable[[Lanes, Any], None],
    ) -> None:
        """Consume the chunks in order, while a few later ones are under way."""
        stopped, threads = threading.Event(), self._threads()
        waiting: deque[tuple[Lanes, Future[Any]]] = deque()

        def on_device(lanes: Lanes) -> Any:
            with settings.usual(), jax.default_device(self._device), np.errstate(all="ignore"):
                return work(lanes)

        def consume_oldest() -> None:
            lanes, future = waiting.popleft()
            consume(lanes, future.result())
            self._watcher(lanes.wanted.stop - lanes.wanted.start, len(numbers))

        pool = ThreadPoolExecutor(threads)
        try:
            for lanes in self._chunks(numbers, width, stopped):
                waiting.append((lanes, pool.submit(on_device, lanes)))
                if len(waiting) > 2 * threads:
                    consume_oldest()
            while waiting:
                consume_oldest()
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)

    def _chunks(self, numbers: range, width: int, stopped: threading.Event) -> Iterator[Lanes]:
        narrow: dict[Any, int] = {}
        size = width * (self._mesh.size if self._mesh else 1)
        for first in range(-(numbers.start % width), len(numbers), size):
            places = np.clip(np.arange(first, first + size), 0, len(numbers) - 1)
            wanted = slice(max(-first, 0), min(len(numbers) - first, size))
            yield Lanes(numbers.start + numbers.step * places, wanted, self._mesh, stopped, narrow)

    def _threads(self) -> int:
        """XLA leaves cores idle on small arrays, so each is sent chunks of its own.

        One thread more keeps the cores busy while another prepares its chunk.
        """
        if not self._profile.is_cpu:
            return 2
        return machine.cores() // (self._mesh.size if self._mesh else 1) + 1


def read_devices(devices: Any) -> Sequence[Any]:
    """Check ``devices=``: some JAX devices, or how many to take. None means the default one."""
    if devices is None:
        return []
    if isinstance(devices, int | np.integer) and not isinstance(devices, bool):
        if not 1 <= devices <= jax.device_count():
            raise InputError(f"devices is {devices}, but JAX has {jax.device_count()}.")
        devices = jax.devices()[:devices]
    chosen = np.ravel(np.array(getattr(devices, "devices", devices), object)).tolist()
    if not chosen or not all(isinstance(each, jax.Device) for each in chosen):
        raise InputError(f"devices must be a count or a list like jax.devices(), not {devices!r}.")
    owners = {each.process_index for each in chosen}
    if owners != {jax.process_index()} and len(owners) < jax.process_count():
        raise InputError("devices must belong to this process alone, or include some of every one.")
    return list(dict.fromkeys(chosen))


def require_room(numbers: float, what: str, way_out: str) -> None:
    """Refuse, before any work is done, to hold more float64 numbers than the memory can."""
    if 8 * numbers > (memory := machine.memory()) / 2:
        raise InputError(
            f"{what} would take {8 * numbers / 1e9:,.0f} GB, and this process may use "
            f"{memory / 1e9:,.0f} GB of memory. {way_out}"
        )
