"""The primitives on sequences, against lists of rows."""

import numpy as np
from moving_cases import Y, built, gradient, sample, suite

X, OTHER, LOD = sample(6, 2), sample(3, 2), [0, 2, 2, 5, 6]
PARTS, FILL = [X[:2], X[2:2], X[2:5], X[5:]], [9, 9]
PADDED = np.float32([[*part, *[FILL] * (4 - len(part))] for part in PARTS])
SCORES, DY = sample(2, 2, 3), sample(6, 3, 2)


def pooled(reduce, empty=FILL):
    return [[reduce(list(column)) for column in part.T] if len(part) else empty for part in PARTS]


def contexts(x):
    owner = [0, 0, 2, 2, 2, 3, None]
    return built((6, 3, 2), lambda i, j, k: x[i + j - 1, k] if owner[i + j - 1] == owner[i] else 0)


def top(blocks, ks):
    rows = [list(block[c, r]) for block in blocks for r in range(block.shape[1]) for c in range(2)]
    means = [[sum(sorted(row)[::-1][:k]) / k for k in ks] for row in rows]
    places = [[*map(row.index, sorted(row)[::-1]), -1, -1][: ks[-1]] for row in rows]
    return Y(means), Y(places, np.int32)


TOPS = [[X[:, k].tolist().index(peak) for k, peak in enumerate(row)] for row in pooled(max, [])]
SOFTMAX = np.concatenate([np.exp(part) / np.exp(part).sum(0) for part in PARTS])
CASES = [
    ("sequence_pad", X, Y(PADDED), LOD, 4, 4, 2, 9.0),
    ("sequence_pad_by_pointer", X, np.int32(LOD), Y(PADDED), 4, 4, 2, 9.0),
    ("sequence_unpad", PADDED, Y(X), LOD, 4, 2),
    ("sequence_reverse", X, Y(X[[1, 0, 4, 3, 2, 5]]), LOD, 2),
    ("sequence_expand", X, Y(X[[0, 1, 0, 1, 5, 5, 5]]), LOD, [0, 4, 4, 4, 7], [0, 2, 3, 3, 6], 2),
    ("sequence_concat", [X, OTHER], [[2, 0, 4], [1, 2, 0]], Y([*X[:2], *OTHER, *X[2:]]), 2),
    ("sequence_mask", np.int64([2, 0, 5]), Y([[1, 1, 0], [0, 0, 0], [1, 1, 1]]), 3, 3),
    ("sequence_context_projection", X, Y(contexts(X)), None, LOD, 2, -1, 3, 1, [1, 1]),
    ("sequence_context_projection_grad", Y(gradient(contexts, X.shape, DY)), DY, None, LOD, 2, -1,
     3, 1, [1, 1]),
    ("attention_padding_mask", DY, np.int32([1, 2]),
     Y(built(DY.shape, lambda i, j, k: -9 if k and i % 2 == 0 else DY[i, j, k])), 6, 3, 2, 2, -9.0),
    ("sequence_first_pool", X, Y([X[0], FILL, X[2], X[5]]), LOD, 4, 2, 9.0),
    ("sequence_last_pool", X, Y([X[1], FILL, X[4], X[5]]), LOD, 4, 2, 9.0),
    ("sequence_sum_pool", X, Y(pooled(sum)), LOD, 4, 2, 9.0),
    ("sequence_mean_pool", X, Y(pooled(lambda c: sum(c) / len(c))), LOD, 4, 2, 9.0),
    ("sequence_max_pool", X, Y(pooled(max)), LOD, 4, 2, 9.0,
     Y([each or [-1, -1] for each in TOPS], np.int32)),
    ("sequence_softmax", X, Y(SOFTMAX), [6, 2], 0, LOD),
    ("sequence_softmax", X.T.copy(), Y(SOFTMAX.T), [2, 6], 1, LOD),
    ("sequence_topk_avg_pooling", np.append(SCORES, OTHER[0]),
     *top([SCORES, OTHER[0].reshape(2, 1, 1)], [1, 3]), 2, [0, 2, 3], [0, 3, 4], [1, 3]),
]  # fmt: skip
TestCases = suite(CASES, ("sequences", "sequence_pools"))
