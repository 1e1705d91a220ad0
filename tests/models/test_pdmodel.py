"""Paddle 2's programs written by hand, against NumPy. tests/heavy/ compares with Paddle itself."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paddle_programs import Program, stored
from paddle_protos import Held, LegacyProgram, field
from scipy.signal import correlate

from xpusim import kernels, runner
from xpusim.configs import XpusimError
from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.kernels.registry import Backend
from xpusim.memory import Tensor, float32
from xpusim.models.paddle.legacy import messages
from xpusim.models.paddle.legacy.rules import RULES
from xpusim.models.paddle.ops import LOWERINGS
from xpusim.runner.job import target_files


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


X, W, BIAS = normal(2, 3, 4, 4), normal(3, 200), normal(200)


@pytest.fixture
def p(tmp_path):
    return LegacyProgram(tmp_path)


@pytest.fixture
def dense(p):
    """x @ w + b, whose parameters the program lists out of the file's order."""
    y = p.op("mul", {"X": p.data([-1, 3]), "Y": p.weight("fc.w_0", W)})
    y = p.op("elementwise_add", {"X": y, "Y": p.weight("fc.b_0", BIAS)}, {"Out": "y"}, axis=1)
    p.fetch(y).save()
    return p


def run(path, device="xeon-8380", **inputs):
    result = runner.run(path, device, inputs=inputs, precision="float32")
    assert not result.report.findings
    return result.outputs


def assert_gives(path, x, wanted, device="xeon-8380"):
    (got,) = run(path, device, x=x).values()
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


def assert_is_dense(path):
    assert_gives(path, normal(2, 3), normal(2, 3) @ W + BIAS)


@pytest.mark.parametrize("device", ["kunlun-r200", "a100-sxm4-80g", "xeon-8380"])
def test_a_small_classifier(p, device):
    w, bias, fc = normal(4, 3, 3, 3), normal(4), normal(4, 5)
    mean, variance, gain, shift = statistics = np.abs(normal(4, 4)) + 0.5
    y = p.op("conv2d", {"Input": p.data([-1, 3, 4, 4]), "Filter": p.weight("w", w)}, "Output")
    y = p.op("elementwise_add", {"X": y, "Y": p.weight("b", bias)}, axis=1)
    slots = ("Mean", "Variance", "Scale", "Bias")
    vectors = {slot: p.weight(slot, each) for slot, each in zip(slots, statistics, strict=True)}
    for name in ("once", "twice"):  # the first names the statistics as its outputs too
        outputs = {"Y": name, "MeanOut": "Mean", "VarianceOut": "Variance"}
        y = p.op("batch_norm", {"X": y, **vectors}, outputs, is_test=True, epsilon=0.1)
    y = p.op("relu", y, {"Out": y})
    y = p.op("pool2d", y, ksize=[1, 1], global_pooling=True, pooling_type="avg")
    y = p.op("dropout", p.op("flatten2", y), is_test=True, dropout_prob=0.25)
    p.fetch(p.op("matmul", {"X": y, "Y": p.weight("fc", fc)}, alpha=2.0))

    y = np.array([[correlate(image, each, "valid")[0] for each in w] for image in X])
    y = y.transpose(0, 2, 3, 1) + bias
    for _ in range(2):
        y = (y - mean) / np.sqrt(variance + 0.1) * gain + shift
    assert_gives(p.save(), X, 1.5 * np.maximum(y, 0).mean((1, 2)) @ fc, device)


def test_it_costs_what_the_same_model_of_paddle_3_does(dense, tmp_path):
    new = Program(tmp_path)
    product = new.op("matmul", new.data([-1, 3]), new.weight("fc.w_0", W))
    new.fetch(new.op("add", product, new.weight("fc.b_0", BIAS))).save()
    old, new = (
        runner.estimate(each.path, "t4", inputs={"x": normal(8, 3)}) for each in (dense, new)
    )
    assert old.cycles == new.cycles


def number(p, value):
    return p.op("fill_constant", {}, shape=[1], dtype=3, value=0.0, str_value=str(value))


def assigned(place, value):
    out = X.copy()
    out[place] = value
    return out


