"""What CI uses: `xpusim compare`, and budgets."""

import re
from html import unescape
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len
from sample_reports import CONTROLS, MARKUP, chain, sample

from xpusim import reports, runner
from xpusim.reports.budgets import Budgets, budget_text

RELU = ("estimate", "relu", "--shape", "x=1024")


@pytest.fixture
def compare(xpusim):
    def run(before, after, *options):
        Path("a.json").write_text(before.to_json())
        Path("b.json").write_text(after.to_json())
        return xpusim("compare", "a.json", "b.json", *options)

    return run


def costing(latency=100, traffic=1000, peak=1000, l3_traffic=0, l3_peak=0):
    report = sample("idle").model_copy(update={"latency_us": float(latency)}, deep=True)
    gm, l3 = report.memory["gm"], report.memory["l3"]
    gm.read_bytes, gm.peak_bytes, l3.read_bytes, l3.peak_bytes = traffic, peak, l3_traffic, l3_peak
    return report


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ({}, {"latency": 105, "traffic": 1050, "peak": 1050}, None),
        ({}, {"latency": 105.1}, "latency +5.1%"),
        ({}, {"traffic": 1051}, "gm traffic +5.1%"),
        ({}, {"peak": 1051}, "gm peak +5.1%"),
        ({}, {"latency": 1, "traffic": 1, "peak": 1}, None),
        ({}, {"traffic": 0, "l3_traffic": 1000, "peak": 0, "l3_peak": 1000}, None),
        ({}, {"l3_peak": 100}, "gm + l3 peak +10.0%"),
        ({"traffic": 0, "l3_traffic": 1000}, {}, "gm traffic +1000 B"),
        ({"latency": 0}, {"latency": 0}, None),
        ({"latency": 0}, {}, "latency +100 us"),
    ],
)
def test_fail_above(compare, before, after, named):
    pair = costing(**before), costing(**after)
    result = compare(*pair, "--fail-above", "5%", "--markdown", "out.md", "--html", "out.html")
    assert result.status == (1 if named else 0)
    verdict = f"Regression above 5%: {named}" if named else "No regression above 5%."
    for text in (result.out, Path("out.md").read_text(), Path("out.html").read_text()):
        assert verdict in text
    assert compare(*pair).status == 0


@pytest.mark.parametrize("limit", ["0.05", "-5%", "lots", "5,5%", "nan%", ""])
def test_an_unclear_limit_is_refused(compare, limit):
    result = compare(costing(), costing(), "--fail-above", limit)
    assert (result.status, "takes a percentage" in result.err) == (2, True)


def test_layers_are_added_removed_and_left_alone(compare):
    before, after = (runner.estimate(chain(["in", name, "out"])) for name in ("old", "new"))
    out = compare(before, after).out
    assert re.search(r"(?m)^old .* removed$", out)
    assert re.search(r"(?m)^new .* added$", out)
    assert "2 did not change" in out


@pytest.mark.parametrize("pair", [("long", "resnet"), ("cpu", "fallback"), ("idle", "tiles")])
def test_unlike_reports_compare_in_eighty_columns(compare, pair):
    result = compare(*map(sample, pair), "--html", "out.html")
    assert (result.status, result.err) == (0, "")
    assert max(map(cell_len, result.out.splitlines())) <= 80
    assert "\N{HORIZONTAL ELLIPSIS}" not in result.out


def test_a_run_that_stopped_early_is_marked(compare):
    stopped = costing(latency=1).model_copy(update={"stopped_by": "a null pointer"})
    assert "stopped it early" in compare(costing(), stopped, "--markdown", "-").out


def test_names_stay_text(compare):
    names = [*MARKUP, "![a](b)", "&amp;", "~~a~~"]
    pair = sample("idle"), runner.estimate(chain(names + CONTROLS))
    markdown, terminal = compare(*pair, "--markdown", "-").out, compare(*pair).out
    html = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    cells = [unescape(cell) for cell in re.findall(r"<tr>\n<td>([^<]*)</td>", html)]
    assert {*names, "a b"} <= set(cells)
    assert all(name in terminal for name in names)
    assert not set(markdown + terminal) & set("\x1b\x9b\u202e")


@pytest.mark.parametrize(
    ("budget", "status"),
    [
        ("--max-latency=1ms", 0),
        ("--max-latency=1ns", 1),
        ("--max-memory=gm=8KiB", 0),
        ("--max-memory=GM=8191", 1),
        ("--max-traffic=gm=8KiB", 0),
        ("--max-traffic=gm=8191", 1),
        ("--max-traffic=host_gm=0", 0),
    ],
)
def test_a_budget_sets_the_status_and_reports_are_still_written(xpusim, budget, status):
    result = xpusim(*RELU, "-d", "kunlun-r200", budget, "--json", "a.json", "--html", "a.html")
    assert (result.status, result.err.startswith("Over budget")) == (status, bool(status))
    assert [each.met for each in reports.load("a.json").budgets] == [not status]
    assert "Budget: " in Path("a.html").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--max-latency 2", "without a unit"),
        ("--max-latency -2ms", "negative"),
        ("--max-latency 1e99s", "impossibly large"),
        ("--max-memory 4GiB", "NAME=VALUE"),
        ("--max-memory gm=4Gb", "bits"),
        ("--max-memory gm=1 --max-memory GM=2", "two budgets"),
        ("--max-memory l2=1MiB", "kunlun-r200 has no level 'l2'"),
        ("--max-traffic host_gm=0 -d xeon-8380", "no level 'host_gm'"),
    ],
)
def test_an_unclear_budget_is_refused_before_the_run(xpusim, options, cause):
    Path("slow.py").write_text("# device: kunlun-r200\ndef main(ctx): print('started')")
    result = xpusim("run", "slow.py", *options.split())
    assert (result.status, result.out) == (2, "")
    assert cause in result.err


def test_a_run_that_stopped_early_passes_no_gate(compare):
    stopped = costing(latency=1).model_copy(update={"stopped_by": "a bug"})
    for pair in ((costing(), stopped), (stopped, stopped)):
        result = compare(*pair, "--fail-above", "5%")
        assert (result.status, "Cannot pass" in result.out) == (1, True)
    (budget,) = Budgets.parse("1ms", None, None).check(stopped)
    assert not budget.met
    assert budget_text(budget) == "latency is unknown, as the run stopped early"
    assert "Partial: an error" in stopped.to_html()
