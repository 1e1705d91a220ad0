"""The card's memory: storages from the caching allocator, and the libraries' workspaces."""

import os
import re
import threading
from collections import defaultdict, deque
from typing import NamedTuple
from weakref import WeakSet

import torch

from xpusim.configs import GPUSpec
from xpusim.devices.context import Context
from xpusim.devices.streams import Event, Stream
from xpusim.frontends.pytorch.origins import Origins
from xpusim.frontends.pytorch.queues import Queues
from xpusim.frontends.pytorch.tensors import Storage, Use
from xpusim.memory.allocation import Allocation
from xpusim.memory.buffer import StorageRef
from xpusim.memory.caching import SMALL_REQUEST, CachingAllocator, Pool
from xpusim.memory.caching_settings import MIB
from xpusim.memory.findings import Kind, LaunchClue, Party
from xpusim.memory.origins import GIVEN_ORIGIN, Site, user_site
from xpusim.sim.trace import MemoryRole, OutOfMemory, Role, Segment

# Assumed. Reports for recent releases of CUDA run from 300 MB to 700 MB.
CONTEXT_BYTES = 512 * MIB
_BLAS_WORKSPACE, _BLAS_WORKSPACE_FROM_HOPPER = 8 * MIB + 128 * 2**10, 32 * MIB


class _Dropped(NamedTuple):
    allocation: Allocation
    pool: Pool
    recorded: set[Stream]
    visitors: dict[Stream, Use]
    site: Site | None


