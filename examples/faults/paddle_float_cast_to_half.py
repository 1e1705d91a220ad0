# device: a100-sxm4-80g
"""Paddle's conv2d_fusion is registered for float32, but its CUTLASS kernels take only half.
Casting the pointers reads garbage and fills half of the output's bytes."""

from xpusim.devices import cutlass, enforce_success
from xpusim.memory import float16, float32


def conv2d_fusion(ctx, x, filter, bias):
    (batch, ih, iw, ic), (oc, kh, kw, _) = x.shape, filter.shape
    output = ctx.empty((batch, ih - kh + 1, iw - kw + 1, oc), x.dtype, "NHWC", name="output")
    tensors = {"input": x, "weight": filter, "bias": bias, "output": output}
    pointers = {name: tensor.buffer.reinterpret(float16) for name, tensor in tensors.items()}
    params = cutlass.ConvParams(**pointers, batch=batch, ic=ic, ih=ih, iw=iw, oc=oc, kh=kh, kw=kw)
    status = cutlass.conv2d_bias_relu(ctx, params)  # fault: type-mismatch, unwritten-output
    enforce_success(status)
    return output


def main(ctx):
    x = ctx.random((1, 8, 8, 16), float32, "NHWC", name="x")
    filter = ctx.random((16, 3, 3, 16), float32, seed=1, name="filter")
    bias = ctx.random(16, float32, seed=2, name="bias")
    return conv2d_fusion(ctx, x, filter, bias)
