"""Quantised models as they are shipped, and float models at a quantised precision."""

import ml_dtypes
import numpy as np
import pytest
from graphs import A100, K200, R200, XEON, Net
from hypothesis import given, settings
from hypothesis import strategies as st

from xpusim import runner
from xpusim.devices import InvalidArgument

DEVICES = [R200, A100, XEON]


def qdq(net, x, scale=0.02, zero=np.int8(0)):  # noqa: B008
    scale, zero = net.weight(np.float32(scale)), net.weight(zero)
    return net.DequantizeLinear(net.QuantizeLinear(x, scale, zero), scale, zero)


def stored(net, *shape, axis=None, dtype=np.int8, block=0):
    """A weight behind DequantizeLinear."""
    levels = net.rng.integers(-7, 8, shape).astype(dtype)
    scales = () if axis is None else (shape[axis],)
    if block:
        scales = (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])
    attrs = {"axis": axis or 0} | ({"block_size": block} if block else {})
    return net.DequantizeLinear(levels, net.noise(*scales, low=0.01, high=0.03), **attrs)


def check(net, out, device, tolerance=None, **options):
    return net.check(out, device, tolerance, precision="float32", **options)


def names(report):
    return [each.name for each in report.launches]


def weight_bytes(report):
    return report.model.weight_bytes


@pytest.mark.parametrize("device", [*DEVICES, K200])
def test_a_qdq_layer_is_one_integer_launch(device):
    net = Net(opset=21)
    y = net.MatMul(qdq(net, net.input(6, 64)), stored(net, 64, 32, axis=1))
    y = net.Relu(qdq(net, net.Add(qdq(net, y), stored(net, 32))))
    report = check(net, qdq(net, net.MatMul(qdq(net, y), stored(net, 32, 16))), device, 0.02)
    assert names(report) == ["quantize_linear", "linear_int8", "linear_int8"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_qdq_residual_block_stores_only_levels(device):
    net = Net(opset=21)
    x = qdq(net, net.input(2, 16, 6, 6), zero=np.uint8(128))
    y = qdq(net, net.Relu(net.Conv(x, stored(net, 16, 16, 3, 3, axis=0), pads=[1] * 4)))
    y = qdq(net, net.Conv(y, stored(net, 16, 16, 1, 1), net.noise(16)))
    y = qdq(net, net.Relu(net.Add(x, y)))
    y = qdq(net, net.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]))
    report = check(
        net, net.QuantizeLinear(net.Flatten(y), np.float32(0.02), np.int8(0)), device, 0.02
    )
    assert names(report) == ["quantize_linear", "conv2d_int8", "conv2d_int8", "max_pool2d"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_norm_that_is_spelt_out_in_levels_is_one_launch(device):
    net = Net(opset=21)
    x = qdq(net, net.MatMul(qdq(net, net.input(6, 64)), stored(net, 64, 32)))
    centred = qdq(net, net.Sub(x, qdq(net, net.ReduceMean(x, [-1]))))
    spread = net.Sqrt(net.Add(qdq(net, net.ReduceMean(net.Pow(centred, 2.0), [-1])), 0.5))
    report = check(net, qdq(net, net.Div(centred, spread)), device, 0.02)
    assert names(report) == ["quantize_linear", "linear_int8", "reduce_mean"]


def test_a_product_reads_transposed_levels_in_place():
    net = Net(opset=21)
    q, k = (
        qdq(net, net.Transpose(qdq(net, net.input(2, 16, 4, 32)), perm=perm))
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1])
    )
    assert names(check(net, net.MatMul(q, k), A100)) == ["quantize_linear"] * 2 + ["matmul_int8"]


def test_a_scale_that_changes_along_the_sums_keeps_the_product_in_floats():
    def engine(axis):
        net = Net(opset=21)
        y = net.MatMul(qdq(net, net.input(512, 512)), stored(net, 512, 512, axis=axis))
        return set(check(net, y, A100).operations)

    assert "tensor_cores" in engine(1)
    assert "tensor_cores" not in engine(0)


