"""Paddle programs written by hand, against NumPy. tests/heavy/ compares with Paddle itself."""

import codecs
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paddle_programs import Program, stored
from scipy.signal import correlate

from xpusim import kernels, runner
from xpusim.configs import XpusimError
from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.kernels.registry import Backend
from xpusim.memory import Tensor, float32
from xpusim.models.files import Declared, mapped
from xpusim.models.paddle.reader import PaddleFile

WINDOW = {"strides": [1, 1], "paddings": [0, 0], "padding_algorithm": "EXPLICIT"}
CONV = {**WINDOW, "dilations": [1, 1], "groups": 1, "data_format": "NCHW"}
POOL = {**WINDOW, "ceil_mode": False, "exclusive": True, "global_pooling": False, "adaptive": False}
INFERENCE = {"is_test": True, "use_global_stats": False, "trainable_statistics": False}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.fixture
def p(tmp_path):
    return Program(tmp_path)


@pytest.fixture
def dense(p):
    """x @ w + b, whose parameters the program lists out of the file's order."""
    w, b = p.weight("fc.w_0", normal(3, 200)), p.weight("fc.b_0", normal(200))
    product = p.op("matmul", p.data([-1, 3]), w, transpose_x=False, transpose_y=False)
    p.fetch(p.op("add", product, b)).save()
    return p


def opened(path):
    return PaddleFile(mapped(path), path)


def run(path, device="xeon-8380", **inputs):
    result = runner.run(path, device, inputs=inputs, precision="float32")
    assert not result.report.findings
    return result.outputs


def assert_close(got, wanted, tolerance=1e-5):
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def convolved(x, w, pads=((0, 0), (0, 0)), stride=1):
    x = np.pad(x, ((0, 0), (0, 0), *pads))
    planes = [[correlate(image, each, "valid")[0] for each in w] for image in x]
    return np.array(planes)[..., ::stride, ::stride]


@pytest.mark.parametrize("device", ["kunlun-r200", "a100-sxm4-80g", "xeon-8380"])
def test_a_small_classifier(p, device):
    x, w, bias, fc = normal(2, 3, 6, 6), normal(4, 3, 3, 3), normal(4), normal(36, 5)
    mean, variance, gain, shift = statistics = np.abs(normal(4, 4)) + 0.5
    y = p.op("conv2d", p.data([-1, 3, 6, 6]), p.weight("w", w), **CONV | {"paddings": [1, 1]})
    y = p.op("add", y, p.op("reshape", p.weight("b", bias), p.ints(1, -1, 1, 1)))
    vectors = [p.weight(f"bn.w_{9 + i}", vector) for i, vector in enumerate(statistics)]
    y = p.op("batch_norm_", y, *vectors, epsilon=0.1, data_format="NCHW", **INFERENCE)
    y = p.op("pool2d", p.op("relu", y), p.ints(2, 2), **POOL | {"strides": [2, 2]})
    y = p.op("flatten", y, start_axis=1, stop_axis=3)
    y = p.op("dropout", y, 0, p.number(0.25), is_test=True, mode="downgrade_in_infer")
    p.fetch(p.op("matmul", y, p.weight("fc", fc), transpose_x=False, transpose_y=False))

    y = convolved(x, w, ((1, 1), (1, 1))).transpose(0, 2, 3, 1) + bias
    y = np.maximum((y - mean) / np.sqrt(variance + 0.1) * gain + shift, 0).transpose(0, 3, 1, 2)
    wanted = 0.75 * y.reshape(2, 4, 3, 2, 3, 2).max((3, 5)).reshape(2, 36) @ fc
    assert_close(run(p.save(), device, x=x)["y"], wanted, 1e-4)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("attrs", "pads"),
    [
        ({"paddings": [1, 2]}, ((1, 1), (2, 2))),
        ({"paddings": [1, 0, 2, 3]}, ((1, 0), (2, 3))),
        ({"paddings": [5, 5], "padding_algorithm": "VALID"}, ((0, 0), (0, 0))),
        ({"dilations": [2, 2], "padding_algorithm": "SAME"}, ((0, 1), (1, 1))),
    ],
)
def test_convolution_paddings(p, attrs, pads, layout):
    x, w = normal(1, 2, 6, 7), normal(3, 2, 3, 3)
    axes = (0, 2, 3, 1) if layout == "NHWC" else (0, 1, 2, 3)
    attrs = CONV | attrs | {"strides": [2, 2], "data_format": layout}
    p.fetch(p.op("conv2d", p.data([-1] * 4), p.weight("w", w), **attrs))
    assert_close(run(p.save(), x=x.transpose(axes))["y"], convolved(x, w, pads, 2).transpose(axes))


