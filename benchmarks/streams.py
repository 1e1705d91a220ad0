"""How the time to check and replay a program grows with its streams, events and contexts."""

import sys
from collections.abc import Callable
from functools import partial

from harness import compare  # isort: split

from xpusim import devices, kernels, reports
from xpusim.devices import Context, eigen

FEW, MANY = 200, 2000
Program = Callable[[Context, int], object]


def readers(ctx: Context, count: int, elements: int = 2**10) -> None:
    """Every stream reads one tensor."""
    x = ctx.random(elements)
    for _ in range(count):
        with ctx.on(ctx.stream()):
            kernels.relu(ctx, x)


def crowd(ctx: Context, count: int) -> None:
    """Launches so long that all of them run at once."""
    readers(ctx, count, 2**28)


def chain(ctx: Context, count: int) -> None:
    """Every stream waits for an event of the one before, and rewrites one tensor."""
    x, event = ctx.empty(64), ctx.current_stream.record()
    for _ in range(count):
        with ctx.on(ctx.stream()) as stream:
            stream.wait(event)
            eigen.fill(ctx, x, 0)
            event = stream.record()


def fork_and_join(ctx: Context, count: int) -> None:
    """Twice over, every stream writes its own part of a tensor, and one stream reads it all."""
    x, main = ctx.empty(64 * count), ctx.current_stream
    streams = [ctx.stream() for _ in range(count)]
    for _ in range(2):
        for i, stream in enumerate(streams):
            stream.wait(main)
            with ctx.on(stream):
                eigen.fill(ctx, (x.buffer + 64 * i).view(64), 0)
        for stream in streams:
            main.wait(stream)
        kernels.relu(ctx, x)


def host_waits(ctx: Context, count: int) -> None:
    """Every stream uploads from one host tensor, and the host waits for each in turn."""
    source = ctx.host.random(64)
    for _ in range(count):
        with ctx.on(ctx.stream()) as stream:
            ctx.copy(ctx.empty(64), source)
        ctx.synchronize(stream)


def waits_for_all(ctx: Context, count: int) -> None:
    """The host waits for the whole context after each new stream has filled its own tensor."""
    for _ in range(count):
        with ctx.on(ctx.stream()):
            eigen.fill(ctx, ctx.empty(64), 0)
        ctx.synchronize()


def contexts(ctx: Context, count: int) -> None:
    """Every context takes its turn with scratch in one region of L3."""
    assert isinstance(ctx, devices.XPUContext)
    before = ctx.current_stream
    for _ in range(count):
        worker = devices.XPUContext(ctx.device, share_l3=ctx)
        worker.current_stream.wait(before)
        with worker.guard() as guard:
            eigen.fill(worker, devices.enforce_not_null(guard.alloc_l3(64, "float32")), 0)
        before = worker.current_stream


def simulate(program: Program, count: int) -> None:
    ctx = devices.create("kunlun-r200", values=False)
    program(ctx, count)
    assert len(reports.summarize(ctx).launches) >= count


if __name__ == "__main__":
    met = [
        compare(
            f"{program.__name__}: {MANY:,} / {FEW} streams",
            partial(simulate, program, MANY),
            partial(simulate, program, FEW),
            12,
            runs=5,
        )
        for program in (readers, crowd, chain, fork_and_join, host_waits, waits_for_all, contexts)
    ]
    sys.exit(not all(met))
