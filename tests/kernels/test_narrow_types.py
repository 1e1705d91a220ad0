"""Types of 8 bits and fewer: their storage, and the operators that take them."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from xpusim import devices, kernels, reports
from xpusim.devices import InvalidArgument
from xpusim.memory import as_dtype
from xpusim.numerics.narrow import pack

DEVICES = ["kunlun-r200", "h100-sxm", "xeon-8380"]
BITS = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2, "float4_e2m1fn": 4, "float8_e4m3fn": 8}


def levels(name, *shape):
    codes = np.random.default_rng(shape).integers(0, min(2 ** BITS[name], 120), shape, np.uint8)
    return codes.view(getattr(ml_dtypes, name))


@pytest.mark.parametrize("name", BITS)
@pytest.mark.parametrize("shape", [(), (5,), (3, 7), (0, 2)])
def test_a_tensor_takes_its_packed_size_and_keeps_its_values(name, shape):
    values = levels(name, *shape)
    with devices.create("kunlun-r200") as ctx:
        tensor = ctx.to_device(values)
        assert tensor.buffer.allocation.nbytes == tensor.nbytes == -(-values.size * BITS[name] // 8)
        np.testing.assert_array_equal(tensor.numpy(), values, strict=True)


@pytest.mark.parametrize("name", ["int4", "uint4", "float4_e2m1fn"])
def test_packing_is_onnxs(name):
    values = levels(name, 3, 5)
    assert pack(values, 4).tobytes() == onnx.numpy_helper.from_array(values).raw_data


@pytest.mark.parametrize(("spelt", "name"), [("FP8", "float8_e4m3fn"), ("fp4", "float4_e2m1fn")])
def test_short_names(spelt, name):
    assert as_dtype(spelt).name == name


def test_a_packed_tensor_has_no_views():
    with devices.create("a100-sxm4-80g") as ctx, pytest.raises(InvalidArgument, match="packed"):
        ctx.empty((4, 4), "int4").permute((1, 0))


def test_rows_of_a_packed_table_are_gathered():
    table = levels("int4", 9, 6)
    with devices.create("a100-sxm4-80g") as ctx:
        rows = kernels.call(ctx, "gather", ctx.to_device(table), ctx.to_device(np.int64([7, 0])))
        np.testing.assert_array_equal(rows.numpy(), table[[7, 0]], strict=True)


@pytest.mark.parametrize(
    ("dtype", "per", "wanted", "scales"),
    [
        ("int8", "row", [[127, -64, 0, 32], [0, 0, 0, 0]], [4 / 127, 1]),
        ("int4", "block", [[7, -4, 0, 7], [0, 0, 0, 0]], [[4 / 7, 1 / 7], [1, 1]]),
        ("fp8", "tensor", [[448, -224, 0, 112], [0, 0, 0, 0]], 4 / 448),
        ("fp4", "row", [[6, -3, 0, 1.5], [0, 0, 0, 0]], [4 / 6, 1]),
    ],
)
def test_symmetric_quantisation_by_hand(dtype, per, wanted, scales):
    with devices.create("h100-sxm") as ctx:
        x = ctx.to_device(np.float32([[4, -2.01, 0, 1], [0, 0, 0, 0]]))
        out, scale = kernels.call(ctx, "quantise_symmetric", x, dtype=dtype, per=per, block_size=2)
        assert out.numpy().astype(float).tolist() == wanted
        np.testing.assert_allclose(scale.numpy(), scales, 1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["int4", "float4_e2m1fn", "float8_e4m3fn"])
@pytest.mark.parametrize("narrow_x", [False, True])
def test_a_quantised_layer_is_a_loop_over_levels(device, name, narrow_x):
    generator = np.random.default_rng(0)
    w, x = levels(name, 5, 12), levels(name, 3, 12)
    w_scale, x_scale, bias = (generator.random(each, np.float32) for each in ((5, 3), 3, 5))
    wanted = np.tile(bias.astype(float), (3, 1))
    for row, column, k in np.ndindex(3, 5, 12):
        term = float(x[row, k]) * x_scale[row] * float(w[column, k]) * w_scale[column, k // 4]
        wanted[row, column] += term
    if not narrow_x:
        x, x_scale = x.astype(np.float32) * x_scale[:, None], None
    with devices.create(device) as ctx:
        given = [None if e is None else ctx.to_device(e) for e in (x, w, w_scale, x_scale, bias)]
        out = kernels.call(ctx, "quantised_linear", *given, block_size=4, dtype="float32")
        np.testing.assert_allclose(out.numpy(), wanted, atol=1e-5 * np.abs(wanted).max())
        assert len(reports.summarize(ctx).launches) == 1


def large_layer(device, dtype):
    with devices.create(device, values=False) as ctx:
        x, scale = ctx.random((8192, 8192), dtype), ctx.random(8192)
        kernels.call(ctx, "quantised_linear", x, ctx.random(x.shape, dtype), scale, scale)
        return reports.summarize(ctx)


@pytest.mark.parametrize(
    ("device", "dtype", "peak_tops"),
    [("h100-sxm", "fp8", 1979), ("b200-sxm", "fp4", 9000), ("a100-sxm4-80g", "int8", 624)],
)
def test_a_narrow_product_beats_the_next_types_peak_and_not_its_own(device, dtype, peak_tops):
    report = large_layer(device, dtype)
    assert peak_tops / 2 < 2 * 8192**3 / report.latency_us / 1e6 < peak_tops
    assert not any("cannot multiply" in note for note in report.notes)


@pytest.mark.parametrize(
    ("device", "dtype", "instead", "peak_tops"),
    [("a100-sxm4-80g", "fp8", "float16", 312), ("h100-sxm", "fp4", "float8_e4m3fn", 1979)],
)
def test_a_device_without_the_type_says_what_it_does(device, dtype, instead, peak_tops):
    report = large_layer(device, dtype)
    assert 2 * 8192**3 / report.latency_us / 1e6 < peak_tops
    assert any(f"widened to {instead}" in note for note in report.notes)
