"""What the general operators refuse, and the layouts that they keep."""

import pytest

from xpusim import devices, kernels
from xpusim.devices import InvalidArgument
from xpusim.memory import Layout

IMAGE = (1, 4, 5, 5)


@pytest.mark.parametrize(
    ("name", "shapes", "attrs", "cause"),
    [
        ("matmul", [(2, 3), (4, 5)], {}, "rows of 3.*columns of 4.*transpose_y"),
        ("matmul", [(2, 2, 3), (3, 3, 5)], {}, "batch dimensions.*do not broadcast"),
        ("matmul", [(), (3,)], {}, "use multiply"),
        ("linear", [(2, 3), (5, 3)], {}, "3 features.*transpose_weight"),
        ("linear", [(2, 3), (3, 5), (3,)], {}, r"bias must have shape \[5\]"),
        ("linear", [(2, 3), (3, 5)], {"activation": "rellu"}, "'rellu'.*relu"),
        ("linear", [(2, 3), (3, 5)], {"activation_params": [1]}, "takes no activation_params"),
        ("conv2d", [IMAGE, (6, 1, 3, 3)], {"groups": 4}, "divide both"),
        ("conv2d", [IMAGE, (6, 4, 3, 3)], {"groups": 2}, r"shape \[6, 2, 3, 3\]"),
        ("conv2d", [IMAGE, (6, 4, 9, 9)], {}, "smaller kernel"),
        ("conv2d", [IMAGE, (6, 4, 3, 3)], {"data_format": "NCDHW"}, "NCHW or NHWC"),
        ("pool2d", [IMAGE], {}, "kernel_size.*global_pooling"),
        ("pool2d", [IMAGE], {"kernel_size": (6, 6)}, "smaller kernel"),
        ("pool2d", [IMAGE], {"pooling_type": "mean"}, "max or avg"),
        ("add", [(2, 3), (2,)], {}, "do not broadcast"),
        ("softmax", [(2, 3)], {"axis": 2}, "from -2 to 1"),
        ("layer_norm", [(2, 3), (2,)], {}, r"scale must have shape \[3\]"),
        ("rms_norm", [(2, 3)], {"epsilon": -1}, "negative"),
        ("sum", [(2, 3)], {"axis": (1, -1)}, "twice"),
        ("max", [(2, 0)], {}, "empty axis"),
        ("transpose", [(2, 3)], {"perm": (0, 0)}, "each of the 2 axes"),
        ("cast", [(2,)], {"dtype": "float17"}, "float16"),
    ],
)
def test_refusals_name_the_cause(name, shapes, attrs, cause):
    ctx = devices.create("t4", values=False)
    with pytest.raises(InvalidArgument, match=cause):
        kernels.call(ctx, name, *map(ctx.random, shapes), **attrs)


def test_types_are_not_promoted():
    ctx = devices.create("t4")
    x, levels = ctx.random((2, 2)), ctx.random((2, 2), "int8")
    for operator in (kernels.add, kernels.matmul):
        with pytest.raises(InvalidArgument, match="y must be float32"):
            operator(ctx, x, levels)
    with pytest.raises(InvalidArgument, match="identity or relu"):
        kernels.linear(ctx, levels, levels, activation="gelu")


def test_a_stated_layout_is_kept_and_held_to(device):
    ctx = devices.create(device)
    x, row = ctx.random((1, 5, 6, 3), layout="NHWC"), ctx.random(3)
    results = [
        kernels.relu(ctx, x),
        kernels.add(ctx, row, x),
        kernels.softmax(ctx, x),
        kernels.layer_norm(ctx, x),
        kernels.linear(ctx, x, ctx.random((3, 3))),
        kernels.cast(ctx, x, dtype="float16"),
        kernels.reduce_mean(ctx, x, axis=(1, 2), keepdim=True),
        kernels.transpose(ctx, kernels.transpose(ctx, x, perm=(0, 3, 1, 2)), perm=(0, 2, 3, 1)),
    ]
    for out in results:
        assert out.layout is Layout.NHWC
        kernels.pool2d(ctx, out, global_pooling=True, data_format="NHWC")
    with pytest.raises(InvalidArgument, match="set data_format=NHWC"):
        kernels.pool2d(ctx, x, global_pooling=True)
