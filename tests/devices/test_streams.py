"""Streams on the timeline, by hand calculation; several contexts; regions of a trace."""

import pytest

from xpusim import devices, reports
from xpusim.devices import FindingError, InvalidArgument, eigen

COUNT = 2**24


@pytest.fixture
def card():
    """A card whose host takes no time, and whose link has no latency."""
    instant = {"launch.issue": "0 us", "launch.wait": "0 us", "link.latency": "0 us"}
    return devices.create("a100-sxm4-80g", instant, values=False)


def spans(source):
    launches = reports.summarize(source).launches
    return [(each.start_us, each.start_us + each.duration_us) for each in launches]


def close(*expected):
    return [pytest.approx(span, abs=1e-4) for span in expected]


def link_us(ctx):
    return 4 * COUNT / ctx.spec.link.bandwidth * 1e6


def upload(ctx, stream):
    with ctx.on(stream), ctx.allow("missing-wait"):
        ctx.copy(ctx.empty(COUNT), ctx.host.random(COUNT))


def fill(ctx, stream, count=COUNT):
    with ctx.on(stream):
        eigen.fill(ctx, ctx.empty(count), 0)


def test_copies_in_one_direction_take_turns(card):
    upload(card, card.stream())
    upload(card, card.stream())
    once = link_us(card)
    assert spans(card) == close((0, once), (once, 2 * once))


def test_a_copy_overlaps_compute_unless_it_is_on_the_same_stream(card):
    first, second = card.stream(), card.stream()
    with card.measure() as apart:
        upload(card, first)
        fill(card, second, 16)
    with card.measure() as together:
        upload(card, first)
        fill(card, first, 16)
    assert [start for start, _ in spans(apart)] == [0, 0]
    assert reports.summarize(apart).latency_us == pytest.approx(link_us(card), rel=1e-3)
    assert spans(together)[1][0] == pytest.approx(link_us(card))


@pytest.mark.parametrize("streams", [1, 2, 3])
def test_streams_share_bandwidth(streams):
    slow = {"launch.issue": "0 us", "gm.bandwidth": "10 GB/s"}
    xpu = devices.create("kunlun-r200", slow, values=False)
    for _ in range(streams):
        fill(xpu, xpu.stream())
    fixed = reports.summarize(xpu).launches[0].unit_us["launch"]
    alone = 4 * COUNT / (xpu.spec.gm.bandwidth * xpu.spec.gm.efficiency) * 1e6
    assert spans(xpu) == close(*[(0, fixed + streams * alone)] * streams)


@pytest.mark.parametrize(("target", "copies"), [("event", 1), ("stream", 2)])
def test_an_event_covers_only_the_work_before_it(card, target, copies):
    producer, consumer = card.stream(), card.stream()
    upload(card, producer)
    event = producer.record()
    upload(card, producer)
    consumer.wait(event if target == "event" else producer)
    fill(card, consumer, 16)
    assert spans(card)[2][0] == pytest.approx(copies * link_us(card))


def test_a_host_wait_holds_back_every_stream_and_costs_once():
    gpu = devices.create("a100-sxm4-80g", values=False)
    upload(gpu, gpu.stream())
    gpu.synchronize()
    gpu.synchronize()
    fill(gpu, gpu.stream())
    (_, copied), (started, _) = spans(gpu)
    assert started - copied == pytest.approx(gpu.spec.launch.wait * 1e6)


def test_a_cpu_runs_one_launch_at_a_time():
    cpu = devices.create("xeon-8380", values=False)
    y = cpu.empty(COUNT)
    for _ in range(2):
        with cpu.on(cpu.stream()):
            eigen.fill(cpu, y, 0)
    first, second = spans(cpu)
    assert second[0] - first[1] == pytest.approx(cpu.spec.launch.issue * 1e6, abs=1e-4)


