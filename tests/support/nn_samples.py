"""A small valid call of each neural-network operator that needs more than default arguments."""

import numpy as np

from xpusim import kernels
from xpusim.kernels.ops.fused import Chain, Step


def ones(ctx, shape, dtype):
    return ctx.to_device(np.ones(shape, getattr(dtype, "numpy", dtype)))


def batch_norm(ctx, dtype):
    for shape, layout in (((2, 4, 3, 5), "NCHW"), ((2, 3, 5, 4), "NHWC"), ((2, 4), "NCHW")):
        parameters = (ones(ctx, 4, each) for each in (dtype, "float32", dtype, "float32"))
        x = ctx.random(shape, dtype)
        yield kernels.call(ctx, "batch_norm", x, *parameters, data_format=layout)


def group_norm(ctx, dtype):
    for shape, layout in (((2, 4, 3, 5), "NCHW"), ((2, 3, 5, 4), "NHWC")):
        x, gain = ctx.random(shape, dtype), ones(ctx, 4, dtype)
        yield kernels.call(ctx, "group_norm", x, gain, gain, groups=2, data_format=layout)


def conv2d_transpose(ctx, dtype):
    operands = (ctx.random(shape, dtype) for shape in ((2, 4, 3, 5), (4, 3, 2, 3), 6))
    yield kernels.call(ctx, "conv2d_transpose", *operands, strides=(2, 1), groups=2)


def max_pool_with_index(ctx, dtype):
    x = ones(ctx, (2, 3, 5, 4), dtype)
    yield from kernels.call(ctx, "max_pool_with_index", x, kernel_size=(2, 3))


def resize(ctx, dtype):
    x = ones(ctx, (2, 3, 4, 5), dtype)
    yield kernels.call(ctx, "resize", x.with_layout("NHWC"), scales=(1, 2, 0.5, 1))
    if dtype.name != "bool":
        yield kernels.call(ctx, "resize", x, sizes=(2, 3, 7, 3), mode="cubic", antialias=True)


def grid_sample(ctx, dtype):
    x, grid = ctx.random((2, 3, 4, 5), dtype), ctx.random((2, 3, 3, 2), dtype)
    yield kernels.call(ctx, "grid_sample", x, grid)


def flash_attention(ctx, dtype):
    q, kv = ctx.random((2, 4, 3, 8), dtype), ctx.random((2, 2, 5, 8), dtype)
    yield kernels.call(ctx, "flash_attention", q, kv, kv, ones(ctx, (3, 5), "bool"), causal=True)


def attention_scores(ctx, dtype):
    q, k = ctx.random((2, 4, 3, 8), dtype), ctx.random((2, 2, 5, 8), dtype)
    yield kernels.call(ctx, "attention_scores", q, k, stage="masked", causal=True)


def rotary_embedding(ctx, dtype):
    x, table = ctx.random((2, 4, 3, 8), dtype), ctx.random((5, 4), dtype)
    yield kernels.call(ctx, "rotary_embedding", x, table, table, ones(ctx, (2, 3), "int64"))


def quantize_linear(ctx, dtype):
    x, scale = ones(ctx, (2, 3, 4), dtype), ones(ctx, 3, "float32")
    yield kernels.call(ctx, "quantize_linear", x, scale, ones(ctx, 3, "int8"))


def dequantize_linear(ctx, dtype):
    x, scale = ones(ctx, (2, 3), dtype), ones(ctx, (2, 2), "float16")
    yield kernels.call(ctx, "dequantize_linear", x, scale, block_size=2)


def dynamic_quantize_linear(ctx, dtype):
    yield from kernels.call(ctx, "dynamic_quantize_linear", ctx.random((2, 3), dtype))


def integer_matmul(ctx, dtype):
    yield kernels.call(ctx, "integer_matmul", ones(ctx, (2, 3, 4), dtype), ones(ctx, (4, 5), dtype))


def integer_conv2d(ctx, dtype):
    x, weights = ones(ctx, (2, 3, 5, 4), dtype), ones(ctx, (4, 3, 2, 2), "int8")
    zero, scale = ones(ctx, (), dtype), ones(ctx, 4, "float32")
    yield kernels.call(ctx, "integer_conv2d", x, weights, zero, None, scale, zero)


def append(ctx, dtype):
    entries = [ones(ctx, (2, 1, 4), dtype)] * 2
    yield kernels.call(ctx, "append", ones(ctx, (2, 5, 4), dtype), entries, axis=1)


def grouped_matmul(ctx, dtype):
    x, weight = ones(ctx, (3, 1, 1, 4), dtype), ones(ctx, (2, 4, 5), dtype)
    yield kernels.call(ctx, "grouped_matmul", x, weight, ones(ctx, (3, 2), "int64"))


def nms(ctx, dtype):
    yield from kernels.call(
        ctx, "nms", ctx.random((2, 5, 4), dtype), ones(ctx, (2, 3, 5), dtype), most=2
    )


def nonzero(ctx, dtype):
    yield kernels.call(ctx, "nonzero", ones(ctx, (2, 3), dtype), count=6)


def unique(ctx, dtype):
    yield from kernels.call(ctx, "unique", ones(ctx, (4, 3), dtype))


def quantised_linear(ctx, dtype):
    is_narrow, scale = dtype.bits <= 8, ones(ctx, 3, "float32")
    x, weight = ones(ctx, (3, 4), dtype), ones(ctx, (3, 4), dtype if is_narrow else "int8")
    yield kernels.call(ctx, "quantised_linear", x, weight, scale, scale if is_narrow else None)


def fused_pass(ctx, dtype, op="fused_pass"):
    steps = (
        Step("cast", (0,), (("dtype", "float32"),)),
        Step("matmul" if "product" in op else "add", (1, 1)),
    )
    yield from kernels.call(ctx, op, [ones(ctx, (4, 4), dtype)], chain=Chain(steps))


def fused_product(ctx, dtype):
    return fused_pass(ctx, dtype, "fused_product")


SAMPLES = {
    sample.__name__: sample
    for sample in (
        quantised_linear,
        fused_pass,
        fused_product,
        append,
        grouped_matmul,
        nms,
        nonzero,
        unique,
        batch_norm,
        group_norm,
        conv2d_transpose,
        max_pool_with_index,
        resize,
        grid_sample,
        flash_attention,
        attention_scores,
        rotary_embedding,
        quantize_linear,
        dequantize_linear,
        dynamic_quantize_linear,
        integer_matmul,
        integer_conv2d,
    )
}