FORMS = {
    "per tensor": (lambda n: stored(n, 256, 128), 8),
    "per channel": (lambda n: stored(n, 256, 128, axis=1), 8),
    "transposed": (lambda n: n.Transpose(stored(n, 128, 256, axis=0)), 8),
    "reshaped": (lambda n: n.Reshape(stored(n, 256, 2, 64), [256, 128]), 8),
    "int4 blocks": (lambda n: stored(n, 256, 128, axis=0, dtype=ml_dtypes.int4, block=128), 4),
    "int4 transposed": (
        lambda n: n.Transpose(stored(n, 128, 256, axis=1, dtype=ml_dtypes.int4, block=128)),
        4,
    ),
    "fp8": (lambda n: stored(n, 256, 128, dtype=ml_dtypes.float8_e4m3fn), 8),
    "cast and scaled": (
        lambda n: n.Mul(n.Cast(np.ones((256, 128), np.int8), to=1), n.noise(1, 128)),
        8,
    ),
    "quantised in the graph": (lambda n: qdq(n, n.weight(n.noise(256, 128))), 8),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("device", DEVICES)
def test_weights_stay_narrow(form, device):
    net, (make, bits) = Net(opset=21), FORMS[form]
    y = net.Relu(net.Add(net.MatMul(net.input(3, 256), make(net)), net.noise(128)))
    for report in (check(net, y, device), net.estimate(y, device, precision="float16")):
        assert 0 <= weight_bytes(report) - 256 * 128 * bits // 8 < 4096
    assert len(check(net, y, device).launches) == 1


@pytest.mark.parametrize(
    "table",
    [{}, {"axis": 0}, {"axis": 1}, {"axis": 1, "block": 16, "dtype": ml_dtypes.int4}],
    ids=str,
)
@pytest.mark.parametrize("device", DEVICES)
def test_a_quantised_table_is_looked_up_before_it_is_widened(table, device):
    net = Net(opset=21)
    index = net.input(values=np.int64([[5, 0, 999], [1, 5, 7]]))
    report = check(net, net.Gather(stored(net, 1000, 64, **table), index), device)
    assert report.memory["gm"].peak_bytes < 1000 * 64 * 1.2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("form", [{}, {"axis": 2}, {"axis": 1, "block": 32}, None], ids=str)
def test_narrow_experts_are_read_where_they_lie(device, form):
    net = Net(opset=21)
    experts = net.noise(8, 64, 64) if form is None else stored(net, 8, 64, 64, **form)
    y = net.MatMul(net.input(2, 1, 64), net.Gather(experts, net.input(values=np.int64([6, 1]))))
    report = net.check(y, device, precision="w8a16", tolerance=0.02)
    assert weight_bytes(report) < 8 * 64 * 64 * 1.2
    assert report.memory["gm"].read_bytes < 8 * 64 * 64 * 0.5


def test_the_pass_can_be_turned_off():
    net = Net(opset=21)
    y = net.MatMul(qdq(net, net.input(6, 64)), stored(net, 64, 32))
    report = check(net, y, A100, no_pass=["quantised"])
    assert names(report) == ["quantize_linear", "dequantize_linear", "linear"]


STEPS = {
    "qdq": lambda n, x, _: qdq(n, x, 0.25),
    "unsigned": lambda n, x, _: qdq(n, x, 0.125, np.uint8(100)),
    "product": lambda n, x, _: n.MatMul(x, stored(n, 8, 8, axis=1)),
    "square": lambda n, x, other: n.MatMul(x, n.Transpose(other, perm=[0, 2, 1])),
    "add": lambda n, x, other: n.Add(x, other),
    "relu": lambda n, x, _: n.Relu(x),
    "softmax": lambda n, x, _: n.Softmax(x),
    "transpose": lambda n, x, _: n.Transpose(x, perm=[0, 2, 1]),
    "regroup": lambda n, x, _: n.Reshape(
        n.Transpose(n.Reshape(x, [2, 8, 2, 4]), perm=[0, 2, 1, 3]), [2, 8, 8]
    ),
    "centre": lambda n, x, _: n.Sub(x, n.ReduceMean(x, [1])),
    "centre rows": lambda n, x, other: n.Sub(x, n.ReduceMean(other, [-1])),
    "join": lambda n, x, other: n.Slice(n.Concat(x, other, axis=1), [4], [12], [1]),
}


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from([*STEPS, "qdq", "qdq"]), st.integers(0, 9)), max_size=10),
    st.sampled_from(DEVICES),
)
def test_fusion_changes_no_value(steps, device):
    net = Net(opset=21)
    made = [qdq(net, net.input(2, 8, 8), 0.25)]
    for name, other in steps:
        made.append(STEPS[name](net, made[-1], made[other % len(made)]))
    outputs = list(dict.fromkeys([made[-1], made[len(made) // 2]]))
    fused, plain = (
        net.run(outputs, device, precision="float32", no_pass=off) for off in ([], ["all"])
    )
    assert not fused.report.findings
    for name in outputs:
        np.testing.assert_allclose(fused.outputs[name], plain.outputs[name], 1e-5, 1e-5)


def rounded(x, top, dtype, axis):
    """Symmetric quantisation and its undoing, with a scale over `axis`."""
    scale = np.abs(x).max(axis, keepdims=True) / np.float32(top)
    levels = np.rint(x / scale) if dtype is None else (x / scale).astype(dtype).astype(np.float32)
    return levels * scale


@pytest.mark.parametrize("precision", ["int8", "fp8", "w8a16", "w4a16"])
def test_a_quantised_precision_rounds_as_it_says(precision):
    net = Net()
    w, fp8 = net.noise(256, 24), ml_dtypes.float8_e4m3fn
    y = net.MatMul(net.input(5, 256), w)
    x = net.inputs["x0"]
    wanted = {
        "int8": rounded(x, 127, None, None) @ rounded(w, 127, None, 0),
        "fp8": rounded(x, 448, fp8, None) @ rounded(w, 448, fp8, 0),
        "w8a16": x @ rounded(w, 127, None, 0),
        "w4a16": x @ rounded(w.reshape(2, 128, 24), 7, None, 1).reshape(256, 24),
    }[precision]
    result = net.run(y, XEON, precision=precision, layer_errors=True)
    np.testing.assert_allclose(result.outputs[y], wanted, atol=1e-4)
    (layer,) = result.report.model.layers
    error = np.abs(wanted - x @ w).max() / np.abs(x @ w).max()
    assert layer.error == pytest.approx(error, rel=0.01)


def perceptron(rows):
    net = Net()
    x = net.input(rows, 2048)
    for _ in range(4):
        x = net.Relu(net.MatMul(x, np.zeros((2048, 2048), np.float32)))
    return net, x


def test_quantising_buys_memory_and_time():
    net, y = perceptron(2048)
    half, w8, w4, whole = (
        net.estimate(y, A100, precision=each) for each in ("float16", "w8a16", "w4a16", "int8")
    )
    for report, bits in ((half, 16), (w8, 8), (w4, 4 + 16 / 128), (whole, 8)):
        assert weight_bytes(report) == pytest.approx(4 * 2048**2 * bits / 8, rel=0.01)
    assert whole.latency_us < 0.75 * half.latency_us < w8.latency_us


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "most"), [("int8", 0.05), ("fp8", 0.15), ("w4a16", 0.2)])
def test_every_layer_of_a_quantised_network_has_its_error(device, precision, most):
    net = Net()
    x = net.Relu(net.conv(net.input(2, 8, 6, 6)))
    x = net.Relu(net.Add(net.conv(net.Relu(net.conv(x))), x))
    y = net.dense(net.Flatten(x))
    report = net.run(y, device, precision=precision, layer_errors=True).report
    assert not report.findings
    errors = [
        each.error for each in report.model.layers if each.name.startswith(("Conv", "MatMul"))
    ]
    assert len(errors) == 4
    assert all(1e-4 < each < most for each in errors)


def test_a_quantised_precision_needs_a_model():
    with pytest.raises(InvalidArgument, match="quantised_linear"):
        runner.estimate("relu", A100, inputs={"x": np.ones(4, np.float32)}, precision="int8")


@pytest.mark.parametrize(
    ("name", "mib", "most_us"), [("w8_1", 56, 50), ("w8_4096", 56, 2300), ("qdq_4096", 56, 1150)]
)
def test_known_layers(shared, name, mib, most_us):
    report = runner.estimate(shared / "known-faults" / "models" / f"{name}.onnx", A100)
    assert weight_bytes(report) == pytest.approx(mib * 2**20, rel=0.001)
    assert report.latency_us < most_us
