"""Submitting a launch: check its regions, compute its values, record its work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import numpy as np

from xpusim.devices.device import Device
from xpusim.devices.streams import Stream
from xpusim.memory.buffer import Buffer, Region
from xpusim.memory.dtypes import Array
from xpusim.memory.errors import InvalidArgument, OutOfRange, PreconditionNotMet
from xpusim.memory.sites import user_site
from xpusim.memory.space import round_up
from xpusim.memory.tensor import Tensor
from xpusim.sim.machine import Machine
from xpusim.sim.trace import Launch, Phase
from xpusim.sim.work import Flow, Gemm, Transfer, Work

Operand: TypeAlias = Tensor | Buffer | Region
Operands: TypeAlias = Mapping[str, Operand | None]
Compute: TypeAlias = Callable[..., object]


def as_region(operand: Operand) -> Region:
    if isinstance(operand, Region):
        return operand
    if isinstance(operand, Tensor):
        return operand.region()
    if isinstance(operand, Buffer):
        return operand.view(operand.size)
    raise InvalidArgument(
        f"Expected a tensor, a buffer or a view of one, not {type(operand).__name__}; "
        "upload arrays with ctx.to_device(array)."
    )


@dataclass(frozen=True, slots=True)
class Access:
    """One operand of a launch."""

    operand: str
    region: Region
    reads: bool
    writes: bool


@dataclass(slots=True)
class Request:
    """A launch as it was asked for. `absent` names the optional operands that were None."""

    name: str
    work: Work
    compute: Compute
    accesses: list[Access]
    absent: list[str]

    @classmethod
    def of(
        cls,
        name: str,
        work: Work,
        compute: Compute,
        reads: Operands | None = None,
        writes: Operands | None = None,
        updates: Operands | None = None,
    ) -> "Request":
        if not isinstance(work, Work):
            raise InvalidArgument(f"{name}: work must come from xpusim.sim, such as Streaming.")
        request = cls(name, work, compute, [], [])
        names: set[str] = set()
        for operands, *mode in ((reads, True, False), (writes, False, True), (updates, True, True)):
            for key, operand in (operands or {}).items():
                if key in names:
                    raise InvalidArgument(f"{name}: '{key}' is named twice; put it in `updates`.")
                names.add(key)
                if operand is None:
                    request.absent.append(key)
                else:
                    request.accesses.append(Access(key, as_region(operand), *mode))
        if isinstance(work, Gemm) and not {work.a, work.b} <= names:
            raise InvalidArgument(f"{name}: Gemm's a and b must name operands: {sorted(names)}.")
        return request


def submit(
    device: Device, stream: Stream, request: Request, phase: Phase, operator: str | None
) -> None:
    for access in request.accesses:
        _check(device, request, access)
    _compute(device, request)
    trace, machine = device.trace, device.machine
    number = trace.launch_count
    trace.launch_count += 1
    flows: list[Flow] = []
    for access in request.accesses:
        allocation = access.region.buffer.allocation
        nbytes = _bytes_moved(machine, access.region)
        if access.reads:
            flows.append(Flow(access.operand, allocation.level, nbytes, False))
        if access.writes:
            flows.append(Flow(access.operand, allocation.level, nbytes, True))
            allocation.written_on.add(stream.name)
    trace.record(
        Launch(
            number=number,
            name=request.name,
            operator=operator,
            stream=stream.name,
            phase=phase,
            machine=machine,
            work=request.work,
            flows=tuple(flows),
            after=stream.advance(number),
            blocks_host=stream is device.streams.host,
            site=user_site(),
        )
    )


def _check(device: Device, request: Request, access: Access) -> None:
    region, allocation = access.region, access.region.buffer.allocation
    subject = f"{request.name}: operand '{access.operand}' ('{allocation.name}')"
    if not allocation.live:
        raise PreconditionNotMet(f"{subject} has been released.")
    if not (device.owns(allocation) or isinstance(request.work, Transfer)):
        raise InvalidArgument(f"{subject} belongs to another device.")
    if not region.in_bounds:
        raise OutOfRange(f"{subject} reaches outside its {allocation.nbytes} bytes.")


def _compute(device: Device, request: Request) -> None:
    if not all(_has_values(device, access.region) for access in request.accesses):
        for access in request.accesses:
            if access.writes:
                access.region.buffer.allocation.values_absent = True
        return
    arrays: dict[str, Array | None] = dict.fromkeys(request.absent)
    for access in request.accesses:
        array = arrays[access.operand] = access.region.array()
        array.flags.writeable = access.writes
    with np.errstate(all="ignore"):  # devices overflow in silence
        request.compute(**arrays)


def _has_values(device: Device, region: Region) -> bool:
    allocation = region.buffer.allocation
    return device.computes(region.dtype, allocation.nbytes) and not allocation.values_absent


def _bytes_moved(machine: Machine, region: Region) -> int:
    """A strided region moves whole lines, used or not."""
    run, repeats = region.runs()
    if not repeats:
        return run
    line = machine.levels.get(region.buffer.level, machine.levels[machine.main]).line
    return min(region.span_bytes, prod(count for count, _ in repeats) * round_up(run, line))
