"""The pytest plug-in in a pytest of its own, and budgets."""

import re
import subprocess
import sys

import pytest

from xpusim import devices, reports, testing

USERS_TESTS = """
import pytest
from xpusim.devices import FindingError, FindingWarning, eigen

def overrun(ctx):
    with pytest.raises(FindingError):
        eigen.fill(ctx, ctx.empty(4).buffer.view(5), 0)

def test_passes_clean(xpu, gpu, cpu):
    assert [xpu.kind, gpu.kind, cpu.kind] == ["xpu", "gpu", "cpu"]

@pytest.mark.parametrize("gpu", ["t4"], indirect=True)
def test_passes_indirect(gpu):
    assert gpu.spec.name == "t4"

def test_passes_each(each_xpu):
    assert each_xpu.kind == "xpu"

def test_passes_cleared(xpu):
    overrun(xpu)
    xpu.checks.clear()

def test_passes_warned(xpu):
    with pytest.warns(FindingWarning):
        eigen.cast(xpu, xpu.to_device([1e9]), xpu.empty(1, "float16"))

@pytest.mark.xpusim_allow("leak")
def test_passes_allowed(xpu):
    xpu.malloc(4, "float32")

@pytest.mark.xpusim_budget(traffic={"gm": 4096})
def test_passes_budget(xpu):
    eigen.fill(xpu, xpu.empty(1024), 0)

def test_fails_caught(gpu):
    overrun(gpu)

def test_fails_leak(make_device):
    make_device("kunlun-k200").malloc(4, "float32", "lost")

@pytest.mark.xpusim_budget(traffic={"gm": 4095})
def test_fails_budget(xpu):
    eigen.fill(xpu, xpu.empty(1024), 0)

@pytest.mark.xpusim_budget(latency="1us")
def test_fails_unmeasured():
    pass
"""


def test_the_plug_in_loads_by_itself_and_judges_each_test(tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-rA", "--strict-markers", "--color=no"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    verdicts = re.findall(r"^(PASSED|FAILED|ERROR) test_mine.py::test_([a-z]+)", out, re.MULTILINE)
    assert verdicts == [("PASSED", "passes")] * 9 + [("FAILED", "fails")] * 4, out
    for text in ("out-of-bounds-write", "leak: 'lost'", "gm traffic is", "nothing to measure"):
        assert text in out


@pytest.fixture
def copied():
    ctx = devices.create("kunlun-r200")
    ctx.copy(ctx.empty(1024, level="l3"), ctx.random(1024))
    ctx.copy(ctx.empty(1024), ctx.random(1024))
    return ctx


def test_budgets_are_inclusive_and_every_excess_is_named(copied):
    report = reports.summarize(copied)
    enough, short = (f"{report.latency_us + margin:.3f}us" for margin in (0.01, -0.01))
    for source in (copied, report):
        testing.assert_budget(source, latency=enough, traffic={"gm": "12KiB"}, peak={"l3": 4096})
    with pytest.raises(AssertionError, match=r"latency is .*; gm traffic .*12,288 B.*; l3 peak"):
        testing.assert_budget(copied, latency=short, traffic={"gm": 12287}, peak={"l3": 4095})


@pytest.mark.parametrize(
    "budget", [{}, {"latency": "soon"}, {"traffic": {"l2": 1}}, {"peak": {"gm": "lots"}}]
)
def test_an_unclear_budget_is_refused(copied, budget):
    with pytest.raises(devices.InvalidArgument, match="budget"):
        testing.assert_budget(copied, **budget)
