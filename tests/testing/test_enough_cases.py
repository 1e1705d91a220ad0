"""A check does not pass unless it has really compared values."""

import numpy as np
import pytest

from xpusim import kernels, testing
from xpusim.devices import InvalidArgument, PreconditionNotMet, eigen


def refuse(x):
    raise ValueError("never valid")


def only(shape):
    return lambda x: x if x.shape == shape else refuse(x)


@pytest.mark.parametrize(
    ("function", "reference", "options", "message"),
    [
        (np.negative, refuse, {}, "0 compared.*\n.*ValueError, most often 'never valid'.*ranges="),
        (np.positive, only((1, 1)), {}, "1 compared.*too little was checked; it takes at least 5"),
        (np.positive, lambda x: x, {"where": lambda m, n: m == n == 1}, "not satisfy `where`"),
        (np.negative, lambda x: refuse(x) if x.size else x, {}, "had an empty input"),
        (lambda x: np.nan, lambda x: x * np.nan, {}, "nothing but NaN"),
        (np.negative, lambda x: (), {}, "no output to compare"),
        (np.negative, lambda x: {}, {}, "no output to compare"),
        (np.negative, lambda x: (None,), {}, "no output to compare"),
        (np.negative, lambda x: x, {"atol": np.inf}, "passed with zeros"),
        (np.zeros_like, lambda x: x, {"rtol": 1}, "passed with zeros"),
        (np.zeros_like, lambda x: x * 1e-7, {}, "passed with zeros"),
        (np.negative, lambda x: x, {"ranges": {"x": ("n", "n")}}, "empty range"),
        (np.negative, lambda x: x, {"devices": ["t4"]}, "No kernel of unary for XPU float32 ran"),
    ],
)
def test_a_check_that_shows_too_little(check, kernel_of, function, reference, options, message):
    with pytest.raises(PreconditionNotMet, match=message):
        check(kernel_of(function), reference, {"x": "m n"}, **options)


@pytest.mark.parametrize(
    ("function", "reference", "shape", "options"),
    [
        (np.positive, lambda x: x, "8", {}),
        (np.positive, lambda x: x, "", {}),
        (np.positive, lambda x: x, "n", {"where": lambda n: n % 4 == 0}),
        (np.positive, lambda x: x, "m n", {"where": lambda m, n: m == n}),
        (np.positive, lambda x: x, "m n", {"where": lambda m, n: m % 4 == 0 and n % 4 == 0}),
        (np.positive, lambda x: x, "n", {"dims": {"n": [0, 3]}, "examples": 1}),
        (np.zeros_like, lambda x: 0, "n", {}),
        (lambda x: x * 1e-7, lambda x: x * 1e-7, "n", {}),
        (np.sqrt, lambda x: np.where(x < 0, np.nan, np.abs(x) ** 0.5), "n", {}),
    ],
)
def test_a_narrow_check_of_a_right_kernel(check, kernel_of, function, reference, shape, options):
    assert check(kernel_of(function), reference, {"x": shape}, **options).compared >= 1


def test_an_empty_index_does_not_count_though_the_output_has_elements(check):
    @kernels.register("clear", "xpu", dtypes=["float32"])
    def clear(ctx, x, index):
        return x

    def reference(x, index):
        return refuse(x) if index.size else x

    arguments = clear, reference, {"x": "n", "index": "k"}
    with pytest.raises(PreconditionNotMet, match="nothing was checked"):
        check(*arguments)
    assert check(*arguments, dims={"k": [0]}).compared >= 2


def test_an_empty_output_does_not_match_a_number(check):
    @kernels.register("total", "xpu", dtypes=["float32"])
    def total(ctx, x):
        return ctx.empty(0)

    with pytest.raises(PreconditionNotMet, match="empty input or output"):
        check(total, lambda x: x.sum(), {"x": "n"})


def test_every_type_needs_its_own_cases(check, kernel_of):
    same = kernel_of(np.positive, ["float32", "int32"])
    with pytest.raises(PreconditionNotMet, match="for int32, 0 compared"):
        check(same, lambda x: x if x.dtype.kind == "f" else refuse(x), {"x": "n"})


def test_the_summary_has_only_the_types_that_ran(check, kernel_of):
    kernel_of(np.positive, ["float16"], backend="gpu")
    same = kernel_of(np.positive, ["float32", "int32"])
    assert check(same, lambda x: x, {"x": "n"}).dtypes == ["float32", "int32"]
    assert check(same, lambda x: x, {"x": "n"}, dtypes={"x": "int32"}).dtypes == ["int32"]


def test_a_built_in_does_not_stand_in_for_the_callers_kernel(check, kernel_of):
    wrong = kernel_of(np.negative, name="relu")
    arguments = lambda x: x.clip(0), {"x": "3"}
    with pytest.raises(PreconditionNotMet, match="No kernel of relu for XPU float32 ran on t4"):
        check(wrong, *arguments, devices=["t4"])
    assert check("relu", *arguments, devices="t4").compared


def test_outputs_that_the_reference_leaves_out_are_named(check):
    @kernels.register("pair", "xpu", dtypes=["float32"], outputs=["out", "mask"])
    def pair(ctx, x):
        eigen.fill(ctx, mask := ctx.empty(1), 1)
        return x, mask

    assert check(pair, lambda x: x, {"x": "n"}).uncompared == ["mask"]
    assert check(pair, lambda x: (None, [1]), {"x": "n"}).uncompared == ["out"]
    assert check(pair, lambda x: (x, [1]), {"x": "n"}).uncompared == []
    with pytest.raises(PreconditionNotMet, match="nothing was checked"):
        testing.check_case(pair, lambda x: {}, device="kunlun-r200", shapes={"x": [2]})
    with pytest.raises(InvalidArgument, match="at least 1"):
        check(pair, lambda x: x, {"x": "n"}, examples=0)
