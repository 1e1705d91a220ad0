"""`conv2d_fusion`, and the CUTLASS primitive under it."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from xpusim.devices import InvalidArgument, create, cutlass
from xpusim.kernels import conv2d_fusion
from xpusim.memory import float16
from xpusim.reports import summarize
from xpusim.sim.work import Gemm, TileShape

GPU = "t4"
EPILOGUES = {
    "conv2d_bias": {"activation": "identity"},
    "conv2d_bias_relu": {"activation": "relu"},
    "conv2d_bias_silu": {"activation": "swish"},
    "conv2d_bias_leaky_relu": {"activation": "leaky_relu", "fuse_alpha": 2.0},
    "conv2d_bias_add_relu": {"activation": "relu", "with_residual": True},
}
PADDLE_TILES = (
    "64x64x64/32x32x64 64x32x64/32x32x64 128x32x64/32x32x64 128x64x64/32x32x64 64x64x32/32x32x32 "
    "64x128x32/32x64x32 64x128x64/64x64x32 64x256x32/64x64x32 128x64x32/64x32x32"
)


def ones(*shape, dtype=np.float16):
    return np.ones(shape, dtype)


@pytest.fixture
def compare(run, noise):
    def compare(shape, oc, kernel, dtype=np.float16, device=GPU, with_residual=False, **attrs):
        x, filter = noise(shape, dtype), noise((oc, *kernel, shape[3]), dtype, seed=1)
        operands = {"x": x, "filter": filter, "bias": noise((oc,), dtype), **attrs}
        if with_residual:
            operands["residual"] = noise(naive.conv_nhwc(**operands).shape, dtype, seed=2)
        want, result = naive.conv_nhwc(**operands), run("conv2d_fusion", device, **operands)
        got = result.outputs["output"]
        assert (got.shape, got.dtype) == (want.shape, dtype)
        assert_allclose(got, want, np.finfo(dtype).eps, 2e-5)
        assert result.report.outputs["output"].layout == "NHWC"
        return result.report

    return compare


@given(
    st.data(),
    st.integers(1, 2),
    st.sampled_from([(8, 8), (16, 8), (3, 8), (8, 2)]),
    st.sampled_from([np.float16, np.float32]),
    st.sampled_from(list(EPILOGUES.values())),
)
def test_matches_naive_loops(compare, windows, data, batch, channels, dtype, epilogue):
    (image, kernel, window), (ic, oc) = data.draw(windows), channels
    compare((batch, *image, ic), oc, kernel, dtype, **window, **epilogue)


@pytest.mark.parametrize("zero", range(5), ids=["n", "h", "w", "ic", "oc"])
def test_each_dimension_at_zero(compare, zero):
    *shape, oc = (0 if axis == zero else size for axis, size in enumerate([2, 3, 3, 8, 8]))
    compare(shape, oc, (2, 2), paddings=[0, 2, 1, 3], with_residual=True)


@pytest.mark.parametrize("name", EPILOGUES)
def test_each_epilogue_is_one_cutlass_launch(compare, name):
    report = compare((1, 4, 5, 8), 16, (3, 2), paddings=[0, 1, 2, 3], **EPILOGUES[name])
    assert [launch.name for launch in report.launches] == [name]
    assert report.operations == {"tensor_cores": 2 * (3 * 9) * 16 * (3 * 2 * 8)}
    assert report.notes == []


def test_sums_are_float32(run):
    x = ones(1, 1, 1, 8)
    x[..., :2] = 60_000  # in half, these would overflow or swallow the ones
    filter = np.tile(np.float16([2, -2, 1, 1, 1, 1, 1, 1]), (8, 1, 1, 1))
    got = run("conv2d_fusion", GPU, x=x, filter=filter, bias=ones(8)).outputs["output"]
    assert_array_equal(got, 7 * ones(1, 1, 1, 8))


@pytest.mark.parametrize(
    ("ic", "kh", "oc", "status"),
    [(3, 33, 3, 4), (8, 33, 3, 5), (8, 32, 3, 1), (8, 32, 8, 0)],
)
def test_cutlass_tests_its_limits_in_order(ic, kh, oc, status):
    ctx = create(GPU, values=False)
    shapes = {"input": (1, kh, 1, ic), "weight": (oc, kh, 1, ic), "bias": (oc,), "output": (oc,)}
    tensors = {name: ctx.random(shape, float16) for name, shape in shapes.items()}
    params = cutlass.ConvParams(**tensors, batch=1, ic=ic, ih=kh, iw=1, oc=oc, kh=kh, kw=1)
    assert cutlass.conv2d_bias_relu(ctx, params) == status
    assert len(summarize(ctx).launches) == (status == 0)


@pytest.mark.parametrize(
    ("ic", "kh", "oc", "dtype", "device", "status"),
    [
        (3, 1, 8, np.float16, GPU, 4),
        (8, 33, 8, np.float16, GPU, 5),
        (8, 1, 3, np.float16, GPU, 1),
        pytest.param(8, 1, 8, np.float32, GPU, 2, id="float32, which the original reads as half"),
        (8, 1, 8, np.float16, "v100-sxm2", 8),
    ],
)
def test_a_refusal_takes_the_general_path_and_says_so(compare, ic, kh, oc, dtype, device, status):
    report = compare((1, kh, 2, ic), oc, (kh, 1), dtype, device)
    assert [launch.name for launch in report.launches] == ["conv2d_general"]
    [note] = report.notes
    assert "general, slower path" in note
    assert f"status {status} " in note


def estimated(size, ic, oc):
    ctx = create(GPU, values=False)
    shapes = (1, size, size, ic), (oc, 3, 3, ic), (oc,)
    x, filter, bias = (ctx.random(shape, float16) for shape in shapes)
    output = conv2d_fusion(ctx, x, filter, bias, paddings=[1, 1])
    return ctx, {"a": x, "b": filter, "bias": bias}, output


def test_the_general_path_is_slower_though_it_has_less_to_do():
    aligned, ragged = (summarize(estimated(56, ic, 64)[0]) for ic in (64, 63))
    assert ragged.latency_us > aligned.latency_us


@pytest.mark.parametrize(("size", "ic", "oc"), [(7, 512, 512), (56, 64, 32), (112, 32, 256)])
def test_the_fastest_of_paddles_nine_tiles_is_chosen(size, ic, oc):
    ctx, operands, output = estimated(size, ic, oc)
    held = []  # each trial has operands of its own, so that it too finds the cache cold
    for name in PADDLE_TILES.split():
        reads = {key: ctx.random(x.shape, float16) for key, x in operands.items()}
        writes = {"y": ctx.empty(output.shape, float16)}
        held += [reads, writes]
        tile = TileShape(*map(int, name.replace("/", "x").split("x")))
        work = Gemm(size * size, oc, 9 * ic, float16, taps=9, tiles=(tile,))
        ctx.submit(name, work=work, reads=reads, writes=writes, compute=lambda **_: None)
    chosen, *trials = summarize(ctx).launches
    cycles = {trial.name: trial.cycles for trial in trials}
    assert chosen.cycles == cycles[chosen.plan["tile"]] == min(cycles.values())
    assert chosen.cycles < max(cycles.values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": ones(4, 4, 8)}, "x must have rank 4"),
        ({"filter": ones(8, 3, 8)}, "filter must have rank 4"),
        ({"filter": ones(8, 3, 3, 16)}, "has 8 channels"),
        ({"filter": ones(8, 0, 3, 8)}, "height and width must be positive"),
        ({"filter": ones(8, 6, 3, 8)}, "does not fit"),
        ({"filter": ones(8, 3, 3, 8, dtype=np.float32)}, "filter must be float16"),
        ({"bias": ones(7)}, r"bias must have shape \[8\]"),
        ({"residual": ones(1, 4, 4, 8)}, r"residual must have shape \[1, 2, 2, 8\]"),
        ({"residual": ones(1, 2, 2, 8), "activation": "swish"}, "must be relu"),
        ({"activation": "gelu"}, "'gelu' is not one of"),
        ({"data_format": "NCHW"}, "data_format must be NHWC"),
        ({"groups": 2}, "groups must be 1"),
        ({"padding_algorithm": "SAME"}, "must be EXPLICIT"),
        ({"paddings": [1, 1, 1]}, "two or four"),
        ({"paddings": [-1, 0]}, "must not be negative"),
        ({"strides": [1]}, "strides must be two"),
        ({"dilations": [1, 1, 1]}, "dilations must be two"),
    ],
)
def test_bad_arguments(run, change, message):
    good = {"x": ones(1, 4, 4, 8), "filter": ones(8, 3, 3, 8), "bias": ones(8)}
    with pytest.raises(InvalidArgument, match=message):
        run("conv2d_fusion", GPU, **good | change)
