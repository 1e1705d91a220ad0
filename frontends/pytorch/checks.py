"""The checks on an operator's tensors: unwritten memory, races, and overflow of float16."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from math import isfinite
from typing import NamedTuple

import torch
from torch import Tensor

from xpusim.devices.checks.values import non_finite_kinds
from xpusim.devices.context import Context
from xpusim.devices.request import Access, Request
from xpusim.frontends.pytorch.queues import Queues
from xpusim.frontends.pytorch.tensors import Storage, Use
from xpusim.memory.buffer import Region
from xpusim.memory.dtypes import uint8
from xpusim.memory.findings import Kind
from xpusim.memory.ranges import Extent
from xpusim.memory.shadow import Content
from xpusim.memory.strides import runs
from xpusim.numerics.arrays import Shape
from xpusim.sim.work import Streaming

# A view with more separate runs of bytes than this is not followed. The smaller limit serves a
# program with one stream, on memory that is all written, where the runs seldom matter.
MAX_RUNS, _FEW_RUNS = 2**14, 2**6
_WRITTEN, _NO_WORK = Content(), Streaming(0, uint8)
_FLOAT16_MAX = torch.finfo(torch.float16).max


class Mode(NamedTuple):
    """How an operator uses a tensor. One that `selects` touches only the parts an index picks."""

    reads: bool
    writes: bool
    selects: bool = False


READ, WRITE = Mode(True, False), Mode(False, True)


class Operand(NamedTuple):
    """`touched` holds its very bytes, if those are fewer than its region's and are known.

    What is unwritten in one that `is_carried` only passes into the result.
    """

    name: str
    storage: Storage
    region: Region
    mode: Mode
    touched: Sequence[Extent | None] = ()
    is_carried: bool = False


@lru_cache(maxsize=1024)
def extent_of(start: int, shape: Shape, strides: Shape | None, itemsize: int, most: int) -> Extent:
    return Extent.strided(start, *runs(shape, strides, itemsize), most)


class TensorChecks:
    """While `scales_losses`, a GradScaler expects backward passes to overflow."""

    def __init__(self, ctx: Context, queues: Queues) -> None:
        self._checks, self._races, self._queues = ctx.checks, ctx.device.system.races, queues
        self._faults = ctx.device.faults
        self.scales_losses = False

    def before(self, name: str, operands: Sequence[Operand], copies: bool = False) -> Request:
        """With `copies`, unwritten memory may be copied to other memory that is unwritten."""
        request = Request(name, _NO_WORK, None, operator=name)
        if self._queues.promised:
            self._queues.await_promised(each.storage for each in operands)
        if not self._checks.enabled:
            return request
        has_streams = len(self._queues.streams) > 1
        for operand_name, storage, region, mode, touched, _ in operands:
            access = Access(operand_name, region, mode.reads, mode.writes)
            if touched:
                access.extent = touched[0]
            elif region.size:
                most = MAX_RUNS if has_streams or not storage.is_written else _FEW_RUNS
                layout = region.shape, region.strides, region.dtype.itemsize
                access.extent = extent_of(region.buffer.byte_offset, *layout, most)
            request.accesses.append(access)
        self._checks.begin_launch(request, self._queues.host, -1, self._faults)
        try:
            for operand, access in zip(operands, request.accesses, strict=True):
                if access.reads and not (operand.storage.is_written or operand.is_carried):
                    self._check_written(request, operand, access, copies)
            if has_streams:
                self._races.check(request, self._queues.thread.stream)
        finally:
            self._checks.end_launch()
        return request

    def after(self, request: Request, operands: Sequence[Operand], queued: bool = True) -> None:
        """Note what was written, and by which stream unless the host waited for it."""
        stream = self._queues.thread.stream
        for (_, storage, *_), access in zip(operands, request.accesses, strict=False):
            if access.writes and access.extent and not storage.is_written:
                mark_written(storage, access.extent)
            if queued and storage.stream is not stream:
                storage.visitors[stream] = Use(stream.epoch, request.name, request.site)
                # Autograd records the stream itself, but not for a library's own buffers.
                if self._queues.thread.backward and not storage.is_exchanged:
                    storage.recorded.add(stream)
        if queued:
            self._races.record(request, stream)

    def is_blank(self, operand: Operand) -> bool:
        """Whether none of it has been written."""
        region = operand.region
        if operand.storage.is_written or not region.size:
            return False
        found = region.buffer.allocation.shadow.contents.query(region.extent(MAX_RUNS))
        return found.keys() == {None}

    def report(self, kind: Kind, name: str, message: str, storage: Storage) -> None:
        with self.launching(name):
            self._checks.report(kind, message, storage.ref.allocation if storage.ref else None)

    @contextmanager
    def launching(self, name: str) -> Iterator[None]:
        """Findings inside belong to a launch of this name."""
        request = Request(name, _NO_WORK, None, operator=name)
        self._checks.begin_launch(request, self._queues.host, -1, self._faults)
        try:
            yield
        finally:
            self._checks.end_launch()

    @property
    def watches_overflow(self) -> bool:
        expected = self.scales_losses and self._queues.thread.backward is not None
        return self._checks.wants(Kind.NON_FINITE) and not expected

    def check_overflow(
        self, name: str, result: Tensor, storage: Storage, inputs: Iterable[object]
    ) -> None:
        """Warn if a float16 result is the first that is not finite. All are on the host."""
        if not (made := non_finite_kinds(result.numpy())):
            return
        if given := [least for each in inputs if (least := _extreme(each))]:
            # Beside a mask, which is minus infinity or the type's least value, only +inf is new.
            made &= {"inf"} if all(each < 0 for each in given) else set()
        if made and not (made == {"-inf"} and name == "aten::log"):  # which makes a mask of 0 and 1
            text = f"{name} turns finite input into {' and '.join(sorted(made))} in float16."
            self.report(Kind.NON_FINITE, name, text, storage)

    def _check_written(
        self, request: Request, operand: Operand, access: Access, copies: bool
    ) -> None:
        if not access.extent:
            return
        found = access.allocation.shadow.contents.query(access.extent)
        is_partly = len(found) > 1
        if None not in found or (is_partly and (operand.mode.selects or not access.extent.exact)):
            return
        if operand.mode.selects and operand.mode.writes:
            return
        if copies:
            target = next(each for each in request.accesses if each.writes)
            if not target.extent or None in target.allocation.shadow.contents.query(target.extent):
                target.extent = target.extent if is_partly else None
                return
        part = "which was never written"
        if is_partly:
            count = -(-found[None].nbytes // access.region.dtype.itemsize)
            part = f"of which {count:,} element{'s were' if count > 1 else ' was'} never written"
        name = access.allocation.name
        message = f"{request.name} reads '{name}' (its argument {operand.name}), {part}."
        self._checks.report(Kind.UNINITIALIZED_READ, message, access.allocation)
        mark_written(operand.storage, access.extent)  # one finding is enough


def mark_written(storage: Storage, extent: Extent) -> None:
    assert storage.ref is not None
    start, end, separate, _ = extent
    contents = storage.ref.allocation.shadow.contents
    contents.assign(extent, _WRITTEN)
    is_whole = separate is None and end - start == storage.nbytes
    storage.is_written = is_whole or None not in contents.query(Extent(0, storage.nbytes))


def _extreme(value: object) -> int:
    """1 if it holds NaN or infinity, -1 if it holds only what a mask does, and otherwise 0."""
    if isinstance(value, Tensor) and value.is_floating_point() and value.numel():
        low, high = (each.item() for each in value.detach().double().aminmax())
        is_mask = low == -_FLOAT16_MAX or low <= -1e9
    elif isinstance(value, float):
        low = high = value
        is_mask = low <= -_FLOAT16_MAX
    else:
        return 0
    return 1 if not (isfinite(high) or high < 0) else -is_mask
