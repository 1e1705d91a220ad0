"""Uses of what a failed call should have written, for programs whose statuses cannot be watched."""

from xpusim.devices.checks.collector import Checks
from xpusim.devices.request import Access, Request
from xpusim.memory.buffer import Buffer
from xpusim.memory.findings import Kind
from xpusim.memory.origins import user_site
from xpusim.memory.shadow import FailedWrite


def mark_unwritten(output: Buffer, what: str | None, *, in_place: bool) -> None:
    """`what` says which call failed, and why. It is None where that has been reported already."""
    if output.allocation.live:
        shadow = output.allocation.shadow
        failure = FailedWrite(output.byte_offset, what, user_site(), in_place)
        shadow.failed = (*(each for each in shadow.failed if each[0] != failure.offset), failure)


def check(checks: Checks, request: Request, access: Access) -> bool:
    """Whether an access reads such an output. Either reading or writing it ends the matter."""
    allocation, extent = access.allocation, access.extent
    assert extent is not None
    met = [each for each in allocation.shadow.failed if extent.start <= each.offset < extent.end]
    allocation.shadow.failed = tuple(each for each in allocation.shadow.failed if each not in met)
    # After a failure in place, the input is still good for another try.
    is_retry = any(each.writes and each.allocation is allocation for each in request.accesses)
    used = [each for each in met if access.reads and not (each.in_place and is_retry)]
    for failure in filter(lambda each: each.what, used):
        message = (
            f"{failure.what}, so it did not write '{allocation.name}', which {request.name} goes "
            f"on to read{f' at {request.site}' if request.site else ''}."
        )
        checks.report(Kind.UNCHECKED_STATUS, message, allocation, failure.site)
    return bool(used)
