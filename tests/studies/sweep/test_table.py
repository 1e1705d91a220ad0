"""What the terminal says of a sweep."""

import re
from pathlib import Path

import pytest
from sample_reports import ALEXNET

from xpusim import runner
from xpusim.studies.sweep import columns, wording
from xpusim.studies.sweep.charts import Charts
from xpusim.studies.sweep.fronts import trade_offs

MODEL = Path(__file__).parents[3] / "examples" / "tiny_resnet.onnx"
COPY = ("relu", "--shape", "x=16777216")


def test_it_says_how_far_each_point_is_from_the_best_and_how_sure(sweep):
    result = sweep(*COPY, "-d", "kunlun-r200", "--vary", "gm.bandwidth=100GB/s,200GB/s")
    slow, quick = (float(row["latency_us"]) for row in result.rows)
    assert f"+{100 * (slow - quick) / quick:.1f}%" in result.out
    assert "Latencies on kunlun-r200 are assumed: 0.5x to 2x." in result.out


def test_the_points_of_one_device_keep_their_own_bases(sweep, monkeypatch, tmp_path):
    trusts = {
        "1": ("validated", 0.9, 1.2),
        "2": ("extrapolated", 0.7, 1.5),
        "3": ("validated", 0.8, 1.1),
    }
    report = runner.estimate("relu", "t4", inputs={"x": runner.Shaped((8,))})

    def estimate(target, spec, inputs, **options):
        (size,) = inputs["x"].shape
        basis, low, high = trusts[str(size)]
        us = 100.0 * size
        return report.model_copy(
            update={
                "latency_us": us,
                "latency_range_us": (low * us, high * us),
                "latency_basis": basis,
            }
        )

    monkeypatch.setattr(runner, "estimate", estimate)
    result = sweep("relu", "--shape", "x={n}", "-d", "t4", "--vary", "n=1,2,3", "--html", "p.html")
    page = (tmp_path / "p.html").read_text(encoding="utf-8")
    charts = Charts(result.rows, ["n"])
    hovers = charts.curves()[0]["data"][0]["hovertext"]
    for row, hover, (n, (basis, low, high)) in zip(
        result.rows, hovers, trusts.items(), strict=True
    ):
        assert row["latency_basis"] == basis
        assert float(row["latency_high_us"]) == high * (100.0 * int(n))
        cell = f"{low}x-{high}x {basis}"
        assert re.search(rf"(?m)^t4 +{n} +{n}00 us +{cell} ", result.out)
        assert f"{n}00 us</td><td>{cell}</td>" in page
        assert hover.endswith(cell)
    assert charts.front(trade_offs(result.rows, [])[0])["names"][0][2] == "0.9x-1.2x validated"
    for text in (result.out, page):
        assert "Latencies on t4 (2 of 3) are validated: 0.8x to 1.2x." in text
        assert "Latencies on t4 (1 of 3) are extrapolated: 0.7x to 1.5x." in text


def test_a_point_with_no_latency_has_no_range():
    idle = {"device": "t4", "latency_us": "0.0", "latency_basis": "assumed"}
    refused = {"device": "t4", "latency_us": "", "latency_basis": ""}
    assert [columns.trust(idle), columns.trust(refused)] == ["assumed", ""]
    assert wording.ranges([idle, refused]) == []


def test_a_key_that_no_device_has_names_the_device(sweep):
    result = sweep(*COPY, "-d", "t4", "--vary", "l3.size=4MiB")
    assert (result.status, "On t4:" in result.err) == (2, True)


def test_it_opens_with_the_best_point_and_says_what_is_fixed_and_what_is_not_alike(sweep):
    result = sweep(
        MODEL, "-d", "t4", "-d", "kunlun-r200", "-d", "a100-sxm4-80g", "--dim", "batch=8"
    )
    text = " ".join(result.out.split())
    best = min(result.rows, key=lambda row: float(row["latency_us"]))
    rate = 8e6 / float(best["latency_us"])
    assert text.startswith(
        f"The point of highest throughput is {best['device']}: {rate:,.0f} items"
    )
    assert re.search(rf"(?m)^{best['device']} .* best ", result.out)
    assert "Fixed for every point: batch=8, precision=native." in text
    # A T4 has no TF32, and an R200 multiplies in int16.
    assert "float32 on t4; int16 on kunlun-r200; tf32 on a100-sxm4-80g." in text
    for row in result.rows:
        alone = runner.estimate(MODEL, row["device"], dims={"batch": 8})
        assert (row["latency_basis"], row["message"]) == (
            alone.latency_basis,
            " ".join(alone.notes),
        )
    assert "Note t4, a100-sxm4-80g: conv2d_fusion took the general, slower path" in text


def test_like_precisions_go_unremarked_and_a_batch_that_was_not_given_is_stated(sweep):
    out = sweep(ALEXNET, "-d", "t4", "-d", "l4", "--precision", "float16").out
    assert "differ in precision" not in out
    assert "Fixed for every point: precision=float16, batch=1." in out


@pytest.mark.parametrize(("latency", "is_unsure"), [("149", True), ("151", False)])
def test_a_lead_within_the_ranges_is_not_certain(latency, is_unsure):
    def row(device, us):
        ends = {"latency_low_us": str(0.8 * us), "latency_high_us": str(1.2 * us)}
        figures = {"latency_us": str(us), "throughput_per_s": str(1e6 / us), **ends}
        return {"device": device, "status": "ok", "latency_basis": "validated", **figures}

    text = wording.best_point([row("slow", float(latency)), row("quick", 100.0)], [])
    assert text.startswith("The fastest point is quick: 100 us (validated).")
    assert ("not certain" in text) == is_unsure
