"""One bug gives one finding, and look-alikes give none."""

from xpusim import kernels
from xpusim.devices import create, eigen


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
