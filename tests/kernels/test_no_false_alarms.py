"""The built-in kernels are clean wherever they run, and pass their own kernel check."""

from functools import partial
from itertools import product

import naive
import numpy as np
import pytest
from nn_samples import SAMPLES
from onnx_samples import SAMPLES as ONNX_SAMPLES

from xpusim import devices, kernels, testing
from xpusim.configs import builtin_names, load_spec
from xpusim.kernels.registry import REGISTRY
from xpusim.kernels.transforms import tensors_in

WINDOW = {"strides": (2, 1), "paddings": (0, 1, 2, 3)}
PLAIN = [None, "NCHW", "NHWC"]


def image(ctx, dtype, layout, channels=3, channels_last=False):
    last = layout == "NHWC" or (layout is None and channels_last)
    return ctx.random((2, 5, 4, channels) if last else (2, channels, 5, 4), dtype, layout)


def unfold(ctx, dtype):
    for layout in (None, "NCHW"):
        yield kernels.unfold(ctx, image(ctx, dtype, layout), kernel_sizes=(2, 3), **WINDOW)


def unfold_grad(ctx, dtype):
    for layout, out in zip((None, "NCHW"), unfold(ctx, dtype), strict=True):
        yield kernels.unfold_grad(
            ctx, image(ctx, dtype, layout), out, kernel_sizes=(2, 3), **WINDOW
        )


def xpu_conv2d(ctx, dtype):
    for layout in PLAIN:
        x, bias = image(ctx, dtype, layout), ctx.random(4)
        y, y_max = kernels.xpu_conv2d(ctx, x, ctx.random((4, 3, 2, 3)), bias, **WINDOW)
        weights, weights_max = kernels.quantize_filter(ctx, ctx.random((4, 4, 1, 1)))
        yield from kernels.xpu_conv2d(ctx, y, weights, bias, y, y_max, weights_max, act_type="relu")


def xpu_fc(ctx, dtype):
    weight, bias = ctx.random((4, 4)), ctx.random(4)
    y, y_max = kernels.call(ctx, "xpu_fc", ctx.random((2, 3, 4), dtype), weight, bias)
    yield from kernels.call(ctx, "xpu_fc", x=y, weight=weight, x_max=y_max)


def conv2d_fusion(ctx, dtype):
    for layout, channels in product(PLAIN, (3, 8)):
        x, bias = image(ctx, dtype, layout, channels, True), ctx.random(8, dtype)
        weights = ctx.random((8, 2, 3, channels), dtype)
        y = kernels.conv2d_fusion(ctx, x, weights, bias, activation="swish", **WINDOW)
        yield kernels.conv2d_fusion(ctx, x, weights, bias, y, **WINDOW)


def lrn(ctx, dtype):
    for layout in PLAIN + ["nChw8c"] * (ctx.kind == "cpu" and dtype in devices.onednn.DTYPES):
        yield from kernels.lrn(ctx, image(ctx, dtype, layout))


def lrn_grad(ctx, dtype):
    for layout in PLAIN:
        x = image(ctx, dtype, layout)
        yield kernels.lrn_grad(ctx, x, *kernels.lrn(ctx, x), image(ctx, dtype, layout))


def transfer_layout(ctx, dtype):
    for layout in PLAIN:
        x = image(ctx, dtype, layout)
        there = kernels.transfer_layout(ctx, x, dst_layout="NCHW" if layout == "NHWC" else "NHWC")
        yield kernels.transfer_layout(ctx, there, dst_layout=x.layout)
    if ctx.kind == "cpu" and dtype in devices.onednn.DTYPES:
        for layout, target in product(["NCHW", "NHWC", "nChw8c", "nChw16c"], PLAIN[1:]):
            x = image(ctx, dtype, layout)
            if layout in PLAIN:
                x = kernels.transfer_layout(ctx, x, dst_layout="ONEDNN")
            yield kernels.transfer_layout(ctx, x, dst_layout=target)


# For the operators that `general` calls. A new required attribute needs a value here.
ATTRIBUTES = {
    "perm": (0, 2, 3, 1),
    "kernel_size": (2, 2),
    "shape": (2, 4, 4, 4),
    "repeat_times": (1, 2, 1, 3),
    "sections": (1, 1),
    "axes": (1, 3),
    "starts": (1, -1),
    "ends": (3, 0),
    "before": (0, 0, 1, -1),
    "after": (0, 0, 2, 1),
    "k": 2,
}
OWN_ATTRIBUTES = {"cast": {"dtype": "float32"}, "slice": {"strides": (1, -2)}}
SHAPES = {"filter": (4, 4, 4, 4), "weight": (4, 4), "bias": (4,), "scale": (4,)}
OWN_SHAPES = {"gather": {"index": (3,)}, "scatter_nd": {"updates": (2, 4, 4)}}
LABELLED = ("conv2d", "pool2d", "transpose", "concat", "split", "slice", "pad")


