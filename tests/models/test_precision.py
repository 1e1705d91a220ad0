"""Models at another precision than their own, and the error that each layer adds."""

import numpy as np
import pytest
from graphs import A100, K200, NORMS, R200, T4, XEON, Net
from onnx import TensorProto
from onnx.numpy_helper import from_array

from xpusim.devices import InvalidArgument

LOWEST = float(np.finfo(np.float32).min)
halves = pytest.mark.parametrize("precision", ["float16", "bfloat16"])


@pytest.fixture
def n():
    return Net(opset=23)


def as_float(n, x):
    return n.Cast(x, to=TensorProto.FLOAT)


def error(n, y, device, **options):
    want = n.reference(y)[y].astype(np.float64)
    return np.abs(n.run(y, device, **options).outputs[y] - want).max() / np.abs(want).max()


@pytest.mark.parametrize(
    ("device", "precision", "least", "most"),
    [
        (K200, "float32", 0, 2e-6),
        (A100, "float32", 0, 2e-6),
        (T4, "native", 0, 2e-6),
        (K200, "native", 5e-6, 1e-4),
        (A100, "native", 5e-5, 1e-3),
        (A100, "float16", 1e-4, 2e-3),
        (XEON, "bfloat16", 2e-3, 2e-2),
    ],
)
def test_the_error_is_that_of_the_arithmetic(n, device, precision, least, most):
    y = n.conv(n.Relu(n.conv(n.input(1, 8, 6, 6))))
    assert least <= error(n, y, device, precision=precision) < most


def test_a_transposed_convolution_uses_tf32_too(n):
    y = n.ConvTranspose(n.input(1, 8, 4, 4), n.noise(8, 8, 2, 2))
    assert error(n, y, A100, precision="float32") < 2e-6 < 5e-5 < error(n, y, A100) < 1e-3


@halves
def test_only_inputs_and_outputs_are_cast_and_weights_are_half_the_size(n, precision):
    y = n.Softmax(as_float(n, n.dense(n.input(4, 64), 64)))
    assert n.launches(y, A100, precision=precision) == "cast linear softmax cast"
    assert n.estimate(y, A100, precision=precision).model.weight_bytes == 64 * 64 * 2


def test_a_float16_model_is_widened_before_its_weights_are_folded():
    n = Net(dtype=np.float16)
    x, weights, (gain, variance) = n.noise(4, 8, 1), n.noise(8, 8, 1), n.noise(2, 8, low=0.5)
    zeros = np.zeros(8)
    sums = n.Conv(n.input(values=x), weights)
    y = as_float(n, n.BatchNormalization(sums, gain, zeros, zeros, variance, epsilon=0.0))
    x, weights, gain, variance = (each.astype(np.float64) for each in (x, weights, gain, variance))
    want = x[..., 0] @ weights[..., 0].T * gain / np.sqrt(variance)
    np.testing.assert_allclose(
        n.run(y, XEON, precision="float32").outputs[y][..., 0], want, 0, 2e-6
    )


SEEN = np.int64([[1, 1, 1, 0], [1, 1, 0, 0]]).reshape(2, 1, 1, 4)
ADDITIVE = np.where(SEEN, 0, LOWEST).astype(np.float32)
MASKS = {
    "product": lambda n: n.Mul(n.Sub(1.0, as_float(n, n.input(values=SEEN))), LOWEST),
    "int32": lambda n: n.Mul(as_float(n, n.input(values=np.int32(1 - SEEN))), -1e9),
    "where": lambda n: n.Where(n.input(values=SEEN > 0), 0.0, LOWEST),
    "infinite": lambda n: n.Where(n.input(values=SEEN > 0), 0.0, -np.inf),
    "constant": lambda n: n.weight(ADDITIVE),
    "input": lambda n: n.input(values=ADDITIVE),
    "part of an input": lambda n: n.Slice(n.input(values=np.tile(ADDITIVE, 2)), [0], [4], [3]),
    "pad": lambda n: n.Pad(n.input(2, 1, 1, 3), [0] * 7 + [1], LOWEST),
    "full": lambda n: n.Trilu(
        n.ConstantOfShape([4, 4], value=from_array(ADDITIVE[1, 0, 0, 3:])), 1
    ),
    "sum of two": lambda n: n.Add(n.Where(n.input(values=SEEN > 0), 0.0, -1e9), ADDITIVE / 1e29),
}


@halves
@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_stays_harmless(n, precision, mask):
    """The scores are low enough to push the lowest float16 over the edge."""
    scores, mask = n.Sub(n.input(2, 2, 4, 4), 20.0), MASKS[mask](n)
    y = n.Softmax(n.Add(scores, mask))
    report = n.check(y, A100, precision=precision, no_pass=["constants"], layer_errors=True)
    assert max(layer.error or 0 for layer in report.model.layers) < 0.1
    n.check(y, R200, precision=precision)


@halves
@pytest.mark.parametrize("mask", ["input", "part of an input", "product", "constant"])
def test_a_mask_stays_harmless_in_flash_attention(n, precision, mask):
    q, k, v = (n.input(2, 2, 4, 8) for _ in range(3))
    y = n.Attention(q, k, v, n.Expand(MASKS[mask](n), [2, 1, 4, 4]))
    assert "flash_attention" in n.launches(y, A100, precision=precision)


