"""The scripts in examples/kernels: each matches its own NumPy reference, and each ladder climbs."""

import json
from itertools import pairwise
from pathlib import Path

import pytest

from xpusim import runner

EXAMPLES = Path(__file__).parents[3] / "examples" / "kernels"
GPUS = ["a100-sxm4-80g", "t4", "h100-sxm", "v100-sxm2"]
# The ladders are climbed at larger sizes below.
SMALL = {"matmul": ["--attr", "size=64"], "transpose": ["--attr", "size=128"]}


def estimate(name, device=None, overrides=None, **attrs):
    return runner.estimate(EXAMPLES / f"{name}.py", device, attrs=attrs, overrides=overrides or {})


def line_with(report, launch, text):
    (line,) = (x for x in launch.kernel.lines if text in report.source_line(x.file, x.line))
    return line


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda script: script.stem)
def test_it_matches_numpy_and_its_estimate(script, xpusim):
    source = script.read_text()
    assert source.startswith("# device: ")
    assert "ctx.expect(" in source
    arguments = [script, *SMALL.get(script.stem, ()), "--json", "-"]
    run, estimated = xpusim("run", *arguments), xpusim("estimate", *arguments)
    assert run.status == 0, run.err
    report = json.loads(run.out)
    assert report["findings"] == []
    if script.stem == "histogram":
        assert estimated.status == 2
        assert "depends on data" in " ".join(estimated.err.split())
        assert "these inputs alone" in report["notes"][0]
    else:
        guess = json.loads(estimated.out)
        assert guess["findings"] == []
        assert (guess["latency_us"], guess["launches"]) == (
            report["latency_us"],
            report["launches"],
        )


@pytest.mark.parametrize("device", ["kunlun-k200", "kunlun-p800"])
@pytest.mark.parametrize(("name", "channels"), [("col2im", 64), ("lrn", 6)])
def test_the_xpu_kernels_suit_other_generations(name, channels, device):
    result = runner.run(EXAMPLES / f"{name}.py", device, attrs={"channels": channels})
    assert result.report.findings == []


@pytest.mark.parametrize("device", GPUS)
def test_each_transpose_is_faster_than_the_last(device):
    naive, tiled, padded = estimate("transpose", device, size=512).launches[:3]
    assert naive.duration_us > tiled.duration_us > padded.duration_us


@pytest.mark.parametrize("device", GPUS)
def test_each_matmul_is_faster_than_the_last_and_only_the_last_overlaps(device):
    naive, tiled, double = estimate("matmul", device, size=128).launches[:3]
    assert naive.duration_us > tiled.duration_us > double.duration_us

    def overlap(launch):
        spans = launch.kernel.spans
        return sum(
            max(0, min(s.start_us + s.duration_us for s in (a, b)) - max(a.start_us, b.start_us))
            for a in spans
            for b in spans
            if (a.track, b.track) == ("compute", "memory")
        )

    assert tiled.kernel.overlap_us == 0
    assert overlap(tiled) < 1e-4  # the report rounds to picoseconds
    assert double.kernel.overlap_us == pytest.approx(overlap(double), abs=1e-4)
    assert double.kernel.overlap_us > 0.1
    for track in ("compute", "memory"):
        spans = [span for span in double.kernel.spans if span.track == track]
        assert all(a.start_us + a.duration_us <= b.start_us + 1e-5 for a, b in pairwise(spans))


def test_a_flat_image_crowds_the_histograms_banks():
    def conflicts(spread):
        attrs = {"n": 4096, "spread": spread}
        report = runner.run(EXAMPLES / "histogram.py", attrs=attrs).report
        return line_with(report, report.launches[0], "own + bins").bank_conflicts

    assert conflicts(0) == 32
    assert conflicts(40) < 5


def test_lrn_is_slower_without_l3():
    with_l3, without = estimate("lrn"), estimate("lrn", overrides={"l3.size": 0})
    # Five neighbours for each of 64 channels, less three beyond each end.
    assert with_l3.memory["l3"].read_bytes == (5 * 64 - 6) * 64 * 64 * 4
    assert without.latency_us > 1.1 * with_l3.latency_us


def test_the_terminal_shows_whole_lines_at_80_columns(xpusim):
    out = xpusim("estimate", EXAMPLES / "transpose.py", "--attr", "size=512").out
    turned = [
        line.split()[-1] for line in out.splitlines() if "24    turned = staged[j, i]" in line
    ]
    assert turned == ["32-way", "ok"]
    out = xpusim("estimate", EXAMPLES / "col2im.py").out
    assert max(map(len, out.splitlines()[1:])) <= 80
    assert "columns.at[channels, tap + 1])" in out
    assert "1,024 B" in out
    assert "Banks" not in out
    assert "fence" not in out  # it has no figures, and the wait is its copies' time
