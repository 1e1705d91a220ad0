"""Inputs that are also initializers: weights, unless the caller gives them."""

import numpy as np
import onnx
import pytest
from small_models import assert_close, model, node, normal, reference

from xpusim import runner
from xpusim.devices import InvalidArgument

X, STORED, FED = normal(1, 3), np.float32([[1, 2, 3]]), np.float32([[100, 200, 300]])
SUM = model([node("Add", ["x", "w"], ["y"])], {"w": [1, 3], "x": [1, 3]}, {"w": STORED})


def test_one_model_takes_the_default_or_the_callers_value_in_turn():
    loaded = runner.Model(SUM, "t4")
    for inputs in ({"x": X}, {"x": X, "w": FED}, {"x": X, "w": -FED}, {"x": X}):
        result = loaded.run(inputs)
        assert_close(result.outputs["y"], reference(SUM, **inputs))
        assert not result.report.notes


def test_other_defaults_of_the_same_shape_are_told_apart():
    proto = model([node("Sub", ["a", "b"], ["y"])], {"a": [1, 3], "b": [1, 3]}, {"a": X, "b": X})
    loaded = runner.Model(proto, "t4")
    for inputs in ({"a": FED}, {"b": FED}):
        assert_close(loaded.run(inputs).outputs["y"], reference(proto, **inputs))


@pytest.mark.parametrize(
    "flags", [["--inputs", "both.npz"], ["--input", "x=x.npy", "--input", "w=w.npy"]]
)
def test_it_is_fed_from_the_command_line(xpusim, flags):
    onnx.save(SUM, "m.onnx")
    np.savez("both.npz", x=X, w=FED)
    np.save("x.npy", X)
    np.save("w.npy", FED)
    assert xpusim("run", "m.onnx", *flags, "--output", "y.npz").status == 0
    with np.load("y.npz") as saved:
        assert_close(saved["y"], X + FED)


def test_its_open_dimensions_come_from_the_default_or_from_its_shape():
    proto = model([node("Add", ["x", "w"], ["y"])], {"x": [1, 3], "w": ["n", 3]}, {"w": STORED})
    assert runner.run(proto, "t4").outputs["y"].shape == (1, 3)
    assert runner.run(proto, "t4", inputs={"w": runner.Shaped((5, 3))}).outputs["y"].shape == (5, 3)


def test_its_leading_dimension_is_no_batch():
    report = runner.estimate(SUM, "t4", dims={"batch": 8}, inputs={"w": runner.Shaped((1, 3))})
    assert report.model.batch == 8
    with pytest.raises(InvalidArgument, match=r"'w' is \[8, 3\], but small takes \[1, 3\]"):
        runner.estimate(SUM, "t4", dims={"batch": 8}, inputs={"w": runner.Shaped((8, 3))})


def test_it_may_decide_a_shape():
    inputs = {"x": [1, 3], "s": ([2], onnx.TensorProto.INT64)}
    loaded = runner.Model(model([node("Reshape", ["x", "s"], ["y"])], inputs, {"s": [1, 3]}), "t4")
    assert loaded.run({"x": X}).outputs["y"].shape == (1, 3)
    assert loaded.run({"x": X, "s": np.int64([3, 1])}).outputs["y"].shape == (3, 1)


def test_a_weight_that_is_no_input_cannot_be_fed():
    proto = model([node("Add", ["x", "w"], ["y"])], {"x": [1, 3]}, {"w": STORED})
    with pytest.raises(InvalidArgument, match="has no input 'w'"):
        runner.estimate(proto, "t4", inputs={"w": runner.Shaped((1, 3))})
