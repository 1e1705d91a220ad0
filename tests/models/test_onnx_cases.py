"""Ordinary files with awkward traits, against ONNX Runtime's recorded outputs."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import assert_close, model, node, normal

from xpusim import runner

CASES = [
    "auto_pad_same_upper",
    "ceil_mode",
    "constant_nodes_unnamed",
    "dynamic_batch",
    "external_data",
    "float16",
    "initializers_as_inputs",
    "qdq",
]
DEVICES = ["kunlun-r200", "kunlun-k200", "a100-sxm4-80g", "xeon-8380"]


def test_no_case_is_left_out(shared):
    assert sorted(path.stem for path in (shared / "onnx-cases").glob("*.onnx")) == CASES


@pytest.mark.parametrize("precision", ["float32", "native"])
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_outputs_match(shared, case, device, precision):
    path = shared / "onnx-cases" / f"{case}.onnx"
    arrays = runner.load_arrays(path.with_suffix(".npz"))
    result = runner.run(path, device, inputs=arrays, precision=precision, what_if=False)
    assert result.report.findings == []
    expected = {name[4:]: array for name, array in arrays.items() if name.startswith("out:")}
    assert result.outputs.keys() == expected.keys()
    for name, wanted in expected.items():
        tolerance = 1e-5 if precision == "float32" and case != "float16" else 2e-3
        if (case, precision) == ("qdq", "native"):
            tolerance = 0.0138 / np.abs(wanted).max()  # one step of its output
        assert_close(result.outputs[name], wanted, tolerance)
    is_labelled = any("reference arithmetic" in note for note in result.report.notes)
    assert is_labelled == ((device, precision) == ("kunlun-k200", "float32"))


@pytest.mark.parametrize("case", CASES)
def test_the_command_checks_a_case_and_an_estimate_gives_its_report(xpusim, shared, case):
    path = shared / "onnx-cases" / f"{case}.onnx"
    common = (path, "--inputs", arrays := path.with_suffix(".npz"), "--precision", "float32")
    ran = xpusim("run", *common, "--expect", arrays, "--json", "run.json")
    assert (ran.status, ran.err) == (0, "")
    estimated = xpusim("estimate", *common, "--json", "-")
    assert json.loads(estimated.out) == json.loads(Path("run.json").read_text())


def test_outputs_keep_the_models_names(xpusim):
    names = ["/head/Relu_output_0", "logits:0", "file", "../up", "17", "\N{SNOWMAN} = a b"]
    nodes = [node("Add", ["x", f"w{i}"], [name]) for i, name in enumerate(names)]
    weights = {f"w{i}": np.float32(i) for i in range(len(names))}
    onnx.save(model(nodes, {"x": [2]}, weights, [*names, "x", "w3"]), "odd.onnx")
    np.save("x.npy", x := normal(2))
    assert xpusim("run", "odd.onnx", "--input", "x=x.npy", "--output", "out.npz").status == 0
    with np.load("out.npz") as saved:
        assert list(saved) == [*names, "x", "w3"]
        for i, name in enumerate(names):
            np.testing.assert_array_equal(saved[name], x + i)
        np.testing.assert_array_equal(saved["x"], x)
        assert saved["w3"] == 3
