"""Remembering which launches had sound operands and contents, as programs repeat themselves."""

from collections.abc import Hashable

from xpusim.devices.checks import contents, operands
from xpusim.devices.checks.collector import Checks
from xpusim.devices.request import Request
from xpusim.memory.buffer import Region
from xpusim.memory.ranges import Extent
from xpusim.memory.shadow import Content
from xpusim.sim.trace import Task

_REMEMBERED = 4096
# A multiple of every element's size.
_WIDEST = 8


class Verdicts:
    """The checks of operands and contents, skipped where they have passed in the same situation."""

    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self._clean: dict[Hashable, tuple[list[Extent | None], list[Content | None]]] = {}

    def check(
        self, device: operands.Launcher, request: Request, task: Task
    ) -> list[Content | None]:
        """Set each access's extent, and give what each will have written."""
        checks = self._checks
        situation = _situation(device, request, task)
        if known := self._clean.get(situation):
            for index, access in enumerate(request.accesses):
                access.extent, access.is_sound = known[0][index], True
            return known[1]
        before = checks.objections
        operands.check(checks, device, request)
        contents.check(checks, request)
        written = contents.written_by(request)
        if situation and checks.objections == before:
            if len(self._clean) == _REMEMBERED:
                self._clean.clear()
            self._clean[situation] = [access.extent for access in request.accesses], written
        return written


def _situation(device: operands.Launcher, request: Request, task: Task) -> Hashable:
    """All that those checks depend on. None unless the operands are plain, separate and alive."""
    alignment, seen = request.alignment * _WIDEST, set()
    key: list[Hashable] = [task, alignment, request.index_bits, request.elementwise]
    for access in request.accesses:
        region, allocation = access.region, access.allocation
        if type(region) is not Region or region.strides is not None or allocation in seen:
            return None
        if not (
            (allocation.lender or allocation).live and allocation.live and device.owns(allocation)
        ):
            return None
        shadow, offset = allocation.shadow, region.buffer.byte_offset
        if (held := shadow.contents.sole) is None or shadow.failed:
            return None
        seen.add(allocation)
        excess = allocation.grant.address % alignment
        key += allocation.nbytes, excess, offset, region.layout, shadow.declared, held
    return (*key, request.untyped, request.compute is contents.write_zero_bits)
