"""A launch as the allow-list of measured work knows it: by its kind, its type and its sizes."""

from math import prod
from typing import NamedTuple

from xpusim.configs.accuracy import Family
from xpusim.configs.specs import DeviceSpec, GPUSpec
from xpusim.configs.stacks import load_stack
from xpusim.sim.costs import convolution, gemm_tiled
from xpusim.sim.costs.passes import merge_axes
from xpusim.sim.machine import Machine, describe
from xpusim.sim.work import Convolution, Gemm, Permutation, Reduction, Scan, Sort, Streaming, Work

# Operators that launch the same library kernels.
_SAME_KERNELS = {"matmul": "gemm", "linear": "gemm", "transfer_layout": "transpose"}


class WorkSignature(NamedTuple):
    family: Family
    kind: str
    dtype: str
    sizes: dict[str, float]


def signature(
    spec: DeviceSpec, operator: str | None, work: Work, nbytes: int
) -> WorkSignature | None:
    """None for a copy over the link or a tile kernel. `nbytes` counts all the operands.

    The kind is the operator's, so a launch's own name cannot make it pass for another. Each trait
    that would make a library run another kernel is part of the kind.
    """
    machine = describe(spec)
    family: Family = "memory_bound"
    traits: dict[str, object] = {}
    sizes: dict[str, float]
    match work:
        case Gemm():
            family = "convolution" if work.is_convolution else "gemm"
            traits = {"batched": work.batch > 1, "unaligned": _is_unaligned(machine, work)}
            sizes = {"batch": work.batch, "m": work.m, "n": work.n, "k": work.k}
            sizes["macs"] = prod(sizes.values())
        case Convolution():
            family = "convolution"
            traits = {
                "dilated": work.dilation > 1,
                "long-strided": work.stride > 2,
                "grouped": work.groups > 1,
                "unaligned": work.groups == 1 and _is_unaligned(machine, work),
                "NHWC": work.channels_last,
            }
            sizes = {
                "batch": work.batch,
                "channels": work.channels // work.groups,
                "filters": work.filters,
                "pixels": work.out_height * work.out_width,
                "taps": work.kernel_height * work.kernel_width,
            }
            sizes["macs"] = prod(sizes.values())
        case Streaming():
            sizes = {"elements": work.elements, "ops": work.ops}
        case Reduction() | Scan() | Sort():
            traits = {"strided": work.stride > 1}
            sizes = {"elements": work.rows * work.length, "rows": work.rows, "length": work.length}
            if isinstance(work, Sort):
                traits["partial"] = work.keep < work.length
                sizes["keep"] = work.keep
        case Permutation():
            shape, axes = merge_axes(work.shape, work.axes)
            traits = {"whole-row": axes[-1:] == (len(axes) - 1,)}
            sizes = {"elements": prod(shape), "run": shape[-1] if shape else 1}
        case _:
            return None
    if isinstance(work, Streaming):  # broadcasting changes the kernel, and this shows it
        sizes["bytes_per_element"] = round(nbytes / max(1, work.elements))
    name, stack = operator or "own launch", spec.host.stack
    words = [*(trait for trait, holds in traits.items() if holds), _SAME_KERNELS.get(name, name)]
    if operator in load_stack(stack).own_kernels:
        words += ["under", stack]
    is_tf32 = isinstance(work, Gemm | Convolution) and work.tf32
    return WorkSignature(family, " ".join(words), "tf32" if is_tf32 else work.dtype.name, sizes)


def _is_unaligned(machine: Machine, work: Gemm | Convolution) -> bool:
    """Whether the card has tensor cores for the type, but cannot run this work at their rate."""
    spec = machine.spec
    if not isinstance(spec, GPUSpec):
        return False
    full_rate = gemm_tiled.tensor_rate(machine, work.dtype, work.tf32, aligned=True)
    if isinstance(work, Convolution):
        return bool(full_rate) and not convolution.is_aligned(spec, work)
    return bool(full_rate) and gemm_tiled.engine_for(machine, work)[1] != full_rate
