"""What the checks cost: on a convolution, and as a program grows."""

import sys
from functools import partial

from harness import compare  # isort: split

import numpy as np
from convolution import XPU, half_kernel, int16_kernel

from xpusim import devices, reports, sim
from xpusim.memory import float32

WORK = sim.Streaming(16, float32)


def program(launches: int) -> None:
    """Two streams that hand scratch to each other, and scatter their results over one buffer."""
    ctx = devices.create(XPU)
    streams, x = [ctx.stream(), ctx.stream()], ctx.random(16)
    results = ctx.empty(16 * launches).buffer
    for step in range(launches // 2):
        stream = streams[step % 2]
        stream.wait(streams[1 - step % 2])
        with ctx.on(stream), ctx.guard() as guard:
            scratch = guard.alloc_l3(16, float32)
            for source, target in ((x, scratch), (scratch, (results + 32 * step).view(16))):
                ctx.submit(
                    "negate",
                    reads={"x": source},
                    writes={"y": target},
                    work=WORK,
                    compute=lambda x, y: np.negative(x, out=y),
                )
    assert len(reports.summarize(ctx).launches) == launches


if __name__ == "__main__":
    met = [
        compare(f"{kernel.__name__} checked / not", kernel, partial(kernel, checks="off"), 1.25)
        for kernel in (int16_kernel, half_kernel)
    ]
    many, few = partial(program, 100_000), partial(program, 10_000)
    met.append(compare("100,000 / 10,000 launches", many, few, 12, runs=3))
    sys.exit(not all(met))
