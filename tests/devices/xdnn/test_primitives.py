"""XDNN's general primitives against NumPy, and the arguments that they refuse."""

import math

import numpy as np
import pytest

from xpusim import devices
from xpusim.devices import FindingError, FindingWarning, XDNNError, enforce_success, xdnn

X = np.random.default_rng(0).uniform(-7, 7, (2, 3, 4)).astype(np.float32)
SIGMOID = (1 + np.tanh(X.astype(float) / 2)) / 2
# A primitive of (x, y), its further arguments, and the y that it must write.
ONE_INPUT = [
    (xdnn.copy, [24], X),
    (xdnn.relu, [24], X * (X > 0)),
    (xdnn.relu6, [24], X.clip(0, 6)),
    (xdnn.leaky_relu, [24, 0.3], np.maximum(X, 0.3 * X)),
    (xdnn.sigmoid, [24], SIGMOID),
    (xdnn.hard_sigmoid, [24, 0.2], (0.2 * X + 0.5).clip(0, 1)),
    (xdnn.swish, [24], X * SIGMOID),
    (xdnn.hard_swish, [24], X * (X + 3).clip(0, 6) / 6),
    (xdnn.tanh, [24], np.tanh(X)),
    (xdnn.gelu, [24], X * np.vectorize(math.erfc)(-X / math.sqrt(2)) / 2),
    (xdnn.exp, [24], np.exp(X)),
    (xdnn.abs, [24], np.maximum(X, -X)),
    (xdnn.square, [24], X * X),
    (xdnn.scale, [24, True, 2, 30], X * 2 + 30),
    (xdnn.scale, [24, False, 2, 30], (X + 30) * 2),
    (xdnn.reduce_sum, [X.shape, [0, 2]], X.sum((0, 2))),
    (xdnn.reduce_mean, [X.shape, [1]], X.mean(1)),
    (xdnn.reduce_max, [X.shape, [0, 1, 2]], X.max()),
    (xdnn.reduce_min, [X.shape, [2]], X.min(2)),
    (xdnn.slice, [X.shape, [1, 0, 1], [2, 2, 3]], X[1:, :2, 1:3]),
    (
        xdnn.pad,
        [X.shape, [1, -1, 0], [0, 2, -3], 9],
        np.pad(X[:, 1:, :1], [(1, 0), (0, 2), (0, 0)], constant_values=9),
    ),
    (xdnn.pad, [[24], [-30], [8], 1], np.ones(2)),
]
BROADCASTS = {
    xdnn.broadcast_add: np.add,
    xdnn.broadcast_sub: np.subtract,
    xdnn.broadcast_mul: np.multiply,
    xdnn.broadcast_div: np.divide,
    xdnn.broadcast_max: np.maximum,
    xdnn.broadcast_min: np.minimum,
}


every_generation = pytest.mark.parametrize(
    "xpu", ["kunlun-k200", "kunlun-r200", "kunlun-p800"], indirect=True
)


@pytest.fixture
def xpu(request):
    with devices.create(getattr(request, "param", "kunlun-r200")) as ctx:
        yield ctx


@pytest.mark.parametrize(("primitive", "arguments", "want"), ONE_INPUT)
@every_generation
def test_one_input(xpu, primitive, arguments, want):
    y = xpu.empty(want.shape)
    enforce_success(primitive(xpu, xpu.to_device(X), y, *arguments))
    np.testing.assert_allclose(y.numpy(), want, rtol=1e-5, atol=1e-5)
    status = primitive(xpu, None, y, *arguments)
    assert (status.code, status.call) == (XDNNError.INVALID_PARAM, primitive.__name__)


@pytest.mark.parametrize("primitive", BROADCASTS)
def test_broadcast_in_place(xpu, primitive):
    x, column = xpu.to_device(X), X[0, :, :1]
    enforce_success(primitive(xpu, x, xpu.to_device(column), x, X.shape, column.shape))
    np.testing.assert_array_equal(x.numpy(), BROADCASTS[primitive](X, column))


def test_cast_then_activate_in_place(xpu):
    y = xpu.empty(X.shape, "float16")
    enforce_success(xdnn.cast(xpu, xpu.to_device(X), y, 24))
    enforce_success(xdnn.relu(xpu, y, y, 24))
    np.testing.assert_array_equal(y.numpy(), X.astype(np.float16).clip(0))


@pytest.mark.parametrize(("axis", "lengths"), [(0, [2]), (1, [2, 1]), (2, [1, 2, 1])])
@every_generation
def test_concat_undoes_split(xpu, axis, lengths):
    want = np.split(X, np.cumsum(lengths)[:-1], axis)
    parts, joined = [xpu.empty(part.shape) for part in want], xpu.empty(X.shape)
    enforce_success(xdnn.split(xpu, xpu.to_device(X), parts, X.shape, lengths, axis))
    enforce_success(xdnn.concat(xpu, parts, joined, [part.shape for part in parts], axis))
    for got, expected in zip([*parts, joined], [*want, X], strict=True):
        np.testing.assert_array_equal(got.numpy(), expected)


def test_slice_reads_only_its_part(xpu):
    x, y = xpu.empty((2, 4)), xpu.empty(2)
    enforce_success(xdnn.constant(xpu, x, 6, 1))
    enforce_success(xdnn.slice(xpu, x, y, x.shape, [0, 1], [2, 2]))
    assert y.numpy().tolist() == [1, 1]


