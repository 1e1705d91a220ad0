"""A measured row of a whole model, estimated as it was run."""

from xpusim import runner
from xpusim.configs import DeviceSpec
from xpusim.reports import Report
from xpusim.runner.options import Options
from xpusim.studies import architectures
from xpusim.studies.measurements import Row
from xpusim.studies.scores import Prediction

_FUSING = ("patterns", "batch-norm", "conv-fusion", "gemm-epilogues")


def predict_model(row: Row, spec: DeviceSpec) -> Prediction:
    """The estimate, less the launches that copy what PyTorch would only view."""
    report, views = estimate_model(row, spec)
    unreal = sum(launch.duration_us for launch in report.launches if launch.layer in views)
    share = 1 - unreal / report.latency_us
    estimates = (report.latency_us, *report.latency_range_us)
    return Prediction(row, spec.name, *(round(us * share, 6) for us in estimates))


def estimate_model(row: Row, spec: DeviceSpec) -> tuple[Report, set[str]]:
    """The report, and the layers that are views in PyTorch.

    GPUs were measured in eager mode. CPUs and XPUs ran a compiled graph, with every pass.
    """
    model = architectures.build(
        row.text("model"), row.integer("batch"), row.integer("image_size_or_seq")
    )
    dtype = row.text("dtype")
    options = Options(
        precision="native" if dtype == "unknown" else dtype, what_if=False, checks=False
    )
    if row.text("layout") == "nhwc":
        options["layouts"] = {"input": "NHWC"}
    if spec.kind == "gpu":
        options["no_pass"] = _FUSING if "layouts" in options else (*_FUSING, "layout")
    report = runner.estimate(model, spec, **options)
    views = {
        node.name
        for node in model.graph.node
        if any(entry.key == architectures.VIEW for entry in node.metadata_props)
    }
    return report, views