BACKWARDS = {"axes": [3], "starts": [2**31 - 1], "ends": [-1]}
CASES = {
    "an axis for the left operand": (
        lambda p, x: p.op("elementwise_sub", {"X": p.weight("w", X[:, :, 0, 0]), "Y": x}, axis=0),
        X[:, :, :1, :1] - X,
    ),
    "an axis for a comparison": (
        lambda p, x: p.op("not_equal", {"X": x, "Y": p.weight("w", X[0, :, 0, 0])}, axis=1),
        np.not_equal(X, X[:1, :, :1, :1]),
    ),
    "a list of tensors before the attribute": (
        lambda p, x: p.op(
            "reshape2", {"X": x, "ShapeTensor": [number(p, 8), number(p, -1)]}, shape=[-1]
        ),
        X.reshape(8, 12),
    ),
    "an attribute in a variable": (
        lambda p, x: p.op("reduce_max", x, dim=Held(number(p, 2))),
        X.max(2),
    ),
    "reduce_all over dim": (lambda p, x: p.op("reduce_sum", x, dim=[1], reduce_all=True), X.sum()),
    "no rank 0 in an old program": (
        lambda p, x: p.op("mean", x, {"Out": p.declare("y", [1])}),
        X.mean().reshape(1),
    ),
    "a number too long for a float": (
        lambda p, x: p.op("elementwise_mod", {"X": number(p, 2**60 + 1), "Y": number(p, 2)}),
        np.array([1]),
    ),
    "values by type": (
        lambda p, x: p.op(
            "assign_value", {}, shape=[2, 1], dtype=5, int32_values=[], fp32_values=[1.5, 2.0]
        ),
        np.array([[1.5], [2]]),
    ),
    "split by number": (
        lambda p, x: p.op("concat", p.op("split", x, {"Out": ["a", "b"]}, num=2, axis=3)[::-1]),
        np.concatenate([X[..., 2:], X[..., :2]]),
    ),
    "a backward slice to the start": (
        lambda p, x: p.op("strided_slice", {"Input": x}, **BACKWARDS, strides=[-1]),
        X[..., ::-1],
    ),
    "a backward assignment": (
        lambda p, x: p.op(
            "set_value", {"Input": x}, **BACKWARDS, steps=[-2], shape=[2], fp32_values=[7.0, 8.0]
        ),
        assigned((..., slice(None, None, -2)), [7, 8]),
    ),
    "the last by a computed index": (
        lambda p, x: p.op(
            "slice", {"Input": x}, axes=[1], starts=[-1], ends=[0], decrease_axis=[1]
        ),
        X[:, -1],
    ),
    "hard_swish's own numbers": (
        lambda p, x: p.op("hard_swish", x, threshold=2.0, scale=4.0, offset=1.0),
        X * np.clip(X + 1, 0, 2) / 4,
    ),
    "relu6's own top": (lambda p, x: p.op("relu6", x, threshold=0.5), X.clip(0, 0.5)),
    "swish's own slope": (lambda p, x: p.op("swish", x, beta=2.0), X / (1 + np.exp(-2 * X))),
    "pad2d": (
        lambda p, x: p.op("pad2d", x, paddings=[1, 0, 2, 3], mode="edge"),
        np.pad(X, [(0, 0), (0, 0), (1, 0), (2, 3)], "edge"),
    ),
    "one scale for both axes": (
        lambda p, x: p.op("nearest_interp", x, scale=2.0, align_corners=False),
        X.repeat(2, 2).repeat(2, 3),
    ),
    "expand repeats": (
        lambda p, x: p.op("expand", x, expand_times=[1, 2, 1, 1]),
        np.tile(X, (2, 1, 1)),
    ),
    "tril_triu": (lambda p, x: p.op("tril_triu", x, lower=True), np.tril(X)),
    "sum adds tensors": (lambda p, x: p.op("sum", [x, x, x]), 3 * X),
}


@pytest.mark.parametrize("case", CASES)
def test_operator(p, case):
    write, wanted = CASES[case]
    assert_gives(p.fetch(write(p, p.data(X.shape))).save(), X, wanted)


def test_a_quantised_model_needs_no_scale_for_an_estimate(p):
    levels, scales = (normal(4, 2) * 40).astype(np.int8), np.float32([1, 3])
    zero, top = p.weight("zero", np.float32([0])), p.weight("top", np.float32([2]))
    x = p.data(X.shape)
    for op in ("quantize_linear", "dequantize_linear"):
        x = p.op(op, {"X": x, "Scale": top, "ZeroPoint": zero}, "Y", quant_axis=-1)
    operands = {"X": p.weight("w", levels), "Scale": p.weight("scales", scales), "ZeroPoint": zero}
    p.fetch(
        p.op("matmul_v2", {"X": x, "Y": p.op("dequantize_linear", operands, "Y", quant_axis=1)})
    )
    wanted = np.round(X * 127 / 2).clip(-128, 127) * 2 / 127 @ (levels * scales / 127)
    assert_gives(p.save(), X, wanted)
    p.weights_path.unlink()
    assert runner.estimate(p.path, "t4").cycles


