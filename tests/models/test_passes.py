"""The launches that each pass leaves, with values checked against ONNX Runtime."""

import numpy as np
import pytest
from graphs import A100, K200, NORMS, R200, SPELLINGS, T4, XEON, Net
from onnx import TensorProto

from xpusim.devices import InvalidArgument, NotFound, Unimplemented
from xpusim.kernels.registry import REGISTRY
from xpusim.models.graph import Node
from xpusim.models.passes import PASSES
from xpusim.models.passes.rewriting import activation_of
from xpusim.models.recording import Recording
from xpusim.numerics.activations import ACTIVATIONS
from xpusim.numerics.arithmetic import ARITHMETIC

XPU_CONV = "conv2d_int16"


@pytest.fixture
def n():
    return Net()


@pytest.fixture
def _equal_prices(monkeypatch):
    """A vendor's kernel is then taken wherever it can be."""
    monkeypatch.setattr(Recording, "seconds", 1.0)


def operators(report):
    return " ".join(op for layer in report.model.layers for op in layer.operators)


def residual_block(n, x):
    first = n.Relu(n.batch_norm(n.conv(x, bias=False)))
    return n.Relu(n.Add(x, n.batch_norm(n.conv(first, bias=False))))


def test_constants_are_folded(n):
    y = n.Add(n.input(2, 3), n.Exp(n.Transpose(n.noise(3, 2))))
    assert n.launches(y, XEON) == "add"
    assert n.launches(y, XEON, no_pass=["constants", "views"]) == "transpose exp add"


@pytest.mark.parametrize(
    ("device", "skipped", "expected"),
    [
        (XEON, [], "conv2d conv2d"),
        (XEON, ["batch-norm"], "conv2d batch_norm relu conv2d batch_norm add relu"),
        (XEON, ["conv-fusion"], "conv2d relu conv2d add relu"),
        (R200, [], f"findmax {XPU_CONV} {XPU_CONV}"),
        (K200, ["conv-fusion"], "findmax conv2d relu findmax conv2d add relu"),
        (A100, ["all"], "conv2d batch_norm relu conv2d batch_norm add relu"),
    ],
)
def test_a_residual_block(n, device, skipped, expected):
    y = residual_block(n, n.input(1, 8, 6, 6))
    assert n.launches(y, device, no_pass=skipped) == expected


@pytest.mark.parametrize("device", [A100, T4])
@pytest.mark.usefixtures("_equal_prices")
def test_a_residual_block_is_two_cutlass_launches(n, device):
    y = residual_block(n, n.input(1, 8, 6, 6))
    report = n.check(y, device, precision="float16")
    used = sorted(launch.operator for launch in report.launches)
    assert used == sorted(["cast", "transfer_layout", "conv2d_fusion"] * 2)
    assert not report.notes


def test_a_fused_layer_names_the_nodes_in_it(n):
    first, second = n.check(residual_block(n, n.input(1, 8, 6, 6)), R200).model.layers
    assert (first.name, first.fused) == ("Conv0", ["BatchNormalization1", "Relu2"])
    assert (second.name, second.fused) == ("Conv3", ["BatchNormalization4", "Add5", "Relu6"])


@pytest.mark.parametrize(
    ("device", "precision", "build", "expected"),
    [
        (R200, "native", lambda n, x: n.Relu(n.conv(x)), "xpu_conv2d"),
        (R200, "native", lambda n, x: n.Relu(n.conv(x, group=2)), "conv2d"),
        (R200, "native", lambda n, x: n.Sigmoid(n.conv(x)), "xpu_conv2d"),
        (R200, "native", lambda n, x: n.HardSigmoid(n.conv(x), beta=0.25), "conv2d"),
        ("v100-sxm2", "float16", lambda n, x: n.Relu(n.conv(x)), "conv2d"),
        (R200, "native", lambda n, x: n.Conv(x, n.input(8, 8, 1, 1)), "conv2d"),
        (R200, "float32", lambda n, x: n.Relu(n.conv(x)), "conv2d"),
        (A100, "float16", lambda n, x: n.LeakyRelu(n.conv(x), alpha=0.3), "conv2d_fusion"),
        (A100, "float16", lambda n, x: SPELLINGS["silu torch"](n, n.conv(x)), "conv2d_fusion"),
        (A100, "native", lambda n, x: n.conv(x, bias=False), "conv2d_fusion"),
        (A100, "float16", lambda n, x: n.conv(x, group=8), "conv2d"),
        (A100, "float16", lambda n, x: n.conv(x, filters=6), "conv2d"),
        (A100, "float16", lambda n, x: n.Tanh(n.conv(x)), "conv2d"),
        (A100, "float16", lambda n, x: n.Add(n.conv(x), x), "conv2d"),
        (A100, "bfloat16", lambda n, x: n.Relu(n.conv(x)), "conv2d"),
    ],
)
@pytest.mark.usefixtures("_equal_prices")
def test_what_the_vendors_refuse_uses_conv2d(n, device, precision, build, expected):
    used = operators(n.check(build(n, n.input(1, 8, 4, 4)), device, precision=precision))
    assert [op for op in used.split() if op not in ("cast", "transfer_layout")] == [expected]


