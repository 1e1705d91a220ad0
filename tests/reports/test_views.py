"""Reports in the terminal, a notebook and a spreadsheet."""

import csv
import io

import pytest

from xpusim.devices import create
from xpusim.reports import summarize
from xpusim.sim import Streaming


def report_of(*names):
    ctx = create("kunlun-r200", {"l3.size": 0})
    for name in names:
        with ctx.guard() as guard:
            out = guard.alloc_l3_or_gm(256, "float32", name)
            work = Streaming(256, out.dtype)
            ctx.submit(name, writes={"out": out}, work=work, compute=lambda out: out.fill(0))
        ctx.note(name)
    return summarize(ctx)


@pytest.mark.parametrize("name", ["[bold]x[/bold]", "[/oops]", ":smile:", "<b>x</b>"])
def test_markup_in_a_name_stays_text(name):
    report = report_of(name)
    assert (
        str(report).count(name) == 5
    )  # the overview, the launch, its spill, the advice and the note
    assert "<b>" not in report._repr_html_()


def test_control_characters_never_reach_the_terminal():
    text = str(report_of("a\x1b[2J\x07\x9bz"))
    assert "[2J" in text
    assert not set(text) & set("\x1b\x07\x9b")


@pytest.mark.parametrize(
    ("name", "prefix"),
    [*((name, "'") for name in ["=1+1", "+1", "-1", "@A1", " =1", "\t1"]), ('a,"b"\nc', "")],
)
def test_a_name_stays_one_text_cell(name, prefix):
    (row,) = csv.DictReader(io.StringIO(report_of(name).to_csv()))
    assert (row["name"], row["gm_written_bytes"]) == (prefix + name, "1024")


def test_a_long_run_is_cut_short_in_the_terminal_only():
    report = report_of(*(f"{'long_' * 30}{index}" for index in range(25)))
    text = str(report)
    assert max(map(len, text.splitlines())) <= 80
    assert "20 of 25" in text
    assert "15 more" in text
    assert len(report.to_csv().splitlines()) == 1 + 25


def test_an_idle_device_costs_nothing():
    report = report_of()
    assert (report.cycles, report.latency_us, report.launches) == (0, 0, [])
    assert "0 us, 0 cycles" in str(report)
