"""Softmax and the norms."""

from math import prod

from xpusim.devices import Unimplemented
from xpusim.kernels.enforce import checked_broadcast, enforce
from xpusim.memory import float32
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers, normal_axis
from xpusim.models.onnx.ops.products import scaled
from xpusim.models.onnx.tensors import dtype_of
from xpusim.numerics.arrays import Shape


@lowers("Softmax", "LogSoftmax")
def softmax(b: Builder, node: OnnxNode) -> Value:
    x, op = node[0], "softmax" if node.op_type == "Softmax" else "log_softmax"
    axis = normal_axis(node.attrs.get("axis", -1 if node.opset >= 13 else 1), x.ndim)
    if node.opset >= 13 or axis == x.ndim - 1:
        return b.op(op, x, axis=axis)
    return b.reshape(b.op(op, _as_rows(b, x, axis), axis=1), x.shape)


@lowers("BatchNormalization")
def batch_norm(b: Builder, node: OnnxNode) -> tuple[Value, ...]:
    x, scale, bias, mean, variance = node.given
    epsilon, shape = node.attrs.get("epsilon", 1e-5), x.shape
    if x.ndim == 1 or not node.attrs.get("spatial", 1):  # each element has its own statistics
        x = _as_rows(b, x, 1)
        scale, bias, mean, variance = (b.reshape(p, (p.size,)) for p in node.given[1:])
    running: list[Value] = []
    if node.attrs.get("training_mode"):
        momentum = node.attrs.get("momentum", 0.9)
        moments = _moments(b, x, (0, *range(2, x.ndim)))
        current = [b.reshape(moment, x.shape[1:2]) for moment in moments]
        for old, new in zip((mean, variance), current, strict=True):
            fresh = b.cast(scaled(b, new, 1 - momentum), old.dtype)
            running.append(b.op("add", scaled(b, old, momentum), fresh))
        mean, variance = current
    elif node.wants(1):
        raise Unimplemented("It is in training mode; export the model for inference.")
    out = b.op("batch_norm", x, mean, variance, scale, bias, epsilon=epsilon)
    return b.reshape(out, shape), *running


@lowers("InstanceNormalization", "GroupNormalization")
def group_norm(b: Builder, node: OnnxNode) -> Value:
    x, *gains = node.given
    enforce(x.ndim >= 2, "x must have the axes N and C.")
    groups = node.attrs.get("num_groups", max(1, x.shape[1]))
    if node.op_type == "GroupNormalization" and node.opset < 21:
        gains = [_by_channel(b, gain, groups, x.shape[1]) for gain in gains]
    return b.op("group_norm", x, *gains, groups=groups, epsilon=node.attrs.get("epsilon", 1e-5))


