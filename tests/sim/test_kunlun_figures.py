"""The few timings that owners have published for Kunlun cards, as docs/accuracy.md lists them."""

import re
from pathlib import Path

import pytest

from xpusim import runner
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


def test_the_page_lists_them():
    assert len(ROWS) >= 10


@pytest.mark.parametrize(("card", "job", "reported", "shown"), ROWS)
def test_the_page_shows_todays_estimates(card, job, reported, shown):
    assert estimate_us(card, job) == pytest.approx(float(shown.replace(",", "")), rel=0.02)