def test_a_transposed_convolution_takes_its_output_size(p):
    x, w = normal(1, 1, 3, 3), normal(1, 1, 2, 2)
    attrs = CONV | {"strides": [2, 2], "output_padding": []}
    p.fetch(p.op("conv2d_transpose", p.data(x.shape), p.weight("w", w), p.ints(6, 7), **attrs))
    assert_close(run(p.save(), x=x)["y"], np.pad(np.kron(x, w), [(0, 0)] * 3 + [(0, 1)]))


def test_resizing(p):
    x = np.array([[[[0, 4, 12]]]], np.float32)
    image, attrs = p.data(x.shape), {"align_corners": False, "data_format": "NCHW", "scale": []}
    for name, op, mode in [
        ("near", "nearest", 0),
        ("centred", "bilinear", 0),
        ("left", "bilinear", 1),
    ]:
        sized = {"out_d": -1, "out_h": 1, "out_w": 6, "align_mode": mode}
        p.fetch(p.op(f"{op}_interp", image, 0, 0, 0, **attrs, **sized), name)
    assert {name: y.ravel().tolist() for name, y in run(p.save(), x=x).items()} == {
        "near": [0, 0, 4, 4, 12, 12],
        "centred": [0, 1, 3, 6, 10, 12],
        "left": [0, 2, 4, 8, 12, 12],
    }


def test_lists_of_tensors(p):
    x = normal(2, 5)
    parts = p.op("split", p.data([-1, 5]), p.ints(2, -1), p.number(1, "int64"))
    left = p.op("0.split", parts, results=[p.result(), p.result()])
    p.fetch(p.op("concat", p.op("0.combine", left + 1, left), p.number(-1, "int64")), "rolled")
    p.fetch(p.op("stack", p.op("0.combine", left, left), axis=-1), "stacked")
    outputs = run(p.save(), x=x)
    assert list(outputs) == ["rolled", "stacked"]
    assert_close(outputs["rolled"], np.roll(x, -2, 1))
    assert_close(outputs["stacked"], np.stack([x[:, :2]] * 2, -1))


@pytest.mark.parametrize("batch", [1, 3])
def test_shapes_follow_a_dynamic_batch(p, batch):
    x, image = normal(batch, 2, 4), p.data([-1, 2, 4])
    first = p.op("slice", p.op("shape64", image), p.ints(0), p.ints(1), axes=[0], decrease_axis=[0])
    doubled = p.op("scale", first, p.number(2), bias=0.0, bias_after_scale=True)
    p.fetch(p.op("reshape", image, p.op("0.combine", doubled, p.number(-1, "int64"))))
    assert opened(p.save()).inputs == {"x": Declared((None, 2, 4), float32)}
    assert_close(run(p.path, x=x)["y"], x.reshape(2 * batch, 4))


