"""What `torch.cuda` and `torch.accelerator` say of the card, and autocast's name for it."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import torch

from xpusim.configs import GPUSpec, XPUSpec
from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.autocast import CASTS
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.copies import require_ordinal
from xpusim.frontends.pytorch.tensors import BACKEND, CUDA, C

# What a CPU-only build of torch is made to report, since scripts parse these.
_CUDA_VERSION, _CUDNN_VERSION = "13.0", 91300
# A spec has only the bandwidth, which scripts work out from a bus and a clock at double rate.
_BUS_BITS = 4096
_AUTOCAST_SETTINGS = ("is_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype")


def install(patches: Patches, card: Card) -> None:
    cuda, properties = torch.cuda, _properties(card)
    patches.set(cuda, _initialized=True)
    patches.set(cuda, _get_device_properties=lambda index: properties)
    patches.set(cuda, _exchange_device=lambda index: _select(index))
    patches.set(cuda, _maybe_exchange_device=lambda index: _select(index))
    is_ampere = card.capability >= 8
    patches.set(
        cuda, is_bf16_supported=lambda including_emulation=True: including_emulation or is_ampere
    )
    patches.answer(
        cuda,
        is_available=True,
        device_count=card.rank.system.cards_per_node if card.rank else 1,
        is_tf32_supported=is_ampere,
        is_current_stream_capturing=False,
        get_arch_list=[f"sm_{properties.major}{properties.minor}"],
        ipc_collect=None,
        current_blas_handle=0,
    )
    patches.answer(cuda.graphs, is_current_stream_capturing=False)
    patches.answer(cuda.profiler, start=None, stop=None)
    patches.answer(cuda.nvtx, range_push=0, range_pop=0, range_start=0, range_end=None, mark=None)
    patches.answer(C, _cuda_getDevice=card.ordinal, _accelerator_getDeviceIndex=card.ordinal)
    patches.answer(C, _accelerator_getAccelerator=torch.device(CUDA.type))
    for name in ("_cuda_setDevice", "_accelerator_setDeviceIndex", "_accelerator_exchangeDevice"):
        patches.set(C, **{name: lambda index: _select(index)})
    patches.set(C, _accelerator_maybeExchangeDevice=lambda index: _select(index))
    patches.answer(C, _get_accelerator=torch.device(CUDA.type))
    patches.answer(C, _cuda_get_cudnn_benchmark_limit=10, _cuda_set_cudnn_benchmark_limit=None)
    patches.set(C, _scatter=lambda tensor, *_: [tensor.cuda()])  # DataParallel, over one card
    patches.set(torch.version, cuda=torch.version.cuda or _CUDA_VERSION)
    patches.answer(torch.backends.cuda, is_built=True)
    # With no cuDNN to hand them to, recurrent layers go cell by cell.
    cudnn: Any = torch.backends.cudnn
    patches.answer(cudnn.m, is_available=True, version=_CUDNN_VERSION, is_acceptable=False)
    # The fused path is one operator for a whole layer, which would hide its work.
    patches.set(torch.backends.mha, _is_fastpath_enabled=False)
    _redirect_autocast(patches)


def _select(index: int) -> int:
    if index > 0:
        require_ordinal(torch.device(CUDA.type, index))
    return index if index >= 0 else -1


def _properties(card: Card) -> SimpleNamespace:
    spec, (major, minor) = card.spec, divmod(round(10 * card.capability), 10)
    if isinstance(spec, GPUSpec):
        units, cache, shared = spec.sm.count, spec.l2.size, spec.sm.shared_memory
        threads, registers, most = (
            spec.sm.max_threads,
            spec.sm.registers,
            spec.sm.block_shared_limit,
        )
    else:
        assert isinstance(spec, XPUSpec)
        units, cache, shared = spec.cluster.count, spec.l3.size, spec.cluster.shared_memory
        threads, registers, most = spec.cluster.cores, 0, shared
    return SimpleNamespace(
        name=spec.description or spec.name,
        major=major,
        minor=minor,
        total_memory=spec.gm.size,
        multi_processor_count=units,
        L2_cache_size=cache,
        max_threads_per_multi_processor=threads,
        regs_per_multiprocessor=registers,
        shared_memory_per_multiprocessor=shared,
        shared_memory_per_block=min(most, 48 * 2**10),
        shared_memory_per_block_optin=most,
        clock_rate=round(spec.clock / 1e3),
        memory_bus_width=_BUS_BITS,
        memory_clock_rate=round(spec.gm.bandwidth / (2 * _BUS_BITS / 8) / 1e3),
        max_threads_per_block=1024,
        uuid=UUID(int=0),
        warp_size=32,
        is_integrated=0,
        is_multi_gpu_board=0,
        gcnArchName=spec.description or spec.name,
    )


def _redirect_autocast(patches: Patches) -> None:
    def for_card(original: Callable[..., Any], device_type: str = CUDA.type, *rest: Any) -> Any:
        return original(BACKEND if device_type == CUDA.type else device_type, *rest)

    def enable(original: Callable[..., None], *args: Any) -> None:
        for_card(original, *(args if len(args) > 1 else (CUDA.type, *args)))

    def clear(original: Callable[[], None]) -> None:
        CASTS.by_id.clear()
        original()

    for name in _AUTOCAST_SETTINGS:
        patches.wrap(torch, name, for_card)
    patches.wrap(torch, "set_autocast_enabled", enable)
    patches.wrap(torch, "clear_autocast_cache", clear)
    patches.set(torch, get_autocast_gpu_dtype=lambda: torch.get_autocast_dtype(CUDA.type))
