"""Softmax, the norms, reductions and pooling."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

from xpusim.devices import FindingWarning

FLOATS = [np.float32, np.float16, bfloat16, np.float64]


@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 3, 5), -1), ((2, 3, 5), 1), ((4,), 0), ((), -1), ((2, 0), 1)]
)
def test_softmax(compute, close, noise, device, shape, axis):
    for dtype in FLOATS:
        x = np.asarray(noise(shape) * 4 + 100, dtype)  # its exponentials overflow float32
        powers = np.exp(x.astype(float))
        want = powers / powers.sum(axis if shape else None, keepdims=True)
        close(compute("softmax", device, x, axis=axis), want, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_mask_is_no_finding_unless_it_hides_a_whole_row(compute, device, dtype):
    mask = np.triu(np.full((2, 2), -np.inf), 1).astype(dtype)
    scores = compute("add", device, np.ones((2, 2), dtype), mask)
    assert compute("softmax", device, scores).tolist() == [[1, 0], [0.5, 0.5]]
    with pytest.warns(FindingWarning, match="NaN"):
        compute("softmax", device, mask[:1, 1:])


@pytest.mark.parametrize("dtype", FLOATS)
def test_norms(compute, close, noise, device, dtype):
    x, scale, bias = noise((2, 3, 4), dtype), noise((3, 4), dtype), noise((12,), dtype)
    wide = x.astype(float)
    standard = (wide - wide.mean((1, 2), keepdims=True)) / np.sqrt(
        wide.var((1, 2), keepdims=True) + 0.1
    )
    attrs = {"epsilon": 0.1, "begin_norm_axis": 1}
    close(compute("layer_norm", device, x, **attrs), standard, dtype)
    want = standard * scale.astype(float) + bias.astype(float).reshape(3, 4)
    close(compute("layer_norm", device, x, scale, bias, **attrs), want, dtype)
    gain = noise((4,), np.promote_types(dtype, np.float32))
    want = wide * gain / np.sqrt(np.linalg.norm(wide, axis=2, keepdims=True) ** 2 / 4 + 1e-6)
    close(compute("rms_norm", device, x, gain), want, dtype)
    close(compute("layer_norm", device, x[0, 0, 0, ...]), 0, dtype)
    close(compute("rms_norm", device, x[..., :0]), wide[..., :0], dtype)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_reductions(compute, close, noise, device, name):
    cases = [((), False), ((1,), True), ((-1, 0), False), ((2,), False)]
    for dtype, (axis, keepdim) in zip(FLOATS, cases, strict=True):
        x = noise((2, 3, 4), dtype)
        want = getattr(np, name)(x.astype(float), axis or None, keepdims=keepdim)
        close(compute(name, device, x, axis=axis, keepdim=keepdim), want, dtype)
    close(compute(name, device, np.array(3.0), axis=[0]), 3, np.float64)
    close(compute(name, device, np.ones((0, 2)), axis=[1]), [], np.float64)
    x = np.int8([-100, -101, -5])
    want = int(getattr(np, name)(x.tolist()))
    close(compute(name, device, x), want, np.int64 if name == "sum" else np.int8)


def test_sums_of_nothing_and_of_many(compute):
    assert compute("sum", "t4", np.ones((0, 2)), axis=[0]).tolist() == [0, 0]
    assert np.isnan(compute("mean", "t4", np.ones(0)))
    assert compute("mean", "t4", np.full((50_000, 2), 0.1, np.float32), axis=[0])[0] == np.float32(
        0.1
    )


def pooled(x, kernel, strides, paddings, dilations, pooling_type, ceil_mode, exclusive):
    """Lists each window's coordinates along each axis, and pools the pixels at them."""
    pads, axes = np.repeat(paddings, 4 // len(paddings)).reshape(2, 2).tolist(), []
    for size, k, s, d, (before, after) in zip(
        x.shape[2:], kernel, strides, dilations, pads, strict=True
    ):
        steps = (math.ceil if ceil_mode else math.floor)(
            (size + before + after - d * (k - 1) - 1) / s
        )
        steps -= ceil_mode and steps * s - before >= size
        taps = [[i * s - before + j * d for j in range(k)] for i in range(steps + 1)]
        axes.append(
            [([t for t in w if 0 <= t < size], sum(t < size + after for t in w)) for w in taps]
        )
    out = np.empty((*x.shape[:2], *map(len, axes)))
    for n, c, i, j in np.ndindex(out.shape):
        (rows, height), (columns, width) = axes[0][i], axes[1][j]
        values = [float(x[n, c, row, column]) for row in rows for column in columns]
        average = sum(values) / max(1, len(values) if exclusive else height * width)
        out[n, c, i, j] = average if pooling_type == "avg" else max(values, default=-math.inf)
    return out


@settings(max_examples=40)
@given(data=st.data(), flags=st.tuples(*[st.booleans()] * 4), dtype=st.sampled_from(FLOATS))
def test_pool2d_matches_loops(compute, close, noise, windows, device, data, flags, dtype):
    (image, kernel, window), (average, ceil_mode, exclusive, last) = data.draw(windows), flags
    window |= {
        "pooling_type": "avg" if average else "max",
        "ceil_mode": ceil_mode,
        "exclusive": exclusive,
    }
    x, axes = noise((2, 3, *image), dtype), (0, 2, 3, 1) if last else (0, 1, 2, 3)
    attrs = {"kernel_size": kernel, "data_format": "NHWC" if last else "NCHW"}
    out = compute("pool2d", device, x.transpose(axes), **attrs, **window)
    close(out, pooled(x, kernel, **window).transpose(axes), dtype)


@pytest.mark.parametrize(("kind", "reduce"), [("max", np.max), ("avg", np.mean)])
def test_global_and_adaptive_pooling(compute, close, noise, device, kind, reduce):
    x = noise((2, 3, 5, 4))
    out = compute("pool2d", device, x, pooling_type=kind, global_pooling=True, data_format="NHWC")
    close(out, reduce(x, (1, 2), keepdims=True), np.float32)
    bins = [
        [reduce(x[..., a:b, c : c + 2], (2, 3)) for c in (0, 2)]
        for a, b in ((0, 2), (1, 4), (3, 5))
    ]
    out = compute("pool2d", device, x, pooling_type=kind, adaptive=True, kernel_size=(3, 2))
    close(out, np.transpose(bins, (2, 3, 0, 1)), np.float32)


def test_padding_never_wins_an_integer_max(compute):
    out = compute("pool2d", "t4", np.int8([[[[-5]]]]), kernel_size=(2, 2), paddings=(1, 1))
    assert out.tolist() == [[[[-5, -5], [-5, -5]]]]