def general(op, ctx, dtype):
    """Any other operator, on ones."""
    signature = next(iter(REGISTRY.kernels(op).values())).signature
    shapes = SHAPES | OWN_SHAPES.get(op, {})
    attrs = {name: ATTRIBUTES[name] for name in signature.attributes.keys() & ATTRIBUTES}
    attrs |= {"dtype": dtype} if op == "full" else OWN_ATTRIBUTES.get(op, {})
    for layout in PLAIN if op in LABELLED else [None]:
        if layout and "data_format" in signature.attributes:
            attrs["data_format"] = layout
        inputs = {
            name: ctx.to_device(
                np.ones(
                    shapes.get(name, (2, 4, 4, 4)), "int64" if name == "index" else dtype.numpy
                ),
                layout if name == "x" else None,
            )
            for name in signature.inputs
            if name != "residual" and not (name == "bias" and dtype.name == "int8")
        }
        if op == "concat":
            inputs["x"] = [inputs["x"]] * 2
        yield from tensors_in(kernels.call(ctx, op, **inputs, **attrs))


BY_HAND = [unfold, unfold_grad, xpu_conv2d, xpu_fc, conv2d_fusion, lrn, lrn_grad, transfer_layout]
CALLS = {call.__name__: call for call in BY_HAND}
# Products suit themselves to each device. Other general operators differ only by its kind.
TUNED = ["conv2d", "linear", "matmul"]
ONE_OF_EACH = ["kunlun-k200", "kunlun-r200", "kunlun-p800", "a100-sxm4-80g", "xeon-8380"]


@pytest.mark.parametrize("name", builtin_names())
def test_built_in_kernels_are_clean(name):
    spec = load_spec(name)
    specs = [spec, load_spec(spec, {"l3.size": 0})] if spec.kind == "xpu" else [spec]
    with_values = [op for op in REGISTRY.names() if op != "uncosted"]
    ops = with_values if name in ONE_OF_EACH else [*CALLS, *TUNED]
    for each, op in product(specs, ops):
        keys = [key for key in REGISTRY.kernels(op) if key.backend.kind in (spec.kind, "cpu")]
        sample = CALLS.get(op) or (SAMPLES | ONNX_SAMPLES).get(op) or partial(general, op)
        with devices.create(each, checks="collect") as ctx:
            for dtype in dict.fromkeys(key.dtype for key in keys):
                sizes = [out.numpy().size for out in sample(ctx, dtype)]
                assert min(sizes) > 0
        assert not ctx.checks.findings, f"{op}: {ctx.checks.findings[0]}"


def windows(image, kernel, strides, paddings, dilations):
    """The number of windows each way, for paddings of [top, bottom, left, right]."""
    axes = zip(image, kernel, strides, paddings[::2], paddings[1::2], dilations, strict=True)
    return [naive.output_size(*axis) for axis in axes]


def columns(n, c, h, w, kernel_sizes, strides, paddings, dilations):
    top, left, bottom, right = paddings
    oh, ow = windows((h, w), kernel_sizes, strides, (top, bottom, left, right), dilations)
    return (n, c * kernel_sizes[0] * kernel_sizes[1], oh * ow if min(oh, ow) > 0 else -1)


def unfold_fits(n, c, h, w, kernel_sizes, strides, paddings, dilations):
    return columns(n, c, h, w, kernel_sizes, strides, paddings, dilations)[2] > 0


def conv_fits(h, w, kh, kw, strides, paddings, dilations):
    return min(windows((h, w), (kh, kw), strides, paddings, dilations)) > 0


def nhwc_reference(padding_algorithm, groups, data_format, tf32, **operands):
    return naive.conv_nhwc(**operands)


def int16_reference(groups, filter_type, **operands):
    narrow = {name: operands[name].astype("float32") for name in ("input", "filter", "bias")}
    return naive.conv_int16(**operands | narrow)


CONV = {"where": conv_fits, "dims": {"kh": [1, 2], "kw": [1, 3], "n": [1], "f": [0, 2, 8]}}
CHECKS = {
    "unfold": (naive.unfold, {"x": "n c h w"}, {"where": unfold_fits}),
    "unfold_grad": (
        lambda x, **rest: naive.unfold_grad(x.shape, **rest),
        {"x": "n c h w", "out_grad": columns},
        {},
    ),
    "conv2d_fusion": (
        nhwc_reference,
        {"x": "n h w c", "filter": "f kh kw c", "bias": "f"},
        CONV | {"attrs": {"activation": {"relu", "swish", "identity"}}},
    ),
    "xpu_conv2d": (int16_reference, {"input": "n c h w", "filter": "f c kh kw", "bias": "f"}, CONV),
    "lrn": (
        naive.lrn,
        {"x": "batch c h w"},
        {"attrs": {"n": {1, 3, 5}, "alpha": 0.5, "data_format": {"NCHW", "NHWC"}}},
    ),
}


@pytest.mark.parametrize("op", CHECKS)
def test_built_in_kernels_pass_the_kernel_check(op):
    reference, shapes, options = CHECKS[op]
    summary = testing.check_kernel(op, reference, shapes, examples=4, **options)
    assert summary.runs > summary.cases > 10
    assert summary.gave_up > 0