X = normal(2, 1, 3, 4)
CASES = {
    "bias first": (
        lambda p, x: p.op("scale", x, p.number(3), bias=1.0, bias_after_scale=False),
        (X + 1) * 3,
    ),
    "an infinite bound": (
        lambda p, x: p.op("clip", x, p.number(-np.inf), p.number(0.5)),
        np.minimum(X, 0.5),
    ),
    "dropout that was scaled in training": (
        lambda p, x: p.op("dropout", x, 0, p.number(0.5), is_test=True, mode="upscale_in_train"),
        X,
    ),
    "squeezing a long axis": (lambda p, x: p.op("squeeze", x, p.ints(0, 1)), X[:, 0]),
    "unsqueezing in turn": (lambda p, x: p.op("unsqueeze", x, p.ints(1, 0)), X[None, :, None]),
    "zero keeps a dimension": (lambda p, x: p.op("reshape", x, p.ints(0, -1)), X.reshape(2, 12)),
    "a backward slice": (
        lambda p, x: p.op("strided_slice", x, p.ints(3), p.ints(0), p.ints(-2), axes=[3]),
        X[..., 3:0:-2],
    ),
    "expand": (lambda p, x: p.op("expand", x, p.ints(1, -1, 2, -1, 4)), X.repeat(2, 1)[None]),
    "tile": (lambda p, x: p.op("tile", x, p.ints(2, 1)), np.tile(X, (2, 1))),
    "mean": (lambda p, x: p.op("mean", x, p.ints(0, -1), keepdim=False), X.mean((0, -1))),
    "floor_divide": (lambda p, x: p.op("floor_divide", x, p.number(0.25)), X // 0.25),
    "nearest pixels at ties": (
        lambda p, x: p.op(
            "nearest_interp",
            p.op("reshape", x, p.ints(1, 1, 1, -1)),
            p.ints(1, 32),
            align_corners=False,
            scale=[],
        ),
        X.reshape(1, 1, 1, 24)[..., np.arange(32) * 3 // 4],
    ),
    "a last window that is all padding": (
        lambda p, x: p.op(
            "pool2d", x, p.ints(1, 1), **POOL | {"strides": [1, 2], "ceil_mode": True}
        ),
        np.pad(X[..., ::2], [(0, 0)] * 3 + [(0, 1)], constant_values=np.finfo(np.float32).min),
    ),
    "pad3d": (
        lambda p, x: p.op(
            "pad3d",
            p.op("unsqueeze", x, p.ints(0)),
            p.ints(1, 2, 0, 1, 0, 0),
            mode="replicate",
            pad_value=0.0,
            data_format="NCDHW",
        ),
        np.pad(X[None], [(0, 0)] * 3 + [(0, 1), (1, 2)], "edge"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_operator(p, case):
    write, wanted = CASES[case]
    p.fetch(write(p, p.data(X.shape)))
    assert_close(run(p.save(), x=X)["y"], wanted)


def test_a_float16_embedding_gives_zeros_for_padding(p):
    table, ids = normal(5, 3).astype(np.float16), np.array([[4, 1, 0]])
    rows = p.op("embedding", p.data([-1, -1], "int64"), p.weight("table", table), padding_idx=1)
    y = run(p.fetch(rows, dtype="float16").save(), x=ids)["y"]
    assert y.dtype == np.float16
    np.testing.assert_array_equal(y, table[ids] * (ids != 1)[..., None])


def test_a_float16_convolution_with_float32_statistics(p):
    """Paddle's mixed precision leaves a batch norm's parameters as they are."""
    x, w = normal(1, 2, 5, 5).astype(np.float16), normal(3, 2, 3, 3).astype(np.float16)
    mean, variance = normal(3), np.array([1, 4, 9], np.float32)
    y = p.op("conv2d", p.data(x.shape, "float16"), p.weight("w", w), **CONV)
    statistics = p.weight("mean", mean), p.weight("variance", variance)
    y = p.op("batch_norm_", y, *statistics, 0, 0, epsilon=0.0, data_format="NCHW", **INFERENCE)
    y = runner.run(p.fetch(y, dtype="float16").save(), "a100-sxm4-80g", inputs={"x": x}).outputs[
        "y"
    ]
    sums = convolved(x.astype(np.float32), w.astype(np.float32))
    assert y.dtype == np.float16
    assert_close(y, (sums - mean[:, None, None]) / np.sqrt(variance)[:, None, None], 1e-2)


def test_layers_have_meaningful_and_unique_names(p):
    y = p.op("multiply", p.data([2, 3]), p.weight("gain_0.w_0", normal(3)))
    y = p.op("softmax", y, axis=0, struct_name="/Block/Softmax/")
    y = p.op("softmax", y, axis=1, struct_name="/Block/Softmax/")
    p.fetch(p.op("softmax", y, axis=0))
    layers = runner.estimate(p.save(), "xeon-8380").model.layers
    assert [layer.name for layer in layers] == [
        "gain_0/multiply",
        "Block/Softmax/softmax",
        "Block/Softmax/softmax#2",
        "softmax_2",
    ]


def test_an_estimate_needs_no_parameter_file(dense):
    inputs = {"x": normal(2, 3)}
    assert opened(dense.path).paths == [dense.path, dense.weights_path]
    ran = runner.run(dense.path, "kunlun-r200", inputs=inputs).report
    dense.weights_path.unlink()
    assert runner.estimate(dense.path, "kunlun-r200", inputs=inputs).cycles == ran.cycles
    with pytest.raises(InvalidArgument, match=r"model\.pdiparams, which is not there"):
        run(dense.path, **inputs)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:22], "truncated"),
        (lambda data: data[:-1], r"truncated.*'fc\.w_0'"),
        (lambda data: data + data, "bytes follow the last"),
        (lambda data: b"\xff" * len(data), "no plain tensor"),
        (lambda data: stored(normal(201)), r"holds float32\[201\] where 'fc\.b_0' float32\[200\]"),
        (lambda data: stored(np.ones(200, np.float16)), r"holds float16\[200\]"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_parameter_file(dense, damage, message):
    dense.weights_path.write_bytes(damage(dense.weights_path.read_bytes()))
    file = opened(dense.path)
    with pytest.raises(InvalidArgument, match=message):
        file.require_weights()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_taken(dense, encoding):
    dense.path.write_bytes(codecs.encode(dense.path.read_text(), encoding))
    x = normal(2, 3)
    assert_close(run(dense.path, x=x)["y"], x @ normal(3, 200) + normal(200))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: b"", "it is empty"),
        (lambda text: text[:-9], "truncated"),
        (lambda text: b"\xff\xd8" + text, "not JSON"),
        (lambda text: b"[" * 100_000, "nested too deeply"),
        (lambda text: b"[1, 2]", "no Paddle program"),
        (lambda text: b'{"model_type": "bert"}', "no Paddle program"),
        (lambda text: text.replace(b'"version": 4', b'"version": 9'), "version 9"),
        (lambda text: text.replace(b'"ops"', b'"oops"'), "no single block"),
        (lambda text: text.replace(b'"I"', b'"i"'), "Operation 2 .* malformed .'I' is missing"),
        (lambda text: text.replace(b"1.fetch", b"1.relu"), "fetches no output"),
        (lambda text: text.replace(b"fc.b_0", b"fc.w_0"), "A parameter is both"),
        (lambda text: text.replace(b"[200]", b"[-1]"), r"'fc\.b_0' has the shape \[-1\]"),
        (lambda text: text.replace(b"t_f32", b"t_c64"), "has the type c64"),
        (lambda text: text.replace(b'{"%": 3}', b'{"%": 77}'), "77 but no operation makes it"),
        (lambda text: text.replace(b'{"%": 3}', b'{"%": 5}'), "'fc/matmul'.*cycle"),
        (lambda text: text.replace(b'{"%": 2,', b'{"%": 1,'), "Value 1 is defined twice"),
        (lambda text: text.replace(b'{"%": 1}', b'{"%": 0}'), "input 1 is missing"),
        (lambda text: text.replace(b"[3, 200]", b"[4, 200]"), "'fc/matmul'.*3 features"),
    ],
)
def test_a_damaged_program(dense, damage, message):
    dense.path.write_bytes(damage(dense.path.read_bytes()))
    with pytest.raises(XpusimError, match=message):
        runner.estimate(dense.path, "xeon-8380", inputs={"x": normal(2, 3)})


def places(tree):
    """Every (container, key) of a JSON document."""
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(child, dict | list):
            yield from places(child)


@given(data=st.data())
def test_any_one_change_gives_a_result_or_a_clear_error(dense, data):
    document = json.loads(json.dumps(dense.document()))
    container, key = data.draw(st.sampled_from(list(places(document))))
    container[key] = data.draw(st.sampled_from([None, True, -7, 2**70, 1.5, "", "p", [], [[]], {}]))
    dense.path.write_text(json.dumps(document))
    try:
        outputs = run(dense.path, x=normal(2, 3))
    except XpusimError as error:
        outputs = str(error)
    assert outputs


def test_a_wrongly_declared_output_is_refused(p):
    p.fetch(p.op("relu", p.data([2])), dtype="int64")
    with pytest.raises(InvalidArgument, match="declared as int64, but the program makes float32"):
        run(p.save(), x=normal(2))


def test_outputs_share_a_name_only_if_they_are_one_tensor(p):
    x = p.data([2])
    assert_close(run(p.fetch(x).fetch(x).save(), x=normal(2))["y"], normal(2))
    with pytest.raises(InvalidArgument, match="Two outputs are called 'y'"):
        opened(p.fetch(p.op("relu", x)).save())


def test_a_model_in_training_mode_is_refused(p):
    y = p.op("dropout", p.data([2]), 0, p.number(0.5), is_test=False, mode="upscale_in_train")
    with pytest.raises(Unimplemented, match=r"'dropout_0'.*model\.eval"):
        run(p.fetch(y).save(), x=normal(2))


def test_an_output_that_only_training_has_is_refused(p):
    operands, attrs = (p.data([2]), 0, p.number(0.5)), {"is_test": True, "mode": "upscale_in_train"}
    mask = p.op("dropout", *operands, results=[p.result(), p.result()], **attrs) + 1
    with pytest.raises(Unimplemented, match="output 1 of node 'dropout_0'"):
        run(p.fetch(mask).save(), x=normal(2))


def test_unsupported_operators_are_listed_at_once(p):
    """resize is built in, but not with Paddle's operands."""
    y = p.op("resize", p.op("svd", p.op("svd", p.data([2]), struct_name="/Gate/")))
    with pytest.raises(Unimplemented) as refusal:
        opened(p.fetch(y).save())
    assert "svd: 2 nodes, such as 'Gate/svd'" in str(refusal.value)
    assert "resize: 1 node" in str(refusal.value)


def test_a_users_operator_is_called(p):
    @kernels.register("repeated_sum", Backend.CPU, dtypes=[float32])
    def repeated_sum(ctx, x: Tensor, *, times: int) -> Tensor:
        total = x
        for _ in range(times - 1):
            total = kernels.add(ctx, total, x)
        return total

    x = normal(4)
    p.fetch(p.op("3.repeated_sum", p.data([4]), times=3, struct_name="/Custom/"))
    assert_close(run(p.save(), x=x)["y"], 3 * x)
