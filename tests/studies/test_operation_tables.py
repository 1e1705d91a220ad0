"""`validate` and `calibrate` on tables of mixed operations, of linear layers, and of other work."""

import csv
from pathlib import Path

import pytest

from xpusim import runner
from xpusim.runner import Shaped

HEADER = "source,device,dtype,op,variant,cards,m,n,k,bytes,latency_us,watts"
CARD = """extends = "kunlun-r200"
launch.wait = "7 us"
[link]
bandwidth = "10 GB/s"
to_host_ratio = 2
latency = "3 us"
staging = { to_device = "25 GB/s", non_blocking_overlap = 1 }
"""
PRODUCT = "native,t4,float16,gemm,,1,64,128,256,,20,70"


def read(name):
    return list(csv.DictReader(Path("out", name).read_text().splitlines()))


@pytest.fixture
def predicted(xpusim):
    def predicted(*lines, header=HEADER):
        Path("card.toml").write_text(CARD)
        Path("rows.csv").write_text("\n".join([header, *lines]))
        outcome = xpusim("validate", ".", "--predictions", "out", "--html", "plot.html")
        assert outcome.status == 0, outcome.err
        figures = [row["predicted_us"] for row in read("rows.csv")]
        return [float(us) if us else None for us in figures], " ".join(outcome.out.split())

    return predicted


@pytest.mark.parametrize(
    ("op", "variant", "us"),
    [
        ("host_to_device", "pinned non-blocking", 3 + 100),
        ("host_to_device", "Non_Blocking; pinned", 3 + 100),
        ("host_to_device", "pinned blocking", 3 + 100 + 7),
        ("host_to_device", "pageable non-blocking", 3 + 100),
        ("host_to_device", "pageable blocking", 3 + 100 + 40 + 7),
        ("host_to_device", "pageable", 3 + 100 + 40 + 7),
        ("device_to_host", "pinned non-blocking", 3 + 50),
    ],
)
def test_host_copies_by_hand(predicted, op, variant, us):
    assert predicted(f"native,card,,{op},{variant},1,,,,1000000,99,")[0] == [pytest.approx(us)]


def test_a_device_copy_is_what_a_context_queues(predicted):
    report = runner.estimate(
        lambda ctx: ctx.copy(ctx.empty(2**22), ctx.random(2**22)), "kunlun-p800"
    )
    figures, _ = predicted(f"native,kunlun-p800,unknown,copy,copy_,1,,,,{2**24},20,")
    assert figures == [pytest.approx(report.latency_us)]


@pytest.mark.parametrize(("variant", "flags"), [("torch.mm", "0,0"), ("gemm_s8_nt", "0,1")])
def test_a_product_is_the_same_as_in_a_gemm_table(predicted, variant, flags):
    mixed, _ = predicted(f"graph,t4,int8,gemm,{variant},1,512,1024,2048,,20,")
    plain, _ = predicted(
        f"graph,t4,int8,1,512,1024,2048,{flags}",
        header="source,device,dtype,batch,m,n,k,trans_a,trans_b",
    )
    assert mixed == plain


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("native,t4,float32,gossip,,2,,,,4096,9,", "op is 'gossip'"),
        (PRODUCT.replace(",1,", ",2,"), "on one card"),
        (PRODUCT.replace("t4", "t9000"), "unknown device 't9000'"),
        (PRODUCT.replace("float16", ""), "dtype is empty"),
        (PRODUCT.replace("128", "-1"), "n is '-1'"),
        ("native,t4,float32,copy,,1,,,,,9,", "bytes is ''"),
        ("native,t4,float32,host_to_device,managed,1,,,,64,9,", "variant is 'managed'"),
        ("native,t4,float32,host_to_device,pinned pageable,1,,,,64,9,", "write pinned or"),
        ("native,t4,float32,host_to_device,,1,,,,64,9,", "write pinned or"),
        ("native,xeon-8380,float32,host_to_device,pinned,1,,,,64,9,", "is a CPU"),
    ],
)
def test_a_row_that_cannot_be_predicted_is_blank_and_counted(xpusim, predicted, row, reason):
    figures, out = predicted(row, PRODUCT, row)
    assert [us is None for us in figures] == [True, False, True]
    assert "Not predicted: 2 rows. 2 rows from rows.csv:2:" in out
    assert reason in out
    assert "gemm all 1 " in out

    Path("rows.csv").write_text(f"{HEADER}\n{row}")
    alone = xpusim("validate", "rows.csv", "--predictions", "none")
    assert (alone.status, Path("none").exists()) == (2, False)
    assert reason in " ".join(alone.err.split())


def test_predictions_can_be_validated_again(xpusim, predicted):
    predicted(PRODUCT)
    assert 0 < float(read("rows.csv")[0]["predicted_watts"]) <= 70  # a T4's limit
    assert xpusim("validate", "out", "--predictions", "again").status == 0
    assert Path("again/rows.csv").read_text() == Path("out/rows.csv").read_text()


def test_linear_layers_are_predicted_unless_their_format_is_unknown(predicted):
    figures, out = predicted(
        *(f"graph,l40s,{dtype},mine,16,4096,2048,30" for dtype in ("bfloat16", "w3a16")),
        header="source,device,dtype,software,m,n,k,latency_us",
    )
    report = runner.estimate(
        "linear",
        "l40s",
        inputs={"x": Shaped((16, 2048), "bfloat16"), "weight": Shaped((4096, 2048))},
        attrs={"transpose_weight": True},
        overrides={"host.stack": "graph"},
    )
    assert figures == [report.latency_us, None]
    assert "quantised as 'w3a16'" in out


def test_a_table_of_other_work_that_lacks_a_column_is_never_misread(xpusim):
    header = "device,dtype,model,cards,concurrency,input_len,latency_us"
    Path("serving.csv").write_text(f"{header}\nt4,float32,llama,1,1,128,9")
    outcome = xpusim("validate", "serving.csv")
    assert (outcome.status, "lacks the column 'mode'" in outcome.err) == (2, True)


def test_calibrate_counts_the_rows_that_it_does_not_fit(xpusim):
    rows = [
        "native,t4,float16,gemm,,1,4096,4096,4096,,4000,",
        f"native,t4,unknown,copy,,1,,,,{2**28},2200,",
        "native,t4,float32,host_to_device,pinned,1,,,,4096,9,",
        "native,t4,float32,all_reduce,,2,,,,4096,9,",
    ]
    Path("rows.csv").write_text("\n".join([HEADER, *rows]))
    outcome = xpusim("calibrate", "rows.csv")
    assert (outcome.status, "Not fitted: 2 rows." in outcome.out) == (0, True)
    assert "to 2 rows" in Path("calibrated.toml").read_text()


def test_the_p800_agrees_with_the_rows_that_it_is_fitted_to(xpusim, shared):
    table = shared / "measurements" / "more" / "kunlun.csv"
    assert xpusim("validate", table, "--predictions", "out").status == 0
    limits = {"gemm": 0.02, "copy": 0.01, "host_to_device": 0.15, "device_to_host": 0.15}
    limits |= {"all_reduce": 0.25, "send_recv": 0.25}
    rows = [row for row in read("kunlun.csv") if row["predicted_us"] and row["op"] != "serve"]
    assert len(rows) == 25
    for row in rows:
        measured = pytest.approx(float(row["latency_us"]), rel=limits[row["op"]])
        assert float(row["predicted_us"]) == measured
