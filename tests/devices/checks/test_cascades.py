"""One bug gives one finding, and look-alikes give none."""

import numpy as np

from xpusim import kernels
from xpusim.devices import create, eigen, xdnn


def kinds(ctx):
    ctx.checks.finish()
    return [finding.kind for finding in ctx.checks.findings]


def test_lrn_sees_relabelled_data():
    cpu = create("xeon-8380", checks="collect")
    kernels.lrn(cpu, cpu.random((1, 4, 5, 3), layout="NHWC").with_layout("NCHW"))
    assert set(kinds(cpu)) == {"layout-mismatch"}


def test_the_stride_of_a_unit_axis_does_not_matter_in_place():
    ctx = create("t4", checks="collect")
    x = ctx.random(16).buffer
    eigen.cast(ctx, x.view((1, 3), (0, 2)), x.view((1, 3), (6, 2)))
    assert kinds(ctx) == []


def test_a_free_past_the_start_is_not_also_a_leak():
    ctx = create("t4", checks="collect")
    ctx.free(ctx.malloc(8, "float32") + 2)
    assert kinds(ctx) == ["invalid-free"]


def test_xdnn_copy_takes_no_host_memory():
    ctx = create("kunlun-r200", checks="collect")
    assert xdnn.copy(ctx, ctx.host.random(64), ctx.empty(64), 64) == 0
    assert kinds(ctx) == ["host-pointer"]


def test_a_gather_cannot_work_in_place():
    ctx = create("kunlun-r200", checks="collect")
    x, index = ctx.random(8), ctx.to_device(np.arange(8, dtype=np.int32)[::-1])
    assert xdnn.gather(ctx, x, index, x, [8], 8, 0) == 0
    assert kinds(ctx) == ["overlap"]


def test_a_layout_survives_an_activation():
    ctx = create("kunlun-r200", checks="collect")
    nhwc, relu = ctx.random((1, 4, 4, 4), layout="NHWC"), ctx.empty((1, 4, 4, 4))
    assert xdnn.relu(ctx, nhwc, relu, 64) == 0
    kernels.add(ctx, ctx.random((1, 4, 4, 4), layout="NCHW"), relu)
    assert set(kinds(ctx)) == {"layout-mismatch"}


def test_a_move_keeps_unwritten_memory_unwritten():
    ctx = create("kunlun-r200", checks="collect")
    moved = ctx.move(ctx.empty(64), "l3")
    assert kinds(ctx) == []
    moved.numpy()
    assert kinds(ctx) == ["uninitialized-read"]
