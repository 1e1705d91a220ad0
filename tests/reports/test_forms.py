"""Every form of a report tells the same story, stored or not."""

import csv
import io
import json
from collections import defaultdict
from itertools import pairwise

import pytest
from rich.cells import cell_len
from sample_reports import CONTROLS, MARKUP, R200, SAMPLES, chain, fill, named_everywhere, sample

from xpusim import reports, runner
from xpusim.configs.units import format_size
from xpusim.examples.kernels.vector_add import add
from xpusim.reports import Report
from xpusim.reports.console import format_us
from xpusim.reports.page import hierarchy

FORMS = (Report.to_json, Report.to_csv, Report.to_html, Report.to_trace, str)


def events_of(report, phase):
    return [each for each in json.loads(report.to_trace())["traceEvents"] if each["ph"] == phase]


def counters_of(report):
    counters = defaultdict(list)
    for event in events_of(report, "C"):
        counters[event["name"]].append((event["ts"], *event["args"].values()))
    return counters


def nanoseconds(event):
    start = round(event["ts"] * 1000)
    return start, start + round(event.get("dur", 0) * 1000)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_stored_report_gives_the_same_in_every_form(name, tmp_path):
    (file := tmp_path / "report.json").write_text(sample(name).to_json())
    stored = reports.load(file)
    assert [form(stored) for form in FORMS] == [form(sample(name)) for form in FORMS]


@pytest.mark.parametrize("name", SAMPLES)
def test_totals_agree(name):
    report = sample(name)
    stored, text = json.loads(report.to_json()), str(report)
    rows = list(csv.DictReader(io.StringIO(report.to_csv())))
    slices = [each for each in events_of(report, "X") if each["cat"] == "launch"]
    latency, busy = stored["latency_us"], sum(each["duration_us"] for each in stored["launches"])
    assert format_us(latency) in text
    assert max(map(cell_len, text.splitlines())) <= 80
    assert json.loads(report.to_trace())["otherData"]["latency_us"] == latency
    assert sum(float(row["duration_us"]) for row in rows) == pytest.approx(busy)
    assert sum(each["dur"] for each in slices) == pytest.approx(busy, abs=1e-3 * len(rows))
    assert max((s["ts"] + s["dur"] for s in slices), default=0) == pytest.approx(latency, abs=1e-3)
    counters = counters_of(report)
    for level, memory in stored["memory"].items():
        for key in ("read_bytes", "written_bytes"):
            assert sum(int(row[f"{level}_{key}"]) for row in rows) == memory[key]
            assert sum(each["args"].get(f"{level}_{key}", 0) for each in slices) == memory[key]
            assert format_size(memory[key]) in text
        assert format_size(memory["peak_bytes"]) in text
        rates = pairwise(counters[f"{level} bandwidth"])
        moved = sum((end - start) * rate * 1e3 for (start, rate), (end, _) in rates)
        assert moved == pytest.approx(memory["read_bytes"] + memory["written_bytes"], 1e-3, 20)
        if level.endswith(("gm", "l3")):
            held = [nbytes for _, nbytes in counters[f"{level} memory"]]
            assert max(held, default=0) == memory["peak_bytes"]


@pytest.mark.parametrize("name", SAMPLES)
def test_the_trace_follows_the_format(name):
    report, tracks = sample(name), defaultdict(list)
    for event in events_of(report, "X"):
        assert min(event["ts"], event["dur"]) >= 0
        tracks[event["tid"]].append(nanoseconds(event))
    for slices in tracks.values():
        assert all(first[1] <= second[0] for first, second in pairwise(sorted(slices)))
    assert tracks.keys() == {m["tid"] for m in events_of(report, "M") if m["name"] == "thread_name"}
    starts, ends = events_of(report, "s"), events_of(report, "f")
    assert len({each["id"] for each in starts}) == sum(len(x.waits_for) for x in report.launches)
    for start, end in zip(starts, ends, strict=True):
        assert (start["id"], start["cat"], start["name"]) == (end["id"], end["cat"], end["name"])
        assert (start["ts"] < end["ts"], start["tid"] != end["tid"], end["bp"]) == (True, True, "e")
        for event in (start, end):
            assert any(a <= nanoseconds(event)[0] < b for a, b in tracks[event["tid"]])
    for values in counters_of(report).values():
        assert values == sorted(values)
        assert (min(value for _, value in values), values[-1][1]) == (0, 0)


def test_waits_join_the_launches_that_the_program_orders():
    waits = [launch.waits_for for launch in sample("streams").launches]
    assert waits == [[], [0], [0], [1, 2], [3], [3], [4, 5], [6], [6]]


@pytest.mark.parametrize("name", MARKUP + CONTROLS)
def test_names_stay_text(name):
    for report in (named_everywhere(name), runner.estimate(chain([name]))):
        text, table = str(report), report.to_csv()
        assert not set(text + table) & set("\x1b\x9b\u202e")
        assert max(map(cell_len, text.splitlines())) <= 80
        assert name in {each["name"] for each in events_of(report, "X")}
        row = next(csv.DictReader(io.StringIO(table)))
        if name in MARKUP:
            assert text.count(name) >= 2
            assert row.get("layer", row["stream"]) == "'" * name.startswith("=") + name


def test_twenty_thousand_launches_would_make_a_page_under_15_mb():
    count = 500

    def program(ctx):
        for index in range(count):
            with ctx.guard() as guard:
                out = guard.alloc_l3_or_gm(1000 + 281 * index, "float32", f"scratch{index}")
                fill(ctx, f"fill{index}", out)

    report, idle = runner.estimate(program, R200), sample("idle")
    for form, most in ((Report.to_html, 11e6), (Report.to_json, 20e6)):
        assert (len(form(report)) - len(form(idle))) * 20_000 / count < most


def test_only_the_longest_tile_launches_keep_their_spans():
    def program(ctx):
        x, out = ctx.random(4096), ctx.empty(4096)
        for programs in [1] * 110 + [64]:
            add[programs](ctx, x, x, out, 4096, 64)

    launches = runner.estimate(program, R200).launches
    assert sum(bool(launch.kernel.spans) for launch in launches) == 100
    assert launches[-1].kernel.spans
    assert all(launch.kernel.lines for launch in launches)


def test_the_times_by_bound_add_up():
    report = sample("idle").model_copy()
    one = runner.estimate(chain(["only"])).launches[0]
    report.launches = [
        one.model_copy(update={"bound_by": f"unit{n}", "duration_us": n}) for n in range(1, 8)
    ]
    assert [time for _, time, _ in hierarchy.bounds(report)] == [7, 6, 5, 4, 1 + 2 + 3]
