"""Forms of tensor and math operators that ONNX's node tests miss, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from onnx import helper, numpy_helper

from xpusim import runner
from xpusim.configs import load_spec
from xpusim.devices import InvalidArgument

DEVICES = [load_spec(n) for n in ("kunlun-r200", "kunlun-k200", "a100-sxm4-80g", "xeon-8380")]
X = np.random.default_rng(0).integers(-32, 32, (2, 4, 6)).astype(np.float32) / 4
IMAGE, EMPTY, SCALAR = X.reshape(1, 4, 2, 6), X[:, :0], X[0, 0, 0, ...]
F, I = np.float32, np.int64  # noqa: E741


def one_node(op, opset, x, *weights, outputs=1, **attrs):
    """A model of the input x. The node's other inputs are weights, absent, or "x" again."""
    names = [w if isinstance(w, str) else f"w{i}" for i, w in enumerate(weights)]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], results, **attrs)],
        op,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [
            numpy_helper.from_array(np.asarray(weight), name)
            for name, weight in zip(names, weights, strict=True)
            if not isinstance(weight, str)
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def reference(model, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})


def simulate(model, x, device=DEVICES[0]):
    result = runner.run(model, device, inputs={"x": x})
    assert not result.report.findings
    return list(result.outputs.values()), [launch.name for launch in result.report.launches]


def compare(op, opset, x, *weights, **attrs):
    model = one_node(op, opset, x, *weights, **attrs)
    outputs, launches = simulate(model, x)
    for got, want in zip(outputs, reference(model, x), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True)
    return launches


def form(launches, op, opset, *operands, **attrs):
    return pytest.param(launches.split(), op, opset, operands, attrs, id=f"{op}-{opset}")


FORMS = [
    form("slice", "Slice", 9, X, starts=[1, -3], ends=[9, -1], axes=[1, 2]),
    form("slice", "Slice", 9, X, starts=[1], ends=[2]),
    form("", "Slice", 13, X, I([0]), I([2**63 - 1]), I([-1])),
    form("", "Slice", 13, X, I([3]), I([1]), I([1])),
    form("relu6", "Clip", 7, X, min=0.0, max=6.0),
    form("clip", "Clip", 7, X, max=0.5),
    form("relu6", "Clip", 13, X, F(0), F(6)),
    form("clip", "Clip", 13, X, F(0)),
    form("relu", "Clip", 13, X, F(0), F(np.inf)),
    form("clip", "Clip", 13, X, F(2), F(1)),
    form("clip", "Clip", 13, SCALAR, "", F(-9)),
    form("clip", "Clip", 13, I(X), I(0), I(6)),
    form("clip", "Clip", 13, X),
    form("", "Clip", 13, I(X)),
    form("pad", "Pad", 7, X, pads=[0, 1, -2, 1, 0, 3], value=1.5),
    form("pad", "Pad", 7, X, pads=[0, 1, 2, 0, 3, 1], mode="reflect"),
    form("pad", "Pad", 11, X, I([0, -1, 2, 0, 2, -3]), mode="edge"),
    form("pad", "Pad", 18, X, I([1, 2]), F(-np.inf), I([-1])),
    form("pad", "Pad", 13, EMPTY, I([0, 1, 0, 0, 1, 0]), F(2)),
    form("", "Pad", 13, X, I([0] * 6)),
    form("split", "Split", 7, X, axis=2, split=[1, 0, 5], outputs=3),
    form("split", "Split", 11, X, axis=-2, outputs=2),
    form("", "Split", 13, X),
    form("concat", "Concat", 7, X, EMPTY, "x", axis=1),
    form("", "Concat", 13, X, axis=0),
    form("", "Concat", 13, EMPTY, "x", axis=2),
    form("reduce_sum", "ReduceSum", 11, X, axes=[-1, 0], keepdims=0),
    form("reduce_sum cast", "ReduceSum", 11, np.int32(X)),
    form("reduce_mean", "ReduceMean", 13, X, axes=[1, 2]),
    form("reduce_mean", "ReduceMean", 13, np.int32(X), axes=[1]),
    form("reduce_max", "ReduceMax", 7, X, axes=[1], keepdims=0),
    form("", "ReduceMin", 13, SCALAR),
    form("reduce_prod", "ReduceProd", 13, X / 8, axes=[0]),
    form("abs reduce_sum", "ReduceL1", 13, X, axes=[1]),
    form("square reduce_sum", "ReduceSumSquare", 13, X / 4, axes=[0]),
    form("topk", "TopK", 9, X, k=3, axis=1, outputs=2),
    form("topk", "TopK", 10, X, I([6]), outputs=2),
    form("argmax", "ArgMax", 7, X, axis=2),
    form("argmin", "ArgMin", 13, X[0, 0], keepdims=0, select_last_index=1),
    form("cumsum", "CumSum", 11, X, I(-2), exclusive=1, reverse=1),
    form("", "Dropout", 7, X, ratio=0.3),
    form("", "Dropout", 13, X, F(0.3), np.bool_(False)),
    form("", "Expand", 8, X, I([1, 1, 4, 1])),
    form("expand", "Expand", 8, SCALAR, I([2, 3])),
    form("", "Expand", 13, X[:, :1], I([0, 1])),
    form("", "Tile", 7, X, I([1, 1, 1])),
    form("tile", "Tile", 7, X, I([2, 1, 3])),
    form("transpose", "DepthToSpace", 7, IMAGE, blocksize=2),
    form("transpose", "SpaceToDepth", 7, IMAGE, blocksize=2),
    form("gather", "Gather", 7, X, I(-1), axis=1),
    form("gather", "Gather", 13, X[0, 0], np.int32(2)),
    form("", "Gather", 13, X, I([])),
    form("take_along_axis", "GatherElements", 11, X, I([[[-1, 0]] * 5]), axis=1),
    form("gather_nd", "GatherND", 11, X, I([1, -1, 2])),
    form("triu", "Trilu", 14, X, I(-(2**40))),
    form("add", "Sum", 7, X, "x"),
    form("add add divide", "Mean", 8, X, "x", F([1])),
    form("pow", "Pow", 7, X, F(2)),
    form("pow", "Pow", 13, X, I(3)),
    form("pow", "Pow", 13, SCALAR, F([[2]])),
    form("fmod", "Mod", 10, X, F(-1.5), fmod=1),
    form("prelu", "PRelu", 7, X, F([[0.5], [2], [-1], [0]])),
    form("hardsigmoid", "HardSigmoid", 7, SCALAR),
    form("selu", "Selu", 7, SCALAR),
    form("mish", "Mish", 18, X * 16),
    form("softplus", "Softplus", 7, X * 16),
    form("sign", "Sign", 9, SCALAR),
    form("less_than", "Less", 7, X, F(0)),
    form("isnan", "IsNaN", 9, X),
]


