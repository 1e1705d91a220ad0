"""Data moved under another type's name, and reads of only the parts that an index chooses."""

import numpy as np
import pytest

from xpusim import devices, kernels
from xpusim.devices import eigen, enforce_success, xdnn
from xpusim.memory.dtypes import as_dtype


def kinds(ctx):
    return [str(each.kind) for each in ctx.checks.findings]


@pytest.fixture(params=[True, False], ids=["run", "estimate"])
def ctx(request):
    return devices.create("kunlun-r200", checks="collect", values=request.param)


def reversing(ctx, x, y, n):
    return xdnn.gather(ctx, x, ctx.to_device(np.int64([1, 0])), y, (2, n // 2), 2, 0)


MOVES = {
    "copy": xdnn.copy,
    "concat": lambda ctx, x, y, n: xdnn.concat(ctx, [x, x + n // 2], y, [[n // 2]] * 2, 0),
    "split": lambda ctx, x, y, n: xdnn.split(ctx, x, [y, y + n // 2], [n], [n // 2] * 2, 0),
    "slice": lambda ctx, x, y, n: xdnn.slice(ctx, x, y, [n], [0], [n]),
    "gather": reversing,
    "transpose": lambda ctx, x, y, n: xdnn.transpose(ctx, x, y, (2, n // 2), (1, 0)),
}
SAME_SIZE = [
    ("bfloat16", "float16"),
    ("float64", "int64"),
    ("int16", "float16"),
    ("uint8", "int8"),
    ("bool", "int8"),
]


def moved(ctx, move, held, via):
    x, y = ctx.to_device(np.arange(8).astype(as_dtype(held).numpy)), ctx.empty(8, held)
    count = x.nbytes // np.dtype(via).itemsize
    enforce_success(MOVES[move](ctx, x.buffer.reinterpret(via), y.buffer.reinterpret(via), count))
    return y


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(("held", "via"), [*SAME_SIZE, ("float32", "int8")])
def test_moved_data_keeps_its_own_type(ctx, move, held, via):
    y = moved(ctx, move, held, via)
    if (move, held) == ("transpose", "float32"):  # which tears each element's bytes apart
        assert kinds(ctx) == ["type-mismatch"]
        return
    values = ctx.download(y)
    assert kinds(ctx) == []
    if ctx.device.values:
        assert sorted(values) == sorted(np.arange(8).astype(as_dtype(held).numpy))
    eigen.cast(ctx, y.buffer.reinterpret(via).view(8), ctx.empty(8))
    assert kinds(ctx) == ["type-mismatch"]


@pytest.mark.parametrize(("held", "via"), [("int32", "float32"), ("float32", "float16")])
def test_other_pairs_are_still_a_mismatch(ctx, held, via):
    moved(ctx, "copy", held, via)
    assert kinds(ctx) == ["type-mismatch"]


@pytest.mark.parametrize(("held", "via"), [*SAME_SIZE[:2], ("float32", "int32")])
@pytest.mark.parametrize(("value", "expected"), [(0, []), (1, ["type-mismatch"])])
def test_a_fill_of_zero_bits_suits_any_type(ctx, held, via, value, expected):
    y = ctx.empty(8, held)
    enforce_success(xdnn.constant(ctx, y.buffer.reinterpret(via), 8, value))
    values = ctx.download(y)
    assert kinds(ctx) == expected
    assert values is None or values.any() == value


def test_minus_zero_is_not_zero_bits(ctx):
    y = ctx.empty(8, "int16")
    enforce_success(xdnn.constant(ctx, y.buffer.reinterpret("float16"), 8, -0.0))
    ctx.download(y)
    assert kinds(ctx) == ["type-mismatch"]


def test_an_index_is_not_moved_data(ctx):
    index = ctx.to_device(np.zeros(2)).buffer.reinterpret("int64")
    x, y = ctx.random(4, "int64"), ctx.empty(2, "int64")
    enforce_success(xdnn.gather(ctx, x, index, y, [4], 2, 0))
    assert kinds(ctx) == ["type-mismatch"]


def cache(ctx, shape, axis):
    """A tensor whose first two entries along an axis are ones, and whose others are unwritten."""
    x = ctx.empty(shape)
    strides = [step // 4 for step in np.empty(shape, "f4").strides]
    eigen.fill(ctx, x.buffer.view((*shape[:axis], 2, *shape[axis + 1 :]), strides), 1)
    return x


def primitive_gather(ctx, rows, axis):
    y = ctx.empty(8 * len(rows))
    x, index = cache(ctx, (8, 8), axis), ctx.to_device(rows)
    enforce_success(xdnn.gather(ctx, x, index, y, (8, 8), len(rows), axis))
    return y


def operator(name, index, axis, /, **attributes):
    return lambda ctx, rows: kernels.call(
        ctx, name, cache(ctx, (8, 8), axis), ctx.to_device(index(rows)), **attributes
    )


READS = {
    "xdnn rows": lambda ctx, rows: primitive_gather(ctx, rows, 0),
    "xdnn columns": lambda ctx, rows: primitive_gather(ctx, rows, 1),
    "gather": operator("gather", lambda rows: rows, 0),
    "gather from the end": operator("gather", lambda rows: rows[None] - 8, 1, axis=1),
    "take_along_axis": operator("take_along_axis", lambda rows: rows[None], 1, axis=1),
    "gather_nd": operator("gather_nd", lambda rows: rows[:, None], 0),
}


@pytest.mark.parametrize("read", READS)
def test_only_the_entries_gathered_must_be_written(ctx, read):
    values = ctx.download(READS[read](ctx, np.int64([1, 0, 1])))
    assert kinds(ctx) == []
    assert values is None or (values == 1).all()
    READS[read](ctx, np.int64([1, 2, 0]))
    assert kinds(ctx) == ["uninitialized-read"]


def test_an_estimate_without_the_index_reports_only_a_table_never_written():
    ctx = devices.create("kunlun-r200", checks="collect", values=False)
    index = ctx.to_device(np.zeros(1000, "int64"))
    kernels.call(ctx, "gather", cache(ctx, (8, 8), 0), index)
    assert kinds(ctx) == []
    kernels.call(ctx, "gather", ctx.empty((8, 8)), index)
    assert kinds(ctx) == ["uninitialized-read"]


@pytest.mark.parametrize("heads_first", [True, False])
@pytest.mark.parametrize("by", ["lengths", "causal", "mask"])
@pytest.mark.parametrize(("seen", "expected"), [(2, set()), (3, {"uninitialized-read"})])
def test_attention_reads_only_the_keys_that_it_sees(ctx, heads_first, by, seen, expected):
    shape, axis = ((1, 2, 8, 4), 2) if heads_first else ((1, 8, 2, 4), 1)
    q = ctx.random((*shape[:axis], 1, *shape[axis + 1 :]))
    k, v = cache(ctx, shape, axis), cache(ctx, shape, axis)
    limit = {
        "lengths": {"lengths": ctx.to_device(np.int64([seen]))},
        "causal": {"causal": True, "offset": seen - 1},
        "mask": {"mask": ctx.to_device(np.ones(seen, bool))},
    }
    out = kernels.call(ctx, "flash_attention", q, k, v, heads_first=heads_first, **limit[by])
    assert set(kinds(ctx)) == expected
    if ctx.device.values and not expected:
        assert np.allclose(out.numpy(), 1)


@pytest.mark.parametrize(("position", "expected"), [(1, set()), (2, {"uninitialized-read"})])
def test_rotary_embedding_reads_only_the_rows_of_its_positions(ctx, position, expected):
    table, positions = cache(ctx, (8, 2), 0), ctx.to_device(np.int64([[position]]))
    kernels.call(ctx, "rotary_embedding", ctx.random((1, 1, 1, 4)), table, table, positions)
    assert set(kinds(ctx)) == expected
