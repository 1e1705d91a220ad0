"""Operators that a card does not run as they come: it copies, waits or rewrites them first."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from xpusim.frontends.pytorch import copies, dispatch, guesses
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.operators import Operator, operator_of
from xpusim.frontends.pytorch.tensors import (
    CARD,
    META,
    C,
    Geometry,
    aten,
    host_view,
    is_on_card,
    storage_of,
    strided,
)
from xpusim.frontends.pytorch.work.convolutions import memory_format
from xpusim.frontends.pytorch.work.products import FACTORS

Handler: TypeAlias = Callable[[Card, Operator, dict[str, Any]], Any]
_MASKS = (torch.bool, torch.uint8)
# The arguments that each kernel needs to be contiguous.
_CONTIGUOUS = {
    **dict.fromkeys(("_softmax", "_log_softmax"), ("self",)),
    **dict.fromkeys(("_softmax_backward_data", "_log_softmax_backward_data"), ("grad_output",)),
    **dict.fromkeys(("native_layer_norm", "_fused_rms_norm"), ("input",)),
    **dict.fromkeys(
        ("native_layer_norm_backward", "_fused_rms_norm_backward"), ("grad_out", "input")
    ),
}


def _empty(card: Card, operator: Operator, arguments: dict[str, Any]) -> Tensor:
    copies.require_ordinal(arguments.get("device"))
    if arguments.get("pin_memory"):
        raise RuntimeError("Only dense CPU tensors can be pinned")
    geometry = Geometry.of(operator.overload(**arguments | {"device": META}))
    return card.empty(geometry, "aten::empty")


def _zeros(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    """Torch's zeros that have no storage would have nothing behind them here."""
    return aten.zeros(**arguments)


def _resize(card: Card, operator: Operator, arguments: dict[str, Any]) -> Tensor:
    tensor: Tensor = arguments["self"]
    form = arguments.get("memory_format")
    if list(tensor.shape) == arguments["size"] and form is None:
        return tensor
    like = torch.empty(arguments["size"], dtype=tensor.dtype, device=META, memory_format=form)
    return card.resize(tensor, Geometry.of(like))


