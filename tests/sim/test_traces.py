"""A trace is plain data: it travels, and it can be costed for other specs."""

import io
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xpusim import devices, kernels, reports, runner
from xpusim.devices import InvalidArgument, ResourceExhausted
from xpusim.runner import Shaped
from xpusim.runner.job import start
from xpusim.sim import timeline
from xpusim.sim.pricing import price
from xpusim.sim.trace import Launch

EXAMPLES = Path(__file__).parents[2] / "examples"
SQUEEZENET = Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx"
UNFOLD = {"inputs": {"x": Shaped((4, 32, 64, 64))}, "attrs": {"kernel_sizes": [3, 3]}}
IN_ANOTHER_PROCESS = """import pickle, sys
from xpusim import reports
sys.stdout.write(reports.summarize(pickle.load(sys.stdin.buffer)).to_json())"""


def two_streams(ctx):
    staged, side = ctx.host.random((64, 256)), ctx.stream("side")
    x = ctx.empty(staged.shape)
    with ctx.on(side):
        ctx.copy(x, staged)
    y = kernels.call(ctx, "softmax", ctx.random((64, 256)))
    ctx.current_stream.wait(side)
    kernels.call(ctx, "matmul", x, y.permute([1, 0]))
    ctx.synchronize()


def figures(report):
    """All but what only a model's graph can tell."""
    return report.model_dump(exclude={"model": {"passes", "largest_batch"}})


JOBS = {
    "operator": ("unfold", "kunlun-r200", UNFOLD),
    "streams": (two_streams, "t4", {}),
    "model": (SQUEEZENET, "kunlun-r200", {}),
    "fallback": (SQUEEZENET, "t4", {"on_cpu": ["softmax"]}),
    "tiles": (str(EXAMPLES / "kernels/matmul.py"), "a100-sxm4-80g", {}),
    "findings": (str(EXAMPLES / "faults/use_after_free.py"), None, {}),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_pickled_trace_gives_the_same_report_in_another_process(job, tmp_path):
    target, device, options = JOBS[job]
    result = runner.run(target, device, **options)
    command = [sys.executable, "-c", IN_ANOTHER_PROCESS]
    done = subprocess.run(command, input=pickle.dumps(result.trace), capture_output=True)
    assert done.returncode == 0, done.stderr
    (tmp_path / "there.json").write_bytes(done.stdout)
    assert result.report.launches
    assert figures(reports.load(tmp_path / "there.json")) == figures(result.report)


@pytest.mark.parametrize("job", JOBS)
def test_a_trace_holds_no_live_object(job):
    modules = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    target, device, options = JOBS[job]
    Watching(io.BytesIO(pickle.dumps(runner.run(target, device, **options).trace))).load()
    live = ("xpusim.devices", "xpusim.kernels", "xpusim.models", "xpusim.memory.allocation")
    assert "xpusim.sim.trace" in modules
    assert not [each for each in modules if each.startswith(live)]


@pytest.mark.parametrize(
    ("job", "device", "overrides"),
    [
        ("operator", "kunlun-r200", {"l3.size": "1 MiB"}),
        ("operator", "kunlun-r200", {"gm.bandwidth": "100 GB/s", "host.stack": "eager"}),
        ("streams", "l4", {}),
        ("model", "kunlun-r200", {"l3.size": "1 MiB"}),
        ("model", "kunlun-r200", {"l3.size": 0}),
    ],
)
def test_costing_on_another_spec_is_as_running_there(job, device, overrides):
    target, first, options = JOBS[job]
    # One call serves both, since its line is in the report. A run takes no short cut.
    here, there = (
        runner.run(target, each, overrides=changed, **options)
        for each, changed in ((first, {}), (device, overrides))
    )
    trace, there = pickle.loads(pickle.dumps(here.trace)), there.report
    assert there.latency_us != reports.summarize(trace).latency_us
    assert figures(reports.summarize(trace, device, overrides)) == figures(there)


def test_a_trace_that_cannot_be_costed_says_why():
    trace = runner.record("unfold", "kunlun-r200", **UNFOLD)
    with pytest.raises(InvalidArgument, match="cannot be costed on t4: a GPU runs other kernels"):
        reports.summarize(trace, "t4")
    with pytest.raises(ResourceExhausted, match="does not fit on kunlun-r200"):
        reports.summarize(trace, overrides={"gm.size": "8 MiB", "gm_arena": 0})
    with pytest.raises(InvalidArgument, match="has version 99"):
        reports.summarize(replace(trace, version=99))


def test_a_trace_that_ran_out_of_memory_says_so_and_is_not_costed_elsewhere():
    def hungry(ctx):
        ctx.empty(2**36)

    result = start(hungry, "t4", {}, values=False)
    assert reports.summarize(result.trace).shortage.nbytes == 2**38
    with pytest.raises(InvalidArgument, match="only part of the work"):
        reports.summarize(result.trace, "h200-sxm")


def test_a_trace_does_not_follow_its_context():
    ctx = devices.create("t4", values=False)
    y = kernels.call(ctx, "relu", ctx.random(64))
    trace = ctx.trace()
    kernels.call(ctx, "relu", y)
    assert [len(reports.summarize(each).launches) for each in (trace, ctx)] == [1, 2]


@given(st.lists(st.sampled_from(["small", "large", "wait", "hand over"]), max_size=12))
def test_launches_that_never_meet_are_timed_as_simpy_times_them(steps):
    ctx = devices.create("t4", {"host.stack": "eager"}, values=False)
    stream, inputs = ctx.current_stream, {"small": ctx.random(64), "large": ctx.random(2**22)}
    for step in steps:
        if step == "wait":
            ctx.synchronize()
        elif step == "hand over":
            earlier, stream = stream, ctx.stream()
            stream.wait(earlier)
        else:
            with ctx.on(stream):
                kernels.call(ctx, "relu", inputs[step])
    trace = ctx.trace()
    launches = [each for each in trace.events if type(each) is Launch]
    quick, full = (
        scheduler(trace, launches, price(trace, launches)).run()
        for scheduler in (timeline._OneAtATime, timeline.Contending)
    )
    assert [*quick.starts, *quick.ends] == pytest.approx([*full.starts, *full.ends])
    assert (quick.seconds, quick.host_seconds) == pytest.approx((full.seconds, full.host_seconds))


def test_overrides_change_each_card_and_replace_none():
    small = devices.create("t4", values=False)
    large = devices.create("h100-sxm", beside=small)
    kernels.call(large, "relu", large.random(2**20))
    report = reports.summarize(small, overrides={"cache": small.spec.cache})
    assert report.latency_us == reports.summarize(small).latency_us
    assert report.memory["card1_gm"].capacity_bytes == large.spec.gm.size
    assert any("card1_" in note and "h100-sxm" in note for note in report.notes)
