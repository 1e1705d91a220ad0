"""The commands on good input, and on users' own scripts."""

import csv
import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from xpusim.runner import load_arrays

UNFOLD = ("unfold", "--attr", "kernel_sizes=2,2")
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NEGATE = """
import numpy as np
from xpusim import kernels, memory, sim

@kernels.register("negate", kernels.Backend.XPU, dtypes=[memory.float32])
def negate(ctx, x: memory.Tensor, *, scale: float = 1.0):
    print("chatter")
    y = ctx.empty(x.shape)
    ctx.submit("negate", reads={"x": x}, writes={"y": y}, work=sim.Streaming(x.size, x.dtype),
               compute=lambda x, y: np.multiply(x, -scale, out=y))
    return y

def main(ctx):
    return {"y": negate(ctx, ctx.to_device(np.float32([1, 2])))}

def other(ctx):
    return negate(ctx, main(ctx)["y"], scale=3)
"""


@pytest.fixture
def script(xpusim):
    Path("mine.py").write_text("# device: kunlun-k200" + NEGATE)
    return "mine.py"


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", ml_dtypes.bfloat16, *INTEGERS, "bool"]
)
def test_every_type_survives_a_trip_through_files(xpusim, dtype):
    x = np.arange(24).reshape(1, 2, 3, 4).astype(dtype)
    np.savez("0.npz", x=x)
    move = ("run", "transfer_layout", "-d", "xeon-8380", "--attr", "dst_layout=NHWC")
    assert xpusim(*move, "--inputs", "0.npz", "--output", "1.npz").status == 0
    assert_array_equal(load_arrays("1.npz")["out"], x.transpose(0, 2, 3, 1), strict=True)
    Path("same.py").write_text(
        "from xpusim.memory import *\ndef main(ctx, out: Tensor): return out"
    )
    assert (
        xpusim("run", "same.py", "-d", "t4", "--inputs", "1.npz", "--output", "2.npz").status == 0
    )
    assert_array_equal(load_arrays("2.npz")["out"], x.transpose(0, 2, 3, 1), strict=True)


@pytest.mark.parametrize(("dtype", "order"), [("<f4", "F"), (">f4", "C"), (">f2", "F")])
@pytest.mark.parametrize("source", [("--inputs", "in.npz"), ("--input", "x=in.npy")])
def test_fortran_order_and_big_endian_just_work(xpusim, dtype, order, source):
    x = np.array([[[[1, 2, 3], [4, 5, 6]]]], dtype, order=order)
    np.savez_compressed("in.npz", x=x)
    np.save("in.npy", x)
    assert xpusim("run", *UNFOLD, *source, "--output", "out.npz").status == 0
    assert load_arrays("out.npz")["out"].tolist() == [[[1, 2], [2, 3], [4, 5], [5, 6]]]


def test_spare_arrays_are_noted_and_never_loaded(xpusim):
    np.savez("in.npz", x=np.ones((1, 1, 2, 2), np.float32), meta=np.array([{}], object))
    result = xpusim("run", *UNFOLD, "--inputs", "in.npz")
    assert result.status == 0
    assert re.search("Ignored.*meta", result.out)


@pytest.mark.parametrize("command", ["run", "estimate"])
def test_a_report_on_standard_output_is_alone_there(xpusim, script, command):
    as_json, as_csv = (xpusim(command, script, flag, "-") for flag in ("--json", "--csv"))
    assert as_json.err == as_csv.err == "chatter\n"
    report, (row,) = json.loads(as_json.out), csv.DictReader(as_csv.out.splitlines())
    assert (report["schema_version"], report["device"]) == (1, "kunlun-k200")
    assert report["latency_range_us"][0] <= report["latency_us"] <= report["latency_range_us"][1]
    assert (report["latency_basis"], report["findings"]) == ("assumed", [])
    gm = report["memory"]["gm"]
    assert (gm["peak_bytes"], gm["read_bytes"], gm["written_bytes"]) == (2 * 64, 8, 8)
    assert (row["name"], row["bound_by"], row["gm_read_bytes"]) == ("negate", "launch", "8")
    assert float(row["duration_us"]) == report["launches"][0]["duration_us"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("mine.py", {"y": [-1, -2]}),
        ("mine.py:other", {"out": [3, 6]}),
        ("negate --load mine.py --input x=x.npy --attr scale=2", {"out": [-10]}),
    ],
)
def test_scripts_and_loaded_operators(xpusim, script, arguments, expected):
    np.save("x.npy", np.float32([5]))
    assert xpusim("run", *arguments.split(), "--output", "out.npz").status == 0
    assert {name: array.tolist() for name, array in load_arrays("out.npz").items()} == expected
    assert "negate" in xpusim("kernels", "--load", script).out
    assert "negate" not in xpusim("kernels").out


@pytest.mark.parametrize(
    ("line", "shown", "has_traceback"),
    [
        ("1 / 0", r'(?s)File "bad.py", line 2, in main.*ZeroDivisionError', True),
        ("1 +", r'(?s)File "bad.py", line 2.*SyntaxError', False),
        ("ctx.empty(-1)", r"InvalidArgument.*\n  at bad.py:2", False),
    ],
)
def test_a_failing_script_points_at_its_own_line(xpusim, line, shown, has_traceback):
    Path("bad.py").write_text(f"def main(ctx):\n    {line}\n")
    result = xpusim("run", "bad.py", "-d", "t4", "--json", "report.json")
    assert (result.status, Path("report.json").exists()) == (2, False)
    assert re.search(shown, result.err)
    assert ("Traceback" in result.err) == has_traceback


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("devices", r"kunlun-r200 +XPU +16 GiB +512 GB/s"),
        ("devices kunlun-r200", r"(?s)gm.size +16 GiB +sourced.*l3.bandwidth +2 TB/s +assumed"),
        ("devices t4 --set l2.size=1MiB", r"l2.size +1 MiB +override"),
        ("kernels", r"unfold_grad +XPU +float32, float16"),
        ("kernels unfold", r"kernel_sizes \(required\)"),
        (
            "estimate unfold --shape x=64x64x128x128 --attr kernel_sizes=3x3 --set l3.size=0",
            r"(?s)float32\[64, 576, 15876\].*Spill +'columns'",
        ),
    ],
)
def test_listings_fit_eighty_columns_uncut(xpusim, arguments, shown):
    result = xpusim(*arguments.split())
    assert (result.status, result.err) == (0, "")
    assert re.search(shown, result.out)
    assert max(map(len, result.out.splitlines())) <= 80
    assert "\N{HORIZONTAL ELLIPSIS}" not in result.out


@pytest.mark.parametrize("interpreter", ["python", "/usr/bin/python3.11"])
def test_exec_says_to_leave_out_the_interpreter(xpusim, interpreter):
    outcome = xpusim("exec", interpreter, "train.py")
    assert (outcome.status, f"Leave out {interpreter}" in " ".join(outcome.err.split())) == (
        2,
        True,
    )