def test_outputs_are_in_the_order_of_their_columns(p):
    x = p.data([2])
    p.fetch(p.op("relu", x, {"Out": "second"}), 1).fetch(p.op("tanh", x, {"Out": "first"}), 0)
    assert list(run(p.save(), x=normal(2))) == ["first", "second"]


def test_layers_are_named_after_their_results(p):
    y = p.op("softmax", p.data([2, 3]), {"Out": "a.tmp_0"}, axis=0)
    p.fetch(p.op("softmax", y, {"Out": y}))
    layers = runner.estimate(p.save(), "xeon-8380").model.layers
    assert [layer.name for layer in layers] == ["a.tmp_0", "a.tmp_0#2"]


def test_the_command_line_estimates_without_the_weights(dense, xpusim):
    ran = xpusim("run", "model.pdmodel", "--dim", "batch=2", "--json", "-")
    dense.weights_path.unlink()
    estimated = xpusim("estimate", "model.pdmodel", "--dim", "batch=2", "--json", "-")
    assert json.loads(ran.out)["cycles"] == json.loads(estimated.out)["cycles"]
    refusal = xpusim("run", "model.pdmodel", "--dim", "batch=2")
    assert refusal.status == 2
    assert "model.pdiparams, which is not there" in refusal.err


@pytest.mark.parametrize(
    ("program", "weights"),
    [("__model__", "__params__"), ("__model__", "params"), ("model", "params")],
)
def test_the_names_of_paddle_1(dense, tmp_path, program, weights):
    files = [dense.path.rename(tmp_path / program), dense.weights_path.rename(tmp_path / weights)]
    assert_is_dense(files[0])
    assert target_files(str(files[0])) == files


@pytest.mark.parametrize(
    "target", ["det_infer", "./det_infer/", "det_infer/model", "det_infer/model.pdiparams.info"]
)
def test_a_near_miss_is_told_the_file_to_name(dense, tmp_path, xpusim, target):
    (folder := tmp_path / "det_infer").mkdir()
    for path in (dense.path, dense.weights_path):
        path.rename(folder / path.name)
    for name in ("model.pdiparams.info", "labels.json"):
        (folder / name).write_text("{}")
    refusal = xpusim("estimate", target)
    assert refusal.status == 2
    assert refusal.err.strip().endswith("; name det_infer/model.pdmodel.")


def test_a_file_for_each_weight(dense, tmp_path, xpusim):
    path = dense.path.rename(tmp_path / "__model__")
    for name, array in dense.weights.items():
        (tmp_path / name).write_bytes(stored(array))
    assert_is_dense(path)
    (tmp_path / "fc.b_0").unlink()
    assert xpusim("estimate", "__model__", "--dim", "batch=1").status == 0
    assert "fc.b_0, which is not there" in xpusim("run", "__model__", "--dim", "batch=1").err


def test_a_weight_is_not_looked_for_in_another_folder(p, tmp_path):
    p.fetch(p.op("elementwise_add", {"X": p.data([2]), "Y": p.weight("../w", normal(2))}))
    (tmp_path / "w").write_bytes(stored(normal(2)))
    (path := tmp_path / "inner" / "__model__").parent.mkdir()
    path.write_bytes(p.encoded())
    with pytest.raises(InvalidArgument, match="__params__, which is not there"):
        run(path, x=normal(2))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[:100], "is truncated"),
        (lambda data: b"\x08\x09", "no block of operators"),
        (lambda data: stored(W), "no Paddle program"),
        (lambda data: b'{"base_code": {}}', "give it the suffix .json"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: field(1, b""), "fetches no output"),
        (lambda data: field(1, field(4, b"")), "an operator has no type"),
        (lambda data: field(1, field(4, field(3, "fetch"))), "lacks its column or its variable"),
        (lambda data: data.replace(b"fc.w_0", b"fc.w_1", 1), "reads 'fc.w_0', which is no input"),
        (lambda data: data.replace(b"\x01x", b"\x01z", 1), "'x' is not declared as a dense tensor"),
        (lambda data: data.replace(b"\x08\x05", b"\x08\x17"), "type number 23"),
    ],
)
def test_a_damaged_program(dense, xpusim, damage, message):
    dense.path.write_bytes(damage(dense.encoded()))
    result = xpusim("estimate", "model.pdmodel", "--dim", "batch=1")
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_huge_program_is_refused(dense, monkeypatch):
    monkeypatch.setattr(messages, "MAX_ENTRIES", 20)
    with pytest.raises(Unimplemented, match="over 20 variables"):
        run(dense.path)
    os.truncate(dense.path, messages.MAX_BYTES + 1)
    with pytest.raises(Unimplemented, match="the limit for a program is 256 MiB"):
        run(dense.path)


