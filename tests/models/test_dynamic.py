"""Models whose data decides a branch, a number of rounds or a shape; and parts of models."""

import numpy as np
import onnx
import pytest
from graphs import A100, R200, XEON
from onnx import TensorProto
from small_models import assert_close, graph, model, node, normal, reference

from xpusim import runner
from xpusim.devices import InvalidArgument, ResourceExhausted, Unimplemented
from xpusim.models import decisions

BOOL, INT64 = TensorProto.BOOL, TensorProto.INT64


def launched(result, operator):
    return [
        each for each in getattr(result, "report", result).launches if each.operator == operator
    ]


def branching(rows=4):
    """A product feeds only the condition. One branch has another product, and the other none."""
    heavy = graph([node("MatMul", ["x", "w"], ["a"], "heavy")], outputs=["a"])
    light = graph([node("Neg", ["x"], ["b"], "light")], outputs=["b"])
    nodes = [
        node("MatMul", ["x", "w"], ["p"], "probe"),
        node("ReduceSum", ["p"], ["s"], keepdims=0),
        node("Greater", ["s", "zero"], ["c"]),
        node("If", ["c"], ["y"], "gate", then_branch=heavy, else_branch=light),
    ]
    weights = {"w": np.abs(normal(8, 8)), "zero": np.float32(0)}
    return model(nodes, {"x": [rows, 8]}, weights)


def doubling(limit=100.0):
    """Doubles x until its sum passes the limit, and collects each sum."""
    body = graph(
        [
            node("Add", ["v", "v"], ["next"], "double"),
            node("ReduceSum", ["next"], ["total"], keepdims=0),
            node("Less", ["total", "limit"], ["again"]),
        ],
        {"i": ([], INT64), "go": ([], BOOL), "v": [4]},
        outputs=["again", "next", "total"],
    )
    loop = node("Loop", ["", "yes", "x"], ["last", "y"], "grow", body=body)
    return model([loop], {"x": [4]}, {"limit": np.float32(limit), "yes": np.array(True)})


def selecting():
    nodes = [
        node("Greater", ["x", "zero"], ["mask"]),
        node("Compress", ["x", "mask"], ["kept"], "pick"),
        node("Exp", ["kept"], ["y"], "exp"),
    ]
    return model(nodes, {"x": [64]}, {"zero": np.float32(0)})


@pytest.mark.parametrize("device", [R200, A100, XEON])
@pytest.mark.parametrize(("sign", "products"), [(1, 2), (-1, 1)])
def test_a_run_follows_its_data_and_costs_what_decides(device, sign, products):
    x = sign * np.abs(normal(4, 8))
    result = runner.run(branching(), device, inputs={"x": x}, precision="float32")
    assert_close(result.outputs["y"], reference(branching(), x=x))
    assert list(result.outputs) == ["y"]
    assert len(launched(result, "linear")) == products
    assert len(launched(result, "read_back")) == (device != XEON)


def test_the_same_model_is_not_remembered_with_other_data():
    proto = selecting()
    for count in (3, 40):
        x = np.where(np.arange(64) < count, 1, -1).astype(np.float32)
        assert runner.run(proto, A100, inputs={"x": x}).outputs["y"].shape == (count,)


@pytest.mark.parametrize(("given", "products"), [("true", 2), ("False", 1), (0, 1)])
def test_an_estimate_takes_the_branch_that_it_is_told(given, products):
    result = runner.estimate(branching(), A100, assume={"gate": given})
    assert len(launched(result, "linear")) == products
    assert any("'gate'" in note and "--assume says" in note for note in result.notes)


@pytest.mark.parametrize("device", [R200, A100, XEON])
def test_a_loop_runs_until_its_condition_fails(device):
    result = runner.run(doubling(), device, inputs={"x": np.ones(4, np.float32)})
    assert result.outputs["y"].tolist() == [8, 16, 32, 64, 128]
    assert len(launched(result, "add")) == 5


def test_an_estimate_states_the_rounds_that_it_assumes():
    assumed = runner.estimate(doubling(), A100)
    assert len(launched(assumed, "add")) == 1
    assert any("assumed to be 1" in n and "--assume 'grow=N'" in n for n in assumed.notes)
    assert len(launched(runner.estimate(doubling(), A100, assume={"grow": 7}), "add")) == 7


def test_an_estimate_with_the_data_follows_it():
    result = runner.estimate(doubling(), A100, inputs={"x": np.ones(4, np.float32)})
    assert len(launched(result, "add")) == 5
    assert not any("assumed to be" in note for note in result.notes)


def test_a_loop_that_does_not_end_meets_the_limit(monkeypatch):
    monkeypatch.setattr(decisions, "MAX_ROUNDS", 50)
    with pytest.raises(ResourceExhausted, match=r"grow.*does not end within the limit of 50"):
        runner.run(doubling(), A100, inputs={"x": np.zeros(4, np.float32)})


def test_too_many_rounds_are_refused_before_the_first():
    with pytest.raises(ResourceExhausted, match="limit of 10,000 rounds"):
        runner.estimate(doubling(), A100, assume={"grow": 10**12})


def test_an_estimate_selects_everything_unless_it_is_told():
    def shape(**options):
        return list(runner.estimate(selecting(), A100, **options).outputs["y"].shape)

    assert shape() == [64]
    assert shape(assume={"pick": 5}) == [5]


@pytest.mark.parametrize(
    ("assume", "message"),
    [
        ({"pick": 65}, "at most 64"),
        ({"pick": -1}, "whole number"),
        ({"pick": "many"}, "needs one number"),
        ({"pik": 3}, "names 'pik', which is no tensor"),
    ],
)
def test_a_wrong_assumption_is_named(assume, message):
    with pytest.raises(InvalidArgument, match=message):
        runner.estimate(selecting(), A100, assume=assume)


