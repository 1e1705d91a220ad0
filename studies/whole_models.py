"""A measured row of a whole model, estimated as it was run."""

from pathlib import Path

import onnx

from xpusim import runner
from xpusim.configs import DeviceSpec
from xpusim.reports import Report
from xpusim.runner.options import Options
from xpusim.studies import architectures
from xpusim.studies.experiments import Rigs
from xpusim.studies.measurements import Row
from xpusim.studies.pytorch.prediction import exported, predict_run
from xpusim.studies.pytorch.runs import TORCH_PRECISIONS, is_channels_last, practice_of
from xpusim.studies.scores import Prediction

_FUSING = ("patterns", "attention", "batch-norm", "conv-fusion", "gemm-epilogues")


def predict_whole(row: Row, rigs: Rigs, folder: Path) -> Prediction:
    """An inference is of a graph, if there is one of that name or the device ran a compiled one."""
    has_graph = row.family == "model" and row.text("model") in architectures.NAMES
    if not has_graph or row.text("dtype") in TORCH_PRECISIONS:
        spec = rigs.spec(row, folder, practice_of(row).stack)
        if row.family != "model" or spec.kind == "gpu":
            return predict_run(row, spec, folder)
    spec = rigs.spec(row, folder)
    report = estimate_model(row, spec, None if has_graph else exported(row, folder))
    return Prediction(row, spec.name, report.latency_us, *report.latency_range_us)


def estimate_model(row: Row, spec: DeviceSpec, model: onnx.ModelProto | None = None) -> Report:
    """The report for a row's model, under the passes that stand for how it was run.

    GPUs were measured in eager mode. CPUs and XPUs ran a compiled graph, whose stack was
    fitted with every pass but the one that fuses attention.
    """
    model = model or architectures.build(
        row.text("model"), row.integer("batch"), row.integer("image_size_or_seq")
    )
    dtype = row.text("dtype")
    options = Options(
        precision="native" if dtype == "unknown" else dtype, what_if=False, checks=False
    )
    if is_channels_last(row):
        options["layouts"] = {"input": "NHWC"}
    options["no_pass"] = ("attention",)
    if spec.kind == "gpu":
        # Eager mode fuses nothing, but it keeps a permuted image channels-last, as `layout` does.
        options["no_pass"] = _FUSING
    return runner.estimate(model, spec, **options)