@every_generation
def test_gather(xpu):
    x, y = xpu.to_device(X, name="table"), xpu.empty((2, 4, 4))
    enforce_success(xdnn.gather(xpu, x, xpu.to_device([2, 0, 2, 1]), y, X.shape, 4, 1))
    np.testing.assert_array_equal(y.numpy(), X[:, [2, 0, 2, 1]])
    strays = xpu.to_device(np.int32([0, 3, -1, 1]))
    with pytest.raises(FindingError, match=r"out-of-bounds-read.*entry 3 of 'table'.*2 of the 4"):
        xdnn.gather(xpu, x, strays, y, X.shape, 4, 1)
    with xpu.allow("out-of-bounds-read", "non-finite"):
        enforce_success(xdnn.gather(xpu, x, strays, y, X.shape, 4, 1))
    assert np.isnan(y.numpy()).all((0, 2)).tolist() == [False, True, True, False]


def levels(values):
    return np.rint(values * (np.float32(32767) / np.abs(values).max())).astype(np.int64)


@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize(("x_trans", "w_trans"), list(np.ndindex(2, 2)))
def test_fc_multiplies_in_int16(xpu, x_trans, w_trans, quantised):
    a, b, bias = X[0], X.reshape(4, 6)[:, :5], X.ravel()[:5]
    x, w = xpu.to_device(a.T if x_trans else a), xpu.to_device(b.T if w_trans else b)
    y, y_max, w_max = xpu.empty((3, 5)), xpu.empty(xpu.spec.max_buffer_floats), None
    if quantised:
        floats, w, w_max = w, xpu.empty(20, "int16"), xpu.empty(y_max.size)
        enforce_success(xdnn.findmax(xpu, floats, w_max, 20))
        enforce_success(xdnn.quantization(xpu, floats, w, 20, w_max))
    epilogue = {"bias": xpu.to_device(bias), "act": xdnn.Activation.RELU}
    enforce_success(
        xdnn.fc(xpu, x, w, y, 3, 5, 4, x_trans, w_trans, None, w_max, y_max, **epilogue)
    )
    sums = levels(a) @ levels(b) * (np.abs(a).max() * np.abs(b).max() / 32767**2)
    np.testing.assert_allclose(y.numpy(), np.maximum(sums + bias, 0), atol=2e-5)
    assert (y_max.numpy() == y.numpy().max()).all()


def test_fc_saturates_under_a_small_max(xpu):
    x, y = xpu.to_device(np.float16([4])), xpu.empty(1, "float16")
    x_max = xpu.to_device(np.ones(xpu.spec.max_buffer_floats, np.float32))
    with pytest.warns(FindingWarning, match="saturate"):
        enforce_success(xdnn.fc(xpu, x, x, y, 1, 1, 1, x_max=x_max))
    assert y.numpy().tolist() == [4]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda c, x, y: xdnn.relu(c, x, y, 0), "<= 0"),
        (lambda c, x, y: xdnn.copy(c, x, c.empty(4, "int8"), 4), "int8, not float32"),
        (lambda c, x, y: xdnn.broadcast_add(c, x, x, y, [2], [3]), "do not broadcast"),
        (lambda c, x, y: xdnn.reduce_sum(c, x, y, [2, 2], [2]), "no axis 2"),
        (lambda c, x, y: xdnn.reduce_sum(c, x, y, [2, 2], [1, 1]), "repeat"),
        (lambda c, x, y: xdnn.concat(c, [], y, [], 0), "one or more"),
        (lambda c, x, y: xdnn.concat(c, [x, x], y, [[1, 2], [1, 3]], 0), "only along axis 0"),
        (lambda c, x, y: xdnn.split(c, x, [y], [4], [3], 0), "add up to 4"),
        (lambda c, x, y: xdnn.split(c, x, [y, None], [4], [5, -1], 0), "negative"),
        (lambda c, x, y: xdnn.broadcast(c, x, y, [2], [5]), "does not broadcast"),
        (lambda c, x, y: xdnn.frame(c, x, y, [8], [3, 4], 4, 2, -1), "are [4, 3]"),
        (lambda c, x, y: xdnn.slice(c, x, y, [4], [1], [5]), "not a part"),
        (lambda c, x, y: xdnn.pad(c, x, y, [4], [-2], [-2]), "<= 0"),
        (lambda c, x, y: xdnn.gather(c, x, x, y, [4], 2, 0), "int32 or int64"),
        (lambda c, x, y: xdnn.fc(c, x, c.empty(4, "int16"), y, 2, 2, 2), "needs its w_max"),
    ],
)
def test_refusals(xpu, call, reason):
    status = call(xpu, xpu.to_device(X), xpu.empty(24))
    assert status != 0
    assert reason in status.reason


def test_the_alpha_of_elu_is_one_unless_given():
    ctx = devices.create("kunlun-r200")
    x, w, y = ctx.to_device(np.float32([-2])), ctx.to_device(np.float32([1])), ctx.empty(1)
    assert xdnn.fc(ctx, x, w, y, 1, 1, 1, act=xdnn.Activation.ELU) == 0
    np.testing.assert_allclose(y.numpy(), np.exp(-2) - 1, rtol=1e-5)
    assert xdnn.fc(ctx, x, w, y, 1, 1, 1, act=xdnn.Activation.ELU, act_param=0.0) == 0
    assert y.numpy() == 0


@pytest.mark.parametrize(("primitive", "wanted"), [(xdnn.sqrt, [1, 2]), (xdnn.log, [0, 1.3862944])])
def test_functions_of_positive_numbers(xpu, primitive, wanted):
    x = xpu.to_device(np.array([1, 4], np.float32))
    assert primitive(xpu, x, x, 2) == 0
    np.testing.assert_allclose(x.numpy(), wanted, rtol=1e-6)