def test_a_max_buffer_is_chained_through_views_alone(n):
    first = n.Relu(n.conv(n.input(1, 8, 4, 4)))
    pooled = n.MaxPool(n.conv(first), kernel_shape=[2, 2])
    y = n.dense(n.Relu(n.dense(n.Flatten(n.conv(pooled)))))
    expected = f"findmax {XPU_CONV} {XPU_CONV} max_pool2d findmax {XPU_CONV} fc_int16 fc_int16"
    assert n.launches(y, R200) == expected


def _transposed(n, group):
    x = n.ConvTranspose(n.input(1, 4, 3, 3), n.noise(4, 3, 2, 2), strides=[2, 2], group=group)
    return n.Relu(n.batch_norm(n.Add(x, n.noise(3 * group, 1, 1))))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n, x: n.Add(0.5, n.Mul(n.noise(8, 1, 1), n.conv(x))), "conv2d"),
        (lambda n, x: n.batch_norm(n.batch_norm(n.conv(x, group=4))), "conv2d"),
        (lambda n, x: n.Add(n.Mul(n.batch_norm(x), n.noise(1, 8, 1, 1)), 2.0), "batch_norm"),
        (lambda n, x: residual_block(n, n.Reshape(x, [1, 8, 64])), "conv2d conv2d"),
        (lambda n, x: _transposed(n, 1), "conv2d_transpose"),
        (lambda n, x: _transposed(n, 2), "conv2d_transpose"),
        (lambda n, x: n.batch_norm(n.dense(n.input(3, 5))), "linear"),
        (lambda n, x: n.batch_norm(n.Gemm(n.input(3, 5), n.noise(5, 5), transB=1)), "linear"),
        (lambda n, x: n.Add(n.Reshape(n.conv(n.input(1, 2, 1), 1), np.int64([])), 1.0), "conv2d"),
        # These vary along another axis than the channels, which has the same length.
        (lambda n, x: n.Mul(n.conv(x), n.noise(8)), "conv2d multiply"),
        (lambda n, x: n.Add(n.conv(x), n.noise(8, 1)), "conv2d add"),
        (lambda n, x: n.batch_norm(n.dense(n.input(2, 8, 8))), "linear batch_norm"),
        (lambda n, x: n.batch_norm(n.Reshape(n.conv(x), [8, 8, 8])), "conv2d batch_norm"),
        (lambda n, x: n.Add(y := n.conv(x), y), "conv2d add"),
        (lambda n, x: n.Add(n.Relu(n.conv(x)), x), "conv2d add"),
    ],
)
def test_scales_and_shifts_join_the_product_before_them(n, build, expected):
    assert n.launches(build(n, n.input(1, 8, 8, 8)), XEON, precision="float32") == expected


@pytest.mark.parametrize("start", [lambda n, x: n.conv(x), lambda n, x: x])
def test_a_batch_norm_may_lack_its_gain_and_bias(n, start):
    """Paddle's can; ONNX's cannot, so this one is called by its own name."""
    x, mean, variance = start(n, n.input(1, 8, 4, 4)), n.noise(8), n.noise(8, low=0.5)
    want = 2 * (n.reference(x)[x] - mean[:, None, None]) / np.sqrt(variance[:, None, None] + 1e-5)
    y = n.Mul(n.node("batch_norm", x, mean, variance, domain="own"), 2.0)
    result = n.run(y, XEON)
    assert len(result.report.launches) == 1
    np.testing.assert_allclose(result.outputs[y], want, 0, 1e-5)


