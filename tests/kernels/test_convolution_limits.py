"""Convolutions at the edges: skipped pixels, tiny caches, very wide images."""

import tracemalloc

import numpy as np
import pytest

from xpusim import runner
from xpusim.runner import Shaped


def half_conv(x, filter, device="a100-sxm4-80g", overrides=None, **attrs):
    inputs = {"x": Shaped(x, "float16"), "filter": Shaped(filter), "bias": Shaped(filter[:1])}
    return runner.estimate(
        "conv2d_fusion", device, inputs=inputs, attrs=attrs, overrides=overrides or {}
    )


def test_a_stride_of_two_fetches_a_quarter_of_the_pixels():
    report = half_conv((2, 56, 56, 256), (64, 1, 1, 256), strides=[2, 2])
    assert report.memory["gm"].read_bytes == 2 * (2 * 28 * 28 * 256 + 64 * 256 + 64)


def test_a_tiny_cache_cannot_serve_rereads():
    shapes = (8, 224, 224, 256), (512, 3, 3, 256), "t4"
    tiny, stock = half_conv(*shapes, {"l2.size": "1 KiB"}), half_conv(*shapes)
    assert (
        tiny.memory["gm"].read_bytes
        > 9 * 8 * 222 * 222 * 256 * 2
        > stock.memory["gm"].read_bytes / 2
    )


def test_a_kernel_that_cutlass_refuses_is_slower():
    taken, refused = (half_conv((8, 128, 128, 64), (256, k, k, 64), "h100-sxm") for k in (32, 33))
    assert refused.latency_us > taken.latency_us


@pytest.mark.parametrize("operator", ["conv2d_fusion", "xpu_conv2d"])
def test_a_very_wide_image_is_convolved_in_bounded_memory(operator):
    row = np.arange(3000, dtype=np.float32) % 7
    x, filter = np.broadcast_to(row, (1, 8, 32, 3000)), np.ones((1, 8, 32, 32), np.float32)
    inputs = {"input": x, "filter": filter}
    if operator == "conv2d_fusion":
        inputs = {"x": x.transpose(0, 2, 3, 1), "filter": filter.transpose(0, 2, 3, 1)}
        inputs["bias"] = np.zeros(1, np.float32)
    tracemalloc.start()
    output = runner.run(operator, inputs=inputs).outputs["output"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(
        output.ravel(), 256 * np.convolve(row, np.ones(32), "valid"), rtol=1e-4
    )
    assert peak < 90e6  # the whole row's columns would take 97 MB in float32
