"""A report in the terminal says each thing once, and answers the reader's first question."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from xpusim import runner
from xpusim.configs.installing import install_command
from xpusim.devices import ResourceExhausted
from xpusim.runner.programs import execute

ROOT = Path(__file__).resolve().parents[2]
COURSE = ROOT / "docs/course"


def text(report):
    return " ".join(str(report).split())


def opening(report):
    return " ".join(report.overview.sentences)


@pytest.fixture
def linear(tmp_path):
    """A weight of 4 MiB, and 4 KiB of input and of output for each item."""
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", 1024]) for n in "xy")
    weight = numpy_helper.from_array(np.ones((1024, 1024), np.float32), "w")
    node = helper.make_node("MatMul", ["x", "w"], ["y"], name="product")
    graph = helper.make_graph([node], "linear", [x], [y], [weight])
    onnx.save(helper.make_model(graph), path := tmp_path / "linear.onnx")
    return path


def test_a_lone_launchs_overhead_is_said_once():
    said = opening(runner.run(COURSE / "1_buffers.py").report)
    assert (said.count("launching"), "constant" in said) == (1, True)


def test_a_clean_run_says_so_only_if_it_was_checked():
    for checks in (True, False):
        report = runner.run(COURSE / "1_buffers.py", checks=checks).report
        assert opening(report).startswith("The checks found no bugs.") == checks


def test_a_lines_advice_is_in_the_opening_and_at_its_line_only():
    said = text(runner.run(COURSE / "6_tiles.py").report)
    assert said.lower().count("add one element of padding") == 2
    assert '"Banks" is' in said


def test_only_passes_that_did_something_are_listed():
    model = ROOT / "examples/tiny_resnet.onnx"
    said = text(runner.estimate(model, "t4", dims={"batch": 2}, no_pass=["layout"]))
    assert ("batch-norm" in said, "layout off" in said, "experts" in said) == (True, True, False)


def test_a_small_models_narrower_type_pays_for_its_casts(linear):
    before, after = (
        runner.estimate(linear, "t4", dims={"batch": 16}, precision=each)
        for each in ("native", "float16")
    )
    (change,) = (each for each in before.overview.changes if each.kind == "precision")
    assert change.share == pytest.approx(1 - after.latency_us / before.latency_us, abs=0.03)


def test_a_model_that_does_not_fit_says_by_how_much(linear):
    with pytest.raises(ResourceExhausted) as stop:
        runner.estimate(linear, "t4", dims={"batch": 2**21}, overrides={"gm.size": "10 GiB"})
    said = opening(stop.value.report)
    assert "needs 16 GiB, which is 6.004 GiB more than there is. The largest batch" in said


def test_a_missing_package_is_installed_into_this_python():
    assert sys.executable in install_command("torch")


class TestPyTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    def test_advice_is_given_once(self, torch):
        with runner.VirtualCard("a100-sxm4-80g", values=False) as card:
            model = torch.nn.Linear(2048, 2048, device="cuda")
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for _ in range(3):
                model(torch.zeros(4096, 2048, device="cuda")).sum().backward()
                optimizer.step()
        assert text(card.report()).lower().count("allow tf32") == 1

    def test_a_script_that_does_not_fit_says_what_was_missing(self, torch, tmp_path):
        (script := tmp_path / "full.py").write_text(
            "import torch\n"
            "held = [torch.empty(6 * 2**30, dtype=torch.uint8, device='cuda') for _ in range(2)]\n"
        )
        options = {"overrides": {"gm.size": "10.5 GiB"}}  # the context takes half a GiB
        said = opening(execute(str(script), (), "t4", options, values=False).report)
        assert "asked for 6 GiB, which is 2 GiB more than was free" in said
        assert "try a smaller batch" in said
