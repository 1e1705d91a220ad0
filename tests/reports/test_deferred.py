"""What-if figures and advice are worked out when they are read, and no view can tell."""

import copy
import pickle

import pytest
from graphs import A100, R200, Net

from xpusim import devices, kernels, reports
from xpusim.models.passes import PassManager
from xpusim.reports import launches, layers
from xpusim.runner.models import forget_models


def estimate(device):
    net = Net()
    y = net.Relu(net.batch_norm(net.conv(net.input(2, 3, 32, 32))))
    return net.estimate(y, device, what_if=True, precision="float16")


@pytest.mark.parametrize(
    ("owner", "function", "read"),
    [
        (PassManager, "savings", lambda report: report.model.passes),
        (layers, "l3_curve", lambda report: report.model.l3_curve),
        (launches, "advise", lambda report: report.launches[0].advice),
    ],
)
def test_a_figure_is_worked_out_once_and_only_when_read(owner, function, read, monkeypatch):
    forget_models()
    calls, real = [], getattr(owner, function)
    monkeypatch.setattr(owner, function, lambda *given: calls.append(1) or real(*given))
    report = estimate(R200)
    assert report.latency_us >= report.launches[0].duration_us
    assert not calls
    assert read(report) is read(report)
    assert calls == [1]


@pytest.mark.parametrize("device", [R200, A100])
@pytest.mark.parametrize(
    "through",
    [
        lambda report: report,
        copy.copy,
        copy.deepcopy,
        lambda report: pickle.loads(pickle.dumps(report)),
        lambda report: report.model_copy(),
        lambda report: type(report)(**dict(report)),
        lambda report: type(report).model_validate(report.model_dump()),
        lambda report: type(report).model_validate_json(report.model_dump_json()),
    ],
)
def test_an_unread_report_is_as_whole_as_a_stored_one(device, through, tmp_path):
    (tmp_path / "stored.json").write_text(estimate(device).to_json())
    stored = reports.load(tmp_path / "stored.json")
    assert stored.model.passes
    assert through(estimate(device)) == stored
    assert repr(through(estimate(device))) == repr(stored)


def test_the_json_schema_describes_the_deferred_fields():
    for mode in ("validation", "serialization"):
        schema = reports.Report.model_json_schema(mode=mode)
        assert "launches" in schema["required"]
        assert "advice" in schema["$defs"]["LaunchReport"]["properties"]


@pytest.mark.parametrize("through", [lambda report: report, copy.deepcopy])
def test_changing_a_row_leaves_like_rows_alone(through):
    ctx = devices.create(R200, values=False)
    x = ctx.random(64)
    for _ in range(2):
        kernels.call(ctx, "relu", x)
    report = through(reports.summarize(ctx))
    changed, other = report.launches
    before = other.model_dump()
    changed.waits_for.append(7)
    changed.traffic["gm"].read_bytes = 1
    assert other.model_dump() == before
    assert report.model_dump()["launches"][0]["traffic"]["gm"]["read_bytes"] == 1
