"""A reference that gives one constant for the usual inputs is tried on others."""

import numpy as np
import pytest

from xpusim import kernels
from xpusim.devices import PreconditionNotMet, eigen

RARE = {
    "equal neighbours": ("float32", lambda x: (x == np.roll(x, 1)) * (x.size > 1), 0),
    "all ones": ("float32", lambda x: np.full(x.shape, (x == 1).all()), 0),
    "not zero": ("float32", lambda x: x != 0, 1),
    "large": ("float16", lambda x: x > 50, 0),
    "nan": ("float32", np.isnan, 0),
    "infinite": ("float16", np.isinf, 0),
    "finite": ("float32", np.isfinite, 1),
    "one class": ("int64", lambda x: x == 2, 0),
    "negative": ("int8", lambda x: x < 0, 0),
    "high": ("int32", lambda x: x >= 128, 0),
}


@pytest.mark.parametrize("name", RARE)
def test_a_kernel_that_writes_the_usual_result_fails(failure, kernel_of, name):
    dtype, function, usual = RARE[name]
    problem, _ = failure(kernel_of(lambda x: usual, [dtype]), lambda x: function(x), {"x": "n"})
    assert f"is {usual} and should be {1 - usual}" in problem


@pytest.mark.parametrize("name", RARE)
def test_the_right_kernel_passes(check, kernel_of, name):
    dtype, function, _ = RARE[name]
    assert check(kernel_of(function, [dtype]), lambda x: function(x), {"x": "n"}).compared


@pytest.mark.parametrize("dtype", ["float32", "int32", "bool"])
@pytest.mark.parametrize(
    ("value", "reference"),
    [
        (0, lambda x: np.zeros_like(x)),
        (0, lambda x: 0 * x),
        (0, lambda x: (0 * x).astype(int)),
        (1, lambda x: 0 * x + 1),
    ],
)
def test_an_operator_that_is_constant_passes(check, kernel_of, dtype, value, reference):
    assert check(kernel_of(lambda x: value, [dtype]), reference, {"x": "n"}).compared


def test_each_output_is_varied_and_attributes_are_tried_as_values(failure):
    @kernels.register("padding", "xpu", dtypes=["int64"], outputs=["out", "found"])
    def padding(ctx, x, *, pad: int = 255):
        eigen.fill(ctx, found := ctx.empty(1), 0)
        return x, found

    problem, _ = failure(padding, lambda x, pad: (x, [(x == pad).any()]), {"x": "n"})
    assert "'found' differs" in problem


@pytest.mark.parametrize(
    "rule", [{"ranges": {"x": (-2, -1)}}, {"derived": {"x": lambda x: -abs(x)}}]
)
def test_rules_that_hold_the_reference_constant_are_refused(check, kernel_of, rule):
    zeros = kernel_of(np.zeros_like)
    with pytest.raises(PreconditionNotMet, match=r"nothing but 0 .* `ranges` or `derived`"):
        check(zeros, lambda x: x.clip(0), {"x": "n"}, **rule)
    assert check(zeros, lambda x: 0 * x, {"x": "n"}, **rule).compared
