"""A small valid call of each recurrent, signal, random, fused and 8-bit operator."""

from functools import partial

from nn_samples import ones

from xpusim import kernels
from xpusim.kernels.transforms import tensors_in

SCALE = (), "float32"


def recurrent(gates):
    shapes = (3, 2, 4), (2, 2 * gates, 4), (2, 2 * gates, 2), (2, 4 * gates)
    return [*shapes, ((2,), "int32"), (2, 2, 2)], {"direction": "bidirectional"}


# The inputs, each a shape or a shape and a type of its own, and the attributes.
CALLS = {
    "lstm": recurrent(4),
    "gru": recurrent(3),
    "simple_rnn": recurrent(1),
    "skip_layer_norm": ([(2, 4), (2, 4), (4,), (4,), (4,)], {"keep_sum": True}),
    "append_to_cache": ([(2, 2, 3, 4), (2, 2, 1, 4), ((2,), "int64")], {"capacity": 4}),
    "integer_matmul_to_float": ([(2, 3), (3, 4), (), (), SCALE, SCALE], {}),
    "quantized_binary": ([(2, 3), (3,), SCALE, SCALE, SCALE], {}),
    "quantized_activation": ([(2, 3), SCALE, SCALE], {"activation": "sigmoid"}),
    "quantized_softmax": ([(2, 3), SCALE, SCALE, (), ()], {}),
    "quantized_avg_pool2d": ([(2, 3, 4, 4), SCALE, SCALE], {"kernel_size": (2, 2)}),
    "dft": ([(2, 6, 1)], {"onesided": True}),
    "stft": ([(2, 9, 1), (4,)], {"frame_length": 4, "frame_step": 2}),
    "roi_align": ([(2, 3, 4, 4), (2, 4), ((2,), "int64")], {"sampling_ratio": 2}),
    "one_hot": ([(2, 3), ((2,), "float32")], {"depth": 4}),
    "draw_classes": ([(2, 3)], {"count": 4}),
    "random_normal": ([], {"shape": (2, 3)}),
    "random_uniform": ([], {"shape": (2, 3)}),
}


def sample(op, ctx, dtype):
    inputs, attrs = CALLS[op]
    typed = [each if each and isinstance(each[0], tuple) else (each, dtype) for each in inputs]
    attrs = attrs if inputs else attrs | {"dtype": dtype}
    return tensors_in(kernels.call(ctx, op, *(ones(ctx, *each) for each in typed), **attrs))


def atanh(ctx, dtype):
    """It is infinite at 1."""
    yield kernels.call(ctx, "atanh", kernels.sigmoid(ctx, ones(ctx, 3, dtype)))


SAMPLES = {op: partial(sample, op) for op in CALLS} | {"atanh": atanh}
