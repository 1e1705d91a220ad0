"""Gathers, scatters, embeddings, masks and sorts, against loops over their elements."""

import math

import numpy as np
import pytest
from moving_cases import Same, Y, bind, built, check, gradient, sample, suite

from xpusim import devices
from xpusim.devices import FindingError, FindingWarning, enforce_success, xdnn

X, TABLE, ROWS = sample(2, 4, 3), sample(4, 3), sample(5, 3)
IDS = np.int64([3, 1, 3, 0, 1])
SIGNED = np.int32([3, -3, -1, 0, 1])
POINTS = np.int32([[1, 2], [0, -1], [1, 2], [1, 0], [-2, 0]])
ALONG = np.int64([[[3, 0], [3, -2], [1, 2]], [[0, 1], [0, 1], [0, 3]]])
ENTRIES, ELEMENTS = sample(2, 5, 3), sample(2, 4, 2)
MASK = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 0], [1, 0, 1]], bool)
TIED = np.float32([[2, 5, 2, -1], [0, 0, 7, 0]])
MERGES = [lambda terms: terms[-1], sum, math.prod, np.mean, max, min]


def entries(x):
    return built((2, 5, 3), lambda i, j, k: x[i, SIGNED[j], k])


def lookup(x, padding=1, start=0):
    held = range(start, start + len(x))
    return np.array([x[i - start] if i in held and i != padding else [0] * 3 for i in IDS])


def merged(x, places, updates, merge, keep=True):
    """Each place is an index into x, and takes the next of the updates."""
    result, terms = x.astype(float), {}
    numbers = np.arange(x.size).reshape(x.shape)
    for place, update in zip(places, updates, strict=True):
        for number, value in zip(np.ravel(numbers[place]), np.ravel(update), strict=True):
            terms.setdefault(number, [x.flat[number]] if keep else []).append(value)
    for number, each in terms.items():
        result.flat[number] = merge(each)
    return result


def put_along(x, reduction, keep):
    places = [(i, ALONG[i, j, k], k) for i, j, k in np.ndindex(ALONG.shape)]
    return merged(x, places, ELEMENTS[:, :3].ravel(), MERGES[reduction], keep)


