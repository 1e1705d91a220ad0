"""`lrn` and `lrn_grad`."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from xpusim.devices import InvalidArgument

CPU = "xeon-8380"
X = np.ones((1, 3, 2, 2), np.float32)
OPERANDS = dict.fromkeys(["x", "out", "mid_out", "out_grad"], X)
FORMATS = ["NCHW", "NHWC"]


@pytest.fixture
def compare(run, noise):
    def compare(x, **attrs):
        out, mid = (want.astype(x.dtype) for want in naive.lrn(x, **attrs))
        dy, tolerance = noise(x.shape, x.dtype, seed=1), 50 * np.finfo(x.dtype).eps
        forward = run("lrn", CPU, x=x, **attrs)
        assert_allclose(forward.outputs["out"], out, tolerance, strict=True)
        assert_allclose(forward.outputs["mid_out"], mid, tolerance, strict=True)
        backward = run("lrn_grad", CPU, x=x, out=out, mid_out=mid, out_grad=dy, **attrs)
        want = naive.lrn_grad(x, dy, **attrs).astype(x.dtype)
        assert_allclose(backward.outputs["x_grad"], want, tolerance, tolerance, strict=True)
        return len(forward.report.launches), len(backward.report.launches)

    return compare


@given(
    st.tuples(st.integers(1, 2), st.integers(1, 7), st.integers(1, 3), st.integers(1, 7)),
    st.sampled_from([np.float32, np.float64]),
    st.fixed_dictionaries(
        {
            "n": st.sampled_from([1, 3, 5, 15]),
            "k": st.floats(0.5, 3),
            "alpha": st.floats(0, 1),
            "beta": st.floats(0, 1.5),
            "data_format": st.sampled_from(FORMATS),
        }
    ),
)
def test_matches_naive_loops(compare, noise, shape, dtype, attrs):
    compare(3 * noise(shape, dtype), **attrs)


@pytest.mark.parametrize("data_format", FORMATS)
@pytest.mark.parametrize("shape", [(0, 2, 3, 3), (2, 0, 3, 3), (2, 2, 0, 3), (2, 2, 3, 0)])
def test_each_dimension_at_zero(compare, noise, shape, data_format):
    assert compare(noise(shape), data_format=data_format) == (0, 0)


@pytest.mark.parametrize("first", [1e6, np.inf])
def test_a_huge_channel_does_not_spoil_those_outside_its_window(run, first):
    x = np.float32([first, 1, 1, 1, 1, 1, 1, 1]).reshape(1, 8, 1, 1)
    got = run("lrn", CPU, x=x).outputs
    mid = 2 + 1e-4 * np.array([5, 5, 5, 4, 3])
    assert_allclose(got["mid_out"].ravel()[3:], mid, 1e-6)
    assert_allclose(got["out"].ravel()[3:], mid**-0.75, 1e-6)


@pytest.mark.parametrize("data_format", FORMATS)
def test_the_launch_count_does_not_grow(compare, noise, data_format):
    small = compare(noise((1, 1, 1, 1)), n=1, data_format=data_format)
    assert compare(noise((4, 12, 3, 11)), n=9, data_format=data_format) == small


def test_any_layout_follows_the_tensor(run, noise):
    x = noise((1, 2, 3, 4))
    result = run("lrn", CPU, layouts={"x": "NHWC"}, x=x, alpha=1)
    assert_allclose(result.outputs["out"], naive.lrn(x, alpha=1, data_format="NHWC")[0], 1e-6)
    assert {tensor.layout for tensor in result.report.outputs.values()} == {"NHWC"}


@pytest.mark.parametrize("op", ["lrn", "lrn_grad"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[0]}, "rank 4"),
        ({"n": 4}, "positive and odd"),
        ({"n": -1}, "positive and odd"),
        ({"k": -1}, "k must be"),
        ({"alpha": -1}, "alpha must be"),
        ({"beta": np.nan}, "beta must be"),
        ({"data_format": "NCDHW"}, "NCHW or NHWC"),
        ({"data_format": "NCHW", "layouts": {"x": "NHWC"}}, "x is NHWC, but data_format is NCHW"),
    ],
)
def test_bad_arguments(run, op, change, message):
    with pytest.raises(InvalidArgument, match=message):
        run(op, CPU, **OPERANDS | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"out": X[:, :2]}, "out must have shape"),
        ({"mid_out": X.astype(np.float64)}, "mid_out must be float32"),
        ({"layouts": {"out_grad": "NHWC"}}, "out_grad is NHWC"),
    ],
)
def test_the_gradients_inputs_must_be_like_x(run, change, message):
    with pytest.raises(InvalidArgument, match=message):
        run("lrn_grad", CPU, **OPERANDS | change)
