"""The memory figures of `torch.cuda`, which are the virtual allocator's."""

from dataclasses import asdict, replace
from typing import Any

import torch

from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.tensors import C
from xpusim.memory.caching import Statistic
from xpusim.sim.snapshots import memory_snapshot

_COUNTED = ["allocation", "segment", "active"]
_COUNTED += ["allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes"]
_POOLS = {"all": None, "small_pool": True, "large_pool": False}


def install(patches: Patches, card: Card) -> None:
    memory, allocator = card.memory, card.memory.allocator

    def empty_cache() -> None:
        with card.calling("runtime"):
            memory.empty_cache()

    def reset_peaks(device: Any = None) -> None:
        _settle(card)
        for each in allocator.statistics.values():
            each.peak = each.current

    def reset_totals(device: Any = None) -> None:
        allocator.retries = allocator.failures = 0
        for each in allocator.statistics.values():
            each.allocated = each.freed = 0

    def set_fraction(fraction: float, device: Any = None) -> None:
        memory.configure()
        allocator.settings = replace(allocator.settings, fraction=fraction)

    def free_and_total(device: Any = None) -> tuple[int, int]:
        return allocator.capacity - allocator.reserved_bytes, card.spec.gm.size

    patches.set(
        C,
        _cuda_memoryStats=lambda device: _statistics(card),
        _cuda_emptyCache=empty_cache,
        _cuda_resetPeakMemoryStats=reset_peaks,
        _cuda_resetAccumulatedMemoryStats=reset_totals,
        _cuda_setMemoryFraction=set_fraction,
        _cuda_getMemoryFraction=lambda device: allocator.settings.fraction,
        _cuda_memorySnapshot=lambda *_: memory_snapshot(card.trace()),
        _cuda_clearCublasWorkspaces=lambda: memory.clear_workspaces(),
        _accelerator_getDeviceStats=lambda device: _statistics(card),
        _accelerator_emptyCache=lambda: empty_cache(),
        _accelerator_resetPeakStats=lambda device: reset_peaks(),
        _accelerator_resetAccumulatedStats=lambda device: reset_totals(),
        _accelerator_getMemoryInfo=lambda device: free_and_total(),
        _accelerator_setAllocatorSettings=lambda text: memory.configure(text),
    )
    patches.answer(C, _cuda_getAllocatorBackend="native", _accelerator_isAllocatorInitialized=True)
    # The history is always there, since a snapshot is made from the trace.
    patches.answer(torch.cuda.memory, _record_memory_history=None)
    for module in (torch.cuda, torch.cuda.memory):
        patches.set(module, mem_get_info=lambda device=None: free_and_total())


def _settle(card: Card) -> None:
    with card.lock:
        card.memory.settle()


def _statistics(card: Card) -> dict[str, Any]:
    _settle(card)
    allocator, holes = card.memory.allocator, list(card.memory.allocator.split_holes())
    found: dict[str, Any] = {
        name: {pool: asdict(allocator.statistics[name, small]) for pool, small in _POOLS.items()}
        for name in _COUNTED
    }
    # Only the present value of these is followed.
    for name, measure in (("inactive_split", len), ("inactive_split_bytes", sum)):
        sizes = {p: [n for small, n in holes if of in (None, small)] for p, of in _POOLS.items()}
        found[name] = {p: asdict(Statistic(*[measure(each)] * 3)) for p, each in sizes.items()}
    segments, limit = allocator.statistics["segment", None], allocator.settings.max_split
    return found | {
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), asdict(Statistic())),
        "num_alloc_retries": allocator.retries,
        "num_ooms": allocator.failures,
        "num_sync_all_streams": allocator.retries,
        "num_device_alloc": segments.allocated,
        "num_device_free": segments.freed,
        "max_split_size": limit if isinstance(limit, int) else -1,
    }
