"""What the tile language shares with Triton's checks, and how it answers Triton's spellings."""

import inspect

import numpy as np
import pytest

from xpusim import devices
from xpusim.configs import XpusimError
from xpusim.kernels import tiles as tl


def found(ctx):
    return [(each.kind, each.location.line) for each in ctx.checks.findings]


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(inspect.unwrap(kernel))
    return first + next(at for at, line in enumerate(lines) if text in line)


@pytest.mark.parametrize(
    ("body", "spelling"),
    [
        (lambda x: tl.load(x, eviction_policy="evict_last"), "The argument eviction_policy"),
        (lambda x: tl.load(x).to(x.dtype.element_ty), r"\.element_ty"),
        (lambda x: tl.load(x).cast(tl.float16), r"\.cast"),
        (lambda x: tl.math.exp(tl.load(x)), r"tl\.math"),
    ],
)
def test_a_spelling_of_tritons_points_to_exec(body, spelling):
    ctx = devices.create("t4")
    with pytest.raises(XpusimError, match=rf"{spelling} is Triton's.*`xpusim exec"):
        tl.kernel(body)[1](ctx, ctx.random(4))


def test_so_do_its_decorator_and_its_launch_options_but_not_a_typo():
    ctx = devices.create("t4")
    with pytest.raises(XpusimError, match="xpusim exec"):
        tl.jit  # noqa: B018
    with pytest.raises(XpusimError, match="num_stages is Triton's"):
        tl.kernel(lambda x: None)[1](ctx, ctx.random(4), num_stages=3)
    with pytest.raises(AttributeError, match="has no attribute 'lod'"):
        tl.lod  # noqa: B018
    assert not hasattr(tl, "jit")


def test_a_nan_is_reported_where_it_is_made():
    @tl.kernel
    def softmax(x, out):
        powers = tl.exp(x[:])
        shares = powers / tl.sum(powers)
        out[:] = shares

    ctx = devices.create("t4", checks="collect")
    softmax[1](ctx, ctx.to_device(np.float32([1, 100])), ctx.empty(2))
    assert found(ctx) == [("non-finite", line_of(softmax, "shares ="))]
    assert f":{line_of(softmax, 'powers =')}." in ctx.checks.findings[0].message


@pytest.mark.parametrize(("pitch", "strays"), [(8, False), (4, True)])
def test_a_read_between_the_rows_of_a_view(pitch, strays):
    @tl.kernel
    def sums(x, out):
        row = tl.program_id(0)
        out[row] = tl.sum(tl.load(x + row * pitch + tl.arange(4)))

    ctx = devices.create("t4", checks="collect")
    sums[3](ctx, ctx.random((3, 8)).narrow(1, 0, 4), ctx.empty(3))
    assert found(ctx) == [("outside-view", line_of(sums, "tl.load"))] * strays


@pytest.mark.parametrize(("device", "warps"), [("t4", 1), ("kunlun-r200", 4)])
def test_only_a_gpus_several_warps_meet_in_global_memory(device, warps):
    @tl.kernel
    def reverse(x):
        i = tl.arange(128)
        x[127 - i] = x[i]

    ctx = devices.create(device)
    reverse[1](ctx, x := ctx.to_device(np.arange(128)), num_warps=warps)
    assert x.numpy().tolist() == list(range(127, -1, -1))
