"""Corners of ONNX's operators and types that its own node tests leave out."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from small_models import assert_close, model, node, normal, reference

from xpusim import runner
from xpusim.devices import InvalidArgument

ENDS = np.float32([-np.inf, -1, 1, np.inf])
CODES = {
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
    "float64": TensorProto.DOUBLE,
}


def run(proto, device="xeon-8380", precision="float32", **inputs):
    return runner.run(proto, device, inputs=inputs, precision=precision).outputs["y"]


@pytest.mark.parametrize("bounds", [{}, {"min": 0.0}, {"max": 0.5}, {"min": -np.inf}])
@pytest.mark.parametrize("given_as", ["attributes", "weights", "inputs"])
def test_a_bound_that_clip_lacks_is_the_types_limit(bounds, given_as):
    arrays = {name: np.array(bound, np.float32) for name, bound in bounds.items()}
    clip = node("Clip", ["x", *(name * (name in bounds) for name in ("min", "max"))], ["y"])
    inputs = {"x": ENDS} | (arrays if given_as == "inputs" else {})
    shapes = {name: list(array.shape) for name, array in inputs.items()}
    if given_as == "attributes":
        proto = model([node("Clip", ["x"], ["y"], **bounds)], shapes, opset=7)
    else:
        proto = model([clip], shapes, arrays if given_as == "weights" else {})
    np.testing.assert_array_equal(run(proto, **inputs), reference(proto, **inputs))


@pytest.mark.parametrize("dtype", CODES)
def test_clips_limit_follows_the_type(dtype):
    x = ENDS.astype(dtype)
    largest, code = float(ml_dtypes.finfo(x.dtype).max), CODES[dtype]
    wanted = [-largest, -1, 1, largest]
    proto = model([node("Clip", ["x"], ["y"])], {"x": ([4], code)})
    for precision in ("native", "float32"):
        assert run(proto, "a100-sxm4-80g", precision, x=x).tolist() == wanted
    if dtype != "float64":
        proto = model([node("Clip", ["x"], ["y"])], {"x": [4]})
        assert run(proto, "a100-sxm4-80g", dtype, x=ENDS).tolist() == wanted


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("opset", [18, 19, 20, 21])
def test_group_normalization_scales_by_group_until_opset_21(opset, groups):
    x, (scale, bias) = normal(2, 6, 3, 2), normal(2, groups if opset < 21 else 6)
    norm = node("GroupNormalization", ["x", "s", "b"], ["y"], num_groups=groups)
    proto = model([norm], {"x": list(x.shape)}, {"s": scale, "b": bias}, opset=opset)
    assert_close(run(proto, x=x), reference(proto, x=x))


@pytest.mark.parametrize(
    ("gains", "attrs", "cause"),
    [(6, {}, "a value for each of the 2 groups"), (2, {"axis": 1}, "Unrecognized attribute")],
)
def test_an_old_group_normalization_is_still_checked(gains, attrs, cause):
    norm = node("GroupNormalization", ["x", "s", "s"], ["y"], num_groups=2, **attrs)
    with pytest.raises(InvalidArgument, match=cause):
        runner.estimate(model([norm], {"x": [1, 6, 2]}, {"s": normal(gains)}, opset=18))


def test_interpolated_integers_are_rounded_to_the_nearest():
    """As ONNX's reference evaluator does. ONNX Runtime truncates, which darkens an image."""
    x = np.random.default_rng(0).integers(0, 256, (1, 2, 5, 5), np.uint8)

    def resize(code):
        nodes = [node("Resize", ["x", "", "s"], ["y"], mode="linear")]
        return model(nodes, {"x": (list(x.shape), code)}, {"s": np.float32([1, 1, 2, 2])})

    exact = reference(resize(TensorProto.FLOAT), x=x.astype(np.float32))
    np.testing.assert_array_equal(run(resize(TensorProto.UINT8), x=x), np.rint(exact))


@pytest.mark.parametrize("count", [3, 1500])
@pytest.mark.parametrize("name", ["BFLOAT16", "FLOAT16", "INT8", "UINT8", "INT16"])
def test_a_narrow_weight_in_a_list_of_int32_keeps_its_values(name, count):
    values = (np.arange(count) % 100 - 50 * (name != "UINT8")).tolist()
    weight = helper.make_tensor("w", getattr(TensorProto, name), [count], values)
    assert weight.int32_data
    nodes = [node("Cast", ["w"], ["f"], to=TensorProto.FLOAT), node("Add", ["x", "f"], ["y"])]
    assert run(model(nodes, {"x": [1]}, {"w": weight}), x=np.float32([0])).tolist() == values
