"""Scratch memory, on a card with 1 KiB of L3 and a 2 KiB arena in global memory."""

import pytest

from xpusim.devices import (
    External,
    PreconditionNotMet,
    create,
    enforce_not_null,
    enforce_success,
    xdnn,
)
from xpusim.memory import float32, int8
from xpusim.reports import summarize


@pytest.fixture
def ctx():
    return create("kunlun-r200", {"l3.size": 1024, "gm_arena": 2048, "gm.size": "1 MiB"})


@pytest.mark.parametrize(
    ("method", "level"), [("alloc", "gm"), ("alloc_l3", "l3"), ("alloc_l3_or_gm", "l3")]
)
def test_guards_are_a_stack_of_64_byte_blocks(ctx, method, level):
    with ctx.guard() as outer:
        take = getattr(outer, method)
        first = take(1, int8)
        assert (first.level, first.address % 64) == (level, 0)
        with ctx.guard() as inner:
            assert getattr(inner, method)(17, float32).address == first.address + 64
            assert take(1, int8).address == first.address + 192
        # The inner guard has also popped what the outer one took meanwhile.
        assert take(256, int8).address == first.address + 64
    assert summarize(ctx).memory[level].peak_bytes == 320


def test_an_exception_releases_the_scratch(ctx):
    def fail():
        with ctx.guard() as guard:
            raise KeyError(guard.alloc_l3(1024, int8).address)

    with pytest.raises(KeyError) as failure:
        fail()
    with ctx.guard() as guard:
        assert guard.alloc_l3(1024, int8).address == failure.value.args[0]


def test_failure_is_null_until_it_is_enforced(ctx):
    with ctx.guard() as guard:
        assert guard.alloc_l3(1025, int8) is None
        assert guard.alloc(2**20, float32) is None
        assert guard.alloc_l3_or_gm(2**20, float32) is None
        with pytest.raises(External, match=r"not enough XDNN Error, XDNN_NO_ENOUGH_WORK.*4 MiB"):
            enforce_not_null(None, guard.shortage)
    assert summarize(ctx).spills == []
    with pytest.raises(PreconditionNotMet, match="only inside"):
        ctx.guard().alloc(1, int8)


def test_a_spill_moves_the_whole_request_and_is_recorded(ctx):
    with ctx.guard() as guard:
        levels = [guard.alloc_l3_or_gm(n, int8, f"b{n}").level for n in (768, 257, 256)]
    assert levels == ["l3", "gm", "l3"]
    (spill,) = summarize(ctx).spills
    assert (spill.buffer, spill.nbytes, spill.l3_free_bytes) == ("b257", 257, 256)
    assert spill.location.startswith(__file__)


def test_a_cpu_serves_every_request_from_its_heap():
    cpu = create("xeon-8380")
    with cpu.guard() as guard:
        methods = (guard.alloc, guard.alloc_l3, guard.alloc_l3_or_gm)
        assert [take(8, int8).level for take in methods] == ["gm"] * 3
    assert (cpu.device.gm.used_bytes, summarize(cpu).spills) == (0, [])


@pytest.mark.parametrize(("floats", "gap_us"), [(512, 0), (513, 5)])
def test_overflowing_the_arena_costs_a_wait(floats, gap_us):
    costs = {"launch.start": "20 us", "launch.wait": "5 us", "launch.issue": "2.5 us"}
    ctx = create("kunlun-r200", costs | {"gm_arena": 2048})
    for _ in range(2):
        with ctx.guard() as guard:
            enforce_success(xdnn.constant(ctx, guard.alloc(floats, float32), floats, 1))
    first, second = summarize(ctx).launches
    assert second.start_us - first.duration_us == pytest.approx(gap_us, abs=1e-5)
