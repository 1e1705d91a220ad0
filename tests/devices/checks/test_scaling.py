"""What one int16 scale for a whole tensor loses is reported, and ordinary data is not."""

import numpy as np
import onnx.parser
import pytest

from xpusim import devices, kernels, runner
from xpusim.devices import enforce_success, xdnn
from xpusim.kernels import tiles as tl


def operator(name):
    def product(ctx, x, w):
        out = kernels.call(ctx, name, ctx.to_device(x), ctx.to_device(w))
        return (out[0] if name == "xpu_fc" else out).numpy()

    return product


def pointwise(name):
    def product(ctx, x, w):
        out = kernels.call(ctx, name, *(ctx.to_device(a[..., None, None]) for a in (x, w.T)))
        return (out[0] if name == "xpu_conv2d" else out).numpy()[..., 0, 0]

    return product


def transposed_fc(ctx, x, w):
    y = ctx.empty((len(x), w.shape[1]))
    enforce_success(xdnn.fc(ctx, ctx.to_device(x.T), ctx.to_device(w), y, *y.shape, len(w), True))
    return y.numpy()


PRODUCTS = {name: operator(name) for name in ("matmul", "linear", "xpu_fc")}
PRODUCTS |= {name: pointwise(name) for name in ("conv2d", "xpu_conv2d")} | {"fc": transposed_fc}
every_product = pytest.mark.parametrize("product", PRODUCTS)
every_oddity = pytest.mark.parametrize(
    ("value", "cause"),
    [(np.nan, "a NaN"), (np.inf, "an infinity"), (-np.inf, "an infinity"), (-1e6, "one scale")],
)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def run(product, x, w, precision="native"):
    ctx = devices.create("kunlun-k200", checks="collect", precision=precision)
    return PRODUCTS.get(product, product)(ctx, x, w), ctx.checks.findings


def assert_warned(findings, cause=""):
    assert [(each.kind, each.severity) for each in findings] == [("quantization-loss", "warning")]
    assert cause in findings[0].message
    assert "--precision float32" in findings[0].message


@every_product
@every_oddity
@pytest.mark.parametrize("operand", [0, 1], ids=["input", "weight"])
@pytest.mark.parametrize("size", [2, 48])
def test_an_odd_value_warns_and_float32_is_the_fix(product, value, cause, operand, size):
    x, w = operands = normal(2, size, size)
    operands[operand, 0, 1] = value
    assert_warned(run(product, x, w)[1], cause)
    got, findings = run(product, x, w, "float32")
    expected = (x[:, :, None].astype(float) * w).sum(1)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)
    assert findings == []


@every_product
def test_one_quiet_row_among_loud_ones_warns(product):
    x = normal(8, 16)
    x[5] *= 1e-6
    assert_warned(run(product, x, normal(16, 4))[1], "1 of its 8")


@every_product
@pytest.mark.parametrize("operand", [0, 1], ids=["input", "weight"])
def test_a_huge_feature_that_the_other_operand_ignores_warns(product, operand):
    x, w = normal(16, 8), normal(8, 16)
    x[:, 0], w[0] = (1e6, 0)[operand], (0, 1e6)[operand]
    assert_warned(run(product, x, w)[1], "results are off")


def loud(values, part, gain=1e6):
    values[part] *= gain
    return values


WIPED = {
    "a short row": (np.float32([[1e6, 1e6], [1e6, 2e6], [2, 3]]), np.ones((2, 2), "f4")),
    "a sparse row": (np.float32([[1e6, 1e6], [0, 3]]), np.ones((2, 2), "f4")),
    "short rows": (loud(normal(8, 3), np.s_[:5]), normal(3, 16)),
    "rows of a few steps": (loud(normal(8, 64), np.s_[:5], 1e4), normal(64, 16)),
    "columns": (normal(8, 64), loud(normal(64, 16), np.s_[:, :10])),
    "an eighth of the columns": (normal(1, 64), loud(normal(64, 16), np.s_[:, :14])),
    "features": (loud(normal(8, 64), np.s_[:, :40]), loud(normal(64, 16), np.s_[:40], 0)),
    "one feature": (loud(normal(32, 64), np.s_[:, :63]), loud(normal(64, 16), np.s_[:63], 0)),
    "weights' rows": (loud(normal(8, 64), np.s_[:, :56], 0), loud(normal(64, 16), np.s_[:56])),
}


