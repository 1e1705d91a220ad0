"""A 56x56x64, 3x3, 64-filter convolution with values and timing, against bare NumPy."""

import sys

from harness import compare  # isort: split

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xpusim import configs, devices, kernels, reports

generator = np.random.default_rng(0)
X = generator.standard_normal((1, 64, 56, 56), dtype=np.float32)
FILTER = generator.standard_normal((64, 64, 3, 3), dtype=np.float32) / 24
BIAS = generator.standard_normal(64, dtype=np.float32)
X_NHWC, FILTER_OHWI = (np.ascontiguousarray(a.transpose(0, 2, 3, 1)) for a in (X, FILTER))
HALVES = [a.astype(np.float16) for a in (X_NHWC, FILTER_OHWI, BIAS)]
X_DOUBLE, FILTER_DOUBLE = X.astype(np.float64), FILTER.astype(np.float64)
XPU, GPU = configs.load_spec("kunlun-r200"), configs.load_spec("a100-sxm4-80g")


def bare_float64() -> np.ndarray:
    windows = sliding_window_view(np.pad(X_DOUBLE[0], ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    return FILTER_DOUBLE.reshape(64, -1) @ windows.transpose(0, 3, 4, 1, 2).reshape(576, -1)


def bare_float32() -> np.ndarray:
    windows = sliding_window_view(np.pad(X_NHWC[0], ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1))
    return windows.transpose(0, 1, 3, 4, 2).reshape(-1, 576) @ FILTER_OHWI.reshape(64, -1).T


def int16_kernel(checks: str = "raise") -> np.ndarray:
    """Everything a user pays for: a new device, uploads, quantising, download and the report."""
    ctx = devices.create(XPU, checks=checks)
    output, _ = kernels.xpu_conv2d(ctx, *map(ctx.to_device, (X, FILTER, BIAS)), paddings=[1, 1])
    values = output.numpy()
    reports.summarize(ctx)
    return values


def half_kernel(checks: str = "raise") -> np.ndarray:
    ctx = devices.create(GPU, checks=checks)
    inputs = map(ctx.to_device, HALVES)
    values = kernels.conv2d_fusion(ctx, *inputs, paddings=[1, 1], activation="identity").numpy()
    reports.summarize(ctx)
    return values


if __name__ == "__main__":
    np.testing.assert_allclose(int16_kernel().reshape(64, -1).T, bare_float64().T + BIAS, atol=2e-3)
    np.testing.assert_allclose(half_kernel().reshape(-1, 64), bare_float32() + BIAS, atol=1e-2)
    met = [
        compare("xpu_conv2d / float64 im2col", int16_kernel, bare_float64, 2),
        compare("conv2d_fusion / float32 im2col", half_kernel, bare_float32, 2),
    ]
    sys.exit(not all(met))
