"""`packed_linear`: a product with weights that stay packed until they reach the multipliers."""

from math import prod

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_like, enforce_rank
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS
from xpusim.memory import Region, Tensor, uint8
from xpusim.numerics.activations import apply_epilogue
from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.numerics.packing import dequantise_blocks
from xpusim.sim import Gemm


@register("packed_linear", EVERYWHERE, dtypes=FLOATS)
def packed_linear(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    bits: int = 4,
) -> Tensor:
    """x @ ((weight - zero_points) * scales)' + bias, for uint8 weights [out, blocks, bytes].

    Each byte holds levels of `bits` bits, from its low end. `scales` is [out, blocks]. So are float
    zero points; uint8 ones are packed for each row, and the default is the middle level.
    """
    enforce(bits in (2, 4, 8), f"bits must be 2, 4 or 8, not {bits}.")
    enforce(x.ndim and x.shape[-1], "x must have a last axis of features that is not empty.")
    enforce_rank("weight", weight, "out, blocks, bytes")
    enforce_like("weight", weight, uint8)
    (n, blocks, nbytes), m, k = weight.shape, prod(x.shape[:-1]), x.shape[-1]
    block = nbytes * 8 // bits
    enforce(
        (blocks - 1) * block < k <= blocks * block,
        f"x has {k} features, but weight, {list(weight.shape)}, holds {blocks} blocks of {block}.",
    )
    enforce_like("scales", scales, x.dtype, (n, blocks), "one for each block")
    if zero_points and zero_points.dtype is uint8:
        enforce_like("zero_points", zero_points, uint8, (n, -(-blocks * bits // 8)), "packed")
    else:
        enforce_like("zero_points", zero_points, x.dtype, (n, blocks), "one for each block")
    enforce_like("bias", bias, x.dtype, (n,), "one for each output feature")
    out = ctx.empty((*x.shape[:-1], n), x.dtype, name="out")

    def compute(
        x: Array, weight: Array, scales: Array, zeros: Array | None, bias: Array | None, out: Array
    ) -> None:
        weights = dequantise_blocks(weight, scales, zeros, bits)[:, :k]
        apply_epilogue(widen(x) @ weights.T, bias, None, "identity", (), out)

    if out.size:
        reads = {"weight": weight, "scales": scales, "zeros": zero_points, "bias": bias}
        ctx.submit(
            "packed_linear",
            reads={"x": Region(x.buffer, (m, k)), **reads},
            writes={"out": Region(out.buffer, (m, n))},
            work=Gemm(m, n, k, x.dtype, "x", "weight", trans_b=True),
            compute=compute,
        )
    return out
