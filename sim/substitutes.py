"""Notes on work that a device cannot do as it was asked, and on what is costed instead."""

from xpusim.configs import DeviceSpec, XPUSpec
from xpusim.sim.machine import Machine
from xpusim.sim.trace import Task
from xpusim.sim.work import Attention, Convolution, Gemm


def multiplier_note(spec: DeviceSpec, machine: Machine, task: Task) -> str | None:
    """For a card that cannot multiply matrices of a product's type."""
    work = task.work
    has_fp8 = machine.matrix and "fp8" in machine.matrix.macs_per_cycle
    if isinstance(work, Attention) and work.fp8 != "none" and not has_fp8:
        return (
            f"{task.name} is costed as widening its fp8 operands to {work.dtype} on chip: "
            f"the spec of {spec.name} gives no rate for fp8 products."
        )
    if not isinstance(work, Gemm | Convolution | Attention) or machine.matrix is None:
        return None
    if machine.matrix.supports(work.dtype) or (isinstance(work, Gemm) and not work.matrix_engine):
        return None
    if spec.kind == "xpu":
        return (
            f"{task.name} in {work.dtype} is costed as a kernel of your own on the clusters: "
            f"the matrix engines of {spec.name} have no {work.dtype}, so expect XDNN to return "
            "NOT_IMPLEMENT for it. Cast to float16 or float32 to use them."
        )
    if work.dtype.itemsize < 4 and not machine.vector.supports(work.dtype):
        return (
            f"{task.name} in {work.dtype} is costed at the rate of float32: {spec.name} has no "
            f"{work.dtype} arithmetic, and its libraries may refuse the type."
        )
    return None


def reference_note(spec: DeviceSpec) -> str | None:
    """For a run at float32 on a card that has only integer multipliers."""
    if not isinstance(spec, XPUSpec) or spec.sdnn.macs_per_cycle.float32:
        return None
    return (
        f"The values are reference arithmetic, not the card's: {spec.name} has no float "
        "multiplier. Products are timed in int16, from operands stored as floats."
    )
