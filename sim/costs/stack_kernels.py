"""What a software stack's own kernel spends beyond the library kernel that the spec models."""

from xpusim.configs.stacks import OwnKernel
from xpusim.sim.costs.accumulator import CostAccumulator
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.work import Convolution, Gemm, Operands, Work

# From this size glibc maps new pages for every allocation, and unmaps them when it is freed.
_MMAP_THRESHOLD = 32 * 2**20


def charge(
    accumulator: CostAccumulator, machine: Machine, work: Work, operands: Operands, own: OwnKernel
) -> None:
    if machine.threads and own.element_cycles:
        # A limit of the SMs, so it hides behind the memory of a card that has little bandwidth.
        accumulator.busy("instructions", accumulator.busiest_elements * own.element_cycles)
    if machine.link is None and isinstance(work, Gemm | Convolution):
        weights = sum(traffic.nbytes for traffic in operands if traffic.operand == work.b)
        if own.repack_cycles:
            accumulator.serial("repack_weights", weights * own.repack_cycles)
        if own.page_fault_cycles:
            fresh = weights * (weights >= _MMAP_THRESHOLD)
            accumulator.serial("page_faults", fresh * own.page_fault_cycles)
