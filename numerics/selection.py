"""Selections whose length the data decides: boxes that survive suppression, and distinct rows."""

import numpy as np

from xpusim.numerics.arrays import Array


def surviving_boxes(
    boxes: Array, scores: Array, most: int, overlap: float, least: float, is_centred: bool
) -> list[int]:
    """From the best down: those that score above `least`, and overlap no better one too much.

    A box is two opposite corners, or if it `is_centred` its centre and its sides.
    """
    first, second = boxes[:, :2], boxes[:, 2:]
    if is_centred:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas, order = (high - low).prod(1), np.argsort(-scores, kind="stable")
    waiting, kept = order[scores[order] > least], list[int]()
    while len(waiting) and len(kept) < most:
        best, waiting = waiting[0], waiting[1:]
        kept.append(int(best))
        sides = np.minimum(high[best], high[waiting]) - np.maximum(low[best], low[waiting])
        shared = np.maximum(sides, 0).prod(1)
        waiting = waiting[~(shared / (areas[best] + areas[waiting] - shared) > overlap)]
    return kept


def distinct_rows(rows: Array, is_sorted: bool) -> tuple[Array, Array, Array]:
    """Where each distinct row first comes, which of them each row is, and how often each comes."""
    _, firsts, which, counts = np.unique(rows, True, True, True, axis=0)
    order = np.arange(len(firsts)) if is_sorted else np.argsort(firsts)
    return firsts[order], np.argsort(order)[which.reshape(-1)], counts[order]
