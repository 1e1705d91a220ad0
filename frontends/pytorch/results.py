"""Giving a call's results their values, or in an estimate marking them as unknown."""

from typing import Any

import torch
from torch import Tensor

from xpusim.frontends.pytorch import guesses, host_kernels
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.planning import Invocation
from xpusim.frontends.pytorch.plans import Plan, Position
from xpusim.frontends.pytorch.tensors import (
    Geometry,
    host_view,
    require_plain,
    require_room,
    storage_of,
    tensors_in,
)


def fill(card: Card, call: Invocation, plan: Plan) -> None:
    operator, slots = call.operator, plan.slots
    written = [each for each, slot in zip(call.tensors, slots, strict=True) if slot.mode.writes]
    storages = list(map(storage_of, written))
    if not card.values and not _learn(card, call, plan):
        for storage in storages:
            storage.forget()
        if written:
            guesses.invent(card, operator, operator.defaults | call.arguments, written)
        return
    if operator.name == "zero_" and storages[0].data is None:
        return  # it is all zeros already, and takes no memory while it stays so
    require_room(sum(each.nbytes for each in storages if each.data is None), operator.qualified)
    watches = card.values and card.checks.watches_overflow
    halves = [each for each in written if watches and each.dtype == torch.float16]
    hosted = host_kernels.on_host(call.arguments, host_view)
    inputs = _inputs(call, hosted, {id(each.data) for each in storages}) if halves else []
    (computed,) = call.computed or [host_kernels.compute(operator, hosted)]
    # A result that was computed for the plan's sake went to a copy of any `out` tensor.
    outs = tensors_in([call.arguments[name] for name in operator.outs]) if call.computed else []
    for position, result in _paired(plan.returned, computed):
        if position >= call.given - len(outs):
            _store(card, call, call.tensors[position], result)
    for each in halves:
        card.checks.check_overflow(operator.qualified, host_view(each), storage_of(each), inputs)


def _learn(card: Card, call: Invocation, plan: Plan) -> bool:
    """In an estimate, mark the results as known if the inputs are, and if they are worth keeping.

    The positions that a stand-in has given for unknown values are kept too.
    """
    has_positions = bool(call.computed) and plan.slots[-1].geometry.dtype == torch.int64
    on_card = [(slot, each) for slot, each in zip(plan.slots, call.storages, strict=True) if each]
    rests_on: set[str] = set()
    for slot, storage in on_card:
        geometry, mode = slot.geometry, slot.mode
        if mode.writes and (storage.is_learnt or not card.keeps(geometry)):
            return False
        is_whole = geometry.size * geometry.dtype.itemsize == storage.nbytes
        if mode.writes and not mode.reads and is_whole:
            continue
        if not storage.known:
            if not (has_positions and call.operator.has_dynamic_shape):
                return False
            rests_on.add(guesses.SELECTED)
        rests_on |= storage.guesses
    for slot, storage in on_card:
        if slot.mode.writes:
            storage.known, storage.guesses = True, frozenset(rests_on)
    return True


def _inputs(call: Invocation, hosted: dict[str, Any], changing: set[int]) -> list[object]:
    """What it reads, as that is before it runs. `changing` has the ids of what it writes."""
    found: list[object] = []
    for name, value in hosted.items():
        mode = call.operator.mode(name, call.operator.defaults | hosted)
        if mode.reads or mode.selects:
            tensors = tensors_in(value)
            found += [t.clone() if id(t.untyped_storage()) in changing else t for t in tensors]
            found += [] if tensors else [value]
    return found


def _paired(planned: Any, computed: Any) -> list[tuple[int, Tensor]]:
    """Each tensor that the CPU gave, with its place among the call's."""
    if isinstance(planned, list | tuple):
        parts = zip(planned, computed, strict=False)
        return [pair for each, part in parts for pair in _paired(each, part)]
    is_given = type(planned) is Position and computed is not None and computed.numel()
    return [(planned, computed)] if is_given else []


def _store(card: Card, call: Invocation, tensor: Tensor, result: Tensor) -> None:
    """Put a result behind its tensor, without a copy if it lies as planned."""
    require_plain(result, call.operator.qualified)
    if result.numel() != tensor.numel():  # a few operators keep other notes on a CPU than on a card
        card.resize(tensor, Geometry.of(result.contiguous())._replace(dtype=tensor.dtype))
        storage_of(tensor).is_written = True
    storage, data = storage_of(tensor), result.untyped_storage()
    is_alike = Geometry.of(result) == Geometry.of(tensor) and data.nbytes() == storage.nbytes
    is_lazy = result.is_conj() or result.is_neg() or result._is_zerotensor()
    is_shared = any(each and each.data is data for each in call.storages)
    if is_alike and storage.data is None and not (is_lazy or is_shared):
        storage.data = data
    else:
        host_view(tensor).copy_(result.reshape(tensor.shape))
