"""Matrix products."""

from xpusim.kernels.enforce import checked_broadcast, enforce
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers


@lowers("MatMul")
def matmul(b: Builder, node: OnnxNode) -> Value:
    return product(b, node[0], node[1])


@lowers("Gemm")
def gemm(b: Builder, node: OnnxNode) -> Value:
    x, y, addend = node[0], node[1], node.optional(2)
    alpha, beta = node.attrs.get("alpha", 1.0), node.attrs.get("beta", 1.0)
    trans_a, trans_b = bool(node.attrs.get("transA")), bool(node.attrs.get("transB"))
    enforce(y.ndim == 2, f"B must be a matrix, not {list(y.shape)}.")
    addend = scaled(b, addend, beta) if addend and beta else None
    if y.constant and not trans_a and x.dtype.is_float:
        bias, features = None, y.shape[0 if trans_b else 1]
        if addend and addend.shape[-1:] == (addend.size,) == (features,):
            bias, addend = b.reshape(addend, (features,)), None
        out = b.op("linear", x, scaled(b, y, alpha), bias, transpose_weight=trans_b)
    else:
        out = scaled(b, product(b, x, y, trans_a, trans_b), alpha)
    if addend is None:
        return out
    enforce(
        checked_broadcast("C and the product", addend.shape, out.shape) == out.shape,
        f"C, {list(addend.shape)}, must broadcast to the product, {list(out.shape)}.",
    )
    return b.op("add", out, addend)


def product(b: Builder, x: Value, y: Value, trans_a: bool = False, trans_b: bool = False) -> Value:
    if y.constant and y.ndim == 2 and not trans_a:
        return b.op("linear", x, y, None, transpose_weight=trans_b)
    return b.op("matmul", x, y, transpose_x=trans_a, transpose_y=trans_b)


def scaled(b: Builder, x: Value, factor: float) -> Value:
    enforce(x.dtype.is_float or factor % 1 == 0, f"{x.dtype} cannot be scaled by {factor}.")
    return x if factor == 1 else b.op("multiply", x, b.constant(factor, x.dtype))
