"""Choosing the vendors' fused kernels for the products that they accept."""

from functools import cache, partial

import numpy as np

from xpusim.configs import DeviceSpec, GPUSpec, XPUSpec
from xpusim.devices.checks.scaling import is_at_risk
from xpusim.devices.vendor.cuda import HALF_ALIGNMENT
from xpusim.devices.vendor.cutlass import LEAST_CAPABILITY, MAX_KERNEL, MAX_TENSOR_BYTES
from xpusim.devices.vendor.xdnn.engine import ACTIVATION_CODES
from xpusim.kernels.ops.conv2d_fusion import CUTLASS_BY_ACTIVATION
from xpusim.kernels.ops.xpu_fc import FC_ACTIVATIONS
from xpusim.memory import float16, float32, float64, int16
from xpusim.models.builder import Builder
from xpusim.models.evaluation import evaluate
from xpusim.models.graph import RESHAPE, Node, Value
from xpusim.models.passes.rewriting import Rewriter, derived, merged
from xpusim.models.recording import price_together
from xpusim.numerics.activations import ACTIVATIONS, canonical_name
from xpusim.numerics.arrays import Array
from xpusim.numerics.quantisation import max_magnitude, quantise, scaled

_WINDOW = ("strides", "paddings", "dilations")
_CUTLASS_NAMES = {canonical_name(name): name for name in CUTLASS_BY_ACTIVATION}


class _Int16:
    """Weights quantised on the host, as Paddle's fuse passes do, and chained max buffers."""

    def __init__(self, rewriter: Rewriter, b: Builder) -> None:
        assert isinstance(b.recorder.spec, XPUSpec)
        self._rewriter = rewriter
        self.weights = cache(self._weights)
        self._b = b
        self._floats = b.recorder.spec.max_buffer_floats
        self._maxima = {node.output: node.outputs[1] for node in rewriter.anchors("xpu_conv2d")}

    def takes(self, node: Node) -> bool:
        x, weights = node.inputs[:2]
        return x.dtype is float32 and weights.constant and x.size * node.output.size > 0

    def max_of(self, x: Value) -> Value | None:
        while (node := self._rewriter.producer(x)) and node.op == RESHAPE:
            x = node.inputs[0]
        return self._maxima.get(x)

    def outputs(self, node: Node) -> tuple[Value, Value]:
        out = node.output
        self._maxima[out] = Value(f"{out.name}.max", (self._floats,), float32)
        return out, self._maxima[out]

    def _weights(self, weights: Value) -> tuple[Value, Value]:
        b, floats, limits = self._b, self._floats, list[np.float32]()

        def levels(values: Array) -> Array:
            limits.append(max_magnitude(values))
            if is_at_risk(values, float(limits[0]) / 32767):
                exact = partial(scaled, limit=limits[0])
                quantised.unrounded = derived(b, "", weights.shape, float64, exact, weights)
            return quantise(values, limits[0])

        def maximum() -> Array:
            ctx = b.recorder.evaluator
            return np.full(floats, limits[0] if limits else max_magnitude(evaluate(ctx, weights)))

        quantised = derived(b, weights.name, weights.shape, int16, levels, weights)
        return quantised, b.weight(f"{weights.name}.max", (floats,), float32, maximum)


def use_xpu_conv2d(rewriter: Rewriter, b: Builder) -> None:
    fusion = _Int16(rewriter, b)
    for node in rewriter.anchors("conv2d"):
        activation = _xdnn_activation(node)
        if activation and fusion.takes(node) and _is_dense(node, "NCHW"):
            x, (weights, weights_max) = node.inputs[0], fusion.weights(node.inputs[1])
            args = (x, weights, node.arg(2), node.arg(3), fusion.max_of(x), weights_max)
            attrs = {key: node.attrs[key] for key in _WINDOW if key in node.attrs}
            attrs["act_type"], attrs["act_param"] = activation
            fused = merged([node], "xpu_conv2d", args, attrs, fusion.outputs(node))
            rewriter.replace([node], fused)