@given(data=st.data())
def test_any_one_change_gives_a_result_or_a_clear_error(dense, data):
    encoded = bytearray(dense.encoded())
    encoded[data.draw(st.integers(0, len(encoded) - 1))] = data.draw(st.integers(0, 255))
    dense.path.write_bytes(encoded)
    try:
        outputs = run(dense.path, x=normal(2, 3))
    except XpusimError as error:
        outputs = str(error)
    assert outputs


def test_unsupported_operators_are_listed_at_once(p):
    """Paddle 2 has no `add`, so it is not taken for Paddle 3's."""
    y = p.op("svd", {"X": "made by no operator"}, {"Out": "first"})
    p.fetch(p.op("add", p.op("svd", [y, p.data([2])])))
    with pytest.raises(Unimplemented, match=r"add: 1 node.*\n  svd: 2 nodes, such as 'first'"):
        run(p.save())


def test_an_operand_that_would_be_ignored_is_refused(p):
    x = p.data(X.shape)
    p.fetch(p.op("conv2d", {"Input": x, "Filter": x, "ResidualData": x}, "Output"))
    with pytest.raises(Unimplemented, match="takes a tensor as 'ResidualData'"):
        run(p.save())


def test_an_output_that_only_training_has_is_refused(p):
    p.op("dropout", p.data([2]), {"Out": "y", "Mask": "mask"}, is_test=True)
    with pytest.raises(Unimplemented, match=r"output 1 of node 'y' \(dropout\)"):
        run(p.fetch("mask").save(), x=normal(2))


def test_a_users_operator_gets_its_slots_in_alphabetical_order(p):
    @kernels.register("less_twice", Backend.CPU, dtypes=[float32])
    def less_twice(ctx, x: Tensor, y: Tensor, *, times: int) -> Tensor:
        for _ in range(times):
            x = kernels.subtract(ctx, x, y)
        return x

    p.fetch(p.op("less_twice", {"Y": p.weight("w", X[0]), "X": p.data(X.shape)}, times=2))
    assert_gives(p.save(), X, X - 2 * X[0])


def test_the_page_lists_every_operator_and_every_rule_has_a_lowering():
    page = (Path(__file__).parents[2] / "docs" / "paddle-models.md").read_text()
    words = set(page.replace(",", " ").replace(".", " ").split())
    assert {op.rstrip("_") for op in (*LOWERINGS, *RULES) if "." not in op} - words == set()
    assert {rule.op for rule in RULES.values()} <= LOWERINGS.keys()


@pytest.mark.skipif(find_spec("paddle") is None, reason="Paddle is not installed")
def test_the_rules_name_the_operands_that_paddle_has():
    script = """
import json
from paddle.base.framework import OpProtoHolder
print(json.dumps({
    op: [each.name for each in (*proto.inputs, *proto.outputs, *proto.attrs)]
    for op, proto in OpProtoHolder.instance().op_proto_map.items()
}))
"""
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=True)
    paddles = json.loads(done.stdout.splitlines()[-1])
    strangers = {
        (op, name)
        for op in RULES.keys() & paddles.keys()
        for name in (*chain(*RULES[op].inputs), *RULES[op].outputs, *RULES[op].renamed)
        if name.strip("@*=") not in (*paddles[op], "-")
    }
    # A rule may serve several operators, and older releases.
    strangers -= {("multiclass_nms", name) for name in ("RoisNum", "Index", "NmsRoisNum")}
    assert {name for _, name in strangers} <= {"AxisTensor", "AxisTensorList", "target_tensor"}
