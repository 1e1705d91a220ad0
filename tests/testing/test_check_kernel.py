"""`check_kernel` finds planted bugs, shrinks them, and prints code that reproduces them."""

import textwrap

import numpy as np
import pytest

from xpusim import kernels, sim, testing
from xpusim.devices import (
    InvalidArgument,
    PreconditionNotMet,
    enforce_not_null,
    enforce_success,
    xdnn,
)


def padded(x, paddings):
    top, left, bottom, right = paddings
    return np.pad(x, [(top, bottom), (left, right)]) * 3


def plant(bug):
    """Registers a kernel that pads and triples a matrix, through scratch and a raw buffer."""

    @kernels.register("pad", "xpu", dtypes=["float32", "float16"])
    def pad(ctx, x, *, paddings):
        top, left, bottom, right = paddings
        if bug == "padding order":
            left, bottom = bottom, left
        out = ctx.empty((x.shape[0] + top + bottom, x.shape[1] + left + right), x.dtype)
        if out.size == 0 and bug != "zero size":
            return out
        factor = 2 if bug == "logic" and x.shape[1] >= 3 else 3
        big = 1000 if bug == "rounding" else 0

        def compute(x, y):
            y[...] = np.pad((x + big) - big, [(top, bottom), (left, right)]) * factor

        with ctx.guard() as guard:
            if bug == "no L3":
                tile = guard.alloc_l3(out.size, x.dtype, "tile")
            else:
                tile = guard.alloc_l3_or_gm(out.size, x.dtype, "tile")
            if bug not in ("no L3", "unchecked"):
                enforce_not_null(tile)
            if bug == "leak":
                raw = enforce_not_null(ctx.malloc(4, x.dtype, "raw"))
                ctx.empty(4)
                ctx.free(raw)
            if bug == "one generation":
                enforce_success(xdnn.findmax(ctx, ctx.random(4), ctx.empty(6), 4))
            enforce_success(xdnn.constant(ctx, tile, out.size, 0))
            y = (tile.reinterpret("float32") if bug == "one type" else tile).view(out.shape)
            work = sim.Streaming(out.size, x.dtype)
            ctx.submit("pad", reads={"x": x}, writes={"y": y}, work=work, compute=compute)
            ctx.copy(out, tile)
        return out

    return pad


def check(bug, **options):
    options.setdefault("examples", 5)
    return testing.check_kernel(plant(bug), options.pop("to", padded), {"x": "h w"}, **options)


def test_a_correct_kernel_passes_everywhere():
    cases = []
    summary = check(
        None, to=lambda x, paddings: cases.append((x.shape, paddings)) or padded(x, paddings)
    )
    assert sorted(summary.devices) == ["kunlun-k200", "kunlun-p800", "kunlun-r200"]
    assert summary.dtypes == ["float32", "float16"]
    assert summary.gave_up > 0
    assert {shape.index(0) for shape, _ in cases if 0 in shape} == {0, 1}
    assert any(len(set(paddings)) == 4 for _, paddings in cases)


ONE = {"devices": ["kunlun-r200"]}
EXPECTED = {
    "zero size": ["XDNN_INVALID_PARAM", "{'x': (0, 1)}", "[0, 0, 0, 0]"],
    "padding order": ["but the reference has", "{'x': (1, 1)}", "logic error"],
    "one type": ["dtype='float16'", "{'x': (1, 1)}"],
    "one generation": ["fails on kunlun-p800", "short-max-buffer"],
    "no L3": ["with 0 bytes of L3", "null-pointer", "overrides={'l3.size': 0}"],
    "unchecked": ["allocation number 2 fails", "null-pointer", "fail_allocation=2"],
    "leak": ["allocation number 4 fails", "leak: 'raw'"],
    "rounding": ["this is rounding"],
    "logic": ["{'x': (1, 3)}", "[0, 0, 0, 0]", "logic error"],
}


@pytest.mark.parametrize("bug", EXPECTED)
def test_a_planted_bug_is_found_shrunk_and_reproduced(bug):
    options = {"one generation": {}, "rounding": ONE | {"rtol": 1e-3}}.get(bug, ONE)
    with pytest.raises(testing.KernelMismatch) as caught:
        check(bug, **options)
    message = str(caught.value)
    assert [part for part in EXPECTED[bug] if part not in message] == [], message
    problem, code = message.split("\n\nTo reproduce it:\n\n")
    with pytest.raises(testing.KernelMismatch) as again:
        exec(textwrap.dedent(code), {})
    assert str(again.value) == problem.partition("\n")[2]
    plant(None)
    exec(textwrap.dedent(code), {})


@pytest.mark.parametrize(
    ("bug", "excuse"),
    [
        ("rounding", {"precision": "float32", "rtol": 1e-3}),
        ("leak", {"allow": ["leak"]}),
        ("logic", {"dims": {"w": [1, 2]}}),
        ("logic", {"where": lambda w: w < 3, "dims": {"h": [1], "w": [1, 2, 3]}}),
    ],
)
def test_options_narrow_the_check(bug, excuse):
    assert check(bug, **ONE, **excuse).cases >= 10


def test_a_check_of_nothing_does_not_pass():
    with pytest.raises(PreconditionNotMet, match="nothing was checked"):
        check(None, where=lambda h: h == 0, dims={"h": [0]}, examples=1, **ONE)
    with pytest.raises(PreconditionNotMet, match="returned None"):
        check(None, to=lambda x, paddings: None)
    with pytest.raises(InvalidArgument, match="no attribute 'padding'"):
        check(None, attrs={"padding": 1})