def _xdnn_activation(node: Node) -> tuple[str, float] | None:
    """Its code and its slope, if XDNN has it."""
    name = _activation(node)
    parameters = node.attrs.get("activation_params") or ACTIVATIONS[name].defaults
    if name not in ACTIVATION_CODES or (name == "hardsigmoid" and parameters[1] != 0.5):
        return None
    return str(ACTIVATION_CODES[name].value), (*parameters, 0.0)[0]


def use_xpu_fc(rewriter: Rewriter, b: Builder) -> None:
    fusion = _Int16(rewriter, b)
    for node in rewriter.anchors("linear"):
        if _activation(node) in FC_ACTIVATIONS and fusion.takes(node):
            x, (weights, weights_max) = node.inputs[0], fusion.weights(node.inputs[1])
            args = (x, weights, node.arg(2), fusion.max_of(x), weights_max)
            transposed = node.attrs.get("transpose_weight", False)
            attrs = {"transpose_weight": transposed, "activation": _activation(node)}
            fused = merged([node], "xpu_fc", args, attrs, fusion.outputs(node))
            rewriter.replace([node], fused)


def suits_conv2d_fusion(node: Node, spec: DeviceSpec) -> bool:
    """Whether it would take this convolution in NHWC, and for halves, hand it to CUTLASS."""
    last = node.attrs.get("data_format") == "NHWC"
    x, weights, activation = node.inputs[0], node.inputs[1], _activation(node)
    channels, kernel = x.shape[3 if last else 1], weights.shape[1:3] if last else weights.shape[2:]
    aligned = not (channels % HALF_ALIGNMENT or weights.shape[0] % HALF_ALIGNMENT)
    aligned &= isinstance(spec, GPUSpec) and spec.compute_capability >= LEAST_CAPABILITY
    return (
        node.attrs.get("groups", 1) == 1
        and x.size > 0
        and (x.dtype is float32 or (x.dtype is float16 and aligned and max(kernel) <= MAX_KERNEL))
        and (activation == "relu" if node.arg(3) else activation in _CUTLASS_NAMES)
    )


def use_conv2d_fusion(rewriter: Rewriter, b: Builder) -> None:
    """Its few tiles can lose to the choice that `conv2d` has, so both are priced."""
    choices = []
    for node in rewriter.anchors("conv2d"):
        if _is_dense(node, "NHWC") and suits_conv2d_fusion(node, b.recorder.spec):
            x, weights = node.inputs[:2]
            if max(x.nbytes, weights.nbytes, node.output.nbytes) > MAX_TENSOR_BYTES:
                continue
            shape, name = weights.shape[:1], f"{node.layer}.bias"
            bias = node.arg(2) or derived(b, name, shape, x.dtype, partial(np.zeros, shape))
            attrs = {key: node.attrs[key] for key in (*_WINDOW, "tf32") if key in node.attrs}
            attrs["activation"] = _CUTLASS_NAMES[_activation(node)]
            if attrs["activation"] == "leaky_relu":
                (attrs["fuse_alpha"],) = node.attrs["activation_params"]
            args = (x, weights, bias, node.arg(3))
            fused = merged([node], "conv2d_fusion", args, attrs)
            plain = b.recorder.recording(node.op, args, node.attrs)
            choices.append((node, fused, plain, b.recorder.of(fused)))
    price_together(each for choice in choices for each in choice[2:])
    for node, fused, plain, recording in choices:
        if recording.seconds <= plain.seconds:
            rewriter.replace([node], fused)


def _activation(node: Node) -> str:
    return str(node.attrs.get("activation", "identity"))


def _is_dense(node: Node, layout: str) -> bool:
    return bool(
        node.attrs.get("groups", 1) == 1 and node.attrs.get("data_format", "NCHW") == layout
    )
