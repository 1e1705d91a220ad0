"""Operators whose results are as long as the data makes them, and reading such a length back.

A launch's shapes are fixed before it runs. So these give a count for the host to read, or results
that are padded with zeros to the most that they could be.
"""

from math import log2, prod

import numpy as np

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE, FLOATS
from xpusim.kernels.transforms import move
from xpusim.memory import Tensor, int64
from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.numerics.selection import distinct_rows, surviving_boxes
from xpusim.sim.work import Reduction, Streaming

# Two boxes' intersection and union, and the test of their ratio.
_OVERLAP_OPS = 14
# A step of a sorting network, and of the division that turns a position into an index.
_EXCHANGE_OPS, _INDEX_OPS = 3, 4


@register("read_back", EVERYWHERE, dtypes=ANY_TYPE)
def read_back(ctx: Context, x: Tensor) -> Tensor:
    """x itself, once the host has waited for a copy, as it must to decide a shape or a branch."""
    if ctx.kind != "cpu" and x.size:
        copy = move(ctx, x, ctx.host)
        ctx.synchronize(ctx.current_stream)
        del copy  # it must outlive the wait
    return x


@register("count_nonzero", EVERYWHERE, dtypes=ANY_TYPE)
def count_nonzero(ctx: Context, x: Tensor) -> Tensor:
    """How many of its elements are not zero."""

    def compute(x: Array, out: Array) -> None:
        out[...] = np.count_nonzero(x)

    out, work = ctx.empty((), int64, name="out"), Reduction(1, max(1, x.size), x.dtype, 2)
    ctx.submit("count_nonzero", reads={"x": x}, writes={"out": out}, work=work, compute=compute)
    return out


@register("nonzero", EVERYWHERE, dtypes=ANY_TYPE)
def nonzero(ctx: Context, x: Tensor, *, count: int) -> Tensor:
    """The indices of the first `count` elements that are not zero, as [rank, count]."""
    enforce(0 <= count <= x.size, f"count must be from 0 to {x.size:,}, not {count:,}.")

    def compute(x: Array, out: Array) -> None:
        _pad(out.T, np.argwhere(x)[:count])

    out = ctx.empty((x.ndim, count), int64, name="out")
    if out.size:  # a running count gives each element its place
        work = Streaming(x.size, x.dtype, 2 + _INDEX_OPS * out.size / x.size)
        ctx.submit("nonzero", reads={"x": x}, writes={"out": out}, work=work, compute=compute)
    return out


@register("nms", EVERYWHERE, dtypes=FLOATS, outputs=("out", "count"))
def nms(
    ctx: Context,
    boxes: Tensor,
    scores: Tensor,
    *,
    most: int,
    iou_threshold: float = 0.0,
    score_threshold: float = -np.inf,
    is_centred: bool = False,
) -> tuple[Tensor, Tensor]:
    """Non-maximum suppression: the (batch, class, box) of at most `most` boxes for each class."""
    enforce(
        scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4),
        f"boxes must be [batch, boxes, 4] and scores [batch, classes, boxes], not "
        f"{list(boxes.shape)} and {list(scores.shape)}.",
    )
    rows, length = prod(scores.shape[:2]), scores.shape[2]
    most = max(0, min(most, length))

    def compute(boxes: Array, scores: Array, out: Array, count: Array) -> None:
        limits = most, np.float32(iou_threshold), np.float32(score_threshold), is_centred
        found = [
            (*row, box)
            for row in np.ndindex(scores.shape[:2])
            for box in surviving_boxes(widen(boxes[row[0]]), widen(scores[row]), *limits)  # type: ignore[arg-type]
        ]
        count[...] = _pad(out, np.reshape(found, (-1, 3)))

    out, count = ctx.empty((rows * most, 3), int64, name="out"), ctx.empty((), int64, name="count")
    # At the most, each box is sorted, and then compared with all that are kept.
    work = Streaming(scores.size, scores.dtype, _sorting_ops(length) + most * _OVERLAP_OPS)
    reads, writes = {"boxes": boxes, "scores": scores}, {"out": out, "count": count}
    ctx.submit("nms", reads=reads, writes=writes, work=work, compute=compute)
    return out, count


@register("unique", EVERYWHERE, dtypes=ANY_TYPE, outputs=("firsts", "inverse", "counts", "count"))
def unique(ctx: Context, x: Tensor, *, is_sorted: bool = True) -> tuple[Tensor, ...]:
    """Of a matrix's distinct rows: where each first comes, which each row is, and how often."""
    enforce(x.ndim == 2, f"x must be a matrix, not {list(x.shape)}.")

    def compute(x: Array, firsts: Array, inverse: Array, counts: Array, count: Array) -> None:
        places, inverse[...], repeats = distinct_rows(widen(x), is_sorted)
        _pad(firsts, places)
        count[...] = _pad(counts, repeats)

    shapes = dict.fromkeys(("firsts", "inverse", "counts"), x.shape[:1]) | {"count": ()}
    writes = {name: ctx.empty(shape, int64, name=name) for name, shape in shapes.items()}
    work = Streaming(x.size, x.dtype, _sorting_ops(x.shape[0]))
    ctx.submit("unique", reads={"x": x}, writes=writes, work=work, compute=compute)
    return tuple(writes.values())


def _sorting_ops(length: int) -> float:
    return _EXCHANGE_OPS * log2(max(2, length))


def _pad(out: Array, found: Array) -> int:
    out[: len(found)], out[len(found) :] = found, 0
    return len(found)
