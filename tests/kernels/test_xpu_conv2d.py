"""`xpu_conv2d`, whose int16 arithmetic must match the reference bit for bit."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from xpusim.devices import InvalidArgument, create
from xpusim.kernels import quantize_filter, xpu_conv2d
from xpusim.reports import summarize

XPU = "kunlun-r200"


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.fixture
def compare(run):
    def compare(input, filter, device=XPU, slots=6, **rest):
        want = naive.conv_int16(input, filter, **rest)
        result = run("xpu_conv2d", device, input=input, filter=filter, **rest)
        assert_array_equal(result.outputs["output"], want, strict=True)
        assert result.outputs["output_max"].tolist() == [naive.max_magnitude(want)] * slots
        return result

    return compare


@given(
    st.data(),
    st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 3)),
    st.sets(st.sampled_from(["bias", "branch", "input_max"])),
    st.sampled_from(["linear", "relu"]),
    st.sampled_from([1e-3, 1, 300]),
)
def test_matches_integer_loops(compare, noise, windows, data, sizes, extras, act_type, scale):
    (image, kernel, window), (n, c, f) = data.draw(windows), sizes
    input, filter = scale * noise((n, c, *image)), noise((f, c, *kernel), seed=1)
    optional = {
        "bias": noise((f,)),
        "branch": noise(naive.conv_sums(input, filter, **window).shape, seed=2),
        "input_max": 0.8 * scale * ones(6),
    }
    compare(input, filter, act_type=act_type, **window, **{k: optional[k] for k in extras})


@pytest.mark.parametrize("zero", range(5), ids=["n", "c", "h", "w", "filters"])
def test_each_dimension_at_zero(compare, noise, zero):
    n, c, h, w, f = (0 if axis == zero else size for axis, size in enumerate([2, 2, 3, 3, 4]))
    rest = {"bias": noise((f,)), "branch": noise((n, f, h + 1, w + 3)), "act_type": "relu"}
    compare(noise((n, c, h, w)), noise((f, c, 2, 2)), paddings=[0, 2, 1, 3], **rest)


def test_the_width_padding_is_not_the_bottom_one(compare, noise):
    result = compare(noise((1, 2, 5, 9)), noise((3, 2, 1, 7)), paddings=[0, 3])
    assert result.outputs["output"].shape == (1, 3, 5, 9)


def test_sums_are_exact_beyond_32_bits(compare):
    """With both maxima 32767 the scale is one. Terms of 2**30 cancel and leave exactly 3."""
    input = np.float32([32767] * 500 + [3] + [-32767] * 500).reshape(1, -1, 1, 1)
    filter = np.float32([32767] * 500 + [1] + [32767] * 500).reshape(1, -1, 1, 1)
    assert compare(input, filter).outputs["output"].item() == pytest.approx(3, rel=2e-7)


def test_too_small_an_input_max_saturates_silently(compare):
    result = compare(np.float32([[[[-9, 0, 2, 9]]]]), ones(1, 1, 1, 1), input_max=2 * ones(6))
    assert result.outputs["output"].ravel() == pytest.approx([-2, 0, 2, 2], rel=2e-7)


@pytest.mark.parametrize(("x", "w"), [(0, 1), (1, 0)])
def test_an_operand_of_zeros_leaves_the_bias(compare, x, w):
    result = compare(x * ones(1, 1, 1, 1), w * ones(2, 1, 1, 1), bias=np.float32([3, -4]))
    assert result.outputs["output"].ravel().tolist() == [3, -4]


@pytest.mark.parametrize(
    ("filter", "maximum", "want"),
    [
        pytest.param([-32767, 0.5, 1.5, 2.5, -2.5], 32767, [-32767, 0, 2, 2, -2], id="ties"),
        pytest.param([2, np.nan, 1e-40], 2, [32767, 32767, 0], id="NaN and subnormal"),
        pytest.param([0, 0], 0, [32767, 32767], id="zero max"),
    ],
)
def test_the_filter_is_quantised_as_the_fuse_pass_does(filter, maximum, want):
    ctx = create(XPU)
    with ctx.allow("quantization-loss"):
        quantised, filter_max = quantize_filter(ctx, ctx.to_device(np.float32(filter)))
    assert_array_equal(quantised.numpy(), np.int16(want), strict=True)
    assert filter_max.numpy().tolist() == [maximum] * 6
    assert summarize(ctx).launches == []


def test_a_filter_that_is_already_int16(run, noise):
    input, filter = noise((1, 3, 4, 4)), noise((2, 3, 3, 3))
    maximum = naive.max_magnitude(filter)
    quantised = {
        "filter": np.int16(naive.quantise(filter, maximum)),
        "filter_max": maximum * ones(6),
    }
    result = run("xpu_conv2d", XPU, input=input, **quantised)
    assert_array_equal(result.outputs["output"], naive.conv_int16(input, filter))
    assert result.report.staging_us["prepare"] == 0


def test_a_chained_max_saves_a_pass(noise):
    ctx, x, first, second = create(XPU), noise((1, 2, 6, 6)), noise((3, 2, 3, 3)), ones(2, 3, 2, 2)
    middle, middle_max = xpu_conv2d(ctx, ctx.to_device(x), ctx.to_device(first), act_type="relu")
    out, _ = xpu_conv2d(ctx, middle, ctx.to_device(second), input_max=middle_max)
    want = naive.conv_int16(naive.conv_int16(x, first, act_type="relu"), second)
    assert_array_equal(out.numpy(), want)
    names = [launch.name for launch in summarize(ctx).launches]
    assert names == ["findmax", "conv2d_int16", "conv2d_int16"]


@pytest.mark.parametrize(("device", "slots"), [("kunlun-k200", 4), (XPU, 6), ("kunlun-p800", 12)])
def test_a_four_float_max_works_on_every_generation(compare, noise, device, slots):
    result = compare(noise((1, 2, 3, 3)), noise((2, 2, 2, 2)), device, slots, input_max=ones(4))
    assert any("resized from 4" in note for note in result.report.notes) == (slots != 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": ones(2, 4, 4)}, "input must have rank 4"),
        ({"filter": ones(2, 3, 3)}, "filter must have rank 4"),
        ({"filter": ones(5, 3, 3, 3)}, "has 2 channels"),
        ({"filter": ones(5, 2, 6, 3)}, "does not fit"),
        ({"filter": ones(5, 2, 3, 3, dtype=np.float16)}, "filter must be float32"),
        ({"filter": ones(5, 2, 3, 3, dtype=np.int16)}, "needs its filter_max"),
        ({"filter_max": ones(6)}, "takes none"),
        ({"bias": ones(4)}, r"bias must have shape \[5\]"),
        ({"branch": ones(1, 5, 4, 4)}, r"branch must have shape \[1, 5, 2, 2\]"),
        ({"input_max": ones(0)}, "input_max is empty"),
        ({"input_max": ones(6, dtype=np.float64)}, "input_max must be float32"),
        ({"act_type": "sigmoid"}, "'sigmoid' is not linear or relu"),
        ({"groups": 2}, "groups must be 1"),
        ({"filter_type": "int8"}, "filter_type must be int16"),
        ({"paddings": [1]}, "two or four"),
    ],
)
def test_bad_arguments(run, change, message):
    with pytest.raises(InvalidArgument, match=message):
        run("xpu_conv2d", XPU, **{"input": ones(1, 2, 4, 4), "filter": ones(5, 2, 3, 3)} | change)
