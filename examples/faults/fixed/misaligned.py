# device: a100-sxm4-80g
"""Packs a filter behind a header. CUTLASS loads 16 bytes at a time, from multiples of 16."""

from xpusim.devices import cutlass, enforce_success
from xpusim.memory import float16

HEADER = 8  # halves


def main(ctx):
    x = ctx.random((1, 8, 8, 16), float16, "NHWC", name="x")
    packed = ctx.random(HEADER + 16 * 16, float16, name="packed")
    bias = ctx.random(16, float16, name="bias")
    out = ctx.empty(x.shape, float16, "NHWC", name="out")
    sizes = {"batch": 1, "ih": 8, "iw": 8, "ic": 16, "oc": 16, "kh": 1, "kw": 1}
    weight = packed.buffer + HEADER
    params = cutlass.ConvParams(input=x, weight=weight, bias=bias, output=out, **sizes)
    enforce_success(cutlass.conv2d_bias_relu(ctx, params))
    return out
