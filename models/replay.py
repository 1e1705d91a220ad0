"""Using an operator's recording again, on a context and on other buffers."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from xpusim.devices import Context, launch
from xpusim.devices.guard import release_scratch
from xpusim.devices.request import Access, Request
from xpusim.memory import Buffer, Tensor
from xpusim.memory.dtypes import uint8
from xpusim.memory.origins import Origin
from xpusim.models.recording import UNATTRIBUTED, Recording
from xpusim.sim.trace import Alloc, Call, Free, GuardExit, HostWait, Launch, Note


def replay(
    ctx: Context,
    recording: Recording,
    operands: Sequence[Tensor],
    names: Sequence[str],
    origin: Origin,
) -> list[Tensor]:
    """The results, under these names. Their memory lasts until it is released by hand.

    A context that checks or computes has the recorded requests submitted to it again. Any other
    only gains the events.
    """
    log, submits = ctx.device.log, ctx.device.values or ctx.checks.enabled
    pointers = {n: each.buffer for n, each in zip(recording.inputs, operands, strict=True)}
    named = {
        out.buffer: name for out, name in zip(recording.outputs[::-1], names[::-1], strict=True)
    }
    on_host: set[int] = set()

    def bind(recorded: Buffer) -> Buffer:
        actual = pointers[recorded.allocation.number]
        return Buffer(actual.ref, recorded.dtype, actual.byte_offset + recorded.byte_offset)

    for event in recording.events:
        if type(event) is Alloc:
            memory = (ctx.host if event.block.device else ctx).memory
            on_host.update([event.buffer] * event.block.device)
            name = memory.device.name_buffer(named.get(event.buffer, event.name), event.kind)
            allocation = memory.require(event.nbytes, name, event.kind, event.wanted)
            pointers[event.buffer] = memory.pointer(allocation, uint8)
        elif type(event) is Launch:
            target = ctx.host if event.device else ctx
            own = (
                origin
                if event.origin.site == UNATTRIBUTED
                else origin._replace(site=event.origin.site)
            )
            if submits and recording.requests is not None:
                _submit(target, recording.requests[event.number], bind, own)
            else:
                buffers = [
                    Buffer(pointers[number].ref, uint8, pointers[number].byte_offset + offset)
                    for number, offset in zip(event.buffers, event.offsets, strict=True)
                ]
                launch.record(target.device, target.current_stream, event.task, buffers, own)
        elif type(event) is Free:
            allocation = pointers[event.buffer].allocation
            if allocation.kind == "scratch":
                release_scratch(ctx.host if event.buffer in on_host else ctx, allocation)
            else:
                log.release(allocation)
        elif type(event) is GuardExit:
            numbers = tuple([pointers[number].allocation.number for number in event.buffers])
            log.record(GuardExit(event.owner, numbers))
        elif type(event) is HostWait:
            ctx.synchronize(ctx.current_stream)
        elif type(event) is Call or type(event) is Note:
            log.record(event)
    return [
        Tensor(
            shape,
            dtype,
            Buffer(pointers[number].ref, dtype, pointers[number].byte_offset + offset),
            form,
            strides=strides,
        )
        for shape, dtype, number, offset, strides, form in recording.outputs
    ]


def _submit(
    ctx: Context, recorded: Request, bind: Callable[[Buffer], Buffer], origin: Origin
) -> None:
    accesses = [
        Access(each.operand, each.region.rebound(bind), each.reads, each.writes)
        for each in recorded.accesses
    ]
    with ctx.allow(*recorded.allowed):
        request = replace(recorded, accesses=accesses, origin=origin)
        launch.submit(ctx.device, ctx.current_stream, request)
