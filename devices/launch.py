"""Submitting a launch: check its regions, compute its values, record its work."""

from collections.abc import Sequence
from itertools import starmap

import numpy as np

from xpusim.devices.checks import contents, operands, values
from xpusim.devices.checks.computing import COMPUTATION, Computation
from xpusim.devices.device import Device
from xpusim.devices.request import Access, Request
from xpusim.devices.streams import Stream
from xpusim.memory.allocation import Allocation, poison
from xpusim.memory.origins import Origin
from xpusim.numerics.arrays import Array
from xpusim.sim.trace import FOREIGN, Launch, Task, View

# A launch that strays further than this outside an allocation is not computed at all.
_MAX_STRAY_BYTES = 2**26


def begin(device: Device, stream: Stream, request: Request) -> None:
    """Refuse a launch on a faulted device, or else attribute the findings that follow to it."""
    device.checks.settle()
    device.faults.refuse_launch(device.spec.kind)
    device.checks.begin_launch(request, stream, device.log.next_number, device.faults)


def submit(device: Device, stream: Stream, request: Request) -> None:
    system, checks = device.system, device.checks
    begin(device, stream, request)
    try:
        if checks.enabled:
            operands.check(checks, device, request)
            contents.check(checks, request)
            system.races.check(request, stream)
        _compute(device, request)
    finally:
        checks.end_launch()
    allocations = [access.allocation for access in request.accesses]
    number = record(device, stream, _task(device, request), allocations, request.origin)
    if checks.enabled:
        contents.record(request)
        system.races.record(request, stream)
        system.host_buffers.record(request, stream)
    if system.requests is not None:
        request.allowed, system.requests[number] = checks.allowed, request


def record(
    device: Device, stream: Stream, task: Task, allocations: Sequence[Allocation], origin: Origin
) -> int:
    """Add a launch to the trace, with neither checks nor values, and give its number."""
    log, buffers = device.log, []
    for view, allocation in zip(task.views, allocations, strict=True):
        if device.owns(allocation):
            buffers.append(allocation.number)
            if view.writes:
                allocation.written_on.add(stream.name)
        else:
            is_known = any(each.owns(allocation) for each in device.system.devices)
            buffers.append(allocation.number if is_known else FOREIGN)
    stream.advance(number := log.take_number())
    log.record(Launch(number, device.number, stream.name, task, tuple(buffers), log.shared(origin)))
    return number


def _task(device: Device, request: Request) -> Task:
    views = []
    for access in request.accesses:
        region, buffer = access.region, access.region.buffer
        geometry = buffer.dtype, region.shape, region.strides, buffer.byte_offset, region.coverage
        views.append((access.operand, *geometry, access.reads, access.writes))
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
    if request.compute is None:
        return
    computable = all(_has_values(device, access) for access in request.accesses)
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
        if access.allocation.live and region.in_bounds:
            array = region.array()
        else:
            span = poison(region.span_bytes)
            inside, stored = _shared_bytes(span, access.allocation, region.buffer.byte_offset)
            inside[...] = stored
            array = region.array_over(span, 0)
            strays.append((access, span))
        array.flags.writeable = access.writes
        arrays[access.operand] = array
    token = COMPUTATION.set(Computation(device.checks, request))
    try:
        if device.checks.enabled:
            values.compute_watching(device.checks, request, arrays)
        else:
            with np.errstate(all="ignore"):  # devices overflow in silence
                request.compute(**arrays)
    finally:
        COMPUTATION.reset(token)
    for access, span in strays:
        if access.writes:
            inside, stored = _shared_bytes(
                span, access.allocation, access.region.buffer.byte_offset
            )
            stored[...] = inside


def _has_values(device: Device, access: Access) -> bool:
    allocation = access.allocation
    if allocation.values_absent or access.region.span_bytes > allocation.nbytes + _MAX_STRAY_BYTES:
        return False
    return device.computes(access.region.dtype, allocation.nbytes)


def _shared_bytes(span: Array, allocation: Allocation, offset: int) -> tuple[Array, Array]:
    """The part of a stray span that lies in its allocation, and the same bytes in that."""
    low, high = max(0, offset), min(allocation.nbytes, offset + len(span))
    if low >= high or not allocation.live:
        return span[:0], span[:0]
    return span[low - offset : high - offset], allocation.bytes()[low:high]
