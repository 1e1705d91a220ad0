"""Gathers and scatters, which touch only the parts of a tensor that an index picks."""

from itertools import takewhile, zip_longest
from math import prod

from numpy import broadcast_shapes
from torch import Tensor

from xpusim.frontends.pytorch.work.description import Call, Kernel, Part, Touched, describes
from xpusim.frontends.pytorch.work.elementwise import lane_type, one_pass
from xpusim.memory.dtypes import int64
from xpusim.sim.work import Sort, Streaming

# The fewest bytes that memory moves for one scattered element.
_SECTOR = 32
# Lane operations to find an element's address, and for an atomic update on top.
_ADDRESS_OPS, _ATOMIC_OPS = 4, 8


def picked(table: Tensor, elements: int, run: int) -> Part:
    """The share that holds so many elements, which lie in runs of this length."""
    fetched = elements * max(1, _SECTOR / (max(1, run) * table.itemsize))
    return Part(table, min(1, fetched / max(1, table.numel())))


def _run(call: Call, table: Tensor) -> int:
    """The elements that lie together after the last axis that is indexed."""
    if call.name in ("take", "put"):
        return 1
    indices = call.arguments.get("indices")
    last = len(indices) - 1 if isinstance(indices, list) else call.arguments.get("dim", 0)
    after = range(last % max(1, table.ndim) + 1, table.ndim)
    if call.name == "gather" or call.name.startswith("scatter"):
        # Each element has an index of its own, unless one is expanded along the last axes.
        index = call["index"]
        shared = takewhile(
            lambda axis: index.shape[axis] == 1 or not index.stride(axis), after[::-1]
        )
        return prod(index.shape[axis] for axis in shared) if index.numel() else 1
    return prod(table.shape[axis] for axis in after)


def _indexed(call: Call, target: Tensor) -> tuple[Tensor, int, int]:
    """A scatter's largest index, the positions that it names, and the elements at them."""
    if call.name.startswith("scatter") or call.name == "put":
        return call["index"], call["index"].numel(), call["index"].numel()
    if (listed := call.arguments.get("indices")) is None:
        listed = [None] * (call["dim"] % max(1, target.ndim)) + [call["index"]]
    given = [each for each in listed if each is not None]
    positions = prod(broadcast_shapes(*(each.shape for each in given)))
    whole = (n for n, index in zip_longest(target.shape, listed) if index is None)
    return max(given, key=Tensor.numel), positions, positions * prod(whole)


@describes("index", "index_select", "gather", "take")
def gather(call: Call) -> list[Kernel]:
    table, out = call["self"], call.results[0]
    reads: list[Touched] = [picked(table, out.numel(), _run(call, table)), *call.inputs[1:]]
    return [Kernel("gather", Streaming(out.numel(), lane_type(out), _ADDRESS_OPS), reads, [out])]


@describes("_embedding_bag", "_embedding_bag_forward_only")
@describes("_embedding_bag_per_sample_weights_backward")
def embedding_bag(call: Call) -> list[Kernel]:
    table = call["weight"]
    elements = call["indices"].numel() * table.shape[1]
    others = (each for each in call.inputs if each is not table)
    reads: list[Touched] = [picked(table, elements, table.shape[1]), *others]
    return [Kernel("gather", Streaming(elements, lane_type(table), 2), reads, call.results)]


@describes("scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_fill")
@describes("index_reduce", "_index_put_impl", "put")
def scatter(call: Call) -> list[Kernel]:
    """Out of place, it copies the tensor first. Adding by `index_put` sorts the indices."""
    target, out = call["self"], call.results[0]
    given = [each for each in call.inputs if each is not target]
    index, positions, elements = _indexed(call, target)
    adds = call.name.endswith(("add", "reduce")) or call.arguments.get("accumulate", False)
    part = picked(out, elements, _run(call, target))
    work = Streaming(elements, lane_type(out), _ADDRESS_OPS + _ATOMIC_OPS * adds)
    kernels = [Kernel("scatter", work, [*given, part] if adds else given, [part])]
    if call.arguments.get("accumulate"):
        kernels.insert(0, _sorting(index, positions))
    if out is not target:
        copy = Streaming(out.numel(), lane_type(out), 0)
        kernels.insert(0, Kernel("copy", copy, [target], [out], " (copy)"))
    return kernels


@describes("embedding_dense_backward", "_embedding_bag_backward", "_embedding_bag_dense_backward")
def embedding_backward(call: Call) -> list[Kernel]:
    """It clears the whole gradient, sorts the indices, and adds up the rows of each."""
    indices, out = call["indices"], call.results[0]
    elements, dtype = indices.numel() * out.shape[1], lane_type(out)
    rows = picked(out, elements, out.shape[1])
    return [
        Kernel("zero", Streaming(out.numel(), dtype, 0), [], [out], " (clear)"),
        _sorting(indices, indices.numel()),
        Kernel("scatter", Streaming(elements, dtype, _ADDRESS_OPS), call.inputs, [rows]),
    ]


@describes("nll_loss_forward", "nll_loss2d_forward")
def negative_log_likelihood(call: Call) -> list[Kernel]:
    x, labels = call["self"], call["target"]
    work = Streaming(labels.numel(), lane_type(x), _ADDRESS_OPS)
    return [Kernel("gather", work, [picked(x, labels.numel(), 1), labels], call.results)]


@describes("nll_loss_backward", "nll_loss2d_backward")
def negative_log_likelihood_backward(call: Call) -> list[Kernel]:
    out, labels = call.results[0], call["target"]
    work = Streaming(labels.numel(), lane_type(out), _ADDRESS_OPS)
    return [
        Kernel("zero", Streaming(out.numel(), work.dtype, 0), [], [out], " (clear)"),
        Kernel("scatter", work, [labels], [picked(out, labels.numel(), 1)]),
    ]


@describes("histc", "bincount", "searchsorted", "bucketize")
def binning(call: Call) -> list[Kernel]:
    return [one_pass(call, "scatter", _ADDRESS_OPS + _ATOMIC_OPS)]


def _sorting(indices: Tensor, count: int) -> Kernel:
    work = Sort(1, max(1, count), int64, max(1, count))
    return Kernel("sort", work, [indices], [indices], " (sort)")