def _by_channel(b: Builder, gain: Value, groups: int, channels: int) -> Value:
    """Before opset 21, a group's channels share one scale and one bias."""
    enforce(
        groups > 0 and channels % groups == 0,
        f"num_groups must be positive and divide the {channels} channels; {groups} does not.",
    )
    enforce(
        gain.shape == (groups,),
        f"Before opset 21, the scale and the bias hold a value for each of the {groups} groups; "
        f"{gain} does not.",
    )
    if groups == channels:
        return gain
    spread = b.op("expand", b.reshape(gain, (groups, 1)), shape=(groups, channels // groups))
    return b.reshape(spread, (channels,))


@lowers("LayerNormalization")
def layer_norm(b: Builder, node: OnnxNode) -> tuple[Value, ...]:
    x, scale, bias = node[0], node[1], node.optional(2)
    axis, epsilon = normal_axis(node.attrs.get("axis", -1), x.ndim), node.attrs.get("epsilon", 1e-5)
    row, attrs = x.shape[axis:], {"epsilon": epsilon, "begin_norm_axis": axis}
    if all(_spans(gain, row) for gain in (scale, bias) if gain):
        gains = (gain and b.reshape(gain, row) for gain in (scale, bias))
        out = b.op("layer_norm", x, *gains, **attrs)
    else:
        out = _broadcast(b, "multiply", b.op("layer_norm", x, **attrs), scale)
        out = _broadcast(b, "add", out, bias) if bias else out
    if not (node.wants(1) or node.wants(2)):
        return (out,)
    mean, variance = _moments(b, x, tuple(range(axis, x.ndim)))
    deviation = b.op("sqrt", b.op("add", variance, b.constant(epsilon, variance.dtype)))
    inverse = b.op("divide", b.constant(1, deviation.dtype), deviation)
    stash = dtype_of(node.attrs.get("stash_type", 1), "stash_type")
    return out, b.cast(mean, stash), b.cast(inverse, stash)


@lowers("RMSNormalization")
def rms_norm(b: Builder, node: OnnxNode) -> Value:
    x, scale = node.given
    axis, epsilon = normal_axis(node.attrs.get("axis", -1), x.ndim), node.attrs.get("epsilon", 1e-5)
    rows = b.reshape(x, (*x.shape[:axis], prod(x.shape[axis:])))
    if scale.dtype is x.dtype and _spans(scale, x.shape[axis:]):
        out = b.op("rms_norm", rows, b.reshape(scale, (scale.size,)), epsilon=epsilon)
        return b.reshape(out, x.shape)
    out = b.reshape(b.op("rms_norm", rows, epsilon=epsilon), x.shape)
    return _broadcast(b, "multiply", b.cast(out, scale.dtype), scale)


@lowers("LpNormalization")
def lp_normalization(b: Builder, node: OnnxNode) -> Value:
    return b.op("p_normalize", node[0], p=node.attrs.get("p", 2), axis=node.attrs.get("axis", -1))


@lowers("MeanVarianceNormalization")
def mean_variance_normalization(b: Builder, node: OnnxNode) -> Value:
    x = _widened(b, node[0])
    axes = tuple(normal_axis(axis, x.ndim) for axis in node.attrs.get("axes", (0, 2, 3)))
    mean, variance = _moments(b, x, axes)
    epsilon = b.constant(node.attrs.get("epsilon", 1e-9), x.dtype)
    deviation = b.op("add", b.op("sqrt", variance), epsilon)
    return b.cast(b.op("divide", b.op("subtract", x, mean), deviation), node[0].dtype)


@lowers("LRN")
def lrn(b: Builder, node: OnnxNode) -> Value:
    x, size, bias = node[0], node.attrs["size"], node.attrs.get("bias", 1.0)
    alpha, beta = node.attrs.get("alpha", 1e-4), node.attrs.get("beta", 0.75)
    enforce(x.ndim >= 2 and size > 0, "x must have the axes N and C, and size must be positive.")
    wide, (batch, channels, *image) = _widened(b, x), x.shape
    if size % 2 and min(alpha, beta, bias) >= 0:
        planes = wide if x.ndim == 4 else b.reshape(wide, (batch, channels, 1, prod(image)))
        out = b.op("lrn", planes, n=size, k=bias, alpha=alpha / size, beta=beta, data_format="NCHW")
    else:
        wide = b.reshape(wide, (batch, 1, channels, prod(image)))
        window = {"kernel_size": (size, 1), "paddings": ((size - 1) // 2, size // 2, 0, 0)}
        squares = b.op("multiply", wide, wide)
        mean = b.op("pool2d", squares, pooling_type="avg", exclusive=False, **window)
        base = b.op("add", scaled(b, mean, alpha), b.constant(bias, wide.dtype))
        out = b.op("multiply", wide, b.op("pow", base, b.constant(-beta, wide.dtype)))
    return b.cast(b.reshape(out, x.shape), x.dtype)


def _as_rows(b: Builder, x: Value, axis: int) -> Value:
    return b.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


def _widened(b: Builder, x: Value) -> Value:
    return b.cast(x, float32) if x.dtype.is_float and x.dtype.itemsize == 2 else x


def _moments(b: Builder, x: Value, axes: Shape) -> tuple[Value, Value]:
    """The mean and the variance, with the axes kept."""
    x = _widened(b, x)
    mean = b.op("mean", x, axis=axes, keepdim=True)
    centred = b.op("subtract", x, mean)
    return mean, b.op("mean", b.op("multiply", centred, centred), axis=axes, keepdim=True)


def _spans(gain: Value, row: Shape) -> bool:
    """Whether it has one value for each element of a row, the same for every row."""
    return gain.size == prod(row) and ((1,) * len(row) + gain.shape)[-len(row) :] == row


def _broadcast(b: Builder, op: str, x: Value, gain: Value) -> Value:
    enforce(
        checked_broadcast("The shapes of x and its gain", x.shape, gain.shape) == x.shape,
        f"{gain} must broadcast to the shape of x.",
    )
    return b.op(op, x, gain)
