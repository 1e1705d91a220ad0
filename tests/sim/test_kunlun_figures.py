"""The few timings that owners have published for Kunlun cards, as docs/accuracy.md lists them."""

import re
from pathlib import Path

import pytest

from xpusim import runner
from xpusim.configs import load_spec
from xpusim.runner import Shaped

PAGE = (Path(__file__).parents[2] / "docs" / "accuracy.md").read_text()
ROWS = re.findall(r"^\| (K200|P800) \| (.+?)\*? \| ([\d,.]+) \| ([\d,.]+) \|$", PAGE, re.MULTILINE)


def estimate_us(card, job):
    device = f"kunlun-{card.lower()}"
    if "copy" in job:
        return runner.estimate(
            lambda ctx: ctx.copy(ctx.empty(2**24), ctx.random(2**24)), device
        ).latency_us
    dtype, m, n, k = re.match(r"(\w+) GEMM, (\d+) x (\d+) x (\d+)", job).groups()
    inputs = {"x": Shaped((int(m), int(k)), dtype), "y": Shaped((int(k), int(n)))}
    return runner.estimate("matmul", device, inputs=inputs).latency_us


def test_the_page_counts_those_within_a_factor_of_two():
    ratios = [float(us.replace(",", "")) / estimate_us(card, job) for card, job, us, _ in ROWS]
    inside = sum(0.5 <= ratio <= 2 for ratio in ratios)
    assert f"{inside} of these {len(ratios)} fall in" in PAGE


@pytest.mark.parametrize(("card", "job", "shown"), [(*row[:2], row[3]) for row in ROWS])
def test_the_page_shows_todays_estimates(card, job, shown):
    assert estimate_us(card, job) == pytest.approx(float(shown.replace(",", "")), rel=0.02)


def test_eight_r300s_make_an_r480():
    """FlagPerf gives the R480-X8 256 GB, and about 1000 TFLOP/s in float16."""
    spec = load_spec("kunlun-r300")
    peak = 2 * spec.sdnn.count * spec.sdnn.macs_per_cycle.float16 * spec.clock
    assert (8 * spec.gm.size, 8 * peak) == (256 * 2**30, pytest.approx(1e15, rel=0.03))
