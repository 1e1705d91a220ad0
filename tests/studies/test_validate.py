"""`xpusim validate`, on small tables and on the published measurements."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from xpusim.configs import load_spec

GEMM = "source,device,dtype,batch,m,n,k,trans_a,trans_b,latency_us"
HEADERS = {
    "gemm.csv": GEMM,
    "conv2d.csv": "source,device,dtype,n,c,h,w,k,r,s,pad_h,pad_w,stride_h,stride_w,algo,latency_us",
    "memory_bound.csv": "source,device,dtype,op,rows,cols,latency_us",
}
# Each row, and the arguments of the estimate that it stands for.
ROWS = {
    "gemm.csv": {
        "neusight,t4,float32,4,300,200,100,1,0,90": "matmul -d t4 --host eager --cache warm "
        "--shape x=4x100x300:float32 --shape y=4x100x200 --attr transpose_x=true",
        "aiconfigurator,l40s,bfloat16,1,16,4096,2048,0,1,9": "linear -d l40s --host graph "
        "--cache rotating --shape x=16x2048:bfloat16 --shape weight=4096x2048 "
        "--attr transpose_weight=true",
        "mine,kunlun-r200,float16,1,64,32,16,0,0,5": "matmul -d kunlun-r200 "
        "--shape x=64x16:float16 --shape y=16x32",
    },
    "conv2d.csv": {
        "deepbench,t4,float16,2,16,30,40,32,3,5,1,2,2,1,fft,50": "conv2d -d t4 --host library "
        "--cache warm --shape x=2x30x40x16:float16 --shape filter=32x3x5x16 "
        "--attr paddings=1,2 --attr strides=2,1 --attr data_format=NHWC",
        "deepbench,p4,float32,8,64,28,28,96,3,3,1,1,1,1,winograd,70": "conv2d -d p4 --host library "
        "--cache warm --shape x=8x64x28x28:float32 --shape filter=96x64x3x3 --attr paddings=1,1",
    },
    "memory_bound.csv": {
        "vidur,a40,float16,rms_norm,512,4096,30": "rms_norm -d a40 --host serving --cache warm "
        "--shape x=512x4096:float16",
        "llmcompass,a40,float16,mul,999,1024,60": "multiply -d a40 --host synchronous "
        "--cache warm --shape x=999x1024:float16 --shape y=999x1024",
    },
}
ADDED = ("predicted_us", "low_us", "high_us")
GOOD = "mine,t4,float16,1,64,64,64,0,0,10"


def read(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def figures(path):
    return [[float(row[column]) for column in ADDED] for row in read(path)]


@pytest.fixture
def validate(xpusim):
    def validate(name, lines):
        Path("in").mkdir(exist_ok=True)
        Path("in", name).write_bytes(
            lines if isinstance(lines, bytes) else "\n".join(lines).encode()
        )
        return xpusim("validate", "in", "--predictions", "out")

    return validate


@pytest.mark.parametrize("name", ROWS)
def test_rows_come_back_in_order_with_what_estimate_gives(xpusim, validate, name):
    assert validate(name, [HEADERS[name], *ROWS[name]]).status == 0
    lines = Path("out", name).read_text().splitlines()
    assert [line.rsplit(",", 3)[0] for line in lines] == [HEADERS[name], *ROWS[name]]
    for got, job in zip(figures(Path("out", name)), ROWS[name].values(), strict=True):
        report = json.loads(xpusim("estimate", *job.split(), "--json", "-").out)
        assert got == [report["latency_us"], *report["latency_range_us"]]


@pytest.mark.parametrize(
    "disguise",
    [
        pytest.param(lambda text: text.replace("fft,50", "winograd,1e6"), id="scrambled"),
        pytest.param(lambda text: text.replace("fft,50", ",").replace(",70", ","), id="blank"),
        pytest.param(lambda text: "\ufeff" + text.replace("\n", "\r\n"), id="BOM and CRLF"),
        pytest.param(lambda text: text.replace(",", "; "), id="semicolons"),
        pytest.param(str.upper, id="capitals"),
        pytest.param(lambda text: "\n" + text.replace("\n", "\n\n,,,\n"), id="blank rows"),
    ],
)
def test_predictions_depend_on_neither_the_results_nor_the_spelling(validate, disguise):
    text = "\n".join([HEADERS["conv2d.csv"], *ROWS["conv2d.csv"]])
    validate("conv2d.csv", [text])
    plain = figures("out/conv2d.csv")
    assert validate("conv2d.csv", [disguise(text)]).status == 0
    assert figures("out/conv2d.csv") == plain


def test_the_scores_are_those_of_planted_errors(validate):
    validate("gemm.csv", [GEMM, GOOD])
    ((predicted, _, _),) = figures("out/gemm.csv")
    rows = [f"{GOOD.removesuffix('10')}{predicted / ratio}" for ratio in (1, 1.002, 1.01, 100)]
    out = validate("gemm.csv", [GEMM, *rows, GOOD.removesuffix("10")]).out
    assert "gemm all 4 2475.3% 0.6% 75%" in " ".join(out.split())
    assert "Not scored" in out


@pytest.mark.parametrize("command", [("validate", "--predictions"), ("calibrate", "--output")])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a header"),
        (GEMM, "No kernel measurements"),
        (f"{GEMM.replace(',k,', ',kk,')}\n{GOOD}", "lacks the column 'k'"),
        (f"{GEMM},m\n{GOOD},1", "two columns"),
        (f"{GEMM}\n{GOOD},5", "gemm.csv:2 has 11 cells"),
        (f"{GEMM}\n\n{GOOD.replace('64', '-1', 1)}", "gemm.csv:3: m is '-1'"),
        (f"{GEMM}\n{GOOD.replace('t4', 't5')}", "unknown device 't5'"),
        (f"{GEMM}\n{GOOD.replace('float16', 'float17')}", "float17"),
        (f"{GEMM}\ncaf\xe9{GOOD}", "not a UTF-8"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(xpusim, command, text, cause):
    Path("gemm.csv").write_text(text, encoding="latin-1")
    outcome = xpusim(command[0], ".", command[1], "out.toml")
    assert outcome.status == 2
    assert cause in " ".join(outcome.err.split())
    assert [path.name for path in Path().iterdir()] == ["gemm.csv"]


def test_predictions_never_replace_the_measurements(xpusim):
    Path("gemm.csv").write_text(f"{GEMM}\n{GOOD}")
    assert xpusim("validate", ".", "--predictions", ".").status == 2
    assert Path("gemm.csv").read_text() == f"{GEMM}\n{GOOD}"


def test_a_device_known_only_from_its_datasheet_is_extrapolated(validate):
    """Under another name, an unmeasured built-in device is predicted just the same."""
    Path("in").mkdir()
    Path("in/devices.csv").write_text(
        "device,kind,architecture,compute_capability,sm_count,boost_clock_mhz,fp32_tflops,"
        "fp16_tensor_tflops,dram_gb,dram_gb_per_s,l2_mib,shared_mem_per_sm_kib,tdp_w\n"
        "novel,gpu,ada,8.9,58,2040,30.29,121.16,24,300,48,100,72\n"
    )
    shapes = ("float16,1,4096,4096,4096", "float32,1,2048,2048,512", "float16,1,1,8192,8192")
    rows = [f"mine,{device},{shape},0,0,1" for device in ("novel", "l4") for shape in shapes]
    assert validate("gemm.csv", [GEMM, *rows]).status == 0
    novel, known = np.split(np.array(figures("out/gemm.csv")), 2)
    assert novel == pytest.approx(known, rel=1e-3)
    low, high = novel[0, 1:] / novel[0, 0]
    least, most = load_spec("l4").accuracy.extrapolated["gemm"]
    assert low < least < most < high


@pytest.mark.parametrize(
    ("name", "mean", "median"),
    [("gemm.csv", 12, 8), ("conv2d.csv", 24, 17), ("memory_bound.csv", 6, 3)],
)
def test_a_tenth_of_the_published_rows_meets_the_targets(shared, validate, name, mean, median):
    header, *rows = (shared / "measurements" / name).read_text().splitlines()
    assert validate(name, [header, *rows[::10]]).status == 0
    measured = np.array([float(row["latency_us"]) for row in read(Path("in", name))])
    predicted, low, high = np.array(figures(Path("out", name))).T
    errors = 100 * np.abs(predicted / measured - 1)
    assert errors.mean() <= mean
    assert np.median(errors) <= median
    assert 0.85 <= np.mean((low <= measured) & (measured <= high)) <= 0.95
