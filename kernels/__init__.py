"""The kernel registry and the built-in operators."""

from xpusim.kernels.dispatch import call, register
from xpusim.kernels.ops.activations import (
    erf,
    exp,
    gelu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    relu,
    relu6,
    sigmoid,
    silu,
    sqrt,
    tanh,
)
from xpusim.kernels.ops.arithmetic import (
    add,
    divide,
    elementwise_pow,
    maximum,
    minimum,
    multiply,
    subtract,
)
from xpusim.kernels.ops.conv2d import conv2d
from xpusim.kernels.ops.conv2d_fusion import conv2d_fusion
from xpusim.kernels.ops.lrn import lrn, lrn_grad
from xpusim.kernels.ops.matmul import linear, matmul
from xpusim.kernels.ops.movement import cast, transpose
from xpusim.kernels.ops.normalisation import layer_norm, rms_norm, softmax
from xpusim.kernels.ops.pool2d import pool2d
from xpusim.kernels.ops.reductions import reduce_max, reduce_mean, reduce_min, reduce_sum
from xpusim.kernels.ops.transfer_layout import transfer_layout
from xpusim.kernels.ops.unfold import unfold, unfold_grad
from xpusim.kernels.ops.xpu_conv2d import quantize_filter, xpu_conv2d
from xpusim.kernels.registry import Backend

__all__ = [
    "Backend",
    "add",
    "call",
    "cast",
    "conv2d",
    "conv2d_fusion",
    "divide",
    "elementwise_pow",
    "erf",
    "exp",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "layer_norm",
    "leaky_relu",
    "linear",
    "lrn",
    "lrn_grad",
    "matmul",
    "maximum",
    "minimum",
    "multiply",
    "pool2d",
    "quantize_filter",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_sum",
    "register",
    "relu",
    "relu6",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "sqrt",
    "subtract",
    "tanh",
    "transfer_layout",
    "transpose",
    "unfold",
    "unfold_grad",
    "xpu_conv2d",
]
