"""Cost models: from a description of work and its operands' bytes to time and traffic."""

from collections.abc import Sequence

from xpusim.configs.specs import GPUSpec
from xpusim.sim.costs import gemm_partitioned, gemm_tiled, passes
from xpusim.sim.costs.bill import Cost
from xpusim.sim.machine import Machine
from xpusim.sim.work import (
    Convolution,
    Flow,
    Gemm,
    Permutation,
    Reduction,
    Streaming,
    Transfer,
    Work,
)


def price(machine: Machine, work: Work, flows: Sequence[Flow]) -> Cost:
    """What the work costs with the machine to itself and its cache cold."""
    match work:
        case Streaming():
            return passes.streaming(machine, work, flows)
        case Reduction():
            return passes.reduction(machine, work, flows)
        case Permutation():
            return passes.permutation(machine, work, flows)
        case Transfer():
            return passes.transfer(machine, work, flows)
        case Convolution():
            pixels, taps = (
                work.batch * work.out_height * work.out_width,
                work.kernel_height * work.kernel_width,
            )
            depth = taps * work.channels // work.groups
            return price(
                machine, Gemm(pixels, work.filters, depth, work.dtype, work.a, work.b), flows
            )
        case Gemm():
            engine = machine.matrix
            if not (work.matrix_engine and engine and engine.supports(work.dtype)):
                engine = machine.vector
            model = gemm_tiled if isinstance(machine.spec, GPUSpec) else gemm_partitioned
            cost: Cost = model.gemm(machine, engine, work, flows)
            return cost
