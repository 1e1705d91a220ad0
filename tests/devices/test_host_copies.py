"""Pinned and pageable copies between a card and its host, by hand calculation."""

import numpy as np
import pytest

from xpusim import devices, reports
from xpusim.devices import FindingError

MEGABYTE = 10**6
# A megabyte takes 100 us on the bus going up and 50 going down, and 40 and 200 us to stage.
LINK = {
    "link.bandwidth": "10 GB/s",
    "link.to_host_ratio": 2,
    "link.latency": "3 us",
    "link.staging.to_device": "25 GB/s",
    "link.staging.to_host": "5 GB/s",
    "link.staging.blocking_overlap": 0.25,
    "link.staging.non_blocking_overlap": 1,
}
COPIES = {
    ("to_device", "pinned_host", True): 100,
    ("to_device", "pinned_host", False): 100,
    ("to_device", "host", True): 100 + 0.75 * 40,
    ("to_device", "host", False): 100,
    ("to_host", "pinned_host", True): 50,
    ("to_host", "pinned_host", False): 50,
    ("to_host", "host", True): 200 + 0.75 * 50,
    ("to_host", "host", False): 200,
}


def copy_us(card, direction, memory, blocking):
    ends = [card.random(MEGABYTE, "uint8"), getattr(card, memory).random(MEGABYTE, "uint8")]
    card.copy(*(ends if direction == "to_device" else ends[::-1]), blocking=blocking)
    return reports.summarize(card).launches[-1].duration_us


@pytest.mark.parametrize("device", ["kunlun-r200", "t4"])
@pytest.mark.parametrize("case", COPIES, ids=str)
def test_a_copy_takes_its_bus_and_its_staging(device, case):
    card = devices.create(device, LINK, values=False)
    assert copy_us(card, *case) == pytest.approx(3 + COPIES[case])


@pytest.mark.parametrize("device", ["kunlun-k200", "kunlun-r200", "kunlun-p800"])
@pytest.mark.parametrize("case", COPIES, ids=str)
def test_a_bandwidth_alone_is_the_rate_of_every_copy(device, case):
    card = devices.create(device, {"link.bandwidth": "10 GB/s"}, values=False)
    assert copy_us(card, *case) == pytest.approx(5 + 100)


@pytest.mark.parametrize(
    ("case", "overlap", "reported_gb_per_s"),
    [
        (("to_device", "host", True), 0, 5.5),
        (("to_host", "host", True), 0, 4.9),
        (("to_device", "pinned_host", True), 0, 12.5),
        (("to_host", "pinned_host", True), 0, 12.9),
        # The patched driver's pageable rates, which set no figure of the spec.
        (("to_device", "host", True), 1, 10.1),
        (("to_host", "host", True), 1, 7.8),
    ],
)
def test_the_k200_has_its_owners_rates(case, overlap, reported_gb_per_s):
    overrides = {"link.staging.blocking_overlap": overlap, "link.latency": 0}
    card = devices.create("kunlun-k200", overrides, values=False)
    assert 1000 / copy_us(card, *case) == pytest.approx(reported_gb_per_s, rel=0.03)


def test_arrays_are_blocking_copies_of_pageable_memory():
    card = devices.create("t4", LINK)
    card.to_device(np.zeros(MEGABYTE, np.uint8)).numpy()
    staging = reports.summarize(card).staging
    assert [each.duration_us for each in staging] == pytest.approx([3 + 130, 3 + 237.5])


def test_part_of_a_pinned_buffer_is_pinned_for_every_context_on_the_card():
    first = devices.create("kunlun-r200", LINK, values=False, checks="off", l3_size=0)
    second = devices.XPUContext(first.device)
    buffer = first.pinned_host.malloc(3 * MEGABYTE, "uint8")
    second.copy((buffer + MEGABYTE).view(MEGABYTE), second.random(MEGABYTE, "uint8"))
    assert reports.summarize(second).launches[-1].duration_us == pytest.approx(3 + 50)


@pytest.mark.parametrize("device", ["kunlun-p800", "t4", "xeon-8380"])
def test_a_blocking_copy_may_be_read_at_once(device):
    ctx, values = devices.create(device), np.arange(6, dtype=np.float32)
    x, back = ctx.empty(6), ctx.pinned_host.empty(6)
    source = ctx.pinned_host.to_device(values)
    ctx.copy(x, source)
    ctx.copy(back, x, blocking=True)
    assert np.array_equal(back.numpy(), values)


def test_any_other_copy_must_be_waited_for():
    card = devices.create("t4")
    back = card.pinned_host.empty(6)
    card.copy(back, card.random(6))
    with pytest.raises(FindingError, match="missing-wait"):
        back.numpy()
