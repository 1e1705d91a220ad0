"""Operators that join, cut, pad and index: their traffic by hand, their labels and their errors."""

import numpy as np
import pytest

from xpusim import devices, kernels
from xpusim.devices import InvalidArgument
from xpusim.kernels.transforms import tensors_in
from xpusim.sim.timeline import schedule

A100 = "a100-sxm4-80g"


def traffic(op, *operands, **attrs):
    """Each launch's bytes read and written, estimated for operands given as (shape, type)."""

    def make(operand):
        return list(map(make, operand)) if isinstance(operand, list) else ctx.random(*operand)

    with devices.create(A100, values=False) as ctx:
        assert ctx.spec.gm.line == 32
        kernels.call(ctx, op, *map(make, operands), **attrs)
    return [
        tuple(sum(f.nbytes for f in each.operands if f.written is way) for way in (False, True))
        for _, each, _, _ in schedule(ctx.trace()).counted()
    ]


def test_a_gather_reads_only_the_rows_that_it_takes():
    rows = 2 * 64 * 4096 * 2
    table, index = ((1_000_000, 4096), "float16"), ((2, 64), "int64")
    assert traffic("gather", table, index, axis=0) == [(rows + 128 * 8, rows)]


def test_a_gather_of_columns_reads_a_line_for_each_element():
    moved = traffic("gather", ((100, 1024), "float32"), ((3,), "int32"), axis=1)
    assert moved == [(300 * 32 + 3 * 4, 300 * 4)]


def test_a_gather_reads_a_small_table_once():
    moved = traffic("gather", ((2, 64), "float32"), ((1000,), "int32"), axis=0)
    assert moved == [(2 * 256 + 4000, 1000 * 256)]


@pytest.mark.parametrize(
    ("axis", "start", "end", "step", "read", "written"),
    [
        (0, 10, 20, 1, 10 * 4096, 10 * 4096),
        (0, -1, -1000, -2, 50 * 4096, 50 * 4096),
        (1, 0, 256, 1, 100 * 1024, 100 * 1024),
        (1, 5, 6, 1, 100 * 32, 100 * 4),  # a line for each element
        (1, 0, 1024, 2, 100 * 4096 - 4, 100 * 2048),  # every line, up to the last element taken
    ],
)
def test_a_slice_reads_the_lines_that_it_touches(axis, start, end, step, read, written):
    cut = {"axes": [axis], "starts": [start], "ends": [end], "strides": [step]}
    assert traffic("slice", ((100, 1024), "float32"), **cut) == [(read, written)]


def test_concat_and_split_move_each_byte_once_in_one_launch():
    parts = [((8, channels, 10), "float16") for channels in (3, 0, 5)]
    assert traffic("concat", parts, axis=1) == [(1280, 1280)]
    assert traffic("split", ((8, 8, 10), "float16"), sections=(3, 0, 5), axis=1) == [(1280, 1280)]


def test_a_scatter_copies_and_then_touches_only_its_rows():
    operands = ((1000, 64), "float32"), ((5, 1), "int64"), ((5, 64), "float32")
    assert traffic("scatter_nd", *operands) == [(256_000, 256_000), (40 + 2 * 1280, 1280)]


def test_an_estimate_holds_nothing_the_size_of_its_tensors():
    assert traffic("full", shape=(2**17, 2**17)) == [(0, 2**36)]
    assert traffic("expand", ((2**17,), "float32"), shape=(2**17, 2**17)) == [(2**19, 2**36)]
    assert traffic("tril", ((2**16, 2**16), "float32")) == [(2**34, 2**34)]


def test_stated_layouts_carry_through(device):
    with devices.create(device) as ctx:
        x, plain = ctx.random((2, 4, 4, 3), layout="NHWC"), ctx.random((2, 4, 4, 3))
        mask = kernels.call(ctx, "less_than", plain, x)
        results = [
            mask,
            kernels.call(ctx, "where", mask, plain, plain),
            kernels.call(ctx, "clip", x, min=0),
            kernels.call(ctx, "concat", [plain, x], axis=3),
            kernels.call(ctx, "split", x, sections=(1, 2), axis=3),
            kernels.call(ctx, "slice", x, axes=[1], starts=[1], ends=[3]),
            kernels.call(ctx, "pad", x, before=(0, 1, 1, 0), after=(0, 1, 1, 0)),
        ]
        assert {each.format for each in tensors_in(results)} == {x.format}


@pytest.mark.parametrize("stray", [3, -4])
@pytest.mark.parametrize("op", ["gather", "take_along_axis", "gather_nd", "put_along_axis"])
def test_an_index_outside_its_axis_is_named(compute, op, stray):
    x, index = np.zeros((3, 1), np.float32), np.int64([[0], [stray]])
    updates = [np.ones((2, 1), np.float32)] * op.startswith("put")
    with pytest.raises(InvalidArgument, match=f"index {stray} is outside axis 0 .* length is 3;"):
        compute(op, A100, x, index, *updates)


@pytest.mark.parametrize(
    ("op", "attrs", "cause"),
    [
        ("split", {"sections": (1, 2)}, "add up to 2"),
        ("slice", {"axes": (0,), "starts": (0,), "ends": (1,), "strides": (0,)}, "other than 0"),
        ("slice", {"axes": (1, -1), "starts": (0, 0), "ends": (1, 1)}, "named once"),
        ("pad", {"before": (1,), "after": (1,)}, "2 entries"),
        ("pad", {"before": (-2, 0), "after": (-1, 0)}, "crop more than all"),
        ("pad", {"before": (-2, 0), "after": (1, 0), "mode": "edge"}, "Nothing of x"),
        ("pad", {"before": (1, 0), "after": (1, 0), "value": 300}, "outside int8"),
        ("expand", {"shape": (2, 1)}, "does not broadcast"),
        ("tile", {"repeat_times": (2,)}, "2 counts"),
        ("topk", {"k": 4}, "from 0 to 3"),
        ("clip", {"min": float("nan")}, "NaN"),
    ],
)
def test_bad_attributes_are_refused(compute, op, attrs, cause):
    with pytest.raises(InvalidArgument, match=cause):
        compute(op, A100, np.zeros((2, 3), np.int8), **attrs)


def test_large_integers_stay_exact(compute):
    big = 2**62 + 1
    assert compute("full", A100, shape=(1,), value=big, dtype="int64").tolist() == [big]
    assert compute("clip", A100, np.int64([0, big + 2]), max=big).tolist() == [0, big]
    padded = compute("pad", A100, np.int64([7]), before=(1,), after=(0,), value=big)
    assert padded.tolist() == [big, 7]
