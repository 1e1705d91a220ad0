"""`validate` on tables of collectives, and the fit behind them."""

import csv

import numpy as np
import pytest

from xpusim import runner
from xpusim.configs.collectives import tuning_for
from xpusim.studies import collective_fit
from xpusim.studies.experiments import Rigs
from xpusim.studies.measurements import read_tables
from xpusim.studies.scores import scores
from xpusim.studies.validation import predict

HEADER = "source,device,dtype,library,op,cards,nodes,link,bytes,latency_us\n"


def predictions(xpusim, folder, *rows):
    (folder / "collectives.csv").write_text(HEADER + "".join(f"vidur,{row}\n" for row in rows))
    outcome = xpusim("validate", "collectives.csv", "--predictions", "out")
    assert outcome.status == 0, outcome.err
    with (folder / "out" / "collectives.csv").open() as file:
        return [float(row["predicted_us"] or "nan") for row in csv.DictReader(file)], outcome.out


def test_a_row_is_predicted_as_an_estimate_is_and_its_measurement_is_not_read(xpusim, tmp_path):
    row = "h200-sxm,float32,nccl-9,all_reduce,16,2,network,67108864,"
    times, _ = predictions(xpusim, tmp_path, row + "1", row + "99999", row)
    report = runner.estimate("all_reduce", "h200-sxm", cards=16, inputs={"x": runner.Shaped(2**24)})
    assert times == pytest.approx([report.launches[0].duration_us] * 3)


def test_a_rows_link_sets_its_rate_and_an_unknown_one_is_left_blank(xpusim, tmp_path):
    rows = (
        f"rtx-pro-6000,float16,nccl,send_recv,2,1,{link},4800000000,1"
        for link in ("pcie4", "pcie5", "nvswitch", "carrier pigeon")
    )
    (fourth, fifth, switched, unknown), out = predictions(xpusim, tmp_path, *rows)
    assert (fourth, fifth) == pytest.approx((200_000, 100_000), rel=0.1)
    assert 4800 / 0.3 < switched < 4800 / 0.2  # an A100's 300 GB/s, as no rate is stated
    assert np.isnan(unknown)
    assert "There is no link 'carrier pigeon'" in " ".join(out.split())


def test_the_built_in_figures_are_the_fit_and_score_within_the_target(shared):
    folder = shared / "measurements" / "more"
    tables = read_tables([folder / "collectives.csv", folder / "kunlun.csv"])
    overall = scores(predict(tables[0], Rigs()))[0]
    assert (overall.rows, overall.median < 10) == (len(tables[0].rows), True)
    offsets = collective_fit.fit(collective_fit.series_of(tables))
    assert collective_fit.tuning_of(offsets, "hopper") == pytest.approx(
        tuning_for("hopper"), rel=0.1
    )
