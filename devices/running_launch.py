"""A launch that learns its operands and its work by running, as a tile kernel does."""

from collections.abc import Iterator
from contextlib import contextmanager

from xpusim.devices.context import Context
from xpusim.devices.launch import begin
from xpusim.devices.request import Access, HostArray, Request
from xpusim.memory.dtypes import uint8
from xpusim.memory.findings import Kind
from xpusim.sim.programs import Programs
from xpusim.sim.work import Streaming

# The kernel has looked for these itself, element by element.
_ALREADY_CHECKED = (Kind.UNINITIALIZED_READ, Kind.OVERLAP, Kind.INT32_OVERFLOW)


class RunningLaunch:
    """A launch whose work is not yet known."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def finish(self, work: Programs, accesses: list[Access]) -> None:
        self._request.work, self._request.accesses = work, accesses


@contextmanager
def recording(ctx: Context, name: str) -> Iterator[RunningLaunch]:
    """Findings inside belong to the launch, which is queued once it is finished."""
    request = Request(name, Streaming(0, uint8), None, operator=ctx.operator, elementwise=False)
    begin(ctx.device, ctx.current_stream, request)
    try:
        yield RunningLaunch(request)
    except HostArray as error:
        ctx.checks.end_launch()
        ctx.report_host_array(error)
        raise
    finally:
        ctx.checks.end_launch()
    if isinstance(request.work, Programs) and len(request.work.trace_of):
        with ctx.allow(*_ALREADY_CHECKED):
            ctx.queue(request)
