"""The kernel registry and the built-in operators."""

from xpusim.kernels.dispatch import call, register
from xpusim.kernels.ops.conv2d_fusion import conv2d_fusion
from xpusim.kernels.ops.lrn import lrn, lrn_grad
from xpusim.kernels.ops.transfer_layout import transfer_layout
from xpusim.kernels.ops.unfold import unfold, unfold_grad
from xpusim.kernels.ops.xpu_conv2d import quantize_filter, xpu_conv2d
from xpusim.kernels.registry import Backend

__all__ = [
    "Backend",
    "call",
    "conv2d_fusion",
    "lrn",
    "lrn_grad",
    "quantize_filter",
    "register",
    "transfer_layout",
    "unfold",
    "unfold_grad",
    "xpu_conv2d",
]
