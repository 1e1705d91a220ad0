"""Transposes, slices and broadcasts as views in models, checked against ONNX Runtime."""

import random
from math import prod

import numpy as np
import pytest
from graphs import A100, K200, R200, T4, XEON, Net
from hypothesis import given, settings
from hypothesis import strategies as st

from xpusim.kernels import Backend, register


@pytest.fixture
def n():
    return Net()


def ints(*values):
    return np.array(values, np.int64)


def sliced(n, x, axis, start, end, step=1):
    return n.Slice(x, ints(start), ints(end), ints(axis), ints(step))


def heads(n, x, perm=(0, 2, 1, 3)):
    return n.Transpose(n.Reshape(x, ints(0, 0, 4, -1)), perm=perm)


@pytest.mark.parametrize(
    ("write", "viewed", "copied"),
    [
        (lambda n, x: n.Relu(n.Transpose(x)), "relu", "transpose relu"),
        (lambda n, x: n.Relu(sliced(n, x, 2, 1, 8, 2)), "relu", "slice relu"),
        (lambda n, x: n.Mul(*n.Split(x, axis=2, num_outputs=2, outputs=2)), "multiply", None),
        (lambda n, x: n.Relu(n.Expand(x, ints(3, 1, 1, 1))), "relu", "expand relu"),
        (lambda n, x: n.dense(n.Gather(x, np.int64(-1), axis=1)), "linear", "gather linear"),
        (lambda n, x: n.MatMul(x, n.Transpose(x, perm=(0, 2, 1))), "matmul", "transpose matmul"),
        (lambda n, x: n.Softmax(sliced(n, x, 0, 1, 2)), "softmax", "slice softmax"),
        (lambda n, x: n.Transpose(sliced(n, x, 1, 1, 3)), "transpose", "slice transpose"),
        # A reader that needs a contiguous tensor, or one that starts on a boundary.
        (lambda n, x: n.Softmax(n.Transpose(x)), "transpose softmax", None),
        (lambda n, x: n.Softmax(sliced(n, n.Reshape(x, ints(-1)), 0, 1, 9)), "slice softmax", None),
        (lambda n, x: n.Add(t := n.Transpose(x), n.Softmax(t)), "transpose softmax add", None),
        # No strides describe these.
        (lambda n, x: n.Relu(n.Reshape(n.Transpose(x), ints(-1))), "transpose relu", None),
        (lambda n, x: n.Relu(sliced(n, x, 2, 7, 0, -1)), "slice relu", None),
        # An output has memory of its own.
        (lambda n, x: n.Reshape(sliced(n, x, 0, 1, 2), ints(-1)), "slice", None),
    ],
)
def test_a_view_is_made_where_all_its_readers_can_take_it(n, write, viewed, copied):
    y = write(n, n.input(2, 4, 8))
    assert n.launches(y, T4) == viewed
    if copied:
        assert n.launches(y, T4, no_pass=["views"]) == copied


def test_the_saving_is_reported(n):
    y = n.Relu(sliced(n, n.input(64, 64), 1, 0, 32))
    (saving,) = (p for p in n.estimate(y, T4, what_if=True).model.passes if p.name == "views")
    assert (saving.saved_launches, saving.saved_bytes) == (1, 2 * 64 * 32 * 4)
    assert saving.saved_us > 0


@pytest.mark.parametrize(
    ("batch", "expected"), [(1, "matmul"), (2, "transpose transpose matmul")], ids=["one", "two"]
)
def test_heads_are_views_only_where_one_batch_stride_reaches_them(n, batch, expected):
    q, k = n.input(batch, 8, 32), n.input(batch, 8, 32)
    assert n.launches(n.MatMul(heads(n, q), heads(n, k, (0, 2, 3, 1))), A100) == expected


@pytest.mark.parametrize(
    ("device", "expected"),
    [(A100, "flash_attention linear"), (K200, "split findmax findmax findmax flash_attention")],
)
def test_attention_reads_its_projection_and_writes_its_heads_merged(device, expected):
    n = Net(opset=23)
    parts = n.Split(n.input(2, 6, 96), axis=2, num_outputs=3, outputs=3)
    attended = n.Attention(*(heads(n, part) for part in parts))
    y = n.dense(n.Reshape(n.Transpose(attended, perm=(0, 2, 1, 3)), ints(2, 6, 32)))
    assert n.launches(y, device, layer_errors=True).startswith(expected)
    assert "transpose" not in n.launches(y, device)


def test_a_transpose_that_the_layout_pass_took_over_still_reads_a_view(n):
    image = n.conv(n.input(2, 8, 4, 4))
    k = heads(n, sliced(n, n.input(2, 8, 64), 2, 32, 64), (0, 2, 3, 1))
    assert n.launches([image, n.Softmax(k)], XEON) == "conv2d transpose softmax"


