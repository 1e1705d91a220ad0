"""Broken kernels that give the right values, and fixtures that free what they allocate."""

import numpy as np
import pytest

from xpusim import kernels, testing
from xpusim.devices import eigen, enforce_not_null, enforce_success, xdnn


def broken_fallback(ctx, x, out):
    with ctx.guard() as guard:
        if (scratch := guard.alloc_l3(x.size, x.dtype)) is None:
            scratch = enforce_not_null(guard.alloc(x.size, x.dtype))
            enforce_success(xdnn.relu(ctx, x, scratch, 0))
    ctx.copy(out, x)


def clobbers(ctx, x, out):
    ctx.copy(out, x)
    eigen.fill(ctx, x, 7)


def never_joins(ctx, x, out):
    with ctx.on(ctx.stream()):
        ctx.copy(out, x)


def narrows(ctx, x, out):
    half = ctx.empty(x.shape, "float16")
    eigen.cast(ctx, x, half)
    return half


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (broken_fallback, "XDNN_INVALID_PARAM"),
        (clobbers, "overwrote its input 'x'"),
        (never_joins, "read-write-race"),
        (narrows, "differs from the reference"),
    ],
)
def test_check_kernel_refuses(body, problem):
    @kernels.register("same", "xpu", dtypes=["float32"])
    def same(ctx, x):
        out = ctx.empty(x.shape)
        return body(ctx, x, out) or out

    with pytest.raises(testing.KernelMismatch, match=problem):
        testing.check_kernel(same, lambda x: x, {"x": "8"}, devices=["kunlun-r200"])


@pytest.fixture
def scratch(xpu):
    pointer = xpu.malloc(4, "float32")
    yield pointer
    xpu.free(pointer)


def test_memory_that_a_fixture_frees_has_not_leaked(xpu, scratch):
    enforce_success(xdnn.constant(xpu, scratch, 4, 1))
    np.testing.assert_array_equal(scratch.numpy(), [1] * 4)