def test_a_run_takes_no_assumption():
    with pytest.raises(InvalidArgument, match="--assume goes only with `estimate`"):
        runner.run(selecting(), A100, assume={"pick": 3})


def stretching():
    nodes = [
        node("ReduceSum", ["x"], ["total"], keepdims=1),
        node("Cast", ["total"], ["length"], to=INT64),
        node("ConstantOfShape", ["length"], ["filled"]),
        node("Add", ["filled", "total"], ["y"], "add"),
    ]
    return model(nodes, {"x": [2]})


def test_a_length_can_be_assumed_by_its_tensor():
    result = runner.estimate(stretching(), A100, assume={"length": 2**20})
    assert result.memory["gm"].peak_bytes >= 4 * 2**20
    assert launched(result, "sum")


def test_a_shape_that_explodes_is_an_error(xpusim):
    onnx.save(stretching(), "m.onnx")
    np.save("x.npy", np.float32([1e13, 1e13]))
    ran = xpusim("run", "m.onnx", "--input", "x=x.npy", "-d", A100)
    assert ran.status in (1, 2)
    assert "TiB" in ran.out + ran.err
    assert "Traceback" not in ran.err


def test_a_list_grows_in_a_loop():
    body = graph(
        [
            node("SequenceAt", ["rows", "i"], ["row"]),
            node("Exp", ["row"], ["e"]),
            node("SequenceInsert", ["so_far", "e", "front"], ["longer"]),
            node("Identity", ["go"], ["again"]),
        ],
        {"i": ([], INT64), "go": ([], BOOL)},
        outputs=["again", "longer"],
    )
    body.input.append(onnx.helper.make_tensor_sequence_value_info("so_far", 1, None))
    nodes = [
        node("SplitToSequence", ["x"], ["rows"], keepdims=0),
        node("SequenceLength", ["rows"], ["count"]),
        node("SequenceEmpty", [], ["none"]),
        node("Loop", ["count", "yes", "none"], ["all"], body=body),
        node("SequenceErase", ["all"], ["most"]),
        node("ConcatFromSequence", ["most"], ["y"], axis=1, new_axis=1),
    ]
    proto = model(nodes, {"x": [4, 3]}, {"yes": np.array(True), "front": np.int64(0)})
    x = normal(4, 3)
    assert_close(runner.run(proto, R200, inputs={"x": x}).outputs["y"], reference(proto, x=x))


@pytest.mark.parametrize(
    ("last", "message"), [("Identity", "output 'y' is a sequence"), ("Exp", "takes no sequence")]
)
def test_a_list_is_no_tensor(last, message):
    nodes = [node("SequenceConstruct", ["x", "x"], ["pair"]), node(last, ["pair"], ["y"])]
    with pytest.raises(Unimplemented, match=message):
        runner.estimate(model(nodes, {"x": [2]}), A100)


@pytest.mark.parametrize("device", [R200, A100, XEON])
@pytest.mark.parametrize("case", ["if_on_activation", "length_from_durations"])
def test_known_decisions_are_costed(shared, case, device):
    path = shared / "known-faults" / "models" / f"{case}.onnx"
    arrays = runner.load_arrays(path.with_suffix(".npz"))
    result = runner.run(path, device, inputs=arrays, precision="float32", what_if=False)
    for name, got in result.outputs.items():
        assert_close(got, arrays[f"out:{name}"], 1e-4)
    assert launched(result, "linear")


def with_unknown():
    nodes = [
        node("Relu", ["x"], ["a"], "first"),
        node("Mystery", ["a"], ["b"], "odd", domain="acme"),
        node("Exp", ["b"], ["c"], "second"),
        node("Neg", ["c"], ["y"], "third"),
    ]
    proto = model(nodes, {"x": [2, 8]})
    proto.opset_import.add(domain="acme", version=1)
    return proto


def test_an_unknown_operator_is_refused_with_the_ways_round_it():
    with pytest.raises(Unimplemented, match=r"(?s)acme\.Mystery.*--skip-unknown"):
        runner.estimate(with_unknown(), A100)


def test_an_estimate_goes_past_an_unknown_operator_and_says_so():
    report = runner.estimate(with_unknown(), A100, skip_unknown=True)
    assert [each.operator for each in report.launches] == ["relu", "uncosted", "exp", "neg"]
    assert report.latency_basis == "assumed"
    assert any("acme.Mystery is not costed" in note for note in report.notes)


def test_a_model_is_cut_at_named_tensors(xpusim):
    onnx.save(with_unknown(), "m.onnx")
    np.save("v.npy", v := normal(2, 8))
    for cut, name, wanted in (
        (("--cut-to", "a", "--input", "x=v.npy"), "a", np.maximum(v, 0)),
        (("--cut-from", "b", "--input", "b=v.npy"), "y", -np.exp(v)),
        (("--cut-from", "b", "--cut-to", "c", "--input", "b=v.npy"), "c", np.exp(v)),
    ):
        assert xpusim("run", "m.onnx", *cut, "--output", "out.npz").status == 0
        with np.load("out.npz") as saved:
            assert list(saved) == [name]
            assert_close(saved[name], wanted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut_to": ["cc"]}, "no tensor 'cc'"),
        ({"cut_from": ["c"], "cut_to": ["a"]}, "No output depends on 'c'"),
    ],
)
def test_a_wrong_cut_is_named(options, message):
    with pytest.raises(InvalidArgument, match=message):
        runner.estimate(with_unknown(), A100, **options)
