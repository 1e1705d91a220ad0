"""Submitting a launch: check its regions, compute its values, record its work."""

from collections.abc import Sequence
from itertools import starmap

import numpy as np

from xpusim.devices.checks import contents, values
from xpusim.devices.checks.computing import COMPUTATION, Computation
from xpusim.devices.device import Device
from xpusim.devices.request import Access, Request
from xpusim.devices.streams import Stream
from xpusim.memory.allocation import Allocation, poison
from xpusim.memory.buffer import Buffer
from xpusim.memory.origins import Origin
from xpusim.numerics.arrays import Array
from xpusim.sim.trace import FOREIGN, Launch, Task, View
from xpusim.sim.work import PEER

# A launch that strays further than this outside an allocation is not computed at all.
_MAX_STRAY_BYTES = 2**26


def begin(device: Device, stream: Stream, request: Request) -> None:
    """Refuse a launch on a faulted device, or else attribute the findings that follow to it."""
    device.checks.settle()
    if not device.is_cpu:
        device.faults.refuse_launch()
    device.checks.begin_launch(request, stream, device.log.next_number, device.faults)


def submit(device: Device, stream: Stream, request: Request) -> None:
    system, checks, task = device.system, device.checks, _task(device, request)
    begin(device, stream, request)
    try:
        if checks.enabled:
            written = system.verdicts.check(device, request, task)
            system.races.check(request, stream)
        if request.compute is not None:
            _compute(device, request)
    finally:
        checks.end_launch()
    buffers = [access.region.buffer for access in request.accesses]
    number = record(device, stream, task, buffers, request.origin)
    if checks.enabled:
        contents.record(request, written)
        system.races.record(request, stream)
        system.host_buffers.record(request, stream)
    if system.requests is not None:
        request.allowed, system.requests[number] = checks.allowed, request


def record(
    device: Device, stream: Stream, task: Task, buffers: Sequence[Buffer], origin: Origin
) -> int:
    """Add a launch to the trace, with neither checks nor values, and give its number."""
    log, numbers, offsets = device.log, [], []
    for index, buffer in enumerate(buffers):
        allocation = buffer.ref.allocation
        offsets.append(buffer.byte_offset)
        if device.owns(allocation):
            numbers.append(allocation.number)
            if task.views[index].writes:
                allocation.written_on.add(stream.name)
        else:
            is_known = any(each.owns(allocation) for each in device.system.devices)
            numbers.append(allocation.number if is_known else FOREIGN)
            if task.views[index].writes and task.views[index].operand == PEER:
                allocation.written_on.add(stream.name)
    stream.advance(number := log.take_number())
    starts, origin = log.shared(tuple(offsets)), log.shared(origin)
    log.record(Launch(number, device.number, stream.name, task, tuple(numbers), starts, origin))
    return number


def _task(device: Device, request: Request) -> Task:
    views = [
        (a.operand, (r := a.region).buffer.dtype, r.shape, r.strides, r.coverage, a.reads, a.writes)
        for a in request.accesses
    ]
    head = request.name, request.operator, request.built_in, request.phase, request.work
    tasks, key = device.log.tasks, (head, *views)
    try:
        return tasks[key]
    except KeyError:
        task = tasks[key] = Task(*head, tuple(starmap(View, views)))
        return task
    except TypeError:  # a user's work holds a list
        return Task(*head, tuple(starmap(View, views)))


def _compute(device: Device, request: Request) -> None:
    computable = _has_values(device, request)
    for access in request.accesses:
        if access.writes:
            access.allocation.unrounded = None
            access.allocation.values_absent |= not (computable or device.values)
    if not computable:
        return
    arrays: dict[str, Array | None] = dict.fromkeys(request.absent)
    strays: list[tuple[Access, Array]] = []
    for access in request.accesses:
        region = access.region
        if access.is_sound or (access.allocation.live and region.in_bounds):
            array = region.array()
        else:
            span = poison(region.span_bytes)
            inside, stored = _shared_bytes(span, access.allocation, region.buffer.byte_offset)
            inside[...] = stored
            array = region.array_over(span, 0)
            strays.append((access, span))
        if not access.writes:
            array.setflags(write=False)
        arrays[access.operand] = array
    token = COMPUTATION.set(Computation(device.checks, request))
    try:
        if device.checks.enabled:
            values.compute_watching(device.checks, request, arrays)
        else:
            with np.errstate(all="ignore"):  # devices overflow in silence
                assert request.compute is not None
                request.compute(**arrays)
    finally:
        COMPUTATION.reset(token)
    for access, span in strays:
        if access.writes:
            inside, stored = _shared_bytes(
                span, access.allocation, access.region.buffer.byte_offset
            )
            stored[...] = inside


def _has_values(device: Device, request: Request) -> bool:
    for access in request.accesses:
        allocation, region = access.allocation, access.region
        if allocation.values_absent or not device.computes(region.buffer.dtype, allocation.nbytes):
            return False
        if not access.is_sound and region.span_bytes > allocation.nbytes + _MAX_STRAY_BYTES:
            return False
    return True


def _shared_bytes(span: Array, allocation: Allocation, offset: int) -> tuple[Array, Array]:
    """The part of a stray span that lies in its allocation, and the same bytes in that."""
    low, high = max(0, offset), min(allocation.nbytes, offset + len(span))
    if low >= high or not allocation.live:
        return span[:0], span[:0]
    return span[low - offset : high - offset], allocation.bytes()[low:high]