LAST, AT = MERGES[0], list(map(tuple, POINTS))
COLUMNS = [np.s_[:, i] for i in SIGNED], ENTRIES.swapaxes(0, 1)
TAKEN = built(ALONG.shape, lambda i, j, k: X[i, ALONG[i, j, k], k])
SPREAD = gradient(entries, X.shape, ENTRIES)
SELECTED = [X[i, j, k] for i, j, k in np.ndindex(X.shape) if MASK[j, k]]
SOFTMAX = np.exp(TIED) / np.exp(TIED).sum(1, keepdims=True)
PICKS, PICKED = np.int64([2, -3]), sample(4, 2)
CASES = [
    ("gather_nd", X, POINTS, Y([X[i, j] for i, j in POINTS]), [2, 4, 3], [5, 2]),
    ("gather_nd", X, np.int64([1, 2, 0]), Y(X[1, 2, 0]), [2, 4, 3], [3]),
    *[(n, X, SIGNED, Y(entries(X)), [2, 4, 3], 5, 1) for n in ("paddle_gather", "index_select")],
    *[(n, X, ALONG, Y(TAKEN), [2, 4, 3], [2, 3, 2], 1) for n in ("gather_element",
     "gather_along_axis")],
    ("gather_grad", ENTRIES, SIGNED, Y(SPREAD), [2, 4, 3], 5, 1),
    ("gather_grad", ENTRIES, SIGNED, Y(merged(0 * X, *COLUMNS, LAST)), [2, 4, 3], 5, 1, True),
    ("index_select_grad", None, SIGNED, ENTRIES, 1, Y(SPREAD), [2, 5, 3], [2, 4, 3]),
    ("embedding", TABLE, IDS, Y(lookup(TABLE)), 4, 3, 5, 1),
    ("embedding", TABLE[:2], IDS, Y(lookup(TABLE[:2], -1)), 2, 3, 5, -1, 0),
    ("paddle_embedding", TABLE[:2], IDS, Y(lookup(TABLE[:2], -1, 1)), 2, 3, 5, -1, 1),
    ("embedding_grad", ROWS, IDS, Y(gradient(lookup, (4, 3), ROWS)), 4, 3, 5, 1),
    ("embedding_grad", ROWS, IDS, Y([[0] * 3, ROWS[0] + ROWS[2]]), 2, 3, 5, -1, 2),
    ("multi_embedding_fusion", [TABLE, ROWS], Y([2 * TABLE[3] - ROWS[4], -ROWS[0]]),
     [[3, 1], [4, 0]], [4, 5], 3, [2.0, -1.0], [1, -1]),
    ("merge_dup_rows", ROWS, Y([ROWS[3], ROWS[1] + ROWS[4], ROWS[0] + ROWS[2]]), IDS,
     np.int64([0, 1, 3]), 5, 3, 3),
    ("scatter", ROWS, Y(merged(TABLE, IDS, ROWS, LAST), start=TABLE), IDS, 4, 3, True),
    ("scatter", ROWS, Y(merged(TABLE, IDS, ROWS, sum, False), start=TABLE), IDS.tolist(), 4, 3,
     False),
    ("scatter_along_axis", X, ENTRIES, Y(merged(X, *COLUMNS, sum, False)), SIGNED, [2, 4, 3], 1,
     False),
    *[
        ("scatter_grad", TABLE, ids, Y(TABLE * [[0], [0], [1], [0]]), Y(lookup(TABLE, -1)), [4, 3],
         True)
        for ids in (IDS, IDS.tolist())
    ],
    ("scatter_nd", None, ROWS, Y(merged(X, AT, ROWS, sum), start=X), POINTS, [2, 4, 3], [5, 2],
     False),
    ("scatter_nd", X, ROWS, Y(merged(X, AT, ROWS, LAST)), POINTS.ravel().tolist(), [2, 4, 3],
     [5, 2], True),
    ("index_put", X, ROWS, POINTS, Y(merged(X, AT, ROWS, LAST)), [2, 4, 3], [5, 2]),
    ("index_put", Y(merged(X, AT, ROWS, sum), start=X), ROWS, POINTS, Same(0), [2, 4, 3], [5, 2],
     True),
    ("index_add", X, ENTRIES, Y(X - 2 * SPREAD), SIGNED, [2, 4, 3], 5, 1, -2.0),
    ("scatter_element", Y(put_along(X, 1, True), start=X), ELEMENTS, ALONG, Same(0), [2, 4, 3],
     [2, 4, 2], [2, 3, 2], 1, 1),
    ("put_along_axis", TIED, np.float32([9]), np.int32([[1], [3]]),
     Y([[2, 9, 2, -1], [0, 0, 7, 9]]), [2, 4], [1, 1], [2, 1], -1, 0, True),
    *[
        ("paddle_put_along_axis", X, ELEMENTS, ALONG, Y(put_along(X, mode, keep)), [2, 4, 3],
         [2, 4, 2], [2, 3, 2], 1, mode, keep)
        for mode in range(6)
        for keep in (False, True)
    ],
    ("nonzero_count", TIED, Y(5, np.int32), 8),
    ("where", MASK, Y([[0, 0], [1, 0], [1, 1], [3, 0], [3, 2]], np.int64), [4, 3], 5),
    ("nonzero_compute", TIED[1], Y([2], np.int64), [4], 1, None),
    ("masked_select", X, MASK, Y(SELECTED), [2, 4, 3], [4, 3], 10),
    ("masked_select_grad", np.float32(SELECTED), MASK, Y(X * MASK), [2, 4, 3], [4, 3], 1),
    ("masked_fill", MASK, TABLE[0], ROWS[0], Y(MASK * ROWS[0] + ~MASK * TABLE[0]), [4, 3], [1, 3]),
    ("masked_fill_scalar", MASK, Y(X * ~MASK + 9 * MASK, start=X), 9.0, Same(1), [4, 3], [2, 4, 3]),
    ("masked_fill_grad", MASK, TABLE, Y(TABLE * ~MASK), Y(TABLE * MASK), 12),
    ("sorted_topk", TIED, Y([[5, 2], [7, 0]]), Y([[1, 0], [2, 0]], np.int32), 2, 4, 2),
    ("sorted_topk", TIED, Y([[-1, 2], [0, 0]]), Y([[3, 0], [0, 1]], np.int64), 2, 4, 2, False),
    ("sort", TIED, Y(list(map(sorted, TIED))), Y([[3, 0, 2, 1], [0, 1, 3, 2]], np.int32), 2, 4),
    ("stable_sort", TIED, Y([[5, 2, 2, -1], [7, 0, 0, 0]]),
     Y([[1, 0, 2, 3], [2, 0, 1, 3]], np.int64), 2, 4, True),
    ("sorted_softmax_topk", TIED.T.copy(), Y(SOFTMAX.max(1)), Y([1, 2], np.int32), [4, 2], 0, 1),
    ("sort_grad", np.float32([[1, 2, 3]]), np.int64([[2, 0, 1]]), Y([2, 3, 1]), 1, 3),
    ("argmax", TIED, Y([0, 0, 1, 1], np.int64), [2, 4], 0),
    ("argmin", TIED, Y([3, 0], np.int32), [2, 4], 1),
    *[
        ("search_sorted", np.float32([1, 2, 2, 4][::step]), np.float32([2, 3, 0]),
         Y(want, np.int32), 1, 4, 3, right, step > 0)
        for step, right, want in [(1, False, [1, 3, 0]), (1, True, [3, 3, 0]),
         (-1, False, [1, 1, 4]), (-1, True, [3, 1, 4])]
    ],
    ("unique_count", TIED, Y(5, np.int64), 8),
    ("unique_compute", TIED, Y([-1, 0, 2, 5, 7]), 8, 5, Y([3, 4, 0, 1, 6], np.int32),
     Y([1, 3, 2, 1, 1], np.int32), Y([2, 3, 2, 0, 1, 1, 4, 1], np.int32)),
]  # fmt: skip
TestCases = suite(CASES, ("gathers", "embeddings", "scatters", "masks", "sorting"))