def _set(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    if "source" not in arguments:
        arguments = arguments | {
            "source": card.empty(Geometry((0,), (1,), arguments["self"].dtype), "aten::set_")
        }
        return aten.set_.source_Tensor._op_dk(C.DispatchKey.CPU, **arguments)
    return operator.overload._op_dk(C.DispatchKey.CPU, **arguments)


def _equal(card: Card, operator: Operator, arguments: dict[str, Any]) -> bool:
    a, b = arguments["self"], arguments["other"]
    return a.shape == b.shape and bool((a == b).all())


def _assert(card: Card, operator: Operator, arguments: dict[str, Any]) -> None:
    condition = arguments["self"]
    storage = storage_of(condition)
    if storage.known and not storage.guesses and not host_view(condition):
        card.queues.fault = card.queues.fault or arguments.get("assert_msg", "An assertion failed.")


def _positions(card: Card, x: Tensor, indices: list[Tensor | None]) -> list[Tensor | None]:
    """Masks become positions, which the host has to wait for."""
    found: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype not in _MASKS:
            found.append(index)
            continue
        if index.shape != (covered := x.shape[len(found) : len(found) + index.ndim]):
            raise IndexError(
                f"The shape of the mask {list(index.shape)} does not match the shape of the "
                f"indexed tensor {list(covered)} at index {len(found)}"
            )
        found += index.nonzero().unbind(1)
    return copies.upload_indices(found)


def _index(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    x, indices = arguments["self"], arguments["indices"]
    if not is_on_card(x):
        raise RuntimeError(
            "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
        )
    values, mask = arguments.get("values"), indices[0] if len(indices) == 1 else None
    if values is not None and not is_on_card(values) and values.numel() == 1:
        is_mask = mask is not None and mask.dtype == torch.bool and is_on_card(mask)
        if mask is not None and is_mask and not arguments.get("accumulate"):
            return x.masked_fill_(mask[(..., *[None] * (x.ndim - mask.ndim))], values.item())
        arguments = arguments | {"values": values.to(CARD)}
    return dispatch.run(card, operator, arguments | {"indices": _positions(card, x, indices)})


def _masked_select(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    if operator.outs or arguments["mask"].dtype != torch.bool:
        return dispatch.run(card, operator, arguments)
    x, mask = aten.broadcast_tensors([aten.atleast_1d(arguments[k]) for k in ("self", "mask")])
    return x[mask]


def _nonzero(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    """A large unknown mask needs no stand-in to be counted."""
    x = arguments["self"]
    whole = Geometry((x.numel(), x.ndim), (1, x.numel()), torch.int64)
    if operator.outs or storage_of(x).known or card.keeps(whole):
        return dispatch.run(card, operator, arguments)
    card.assume(guesses.SELECTED)
    out = torch.nonzero_static(x, size=x.numel())
    card.queues.wait(card.queues.thread.stream, hidden_in=operator.qualified)
    return out


def _convolve(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    form = memory_format(arguments["input"], arguments["weight"])
    names = arguments.keys() & {"grad_output", "input", "weight"}
    laid = {name: _laid_out(arguments[name], form) for name in sorted(names)}
    return dispatch.run(card, operator, arguments | laid)


def _convolve_inner(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    """Its last arguments are only cuDNN's settings."""
    outer = operator_of(aten.convolution.default)
    return _convolve(card, outer, {name: arguments[name] for name in outer.positional})


def _along_rows(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    laid = {name: arguments[name].contiguous() for name in _CONTIGUOUS[operator.name]}
    return dispatch.run(card, operator, arguments | laid)


def _multiply(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    """The library takes a matrix whose rows or whose columns are contiguous."""
    factors = {name: arguments[name] for name in FACTORS[operator.base]}
    laid = {name: each.contiguous() for name, each in factors.items() if not _is_matrix(each)}
    return dispatch.run(card, operator, arguments | laid)


def _multiply_groups(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    """Only recent cards have one kernel for all the groups; others read the sizes back and loop."""
    if card.capability < 9 or arguments["self"].dtype != torch.bfloat16:
        return operator.overload._op_dk(C.DispatchKey.CompositeExplicitAutograd, **arguments)
    return dispatch.run(card, operator, arguments)


def _laid_out(tensor: Tensor, form: torch.memory_format) -> Tensor:
    return tensor.contiguous(memory_format=form if tensor.ndim > 3 else torch.contiguous_format)


def _is_matrix(tensor: Tensor) -> bool:
    if tensor.ndim < 2 or strided(tensor).is_contiguous:
        return True
    (rows, columns), (down, across) = tensor.shape[-2:], tensor.stride()[-2:]
    return (across == 1 and down >= columns) or (down == 1 and across >= rows)


def _with_arguments(function: Callable[..., Any]) -> Handler:
    return lambda card, _, arguments: function(card, **arguments)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("empty", "empty_strided"), _empty),
    "_efficientzerotensor": _zeros,
    "resize_": _resize,
    "set_": _set,
    "_to_copy": _with_arguments(copies.to_copy),
    "copy_": _with_arguments(copies.copy),
    "_copy_from": _with_arguments(copies.copy_from),
    "_local_scalar_dense": _with_arguments(copies.read_scalar),
    "equal": _equal,
    "_assert_async": _assert,
    **dict.fromkeys(("index", "_index_put_impl_"), _index),
    "masked_select": _masked_select,
    "nonzero": _nonzero,
    **dict.fromkeys(("convolution", "convolution_backward"), _convolve),
    **dict.fromkeys(_CONTIGUOUS, _along_rows),
    **dict.fromkeys(("mm", "addmm", "addmm_", "bmm", "baddbmm", "baddbmm_"), _multiply),
    "_convolution": _convolve_inner,
    "_grouped_mm": _multiply_groups,
}