class CardMemory:
    """Storages can die in the middle of anything, so they are freed only by `settle`."""

    def __init__(self, ctx: Context, queues: Queues, origins: Origins) -> None:
        self._ctx, self._queues, self._origins = ctx, queues, origins
        self._log, gm = ctx.device.log, ctx.device.gm
        self.allocator = ctx.memory.allocator = CachingAllocator(
            gm, max(0, gm.capacity - CONTEXT_BYTES), self._note_segment, self._wait_for_held
        )
        self.peak_reserved_bytes = 0
        self.storages: WeakSet[Storage] = WeakSet()
        self._is_configured = False
        self._dropped: deque[_Dropped] = deque()
        # Freed blocks that wait for other streams, and those that should have.
        self._held: list[tuple[int, list[Event]]] = []
        self._exposed: dict[Pool, list[_Dropped]] = defaultdict(list)
        self._reused: dict[Stream, list[_Dropped]] = defaultdict(list)
        self._workspaces: dict[object, Storage] = {}

    def configure(self, text: str = "") -> None:
        """Scripts set the variables themselves, so they are read only when first needed."""
        if not self._is_configured:
            named = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get(
                "PYTORCH_ALLOC_CONF"
            )
            text = f"{named or ''},{text}"
        self.allocator.settings = self.allocator.settings.updated(text)
        self._is_configured = True

    def allocate(self, owner: object, nbytes: int, name: str, known: bool) -> Storage:
        if storage := self.try_allocate(owner, nbytes, name, known):
            return storage
        raise self._out_of_memory(nbytes)

    def try_allocate(self, owner: object, nbytes: int, name: str, known: bool) -> Storage | None:
        if not self._is_configured:
            self.configure()
        self.settle()
        self._release_passed()
        stream = self._queues.thread.stream
        self.allocator.stream = stream.name
        if (allocation := self._ctx.memory.allocate(nbytes, name, "tensor", "gm")) is None:
            return None
        if nbytes and (
            exposed := self._exposed.pop(Pool(stream.name, nbytes <= SMALL_REQUEST), None)
        ):
            self._reused[stream] += exposed
        ref = StorageRef(allocation, self._ctx, None)
        self.storages.add(storage := Storage(owner, nbytes, known, ref, stream, self._drop))
        return storage

    def label(self, storage: Storage, role: MemoryRole) -> None:
        if storage.ref and storage.role is None:
            storage.role = role
            self._log.record(Role(storage.ref.allocation.number, role))

    def require_blas_workspace(self) -> None:
        """cuBLAS keeps one for each thread and stream, and a card has a thread for backward."""
        spec, in_backward = self._ctx.spec, self._queues.thread.backward is not None
        key = in_backward or threading.get_ident(), self._queues.thread.stream
        if key in self._workspaces or not isinstance(spec, GPUSpec):
            return
        parts = re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", ""))
        nbytes = _BLAS_WORKSPACE_FROM_HOPPER if spec.compute_capability >= 9 else _BLAS_WORKSPACE
        if parts:
            nbytes = sum(int(kib) * 2**10 * int(count) for kib, count in parts)
        self._workspaces[key] = self.allocate(None, nbytes, "cuBLAS workspace", False)
        self.label(self._workspaces[key], "workspaces")

    def clear_workspaces(self) -> None:
        self._workspaces.clear()

    def settle(self) -> None:
        while self._dropped:
            dropped = self._dropped.popleft()
            allocation = dropped.allocation
            if dropped.recorded and allocation.nbytes:
                self.allocator.hold(allocation.address)
                self._held.append((allocation.address, [s.record() for s in dropped.recorded]))
            if dropped.visitors.keys() - dropped.recorded:
                self._exposed[dropped.pool].append(dropped)
            self._log.release(allocation, dropped.site)

    def empty_cache(self) -> None:
        self.settle()
        self._wait_for_held()
        before = self.allocator.reserved_bytes
        self.allocator.empty_cache()
        if self.allocator.reserved_bytes < before:  # the driver frees nothing while the card works
            self._queues.wait(*self._queues.streams, hidden_in="empty_cache()")

    def _drop(self, storage: Storage) -> None:
        assert storage.ref is not None
        assert storage.stream is not None
        site = (GIVEN_ORIGIN.get().site or self._origins.site()) if storage.visitors else None
        pool = Pool(storage.stream.name, storage.nbytes <= SMALL_REQUEST)
        recorded = storage.recorded - {storage.stream}
        self._dropped.append(
            _Dropped(storage.ref.allocation, pool, recorded, storage.visitors, site)
        )

    def check_reuse(self) -> None:
        """Before a launch. Freeing is harmless until the pool's next tensor is put to work."""
        stream = self._queues.thread.stream
        for dropped in self._reused.pop(stream, ()):
            for other, use in dropped.visitors.items():
                if other in dropped.recorded or self._queues.is_ordered(stream, other, use.epoch):
                    continue
                message = (
                    f"'{dropped.allocation.name}' is freed while {use.name} on {other.name} "
                    f"({use.site}) may still be using it. Its memory belongs to {stream.name}, "
                    f"whose next tensor ({user_site()}) can take it at once."
                )
                clue = LaunchClue(use.name, other.name, other.latest, site=use.site)
                parties = [
                    Party("races with", f"{use.name} on {other.name}", use.site, clue),
                    Party("taken by", f"the next tensor of {stream.name}", user_site()),
                ]
                self._ctx.checks.report(
                    Kind.USE_AFTER_FREE, message, dropped.allocation, dropped.site, others=parties
                )

    def _release_passed(self) -> None:
        if not self._held:
            return
        schedule, waiting = self._queues.schedule, []
        for address, events in self._held:
            if all(schedule.have_ended(event.after) for event in events):
                self.allocator.release(address)
            else:
                waiting.append((address, events))
        self._held = waiting

    def _wait_for_held(self) -> None:
        held, self._held = self._held, []
        for address, _ in held:
            self.allocator.release(address)
        if held:
            events = (event for _, events in held for event in events)
            self._queues.wait(*events, hidden_in="the allocator")

    def _note_segment(self, address: int, nbytes: int, pool: Pool, expandable: bool) -> None:
        self.peak_reserved_bytes = max(self.peak_reserved_bytes, self.allocator.reserved_bytes)
        self._log.record(Segment(address, nbytes, *pool, expandable))

    def _out_of_memory(self, nbytes: int) -> torch.OutOfMemoryError:
        """Scripts match the start of the message, so that is a card's."""
        allocator, total = self.allocator, self._ctx.device.gm.capacity
        asked = allocator.segment_for(allocator.rounded(nbytes))
        allocated = allocator.statistics["allocated_bytes", None].current
        free = allocator.capacity - allocator.reserved_bytes
        self._log.record(OutOfMemory(asked, free, user_site()))
        allowed = f"{_size(allocator.limit)} allowed; " * (allocator.limit < allocator.capacity)
        return torch.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {_size(asked)}. GPU 0 has a total capacity of "
            f"{_size(total)} of which {_size(free)} is free. {allowed}Of the allocated memory "
            f"{_size(allocated)} is allocated by PyTorch, and "
            f"{_size(allocator.reserved_bytes - allocated)} is reserved by PyTorch but unallocated."
        )


def _size(nbytes: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if nbytes > 2**power:
            return f"{nbytes / 2**power:.2f} {unit}"
    return f"{nbytes} bytes"