def test_a_result_that_is_needed_elsewhere_is_not_fused_away(n):
    sums = n.conv(n.input(1, 8, 4, 4))
    assert n.launches([sums, n.Relu(n.batch_norm(sums))], XEON) == "conv2d batch_norm relu"


def test_a_shared_filter_is_folded_for_each_use(n):
    x, weights = n.input(1, 4, 4, 4), n.weight(n.noise(4, 4, 1, 1))
    y = n.Conv(n.batch_norm(n.Conv(n.batch_norm(n.Conv(x, weights)), weights)), weights)
    assert n.launches(y, XEON) == "conv2d conv2d conv2d"


@pytest.mark.parametrize(
    ("device", "skipped", "expected"),
    [
        (A100, [], "linear linear"),
        (A100, ["gemm-epilogues"], "linear add gelu linear add"),
        (A100, ["patterns"], "linear divide erf add multiply multiply linear"),
        (R200, [], "findmax fc_int16 fc_int16"),
        (K200, ["gemm-epilogues"], "findmax linear add gelu findmax linear add"),
    ],
)
def test_a_feed_forward_block(n, device, skipped, expected):
    hidden = n.Reshape(n.dense(n.input(6, 4), 16), [2, 3, 16])
    hidden = SPELLINGS["gelu torch"](n, n.Add(n.noise(16), hidden))
    y = n.Add(n.dense(hidden), n.noise(1, 1, 8))
    assert n.launches(y, device, no_pass=skipped) == expected


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n, x: n.Add(n.dense(n.input(4)), n.noise(8)), "linear"),
        (lambda n, x: n.HardSigmoid(n.dense(x), alpha=0.3, beta=0.1), "linear"),
        (lambda n, x: n.Add(n.Add(n.dense(x), n.noise(8)), 1.0), "linear"),
        (lambda n, x: n.Add(n.Reshape(n.dense(x), [8, 4]), n.noise(4)), "linear add"),
        (lambda n, x: n.Add(n.dense(x, 4), n.noise(4, 1)), "linear add"),
        (lambda n, x: n.Add(n.dense(x), n.noise(2, 1, 8)), "linear add"),
    ],
)
def test_only_a_bias_by_feature_joins_a_linear(n, build, expected):
    assert n.launches(build(n, n.input(4, 5)), XEON, precision="float32") == expected


def test_an_activation_that_xpu_fc_lacks_uses_linear(n):
    assert n.launches(n.Gelu(n.dense(n.input(4, 5)), approximate="tanh"), K200) == "findmax linear"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelt_activation_is_one_launch(spelling, dtype):
    n = Net(dtype=dtype)
    y = SPELLINGS[spelling](n, n.input(values=6 * n.noise(4, 64)))
    tolerance = 1e-6 if dtype is np.float32 else 2e-3
    assert n.launches(y, XEON, tolerance=tolerance) == spelling.split()[0]


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: n.Mul(x, n.Sigmoid(n.Mul(x, 1.702))),
        lambda n, x: n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, 1.41)), 1.0)), 0.5),
        lambda n, x: n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0)), 0.501),
        lambda n, x: n.Mul(x, n.HardSigmoid(x)),
        lambda n, x: n.Mul(x, n.Sigmoid(n.input(4, 8))),
        lambda n, x: n.Mul(x, n.Sigmoid(n.Mul(x, np.linspace(1, 2, 8)))),
        lambda n, x: n.Mul(x, n.Sigmoid(n.Div(n.Round(n.Mul(x, 16.0)), 16.0))),
        lambda n, x: n.Mul(n.Min(x, 2e4), n.Sigmoid(x)),
    ],
)
def test_a_near_miss_is_left_alone(n, build):
    y = build(n, n.input(4, 8))
    unfused = n.launches(y, XEON, no_pass=["patterns"])
    assert n.launches(y, XEON, tolerance=1e-6) == unfused


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if name in REGISTRY.names()])
def test_a_nodes_parameters_are_those_of_its_function(name):
    found, parameters = activation_of(Node(name, (), {}, (), ""))
    assert (found, parameters) == (name, ACTIVATIONS[name].defaults)


