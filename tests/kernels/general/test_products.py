"""matmul, linear and conv2d: their shapes, epilogues and precisions."""

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

from xpusim import devices, kernels, sim
from xpusim.memory import float32, int16
from xpusim.sim.trace import Launch

FLOATS = [np.float32, np.float16, bfloat16, np.float64]
NHWC = (0, 2, 3, 1)


def launches(ctx):
    tasks = [each.task for each in ctx.trace().events if isinstance(each, Launch)]
    return [each for each in tasks if each.phase in ("compute", "prepare")]


@pytest.mark.parametrize(
    ("x_shape", "y_shape"),
    [
        ((3, 4), (4, 5)),
        ((2, 3, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((2, 1, 3, 4), (3, 4, 5)),
        ((2, 3, 4), (1, 1, 4, 5)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((4,), (4,)),
        ((3, 0), (0, 5)),
        ((0, 3, 4), (4, 5)),
    ],
)
def test_matmul_broadcasts_as_numpy_does(compute, close, noise, device, x_shape, y_shape):
    for (flip_x, flip_y), dtype in zip(np.ndindex(2, 2), FLOATS, strict=True):
        x, y = noise(x_shape, dtype), noise(y_shape, dtype, 1)
        a, b = (v.mT if flip and v.ndim > 1 else v for v, flip in ((x, flip_x), (y, flip_y)))
        out = compute("matmul", device, a, b, transpose_x=flip_x, transpose_y=flip_y)
        close(out, x.astype(float) @ y.astype(float), dtype)


@pytest.mark.parametrize("transposed", [False, True])
def test_linear_adds_its_bias_then_activates(compute, close, noise, device, transposed):
    x, weight, bias = noise((2, 3, 4)), noise((4, 5)), noise((5,))
    attrs = {"transpose_weight": transposed, "activation": "leaky_relu", "activation_params": [0.3]}
    out = compute("linear", device, x, weight.T if transposed else weight, bias, **attrs)
    sums = x.astype(float) @ weight + bias
    close(out, np.maximum(sums, 0.3 * sums), np.float32)


@settings(max_examples=30)
@given(data=st.data(), sizes=st.tuples(*[st.integers(1, 3)] * 3), last=st.booleans())
def test_conv2d_matches_loops(compute, close, noise, windows, device, data, sizes, last):
    (image, kernel, window), (groups, ic, oc) = data.draw(windows), sizes
    dtype = data.draw(st.sampled_from([*FLOATS, np.int8]))
    peak, sums_type = (127, np.int32) if dtype is np.int8 else (1, dtype)
    x, filter = (
        (noise(shape) * peak).astype(dtype)
        for shape in ((2, groups * ic, *image), (groups * oc, ic, *kernel))
    )
    parts = zip(
        np.split(x.astype(float), groups, 1), np.split(filter.astype(float), groups), strict=True
    )
    sums = np.concatenate([naive.conv_sums(*part, **window) for part in parts], 1).astype(float)
    bias, residual = ((noise(s) * peak).astype(sums_type) for s in ((groups * oc,), sums.shape))
    want = np.maximum(sums + bias.astype(float)[:, None, None] + residual.astype(float), 0)
    if last:
        x, filter, residual, want = (v.transpose(NHWC) for v in (x, filter, residual, want))
    attrs = {"groups": groups, "data_format": "NHWC" if last else "NCHW", "activation": "relu"}
    close(compute("conv2d", device, x, filter, bias, residual, **attrs, **window), want, sums_type)


def test_grouped_conv2d_spans_several_bands(compute, close, noise):
    x, filter = noise((2, 64, 40, 40)), noise((64, 1, 3, 3))
    patches = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 3), (2, 3))
    want = np.einsum("nchwij,cij->nchw", patches, filter[:, 0])
    close(compute("conv2d", "xeon-8380", x, filter, groups=64), want, np.float32)


@pytest.mark.parametrize("shape", [(0, 2, 3, 3), (1, 0, 3, 3), (1, 2, 0, 3)])
@pytest.mark.parametrize("name", ["kunlun-k200", "t4"])
def test_conv2d_of_nothing_is_its_bias(compute, noise, name, shape):
    bias = noise((4,))
    out = compute("conv2d", name, noise(shape), noise((4, shape[1], 1, 1)), bias, paddings=(1, 1))
    assert out.shape == (shape[0], 4, shape[2] + 2, 5)
    assert (out == bias[:, None, None]).all()


def test_int8_sums_are_exact_beyond_float32(compute, device):
    x = np.full((1, 4099), 127, np.int8)
    out = compute("matmul", device, x, x.T)
    assert (out.dtype, out.item()) == (np.int32, 4099 * 127**2)


@pytest.mark.parametrize(
    ("name", "precision", "rounds"),
    [
        ("a100-sxm4-80g", "native", True),
        ("a100-sxm4-80g", "float32", False),
        ("v100-sxm2", "native", False),
        ("xeon-8380", "native", False),
    ],
)
def test_tf32_keeps_ten_bits_where_the_gpu_has_it(compute, name, precision, rounds):
    x = np.float32([[1 + 2**-10], [1 + 2**-12], [-1 - 3 * 2**-12]])
    out = compute("matmul", name, x, np.float32([[1]]), tf32=True, precision=precision)
    assert out.tolist() == ([[1 + 2**-10], [1], [-1 - 2**-10]] if rounds else x.tolist())


def test_an_xpu_without_float_multipliers_uses_int16(compute, close, noise):
    x, filter, bias = noise((1, 3, 4, 4)), noise((2, 3, 2, 2)), noise((2,))
    out = compute("conv2d", "kunlun-k200", x, filter, bias)
    xpu = devices.create("kunlun-k200")
    ported, _ = kernels.xpu_conv2d(xpu, *map(xpu.to_device, (x, filter, bias)))
    np.testing.assert_array_equal(out, ported.numpy())
    want = naive.conv_sums(x, filter).astype(float) + bias[:, None, None]
    assert 3e-6 < np.abs(out - want).max() < 3e-4
    close(compute("conv2d", "kunlun-k200", x, filter, bias, precision="float32"), want, np.float32)
    half = noise((3, 3), np.float16)
    close(compute("matmul", "kunlun-k200", half, half), half.astype(float) @ half, np.float16)
    assert not compute("matmul", "kunlun-k200", half, half * 0).any()


@pytest.mark.parametrize(("op", "phase"), [("matmul", "compute"), ("linear", "prepare")])
def test_the_spec_decides_on_int16(op, phase):
    xpu = devices.create("kunlun-r200", {"sdnn.macs_per_cycle.float32": 0}, values=False)
    kernels.call(xpu, op, xpu.random((2, 3, 4)), xpu.random((4, 5)))
    made = launches(xpu)
    assert [(e.name, e.phase) for e in made] == [
        ("findmax", phase),
        ("findmax", "compute"),
        (op, "compute"),
    ]
    assert (made[-1].work.m, made[-1].work.batch, made[-1].work.dtype) == (6, 1, int16)


def test_work_describes_the_product():
    gpu = devices.create("a100-sxm4-80g", values=False)
    kernels.matmul(
        gpu, gpu.random((7, 4, 3)), gpu.random((2, 1, 4, 5)), transpose_x=True, tf32=True
    )
    x, filter = gpu.random((2, 8, 8, 64)), gpu.random((6, 1, 1, 32))
    kernels.conv2d(gpu, x, filter, strides=(2, 2), groups=2, data_format="NHWC")
    product, convolution = launches(gpu)
    assert product.work == sim.Gemm(3, 5, 4, float32, "x", "y", 14, trans_a=True, tf32=True)
    assert convolution.work == sim.Convolution(
        2, 64, 6, 4, 4, 1, 1, float32, groups=2, dense=False, channels_last=True, stride=2
    )
    assert convolution.views[0].coverage == 1 / 4