@pytest.mark.parametrize(("launches", "op", "opset", "operands", "attrs"), FORMS)
def test_values_and_launches(launches, op, opset, operands, attrs):
    assert compare(op, opset, *operands, **attrs) == launches


@pytest.mark.parametrize(("launches", "op", "opset", "operands", "attrs"), FORMS)
def test_halves_agree_with_float32(request, launches, op, opset, operands, attrs):
    """The inputs are exact in every type, so only the results are rounded."""
    wanted = reference(one_node(op, opset, *operands, **attrs), operands[0])
    for turn, (dtype, tolerance) in enumerate([(np.float16, 2e-3), (bfloat16, 2e-2)]):
        narrow = [x.astype(dtype) if getattr(x, "dtype", 0) == F else x for x in operands]
        device = DEVICES[(request.node.callspec.indices["op"] + turn) % len(DEVICES)]
        outputs, _ = simulate(one_node(op, opset, *narrow, **attrs), narrow[0], device)
        for got, want in zip(outputs, wanted, strict=True):
            assert got.dtype == (dtype if want.dtype == F else want.dtype)
            np.testing.assert_allclose(F(got), F(want), tolerance, 1e-6, strict=True)


BOUNDS = st.integers(-8, 8) | st.sampled_from([-(2**63), 2**62])


@settings(max_examples=40)
@given(
    st.lists(st.tuples(BOUNDS, BOUNDS, st.sampled_from([-7, -2, -1, 1, 3])), min_size=2, max_size=2)
)
def test_slices_clamp_as_onnx_says(cuts):
    starts, ends, steps = map(I, zip(*cuts, strict=True))
    compare("Slice", 13, X, starts, ends, I([-1, 1]), steps)


def test_a_norm_does_not_overflow_in_its_squares():
    x = np.float16([3000, 4000])
    assert simulate(one_node("ReduceL2", 13, x), x)[0][0].tolist() == [5000]


def test_a_narrow_base_keeps_its_wide_exponent():
    x = np.float16([60000])
    assert simulate(one_node("Pow", 13, x, F(0.9)), x)[0][0] == np.float16(60000**0.9)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (one_node("Gather", 13, X, I([0, 4]), axis=1), "index 4 is outside axis 1 .* length is 4"),
        (one_node("Split", 13, X, axis=1, outputs=3), "4 does not split into 3 equal parts"),
        (one_node("Concat", 13, X, X[:1], axis=1), "may differ only along axis 1"),
        (one_node("Expand", 13, X, I([5])), "do not broadcast"),
        (one_node("Pad", 13, X, I([1, 1])), "two pads for each of 3 axes"),
        (one_node("ReduceSum", 11, X, axes=[3]), "no axis 3"),
    ],
)
def test_bad_nodes_are_named(model, cause):
    with pytest.raises(InvalidArgument, match=f"Node .*{model.graph.name}.*{cause}"):
        simulate(model, X)
