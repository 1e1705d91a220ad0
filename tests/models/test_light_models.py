"""The nine networks that come with onnx. `benchmarks/l3_plans.py` has the whole table of plans."""

from pathlib import Path

import onnx
import pytest
from exact_placement import optimum_seconds

from xpusim import runner
from xpusim.configs import load_spec
from xpusim.runner import Shaped
from xpusim.runner.models import ModelJob

NAMES = [
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
]


def light(name):
    return Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx"


@pytest.mark.parametrize("device", ["kunlun-r200", "a100-sxm4-80g", "xeon-8380"])
@pytest.mark.parametrize("name", NAMES)
def test_it_is_estimated_with_no_findings(name, device):
    report = runner.estimate(light(name), device, what_if=False)
    assert report.findings == []
    assert [output.shape[:2] for output in report.outputs.values()] == [[1, 1000]]
    nodes = onnx.load(light(name)).graph.node
    named = {name for layer in report.model.layers for name in (layer.name, *layer.fused)}
    assert named >= {node.name for node in nodes if node.op_type in ("Conv", "Gemm")}


def test_a_model_exported_for_one_image_takes_eight():
    inputs = {"data_0": Shaped((8, 3, 224, 224))}
    report = runner.estimate(light("squeezenet"), inputs=inputs, what_if=False)
    assert [output.shape for output in report.outputs.values()] == [[8, 1000, 1, 1]]


@pytest.mark.parametrize(
    ("name", "mebibytes"), [("inception_v1", 1), ("squeezenet", 2), ("resnet50", 4)]
)
def test_the_best_plan_beats_the_others_and_is_near_the_optimum(name, mebibytes):
    spec = load_spec("kunlun-r200", {"l3.size": mebibytes * 2**20})
    none, paddle, best = (
        runner.estimate(light(name), spec, l3_plan=plan, what_if=False).latency_us
        for plan in ("none", "paddle", "best")
    )
    assert best <= min(none, paddle)
    plan = ModelJob(light(name), spec, {}, values=False).plan
    bound = optimum_seconds(plan.problem, spec.l3.size)
    assert 0.999 * bound <= plan.problem.seconds(plan.offsets) <= 1.02 * bound