# x[:, index] for an x of [4, 3] and two indices: the loop is over [2, 4], with strides in bytes.
WALK = [2], [2, 4], [3], [4]
OF_X, OF_PICKED, OF_INDEX = [0, 12], [4, 8], [8, 0]
GETS, PUTS = [OF_PICKED, OF_X, OF_INDEX], [OF_X, OF_PICKED, OF_INDEX]
WRITTEN = np.column_stack([PICKED[:, 1], TABLE[:, 1], PICKED[:, 0]])
ADDED = TABLE + np.outer(PICKED.sum(1), [0, 1, 0])
SUBSCRIPTS = [
    ("index_elementwise_tensor", TABLE, Y(TABLE[:, [2, 0]]), [PICKS], [4, 2], *WALK, GETS, 8, 48,
     32, True),
    ("index_elementwise_tensor", X, Y([X[i, j] for i, j in POINTS]),
     [np.int64(POINTS[:, 0]), np.int64(POINTS[:, 1])], [5, 3], [5, 5], [3, 5], [2, 4], [48, 12],
     [[4, 12], [4, 0], [0, 8]], 15, 96, 60, True),
    ("index_elementwise_tensor", PICKED, Y(WRITTEN, start=TABLE), [PICKS], [4, 2], *WALK, PUTS, 8,
     32, 48, False),
    ("index_elementwise_scalar", Y(TABLE * [0, 1, 0] + [9, 0, 9], start=TABLE), 9.0, [PICKS],
     [4, 2], *WALK, PUTS, 8, 48, False),
    ("index_elementwise_get_grad", PICKED, [4, 2], [np.int64([0, 0])], [2], [2, 4], [2], [4], PUTS,
     4, 8, True, Y(ADDED, start=TABLE)),
    ("index_elementwise_put_grad", TABLE, [4, 2], [PICKS], *WALK, PUTS, 0, 8,
     Y(TABLE * [0, 1, 0], start=TABLE), Y(TABLE[:, [2, 0]])),
]  # fmt: skip


