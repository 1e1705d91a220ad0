"""Contexts that find no L3 left, and contexts that share one region of it."""

import pytest

from xpusim import devices, reports
from xpusim.devices import InvalidArgument, XPUContext, eigen

MIB = 2**20


def kinds(ctx):
    return [each.kind for each in ctx.checks.findings]


@pytest.fixture
def first():
    return devices.create("kunlun-r200", checks="collect", l3_size=16 * MIB)


@pytest.mark.parametrize(("size", "warned"), [(None, True), ("1 MiB", True), (0, False)])
def test_a_context_that_gets_no_l3_is_warned_of(size, warned):
    ctx = devices.create("kunlun-k200", checks="collect")
    XPUContext(ctx.device, size)
    found = [(each.kind, each.severity, each.location.file) for each in ctx.checks.findings]
    assert found == [("l3-unavailable", "warning", __file__)] * warned


def test_a_card_without_l3_has_none_to_miss():
    ctx = devices.create("kunlun-k200", {"l3.size": 0}, checks="collect")
    XPUContext(ctx.device)
    assert kinds(ctx) == []


@pytest.mark.parametrize("waits", [True, False])
def test_sharers_take_turns_and_must_order_them(first, waits):
    second = XPUContext(first.device, share_l3=first)
    for ctx in (first, second):
        with ctx.guard() as guard:
            eigen.fill(ctx, guard.alloc_l3(12 * MIB, "uint8"), 0)
        if waits:
            ctx.synchronize()
    assert kinds(first) == ([] if waits else ["scratch-race"])
    assert reports.summarize(first).memory["l3"].reserved_bytes == 16 * MIB


def test_sharers_never_hold_the_same_bytes_and_lose_none(first):
    second = XPUContext(first.device, share_l3=first)
    with first.guard() as outer:
        with second.guard() as inner:
            low, high = inner.alloc_l3(MIB, "uint8"), outer.alloc_l3(MIB, "uint8")
            assert high.address == low.address + MIB
        assert outer.alloc_l3(2 * MIB, "uint8") is None
    with second.guard() as guard:
        assert guard.alloc_l3(16 * MIB, "uint8").address == low.address


def test_only_a_region_of_the_same_device_can_be_shared(first):
    with pytest.raises(InvalidArgument, match="on this device"):
        XPUContext(first.device, share_l3=devices.create("kunlun-r200"))
    with pytest.raises(InvalidArgument, match="not both"):
        XPUContext(first.device, MIB, share_l3=first)
