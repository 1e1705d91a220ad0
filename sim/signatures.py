"""A launch as the allow-list of measured work knows it: by its kind, its type and its sizes."""

from math import prod
from typing import NamedTuple

from xpusim.configs.accuracy import Family
from xpusim.configs.specs import DeviceSpec
from xpusim.configs.stacks import load_stack
from xpusim.memory.dtypes import DType, float16
from xpusim.sim.costs import estimate_cost
from xpusim.sim.costs.attention import operations
from xpusim.sim.costs.kinds.gpu import quantised, quantisers
from xpusim.sim.costs.kinds.gpu.attention import kernel_for
from xpusim.sim.costs.kinds.gpu.machine import GPU
from xpusim.sim.costs.passes import merge_axes
from xpusim.sim.machine import Machine, describe
from xpusim.sim.work import (
    Attention,
    Convolution,
    Gemm,
    Operands,
    Permutation,
    Quantising,
    Reduction,
    RowQuantising,
    Scan,
    Sort,
    Streaming,
    Work,
)

# Operators that launch the same library kernels.
_SAME_KERNELS = {"matmul": "gemm", "linear": "gemm", "transfer_layout": "transpose"}
_QUANTISED_PRODUCTS = ("quantised_linear", "fused_product")
# A power limit that slows a product by more than this makes it other work than a single run.
_POWER_LIMITED = 1.05


class WorkSignature(NamedTuple):
    """What decides whether a launch is like a measured one."""

    family: Family
    kind: str
    dtype: str
    sizes: dict[str, float]


def signature(
    spec: DeviceSpec, operator: str | None, work: Work, operands: Operands
) -> WorkSignature | None:
    """None for a copy over the link or a tile kernel.

    The kind is the operator's, so a launch's own name cannot make it pass for another. Each trait
    that would make a library run another kernel is part of the kind.
    """
    machine = describe(spec)
    family: Family = "memory_bound"
    traits: dict[str, object] = {}
    sizes: dict[str, float]
    if isinstance(machine, GPU) and (narrow := _quantised(machine, operator, work, operands)):
        return narrow
    match work:
        case Gemm():
            family = "convolution" if work.is_convolution else "gemm"
            traits = {"batched": work.batch > 1, "unaligned": machine.is_unaligned(work)}
            sizes = {"batch": work.batch, "m": work.m, "n": work.n, "k": work.k}
            sizes["macs"] = prod(sizes.values())
        case Convolution():
            family = "convolution"
            traits = {
                "dilated": work.dilation > 1,
                "long-strided": work.stride > 2,
                "grouped": work.groups > 1,
                "unaligned": work.groups == 1 and machine.is_unaligned(work),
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
        case Attention():
            return _attention_signature(machine, operator, work)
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
        nbytes = sum(each.nbytes for each in operands)
        sizes["bytes_per_element"] = round(nbytes / max(1, work.elements))
    name, stack = operator or "own launch", spec.host.stack
    words = [*(trait for trait, holds in traits.items() if holds), _SAME_KERNELS.get(name, name)]
    if operator in load_stack(stack).own_kernels:
        words += ["under", stack]
    is_tf32 = isinstance(work, Gemm | Convolution) and work.tf32
    return WorkSignature(family, " ".join(words), "tf32" if is_tf32 else work.dtype.name, sizes)


def _quantised(
    gpu: GPU, operator: str | None, work: Work, operands: Operands
) -> WorkSignature | None:
    """None unless a library of quantised products does the work."""
    sizes: dict[str, float]
    traits: dict[str, object]
    if isinstance(work, Gemm) and (kernel := quantised.kernel_for(gpu, work)):
        macs = work.batch * work.m * work.n * work.k
        cost = estimate_cost(gpu, work, tuple(operands))
        traits = {
            "batched": work.batch > 1,
            "grouped": work.block_scaled and kernel.scheme == "weights",
            work.dtype.name: kernel.scheme == "weights" and work.dtype != float16,
            "power-limited": not kernel.profiled and cost.slowdown > _POWER_LIMITED,
        }
        written = sum(each.nbytes for each in operands if each.written)
        sizes = {"m": work.m, "n": work.n, "k": work.k, "macs": macs}
        sizes["bytes"] = sum(each.nbytes for each in operands)
        sizes["result_bytes"] = round(written / max(1, work.batch * work.m * work.n))
        if work.scale_block:
            sizes["scale_block"] = work.scale_block
        what, usual = "product", operator in _QUANTISED_PRODUCTS
        in_blocks = work.block_scaled and kernel.scheme != "weights"
        dtype = _format(work.stored_b, work.dtype, in_blocks)
    elif isinstance(work, Quantising) and (kernel := quantisers.kernel_for(gpu, work)):
        traits, what, usual = {}, "quantiser", operator == "quantise_symmetric"
        if isinstance(work, RowQuantising):
            sizes = {"elements": work.rows * work.length, "length": work.length}
        else:
            sizes = {"elements": work.elements, "scale_block": work.block}
        dtype = _format(work.levels, work.levels, not isinstance(work, RowQuantising))
    else:
        return None
    words = [*(trait for trait, holds in traits.items() if holds), kernel.scheme, what]
    words += ["by", kernel.library, *["in", operator or "own launch"] * (not usual)]
    return WorkSignature("quantised", " ".join(words), dtype, sizes)


def _format(weights: DType, activations: DType, in_blocks: bool) -> str:
    """As tables of measurements name it."""
    if not weights.is_float:
        return f"w{weights.bits}a{activations.bits}{'_block' * in_blocks}"
    if weights is not activations:
        return f"fp{weights.bits} weights"
    return "nvfp4" if weights.bits == 4 and in_blocks else f"fp{weights.bits}{'_block' * in_blocks}"


def _attention_signature(machine: Machine, operator: str | None, work: Attention) -> WorkSignature:
    kernel = kernel_for(machine, work) if isinstance(machine, GPU) else None
    decodes = bool(kernel and kernel.phase == "decode")
    traits = {
        "paged": work.paged,
        "casting": work.paged and work.fp8 == "cache",
        "windowed": work.left >= 0,
        "non-causal": work.right != 0 and work.first < work.keys - 1,
        "chunked": work.queries > 1 if decodes else work.queries != work.keys or work.first,
        "biased": work.ops,
        "uneven": work.size != work.value_size,
        "CUDA-core": kernel and not (machine.matrix and machine.matrix.supports(work.dtype)),
    }
    words = [trait for trait, holds in traits.items() if holds]
    words += [kernel.phase, "by", kernel.library] if kernel else ["attention"]
    if operator != "flash_attention":
        words += ["in", operator or "own launch"]
    sizes: dict[str, float] = {
        "batch": work.batch,
        "heads": work.heads,
        "group": work.heads // work.kv_heads,
        "size": work.size,
        "keys": work.keys,
        "macs": float(operations(work)) / 2,
    }
    if work.left >= 0:
        sizes["window"] = work.left + 1
    dtype = work.dtype.name if work.fp8 == "none" else "fp8"
    return WorkSignature("attention", " ".join(words), dtype, sizes)
