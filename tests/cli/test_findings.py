"""Findings on the command line: the exit status, the reports, and the options about them."""

import json
from pathlib import Path

import numpy as np
import pytest

OVERRUN = """# device: kunlun-r200
from xpusim.devices import xdnn

def main(ctx):
    y = ctx.empty(4, name="y")
    for _ in range(3):
        xdnn.constant(ctx, y, 5, 0)
    ctx.malloc(4, "float32")
    return y
"""
OVERFLOW = """# device: t4
from xpusim.devices import eigen

def main(ctx):
    eigen.cast(ctx, ctx.to_device([1e9]), ctx.empty(1, "float16"))
"""


def saved():
    return json.loads(Path("report.json").read_text())


@pytest.mark.parametrize("command", ["run", "estimate"])
def test_an_error_exits_1_with_the_reports_written(xpusim, command):
    Path("bad.py").write_text(OVERRUN)
    outcome = xpusim(command, "bad.py", "--json", "report.json", "--csv", "launches.csv")
    assert outcome.status == 1
    assert "bad.py:7" in outcome.out
    assert "Traceback" not in outcome.err
    found = [(each["kind"], each["location"], each["count"]) for each in saved()["findings"]]
    assert found == [("out-of-bounds-write", "bad.py:7", 3), ("leak", "bad.py:8", 1)]
    assert "714" in saved()["stopped_by"]
    assert len(Path("launches.csv").read_text().splitlines()) == 1 + 3


def test_printed_json_stays_json(xpusim):
    Path("bad.py").write_text(OVERRUN)
    outcome = xpusim("run", "bad.py", "--json", "-")
    assert (outcome.status, len(json.loads(outcome.out)["findings"])) == (1, 2)
    assert "out-of-bounds-write" in outcome.err


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ("--allow leak", ["out-of-bounds-write"]),
        ("--allow out-of-bounds-write", ["leak"]),
        ("--allow leak --allow out-of-bounds-write", []),
        ("--allow leak,out-of-bounds-write", []),
        ("--no-checks", []),
    ],
)
def test_kinds_can_be_allowed(xpusim, options, left):
    Path("bad.py").write_text(OVERRUN)
    assert xpusim("run", "bad.py", "--json", "report.json", *options.split()).status == bool(left)
    assert [each["kind"] for each in saved()["findings"]] == left


def test_an_unknown_kind_is_bad_input(xpusim):
    Path("bad.py").write_text(OVERRUN)
    outcome = xpusim("run", "bad.py", "--allow", "leek")
    assert (outcome.status, "leak" in outcome.err) == (2, True)


def test_a_warning_is_reported_and_exits_0(xpusim):
    Path("warm.py").write_text(OVERFLOW)
    outcome = xpusim("run", "warm.py")
    assert (outcome.status, "non-finite" in outcome.out) == (0, True)


@pytest.mark.parametrize(
    ("error", "options", "status"),
    [(0, "", 0), (0.5, "", 1), (0.5, "--atol 0.6", 0), (0.5, "--rtol 0.1", 0)],
)
def test_expect(xpusim, error, options, status):
    x = np.arange(24, dtype="float32").reshape(1, 2, 3, 4)
    np.savez("in.npz", x=x)
    np.savez("want.npz", out=x.transpose(0, 2, 3, 1) + error)
    job = "run transfer_layout -d t4 --inputs in.npz --attr dst_layout=NHWC --expect want.npz"
    assert xpusim(*f"{job} --json report.json {options}".split()).status == status
    assert [each["kind"] for each in saved()["findings"]] == ["wrong-result"] * status
