"""What a finding says, and when it is raised, collected, folded, allowed or made a fault."""

import sys

import numpy as np
import pytest

from xpusim import devices
from xpusim.devices import External, FindingError, InvalidArgument, eigen, xdnn


def here():
    return (__file__, sys._getframe(1).f_lineno)


def kinds(ctx):
    return [finding.kind for finding in ctx.checks.findings]


@pytest.fixture
def ctx():
    return devices.create("kunlun-r200", checks="collect")


@pytest.mark.parametrize(
    ("offset", "shape", "strides", "ending"),
    [
        (0, 101, None, "element 100 is outside it."),
        (98, 5, None, "3 elements, 100 to 102, are outside it."),
        (-1, 4, None, "element -1 is outside it, reaching into 'before'."),
        (90, 3, (6,), "element 102 is outside it."),
        (0, 130, None, "30 elements, 100 to 129, are outside it, reaching into 'after'."),
    ],
)
def test_bounds_are_exact_and_name_the_neighbour(ctx, offset, shape, strides, ending):
    before, y, after = (ctx.to_device(np.ones(100, "f4"), name=n) for n in ("before", "y", "after"))
    eigen.fill(ctx, (y.buffer + offset).view(shape, strides), 7)
    [finding] = ctx.checks.findings
    assert finding.message == f"fill writes 'y', which holds 100 float32 elements: {ending}"
    ctx.checks.clear()
    assert before.numpy().sum() == after.numpy().sum() == 100


def test_a_stray_read_gives_nan(ctx):
    x, y = ctx.to_device(np.float32([1, 2])), ctx.empty(3)
    ctx.copy(y, x.buffer.view(3))
    assert kinds(ctx) == ["out-of-bounds-read"]
    ctx.checks.clear()
    np.testing.assert_array_equal(y.numpy(), [1, 2, np.nan])


def test_a_finding_names_three_lines(ctx):
    pointer, allocated = ctx.malloc(4, "float32", "p"), here()
    _, released = ctx.free(pointer), here()
    _, used = xdnn.constant(ctx, pointer, 4, 0), here()
    [found] = ctx.checks.findings
    assert (found.kind, found.severity, found.buffer) == ("use-after-free", "error", "p")
    assert (found.allocated_at, found.released_at, found.location) == (allocated, released, used)
    assert f"at {__file__}:{used[1]}\n" in str(found)
    assert found.hint in str(found)


def test_repeats_fold_by_line(ctx):
    y = ctx.empty(4)
    for extra in range(1, 6):
        xdnn.constant(ctx, y, 4 + extra, 0)
    xdnn.constant(ctx, y, 5, 0)
    assert [finding.count for finding in ctx.checks.findings] == [5, 1]


def test_an_error_raises_before_the_launch_unless_collected():
    ctx = devices.create("kunlun-r200")
    y = ctx.to_device(np.ones(4, "f4"))
    with pytest.raises(FindingError) as caught:
        xdnn.constant(ctx, y, 5, 0)
    assert caught.value.finding.kind == "out-of-bounds-write"
    assert y.numpy().tolist() == [1] * 4
    with ctx.checks.collecting():
        assert xdnn.constant(ctx, y, 5, 0) == 0
    ctx.checks.clear()
    assert y.numpy().tolist() == [0] * 4
    with pytest.raises(FindingError):
        ctx.int32(2**31)


def test_checks_can_be_off():
    with devices.create("kunlun-r200", checks="off") as ctx:
        assert xdnn.constant(ctx, ctx.malloc(4, "float32"), 5, 0) == 0
        ctx.synchronize()
    assert kinds(ctx) == []


def test_allowing_covers_one_kind_and_one_scope(ctx):
    with ctx.allow("leak"):
        with ctx.allow("int32-overflow"):
            ctx.int32(2**31)
            ctx.malloc(1, "float32", "allowed")
        ctx.int32(2**32)
    ctx.malloc(1, "float32", "lost")
    ctx.checks.finish()
    overflow, leak = ctx.checks.findings
    assert overflow.message.startswith("4,294,967,296 becomes 0")
    assert leak.buffer == "lost"
    with pytest.raises(InvalidArgument, match="use-after-free"), ctx.allow("use-after-fre"):
        pass


@pytest.mark.parametrize(
    ("device", "byte_offset", "count", "code"),
    [("kunlun-r200", 0, 9, 714), ("a100-sxm4-80g", 0, 9, 700), ("a100-sxm4-80g", 2, 4, 716)],
)
def test_a_fault_is_late_and_sticky(device, byte_offset, count, code):
    ctx = devices.create(device, checks="collect")
    y, z, other = ctx.empty(8), ctx.empty(8), ctx.stream()
    bad = (y.buffer.reinterpret("uint8") + byte_offset).reinterpret("float32").view(count)
    earlier = ctx.current_stream.record()
    _, (file, line) = eigen.fill(ctx, bad, 0), here()
    with ctx.on(other):
        eigen.fill(ctx, z, 0)
    ctx.synchronize(other)
    ctx.synchronize(earlier)
    with pytest.raises(External) as caught:
        ctx.synchronize()
    assert caught.value.status == code
    for later in (lambda: eigen.fill(ctx, z, 0), lambda: ctx.synchronize(other), z.numpy):
        with pytest.raises(External) as again:
            later()
        assert f"fill at {file}:{line}" in str(again.value)
    if ctx.kind == "xpu":
        assert xdnn.constant(ctx, z, 8, 0) == devices.XDNNError.RUNTIME_ERROR
    ctx.checks.clear()
    assert z.numpy().tolist() == [0] * 8


def refused(ctx):
    return xdnn.constant(ctx, ctx.empty(4), 0, 0)


def test_a_dropped_status_is_reported_at_the_next_wait_and_a_held_one_at_the_end():
    ctx = devices.create("kunlun-r200")
    _, line = xdnn.constant(ctx, ctx.empty(4), 0, 0), here()
    ctx.synchronize()
    refused(ctx)
    with pytest.raises(FindingError, match=r"unchecked-status.*INVALID_PARAM"):
        ctx.synchronize()
    with pytest.raises(FindingError) as caught:
        ctx.checks.finish()
    assert caught.value.finding.location == line


@pytest.mark.parametrize(
    "look",
    [
        "s != 0",
        "0 != s",
        "s == XDNNError.INVALID_PARAM",
        "XDNNError.SUCCESS != s",
        "s > 0",
        "not not s",
        "any([s])",
        "s in (1, 2)",
        "s in {1}",
        "{1: True}[s]",
        "int(s)",
        "0 | s",
        "sum([s])",
        "max(0, s)",
        "XDNNError(s)",
        "s.code",
        "s.reason",
        "s.describe()",
        "f'{s}'",
        "str(s)",
        "raises(External, enforce_success, s)",
    ],
)
def test_any_ordinary_look_at_a_status_counts(ctx, look):
    assert eval(look, vars(devices) | {"s": refused(ctx), "raises": pytest.raises})
    ctx.checks.finish()
    assert kinds(ctx) == []


def test_matching_on_a_status_counts(ctx):
    match refused(ctx):
        case devices.XDNNError.INVALID_PARAM:
            ctx.checks.finish()
        case other:
            pytest.fail(repr(other))
    assert kinds(ctx) == []
