"""Cycle counts recorded from the model itself. Update them only for an intended change to it."""

import pytest

from xpusim.runner import Shaped, estimate

JOBS = {
    "unfold_grad": ({"x": (8, 64, 56, 56), "out_grad": (8, 576, 2916)}, {"kernel_sizes": [3, 3]}),
    "xpu_conv2d": ({"input": (1, 64, 56, 56), "filter": (64, 64, 3, 3)}, {}),
    "conv2d_fusion": ({"x": (8, 56, 56, 64), "filter": (64, 3, 3, 64), "bias": (64,)}, {}),
    "lrn": ({"x": (8, 96, 55, 55)}, {}),
    "transfer_layout": ({"x": (8, 64, 56, 56)}, {"dst_layout": "NHWC"}),
}


@pytest.mark.parametrize(
    ("operator", "device", "dtype", "cycles"),
    [
        ("unfold_grad", "kunlun-k200", "float32", 1_150_977),
        ("unfold_grad", "kunlun-r200", "float16", 113_449),
        ("xpu_conv2d", "kunlun-r200", "float32", 15_986),
        ("conv2d_fusion", "t4", "float16", 112_676),
        ("conv2d_fusion", "a100-sxm4-80g", "float16", 22_948),
        ("conv2d_fusion", "a100-sxm4-80g", "float32", 140_361),
        ("lrn", "xeon-8380", "float32", 728_104),
        ("transfer_layout", "h100-sxm", "float32", 14_459),
    ],
)
def test_cycles(operator, device, dtype, cycles):
    shapes, attrs = JOBS[operator]
    inputs = {name: Shaped(shape, dtype) for name, shape in shapes.items()}
    assert estimate(operator, device, inputs=inputs, attrs=attrs).cycles == cycles
