"""Activations, arithmetic, casts and transposes, against Python's own scalars."""

import math
import operator

import numpy as np
import pytest
from ml_dtypes import bfloat16

FLOATS = [np.float32, np.float16, bfloat16, np.float64]
UNARY = [
    ("relu", {}, lambda v: max(v, 0)),
    ("relu6", {}, lambda v: min(max(v, 0), 6)),
    ("leaky_relu", {"negative_slope": 1.5}, lambda v: v if v > 0 else 1.5 * v),
    ("sigmoid", {}, lambda v: (1 + math.tanh(v / 2)) / 2),
    ("silu", {}, lambda v: v * (1 + math.tanh(v / 2)) / 2),
    ("hardswish", {}, lambda v: v * min(max(v + 3, 0), 6) / 6),
    ("hardsigmoid", {}, lambda v: min(max(v + 3, 0), 6) / 6),
    ("hardsigmoid", {"slope": 0.2, "offset": 0.4}, lambda v: min(max(0.2 * v + 0.4, 0), 1)),
    ("tanh", {}, math.tanh),
    ("exp", {}, math.exp),
    ("sqrt", {}, math.sqrt),
    ("erf", {}, math.erf),
    ("gelu", {}, lambda v: v * math.erfc(-v / math.sqrt(2)) / 2),
    (
        "gelu",
        {"approximate": True},
        lambda v: v * (1 + math.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))) / 2,
    ),
]
BINARY = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": max,
    "minimum": min,
    "pow": operator.pow,
}


def each(formula, *arrays):
    return np.vectorize(formula, otypes=[float])(*(array.astype(float) for array in arrays))


@pytest.mark.parametrize(("name", "attrs", "formula"), UNARY)
def test_functions_of_one_tensor(compute, close, device, name, attrs, formula):
    values = np.append(np.linspace(-8, 8, 65), -1000)  # far enough for exp(-x) to overflow
    for dtype in FLOATS:
        x = (abs(values) if name == "sqrt" else values).astype(dtype)
        for part in (x.reshape(6, 11), x[40, ...], x[:0]):
            close(compute(name, device, part, **attrs), each(formula, part), dtype)


@pytest.mark.parametrize("name", BINARY)
def test_arithmetic_broadcasts(compute, close, noise, device, name):
    shapes = [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((), (3,)), ((), ()), ((0, 3), (1, 3))]
    for dtype, (x_shape, y_shape) in zip([np.float32, *FLOATS], shapes, strict=True):
        x, y = np.asarray(noise(x_shape) + 2, dtype), np.asarray(noise(y_shape, seed=1), dtype)
        close(compute(name, device, x, y), each(BINARY[name], x, y), dtype)


@pytest.mark.parametrize("name", BINARY)
def test_integers_round_toward_zero(compute, close, device, name):
    x, y = np.int32([[-7], [-1], [1], [2], [7]]), np.int32([-3, -2, 1, 2, 3])
    close(compute(name, device, x, y), np.trunc(each(BINARY[name], x, y)), np.int32)


def test_large_integers_stay_exact(compute):
    out = compute("divide", "t4", np.int64([2**62 + 3, 5]), np.int64([-1, 0]))
    assert out.tolist() == [-(2**62) - 3, 0]


@pytest.mark.parametrize("source", [np.float32, bfloat16, np.int64, np.bool_])
def test_cast(compute, device, source):
    x = np.array([-2.5, 0, 0.75, 3]).astype(source)
    for target in (np.float16, bfloat16, np.int8, np.bool_):
        out = compute("cast", device, x, dtype=target)
        np.testing.assert_array_equal(out, x.astype(float).astype(target), strict=True)


@pytest.mark.parametrize(
    ("shape", "perm"), [((2, 3, 4), (2, 0, 1)), ((2, 3), (-1, 0)), ((), ()), ((0, 2), (1, 0))]
)
def test_transpose(compute, noise, device, shape, perm):
    x = np.asarray(noise(shape))
    out = compute("transpose", device, x, perm=perm)
    np.testing.assert_array_equal(out, x.transpose(perm), strict=True)