class TestSubscripts(suite(SUBSCRIPTS, ("subscripts",))):
    test_16_bit_floats = None  # the strides are for 4 bytes


@pytest.mark.parametrize(
    ("case", "finding"),
    [
        (("gather_nd", X, np.int32([1, 4]), Y([0] * 3), [2, 4, 3], [2]), r"read.*\[1, 4\] of"),
        (("embedding", TABLE, IDS, Y(ROWS), 3, 3, 5, -1), "read.*2 of the 5 places"),
        (("embedding", TABLE, -IDS, Y(ROWS), 4, 3, 5, -1), r"read.*\[-3\] of"),
        (("embedding_grad", ROWS, IDS, Y(TABLE), 3, 3, 5, -1), "out-of-bounds-write"),
        (("multi_embedding_fusion", [TABLE], Y([0] * 3), [[4]], [4], 3, [1], [0]), "bounds-read"),
        (("scatter", ROWS, Y(TABLE, start=TABLE), IDS + 1, 4, 3, True), "out-of-bounds-write"),
        (("scatter", ROWS, Y(TABLE), IDS, 4, 3, True), "uninitialized-read"),
        (("masked_select", TABLE, MASK, Y([0] * 5), [4, 3], [4, 3], 4), "write.*finds 5 results"),
        (("masked_select_grad", TABLE[0], MASK, Y(TABLE), [4, 3], [4, 3], 1), "bounds-read"),
        (("where", MASK, Y([0] * 12, np.int64), [4, 3], 6), "unwritten-output"),
        (("sorted_topk", Y(TIED, start=TIED), Same(0), None, 2, 4, 4), "overlap"),
        ((*SUBSCRIPTS[0][:3], [PICKS + 1], *SUBSCRIPTS[0][4:]), "out-of-bounds-read"),
    ],
)
def test_findings(case, finding):
    with pytest.raises((FindingError, FindingWarning), match=finding):
        check("kunlun-r200", case[0], case[1:])


def test_only_the_chosen_rows_need_to_have_been_written():
    with devices.create("kunlun-r200") as ctx:
        (table, ids, y), _ = bind(ctx, [Y(TABLE), np.int32([1, 0]), Y(TABLE[:2])])
        enforce_success(xdnn.constant(ctx, table, 6, 2))
        enforce_success(xdnn.embedding(ctx, table, ids, y, 4, 3, 2, -1))
        assert y.numpy().tolist() == [2] * 6
        with pytest.raises(FindingError, match="uninitialized-read"):
            xdnn.embedding(ctx, table, ctx.to_device([1, 2]), y, 4, 3, 2, -1)


def test_halves_are_summed_in_float32():
    ones, ids = np.ones(3000, np.float32), np.zeros(3000, np.int32)
    check("kunlun-r200", "embedding_grad", [ones, ids, Y(3000), 1, 1, 3000, -1], "float16")


def test_integers_keep_all_their_bits():
    big, ids = np.int64([2**60 + 1, 3]), np.int32([0, 0])
    with devices.create("kunlun-r200") as ctx:
        (x, updates, y, index), _ = bind(ctx, [big, big, Y(big, np.int64), ids])
        enforce_success(xdnn.index_add(ctx, x, updates, y, index, [2], 2, 0, 1))
        assert y.numpy().tolist() == [2**61 + 5, 3]
