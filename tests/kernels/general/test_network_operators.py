"""What ONNX models do not reach: channels-last norms, long attention, and what launches cost."""

import tracemalloc

import numpy as np
import pytest

from xpusim import devices, kernels, reports


def plain_attention(q, k, v, seen):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1).astype(float) for x in (k, v))
    weights = np.exp(q @ k.mT / np.sqrt(q.shape[3])) * seen
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


@pytest.mark.parametrize(("device", "tolerance"), [("xeon-8380", 1e-5), ("kunlun-k200", 2e-3)])
@pytest.mark.parametrize(("left", "right"), [(-1, -1), (-1, 0), (70, 5)])
def test_attention_over_many_blocks(device, tolerance, left, right):
    ctx = devices.create(device)
    q, k, v = (ctx.random((2, *shape)) for shape in ((4, 500, 8), (2, 600, 8), (2, 600, 4)))
    lengths, mask = np.array([600, 130]), np.random.default_rng(0).random((500, 590)) > 0.2
    operands = q, k, v, ctx.to_device(mask), ctx.to_device(lengths)
    out = kernels.call(ctx, "flash_attention", *operands, left_window=left, right_window=right)

    valid, key = lengths.reshape(2, 1, 1, 1), np.arange(600)
    ahead = key - (np.arange(500)[:, None] + valid - 500)
    seen = np.pad(mask, ((0, 0), (0, 10))) & (key < valid)
    seen &= ((left < 0) | (ahead >= -left)) & ((right < 0) | (ahead <= right))
    expected = plain_attention(q.numpy(), k.numpy(), v.numpy(), seen)
    np.testing.assert_allclose(out.numpy(), expected, atol=tolerance)


def test_attention_never_holds_all_its_scores_on_the_host():
    ctx = devices.create("xeon-8380")
    x = ctx.random((1, 1, 4096, 4))
    tracemalloc.start()
    kernels.call(ctx, "flash_attention", x, x, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096 * 4096 * 4 / 8


def launch(device, op, *operands, **attrs):
    """The one launch of an estimate, for operands given as (shape, dtype)."""
    ctx = devices.create(device, values=False)
    kernels.call(ctx, op, *(ctx.random(*operand) for operand in operands), **attrs)
    (only,) = reports.summarize(ctx).launches
    return only


def test_attention_costs_both_products_and_moves_no_scores():
    operands, nbytes = [((2, 4, 2048, 64), "float16")] * 3, 2 * 4 * 2048 * 64 * 2
    full = launch("a100-sxm4-80g", "flash_attention", *operands)
    assert full.operations == {"tensor_cores": 2 * 2 * (2 * 4 * 2048 * 2048 * 64)}
    assert full.traffic["gm"].read_bytes <= 3 * nbytes
    assert full.traffic["gm"].written_bytes == nbytes
    causal = launch("a100-sxm4-80g", "flash_attention", *operands, causal=True)
    # The scores on and below the diagonal count; the rest of their tiles is padding.
    assert causal.operations["tensor_cores"] == full.operations["tensor_cores"] * 2049 / 4096


def test_a_windowed_query_reads_only_its_keys():
    q, kv = ((1, 8, 1, 64), "float32"), ((1, 2, 4096, 64), "float32")
    step = launch("kunlun-r200", "flash_attention", q, kv, kv, offset=4095, left_window=255)
    assert step.traffic["gm"].read_bytes == pytest.approx((8 + 2 * 2 * 256) * 64 * 4, rel=0.01)


@pytest.mark.parametrize(
    ("device", "engine"), [("kunlun-r200", "sdnn"), ("a100-sxm4-80g", "tensor_cores")]
)
def test_products_of_bytes_use_the_matrix_engine(device, engine):
    x, y = ((256, 512), "uint8"), ((128, 512), "int8")
    product = launch(device, "integer_matmul", x, y, transpose_y=True)
    assert product.operations == {engine: 2 * 256 * 128 * 512}
    conv = launch(device, "integer_conv2d", ((8, 256, 34, 34), "uint8"), ((256, 256, 3, 3), "int8"))
    assert conv.operations == {engine: 2 * 8 * 32 * 32 * 256 * 256 * 9}


def test_a_transposed_convolution_multiplies_no_inserted_zeros():
    x, weights = ((1, 64, 20, 20), "float32"), ((64, 32, 3, 3), "float32")
    conv = launch("kunlun-r200", "conv2d_transpose", x, weights, strides=(2, 2))
    assert conv.operations == {"sdnn": 2 * 20 * 20 * 64 * 32 * 9}


def test_shrinking_reads_only_the_rows_it_takes():
    shrink = launch("kunlun-r200", "resize", ((1, 3, 256, 256), "float32"), sizes=(1, 3, 64, 64))
    assert shrink.traffic["gm"].read_bytes == 3 * 64 * 256 * 4


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(3, 6), (2, 5, 6), (2, 4, 5, 6)])
def test_norms_take_channels_last(compute, close, device, shape, dtype):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape).astype(dtype)
    mean, variance, scale, bias = rng.uniform(0.5, 1.5, (4, 6))
    attrs = {"epsilon": 0.1, "data_format": "NHWC"}
    out = compute("batch_norm", device, x, mean, variance, scale, bias, **attrs)
    close(out, (x - mean) / np.sqrt(variance + 0.1) * scale + bias, dtype)

    groups = x.astype(float).reshape(len(x), -1, 2, 3)
    centred = groups - groups.mean((1, 3), keepdims=True)
    unit = centred / np.sqrt(groups.var((1, 3), keepdims=True) + 0.1)
    out = compute("group_norm", device, x, scale, bias, groups=2, **attrs)
    close(out, unit.reshape(shape) * scale + bias, dtype)
