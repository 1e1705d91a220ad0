"""Which thread has which element of a tile, and the sectors and bank conflicts that follow."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from xpusim.configs import CPUSpec, DeviceSpec, GPUSpec, XPUSpec
from xpusim.devices import InvalidArgument, ResourceExhausted
from xpusim.kernels.tiles.patterns import ActiveElements, distinct_values
from xpusim.numerics.arrays import Array
from xpusim.sim.accesses import BANK_BYTES, BANKS
from xpusim.sim.costs.kinds.gpu.tiles import WARP
from xpusim.sim.programs import CoalescingStats, OnChip

# Stands for more than one thread.
MANY = -1


class SectorUse(NamedTuple):
    """An access's coalescing. Two with one `sectors_id` and first sector touch the same."""

    coalescing: CoalescingStats
    sectors_id: int


class ThreadMap(ABC):
    """Which threads make an access. A compiler may issue it `ahead` by some rounds of its loop."""

    ahead = 0

    @abstractmethod
    def requests(self, chosen: ActiveElements) -> Array:
        """For each element, the number of the request that asks for it."""

    @abstractmethod
    def warps(self, chosen: ActiveElements) -> Array | None:
        """For each element, its warp or MANY. None if no warps are told apart."""

    def lanes(self, chosen: ActiveElements) -> Array:
        """On a GPU, each element's lane in its warp."""
        return chosen.positions % WARP


class Lanes(ThreadMap):
    """On a GPU element k of a tile is thread k % threads's. An XPU's cores take equal parts."""

    def __init__(self, spec: DeviceSpec, num_warps: int) -> None:
        self.is_gpu = isinstance(spec, GPUSpec)
        self.sector = spec.gm.line
        self.local_bytes = 0
        if isinstance(spec, GPUSpec):
            if not isinstance(num_warps, int) or num_warps < 1:
                raise InvalidArgument(
                    f"num_warps must be a whole number from 1, not {num_warps!r}."
                )
            self.threads, self.noun = num_warps * WARP, "thread"
            if self.threads > (most := min(spec.sm.block_threads, spec.sm.max_threads)):
                raise ResourceExhausted(
                    f"A program on {spec.name} has at most {most // WARP} warps, not {num_warps}."
                )
            self.shared_bytes = spec.sm.block_shared_limit
            self.copy_alignment = spec.sm.copy_alignment
        elif isinstance(spec, XPUSpec):
            cluster = spec.cluster
            self.threads, self.noun, self.copy_alignment = (
                cluster.cores,
                "core",
                cluster.copy_alignment,
            )
            self.shared_bytes, self.local_bytes = cluster.shared_memory, cluster.local_memory
        else:
            assert isinstance(spec, CPUSpec)
            self.threads, self.noun, self.copy_alignment = 1, "thread", 1
            self.shared_bytes = spec.core.cache

    def owners(self, chosen: ActiveElements) -> Array:
        """For each distinct element, its thread counted from 1, or MANY."""
        if "owners" not in chosen.derived:
            threads = self._threads(chosen) + 1
            which = np.searchsorted(chosen.distinct, chosen.offsets)
            owners = np.zeros(len(chosen.distinct), np.int16)
            owners[which] = threads
            owners[which[owners[which] != threads]] = MANY
            chosen.derived["owners"] = owners
        found: Array = chosen.derived["owners"]
        return found

    def block(
        self, chosen: ActiveElements, itemsize: int, address: int, atomic: bool, threads: ThreadMap
    ) -> SectorUse:
        """`address` is that of its lowest element. Atomics on one element go one after another."""
        key = (itemsize, address % self.sector, atomic, threads)
        if key not in chosen.derived:
            sectors = (chosen.offsets * itemsize + key[1]) // self.sector
            requests, distinct = threads.requests(chosen), distinct_values(sectors)
            if atomic:
                (groups, offsets), repeats = _pairs(requests, chosen.offsets)
                within = (offsets * itemsize + key[1]) // self.sector
                count = int(_largest(groups * (int(distinct[-1]) + 1) + within, repeats).sum())
            else:
                count = len(distinct_values(requests * (int(distinct[-1]) + 1) + sectors))
            # Each request is a transfer of its own, even where it adjoins the last.
            pieces = 1 + int(np.count_nonzero((np.diff(chosen.offsets) - 1) | np.diff(requests)))
            coalescing = CoalescingStats(
                chosen.count * itemsize,
                len(distinct_values(requests)),
                count,
                len(distinct),
                pieces,
            )
            chosen.derived[key] = SectorUse(coalescing, hash(distinct.tobytes()))
        found: SectorUse = chosen.derived[key]
        return found

    def banks(self, chosen: ActiveElements, itemsize: int, address: int, atomic: bool) -> OnChip:
        """A warp takes a pass for each word that it wants of its busiest bank."""
        key = ("banks", itemsize, address % BANK_BYTES, atomic)
        if key not in chosen.derived:
            wavefronts = ideal = 0
            if self.is_gpu:
                each = max(1, itemsize // BANK_BYTES)
                first = (chosen.offsets * itemsize + key[2]) // BANK_BYTES
                words = np.add.outer(first, np.arange(each)).reshape(-1)
                warps = np.repeat(self.requests(chosen), each)
                if not atomic:  # threads that read one word share a broadcast
                    (warps, words), _ = _pairs(warps, words)
                per_bank = np.bincount(
                    warps * BANKS + words % BANKS, minlength=(int(warps.max()) + 1) * BANKS
                ).reshape(-1, BANKS)
                wavefronts = int(per_bank.max(axis=1).sum())
                ideal = int((-(-per_bank.sum(axis=1) // BANKS)).sum())
            chosen.derived[key] = OnChip(chosen.count * itemsize, wavefronts, ideal)
        found: OnChip = chosen.derived[key]
        return found

    def _threads(self, chosen: ActiveElements) -> Array:
        if self.is_gpu:
            return chosen.positions % self.threads
        return np.asarray(chosen.positions * min(self.threads, chosen.size) // chosen.size)

    def warps(self, chosen: ActiveElements) -> Array | None:
        return self._threads(chosen) // WARP if self.is_gpu else None

    def requests(self, chosen: ActiveElements) -> Array:
        """A warp asks once for 32 elements in a row, and a core once for its part."""
        return chosen.positions // WARP if self.is_gpu else self._threads(chosen)


def _pairs(groups: Array, values: Array) -> tuple[tuple[Array, Array], Array]:
    """Each distinct (group, value), and how often it comes."""
    width = int(values.max()) + 1
    keys, repeats = np.unique(groups * width + values, return_counts=True)
    return (keys // width, keys % width), repeats


def _largest(keys: Array, values: Array) -> Array:
    """The largest value under each key; the keys are in order."""
    starts = np.r_[0, np.flatnonzero(np.diff(keys)) + 1]
    return np.maximum.reduceat(values, starts)
