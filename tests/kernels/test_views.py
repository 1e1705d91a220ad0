"""Views of tensors, against NumPy's: their values, who reads them in place, and what that costs."""

from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from xpusim import devices, kernels
from xpusim.devices import FindingError, InvalidArgument, blas, create, eigen, xdnn
from xpusim.kernels import Backend, call, register
from xpusim.reports import summarize

XPU, GPU, CPU = "kunlun-k200", "t4", "xeon-8380"
X = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5) / 120

# Rows 9 floats apart would lose the alignment that rows of 8 have.
MISFIT = "copy matmul"


def launches(ctx):
    return " ".join(launch.name for launch in summarize(ctx).launches)


def random_view(data, ctx, dtype=np.float32):
    """A chain of views, taken of a tensor and of an array alike."""
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=4))
    array = (np.arange(prod(shape)).reshape(shape) % 23 / 8).astype(dtype)
    tensor = ctx.to_device(array)
    for kind in data.draw(st.lists(st.sampled_from("pnnbr"), min_size=1, max_size=4)):
        if kind == "p":
            axes = data.draw(st.permutations(range(array.ndim)))
            tensor, array = tensor.permute(axes), array.transpose(axes)
        elif kind == "n":
            axis, step = data.draw(st.integers(0, array.ndim - 1)), data.draw(st.integers(1, 3))
            start = data.draw(st.integers(0, array.shape[axis] - 1))
            length = data.draw(st.integers(1, len(range(start, array.shape[axis], step))))
            tensor = tensor.narrow(axis, start, length, step)
            array = array[(slice(None),) * axis + (slice(start, start + length * step, step),)]
        elif kind == "b":
            shape = [2] * data.draw(st.integers(0, 1)) + [n if n > 1 else 3 for n in array.shape]
            tensor, array = tensor.broadcast_to(shape), np.broadcast_to(array, shape)
        else:
            divisors = [n for n in range(1, array.size + 1) if array.size % n == 0]
            first = data.draw(st.sampled_from(divisors))
            second = data.draw(
                st.sampled_from([n for n in divisors if array.size // first % n == 0])
            )
            shape = (first, second, array.size // first // second)
            if np.shares_memory(array.reshape(shape), array):
                tensor, array = tensor.reshape(shape), array.reshape(shape)
            else:
                with pytest.raises(InvalidArgument, match="Copy the view first"):
                    tensor.reshape(shape)
    return tensor, array


@settings(max_examples=300)
@given(st.data())
def test_a_view_is_numpys_and_launches_nothing(data):
    ctx = create(GPU)
    view, expected = random_view(data, ctx)
    assert launches(ctx) == ""
    assert view.is_contiguous == (view.strides is None) == expected.flags.c_contiguous
    assert_array_equal(view.numpy(), expected)
    flat = ctx.empty(view.size)
    ctx.copy(flat, view)
    assert_array_equal(flat.numpy(), expected.ravel())


IN_PLACE = {
    "relu": (lambda ctx, x: kernels.relu(ctx, x), lambda x: x),
    "add": (lambda ctx, x: kernels.add(ctx, x, x), lambda x: x + x),
    "cast": (lambda ctx, x: kernels.cast(ctx, x, dtype="int32"), lambda x: x.astype(np.int32)),
    "transpose": (
        lambda ctx, x: kernels.transpose(ctx, x, perm=range(x.ndim)[::-1]),
        lambda x: x.T,
    ),
    "concat": (lambda ctx, x: call(ctx, "concat", [x, x]), lambda x: np.concatenate([x, x])),
    "split": (
        lambda ctx, x: call(ctx, "split", x, sections=(1, x.shape[0] - 1))[0],
        lambda x: x[:1],
    ),
    "slice": (
        lambda ctx, x: call(ctx, "slice", x, axes=[-1], starts=[-1], ends=[-99], strides=[-2]),
        lambda x: x[..., ::-2],
    ),
    "expand": (
        lambda ctx, x: call(ctx, "expand", x, shape=(2, *x.shape)),
        lambda x: np.stack([x, x]),
    ),
}


@pytest.mark.parametrize("name", IN_PLACE)
@given(st.data(), st.sampled_from([XPU, GPU, CPU]), st.sampled_from([np.float32, np.float16]))
def test_these_operators_read_any_view_in_place(name, data, device, dtype):
    ctx, (operator, reference) = create(device), IN_PLACE[name]
    view, array = random_view(data, ctx, dtype)
    out = operator(ctx, view)
    assert (launches(ctx), out.strides) == (name, None)
    assert_array_equal(out.numpy(), reference(array))


@settings(max_examples=200)
@given(st.data(), st.sampled_from([XPU, GPU, CPU]), st.sampled_from(["x", "y", "linear"]))
def test_a_product_of_any_view(data, device, role):
    ctx = create(device)
    view, array = random_view(data, ctx)
    flag = data.draw(st.booleans()) and role != "linear"
    matrices = array.mT if flag and array.ndim > 1 else array
    depth = matrices.shape[-2 if role == "y" and array.ndim > 1 else -1]
    other = np.linspace(0, 1, depth * depth, dtype=np.float32).reshape(depth, depth)
    if role == "y":
        got = kernels.matmul(ctx, ctx.to_device(other), view, transpose_y=flag)
    elif role == "x":
        got = kernels.matmul(ctx, view, ctx.to_device(other), transpose_x=flag)
    else:
        got = kernels.linear(ctx, view, ctx.to_device(other.T.copy()).permute([1, 0]))
    assert_allclose(got.numpy(), other @ matrices if role == "y" else matrices @ other, atol=5e-3)


@pytest.mark.parametrize(
    ("device", "take", "expected"),
    [
        (GPU, lambda x: x.permute([0, 1, 3, 2]), "matmul"),
        (GPU, lambda x: x.narrow(3, 4, 4), "matmul"),
        (GPU, lambda x: x.narrow(0, 0, 1).permute([0, 2, 1, 3]), "matmul"),
        (GPU, lambda x: x.narrow(0, 0, 1).broadcast_to([2, 8, 8, 8]), "matmul"),
        (GPU, lambda x: x.permute([0, 2, 1, 3]), "copy matmul"),  # two batch strides
        (GPU, lambda x: x.narrow(3, 0, 4, 2), "copy matmul"),  # no unit stride
        (GPU, lambda x: x.narrow(2, 0, 1).broadcast_to(x.shape), "copy matmul"),
        (GPU, lambda x: x.reshape([4096]).narrow(0, 0, 72).reshape([8, 9]).narrow(1, 0, 8), MISFIT),
        (XPU, lambda x: x.permute([0, 1, 3, 2]), "findmax findmax matmul"),
        (XPU, lambda x: x.narrow(3, 4, 4), "copy findmax findmax matmul"),
    ],
)
def test_matmul_reads_what_blas_can(device, take, expected):
    ctx = create(device, values=False)
    view = take(ctx.random((8, 8, 8, 8)))
    kernels.matmul(ctx, view, ctx.random((view.shape[-1], 8)))
    assert launches(ctx) == expected
    assert any("'x' was converted" in note for note in summarize(ctx).notes) == ("copy" in expected)


@pytest.mark.parametrize(
    ("device", "attrs", "copies"),
    [
        (GPU, {}, 0),
        (CPU, {"causal": True}, 0),
        (GPU, {"causal": True, "offset": -2}, 2),
        (XPU, {}, 3),
    ],
)
def test_attention_reads_a_packed_projection_in_place(device, attrs, copies):
    ctx = create(device)
    packed = ctx.random((2, 6, 3, 4, 8))
    views = [packed.narrow(2, i, 1).reshape((2, 6, 4, 8)).permute([0, 2, 1, 3]) for i in range(3)]
    got = call(ctx, "flash_attention", *views, **attrs)
    assert launches(ctx).split().count("copy") == copies
    arrays = packed.numpy().transpose(2, 0, 3, 1, 4)
    want = call(ctx, "flash_attention", *map(ctx.to_device, arrays), **attrs)
    assert_allclose(got.numpy(), want.numpy(), atol=1e-6)


def estimate(device, program):
    ctx = create(device, values=False)
    program(ctx, ctx.random((2048, 2048)))
    (launch,) = summarize(ctx).launches
    return launch


def test_a_transposed_view_costs_what_the_transpose_attribute_does():
    by_view = estimate(GPU, lambda ctx, x: kernels.matmul(ctx, x, x.permute([1, 0])))
    by_flag = estimate(GPU, lambda ctx, x: kernels.matmul(ctx, x, x, transpose_y=True))
    assert by_view.duration_us == by_flag.duration_us


@pytest.mark.parametrize("device", [XPU, GPU, CPU])
def test_reading_across_rows_costs_what_a_transpose_does_and_more(device):
    def us(program):
        return estimate(device, program).duration_us

    transpose = us(lambda ctx, x: kernels.transpose(ctx, x, perm=[1, 0]))
    assert us(lambda ctx, x: ctx.copy(ctx.empty(x.shape), x.permute([1, 0]))) == transpose
    assert us(lambda ctx, x: ctx.copy(ctx.empty(x.shape).permute([1, 0]), x)) == transpose
    assert us(lambda ctx, x: call(ctx, "concat", [x.permute([1, 0])])) == transpose
    assert us(lambda ctx, x: call(ctx, "split", x.permute([1, 0]), sections=[2048])) == transpose
    across = us(lambda ctx, x: kernels.gelu(ctx, x.permute([1, 0])))
    assert across > max(transpose, us(kernels.gelu))


def test_a_slice_fetches_whole_lines_and_a_broadcast_each_element_once():
    def fetched(take):
        return estimate(GPU, lambda ctx, x: kernels.relu(ctx, take(x))).traffic["gm"].read_bytes

    whole = 2048 * 2048 * 4
    assert fetched(lambda x: x.narrow(1, 0, 1024)) == whole // 2
    assert fetched(lambda x: x.narrow(1, 0, 1024, 2)) == whole - 4
    assert fetched(lambda x: x.narrow(0, 0, 1).broadcast_to(x.shape)) == 2048 * 4


@pytest.mark.parametrize(
    ("backend", "name", "expected"),
    [(Backend.GPU, "mine", "copy"), (Backend.GPU, "relu", "copy"), (Backend.CPU, "mine", None)],
)
def test_a_users_kernel_gets_a_noted_copy(backend, name, expected):
    @register(name, backend, dtypes=["float32"])
    def kernel(ctx, x):
        assert x.strides is None
        return x

    ctx = create(GPU)
    out = kernel(ctx, ctx.to_device(X).permute([3, 1, 2, 0]))
    assert launches(ctx) == (expected or "copy copy_to_host copy_to_device")
    assert f"{name}: 'x' was converted from a view to a contiguous tensor." in summarize(ctx).notes
    assert_array_equal(out.numpy(), X.transpose(3, 1, 2, 0))


def test_a_permuted_image_raises_no_false_alarm_about_its_layout():
    ctx, cube = create(GPU), np.arange(54, dtype=np.float32).reshape(2, 3, 3, 3)
    x = ctx.to_device(cube, "NCHW")
    last = x.permute([0, 2, 3, 1])
    pooled = kernels.pool2d(ctx, last, kernel_size=(1, 1), data_format="NHWC")
    assert_array_equal(pooled.numpy(), cube.transpose(0, 2, 3, 1))
    total = kernels.add(ctx, x.with_layout(None), last)
    assert_array_equal(kernels.add(ctx, total, x).numpy(), 2 * cube + cube.transpose(0, 2, 3, 1))


def test_the_sanitizer_follows_the_elements_of_a_view():
    ctx = create(GPU)
    x = ctx.empty((4, 6))
    evens, odds = x.narrow(1, 0, 3, 2), x.narrow(1, 1, 3, 2)
    eigen.fill(ctx, evens, 2)
    assert_array_equal(kernels.relu(ctx, evens.permute([1, 0])).numpy(), np.full((3, 4), 2))
    with pytest.raises(FindingError, match="uninitialized-read"):
        kernels.relu(ctx, odds)
    ctx.copy(odds, evens)
    square = x.narrow(1, 0, 4)
    with pytest.raises(FindingError, match="overlap"):
        ctx.copy(square, square.permute([1, 0]))
    with pytest.raises(FindingError, match="overlap"):
        eigen.permute(ctx, square, square, [1, 0])


def test_a_view_keeps_its_memory_alive():
    ctx = create(GPU)
    view = ctx.to_device(X).narrow(-1, 1, 2)
    ctx.to_device(-X)
    assert_array_equal(view.numpy(), X[..., 1:3])


@pytest.mark.parametrize(
    ("device", "misuse", "message"),
    [
        (XPU, lambda ctx, x, v: xdnn.relu(ctx, v, x, x.size), "pointer cannot carry strides"),
        (CPU, lambda ctx, x, v: blas.vcopy(ctx, x.size, x, v), "pointer cannot carry strides"),
        (XPU, lambda ctx, x, v: ctx.move(v, "l3"), "is a view"),
        (CPU, lambda ctx, x, v: v.with_layout("ONEDNN"), "Copy the view first"),
        (CPU, lambda ctx, x, v: x.with_layout("ONEDNN").narrow(0, 0, 1), "transfer_layout"),
        (GPU, lambda ctx, x, v: ctx.copy(x.narrow(0, 0, 1).broadcast_to(x.shape), x), "broadcast"),
        (GPU, lambda ctx, x, v: x.permute([0, 1, 2, 2]), "each axis"),
        (GPU, lambda ctx, x, v: x.narrow(4, 0, 1), "no axis 4"),
        (GPU, lambda ctx, x, v: x.narrow(3, 1, 3, 2), "does not hold 3 positions"),
        (GPU, lambda ctx, x, v: x.narrow(3, 4, 2, -1), "at least 1"),
        (GPU, lambda ctx, x, v: x.narrow(3, 0.5, 1), "integers"),
        (GPU, lambda ctx, x, v: x.broadcast_to([3, 4, 5]), "does not broadcast"),
    ],
)
def test_misuse_is_explained(device, misuse, message):
    ctx = create(device)
    x = ctx.to_device(X)
    with pytest.raises(InvalidArgument, match=message):
        misuse(ctx, x, x.permute([0, 1, 3, 2]))


def test_a_permuted_view_may_be_labelled_with_its_own_layout():
    gpu = devices.create("t4")
    image = gpu.random((2, 3, 4, 5), layout="NCHW")
    view = image.permute([0, 2, 3, 1]).with_layout("NHWC")
    want = image.numpy().transpose(0, 2, 3, 1).clip(0)
    np.testing.assert_array_equal(kernels.relu(gpu, view).numpy(), want)


@pytest.mark.parametrize("start", [0, 1])
def test_a_part_of_a_tensor_cannot_be_moved(start):
    xpu = devices.create("kunlun-r200")
    with pytest.raises(devices.InvalidArgument, match="is a view"):
        xpu.move(xpu.random((4, 8)).narrow(0, start, 2), "l3")
