"""This rank's part in a collective: its launch, and its values if every peer holds the same."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from xpusim.configs.groups import Group
from xpusim.devices import launch
from xpusim.frontends.pytorch import dispatch
from xpusim.frontends.pytorch.absent import is_absent
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.checks import READ, WRITE
from xpusim.frontends.pytorch.plans import Slot
from xpusim.frontends.pytorch.tensors import (
    META,
    Geometry,
    find_storage,
    host_view,
    is_on_card,
    require_room,
    storage_of,
)
from xpusim.memory.origins import GIVEN_ORIGIN
from xpusim.sim.trace import Task
from xpusim.sim.work import Collective, CollectiveOp

_ON_THE_HOST = "Collectives of tensors on the host, as through Gloo, take no simulated time."


class Exchange(NamedTuple):
    """`values` gives the flat result from the flat `src`. Without it, `dst` keeps its values.

    Unless it `reduces`, it only moves data, and may pass on memory that was never written.
    """

    name: str
    op: CollectiveOp
    src: Tensor | None
    dst: Tensor | None
    values: Callable[[Tensor], Tensor] | None = None
    reduces: bool = False

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in (self.src, self.dst) if each is not None]


def reduced(values: Tensor, cards: int, reduction: str) -> Tensor:
    """The reduction of `cards` copies. A mean, an extreme, an AND and an OR change nothing."""
    if reduction == "BXOR":
        return values * (cards % 2)
    if values.dtype == torch.bool or reduction not in ("SUM", "PRODUCT"):
        return values
    return values * cards if reduction == "SUM" else values**cards


def is_hosted(tensor: Tensor) -> bool:
    return not is_on_card(tensor) or is_absent(tensor)


def run(card: Card, exchange: Exchange, group: Group) -> None:
    """On the current stream, inside `card.calling`."""
    places = set(map(is_hosted, exchange.tensors))
    if len(places) > 1:
        raise ValueError(f"{exchange.name} needs its input and its output on the same device.")
    if places == {True}:
        card.note(_ON_THE_HOST)
    elif any(each.numel() for each in exchange.tensors):
        _launch(card, exchange, group)
    if exchange.values and exchange.src is not None and exchange.dst is not None:
        _fill(card, exchange.src, exchange.dst, exchange.values)


def _launch(card: Card, exchange: Exchange, group: Group) -> None:
    geometries = (None if each is None else Geometry.of(each) for each in exchange[2:4])
    slots, task = _planned(exchange.name, exchange.op, group, *geometries)
    operands = []
    for tensor, slot in zip(exchange.tensors, slots, strict=True):
        operand = dispatch.operand(tensor, storage_of(tensor), slot)
        assert operand is not None
        operand.storage.is_exchanged = True
        operands.append(operand._replace(is_carried=not exchange.reduces))
    card.memory.check_reuse()
    request = card.checks.before(task.name, operands)
    buffers, stream = [each.region.buffer for each in operands], card.queues.thread.stream
    launch.record(card.ctx.device, stream, task, buffers, GIVEN_ORIGIN.get())
    card.checks.after(request, operands)


@lru_cache(maxsize=1024)
def _planned(
    name: str, op: CollectiveOp, group: Group, src: Geometry | None, dst: Geometry | None
) -> tuple[list[Slot], Task]:
    ends = (("src", READ, src), ("dst", WRITE, dst))
    slots = [Slot.of(label, mode, each.on(META)) for label, mode, each in ends if each]
    if any(each.strides is not None and each.geometry.size for each in slots):
        raise ValueError("Tensors must be contiguous")
    nbytes = max(each.geometry.size * each.geometry.dtype.itemsize for each in slots)
    views = tuple(each.view(each.name, each.mode.reads, each.mode.writes) for each in slots)
    work = Collective(op, nbytes, group)
    return slots, Task(name, op, True, "compute", work, views)


def _fill(card: Card, src: Tensor, dst: Tensor, values: Callable[[Tensor], Tensor]) -> None:
    read, written = find_storage(src), find_storage(dst)
    if written:
        is_whole = dst.nbytes == written.nbytes and card.keeps(Geometry.of(dst))
        if (read and not read.known) or written.is_learnt or not (written.known or is_whole):
            written.forget()
            return
        require_room(written.nbytes, "a collective")
        guesses = (read.guesses if read else frozenset()), () if is_whole else written.guesses
        written.known, written.guesses = True, guesses[0].union(guesses[1])
    elif read and not read.known:
        return
    with torch.no_grad():
        result = values(host_view(src).reshape(-1).clone())
        host_view(dst).copy_(result.view(dst.shape))
