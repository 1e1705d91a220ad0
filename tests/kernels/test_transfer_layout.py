"""`transfer_layout`."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

from xpusim.devices import InvalidArgument, PreconditionNotMet, Unimplemented, create
from xpusim.kernels import transfer_layout
from xpusim.memory import Layout, MemoryDesc, SelectedRows, Tensor, float32
from xpusim.reports import summarize

CPU = "xeon-8380"
DEVICES = [CPU, "t4", "kunlun-r200"]
NCHW = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
NHWC = NCHW.transpose(0, 2, 3, 1)
ARRAYS = {"NCHW": NCHW, "NHWC": NHWC}


@pytest.fixture
def ctx():
    return create(CPU)


def launches(ctx):
    return [launch.name for launch in summarize(ctx).launches]


@given(
    st.tuples(*[st.integers(1, 4)] * 4),
    st.sampled_from([np.float64, np.float16, bfloat16, np.int64, np.uint8, np.bool_]),
    st.sampled_from(DEVICES),
)
def test_plain_transforms_match_a_naive_loop(run, noise, shape, dtype, device):
    x = (100 * noise(shape)).clip(0).astype(dtype)
    want = np.zeros((shape[0], *shape[2:], shape[1]), dtype)
    for n, c, h, w in np.ndindex(shape):
        want[n, h, w, c] = x[n, c, h, w]
    there = run("transfer_layout", device, x=x, dst_layout="NHWC")
    back = run("transfer_layout", device, x=want, src_layout=1, dst_layout=2)
    assert_array_equal(there.outputs["out"], want, strict=True)
    assert_array_equal(back.outputs["out"], x, strict=True)
    assert [each.report.outputs["out"].layout for each in (there, back)] == ["NHWC", "NCHW"]
    assert there.report.notes == []  # no fallback: the original works only on a CPU


@pytest.mark.parametrize(("device", "layout"), [*((d, "NCHW") for d in DEVICES), (CPU, "nChw8c")])
@pytest.mark.parametrize("shape", [(0, 3, 4, 5), (2, 0, 4, 5), (2, 3, 0, 5), (2, 3, 4, 0)])
def test_each_dimension_at_zero(run, noise, shape, device, layout):
    result = run("transfer_layout", device, layouts={"x": layout}, x=noise(shape), dst_layout=1)
    assert result.outputs["out"].shape == (shape[0], shape[2], shape[3], shape[1])
    assert result.report.launches == []


@pytest.mark.parametrize("source", ARRAYS)
def test_into_onednn_shares_the_buffer(ctx, source):
    x = ctx.to_device(ARRAYS[source], source)
    out = transfer_layout(ctx, x, dst_layout="ONEDNN")
    assert (out.layout, out.buffer.address) == (Layout.ONEDNN, x.buffer.address)
    assert_array_equal(out.numpy(), NCHW, strict=True)
    assert (ctx.onednn_layout.name, launches(ctx)) == (source, [])


def test_ndhwc_is_rotated_too(ctx, noise):
    x = noise((1, 2, 3, 4, 5))
    inside = transfer_layout(ctx, ctx.to_device(x, "NDHWC"), dst_layout="ONEDNN")
    out = transfer_layout(ctx, inside, dst_layout="NCDHW")
    assert inside.shape == (1, 5, 2, 3, 4)
    assert_array_equal(out.numpy(), x.transpose(0, 4, 1, 2, 3))


@pytest.mark.parametrize("source", ARRAYS)
@pytest.mark.parametrize("target", ARRAYS)
def test_an_explicit_exit_is_honoured_and_copies_only_if_it_must(ctx, source, target):
    inside = transfer_layout(ctx, ctx.to_device(ARRAYS[source], source), dst_layout="ONEDNN")
    out = transfer_layout(ctx, inside, src_layout=-1, dst_layout=target)
    assert_array_equal(out.numpy(), ARRAYS[target], strict=True)
    assert out.layout.name == target
    assert (out.buffer.address == inside.buffer.address) == (source == target)
    assert launches(ctx) == ([] if source == target else ["reorder"])


@pytest.mark.parametrize(
    ("current", "in_name", "want"),
    [("NCHW", "", "NCHW"), ("NHWC", "Input@GRAD", "NHWC"), ("NHWC", "Filter@GRAD", "NCHW")],
)
def test_any_exits_to_the_current_layout(ctx, current, in_name, want):
    ctx.onednn_layout = Layout[current]
    out = transfer_layout(ctx, ctx.to_device(NCHW, "ONEDNN"), dst_layout="ANY", in_name=in_name)
    assert_array_equal(out.numpy(), ARRAYS[want], strict=True)
    assert out.layout.name == want
    assert create(CPU).onednn_layout is Layout.NCHW


@given(
    st.tuples(st.integers(1, 2), st.integers(1, 35), st.integers(1, 3), st.integers(1, 3)),
    st.sampled_from([8, 16]),
    st.sampled_from([np.float32, bfloat16, np.int8, np.uint8, np.int32]),
    st.sampled_from(list(ARRAYS)),
)
def test_blocked_formats_follow_the_offset_formula(noise, shape, block, dtype, target):
    ctx, x = create(CPU), (50 * noise(shape) + 60).astype(dtype)
    memory = naive.blocked(x, block)
    packed, raw = ctx.to_device(x, f"nChw{block}c"), ctx.to_device(memory)
    assert_array_equal(packed.buffer.numpy(), memory, strict=True)
    blocked = Tensor(shape, raw.dtype, raw.buffer, MemoryDesc(shape, block=block))
    out = transfer_layout(ctx, blocked, dst_layout=target)
    assert_array_equal(out.numpy(), x if target == "NCHW" else x.transpose(0, 2, 3, 1), strict=True)
    assert launches(ctx) == ["reorder"]


def test_an_uninitialised_tensor_leaves_onednn_for_nhwc_by_shape_alone(ctx):
    x = Tensor.uninitialized(NCHW.shape, float32, "ONEDNN")
    out = transfer_layout(ctx, x, dst_layout="NHWC")
    assert (out.shape, out.layout, out.initialized) == (NHWC.shape, Layout.NHWC, False)
    with pytest.raises(PreconditionNotMet, match="holds no memory"):
        transfer_layout(ctx, x, dst_layout="NCHW")


@pytest.mark.parametrize(("shape", "dims"), [((), (1,)), ((3,), (3,)), ((2, 3), (2, 3))])
def test_below_rank_three_nothing_rotates(ctx, noise, shape, dims):
    x = noise(shape)
    inside = transfer_layout(ctx, ctx.to_device(x), src_layout="NHWC", dst_layout="ONEDNN")
    assert (inside.shape, inside.format.dims) == (shape, dims)
    assert_array_equal(transfer_layout(ctx, inside, dst_layout="NHWC").numpy(), x, strict=True)
    assert launches(ctx) == []


@pytest.mark.parametrize(("target", "want"), [("NHWC", NHWC), ("ONEDNN", NCHW)])
def test_selected_rows_and_lod_survive(ctx, target, want):
    x = ctx.to_device(NCHW)
    rows = transfer_layout(ctx, SelectedRows([7, 2], 10, x), dst_layout=target)
    assert (list(rows.rows), rows.height, rows.value.layout.name) == ([7, 2], 10, target)
    assert_array_equal(rows.value.numpy(), want)
    out = transfer_layout(ctx, x.with_lod([[0, 1, 2]]), dst_layout=target)
    assert out.lod == ((0, 1, 2),)
    assert_array_equal(out.numpy(), want)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": NCHW[0]}, InvalidArgument, "rank 4"),
        ({"dst_layout": "NCHW"}, InvalidArgument, "not NCHW to NCHW"),
        ({"dst_layout": "NCDHW"}, InvalidArgument, "not NCHW to NCDHW"),
        ({"dst_layout": "NHCW"}, InvalidArgument, "Unknown layout"),
        ({"layouts": {"x": "NHWC"}, "src_layout": "NCHW"}, InvalidArgument, "x is NHWC, but"),
        ({"layouts": {"x": "ONEDNN"}, "dst_layout": 5}, PreconditionNotMet, "already"),
        ({"x": np.float64(NCHW), "dst_layout": 5}, InvalidArgument, "not float64"),
        ({"device": "t4", "dst_layout": 5}, Unimplemented, "only on a CPU"),
    ],
)
def test_bad_arguments(run, change, error, message):
    with pytest.raises(error, match=message):
        run("transfer_layout", **{"device": CPU, "x": NCHW, "dst_layout": "NHWC"} | change)
