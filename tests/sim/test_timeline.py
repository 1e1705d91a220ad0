"""When launches run, on a card where a megabyte takes 100 us and nothing else takes any time."""

import pytest

from xpusim.devices import InvalidArgument, create
from xpusim.reports import summarize
from xpusim.sim import Streaming

IDEAL = dict.fromkeys(["launch.issue", "launch.start", "launch.wait", "gm.latency"], 0) | {
    "gm.bandwidth": "10 GB/s",
    "gm.efficiency": 1,
    "launch.stall": 0,
}


def card(overrides=None):
    return create("kunlun-r200", IDEAL | (overrides or {}), values=False)


def fill(ctx, megabytes):
    out = ctx.empty(megabytes * 250_000)
    work = Streaming(out.size, out.dtype)
    ctx.submit("fill", writes={"out": out}, work=work, compute=lambda out: out.fill(0))
    return out


def spans(ctx):
    launches = summarize(ctx).launches
    return [(round(x.start_us, 3), round(x.start_us + x.duration_us, 3)) for x in launches]


@pytest.mark.parametrize(
    ("issue", "expected"),
    [
        ("10 us", [(0, 200), (200, 300), (300, 400)]),
        ("250 us", [(0, 200), (250, 350), (500, 600)]),
    ],
)
def test_a_stream_runs_in_order_and_no_faster_than_the_host_issues(issue, expected):
    ctx = card({"launch.issue": issue})
    _held = [fill(ctx, megabytes) for megabytes in (2, 1, 1)]
    assert spans(ctx) == expected
    report = summarize(ctx)
    assert (report.latency_us, report.cycles) == (expected[-1][1], expected[-1][1] * 1300)


@pytest.mark.parametrize(("issue", "second"), [("10 us", (107, 207)), ("150 us", (157, 257))])
def test_a_wait_exposes_the_hosts_costs(issue, second):
    """The host's time to issue a launch passes while that launch runs."""
    ctx = card({"launch.issue": issue, "launch.wait": "7 us"})
    fill(ctx, 1)
    ctx.synchronize()
    fill(ctx, 1)
    assert spans(ctx) == [(0, 100), second]


@pytest.mark.parametrize(
    ("ordered", "expected"), [(False, [(0, 200), (0, 400)]), (True, [(0, 100), (100, 400)])]
)
def test_two_streams_share_bandwidth_equally_unless_one_waits(ordered, expected):
    ctx = card()
    _held = fill(ctx, 1)
    first, ctx.current_stream = ctx.current_stream, ctx.device.streams.create()
    if ordered:
        ctx.current_stream.wait(first.record())
    fill(ctx, 3)
    assert spans(ctx) == expected


@pytest.mark.parametrize(("waits", "second"), [(False, (0, 100)), (True, (200, 300))])
def test_two_cards_share_no_bandwidth_and_one_can_wait_for_the_other(waits, second):
    first = card()
    other = create("kunlun-r200", IDEAL, beside=first)
    fill(first, 2)
    if waits:
        other.current_stream.wait(first.current_stream)
    fill(other, 1)
    assert spans(first) == spans(other) == [(0, 200), second]
    report = summarize(first)
    assert report.launches[1].waits_for == [0] * waits
    written = [report.memory[level].written_bytes for level in ("gm", "card1_gm")]
    assert written == [2_000_000, 1_000_000]
    for form in (str(report), report.to_html(), report.to_trace(), report.to_csv()):
        assert "card1" in form


def test_cards_of_different_systems_cannot_wait_for_each_other():
    with pytest.raises(InvalidArgument, match="or of one made beside it"):
        card().current_stream.wait(card().current_stream)
    with pytest.raises(InvalidArgument, match="The CPU beside a card is its"):
        create("xeon-8380", beside=card())
