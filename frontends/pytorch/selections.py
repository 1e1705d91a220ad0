"""The very elements that an indexing operator touches, where the checks need to know them.

They are found by running a gather on a tensor whose elements are their own positions.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from xpusim.frontends.pytorch.card import KEPT_INTEGERS, Card
from xpusim.frontends.pytorch.checks import Operand
from xpusim.frontends.pytorch.planning import Invocation
from xpusim.frontends.pytorch.tensors import CPU, aten, host_view, map_tensors, storage_of
from xpusim.memory.ranges import Extent

_Gather = Callable[[Tensor, dict[str, Any]], Any]
_GATHERS: dict[tuple[str, ...], _Gather] = {
    ("index", "_index_put_impl"): lambda x, given: aten.index(x, given["indices"]),
    ("gather", "scatter"): lambda x, given: x.gather(given["dim"], given["index"]),
    ("index_select", "index_copy"): lambda x, given: x.index_select(given["dim"], given["index"]),
    ("take", "put"): lambda x, given: x.take(given["index"]),
    ("masked_fill", "masked_scatter"): lambda x, given: x.masked_select(given["mask"]),
}
_BY_NAME = {name: gather for names, gather in _GATHERS.items() for name in names}
NAMES = {*_BY_NAME, "cat"}


def narrow(card: Card, call: Invocation, operands: list[Operand | None]) -> None:
    """Give the operands that the call touches only in part their exact bytes."""
    if call.operator.base == "cat":
        _follow_concatenation(card, call, operands)
        return
    table, first = call.tensors[0], operands[0]
    if first is None or not (first.mode.reads or first.mode.writes):
        return
    may_race = first.mode.writes and len(card.queues.streams) > 1
    if (first.storage.is_written and not may_race) or not _is_small(table):
        return
    chooser = {k: v for k, v in call.arguments.items() if k in ("indices", "index", "mask", "dim")}
    unknown: list[Tensor] = []

    def known(index: Tensor) -> Tensor:
        if not storage_of(index).known or storage_of(index).guesses:
            unknown.append(index)
            return index
        return host_view(index)

    given = {name: map_tensors(known, value) for name, value in chooser.items()}
    if not unknown:
        chosen = _BY_NAME[call.operator.base](_positions(table), given)
        adds = bool(call.arguments.get("accumulate") or call.arguments.get("reduce"))
        mode = first.mode._replace(reads=adds or not first.mode.writes, selects=False)
        operands[0] = first._replace(mode=mode, touched=[_extent(chosen, table.itemsize)])


def _follow_concatenation(card: Card, call: Invocation, operands: list[Operand | None]) -> None:
    """Unwritten memory is carried into the result, as when a cache is made larger."""
    parts, out, result = call.arguments["tensors"], call.tensors[-1], operands[-1]
    if result is None or all(storage_of(each).is_written for each in parts):
        return
    dim, start, written = call.arguments.get("dim", 0), 0, []
    positions = _positions(out) if _is_small(out) else None
    for index, (part, operand) in enumerate(zip(parts, operands, strict=False)):
        if operand and part.ndim == out.ndim:
            operands[index] = operand._replace(is_carried=True)
            if positions is not None and not card.checks.is_blank(operand):
                written.append(positions.narrow(dim, start, part.shape[dim]).flatten())
            start += part.shape[dim]
    if positions is not None:
        extent = _extent(torch.cat(written), out.itemsize) if written else None
        operands[-1] = result._replace(touched=[extent])


def _is_small(tensor: Tensor) -> bool:
    return storage_of(tensor).nbytes <= KEPT_INTEGERS * tensor.itemsize


def _positions(tensor: Tensor) -> Tensor:
    counted = torch.arange(storage_of(tensor).nbytes // tensor.itemsize, device=CPU)
    return counted.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _extent(positions: Tensor, itemsize: int) -> Extent | None:
    starts = positions.flatten().numpy() * itemsize
    return Extent.union(starts, starts + itemsize) if len(starts) else None
