"""Checks on where each operand lies: its device, lifetime, bounds, alignment and overlaps."""

from itertools import combinations
from typing import Protocol

from xpusim.configs import DeviceSpec
from xpusim.devices.checks.collector import Checks
from xpusim.devices.request import Access, Request
from xpusim.memory.allocation import Allocation
from xpusim.memory.buffer import Region
from xpusim.memory.findings import Kind
from xpusim.memory.ranges import MAX_RUNS, Extent, RangeMap
from xpusim.sim.work import Convolution, Gemm, Permutation, Transfer

_USE_AFTER = {
    "free": (Kind.USE_AFTER_FREE, "after it was freed"),
    "guard": (Kind.USE_AFTER_GUARD, "after its guard's exit"),
    "inner guard": (
        Kind.USE_AFTER_GUARD,
        "after an inner guard's exit, which releases even what an outer guard allocated inside it",
    ),
    "move": (Kind.STALE_POINTER, "at the address that it was moved away from"),
}


class Launcher(Protocol):
    """A device, as far as these checks need it."""

    spec: DeviceSpec

    @property
    def host(self) -> "Launcher": ...

    def owns(self, allocation: Allocation) -> bool: ...


def check(checks: Checks, device: Launcher, request: Request) -> None:
    """Report what is wrong, and set each access's extent to the live bytes that it touches."""
    for access in request.accesses:
        region, allocation = access.region, access.allocation
        if 0 in region.shape:
            continue
        if not _reachable(checks, device, request, access):
            continue
        if not allocation.live:
            kind, when = _USE_AFTER[allocation.ended_by]
            checks.report(kind, f"{subject(request, access)} {when}.", allocation)
            continue
        if (lender := allocation.lender) and not lender.live:
            message = f"{subject(request, access)} after its workspace '{lender.name}' was freed."
            checks.report(Kind.USE_AFTER_FREE, message, lender)
            continue
        extent = region.extent(MAX_RUNS if access.writes else checks.max_read_runs)
        if not region.in_bounds:
            _report_bounds(checks, request, access, extent)
        alignment = max(request.alignment, region.dtype.itemsize)
        if excess := region.buffer.address % alignment:
            message = (
                f"{subject(request, access)} at {excess} bytes past a multiple of {alignment}."
            )
            checks.report(Kind.MISALIGNED, message, allocation)
        if (elements := region.span_bytes // region.dtype.itemsize) >= 2 ** (
            request.index_bits - 1
        ):
            message = f"{subject(request, access)} over {elements:,} elements with 32-bit indices."
            checks.report(Kind.INT32_OVERFLOW, message, allocation)
        access.extent = extent.within(0, allocation.nbytes)
    sharing: dict[Allocation, list[Access]] = {}
    for access in request.accesses:
        sharing.setdefault(access.allocation, []).append(access)
    for accesses in sharing.values():
        if len(accesses) > 1 and any(access.writes for access in accesses):
            for first, second in combinations(accesses, 2):
                if first.writes or second.writes:
                    _check_overlap(checks, request, first, second)


def subject(request: Request, access: Access) -> str:
    """The start of a message: what does what to which buffer."""
    name = access.allocation.name
    is_plain = access.operand == name or request.phase == "download"
    role = "" if is_plain else f" (its argument {access.operand})"
    return f"{request.name} {access.verb} '{name}'{role}"


def _reachable(checks: Checks, device: Launcher, request: Request, access: Access) -> bool:
    allocation = access.allocation
    if device.owns(allocation) or (
        isinstance(request.work, Transfer) and device.host.owns(allocation)
    ):
        return True
    if request.peer and request.peer.owns(allocation):
        return True
    owner = access.region.buffer.ref.owner.spec
    if owner.kind == "cpu" and device.spec.kind != "cpu" and not isinstance(request.work, Transfer):
        checks.report(Kind.HOST_POINTER, f"{subject(request, access)} in host memory.", allocation)
    else:
        other = f"another {owner.name}" if owner.name == device.spec.name else owner.name
        message = f"{subject(request, access)}, which is on {other}."
        checks.report(Kind.WRONG_DEVICE, message, allocation)
    return False


def _report_bounds(checks: Checks, request: Request, access: Access, extent: Extent) -> None:
    allocation, itemsize = access.allocation, access.region.dtype.itemsize
    parts = [extent.within(extent.start, 0), extent.within(allocation.nbytes, extent.end)]
    outside = [part for part in parts if part]
    count = -(-sum(part.nbytes for part in outside) // itemsize)
    first, last = access.element(outside[0].start), access.element(outside[-1].end - 1)
    strayed = f"element {first} is" if count == 1 else f"{count:,} elements, {first} to {last}, are"
    if not extent.exact:
        strayed = f"elements up to {last} are"
    message = (
        f"{subject(request, access)}, which holds {allocation.nbytes // itemsize:,} "
        f"{access.region.dtype} elements: {strayed} outside it"
    )
    for part in outside:
        start, end = allocation.address + part.start, allocation.address + part.end
        if neighbour := allocation.space.owner_between(start, end, besides=allocation.address):
            message += f", reaching into '{neighbour}'"
    kind = Kind.OUT_OF_BOUNDS_WRITE if access.writes else Kind.OUT_OF_BOUNDS_READ
    checks.report(kind, f"{message}.", allocation)


def _check_overlap(checks: Checks, request: Request, first: Access, second: Access) -> None:
    a, b = first.extent, second.extent
    if not (a and b and a.exact and b.exact) or a.end <= b.start or b.end <= a.start:
        return
    if _works_in_place(request, first, second):
        return
    covered: RangeMap[bool] = RangeMap()
    covered.assign(a, True)
    if hit := covered.query(b).get(True):
        checks.report(
            Kind.OVERLAP,
            f"The {first.operand} and {second.operand} of {request.name} overlap in "
            f"'{first.allocation.name}', from element {second.element(hit.first)}.",
            first.allocation,
        )


def _works_in_place(request: Request, first: Access, second: Access) -> bool:
    """Whether each element is read only by the lane that then writes it."""
    work, a, b = request.work, first.region, second.region
    if (
        isinstance(work, Permutation)
        or request.elementwise is False
        or (first.writes and second.writes)
    ):
        return False
    if isinstance(work, Gemm | Convolution) and {first.operand, second.operand} & {work.a, work.b}:
        return False
    if (a.buffer.byte_offset, a.size, a.span_bytes) != (b.buffer.byte_offset, b.size, b.span_bytes):
        return False
    return (a.row_major and b.row_major) or _steps(a) == _steps(b)


def _steps(region: Region) -> list[tuple[int, int]]:
    return [pair for pair in zip(region.shape, region.strides or (), strict=False) if pair[0] > 1]
