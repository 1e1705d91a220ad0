"""Checks on pointers that never reach a launch: bad frees and unchecked nulls."""

import re
from dataclasses import dataclass

from xpusim.devices.checks.collector import Checks
from xpusim.memory.allocation import Allocation
from xpusim.memory.buffer import Buffer
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.findings import Kind
from xpusim.memory.origins import CallSite, Site, raising_site


@dataclass(frozen=True)
class Null:
    """An allocation that failed, and that the program may not have checked."""

    call: str
    request: Allocation

    def report(self, checks: Checks, use: str, site: Site | None = None) -> None:
        null = "null" if isinstance(self.request.allocated_at, CallSite) else "None"
        message = (
            f"{use}: {self.call} had no room for the {self.request.nbytes:,} bytes of "
            f"'{self.request.name}', and its {null} was not checked."
        )
        checks.report(Kind.NULL_POINTER, message, self.request, site)

    def explain(self, checks: Checks, error: BaseException | None) -> None:
        """Report the null if it is what Python, or a library that raises, tripped over."""
        tripped = isinstance(error, TypeError | AttributeError | InvalidArgument)
        if error and tripped and re.search(r"\bNone(Type)?\b|\bis null\b", str(error)):
            self.report(checks, "A null pointer is used", raising_site(error))


def may_free(checks: Checks, buffer: Buffer, owned: bool) -> bool:
    """Whether freeing this pointer releases its allocation; if not, the bug is reported."""
    allocation = buffer.allocation
    kind = Kind.INVALID_FREE
    if not owned:
        kind, problem = Kind.WRONG_DEVICE, "through a context of another device"
    elif allocation.kind == "scratch":
        problem = "by hand, but it is a guard's scratch"
    elif not allocation.live and allocation.ended_by == "move":
        kind, problem = Kind.STALE_POINTER, "at the address that it was moved away from"
    elif not allocation.live:
        kind, problem = Kind.DOUBLE_FREE, "a second time"
    elif buffer.byte_offset:
        problem = f"through a pointer {buffer.byte_offset:,} bytes from its start"
        checks.withdraw(allocation)  # one bug, not a leak as well
    else:
        return True
    checks.report(kind, f"'{allocation.name}' is freed {problem}.", allocation)
    return False
