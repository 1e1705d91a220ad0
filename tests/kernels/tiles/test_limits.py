"""What a `dot` can hold, lanes that collide in global memory, and infinite fillers."""

import numpy as np
import pytest

from xpusim import devices, reports
from xpusim.kernels import tiles as tl


@tl.kernel
def product(a, b, c):
    c[:] = tl.dot(a[:], b[:])


def multiply(ctx, side, depth, num_warps=4):
    a, b = ctx.random((side, depth), "float16"), ctx.random((depth, side), "float16")
    product[1](ctx, a, b, ctx.empty((side, side)), num_warps=num_warps)


def test_operands_that_cannot_be_staged_are_left_out():
    # Two tiles of 64 x 512 halves are 128 KiB, and a T4 has 64.
    ranking = tl.autotune(multiply, "t4", {"side": [64], "depth": [256, 512]})
    assert [config["depth"] for config, _ in ranking.timed] == [256]
    assert "128 KiB on chip" in ranking.left_out[0][1]


@pytest.mark.parametrize(("num_warps", "spills"), [(2, True), (8, False)])
def test_sums_beyond_a_threads_registers_spill(num_warps, spills):
    ctx = devices.create("a100-sxm4-80g", values=False)
    multiply(ctx, 128, 32, num_warps)  # 256 sums for each thread, or 64
    assert ("register_spills" in reports.summarize(ctx).launches[0].unit_us) == spills


@pytest.mark.parametrize("device", ["t4", "kunlun-r200"])
def test_a_histogram_without_atomics_races_with_itself(device):
    @tl.kernel
    def count(x, bins):
        bins[x[:]] = bins[x[:]] + 1

    ctx = devices.create(device, checks="collect")
    count[1](ctx, *(ctx.to_device(np.zeros(n, np.int32)) for n in (128, 4)))
    assert [each.kind for each in ctx.checks.findings] == ["write-write-race"]


def test_an_infinite_filler_is_the_extreme_integer():
    @tl.kernel
    def least(x, out):
        i = tl.arange(8)
        out[0] = tl.min(tl.load(x + i, i < 4, other=float("inf")))

    ctx = devices.create("t4")
    out = ctx.empty(1, "int32")
    least[1](ctx, ctx.to_device(np.full(4, 3, np.int32)), out)
    assert out.numpy() == [3]