def test_another_devices_stream_is_refused(card):
    foreign = devices.create("t4").current_stream
    for use in (card.synchronize, card.current_stream.wait, lambda s: card.on(s).__enter__()):
        with pytest.raises(InvalidArgument, match="of this device"):
            use(foreign)


def test_contexts_share_memory_but_not_arenas_or_streams():
    first = devices.create("kunlun-r200", l3_size="16 MiB")
    second = devices.XPUContext(first.device, l3_size="32 MiB")
    with pytest.warns(devices.FindingWarning, match="l3-unavailable"):
        late = devices.XPUContext(first.device, l3_size="32 MiB")
    levels = []
    for ctx in (first, second, late):
        with ctx.guard() as guard:
            levels.append(guard.alloc_l3_or_gm(20 * 2**20, "uint8").level)
            eigen.fill(ctx, guard.alloc_l3_or_gm(16, "float32"), 0)
    assert levels == ["gm", "l3", "gm"]
    y = first.empty(4)
    eigen.fill(first, y, 1)
    second.synchronize()
    with pytest.raises(FindingError, match="write-write-race"):
        eigen.fill(second, y, 2)
    second.current_stream.wait(first.current_stream)
    eigen.fill(second, y, 2)
    assert y.numpy().tolist() == [2] * 4
    assert len(spans(late)) == 5


def test_a_reset_forgets_costs_but_not_memory_order_or_findings():
    xpu = devices.create("kunlun-r200", checks="collect")
    y = xpu.empty(1024)
    fill(xpu, xpu.current_stream, 4096)
    eigen.fill(xpu, y, 3)
    xpu.int32(2**31)
    xpu.reset_trace()
    report = reports.summarize(xpu)
    assert (report.launches, report.latency_us, report.memory["gm"].peak_bytes) == ([], 0, 4096)
    with xpu.on(xpu.stream()):
        xpu.copy(z := xpu.empty(1024), y)
    assert [each.kind for each in xpu.checks.findings] == ["int32-overflow", "read-write-race"]
    assert z.numpy().sum() == 3 * 1024


def test_a_region_is_timed_from_an_idle_device_and_holds_only_its_own(card):
    with card.checks.collecting():
        upload(card, card.current_stream)
        card.int32(2**31)
        with card.measure() as region:
            upload(card, card.current_stream)
            card.int32(2**32)
        upload(card, card.current_stream)
    report = reports.summarize(region)
    assert spans(region) == close((0, link_us(card)))
    assert report.memory["gm"].written_bytes == 4 * COUNT
    assert [each.message for each in report.findings] == ["4,294,967,296 becomes 0 as an int32."]
    assert reports.summarize(card).latency_us == pytest.approx(3 * link_us(card))


@pytest.mark.parametrize("forgotten", [None, 3, 520])
def test_among_hundreds_of_streams_the_one_not_waited_for_is_found(forgotten):
    ctx = devices.create("t4", values=False, checks="collect")
    x, streams = ctx.empty(530), [ctx.stream(f"s{i}") for i in range(530)]
    for i, stream in enumerate(streams):
        with ctx.on(stream):
            eigen.fill(ctx, (x.buffer + i).view(1), 0)
        if i != forgotten:
            (ctx.synchronize if i % 2 else ctx.current_stream.wait)(stream)
    ctx.copy(ctx.empty(530), x)
    found = [each.message for each in ctx.checks.findings]
    assert len(found) == (forgotten is not None)
    assert all(f"from element {forgotten} while fill on s{forgotten} " in each for each in found)


def test_a_context_waits_only_for_its_streams_with_work_queued(card, monkeypatch):
    x, waited = card.empty(4), []
    wait = card.device.wait
    monkeypatch.setattr(card.device, "wait", lambda each: waited.append(each) or wait(each))
    streams = [card.stream() for _ in range(5)]
    for stream in (*streams, streams[1]):
        with card.on(stream):
            eigen.fill(card, x, 0)  # a race, unless the host has waited for the one before
        card.synchronize()
        assert set(waited[-1]) == {stream, card.current_stream}