@pytest.mark.parametrize(
    "floor",
    [lambda n, x: n.Clip(x, 1e-9), lambda n, x: n.Max(x, 1e-9), lambda n, x: n.Add(x, 1e-12)],
)
def test_a_tiny_floor_still_prevents_a_division_by_zero(n, floor):
    x = n.input(values=np.float32([0, 2]))
    n.check(n.Div(x, floor(n, x)), A100, precision="float16")


def test_a_fused_norm_does_not_overflow_where_its_squares_would(n):
    y = NORMS["rms_norm dynamo"](n, n.input(values=1000 * n.noise(2, 8)), *n.noise(2, 8), 1e-6)
    n.check(y, A100, precision="float16")
    (finding,) = n.run(y, A100, precision="float16", no_pass=["patterns"]).report.findings
    assert finding.kind == "non-finite"
    assert "Pow0" in finding.location


@halves
@pytest.mark.parametrize("skipped", [[], ["constants"]])
def test_angles_and_indices_are_found_in_float32(n, precision, skipped):
    given = as_float(n, n.input(values=np.arange(4001, 4005).reshape(1, 1, 4)))
    rates = n.Reciprocal(n.Pow(100.0, np.linspace(0, 1, 3).reshape(1, 3, 1)))
    turned = n.Mul(n.input(1, 3, 4), n.Sin(n.MatMul(rates, given)))
    table = n.Mul(n.input(4), n.Cos(n.Range(4001.0, 4005.0, 1.0)))
    indices = n.Cast(n.Floor(n.Mul(given, 0.5)), to=TensorProto.INT64)
    options = {"precision": precision, "no_pass": skipped}
    n.check([turned, table], A100, **options)
    assert n.run(indices, A100, **options).outputs[indices].tolist() == [[[2000, 2001, 2001, 2002]]]


@halves
@pytest.mark.parametrize("with_bias", [False, True])
def test_integer_sums_are_scaled_before_they_are_narrowed(n, precision, with_bias):
    levels, scale, zero = n.DynamicQuantizeLinear(n.input(values=n.noise(2, 64, low=0)), outputs=3)
    sums = n.MatMulInteger(levels, n.rng.integers(100, 127, (64, 4), np.uint8), zero)
    sums = n.Add(sums, np.int32([1, 2, 3, 4])) if with_bias else sums
    y = n.Add(n.Mul(as_float(n, sums), n.Mul(scale, 1e-4)), n.noise(4))
    assert n.reference(sums)[sums].min() > 65504
    apart = n.launches(y, A100, precision=precision, no_pass=["quantised"])
    assert apart.split().count("cast") == 4
    assert n.launches(y, A100, precision=precision).endswith("quantize_linear matmul_int8")


@halves
def test_quantisers_take_and_give_halves(n, precision):
    levels = 1 / 128, np.int8(0)
    y = n.Abs(n.DequantizeLinear(n.QuantizeLinear(n.Abs(n.input(4, 8)), *levels), *levels))
    expected = "cast abs quantize_linear dequantize_linear abs cast"
    assert n.launches(y, A100, precision=precision, no_pass=["quantised"]) == expected


def test_an_operator_without_halves_is_cast_around(n):
    y = n.Abs(n.LRN(n.Abs(n.input(1, 4, 2, 2)), size=3))
    assert n.launches(y, XEON, precision="float16").split().count("cast") == 4


def three_convolutions(n, outlier):
    """The second has a huge weight, on a channel that is always zero."""
    weights = n.noise(8, 8, 3, 3) / 6
    weights[0, 0, 0, 0] = outlier
    dead = n.Relu(n.Add(n.conv(n.input(1, 8, 6, 4)), np.float32([-99, *[0] * 7]).reshape(8, 1, 1)))
    return n.conv(n.Relu(n.Conv(dead, weights, pads=[1] * 4, name="planted")))


def test_layer_errors_point_at_an_outlier_weight(n):
    result = n.run(three_convolutions(n, 3000), R200, layer_errors=True)
    first, planted, last = result.report.model.layers
    assert planted.name == "planted"
    assert first.error < 1e-4
    assert planted.added_error > 0.05
    assert last.error > 0.05
    assert last.added_error < planted.added_error / 2


@pytest.mark.parametrize("device", [R200, A100])
def test_layer_errors_vanish_at_float32(n, device):
    y = three_convolutions(n, 3000)
    layers = n.check(y, device, precision="float32", layer_errors=True).model.layers
    assert len(layers) == 3
    assert all(layer.error < 2e-6 for layer in layers)


def test_layer_errors_compare_nhwc_tensors_in_the_models_order(n):
    y = three_convolutions(n, 0)
    report = n.check(y, A100, precision="float16", layer_errors=True)
    assert "transfer_layout" in report.model.layers[0].operators
    assert all(1e-5 < layer.error < 2e-3 for layer in report.model.layers)
    assert report.model.layers[-1].error >= error(n, y, A100, precision="float16") - 1e-6


def test_layer_errors_show_an_overflow(n):
    y = n.Mul(n.Exp(n.input(values=np.float32([1, 20]))), 1e-9)
    first, _ = n.run(y, A100, precision="float16", layer_errors=True).report.model.layers
    assert first.added_error == pytest.approx(1)


def test_an_estimate_has_no_layer_errors(n):
    with pytest.raises(InvalidArgument, match="only with `run`"):
        n.estimate(n.Relu(n.input(2)), XEON, layer_errors=True)