def test_any_elementwise_operator_may_stand_in_a_pattern(n):
    """Each is called by its own name, and multiplied by its input."""
    x, outputs = n.input(values=n.noise(8, low=0.5)), []
    floats = [name for name in REGISTRY.names() if not name.startswith(("bitwise", "logical"))]
    for name in (name for name in floats if name in ACTIVATIONS or name in ARITHMETIC):
        inner = n.node(name, x, *[2.0] * (name in ARITHMETIC), domain="own")
        outputs.append(n.Mul(n.Cast(inner, to=TensorProto.FLOAT), x))
    on, off = (n.run(outputs, XEON, no_pass=skipped) for skipped in ([], ["patterns"]))
    assert len(on.report.launches) == len(off.report.launches) - 2  # SiLU and hardswish
    for name in outputs:
        np.testing.assert_allclose(on.outputs[name], off.outputs[name], 1e-6)


@pytest.mark.parametrize("spelling", NORMS)
def test_a_spelt_norm_is_one_launch(n, spelling):
    y = NORMS[spelling](n, n.input(2, 3, 8), *n.noise(2, 8), 0.1)
    assert n.launches(y, XEON, precision="float32") == spelling.split()[0]


def test_a_half_rms_norm_absorbs_its_casts():
    n = Net(dtype=np.float16)
    x = n.Cast(n.input(values=400 * n.noise(3, 8)), to=TensorProto.FLOAT)
    power = n.Add(n.ReduceMean(n.Pow(x, np.float32(2)), [-1]), np.float32(1e-6))
    unit = n.Cast(n.Mul(x, n.Reciprocal(n.Sqrt(power))), to=TensorProto.FLOAT16)
    assert n.launches(n.Mul(n.noise(8), unit), A100) == "rms_norm"


def _root(n, x, axis=-1, power=2.0, epsilon=0.1):
    return n.Sqrt(n.Add(n.ReduceMean(n.Pow(x, power), [axis]), epsilon))


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: n.Div(x, _root(n, x, axis=0)),
        lambda n, x: n.Div(x, _root(n, x, power=4.0)),
        lambda n, x: n.Div(x, _root(n, x, epsilon=np.full((8, 1), 0.1))),
        lambda n, x: n.Div(_root(n, x), x),
        lambda n, x: n.Div(n.Tanh(x), _root(n, x)),
        lambda n, x: n.Div(x, _root(n, n.Sub(x, n.ReduceMean(x, [-1])))),
        lambda n, x: n.Mul(x, n.Div(2.0, _root(n, x))),
        lambda n, x: n.Mul(x, n.Pow(n.Add(n.ReduceMean(n.Mul(x, x), [-1]), 0.1), 0.5)),
    ],
)
def test_what_only_resembles_a_norm_is_left_alone(n, build):
    assert "norm" not in n.launches(build(n, n.input(8, 8)), XEON, precision="float32")


def test_a_gain_by_row_stays_outside_a_norm(n):
    x = n.input(8, 8)
    assert n.launches(n.Mul(n.Div(x, _root(n, x)), n.noise(8, 1)), XEON) == "rms_norm multiply"


@pytest.mark.parametrize(
    ("device", "precision", "slack"),
    # Savings are worked out for cold caches, and so small a model stays in a CPU's.
    [(R200, "native", 0.05), (A100, "float16", 0.01), (XEON, "native", 0.35)],
)
def test_savings_are_what_switching_a_pass_off_costs(n, device, precision, slack):
    x = n.Mul(n.input(1, 8, 16, 16), n.Exp(n.noise(8, 1, 1)))
    x = n.conv(n.MaxPool(residual_block(n, x), kernel_shape=[2, 2]))
    y = SPELLINGS["gelu torch"](n, n.Add(n.dense(n.Flatten(x)), n.noise(8)))
    y = n.Mul(*n.Split(y, axis=1, num_outputs=2, outputs=2))
    y = n.MatMul(n.Softmax(n.MatMul(y, n.input(4, 16))), n.input(16, 4))
    options = {"precision": precision, "l3_plan": "none"}
    on = n.estimate(y, device, what_if=True, **options)
    assert [each.name for each in on.model.passes] == list(PASSES)
    for each in on.model.passes:
        off = n.estimate(y, device, what_if=True, no_pass=[each.name], **options)
        assert [other.name for other in off.model.passes if not other.enabled] == [each.name]
        assert each.saved_launches == len(off.launches) - len(on.launches)
        assert (each.saved_launches > 0) == (each.name != "layout" or device == A100)
        assert each.saved_us == pytest.approx(off.latency_us - on.latency_us, rel=slack)


def test_a_misspelt_pass_is_refused(n):
    with pytest.raises(InvalidArgument, match="batch-norm"):
        n.run(n.Relu(n.input(2)), XEON, no_pass=["batchnorm"])


