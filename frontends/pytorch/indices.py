"""Indices that are out of range, which a card reports only at some later call."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xpusim.frontends.pytorch.operators import Operator
from xpusim.frontends.pytorch.tensors import host_view, is_on_card, storage_of

_ALONG_DIM = {"index_select", "gather", "index_add", "index_copy", "index_reduce", "index_fill"}
_ALONG_DIM |= {"scatter", "scatter_add", "scatter_reduce"}
_BY_AXIS = {"index", "_index_put_impl"}
_FLAT = {"take", "put"}
_LABELS = {"nll_loss_forward", "nll_loss2d_forward", "multi_margin_loss"}
_BAGS = {"_embedding_bag", "_embedding_bag_forward_only"}
INDEXING = _ALONG_DIM | _BY_AXIS | _FLAT | _LABELS | _BAGS | {"embedding_renorm"}
_READING = {"index_select", "gather", "index", "take"} | _LABELS | _BAGS


class Stray(NamedTuple):
    """An index that lies outside a tensor, which the operator `reads` or else writes."""

    table: Tensor
    reads: bool
    description: str


class _Limit(NamedTuple):
    indices: Tensor
    size: int
    wraps: bool
    what: str
    ignored: int | None = None


def find_stray(operator: Operator, arguments: dict[str, Any]) -> Stray | None:
    """Indices that an estimate does not know, or has invented, are taken to be in range."""
    table = arguments["weight" if operator.base in _BAGS else "self"]
    for index, size, wraps, what, ignored in _limits(operator.base, table, arguments):
        if is_on_card(index) and not (storage_of(index).known and not storage_of(index).guesses):
            continue
        values = host_view(index)
        values = values if ignored is None else values[values != ignored]
        if values.is_floating_point() or not values.numel():
            continue
        low, high = (int(each) for each in torch.aminmax(values))
        if high >= size or low < -size * wraps:
            stray = high if high >= size else low
            text = f"{stray:,} is outside the {size:,} {what}"
            return Stray(table, operator.base in _READING, text)
    return None


def _limits(name: str, table: Tensor, arguments: dict[str, Any]) -> Iterator[_Limit]:
    if name in _BY_AXIS:
        for axis, (index, size) in enumerate(zip(arguments["indices"], table.shape, strict=False)):
            if index is not None:
                yield _Limit(index, size, True, f"positions along dimension {axis}")
    elif name in _FLAT:
        yield _Limit(arguments["index"], table.numel(), True, "elements")
    elif name in _LABELS and table.ndim:
        classes = table.shape[min(1, table.ndim - 1)]
        yield _Limit(arguments["target"], classes, False, "classes", arguments.get("ignore_index"))
    elif name in _BAGS or name == "embedding_renorm":
        yield _Limit(arguments["indices"], len(table), False, "rows")
    elif name in _ALONG_DIM and -table.ndim <= (dim := arguments["dim"]) < table.ndim:
        what = f"positions along dimension {dim % table.ndim}"
        yield _Limit(arguments["index"], table.shape[dim], name == "index_fill", what)
