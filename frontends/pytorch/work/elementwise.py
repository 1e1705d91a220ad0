"""Operators that make each element from the elements at its own index, and plain copies."""

import torch
from torch import Tensor

from xpusim.devices.traversal import elementwise_work
from xpusim.frontends.pytorch.tensors import element_type, strided
from xpusim.frontends.pytorch.work.description import Call, Kernel, describes
from xpusim.memory.dtypes import DType, float32
from xpusim.numerics.activations import ACTIVATIONS
from xpusim.numerics.arithmetic import ARITHMETIC
from xpusim.sim.costs.passes import merge_axes
from xpusim.sim.work import Permutation, Streaming

_RENAMED = {"sub": "subtract", "mul": "multiply", "div": "divide", "threshold": "relu"}
# Lane operations for an element: a Philox draw with its transform, and any other function.
_RANDOM_OPS, _USUAL_OPS = 20, 2
_RANDOM = ["uniform", "normal", "bernoulli", "random", "exponential", "cauchy", "geometric"]
_RANDOM += ["log_normal", "native_dropout", "poisson", "rrelu_with_noise"]
_MOVING = ("copy", "fill", "zero", "arange", "linspace", "eye", "flip", "roll", "tril", "triu")


def lane_type(tensor: Tensor) -> DType:
    """Kernels work on narrow elements in 32-bit lanes."""
    dtype = element_type(tensor.dtype)
    return dtype if dtype.is_float else float32


def lane_ops(name: str) -> float:
    """A gradient takes about what its function does, and a product more."""
    if name in _RANDOM:
        return _RANDOM_OPS
    if name in _MOVING:
        return 0
    function = name.removesuffix("_backward")
    function, extra = _RENAMED.get(function, function), int(function != name)
    if function in ARITHMETIC:
        return ARITHMETIC[function][1] + extra
    return (ACTIVATIONS[function].ops if function in ACTIVATIONS else _USUAL_OPS) + extra


@describes(*_RANDOM, *_MOVING, "native_dropout_backward", "masked_fill", "where", "glu")
@describes("glu_backward", "hardswish", "hardswish_backward", "hardsigmoid_backward", "complex")
@describes("hardtanh_backward", "leaky_relu_backward", "elu_backward", "softplus_backward", "gelu")
@describes("log_sigmoid_forward", "log_sigmoid_backward", "_prelu_kernel", "_prelu_kernel_backward")
@describes("mse_loss_backward", "smooth_l1_loss_backward", "huber_loss_backward", "floor_divide")
@describes("binary_cross_entropy_backward", "mish_backward", "softshrink", "polar", "isin")
@describes("_thnn_fused_lstm_cell", "_thnn_fused_lstm_cell_backward_impl", "_thnn_fused_gru_cell")
@describes("_thnn_fused_gru_cell_backward", "_amp_update_scale", "__lshift__", "__rshift__")
@describes("softshrink_backward", "hardshrink_backward", "addr")
@describes("rsub", "linalg_cross", "logspace", "fake_quantize_per_tensor_affine_cachemask")
def pointwise(call: Call) -> list[Kernel]:
    """Torch loads whole vectors only if every operand is dense, alike in layout and in type."""
    if not call.results:
        return []
    out = max(call.results, key=Tensor.numel)
    aligned = [each for each in call.inputs if each.ndim and _broadcasts(each, out)]
    dtype = lane_type(max([out, *aligned], key=lambda each: each.dtype.is_floating_point))
    work = elementwise_work(dtype, lane_ops(call.name), strided(out), *map(strided, aligned))
    family = _RENAMED.get(call.name, call.name)
    if isinstance(work, Permutation) and _moves_innermost_axis(work):
        family = "permuting_elementwise"
    elif not (strided(out).is_dense and all(_walks_like(each, out) for each in aligned)):
        family = "strided_elementwise"
    elif len({each.dtype for each in (out, *aligned)} - {torch.bool}) > 1:
        family = "casting_elementwise"
    return [Kernel(family, work, call.inputs, call.results)]


@describes("cat", "reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "replication_pad1d")
@describes("replication_pad2d", "replication_pad3d", "reflection_pad1d_backward", "channel_shuffle")
@describes("reflection_pad2d_backward", "replication_pad1d_backward", "replication_pad2d_backward")
@describes("pixel_shuffle", "pixel_unshuffle", "unfold_backward", "repeat_interleave", "im2col")
@describes("col2im", "slice_scatter", "select_scatter", "tril_indices", "triu_indices")
@describes(
    "max_unpool2d", "max_unpool3d", "reflection_pad3d_backward", "replication_pad3d_backward"
)
def rearrangement(call: Call) -> list[Kernel]:
    return [one_pass(call, "rearrangement")]


def one_pass(call: Call, family: str, ops: float = 1) -> Kernel:
    largest = max([*call.results, *call.inputs], key=Tensor.numel)
    work = Streaming(largest.numel(), lane_type(largest), ops)
    return Kernel(family, work, call.inputs, call.results)


def _moves_innermost_axis(work: Permutation) -> bool:
    """Torch stages nothing on chip, so each thread of a warp then reads another line."""
    _, axes = merge_axes(work.shape, work.axes)
    return axes[-1:] != (len(axes) - 1,)


def _broadcasts(tensor: Tensor, out: Tensor) -> bool:
    pairs = zip(reversed(tensor.shape), reversed(out.shape), strict=False)
    return tensor.ndim <= out.ndim and all(own in (1, wanted) for own, wanted in pairs)


def _walks_like(tensor: Tensor, out: Tensor) -> bool:
    steps = strided(tensor).broadcast_to(tuple(out.shape)).strides
    return all(n == 1 or a == b for n, a, b in zip(out.shape, steps, out.stride(), strict=True))
