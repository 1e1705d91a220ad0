"""Launching one collective on all its cards, once every rank has called it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial, reduce
from math import prod

import numpy as np

from xpusim.devices.clocks import VectorClock
from xpusim.devices.collectives.alike import system_of
from xpusim.devices.collectives.arguments import whole_bytes
from xpusim.devices.collectives.calls import CollectiveCall
from xpusim.devices.launch import submit
from xpusim.devices.request import Request
from xpusim.memory.buffer import Region
from xpusim.memory.findings import Kind
from xpusim.memory.origins import GIVEN_ORIGIN
from xpusim.numerics import collectives
from xpusim.numerics.arrays import Array
from xpusim.sim.trace import Rendezvous
from xpusim.sim.work import Collective


def meet(calls: Sequence[CollectiveCall]) -> None:
    """`calls` agree, and are a whole team's in order of rank, or a send and a receive."""
    first, work = calls[0], _work(calls)
    givers = calls
    if first.name in ("send", "broadcast"):
        givers = [calls[first.peer or 0] if first.name == "broadcast" else first]
    results = _results(first, givers, len(calls))
    # A card has its result only once those that give it data have reached their own calls.
    clocks = (each.stream.record().clock.merged(each.host_clock) for each in givers)
    known, numbers = reduce(VectorClock.merged, clocks), []
    for call, result in zip(calls, results, strict=True):
        with _on_thread_of(call):
            call.stream.learn(known)
            _launch(call, work, result, gives=call in givers)
        numbers.append(call.stream.latest)
    first.ctx.device.log.record(Rendezvous(tuple(numbers)))


@contextmanager
def _on_thread_of(call: CollectiveCall) -> Iterator[None]:
    """The last rank to call launches every rank's part, each as its own thread would have."""
    system = call.ctx.device.system
    log, host, checks = system.log, system.streams.host, system.checks
    thread, clock, allowed = log.thread, host.clock, checks.allowed
    token = GIVEN_ORIGIN.set(call.origin)
    log.switch_thread(call.thread)
    host.know_only(call.host_clock)
    checks.allowed = call.allowed
    try:
        yield
    finally:
        GIVEN_ORIGIN.reset(token)
        log.switch_thread(thread)
        host.know_only(clock)
        checks.allowed = allowed


def _work(calls: Sequence[CollectiveCall]) -> Collective:
    first, team = calls[0], calls[0].team
    if first.name == "barrier":
        return Collective("all_reduce", 0, team.group)
    nbytes = whole_bytes(first.name, first.src, first.dst, team.group.size)
    if first.name == "send" or first.name == "recv":
        cards = dict.fromkeys(each.card for each in calls)
        return Collective("send_recv", nbytes, system_of(first.ctx).group_of(cards))
    return Collective(first.name, nbytes, team.group, team.library)


def _results(
    first: CollectiveCall, givers: Sequence[CollectiveCall], ranks: int
) -> Sequence[Array | None]:
    """They are all worked out before any is written, since a call may work in place."""
    inputs = [values for each in givers if (values := _values(each)) is not None]
    if len(inputs) < len(givers):
        return [None] * ranks
    with np.errstate(all="ignore"):
        results = collectives.results(first.name, inputs, first.reduction or "sum")
    return results * (ranks // len(results))


def _values(call: CollectiveCall) -> Array | None:
    if (src := call.src) is None:
        return None
    held, device = src.buffer.allocation, call.ctx.device
    if held.values_absent or not device.computes(src.dtype, held.nbytes):
        return None
    if not (held.live and src.in_bounds):  # the checks report it, and its values are anyone's
        return np.zeros(src.size, src.dtype.numpy) if src.size <= held.nbytes * 2 else None
    return src.array().reshape(-1)


def _launch(call: CollectiveCall, work: Collective, result: Array | None, gives: bool) -> None:
    ctx, src = call.ctx, call.src if gives else None
    request = Request(call.name, work, partial(_store, result), origin=call.origin)
    request.operator, request.built_in, request.elementwise = call.name, True, False
    in_place = _is_in_place(call, src)
    if in_place and src and call.dst and src.size == call.dst.size:
        request.on(updates={"dst": call.dst})
    else:
        request.on({"src": src}, {"dst": call.dst})
    with ctx.allow(Kind.OVERLAP) if in_place else nullcontext():
        submit(ctx.device, call.stream, request)
    if result is None and call.dst and not ctx.device.values:
        call.dst.buffer.allocation.values_absent = True


def _store(result: Array | None, dst: Array | None, src: Array | None = None) -> None:
    if dst is not None and result is not None:
        np.copyto(dst, result.reshape(dst.shape))


def _is_in_place(call: CollectiveCall, src: Region | None) -> bool:
    """The libraries let the smaller operand be this rank's own chunk of the larger."""
    if src is None or call.dst is None or call.name == "all_to_all":
        return False
    small, large = sorted((src, call.dst), key=lambda each: each.size)
    first = call.rank * small.size if small.size < large.size else 0
    if small.buffer.allocation is not large.buffer.allocation:
        return False
    if small.row_major and large.row_major:
        return small.buffer.address == large.buffer.address + first * small.dtype.itemsize
    # The chunk of a strided view is a run of its first axis.
    (rows, step), *inner = _axes(large) or [(1, 0)]
    width = large.size // rows
    if not width or small.size % width:
        return False
    outer = [(small.size // width, step)] * (small.size > width)
    offset = first // width * step * small.dtype.itemsize
    return (small.buffer.address, _axes(small)) == (large.buffer.address + offset, outer + inner)


def _axes(region: Region) -> list[tuple[int, int]]:
    """The length and the stride of each axis that is longer than 1."""
    shape = region.shape
    strides = region.strides or [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return [axis for axis in zip(shape, strides, strict=True) if axis[0] > 1]
