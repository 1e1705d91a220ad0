"""Submitting a launch: check its regions, compute its values, record its work."""

from math import prod

import numpy as np

from xpusim.devices.checks import contents, operands, values
from xpusim.devices.checks.computing import COMPUTATION, Computation
from xpusim.devices.device import Device
from xpusim.devices.request import Access, Request
from xpusim.devices.streams import Stream
from xpusim.memory.allocation import Allocation, poison
from xpusim.memory.buffer import Region
from xpusim.memory.space import round_up
from xpusim.numerics.arrays import Array
from xpusim.sim.machine import Machine
from xpusim.sim.trace import Launch, Note
from xpusim.sim.work import Convolution, Gemm, OperandTraffic, Transfer

# A launch that strays further than this outside an allocation is not computed at all.
_MAX_STRAY_BYTES = 2**26


def submit(device: Device, stream: Stream, request: Request) -> None:
    checks, trace = device.checks, device.trace
    checks.settle()
    checks.faults.refuse_launch(device.spec.kind)
    number = trace.launch_count
    if checks.enabled:
        with checks.launching(request, stream, number):
            operands.check(checks, device, request)
            contents.check(checks, request)
            checks.races.check(request, stream)
            _compute(device, request)
        contents.record(request)
    else:
        _compute(device, request)
    if remark := _missing_multiplier(device, request):
        trace.record(Note(remark))
    trace.launch_count += 1
    after = stream.advance(number)
    if checks.enabled:
        checks.races.record(request, stream)
        checks.host_buffers.record(request, stream)
    trace.record(
        Launch(
            number=number,
            name=request.name,
            operator=request.operator,
            stream=stream.name,
            phase=request.phase,
            spec=device.spec,
            machine=device.machine,
            work=request.work,
            flows=_flows(device.machine, request),
            addresses=tuple(
                access.region.buffer.address
                for access in request.accesses
                for _ in range(access.reads + access.writes)
            ),
            after=after,
            blocks_host=stream is device.streams.host,
            site=request.site,
            layer=trace.layer,
            built_in=request.built_in,
        )
    )
    for access in request.accesses:
        if access.writes and device.owns(access.allocation):
            access.allocation.written_on.add(stream.name)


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


def _missing_multiplier(device: Device, request: Request) -> str | None:
    """What is costed instead, where a card cannot multiply matrices of a product's type."""
    work, spec, machine = request.work, device.spec, device.machine
    if not isinstance(work, Gemm | Convolution) or machine.matrix is None:
        return None
    if machine.matrix.supports(work.dtype) or (isinstance(work, Gemm) and not work.matrix_engine):
        return None
    if spec.kind == "xpu":
        return (
            f"{request.name} in {work.dtype} is costed as a kernel of your own on the clusters: "
            f"the matrix engines of {spec.name} have no {work.dtype}, so expect XDNN to return "
            "NOT_IMPLEMENT for it. Cast to float16 or float32 to use them."
        )
    if work.dtype.itemsize < 4 and not machine.vector.supports(work.dtype):
        return (
            f"{request.name} in {work.dtype} is costed at the rate of float32: {spec.name} has no "
            f"{work.dtype} arithmetic, and its libraries may refuse the type."
        )
    return None


def _flows(machine: Machine, request: Request) -> tuple[OperandTraffic, ...]:
    flows = []
    for access in request.accesses:
        level = access.allocation.level
        if level not in machine.levels and not (
            isinstance(request.work, Transfer) and level == "host_gm"
        ):
            level = machine.main  # another device's memory, which the checks have reported
        nbytes = _bytes_moved(machine, level, access.region)
        if access.reads:
            flows.append(OperandTraffic(access.operand, level, nbytes, False))
        if access.writes:
            flows.append(OperandTraffic(access.operand, level, nbytes, True))
    return tuple(flows)


def _bytes_moved(machine: Machine, level: str, region: Region) -> int:
    """A strided region moves whole lines, used or not."""
    if region.strides is None:
        return round(region.span_bytes * region.coverage)
    run, repeats = region.runs()
    if not repeats:
        return round(run * region.coverage)
    line = machine.levels.get(level, machine.levels[machine.main]).line
    return min(region.span_bytes, prod(count for count, _ in repeats) * round_up(run, line))
