"""Tables of quantised linear layers: scoring them, and fitting the libraries' coefficients."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from xpusim.studies import validation
from xpusim.studies.experiments import Rigs
from xpusim.studies.measurements import read_tables
from xpusim.studies.quantised_fit import QUANTISED
from xpusim.studies.samples import batches_of

HEADER = "source,device,dtype,software,m,n,k,latency_us"
WEIGHT_BITS = {"fp8": 8, "fp8_block": 8, "nvfp4": 4.5, "w8a8": 8, "w8a16": 8, "w4a16": 4}


@pytest.fixture(scope="module")
def table(shared):
    (whole,) = read_tables([shared / "measurements" / "more" / "quantised_gemm.csv"])
    return replace(whole, rows=[row for row in whole.rows if row.family == "quantised"][::7])


def predicted(xpusim, *rows):
    Path("layers.csv").write_text("\n".join([HEADER, *rows]))
    outcome = xpusim("validate", "layers.csv", "--predictions", "out", "--html", "plot.html")
    assert outcome.status == 0, outcome.err
    written = csv.DictReader(Path("out/layers.csv").read_text().splitlines())
    return [float(row["predicted_us"]) for row in written]


def test_every_format_is_predicted_on_a_new_card_under_new_software(xpusim):
    Path("devices.csv").write_text(
        "device,architecture,fp16_tensor_tflops,dram_gb,dram_gb_per_s,l2_mib\n"
        "new,blackwell-sm120,250,48,1000,96\n"
    )
    rows = [f"aiconfigurator,new,{dtype},vllm-0.9,8,65536,8192," for dtype in WEIGHT_BITS]
    for latency, bits in zip(predicted(xpusim, *rows), WEIGHT_BITS.values(), strict=True):
        at_peak_us = 65536 * 8192 * bits / 8 / 1000e3
        assert at_peak_us < latency < 2 * at_peak_us


def test_a_library_is_known_in_any_version_and_the_latency_is_not_read(xpusim):
    row = "aiconfigurator,l40s,fp8,{},16384,16384,16384,{}".format
    old, new, other = predicted(xpusim, row("sglang-0.5.10", 1), row("SGLang-9", 9e9), row("x", 1))
    assert old == new > 1.5 * other


def test_unknown_software_and_formats_are_named(xpusim):
    cases = ("fp8,vllm-0.9", "fp8,sglang-1", "fp8,", "w4afp8,sglang-1")
    Path("layers.csv").write_text("\n".join([HEADER, *(f"graph,l4,{c},8,64,64,9" for c in cases)]))
    said = " ".join(xpusim("validate", "layers.csv").out.split())
    assert "no model of this software: vllm-0.9." in said
    assert "no model of linear layers quantised as 'w4afp8'" in said


def test_quantising_is_part_of_the_time_only_where_the_format_says_so(xpusim):
    rows = (f"graph,h100-sxm,{dtype},mine,65536,128,8192," for dtype in ("fp8", "w8a8"))
    with_quantising, alone = predicted(xpusim, *rows)
    pass_at_peak_us = 65536 * 8192 * (2 + 1) / 3350e3
    assert pass_at_peak_us < with_quantising - alone < 2.5 * pass_at_peak_us


def test_a_spec_is_not_calibrated_to_them(xpusim):
    Path("layers.csv").write_text(f"{HEADER}\ngraph,l40s,w4a16,mine,16,4096,2048,30")
    outcome = xpusim("calibrate", "layers.csv", "--output", "card.toml")
    assert (outcome.status, "to their libraries" in " ".join(outcome.err.split())) == (2, True)


def test_the_built_in_coefficients_match_the_measurements(table):
    predictions = list(validation.predict(table, Rigs()))
    assert np.median([abs(p.predicted_us / p.row.latency_us - 1) for p in predictions]) < 0.08
    assert np.mean([p.low_us <= p.row.latency_us <= p.high_us for p in predictions]) > 0.85


def test_a_fit_predicts_a_card_whose_times_it_never_reads(table):
    spoilt = [
        replace(each, measured=each.measured * 10) if each.spec.name == "h100-sxm" else each
        for each in batches_of([table], Rigs())
    ]
    ratios = np.array([each.ratio for each in QUANTISED.residuals_without(spoilt, "h100-sxm")])
    assert np.median(abs(10 / ratios - 1)) < 0.2