def on_host(report):
    return [layer.name for layer in report.model.layers if layer.on_host]


@pytest.mark.parametrize("device", [R200, A100])
def test_lrn_runs_on_the_cpu_between_two_copies(n, device):
    y = n.Relu(n.LRN(n.Relu(n.input(1, 8, 4, 4)), size=3, alpha=0.5))
    report = n.check(y, device)
    assert on_host(report) == ["LRN1"]
    names = [launch.name for launch in report.launches]
    assert names[:2] + names[-2:] == ["relu", "copy_to_host", "copy_to_device", "relu"]
    with pytest.raises((NotFound, Unimplemented), match="LRN1"):
        n.run(y, device, cpu_fallback=False)


@pytest.mark.parametrize("device", [R200, A100])
@pytest.mark.parametrize(
    ("op", "layer"),
    [
        ("conv2d", "Conv0"),
        ("batch_norm", "BatchNormalization1"),
        ("relu", "Relu2"),
        ("linear", "MatMul3"),
        ("sigmoid", "Sigmoid4"),
        ("swish", "Sigmoid4"),
    ],
)
def test_fusion_does_not_keep_an_operator_from_the_cpu(n, device, op, layer):
    x = n.dense(n.Relu(n.batch_norm(n.conv(n.input(1, 8, 4, 4)))))
    assert on_host(n.check(n.Mul(x, n.Sigmoid(x)), device, on_cpu=[op])) == [layer]


KERNEL = """
import numpy as np
from xpusim import kernels
from xpusim.sim import Streaming

factor = 1

@kernels.register("{name}", kernels.Backend.XPU, dtypes=["float32"])
def own(ctx, x{attributes}):
    out = ctx.empty(x.shape, x.dtype, name="out")
    ctx.submit(
        "own",
        reads={{"x": (x.buffer + {offset}).view(x.shape)}},
        writes={{"out": out}},
        work=Streaming(x.size, x.dtype),
        compute=lambda x, out: np.copyto(out, factor * np.maximum(x, 0)),
    )
    return out
"""
SUBMIT_LINE = KERNEL.splitlines().index("    ctx.submit(") + 1


def kernel_file(folder, name, offset=0, attributes=", *, factor: float = 1.0"):
    path = folder / "own.py"
    path.write_text(KERNEL.format(name=name, offset=offset, attributes=attributes))
    return path


@pytest.mark.parametrize(
    ("precision", "expected"),
    [("native", f"findmax {XPU_CONV} own"), ("float16", "cast conv2d cast own")],
)
def test_a_users_kernel_serves_a_custom_node(n, tmp_path, precision, expected):
    x = n.conv(n.input(1, 8, 4, 4))
    want = 3 * np.maximum(n.reference(x)[x], 0)
    y, load = n.ScaledRelu(x, domain="own", factor=3.0), [kernel_file(tmp_path, "ScaledRelu")]
    result = n.run(y, R200, load=load, precision=precision, layer_errors=True, what_if=True)
    assert not result.report.findings
    assert " ".join(launch.name for launch in result.report.launches) == expected
    np.testing.assert_allclose(result.outputs[y], want, 0, 2e-2)


def test_a_bug_in_a_users_kernel_is_found_at_its_line(n, tmp_path):
    y = n.Tanh(n.ScaledRelu(n.conv(n.input(1, 8, 4, 4)), domain="own"))
    path = kernel_file(tmp_path, "ScaledRelu", offset=1)
    finding = n.run(y, R200, load=[path]).report.errors[0]
    assert finding.kind == "out-of-bounds-read"
    assert finding.location.startswith(f"{path}:{SUBMIT_LINE}")
    assert finding.buffer == "Conv0"


def test_fusion_does_not_pass_by_a_users_kernel(n, tmp_path):
    y, load = n.Relu(n.conv(n.input(1, 8, 4, 4))), [kernel_file(tmp_path, "relu", attributes="")]
    assert n.launches(y, R200, load=load) == f"findmax {XPU_CONV} own"
    assert n.launches(y, XEON, load=load) == "conv2d"


def test_a_pattern_does_not_become_a_users_other_operator_of_that_name(n, tmp_path):
    y, load = SPELLINGS["silu torch"](n, n.input(4)), [kernel_file(tmp_path, "silu")]
    assert n.launches(y, R200, load=load) == "sigmoid multiply"
