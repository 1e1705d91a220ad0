"""Slices, repeats, diagonals, paddings and shuffles, against formulas for each element."""

import numpy as np
import pytest
from moving_cases import Same, Y, built, check, gradient, sample, suite

from xpusim import devices
from xpusim.devices import FindingError, enforce_success, xdnn

X, M, V = sample(2, 3, 4), sample(3, 4), sample(3)
PART, TALL = sample(2, 2, 2, seed=1), sample(7, 2)
SHAPE, CUT, BACK = (
    [2, 3, 4],
    ([0, 0, 1], [2, 9, 4], [1, 2, 2]),
    ([1, 2, 3], [-1, -4, 0], [-1, -2, -2]),
)
IN_CUT, IN_BACK = np.s_[:, ::2, 1::2], np.s_[::-1, ::-2, :0:-2]


def assigned(x, where, value):
    result = x.astype(float)
    result[where] = value
    return result


def rolled(x):
    return built(SHAPE, lambda i, j, k: x[i, (j - 1) % 3, (k + 5) % 4])


def padded(x, pads, kind, value=9):
    """Of the axes after the first two."""

    def element(n, c, *at):
        source = []
        for i, left, length in zip(at, pads[::2], x.shape[2:], strict=True):
            i -= left
            if kind == "constant" and not 0 <= i < length:
                return value
            mirrored = length - 1 - abs(length - 1 - abs(i))
            source.append(mirrored if kind == "reflection" else min(max(i, 0), length - 1))
        return x[n, c, *source]

    return built((*x.shape[:2], *np.add(x.shape[2:], pads[::2]) + pads[1::2]), element)


def last(x):
    return np.moveaxis(x, 1, -1).copy()


def paddings(kind, rank, first):
    shape, pads = (1, 2, 2, 3, 3)[:2] + (2, 3, 3)[-rank:], [1, 0, 0, 2, 2, 1][-2 * rank :]
    x, stored = sample(*shape), np.asarray if first else last
    y, rest = padded(x, pads, kind), [*shape, pads, *[9.0] * (kind == "constant"), first]
    dy = sample(*y.shape) % 2
    dx = gradient(lambda x: padded(x, pads, kind), shape, dy)
    yield f"{kind}_pad{rank}d", stored(x), Y(stored(y)), *rest
    yield f"{kind}_pad{rank}d_grad", stored(dy), Y(stored(dx)), *rest


def shifted(x):
    """Two clips of three frames, with 5 channels and a ratio of 0.3."""

    def element(frame, c, *at):
        source = frame + (-1 if c < 1 else 1 if c < 3 else 0)
        return x[source, c, *at] if source // 3 == frame // 3 else 0

    return built(x.shape, element)


def windows(x):
    """[1, oh, ow, c, 2, 2] of an image [1, 2, 3, 4] with a row above it, at strides of 1 and 2."""
    return built(
        (1, 3, 2, 2, 2, 2), lambda n, i, j, c, a, b: (i + a > 0) * x[n, c, i + a - 1, 2 * j + b]
    )


def frames(x, axis):
    """Three frames of 3 that overlap, and leave out the last of 8 samples."""

    def framed(x):
        if axis == 0:
            return built((3, 3, *x.shape[1:]), lambda frame, i, *at: x[2 * frame + i, *at])
        return built((*x.shape[:-1], 3, 3), lambda *at: x[*at[:-2], 2 * at[-1] + at[-2]])

    y = framed(x)
    rest = list(x.shape), list(y.shape), 3, 2, axis
    yield "frame", x, Y(y), *rest
    yield "frame_grad", None, y, Y(gradient(framed, x.shape, y)), *rest


