"""Matrix products, which go to the BLAS library."""

import torch
from torch import Tensor

from xpusim.frontends.pytorch.tensors import element_type
from xpusim.frontends.pytorch.work.description import Call, Kernel, Traits, describes
from xpusim.frontends.pytorch.work.elementwise import lane_type
from xpusim.memory.dtypes import DType, int16
from xpusim.sim.work import Gemm, Reduction, Streaming

# The arguments that hold each operator's two factors.
FACTORS = {
    **dict.fromkeys(("mm", "bmm", "_int_mm", "_scaled_mm", "_grouped_mm"), ("self", "mat2")),
    **dict.fromkeys(("addmm", "_addmm_activation"), ("mat1", "mat2")),
    **dict.fromkeys(("baddbmm", "addbmm"), ("batch1", "batch2")),
    "addmv": ("mat", "vec"),
}
# What one product of complex numbers takes.
_REAL_PRODUCTS = 4


def product_type(factor: Tensor, traits: Traits) -> DType:
    dtype = element_type(factor.dtype)
    is_quantised = traits.multiplies_in_int16 and factor.dtype in (torch.float32, torch.float16)
    return int16 if is_quantised else dtype


@describes(*FACTORS.keys() - {"_grouped_mm"})
def product(call: Call) -> list[Kernel]:
    a, b = (call[name] for name in FACTORS[call.name])
    batch, (m, k) = a.shape[0] if a.ndim == 3 else 1, a.shape[-2:]
    n = b.shape[-1] if b.ndim > 1 else 1
    return [_gemm(call, a, b, batch, m, n, k)]


@describes("_grouped_mm")
def grouped_product(call: Call) -> list[Kernel]:
    """The groups are costed as if they were of one size."""
    a, b = call["self"], call["mat2"]
    groups = next((each.shape[0] for each in (a, b) if each.ndim == 3), 0) or len(call["offs"])
    (m, k), n = a.shape[-2:], b.shape[-1]
    if a.ndim == b.ndim == 2:
        k = -(-k // groups)
    elif a.ndim == 2:
        m = -(-m // groups)
    elif b.ndim == 2:
        n = -(-n // groups)
    return [_gemm(call, a, b, groups, m, n, k)]


@describes("dot", "vdot")
def dot(call: Call) -> list[Kernel]:
    work = Reduction(1, max(1, call["self"].numel()), lane_type(call["self"]), ops=2)
    return [Kernel("dot", work, call.inputs, call.results, uses_blas=True)]


@describes("_cdist_forward", "_pdist_forward")
def distances(call: Call) -> list[Kernel]:
    """Each pair of points takes a difference, a power and a sum for each coordinate."""
    points, pairs = call.inputs[0], call.results[0]
    work = Streaming(pairs.numel(), lane_type(points), 3 * points.shape[-1])
    return [Kernel("distances", work, call.inputs, call.results)]


def _gemm(call: Call, a: Tensor, b: Tensor, batch: int, m: int, n: int, k: int) -> Kernel:
    work = Gemm(
        m,
        n,
        max(1, k) * (_REAL_PRODUCTS if a.is_complex() else 1),
        product_type(a, call.traits),
        batch=batch,
        trans_a=_is_transposed(a),
        trans_b=_is_transposed(b),
        tf32=call.traits.matmul_tf32 and a.dtype == torch.float32,
    )
    others = (each for each in call.inputs if each is not a and each is not b)
    reads = {f"other{index}": each for index, each in enumerate(others)}
    return Kernel("matmul", work, {"a": a, "b": b, **reads}, call.results, uses_blas=True)


def _is_transposed(matrix: Tensor) -> bool:
    return matrix.ndim > 1 and matrix.stride(-1) != 1 and matrix.stride(-2) == 1
