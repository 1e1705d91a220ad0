"""Small static programs for real Paddle. Each gives a list of outputs for x, [2, 4, 6, 6]."""

import numpy as np
import paddle
from paddle import nn
from paddle.base.layer_helper import LayerHelper
from paddle.nn import functional as f

IS_PADDLE_2 = paddle.__version__.startswith("2.")


def ints(values):
    return paddle.assign(np.array(values, np.int64))


def floats(values):
    return paddle.assign(np.array(values, np.float32))


def raw(op, inputs, out="Out", others=(), dtype="float32", **attrs):
    """An operator of Paddle 2 in a form that no function of Paddle's writes any longer."""
    helper = LayerHelper(op)
    outputs = {slot: helper.create_variable_for_type_inference(dtype) for slot in (out, *others)}
    helper.append_op(type=op, inputs=inputs, outputs=outputs, attrs=attrs)
    return outputs[out]


def activations(x):
    plain = (f.hardtanh, f.hardshrink, f.softshrink, f.tanhshrink, f.softsign, f.log_sigmoid)
    usual = (f.relu6, f.hardswish, f.swish, f.thresholded_relu)
    return [*(each(x) for each in plain + usual), f.celu(x, 0.7), paddle.stanh(x), f.maxout(x, 2)]


def formulas(x):
    size = x.abs() + 0.1
    return [
        *(size.log2(), size.log10(), size.log1p(), (size * 1e-6).log1p(), (x / 3).tan()),
        *(x.expm1(), (x * 1e-6).expm1(), (x * 3).trunc(), (x * 3).round(), paddle.isfinite(x)),
        *(paddle.add_n([x, size, x * x]), paddle.lerp(x, size, 0.3)),
        paddle.increment(x.mean().reshape([1]), 2.0),
    ]


def constants(x):
    index = x.argmax(1)
    return [
        *(x[0, 0] + paddle.eye(6), x[0, 0, :2] * paddle.eye(2, 6), x + paddle.linspace(1, 2, 6)),
        *(f.one_hot(index, 5), index + x.numel(), index + paddle.full([1], 2**40 + 1, "int64")),
        *(*paddle.meshgrid(x[0, 0, 0], x[0, :, 0, 0]), x[:1, :, :1].expand_as(x)),
    ]


def reductions(x):
    norms = [paddle.norm(x, order, 1) for order in (0, 1, 2, 3, np.inf, -np.inf)]
    return [
        *(
            x.prod(1),
            x[0, 0].prod(),
            x.prod([0, -1], keepdim=True),
            (x * 3).astype("int32").prod(1),
        ),
        *(
            x.logsumexp([1, 2]),
            x.logsumexp(),
            paddle.norm(x, "fro", [2, 3]),
            paddle.norm(x),
            *norms,
        ),
        *(f.normalize(x), x.argsort(1), x.sort(-1, descending=True), x.amax(1), x.amin([0, 2])),
    ]


def products(x):
    a, b = x[0, 0], x[1, 1]
    return [
        *(paddle.dot(a, b), paddle.mv(a, b[0]), paddle.addmm(a, a, b, 0.5, 2.0)),
        *(paddle.einsum("bchw,bdhw->bcd", x, x), paddle.einsum("ij,jk->ki", a, b)),
    ]


def indexing(x):
    order, rows, flat = x.argsort(-1)[..., :3], ints([3, 0, 3]), x[0]
    merges = ("assign", "add", "mul", "amax", "amin")
    return [
        *(x.take_along_axis(order, -1), paddle.index_sample(x[0, 0], order[0, 0])),
        *(x.put_along_axis(order, x[..., :3] * 2, 3, merge) for merge in merges),
        *(x.put_along_axis(order, x[..., :3] * 2, 3, merge, False) for merge in merges),
        *(flat.scatter(rows[:2], x[1, :2]), flat.scatter(rows, x[1, :3], overwrite=False)),
        flat.scatter_nd_add(rows.unsqueeze(1), x[1, :3]),
        *(x.flip([1, -1]), x.roll([1, -8], [1, 3]), x.roll(5), x.repeat_interleave(2, 1)),
        *(*x.unstack(1), x[-1], x[:, ints(-1)]),
    ]


def assignments(x):
    every = slice(None)
    places = [
        ((every, 1), 2.5),
        ((every, slice(1, 4, 2), -1), x[0, 0, 0]),
        ((..., slice(None, None, -2)), x[..., :3] * 2),
        ((0, None, slice(2)), x[1:, 2:] * 3),
    ]
    return [paddle.static.setitem(x * 1.5, place, value) * 2 for place, value in places]


def pixels(x):
    grid, last = x[:, :2].transpose([0, 2, 3, 1]), x.transpose([0, 2, 3, 1])
    modes = [("bilinear", "zeros", True), ("nearest", "border", False)]
    return [
        *(f.grid_sample(x, grid, *mode) for mode in (*modes, ("bilinear", "reflection", False))),
        *(f.pixel_shuffle(x, 2), f.pixel_unshuffle(x, 3), f.channel_shuffle(x, 2)),
        *(f.pixel_shuffle(last, 2, "NHWC"), f.pixel_unshuffle(last, 2, "NHWC")),
        *(f.unfold(x, [3, 2], [2, 1], [1, 0, 2, 1], [1, 2]), f.unfold(x, 3)),
        *f.max_pool2d(x, 3, 2, 1, return_mask=True),
        *f.adaptive_max_pool2d(x, [2, 3], return_mask=True),
        f.local_response_norm(x, 3),
    ]


