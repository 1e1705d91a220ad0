"""Launching one collective on all its cards, once every rank has called it."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial, reduce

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
    system = first.ctx.device.system
    givers = calls
    if first.name in ("send", "broadcast"):
        givers = [calls[first.peer or 0] if first.name == "broadcast" else first]
    results = _results(first, givers, len(calls))
    # A card has its result only once those that give it data have reached their own calls.
    known = reduce(VectorClock.merged, (each.stream.record().clock for each in givers))
    numbers, outer = [], system.log.thread
    try:
        for call, result in zip(calls, results, strict=True):
            system.log.switch_thread(call.thread)
            call.stream.learn(known)
            _launch(call, work, result, gives=call in givers)
            numbers.append(call.stream.latest)
    finally:
        system.log.switch_thread(outer)
    system.log.record(Rendezvous(tuple(numbers)))


def _work(calls: Sequence[CollectiveCall]) -> Collective:
    first, team = calls[0], calls[0].team
    if first.name == "barrier":
        return Collective("all_reduce", 0, team.group)
    nbytes = whole_bytes(first.name, first.src, first.dst, team.group.size)
    if first.name == "send" or first.name == "recv":
        cards = dict.fromkeys(each.ctx.device.rank for each in calls)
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
    request.operator, request.built_in = call.name, True
    in_place = _is_in_place(call, src)
    if in_place and src and call.dst and src.size == call.dst.size:
        request.on(updates={"dst": call.dst})
    else:
        request.on({"src": src}, {"dst": call.dst})
    token = GIVEN_ORIGIN.set(call.origin)
    try:
        with ctx.allow(Kind.OVERLAP) if in_place else nullcontext():
            submit(ctx.device, call.stream, request)
    finally:
        GIVEN_ORIGIN.reset(token)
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
    chunk = call.rank * small.size * small.dtype.itemsize if small.size < large.size else 0
    return small.buffer.address == large.buffer.address + chunk