def test_a_transpose_is_copied_once_for_many_readers_that_would_each_pay_for_it(n):
    t = n.Transpose(n.input(1024, 1024))
    readers = [n.Relu(t), n.Neg(t), n.Abs(t), n.Floor(t)]
    assert n.launches(readers, XEON) == "transpose relu neg abs floor"


def test_a_users_kernel_and_the_hosts_get_no_view(n):
    y = n.Relu(n.Transpose(n.input(4, 8)))
    assert n.launches(y, T4, on_cpu=["relu"]) == "transpose copy_to_host relu copy_to_device"

    @register("relu", Backend.GPU, dtypes=["float32"])
    def relu(ctx, x):
        return x

    assert [launch.name for launch in n.estimate(y, T4).launches] == ["transpose"]


def test_a_view_keeps_its_memory_from_being_reused(n):
    early = sliced(n, n.Exp(x := n.input(16, 16)), 1, 4, 12)
    later = n.Tanh(n.Neg(n.Sin(x)))
    y = n.Add(early, sliced(n, later, 1, 0, 8))
    assert n.launches(y, R200, overrides={"l3.size": "2KiB"}) == "exp sin neg tanh add"


def test_a_long_chain_is_followed_only_so_far(n):
    x = n.input(2, 3, 4)
    for _ in range(300):
        x = n.Transpose(x, perm=(1, 2, 0))
    assert n.launches(n.Relu(x), T4).count("transpose") < 300


def random_step(n, pick, x):
    shape = n.shape(x)
    axis = pick.randrange(len(shape))
    length = shape[axis]
    match pick.choice(["transpose", "transpose", "slice", "split", "expand", "reshape", "gather"]):
        case "transpose":
            return n.Transpose(x, perm=pick.sample(range(len(shape)), len(shape)))
        case "slice":
            start, step = pick.randrange(length), pick.choice([1, 1, 2, -1])
            return sliced(n, x, axis, start - length * pick.randrange(2), 99 * step, step)
        case "split" if length > 1:
            first = pick.randrange(1, length)
            return pick.choice(n.Split(x, ints(first, length - first), axis=axis, outputs=2))
        case "expand" if len(shape) < 5:
            return n.Expand(x, ints(*[2] * pick.randrange(2), *(d if d > 1 else 4 for d in shape)))
        case "reshape" if len(shape) < 5:
            halved = (*shape[:axis], 2 - length % 2, -1, *shape[axis + 1 :])
            joined = (*shape[:axis], prod(shape[axis : axis + 2]), *shape[axis + 2 :])
            return n.Reshape(x, ints(*pick.choice([halved, joined])))
        case "gather" if len(shape) > 1:
            return n.Gather(x, np.int64(pick.randrange(-length, length)), axis=axis)
    return x


def random_reader(n, pick, x):
    shape = n.shape(x)
    readers = [
        lambda: x,
        lambda: n.Tanh(x),
        lambda: n.Mul(x, n.input(*shape[pick.randrange(len(shape)) :])),
        lambda: n.Where(n.Less(x, 0.0), x, n.input(*shape)),
        lambda: n.Softmax(x),
        lambda: n.Concat(x, n.Neg(x), axis=pick.randrange(len(shape))),
        lambda: n.dense(x),
        lambda: n.MatMul(x, n.input(shape[-1], 4)),
        lambda: n.MatMul(n.input(4, shape[-min(2, len(shape))]), x),
    ]
    return pick.choice(readers)()


@settings(max_examples=150)
@given(st.integers(0, 2**32 - 1))
def test_random_chains_of_views_agree_with_onnx_runtime_and_cost_no_more(seed):
    n, pick = Net(seed), random.Random(seed)
    made = [n.Sin(n.input(*pick.choices([1, 2, 4, 4, 6, 8], k=pick.randint(2, 4))))]
    for _ in range(pick.randint(1, 6)):
        made.append(random_step(n, pick, pick.choice(made[-2:])))
    read = [made[-1], *pick.choices(made, k=pick.randrange(3))]
    outputs = list(dict.fromkeys(random_reader(n, pick, x) for x in read))
    device = pick.choice([R200, K200, A100, T4, XEON])
    options = {"precision": pick.choice(["native", "float32", "float16"])}
    run = n.check(outputs, device, layer_errors=pick.random() < 0.3, **options)
    assert not any("converted" in note for note in run.notes)
    assert all((layer.error or 0) < 0.02 for layer in run.model.layers)
    assert n.estimate(outputs, device, **options).launches == run.launches
    copying = n.estimate(outputs, device, no_pass=["views"], **options)
    assert len(run.launches) <= len(copying.launches)
    assert run.latency_us <= copying.latency_us
