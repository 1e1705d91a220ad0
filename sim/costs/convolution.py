"""The two convolution algorithms that every kind of device has."""

from xpusim.memory.dtypes import float32
from xpusim.sim.costs import passes
from xpusim.sim.costs.accumulator import CostAccumulator
from xpusim.sim.costs.formulas import anywhere
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.work import Convolution, Gemm, Operands, Streaming


def implicit_gemm(work: Convolution) -> Gemm:
    """For each group, the product of its windows and its filters."""
    taps = work.kernel_height * work.kernel_width
    pixels = work.batch * work.out_height * work.out_width
    depth, filters = taps * (work.channels // work.groups), work.filters // work.groups
    return Gemm(pixels, filters, depth, work.dtype, work.a, work.b, work.groups, taps=taps)


def with_direct(
    machine: Machine, work: Convolution, operands: Operands, algorithms: dict[str, CostAccumulator]
) -> list[CostAccumulator]:
    """A kind's own algorithms under their names, and one more for groups."""
    if anywhere(work.groups > 1):
        # Narrow groups would leave a matrix tile almost empty; each lane takes an output instead.
        gemm = implicit_gemm(work)
        direct = Streaming(gemm.m * work.filters, float32, 2 * gemm.k)
        (algorithms["direct"],) = passes.streaming(machine, direct, operands)
    for name, accumulator in algorithms.items():
        accumulator.plan["algorithm"] = name
    return list(algorithms.values())
