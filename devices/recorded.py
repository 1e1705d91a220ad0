"""A launch that learns its operands and its work by running, as a tile kernel does."""

from collections.abc import Iterator
from contextlib import contextmanager

from xpusim.devices.context import Context
from xpusim.devices.request import Access, Request
from xpusim.memory.dtypes import uint8
from xpusim.memory.findings import Kind
from xpusim.sim.programs import Programs
from xpusim.sim.work import Streaming

# The kernel has looked for these itself, element by element.
_ALREADY_CHECKED = (Kind.UNINITIALIZED_READ, Kind.OVERLAP, Kind.INT32_OVERFLOW)


class Recorder:
    def __init__(self, request: Request) -> None:
        self._request = request

    def finish(self, work: Programs, accesses: list[Access]) -> None:
        self._request.work, self._request.accesses = work, accesses


@contextmanager
def recording(ctx: Context, name: str) -> Iterator[Recorder]:
    """Findings inside belong to the launch, which is queued once it is finished."""
    checks, device = ctx.checks, ctx.device
    checks.settle()
    checks.faults.refuse_launch(ctx.kind)
    request = Request(name, Streaming(0, uint8), None, operator=ctx.operator, elementwise=False)
    with (
        ctx._catching_host_arrays(),
        checks.launching(request, ctx.current_stream, device.trace.launch_count),
    ):
        yield Recorder(request)
    if isinstance(request.work, Programs) and len(request.work.trace_of):
        with checks.allow(*_ALREADY_CHECKED):
            ctx._queue(request)
