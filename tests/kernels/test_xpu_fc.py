"""`xpu_fc` against float64 arithmetic."""

from math import erf

import numpy as np
import pytest

from xpusim.devices import InvalidArgument
from xpusim.kernels.ops.xpu_fc import FC_ACTIVATIONS

FORMULAS = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "gelu": lambda x: x * (1 + np.vectorize(erf)(x / 2**0.5)) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "exp": np.exp,
    "mish": lambda x: x * np.tanh(np.log(1 + np.exp(x))),
}


def names(launches):
    return [launch.name for launch in launches]


@pytest.mark.parametrize("activation", FC_ACTIVATIONS)
@pytest.mark.parametrize(
    ("device", "rows", "transposed"), [("kunlun-r200", (2, 3), False), ("kunlun-k200", (), True)]
)
def test_values_and_their_max(run, noise, activation, device, rows, transposed):
    x, weight, bias = 4 * noise((*rows, 12)), noise((12, 9)), noise((9,))
    attrs = {"activation": activation, "transpose_weight": transposed}
    result = run(
        "xpu_fc", device, x=x, weight=weight.T if transposed else weight, bias=bias, **attrs
    )
    out = result.outputs["out"]
    assert not result.report.findings
    expected = FORMULAS[activation](x.astype(np.float64) @ weight + bias)
    assert out.shape == expected.shape
    np.testing.assert_allclose(out, expected, 1e-3 * (activation == "exp"), 1e-3)
    assert result.outputs["out_max"].max() == np.abs(out).max()


def test_a_float_weight_is_prepared_outside_the_latency(run, noise):
    report = run("xpu_fc", "kunlun-r200", x=noise((2, 8)), weight=noise((8, 4))).report
    assert names(report.launches) == ["findmax", "fc_int16"]
    assert "prepare" in {launch.phase for launch in report.staging}


def test_given_levels_and_maxima_are_used_as_they_are(run):
    x, levels = np.float32([[1, -2]]), np.int16([[32767, 0], [-32767, 16384]])
    maxima = {"x_max": np.full(6, 2, np.float32), "weight_max": np.full(6, 4, np.float32)}
    result = run("xpu_fc", "kunlun-r200", x=x, weight=levels, **maxima)
    assert names(result.report.launches) == ["fc_int16"]
    np.testing.assert_allclose(result.outputs["out"], [[12, -4]], 1e-4)


def test_too_small_an_x_max_is_found(run, noise):
    operands = {"x": noise((2, 8)), "weight": noise((8, 4)), "x_max": np.full(6, 0.1, np.float32)}
    (finding,) = run("xpu_fc", "kunlun-r200", **operands).report.findings
    assert "saturation" in finding.kind


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": np.ones((2, 7), np.float32)}, "8 features"),
        ({"x": np.ones((), np.float32)}, "8 features"),
        ({"x": np.ones((0, 8), np.float32)}, "no empty tensor"),
        ({"weight": np.ones(8, np.float32)}, "in, out"),
        ({"weight": np.ones((8, 4), np.int16)}, "needs its weight_max"),
        ({"bias": np.ones(8, np.float32)}, "each output feature"),
        ({"x_max": np.ones(1, np.float32)}, "max buffer"),
        ({"activation": "elu"}, "not one of"),
    ],
)
def test_bad_arguments_are_named(run, noise, change, cause):
    with pytest.raises(InvalidArgument, match=cause):
        run("xpu_fc", "kunlun-r200", **{"x": noise((2, 8)), "weight": noise((8, 4))} | change)
