"""The activations, norms and products that ONNX Runtime's optimiser fuses.

Where they are lowered to several nodes, the passes move those into their product's epilogue.
"""

from collections.abc import Sequence

import numpy as np

from xpusim.devices import Unimplemented
from xpusim.kernels.enforce import enforce
from xpusim.memory import int32, int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers
from xpusim.models.onnx.ops.convolution import conv
from xpusim.models.onnx.ops.normalisation import rms_norm
from xpusim.models.onnx.ops.products import gemm, product, scaled
from xpusim.numerics.activations import QUICK_GELU_SCALE

# Each one's operator, and its attributes in the order in which a fused node gives them.
_ACTIVATIONS: dict[str, tuple[str, tuple[str, ...]]] = {
    **{
        name: (name.lower(), ())
        for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish")
    },
    "LeakyRelu": ("leaky_relu", ("negative_slope",)),
    "HardSigmoid": ("hardsigmoid", ("slope", "offset")),
    "Elu": ("elu", ("alpha",)),
    "Selu": ("selu", ("alpha", "scale")),
    "ThresholdedRelu": ("thresholded_relu", ("threshold",)),
    "Clip": ("clip", ("min", "max")),
}
_DEFAULTS = {"HardSigmoid": {"slope": 0.2}}
_EPSILON = 1e-12

lowers("SimplifiedLayerNormalization")(rms_norm)


@lowers("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(b: Builder, node: OnnxNode) -> Value:
    x, bias = node[0], node.optional(1)
    if bias:
        enforce(bias.shape == x.shape[-1:], f"{bias} must have a value for each feature of x.")
        x = b.op("add", x, bias)
    return b.op("gelu", x, approximate=node.op_type == "FastGelu")


@lowers("com.microsoft.QuickGelu")
def quick_gelu(b: Builder, node: OnnxNode) -> Value:
    alpha = node.attrs.get("alpha", QUICK_GELU_SCALE)
    return b.op("silu", node[0]) if alpha == 1 else b.op("quick_gelu", node[0], alpha=alpha)


@lowers("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_layer_norm(b: Builder, node: OnnxNode) -> tuple[Value | None, ...]:
    centre = "Simplified" not in node.op_type
    biases = (node.optional(3), node.optional(4)) if centre else (None, node.optional(3))
    attrs = {"epsilon": node.attrs.get("epsilon", _EPSILON), "keep_sum": node.wants(3)}
    out, *total = b.ops(
        "skip_layer_norm", node[0], node[1], node[2], *biases, centre=centre, **attrs
    )
    return out, None, None, *total


@lowers("com.microsoft.EmbedLayerNormalization", "com.microsoft.QEmbedLayerNormalization")
def embed_layer_norm(b: Builder, node: OnnxNode) -> tuple[Value | None, ...]:
    tokens, segments, mask = node[0], node.optional(1), node.optional(7)
    enforce(tokens.ndim == 2, "input_ids must be [batch, sequence].")
    batch, count = tokens.shape
    is_quantised = node.op_type.startswith("Q")

    def floats(position: int, rows: Value | None = None) -> Value:
        """Rows are gathered first, so that a quantised table stays narrow."""
        values = b.op("gather", node[position], rows) if rows else node[position]
        if is_quantised:
            return b.op("dequantize_linear", values, node[position + 6], node[position + 11])
        return values

    positions = None if is_quantised else node.optional(8)
    positions = positions or b.weight(b.layer, (count,), int64, lambda: np.arange(count))
    words = floats(2, tokens)
    if segments:
        words = b.op("add", words, floats(4, segments))
    attrs = {"epsilon": node.attrs.get("epsilon", _EPSILON), "keep_sum": node.wants(2)}
    operands = words, floats(3, positions), floats(5), floats(6)
    out, *total = b.ops("skip_layer_norm", *operands, **attrs)
    if mask:
        return out, b.cast(b.op("sum", mask, axis=[1]), int32), *total
    return out, b.op("full", shape=(batch,), value=0, dtype="int32"), *total


@lowers("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(b: Builder, node: OnnxNode) -> Value:
    x, y = (
        b.transpose(each, (*range(1, each.ndim - 1), 0, each.ndim - 1))
        if node.attrs.get(f"transBatch{name}")
        else each
        for name, each in (("A", node[0]), ("B", node[1]))
    )
    flags = bool(node.attrs.get("transA")), bool(node.attrs.get("transB"))
    # The factor goes where it costs least: on a weight, or else on the smaller of x and the result.
    alpha = node.attrs.get("alpha", 1.0)
    if alpha != 1 and y.constant:
        return product(b, x, scaled(b, y, alpha), *flags)
    out = product(b, x, y, *flags)
    return (
        product(b, scaled(b, x, alpha), y, *flags)
        if alpha != 1 and x.size < out.size
        else scaled(b, out, alpha)
    )


@lowers("com.microsoft.FusedGemm")
def fused_gemm(b: Builder, node: OnnxNode) -> Value:
    given = [node.attrs.get(f"activation_{name}") for name in ("alpha", "beta")]
    if node.attrs.get("activation") == "Selu":
        given[1] = node.attrs.get("activation_gamma")
    return _activated(b, node, gemm(b, node), given)


@lowers("com.microsoft.FusedConv")
def fused_conv(b: Builder, node: OnnxNode) -> Value:
    out, residual = conv(b, node), node.optional(3)
    if residual:
        enforce(residual.shape == out.shape, f"Z must have the output's shape, {list(out.shape)}.")
        out = b.op("add", out, residual)
    return _activated(b, node, out, node.attrs.get("activation_params", ()))


def _activated(b: Builder, node: OnnxNode, x: Value, given: Sequence[float | None]) -> Value:
    if not (name := node.attrs.get("activation")):
        return x
    if name not in _ACTIVATIONS:
        raise Unimplemented(
            f"Its activation, {name}, is not one of {', '.join(_ACTIVATIONS)}; use the model as "
            "it was before it was optimised."
        )
    op, names = _ACTIVATIONS[name]
    attrs = {key: value for key, value in zip(names, given, strict=False) if value is not None}
    if attrs == {"min": 0, "max": 6}:
        return b.op("relu6", x)
    return b.op(op, x, **_DEFAULTS.get(name, {}) | attrs)