DEEP, CLIPS, IMAGE, COLUMNS = (
    sample(1, 8, 2, 3),
    sample(6, 5, 1, 2),
    sample(1, 2, 3, 4),
    sample(1, 3, 2, 2, 2, 2),
)
SHUFFLED = built(
    (1, 2, 4, 6), lambda n, c, h, w: DEEP[n, 4 * c + h % 2 * 2 + w % 2, h // 2, w // 2]
)
SPACED = built(
    (1, 2, 4, 6), lambda n, c, h, w: DEEP[n, c + 2 * (h % 2 * 2 + w % 2), h // 2, w // 2]
)
IMAGES = [
    ("pixel_shuffle", DEEP, SHUFFLED),
    ("pixel_unshuffle", SHUFFLED, DEEP),
    ("depth_to_space", DEEP, SPACED),
    ("space_to_depth", SPACED, DEEP),
    ("channel_shuffle", DEEP, DEEP[:, [0, 4, 1, 5, 2, 6, 3, 7]]),
]
SHIFTS = [
    ("temporal_shift", shifted(CLIPS)),
    ("temporal_shift_grad", gradient(shifted, CLIPS.shape, CLIPS)),
]
WINDOW, FOLDED = (
    (1, 2, 3, 4, [2, 2], [1, 2], [1, 0, 0, 0], [1, 1]),
    gradient(windows, IMAGE.shape, COLUMNS),
)
CASES = [
    ("strided_slice", X, Y(X[IN_CUT]), SHAPE, *CUT),
    ("strided_slice", X, Y(X[IN_BACK]), SHAPE, *BACK),
    ("strided_slice_grad", PART, Y(gradient(lambda x: x[IN_BACK], SHAPE, PART)), SHAPE, *BACK),
    ("strided_slice_view_update", PART, Y(assigned(X, IN_CUT, PART), start=X), [2, 2, 2], SHAPE,
     *CUT),
    ("set_value", X, V, Y(assigned(X, np.s_[:, ::-1, -1], V)), SHAPE, [3], [-1, 2], [9, -9],
     [1, -1], [2, 1], [2]),
    ("set_value", Y(assigned(X, np.s_[:, None, :, :1], V[:2, None, None, None]), start=X), V[:2],
     Same(0), SHAPE, [2, 1, 1, 1], [0], [1], [1], [2], [], [1]),
    ("set_value", X, V[:1], Y(X), SHAPE, [1], [2], [2], [1], [1]),
    ("set_value_grad", X, Y(assigned(X, np.s_[:, ::-1, 1], 0)), Y(X[0, ::-1, 1] + X[1, ::-1, 1]),
     SHAPE, [3], [1, 2], [2, -9], [1, -1], [2, 1], [2]),
    ("as_strided", X, Y(built((3, 2, 2), lambda i, j, k: X.flat[2 + i + 7 * k])), [3, 2, 2],
     [1, 0, 7], 2),
    ("as_strided_view_update", V, Y(assigned(M, np.s_[:, 1], V), start=M), [3], [4], 1),
    ("strided_copy", M, Y(assigned(X, np.s_[0, :, :3], M[:, :3].T), start=X), [3, 3], [3, 3],
     [1, 4], [4, 1]),
    ("strided_copy", M, Y(M.T), [4, 3], [12], [1, 4], [1]),
    ("copy2d", M, Y(M[:, :2]), 3, 4, 2, 2),
    ("copy", M, Y(M), 12),
    ("constant", Y([7, 7]), 2, 7.0),
    ("transpose", M, Y(built((4, 3), lambda i, j: M[j, i])), [3, 4], [1, 0]),
    ("broadcast", V, Y(built(SHAPE, lambda i, j, k: V[j])), [3, 1], SHAPE),
    ("expand_grad", X, Y([X[:, j].sum() for j in range(3)]), SHAPE, [3, 1]),
    ("broadcast", M, Y(built((2, 6, 12), lambda _, i, j: M[i % 3, j % 4])), [3, 4], [2, 6, 12]),
    ("split", M, [None, Y(M[:, 1:3]), None, Y(M[:, 3])], [3, 4], [1, 2, 0, 1], 1),
    ("split", M, [None, Y(M)], [3, 4], [0, 3], 0),
    *[case for axis in (0, -1) for x in (sample(8), sample(8, 2, 8)) for case in frames(x, axis)],
    ("expand_grad", X, Y(X), SHAPE, SHAPE),
    ("tile", M, Y(built((6, 12), lambda i, j: M[i % 3, j % 4])), [3, 4], [2, 3]),
    ("flip", Y(built(SHAPE, lambda i, j, k: X[1 - i, j, 3 - k]), start=X), Same(0), SHAPE, [0, -1]),
    ("roll", X, Y(rolled(X)), SHAPE, [1, -5], [1, -1]),
    ("roll_grad", None, X, Y(gradient(rolled, SHAPE, X)), SHAPE, [1, -5], [1, 2]),
    ("meshgrid", [V, M[0]], [Y([[v] * 4 for v in V]), Y([M[0]] * 3)], [[3], [4]]),
    ("meshgrid", [V], [Y(V)], [[3]]),
    ("stack", [X[0], X[1]], Y(X.swapaxes(0, 1)), 3, 4),
    ("unbind", X, [Y(X[:, j]) for j in range(3)], SHAPE, 1),
    ("range", Y([1, 0.5, 0, -0.5]), 1.0, -0.5, 4),
    ("range", Y([3, 10, 17], np.int64), 3, 7, 3),
    ("linspace", Y([2, 1.25, 0.5, -0.25, -1]), 2.0, -1.0, 5),
    ("linspace", Y([0, -3, -6, -10], np.int32), 0, -10, 4),
    ("eye", Y([[1, 0, 0], [0, 1, 0]]), 2, 3),
    ("tril", X, Y(built(SHAPE, lambda i, j, k: X[i, j, k] * (k <= j + 1))), SHAPE, 1),
    ("triu", X, Y(built(SHAPE, lambda i, j, k: X[i, j, k] * (k >= j - 1))), SHAPE, -1),
    ("diag", V[:2], Y([[9, 9, 9], [V[0], 9, 9], [9, V[1], 9]]), [2], [3, 3], -1, 9.0),
    ("diag", M, Y([M[0, 2], M[1, 3]]), [3, 4], [2], 2),
    ("diagonal", X, Y(built((3, 2), lambda j, d: X[d, j, d + 1])), SHAPE, [3, 2], -1, 0, -1),
    ("fill_diagonal_tensor", X, PART[0], Y(assigned(X, np.s_[:, [1, 2], [0, 1]], PART[0])), SHAPE,
     [2, 2], 1, 2, -1),
    ("fill_diagonal", M, Y(assigned(M, ([0, 1], [2, 3]), 9)), [3, 4], 9.0, 2),
    ("fill_diagonal", TALL, Y(assigned(TALL, ([0, 1], [0, 1]), 9)), [7, 2], 9.0),
    ("fill_diagonal", TALL, Y(assigned(TALL, ([0, 1, 3, 4, 6], [0, 1, 0, 1, 0]), 9)), [7, 2], 9.0,
     0, True),
    ("fill_diagonal", PART, Y(assigned(PART, ([0, 1],) * 3, 9)), [2, 2, 2], 9.0),
    *[
        ("pad2d", IMAGE, Y(padded(IMAGE, [1, 0, 2, 1], kind)), 1, 2, 3, 4, [1, 0, 2, 1], mode, 9.0)
        for kind, mode in [("constant", "constant"), ("reflection", "reflect"),
         ("replication", "edge")]
    ],
    *[
        case
        for kind in ("constant", "reflection", "replication")
        for rank, first in [(1, True), (2, False), (3, True)]
        for case in paddings(kind, rank, first)
    ],
    ("constant_pad1d_grad", V, Y([0, V[0], V[1]]), 1, 1, 3, [-1, 1], 0.0, True),
    *[(name, np.float32(x), Y(y), *x.shape, 2, True) for name, x, y in IMAGES],
    *[(name, last(np.float32(x)), Y(last(y)), *x.shape, 2, False) for name, x, y in IMAGES],
    *[(name, CLIPS, Y(y), 2, 5, 1, 2, 3, 0.3, False) for name, y in SHIFTS],
    *[(name, last(CLIPS), Y(last(y)), 2, 5, 1, 2, 3, 0.3, True) for name, y in SHIFTS],
    ("im2col", IMAGE, Y(windows(IMAGE)), *WINDOW),
    ("im2col", last(IMAGE), Y(np.moveaxis(windows(IMAGE), 3, 5)), *WINDOW, False),
    ("col2im", COLUMNS, Y(FOLDED), *WINDOW),
    ("col2im", np.moveaxis(COLUMNS, 3, 5).copy(), Y(last(FOLDED)), *WINDOW, False),
]  # fmt: skip
TestCases = suite(
    CASES,
    (
        "views",
        "movement",
        "repeating",
        "progressions",
        "diagonals",
        "paddings",
        "shuffles",
        "signals",
    ),
)


@pytest.mark.parametrize(
    ("case", "finding"),
    [
        (("as_strided", M, Y(V), [3], [4], 4), "out-of-bounds-read"),
        (("copy2d", M, Y(M), 3, 4, 5, 4), "out-of-bounds-write"),
        (("roll", Y(M, start=M), Same(0), [3, 4], [1], [0]), "overlap"),
        (("pixel_shuffle", Y(DEEP, start=DEEP), Same(0), 1, 8, 2, 3, 2, True), "overlap"),
    ],
)
def test_findings(case, finding):
    with pytest.raises(FindingError, match=finding):
        check("kunlun-r200", case[0], case[1:])


def test_a_view_update_writes_only_its_part():
    with devices.create("kunlun-r200") as ctx:
        x, y, z = ctx.to_device(V), ctx.empty(6), ctx.empty(3)
        enforce_success(xdnn.strided_slice_view_update(ctx, x, y, [3], [6], [0], [6], [2]))
        enforce_success(xdnn.strided_slice(ctx, y, z, [6], [4], [-1], [-2]))
        assert z.numpy().tolist() == V[::-1].tolist()
        with pytest.raises(FindingError, match="uninitialized-read"):
            xdnn.strided_slice(ctx, y, z, [6], [1], [6], [2])
