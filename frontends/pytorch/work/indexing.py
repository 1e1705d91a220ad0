"""Gathers and scatters, which touch only the parts of a tensor that an index picks."""

from math import prod

from torch import Tensor

from xpusim.frontends.pytorch.work.description import Call, Kernel, Part, Touched, describes
from xpusim.frontends.pytorch.work.elementwise import lane_type, one_pass
from xpusim.memory.dtypes import int64
from xpusim.sim.work import Sort, Streaming

# The fewest bytes that memory moves for one scattered element.
_SECTOR = 32
# Lane operations to find an element's address, and for an atomic update on top.
_ADDRESS_OPS, _ATOMIC_OPS = 4, 8


def _picked(table: Tensor, elements: int, run: int) -> Part:
    """The share that holds so many elements, which lie in runs of this length."""
    fetched = elements * max(1, _SECTOR / (max(1, run) * table.itemsize))
    return Part(table, min(1, fetched / max(1, table.numel())))


def _run(call: Call, table: Tensor) -> int:
    """The elements that lie together after the last axis that is indexed."""
    if call.name in ("gather", "take", "put") or call.name.startswith("scatter"):
        return 1
    indices = call.arguments.get("indices")
    last = len(indices) - 1 if isinstance(indices, list) else call.arguments.get("dim", 0)
    return prod(table.shape[last % max(1, table.ndim) + 1 :])


@describes("index", "index_select", "gather", "take")
def gather(call: Call) -> list[Kernel]:
    table, out = call["self"], call.results[0]
    reads: list[Touched] = [_picked(table, out.numel(), _run(call, table)), *call.inputs[1:]]
    return [Kernel("gather", Streaming(out.numel(), lane_type(out), _ADDRESS_OPS), reads, [out])]


@describes("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(call: Call) -> list[Kernel]:
    table = call["weight"]
    elements = call["indices"].numel() * table.shape[1]
    reads: list[Touched] = [_picked(table, elements, table.shape[1]), *call.inputs[1:]]
    return [Kernel("gather", Streaming(elements, lane_type(table), 2), reads, call.results)]


@describes("scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_fill")
@describes("index_reduce", "_index_put_impl", "put")
def scatter(call: Call) -> list[Kernel]:
    """Out of place, it copies the tensor first. Adding by `index_put` sorts the indices."""
    target, out = call["self"], call.results[0]
    given = [each for each in call.inputs if each is not target]
    indices = [each for each in given if each.dtype.itemsize >= 4 and not each.is_floating_point()]
    count, run = max((each.numel() for each in indices), default=1), _run(call, target)
    elements = max([count * run, *(each.numel() for each in given if call.name[0] != "s")])
    adds = call.name.endswith(("add", "reduce")) or call.arguments.get("accumulate", False)
    part = _picked(out, elements, run)
    work = Streaming(elements, lane_type(out), _ADDRESS_OPS + _ATOMIC_OPS * adds)
    kernels = [Kernel("scatter", work, [*given, part] if adds else given, [part])]
    if call.arguments.get("accumulate"):
        kernels.insert(0, _sorting(indices[0], count))
    if out is not target:
        copy = Streaming(out.numel(), lane_type(out), 0)
        kernels.insert(0, Kernel("copy", copy, [target], [out], " (copy)"))
    return kernels


@describes("embedding_dense_backward", "_embedding_bag_dense_backward")
def embedding_backward(call: Call) -> list[Kernel]:
    """It clears the whole gradient, sorts the indices, and adds up the rows of each."""
    indices, out = call["indices"], call.results[0]
    elements, dtype = indices.numel() * out.shape[1], lane_type(out)
    rows = _picked(out, elements, out.shape[1])
    return [
        Kernel("zero", Streaming(out.numel(), dtype, 0), [], [out], " (clear)"),
        _sorting(indices, indices.numel()),
        Kernel("scatter", Streaming(elements, dtype, _ADDRESS_OPS), call.inputs, [rows]),
    ]


@describes("nll_loss_forward", "nll_loss2d_forward")
def negative_log_likelihood(call: Call) -> list[Kernel]:
    x, labels = call["self"], call["target"]
    work = Streaming(labels.numel(), lane_type(x), _ADDRESS_OPS)
    return [Kernel("gather", work, [_picked(x, labels.numel(), 1), labels], call.results)]


@describes("nll_loss_backward", "nll_loss2d_backward")
def negative_log_likelihood_backward(call: Call) -> list[Kernel]:
    out, labels = call.results[0], call["target"]
    work = Streaming(labels.numel(), lane_type(out), _ADDRESS_OPS)
    return [
        Kernel("zero", Streaming(out.numel(), work.dtype, 0), [], [out], " (clear)"),
        Kernel("scatter", work, [labels], [_picked(out, labels.numel(), 1)]),
    ]


@describes("histc", "bincount", "searchsorted", "bucketize")
def binning(call: Call) -> list[Kernel]:
    return [one_pass(call, "scatter", _ADDRESS_OPS + _ATOMIC_OPS)]


def _sorting(indices: Tensor, count: int) -> Kernel:
    work = Sort(1, max(1, count), int64, max(1, count))
    return Kernel("sort", work, [indices], [indices], " (sort)")
