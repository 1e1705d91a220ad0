"""A small valid call of each neural-network operator that needs more than default arguments."""

import numpy as np

from xpusim import kernels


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


SAMPLES = {sample.__name__: sample for sample in (batch_norm, group_norm)}
