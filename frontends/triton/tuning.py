"""`do_bench` and the autotuner in simulated time, and kernels that tuning leaves changed."""

import linecache
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from zlib import crc32

import torch

from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.tensors import Storage
from xpusim.frontends.triton.launching import has_values, launch
from xpusim.frontends.triton.recording import Kernel, Recording
from xpusim.frontends.triton.storages import bytes_of
from xpusim.memory.findings import Kind
from xpusim.memory.origins import TritonSite
from xpusim.numerics.arrays import Shape
from xpusim.sim.costs import estimate_cost
from xpusim.sim.pricing import operand_traffic
from xpusim.sim.programs import AccessKind, OffChip, Programs

# As `do_bench` does, to empty the cache. The host runs ahead meanwhile.
_FLUSHED_BYTES = 2**28


class Tuning:
    """One search of an autotuner. While `seconds` is a number, trials are only priced and added."""

    def __init__(self, card: Card, tuner: Any) -> None:
        self._card, self._tuner = card, tuner
        self.seconds: float | None = None
        # The arguments that have been tried. Of each that every run changes further, its checksum
        # from before the first.
        self._tried: dict[str, int | None] = {}

    def price(self, call: Callable[[], object]) -> float:
        """A call that has changed an argument is made again, to see whether its hooks undo that."""
        try:
            for _ in range(2):
                self.seconds, tried = 0.0, len(self._tried)
                call()
                if len(self._tried) == tried:
                    break
            return self.seconds or 0.0
        finally:
            self.seconds = None

    def trial(self, kernel: Kernel, grid: Shape, arguments: Sequence[Any]) -> None:
        recording, is_queued = kernel.record(grid, arguments, False, True), self.seconds is None
        if self.seconds is not None:
            machine, task = self._card.ctx.device.machine, recording.task
            operands = operand_traffic(machine, task, [None] * len(task.views))
            self.seconds += estimate_cost(machine, task.work, operands).seconds
        updated, computes = self._updated(recording), has_values(kernel, arguments)
        has_hook = self._tuner.user_defined_pre_hook or any(c.pre_hook for c in self._tuner.configs)
        for name, storage in updated.items():
            if computes and self._tried.get(name) not in (None, _checksum(storage)):
                self._report(kernel, name, storage, "every trial applies the update again")
            elif not computes and storage.is_written and not has_hook:
                self._report(kernel, name, storage, "every trial may change it further")
        new = {name: _checksum(updated[name]) for name in updated.keys() - self._tried if computes}
        if new or is_queued:
            launch(kernel, grid, arguments, is_queued)  # as on a card, its changes stay
        if new:
            again = _changed_by(partial(kernel.record, grid, arguments, True, True), recording)
            self._tried |= {name: new[name] if updated[name] in again else None for name in new}

    def _updated(self, recording: Recording) -> dict[str, Storage]:
        """The arguments that it reads and then writes, and that the tuner does not put back."""
        task, kept = recording.task, {*self._tuner.restore_value, *self._tuner.reset_to_zero}
        assert isinstance(task.work, Programs)
        moves = [step.action for step in task.work.steps if isinstance(step.action, OffChip)]
        firsts = {move.operand: move.kind for move in reversed(moves)}
        uses = list(zip(task.views, recording.storages, recording.extents, strict=True))
        return {
            view.operand: storage
            for view, storage, written in uses
            for other, same, read in uses
            if view.writes and other.reads and same is storage and view.operand not in kept
            if read.start < written.end and written.start < read.end
            if firsts[view.operand] is not AccessKind.STORE
        }

    def _report(self, kernel: Kernel, name: str, storage: Storage, effect: str) -> None:
        assert storage.ref is not None
        with self._card.checks.launching(kernel.name):
            self._card.ctx.checks.report(
                Kind.TUNED_IN_PLACE,
                f"{kernel.name} updates its argument {name} in place, and the autotuner does not "
                f"restore it, so {effect}.",
                storage.ref.allocation,
                _decorator_site(self._tuner.base_fn.__code__),
            )


def _changed_by(run: Callable[[], object], recording: Recording) -> list[Storage]:
    """The storages that one more run would change. They are left as they were."""
    uses = zip(recording.task.views, recording.storages, strict=True)
    saved = {storage: bytes_of(storage).copy() for view, storage in uses if view.writes}
    run()
    changed = [storage for storage, data in saved.items() if (bytes_of(storage) != data).any()]
    for storage in changed:
        bytes_of(storage)[...] = saved[storage]
    return changed


def _checksum(storage: Storage) -> int:
    return crc32(bytes_of(storage).data)


def _decorator_site(code: Any) -> TritonSite:
    """A decorated function's code begins at its first decorator."""
    file, first = code.co_filename, code.co_firstlineno
    for number, line in enumerate(linecache.getlines(file)[first - 1 :], first):
        if re.match(r"\s*@\S*tune", line):
            return TritonSite(file, number)
        if re.match(r"\s*def ", line):
            break
    return TritonSite(file, first)


def time_call(
    card: Card, call: Callable[[], object], progress: Callable[[], object], is_cold: bool
) -> float:
    """The milliseconds of one call on the card. It is repeated if it made any one-off `progress`.

    Unless it `is_cold`, the cache keeps its contents and the host's time is hidden, as in a graph.
    """
    cuda: Any = torch.cuda
    flushed = torch.empty(_FLUSHED_BYTES if is_cold else 0, dtype=torch.int8, device="cuda")
    milliseconds = 0.0
    for _ in range(2):
        before = progress(), card.memory.allocator.reserved_bytes
        start, end = (cuda.Event(enable_timing=True) for _ in range(2))
        if is_cold:
            flushed.zero_()
        elif milliseconds:
            cuda._sleep(round(milliseconds / 1e3 * card.spec.clock))
        start.record()
        call()
        end.record()
        cuda.synchronize()
        milliseconds = start.elapsed_time(end)
        if is_cold and before == (progress(), card.memory.allocator.reserved_bytes):
            break
    return milliseconds