@every_product
@pytest.mark.parametrize("what", WIPED)
def test_a_minority_of_quiet_values_that_results_depend_on_warns(product, what):
    assert_warned(run(product, *WIPED[what])[1], "results are off")


@every_product
def test_a_few_dead_channels_are_not_warned_of(product):
    assert run(product, normal(8, 32), loud(normal(32, 64), np.s_[:, :4], 1e-6))[1] == []


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@every_product
def test_ordinary_data_is_not_warned_of(product):
    x, w = normal(64, 128), normal(128, 32)
    padded = np.where(np.arange(64)[:, None] < 8, x, 0)
    inputs = [x, 0 * x, x.clip(2), padded, 1e-18 * x, 1e15 * x, np.exp(x), softmax(8 * x)]
    pairs = [(each, w) for each in inputs] + [(x, w * (w > 1)), (x[:, :1], w[:1])]
    for a, b in [*pairs, (1e-18 * x, 1e-18 * w)]:
        got, findings = run(product, a, b)
        assert findings == []
        expected = a.astype(float) @ b
        assert np.abs(got - expected).max() <= 0.01 * np.abs(expected).max()


@every_oddity
@pytest.mark.parametrize("operand", range(3), ids=list("qkv"))
def test_attention_warns_too(value, cause, operand):
    def attention(ctx, operands, _):
        return kernels.call(ctx, "flash_attention", *map(ctx.to_device, operands)).numpy()

    operands = normal(3, 1, 2, 16, 8)
    assert run(attention, operands, None)[1] == []
    operands[operand, 0, 0, 0, 0] = value
    assert_warned(run(attention, operands, None)[1], cause)


def test_a_max_that_is_far_too_large_warns():
    def stale_max(ctx, x, w):
        x_max = ctx.to_device(np.full(4, 1e7, "f4"))
        return kernels.call(ctx, "xpu_fc", ctx.to_device(x), ctx.to_device(w), x_max=x_max)

    assert_warned(run(stale_max, normal(4, 2), normal(2, 4))[1])


@every_oddity
def test_dynamic_quantisation_to_eight_bits_warns(value, cause):
    ctx, x = devices.create("t4", checks="collect"), normal(8, 8)
    kernels.call(ctx, "dynamic_quantize_linear", ctx.to_device(x))
    assert ctx.checks.findings == []
    x[0, 0] = value
    kernels.call(ctx, "dynamic_quantize_linear", ctx.to_device(x))
    assert [(f.kind, cause in f.message) for f in ctx.checks.findings] == [
        ("quantization-loss", True)
    ]


@every_oddity
@pytest.mark.parametrize("operand", [0, 1], ids=["input", "weight"])
@pytest.mark.parametrize(("op", "shape"), [("MatMul", [8, 8]), ("Conv", [8, 8, 1, 1])])
def test_a_model_warns_on_every_run(op, shape, operand, value, cause):
    x, w = operands = normal(2, *shape)
    operands[operand].flat[0] = value
    graph = f"g (float{shape} x) => (float{shape} y) {{ y = {op}(x, w) }}"
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}')
    proto.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    model = runner.Model(proto, "kunlun-r200")
    for _ in range(2):
        assert_warned(model.run({"x": x}).report.findings, cause)


@tl.kernel
def one_dot(a, b, c):
    i, j = tl.arange(8)[:, None], tl.arange(8)[None, :]
    c[i, j] = tl.dot(a[i, j], b[i, j])


@every_oddity
def test_a_tile_kernels_dot_warns(value, cause):
    def dot(ctx, x, w):
        one_dot[1](ctx, ctx.to_device(x), ctx.to_device(w), ctx.empty((8, 8)))

    x, w = normal(2, 8, 8)
    assert run(dot, x, w)[1] == []
    x[0, 0] = value
    assert_warned(run(dot, x, w)[1][:1], cause)
