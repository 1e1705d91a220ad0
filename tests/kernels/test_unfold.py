"""`unfold` and `unfold_grad`."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from xpusim import runner
from xpusim.devices import External, InvalidArgument, PreconditionNotMet
from xpusim.runner.inputs import Shaped

XPU = "kunlun-r200"
X, OUT_GRAD = np.ones((1, 2, 4, 4), np.float32), np.ones((1, 18, 4), np.float32)


@pytest.fixture
def compare(run, noise):
    def compare(shape, dtype=np.float32, **window):
        x = noise(shape, dtype)
        want = naive.unfold(x, **window)
        assert_array_equal(run("unfold", XPU, x=x, **window).outputs["out"], want, strict=True)
        out_grad = noise(want.shape, dtype)
        got = run("unfold_grad", XPU, x=x, out_grad=out_grad, **window).outputs["x_grad"]
        assert (got.shape, got.dtype) == (x.shape, dtype)
        # Sums are float32, so a half result is rounded only once.
        want = naive.unfold_grad(shape, out_grad, **window)
        assert_allclose(got, want, float(np.finfo(dtype).eps) / 2, 2e-6)

    return compare


@given(st.data(), st.integers(1, 2), st.integers(1, 3), st.sampled_from([np.float32, np.float16]))
def test_matches_naive_loops(compare, windows, data, batch, channels, dtype):
    image, kernel, window = data.draw(windows)
    compare((batch, channels, *image), dtype, kernel_sizes=kernel, **window)


@pytest.mark.parametrize("shape", [(0, 2, 3, 3), (2, 0, 3, 3), (2, 2, 0, 3), (2, 2, 3, 0)])
def test_each_dimension_at_zero(compare, shape):
    compare(shape, kernel_sizes=[2, 2], paddings=[0, 1, 2, 3])


@pytest.mark.parametrize(
    "window",
    [
        pytest.param({"paddings": [0, 1, 0, 1]}, id="the original's misread pad order"),
        pytest.param({"paddings": [-1, 2, 1, -1]}, id="negative pads crop"),
        pytest.param({"dilations": [2, 2], "strides": [2, 2]}, id="one window overhangs"),
    ],
)
def test_awkward_windows(compare, window):
    compare((1, 2, 4, 4), kernel_sizes=[3, 3], **window)


def test_without_l3_the_values_stay_and_the_spill_costs_traffic_and_time(run, noise):
    x, out_grad = noise((2, 8, 32, 32)), noise((2, 72, 900))
    roomy, none = (
        run("unfold_grad", XPU, {"l3.size": size}, x=x, out_grad=out_grad, kernel_sizes=[3, 3])
        for size in ("64 MiB", 0)
    )
    assert_array_equal(roomy.outputs["x_grad"], none.outputs["x_grad"])
    assert [launch.name for launch in roomy.report.launches] == ["transpose", "col2im"]
    assert roomy.report.spills == []
    assert [(s.nbytes, s.operator) for s in none.report.spills] == [(518_400, "unfold_grad")]
    before, after = roomy.report.memory["gm"], none.report.memory["gm"]
    assert after.read_bytes - before.read_bytes == out_grad.nbytes
    assert after.written_bytes - before.written_bytes == out_grad.nbytes
    assert none.report.latency_us > roomy.report.latency_us


@pytest.mark.parametrize("op", ["unfold", "unfold_grad"])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"layouts": {"x": "NHWC"}}, PreconditionNotMet, "only NCHW"),
        ({"x": X[0]}, InvalidArgument, "rank 4"),
        ({"kernel_sizes": [3]}, InvalidArgument, "kernel_sizes must be two positive"),
        ({"kernel_sizes": [0, 3]}, InvalidArgument, "kernel_sizes must be two positive"),
        ({"strides": [1, 0]}, InvalidArgument, "strides must be two positive"),
        ({"strides": [1, 2**32 + 1]}, InvalidArgument, "32-bit"),
        ({"dilations": [-1, 1]}, InvalidArgument, "dilations must be two positive"),
        ({"paddings": [1, 1, 1]}, InvalidArgument, "two or four"),
        ({"kernel_sizes": [5, 3]}, InvalidArgument, "does not fit"),
    ],
)
def test_bad_arguments(run, op, change, error, message):
    with pytest.raises(error, match=message):
        run(op, XPU, **{"x": X, "out_grad": OUT_GRAD, "kernel_sizes": [3, 3]} | change)


@pytest.mark.parametrize(
    ("out_grad", "message"),
    [(OUT_GRAD[..., :3], r"shape \[1, 18, 4\]"), (OUT_GRAD.astype(np.float16), "be float32")],
)
def test_out_grad_is_compared_with_x(run, out_grad, message):
    with pytest.raises(InvalidArgument, match=f"out_grad must .*{message}"):
        run("unfold_grad", XPU, x=X, out_grad=out_grad, kernel_sizes=[3, 3])


@pytest.mark.parametrize("op", ["unfold", "unfold_grad"])
def test_exhausted_scratch_is_reported_as_such(run, noise, op):
    x, out_grad = noise((1, 8, 32, 32)), noise((1, 72, 900))
    room_for_the_tensors_only = {"l3.size": 0, "gm.size": "400 KiB", "gm_arena": 0}
    with pytest.raises(External, match=r"XPU memory is not enough.*NO_ENOUGH_WORKSPACE"):
        run(op, XPU, room_for_the_tensors_only, x=x, out_grad=out_grad, kernel_sizes=[3, 3])


def test_a_size_beyond_32_bits_is_refused_not_narrowed():
    shapes = {"x": Shaped((2**31, 1, 1, 1), "float16"), "out_grad": Shaped((2**31, 1, 1))}
    report = runner.estimate("unfold_grad", XPU, inputs=shapes, attrs={"kernel_sizes": [1, 1]})
    assert [finding.kind for finding in report.findings] == ["int32-overflow"]
    assert "XDNN_INVALID_PARAM" in report.stopped_by
