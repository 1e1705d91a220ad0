"""ONNX Runtime's operators on weights of a few bits, which it keeps in tensors of bytes.

Each becomes a `dequantize_linear` of a narrow weight and the float operator, which passes fuse.
"""

from math import prod

import numpy as np

from xpusim.devices import Unimplemented
from xpusim.kernels.enforce import enforce
from xpusim.memory import as_dtype, uint4, uint8
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers, normal_axis
from xpusim.models.passes.rewriting import derived
from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.narrow import unpack

# What bitsandbytes' codes stand for: its FP4, and NF4, whose values are quantiles of a normal.
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_TABLES = {0: (*_FP4, *(-each for each in _FP4)), 1: _NF4}


@lowers("com.microsoft.MatMulNBits")
def matmul_nbits(b: Builder, node: OnnxNode) -> Value:
    """`accuracy_level` allows a runtime to round x too, and does not require it."""
    if node.optional(4) or node.attrs.get("weight_prepacked"):
        raise Unimplemented(
            "Weights that are reordered (g_idx) or prepacked are not supported; quantise the "
            "model without those options."
        )
    n, k, block = _sizes(node)
    enforce(node[0].shape[-1:] == (k,), f"K is {k}, so A must have that many features.")
    scales = b.reshape(node[2], (n, -(-k // block)))
    weight = _widened(b, node, node[1], (n, k), scales, node.optional(3), 1, block)
    return b.op("linear", node[0], weight, node.optional(5), transpose_weight=True)


@lowers("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(b: Builder, node: OnnxNode) -> Value:
    table, scales, shape = node[0], node[2], node[0].shape
    if table.dtype is uint8:
        shape = (*shape[:-1], shape[-1] * 8 // _bits(node))
    axis = normal_axis(node.attrs.get("quantize_axis", 1), table.ndim)
    block = node.attrs.get("block_size", 128) or shape[axis]
    floats = _widened(b, node, table, shape, scales, node.optional(3), axis, block)
    return b.op("gather", floats, node[1], axis=node.attrs.get("gather_axis", 0))


@lowers("com.microsoft.MatMulBnb4")
def matmul_bnb4(b: Builder, node: OnnxNode) -> Value:
    (n, k, block), codes, scales = _sizes(node), node[1], node[2]
    enforce(node.attrs.get("quant_type") in _TABLES, "quant_type must be 0 (FP4) or 1 (NF4).")
    _require_bytes(codes, codes.size == uint4.nbytes(n * k), (n, k))
    # Its blocks run on from one row into the next, and a byte's first code is its high half.
    shape = (1, n * k) if k % block else (n, k)

    def load(x: Array) -> Array:
        return unpack(x << 4 | x >> 4, 4, uint4.numpy, shape)

    operands = derived(b, codes.name, shape, uint4, load, codes), b.reshape(scales, (shape[0], -1))
    table = _TABLES[node.attrs["quant_type"]]
    weight = b.reshape(b.op("dequantize_linear", *operands, block_size=block, table=table), (n, k))
    return b.op("linear", node[0], weight, None, transpose_weight=bool(node.attrs.get("transB", 1)))


def _sizes(node: OnnxNode) -> list[int]:
    sizes = [node.attrs.get(name, 0) for name in ("N", "K", "block_size")]
    enforce(min(sizes) > 0, "It needs a positive K, N and block_size.")
    return sizes


def _bits(node: OnnxNode) -> int:
    bits: int = node.attrs.get("bits", 4)
    enforce(bits in (2, 4, 8), f"bits must be 2, 4 or 8, not {bits}.")
    return bits


def _widened(
    b: Builder,
    node: OnnxNode,
    levels: Value,
    shape: Shape,
    scales: Value,
    zeros: Value | None,
    axis: int,
    block: int,
) -> Value:
    if levels.dtype is uint8:
        levels = _unpacked(b, levels, shape, _bits(node), is_centred=zeros is None)
        if zeros and zeros.dtype is uint8:
            zeros = _unpacked(b, zeros, scales.shape, _bits(node), is_centred=False)
    zeros = zeros and b.reshape(zeros, scales.shape)
    return b.op("dequantize_linear", levels, scales, zeros, axis=axis, block_size=block)


def _unpacked(b: Builder, packed: Value, shape: Shape, bits: int, is_centred: bool) -> Value:
    """Rows that are padded to whole bytes or blocks. A centred level counts from the middle."""
    rows, middle = prod(shape[:-1]), 2 ** (bits - 1) * is_centred
    length = packed.size * 8 // bits // max(1, rows)
    _require_bytes(packed, rows * length * bits == packed.size * 8 and length >= shape[-1], shape)

    def load(x: Array) -> Array:
        codes = unpack(x, bits, uint8.numpy, (*shape[:-1], length))[..., : shape[-1]]
        return (codes - np.uint8(middle)).view(np.int8) if middle else codes

    dtype = as_dtype(f"{'' if is_centred else 'u'}int{bits}")
    return derived(b, packed.name, shape, dtype, load, packed)


def _require_bytes(packed: Value, fits: bool, shape: Shape) -> None:
    enforce(
        fits and packed.constant and packed.dtype is uint8,
        f"{packed} must be a stored tensor of bytes that holds {list(shape)} levels.",
    )
