"""The driver that Triton finds while a card is plugged in."""

import operator
import threading
from collections.abc import Callable, Iterable
from math import prod
from typing import Any, NoReturn

import torch
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import ty_to_cpp
from triton.runtime import _allocation
from triton.runtime.errors import OutOfResources

from xpusim.configs import GPUSpec
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.triton.arguments import flatten
from xpusim.frontends.triton.launching import launch, require_size
from xpusim.frontends.triton.recording import Kernel
from xpusim.frontends.triton.tuning import Tuning, time_call
from xpusim.kernels.tiles.launching import grid_excess
from xpusim.memory.errors import Unimplemented
from xpusim.memory.findings import Kind
from xpusim.memory.origins import Site, TritonSite
from xpusim.sim.costs.kinds.gpu.tiles import WARP

_OLDEST_CAPABILITY = 7.0


class _PerThread(threading.local):
    tuning: Tuning | None = None


class Driver:
    """It has the methods of Triton's CudaDriver, and is its own `utils`."""

    def __init__(self, card: Card) -> None:
        self.card, self.utils, self.thread = card, self, _PerThread()
        self.trials = 0
        self._kernels: dict[str, Kernel] = {}

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        card = self.card
        if card.capability < _OLDEST_CAPABILITY:
            raise Unimplemented(
                f"Triton cannot compile for {card.spec.name}, whose compute capability is "
                f"{card.capability}; it needs {_OLDEST_CAPABILITY}. Try -d a100-sxm4-80g."
            )
        return GPUTarget("cuda", round(10 * card.capability), WARP)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: Any) -> None:
        torch.cuda.set_device(device)

    def get_device_capability(self, device: Any = None) -> tuple[int, int]:
        return torch.cuda.get_device_capability(device)

    def get_current_stream(self, device: Any = None) -> int:
        return self.card.queues.streams.index(self.card.queues.thread.stream)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def map_python_to_cpp_type(self, name: str) -> str:
        return str(ty_to_cpp(name))

    def get_device_properties(self, device: Any) -> dict[str, int]:
        own: Any = torch.cuda.get_device_properties(device)
        return {
            "max_shared_mem": own.shared_memory_per_block_optin,
            "max_num_regs": own.regs_per_multiprocessor or 2**16,
            "multiprocessor_count": own.multi_processor_count,
            "warpSize": WARP,
            "sm_clock_rate": own.clock_rate,
            "mem_clock_rate": own.memory_clock_rate,
            "mem_bus_width": own.memory_bus_width,
        }

    def set_printf_fifo_size(self, size: int) -> None:
        """Nothing that is printed is held back."""

    def get_benchmarker(self) -> Callable[..., Any]:
        from triton.testing import do_bench

        return do_bench  # type: ignore[no-any-return]

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        return torch.empty(2**26, dtype=torch.int32, device="cuda")

    def clear_cache(self, cache: torch.Tensor) -> None:
        cache.zero_()

    def milliseconds(
        self, call: Callable[[], object], grad_to_none: Iterable[torch.Tensor] | None, is_cold: bool
    ) -> float:
        """Simulated time is the same at every call, so one stands for `do_bench`'s many."""
        if self.thread.tuning:
            return 1e3 * self.thread.tuning.price(call)

        def fresh_call() -> None:
            for tensor in grad_to_none or ():
                tensor.grad = None
            call()

        return time_call(self.card, fresh_call, lambda: self.trials, is_cold)

    def load(self, compiled: Any) -> Kernel:
        """As loading a binary does, it raises if a block would need more than the card has."""
        if compiled.hash not in self._kernels:
            if compiled.src.ext != "ttir" or not hasattr(compiled.src, "fn"):
                raise Unimplemented(
                    f"{compiled.name} is written in Gluon or compiled from a file, and only "
                    "@triton.jit kernels are simulated."
                )
            self._kernels[compiled.hash] = Kernel(self.card, compiled)
        kernel, spec = self._kernels[compiled.hash], self.card.spec
        if isinstance(spec, GPUSpec):
            if kernel.shared_bytes > spec.sm.block_shared_limit:
                self._lack_shared_memory(kernel, spec.sm.block_shared_limit)
            if (threads := kernel.warps * WARP) > (most := spec.sm.block_threads):
                what = f"{kernel.name} needs {threads:,} threads, and {spec.name} allows {most:,}."
                error = OutOfResources(threads, most, "threads")
                self._fail(error, Kind.LAUNCH_LIMIT, kernel, what)
        return kernel

    def launch(self, compiled: Any, sizes: tuple[int, int, int], stream: int, given: Any) -> None:
        card, kernel = self.card, self.load(compiled)
        grid = tuple(map(operator.index, sizes))
        while len(grid) > 1 and grid[-1] == 1:
            grid = grid[:-1]
        if min(grid) <= 0:
            return
        if excess := grid_excess(grid, card.spec):
            error = RuntimeError("Triton Error [CUDA]: invalid argument")
            self._fail(error, Kind.LAUNCH_LIMIT, kernel, f"{excess}.")
        require_size(kernel, grid)
        metadata, scratch = compiled.metadata, []
        if nbytes := getattr(metadata, "global_scratch_size", 0) * metadata.num_ctas * prod(grid):
            allocate = _allocation._allocator.get()  # for descriptors that the kernel makes
            scratch.append(allocate(nbytes, metadata.global_scratch_align, stream))
        is_current = stream == self.get_current_stream()
        with card.calling("other"):
            if not is_current:
                card.queues.thread.stream = card.queues.streams[stream]
            types = [each.type for each in kernel.analysis.body[0].arguments]
            arguments = flatten(card, compiled.src, given, types)
            if self.thread.tuning:
                self.trials += 1
                self.thread.tuning.trial(kernel, grid, arguments)
            else:
                launch(kernel, grid, arguments)

    def _lack_shared_memory(self, kernel: Kernel, limit: int) -> NoReturn:
        """A loop that names its own number of stages is the place to mend."""
        staged = [each for each in kernel.analysis.operations if each.attribute("tt.num_stages")]
        loop = max(staged, key=lambda each: each.number("tt.num_stages"), default=None)
        what = (
            f"{kernel.name} needs {kernel.shared_bytes:,} bytes of shared memory, and a block on "
            f"{self.card.spec.name} may have {limit:,}."
        )
        error = OutOfResources(kernel.shared_bytes, limit, "shared memory")
        self._fail(error, Kind.ON_CHIP_OVERFLOW, kernel, what, loop.site if loop else None)

    def _fail(
        self, error: Exception, kind: Kind, kernel: Kernel, what: str, site: Site | None = None
    ) -> NoReturn:
        """The error is Triton's own, since tuners and scripts catch it to try something smaller."""
        if site is None and (found := self.card.origins.site()):
            site = TritonSite(found.file, found.line, found.callers)

        def report() -> None:
            with self.card.checks.launching(kernel.name):
                self.card.ctx.checks.report(kind, what, site=site)

        vars(error)["report_finding"] = report
        raise error
