"""Tables of attention layers: scoring them, and fitting the libraries' coefficients."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from xpusim.studies import validation
from xpusim.studies.attention_fit import ATTENTION
from xpusim.studies.experiments import Rigs
from xpusim.studies.measurements import read_tables
from xpusim.studies.samples import batches_of

HEADER = "source,device,dtype,kernel,phase,batch,heads,kv_heads,head_dim,seq,window,latency_us"
LAYER = "graph,h100-sxm,bfloat16,,decode,64,32,8,128,8192,,700"


@pytest.fixture(scope="module")
def table(shared):
    (whole,) = read_tables([shared / "measurements" / "more" / "attention.csv"])
    return replace(whole, rows=[row for row in whole.rows if row.text("kernel") != "triton"][::5])


def test_rows_are_predicted_or_counted_with_their_reason(xpusim):
    faults = {"decode": "train", ",,d": ",cudnn,d", "32,8": "32,5"}
    rows = [LAYER, LAYER.replace(",,700", ",1024,"), *(LAYER.replace(*f) for f in faults.items())]
    Path("layers.csv").write_text("\n".join([HEADER, *rows]))
    outcome = xpusim("validate", "layers.csv", "--predictions", "out", "--html", "plot.html")
    assert outcome.status == 0, outcome.err
    written = csv.DictReader(Path("out/layers.csv").read_text().splitlines())
    whole, windowed, *refused = (row["predicted_us"] for row in written)
    at_peak_us = 2 * 64 * 8 * 8192 * 128 * 2 / 3350e3
    assert at_peak_us < float(whole) < 1.25 * at_peak_us
    assert at_peak_us / 8 < float(windowed) < at_peak_us / 5
    assert refused == [""] * 3
    for reason in ("write prefill or decode", "library cannot be 'cudnn'", "must divide"):
        assert reason in " ".join(outcome.out.split())


def test_a_spec_is_not_calibrated_to_them(xpusim):
    Path("layers.csv").write_text(f"{HEADER}\n{LAYER}")
    outcome = xpusim("calibrate", "layers.csv", "--output", "card.toml")
    assert (outcome.status, "belong to its libraries" in " ".join(outcome.err.split())) == (2, True)


def test_the_built_in_coefficients_match_the_measurements(table):
    predictions = list(validation.predict(table, Rigs()))
    assert np.median([abs(p.predicted_us / p.row.latency_us - 1) for p in predictions]) < 0.07
    assert np.mean([p.low_us <= p.row.latency_us <= p.high_us for p in predictions]) > 0.85


def test_a_fit_predicts_a_card_whose_times_it_never_reads(table):
    batches = batches_of([table], Rigs())
    spoilt = [
        replace(each, measured=each.measured * 10) if each.spec.name == "h100-sxm" else each
        for each in batches
    ]
    ratios = np.array([each.ratio for each in ATTENTION.residuals_without(spoilt, "h100-sxm")])
    assert np.median(abs(10 / ratios - 1)) < 0.18
