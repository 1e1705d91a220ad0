"""Copies within the card, and between it and the host."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from xpusim.devices import launch
from xpusim.frontends.pytorch import blanks, dispatch, guesses, pinned
from xpusim.frontends.pytorch.absent import is_absent
from xpusim.frontends.pytorch.card import SLOT, Card
from xpusim.frontends.pytorch.checks import READ, WRITE
from xpusim.frontends.pytorch.operators import operator_of
from xpusim.frontends.pytorch.plans import Slot
from xpusim.frontends.pytorch.tensors import (
    CARD,
    CPU,
    CUDA,
    META,
    Geometry,
    aten,
    host_tensor,
    host_view,
    is_on_card,
    require_room,
    storage_of,
    true_device,
    zeroed_storage,
)
from xpusim.memory.origins import GIVEN_ORIGIN
from xpusim.sim.trace import Phase, Task
from xpusim.sim.work import Transfer


def require_ordinal(device: torch.device | None) -> None:
    if device is None or device.type != CUDA.type or not device.index:
        return
    if device.index != (own := SLOT.cuda).index:
        raise torch.AcceleratorError(
            f"CUDA error: invalid device ordinal\nThe process has one virtual card, {own}, so no "
            f"{device}."
        )


def to_copy(card: Card, self: Tensor, non_blocking: bool = False, **options: Any) -> Tensor:
    device: torch.device = options.get("device") or true_device(self)
    require_ordinal(device)
    form = options.get("memory_format") or torch.preserve_format
    like = Geometry.of(self).on(META)
    geometry = Geometry.of(torch.empty_like(like, dtype=options.get("dtype"), memory_format=form))
    if device.type == META.type:
        return geometry.on(META)
    if is_absent(self) and device.type != CPU.type and not card.thread.is_uploading:
        return card.absent(geometry)
    if device.type != CPU.type:
        return copy(card, card.empty(geometry, "aten::to"), self, non_blocking)
    is_known = storage_of(self).known
    out = geometry.on(CPU) if is_known else host_tensor(zeroed_storage(geometry.nbytes), geometry)
    _download(card, pinned.pin(out) if non_blocking else out, self, non_blocking, is_zero=True)
    return out


def copy_from(card: Card, self: Tensor, dst: Tensor, non_blocking: bool = False) -> Tensor:
    """Torch's own `copy_` comes here, if a script's kernel for it falls back on that."""
    return copy(card, dst, self, non_blocking)


def copy(card: Card, self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    if is_absent(self):
        storage_of(self).is_written = True
    if self.is_meta or is_absent(self) or self is src:
        return self
    if not is_on_card(self):
        _download(card, self, src, non_blocking, is_zero=False)
    elif is_absent(src) or not is_on_card(src):
        _upload(card, self, src, non_blocking)
    else:
        dispatch.run(card, operator_of(aten.copy_.default), {"self": self, "src": src})
    return self


def read_scalar(card: Card, self: Tensor) -> Any:
    storage = storage_of(self)
    if storage.ref:
        _transfer(card, self, "to_host", is_pinned=True, blocking=True, name=".item()")
    if not storage.known:
        return guesses.scalar(card, self.dtype)
    guesses.use(card, [storage])
    return host_view(self).item()


def _upload(card: Card, dst: Tensor, src: Tensor, non_blocking: bool) -> None:
    if src.is_meta and card.values:
        raise NotImplementedError(
            "Cannot copy out of meta tensor; no data! With --estimate, xpusim needs none."
        )
    src.expand(dst.shape)  # for its error
    is_pinned, storage = pinned.is_pinned(src), storage_of(dst)
    if is_pinned:
        pinned.check_access(src, writes=False, by=card.queues.thread.stream)
    is_blank = blanks.is_blank(src) and not storage.is_written
    wait = "a blocking copy to the card"
    _transfer(card, dst, "to_device", is_pinned, not non_blocking, wait, writes=not is_blank)
    if is_pinned and non_blocking:
        pinned.note_copy(card, src, writes=False)
    is_whole = dst.nbytes == storage.nbytes and card.keeps(Geometry.of(dst))
    if true_device(src) != CPU or storage.is_learnt or not (storage.known or is_whole):
        storage.forget()
        return
    require_room(storage.nbytes * (storage.data is None), "a copy to the card")
    kept = frozenset[str]() if is_whole else storage.guesses
    storage.known, storage.guesses = (
        True,
        kept.union(vars(src.untyped_storage()).get("guesses", ())),
    )
    view = host_view(dst).copy_(src.detach())
    if dst.dtype == torch.float16 != src.dtype and card.checks.watches_overflow:
        card.checks.check_overflow("aten::copy_", view, storage, [src])


def _download(card: Card, dst: Tensor, src: Tensor, non_blocking: bool, is_zero: bool) -> None:
    """A copy into pageable memory holds the host until it ends, whatever was asked."""
    is_pinned, storage = pinned.is_pinned(dst), storage_of(src)
    is_queued = non_blocking and is_pinned
    if is_pinned:
        pinned.check_access(dst, writes=True, by=card.queues.thread.stream)
    if storage.ref:
        _transfer(card, src, "to_host", is_pinned, not is_queued, "a copy to the host")
        if is_queued:
            pinned.note_copy(card, dst, writes=True)
    if storage.known:
        dst.detach().copy_(host_view(src))
        guesses.use(card, [storage])
    elif src.numel():
        card.assume(guesses.ZEROS)
        if not is_zero:
            dst.detach().zero_()
    if made_up := storage.guesses if storage.known else frozenset({guesses.ZEROS}):
        vars(dst.untyped_storage())["guesses"] = made_up
        card.has_given_zeros = True


def _transfer(
    card: Card,
    tensor: Tensor,
    direction: Any,
    is_pinned: bool,
    blocking: bool,
    name: str,
    writes: bool = True,
) -> None:
    """Check and record the card's end of a copy. `name` is what a wait for it is blamed on.

    An upload of memory that was never written `writes` nothing, as far as the checks go.
    """
    if not tensor.numel():
        return
    is_upload = direction == "to_device"
    is_staged = card.thread.is_staging and (is_upload or blocking)
    phase: Phase = "compute" if not is_staged else "upload" if is_upload else "download"
    slot, task = _planned(Geometry.of(tensor), direction, is_pinned, blocking, phase)
    operand = dispatch.operand(tensor, storage_of(tensor), slot)
    assert operand is not None
    operand = operand if writes else operand._replace(touched=[None])
    card.memory.check_reuse()
    request = card.checks.before(task.name, [operand])
    stream = card.queues.thread.stream
    if is_staged and not is_upload:
        card.queues.wait(stream)
    on = card.queues.host if is_staged else stream
    launch.record(card.ctx.device, on, task, [operand.region.buffer], GIVEN_ORIGIN.get())
    card.checks.after(request, [operand], queued=not is_staged)
    if blocking and not is_staged:
        card.queues.wait(stream, hidden_in=name)


@lru_cache(maxsize=1024)
def _planned(
    geometry: Geometry, direction: Any, is_pinned: bool, blocking: bool, phase: Phase
) -> tuple[Slot, Task]:
    is_upload = direction == "to_device"
    name, mode = ("destination", WRITE) if is_upload else ("source", READ)
    slot = Slot.of(name, mode, geometry.on(META))
    work = Transfer(geometry.size * geometry.dtype.itemsize, direction, is_pinned, blocking)
    views = (slot.view(name, mode.reads, mode.writes),)
    return slot, Task(f"copy_{direction}", "copy", True, phase, work, views)


def upload_indices(indices: list[Tensor | None]) -> list[Tensor | None]:
    return [each if each is None or is_on_card(each) else each.to(CARD) for each in indices]
