"""What a software stack's own kernel spends beyond the library kernel that the spec models."""

from xpusim.configs.stacks import OwnKernel
from xpusim.sim.costs.accumulator import CostAccumulator
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.work import Convolution, Gemm, Operands, Reduction, Streaming, Work

# From this size glibc maps new pages for every allocation, and unmaps them when it is freed.
_MMAP_THRESHOLD = 32 * 2**20
# The compute capability from which only instructions for four warps reach the peak rate.
_WARPGROUPS = 9


def charge(
    accumulator: CostAccumulator, machine: Machine, work: Work, operands: Operands, own: OwnKernel
) -> None:
    if machine.threads:
        _charge_multiprocessors(accumulator, work, own)
    if own.warpgroup_excess and getattr(machine.spec, "compute_capability", 0) >= _WARPGROUPS:
        accumulator.slow_engine(1 + own.warpgroup_excess)
    if machine.link is None and isinstance(work, Gemm | Convolution):
        weights = sum(traffic.nbytes for traffic in operands if traffic.operand == work.b)
        if own.repack_cycles:
            accumulator.serial("repack_weights", weights * own.repack_cycles)
        if own.page_fault_cycles:
            fresh = weights * (weights >= _MMAP_THRESHOLD)
            accumulator.serial("page_faults", fresh * own.page_fault_cycles)


def _charge_multiprocessors(accumulator: CostAccumulator, work: Work, own: OwnKernel) -> None:
    """Limits of the SMs, so they hide behind the memory of a card that has little bandwidth."""
    if own.element_cycles or own.operation_cycles or own.row_cycles:
        cycles = own.element_cycles
        if isinstance(work, Streaming):
            cycles += own.operation_cycles * work.ops
        elif isinstance(work, Reduction):
            cycles += own.row_cycles / work.length
        accumulator.busy("instructions", accumulator.busiest_elements * cycles)
    if own.main_loop_excess and isinstance(work, Gemm | Convolution):
        accumulator.slow_engine(1 + own.main_loop_excess)