def volumes(x):
    cube = x.reshape([1, 2, 4, 6, 6])
    last = cube.transpose([0, 2, 3, 4, 1])
    return [
        nn.Conv3D(2, 4, (2, 3, 1), (1, 2, 1), (1, 0, 2), groups=2)(cube),
        nn.Conv3D(2, 3, 3, 2, "SAME", data_format="NDHWC")(last),
        nn.Conv3DTranspose(2, 3, 3, 2, 1, output_padding=1)(cube),
        *(f.max_pool3d(cube, 3, 2, 1), f.avg_pool3d(cube, 3, 2, 1, exclusive=False)),
        *(f.avg_pool3d(cube, 3, 2, ceil_mode=True), f.adaptive_avg_pool3d(cube, [3, 4, 1])),
    ]


def quantised(x):
    def call(op, x, scales, axis, rounding):
        scale, zero = floats(scales), floats([0] * len(scales))
        if isinstance(x, paddle.static.Variable):
            inputs = {"X": x, "Scale": scale, "ZeroPoint": zero}
            return raw(op, inputs, "Y", quant_axis=axis, round_type=rounding)
        attrs = (axis, 8, -128, 127, rounding, True, False)
        return getattr(paddle._C_ops, op)(x, scale, zero, floats([0]), floats([0]), *attrs)[0]

    outputs = []
    for form in [([2.0], -1, 0), ([1.0, 2.0, 3.0, 0.5], 1, 0), ([1.0, 2.0], 0, 1), ([1.0], -1, 1)]:
        levels = call("quantize_linear", x, *form)
        outputs.append(levels)
        if isinstance(x, paddle.static.Variable):  # from JSON, Paddle 3.3 quantises a second time
            outputs.append(call("dequantize_linear", levels, *form))
    return outputs


def newer(x):
    return [
        *(x.round(decimals=1), x.masked_fill(x > 0, 3.0), paddle.baddbmm(x[0], x[0], x[1], 2, 3)),
        *(f.swiglu(x), f.swiglu(x, x * 2), paddle._C_ops.mean_all(x)),
        paddle._C_ops.affine_channel(x, x[0, :, 0, 0], x[1, :, 0, 0], "NCHW"),
    ]


def older_arithmetic(x):
    channels, matrix = x[0, :, 0, 0], x[0].reshape([36, 4])
    pairs = [(x, channels, 1), (x[:, :, 0, 0], x, 0), (x, x[0, :, :, :1], 1)]
    return [
        *(raw("elementwise_sub", {"X": a, "Y": b}, axis=axis) for a, b, axis in pairs),
        raw("mul", {"X": x, "Y": matrix}, x_num_col_dims=2),
        raw("matmul", {"X": x, "Y": x}, transpose_Y=True, alpha=0.5),
        raw("fc", {"Input": x, "W": matrix, "Bias": channels}, in_num_col_dims=2),
        raw(
            "affine_channel", {"X": x, "Scale": channels, "Bias": channels * 2}, data_layout="NCHW"
        ),
        raw("lrn", {"X": x}, others=["MidOut"], n=3, alpha=0.5),
        raw("norm", {"X": x}, others=["Norm"], axis=1),
        raw("mean", {"X": x}),
        raw("reduce_sum", {"X": x}, reduce_all=True, keep_dim=True),
        raw("pow", {"X": x, "FactorTensor": floats([3])}),
    ]


def older_shapes(x):
    scale = 1.7 if IS_PADDLE_2 else 1.5  # Paddle 3 runs it as its successor, which differs at 1.7
    sized = {"X": x, "OutSize": ints([5, 9]).astype("int32")}
    return [
        raw("flatten2", {"X": x}, others=["XShape"], axis=2),
        raw("expand", {"X": x}, expand_times=[1, 2, 1, 3]),
        raw("shuffle_channel", {"X": x}, group=2),
        raw("top_k", {"X": x}, others=["Indices"], k=2),
        raw("lookup_table", {"W": x[0, 0], "Ids": ints([[1], [5], [2]])}, padding_idx=2),
        raw("fill_constant_batch_size_like", {"Input": x}, shape=[-1, 3], value=2.0),
        raw("nearest_interp", {"X": x}, scale=2.0, interp_method="nearest", align_corners=False),
        raw("nearest_interp", sized, interp_method="nearest"),
        raw("bilinear_interp", {"X": x}, scale=scale, align_corners=False, align_mode=0),
        raw("bilinear_interp", {"X": x}, out_h=4, out_w=11),
    ]


def older_quantised(x):
    prefix, scale = "fake_quantize_dequantize", {"others": ["OutScale"]}
    stored = {"X": x, "InScale": floats([1.5])}
    return [
        raw(f"{prefix}_abs_max", {"X": x}, **scale),
        raw(f"{prefix}_moving_average_abs_max", stored, **scale, is_test=True),
        raw("fake_channel_wise_quantize_dequantize_abs_max", {"X": x}, **scale, quant_axis=1),
    ]


def cases(is_new):
    chosen = [activations, assignments, volumes, quantised]
    if is_new or IS_PADDLE_2:  # Paddle 3.3 cannot write these in the old format
        chosen += [formulas, constants, reductions, products, indexing, pixels]
    chosen += [newer] if is_new else [older_arithmetic, older_shapes, older_quantised]
    return {each.__name__: each for each in chosen}
