"""What a report says of each buffer."""

import json

import pytest
from sample_reports import R200, SAMPLES, sample

from xpusim import kernels, reports, runner
from xpusim.devices import InvalidArgument
from xpusim.reports.page import memory_map
from xpusim.reports.page.texts import Texts


def test_a_buffer_names_the_launches_that_write_and_read_it():
    def program(ctx):
        x = ctx.random(1024)
        y = kernels.call(ctx, "relu", x)
        kernels.call(ctx, "add", x, y)

    uses = [(each.written_by, each.read_by) for each in runner.estimate(program, R200).buffers]
    assert uses == [([], [0, 1]), ([0], [1]), ([1], [])]


@pytest.mark.parametrize("name", SAMPLES)
def test_the_buffers_at_a_peak_add_up_to_it(name):
    report = sample(name)
    for level in {each.level for each in report.buffers}:
        live = sum(each.nbytes for each in report.buffers if each.level == level and each.at_peak)
        assert live == report.memory[level].peak_bytes


def test_a_models_buffers_say_what_they_hold():
    report = sample("resnet")
    weights = sum(each.nbytes for each in report.buffers if each.role == "weights")
    assert weights == report.model.weight_bytes
    assert [each.name for each in report.buffers if each.role == "inputs"] == [*report.model.inputs]
    assert all(each.written_by for each in report.buffers if each.role == "activations")


def test_the_peak_of_an_earlier_releases_report_is_found_from_its_times():
    report = sample("resnet")
    earlier = report.model_copy(deep=True)
    for buffer in earlier.buffers:
        buffer.at_peak = False
    peaks = [
        [each["atPeak"] for each in memory_map.data(one, Texts())["maps"]]
        for one in (report, earlier)
    ]
    assert peaks[0] == peaks[1]


def test_a_stored_buffer_that_names_a_missing_launch_is_refused(tmp_path):
    content = json.loads(sample("kernel").to_json())
    content["buffers"][0]["read_by"] = [len(content["launches"])]
    (path := tmp_path / "report.json").write_text(json.dumps(content))
    with pytest.raises(InvalidArgument, match=r"buffers\.0: it names a launch"):
        reports.load(path)
