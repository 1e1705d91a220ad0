"""Pinned host memory, and the copies that may still be using it when the host touches it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from xpusim.devices.streams import Stream
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.checks import MAX_RUNS, extent_of
from xpusim.frontends.pytorch.tensors import CPU, C, Use, tensors_in, true_device
from xpusim.memory.findings import Kind, Party
from xpusim.memory.origins import user_site
from xpusim.memory.ranges import Extent, RangeMap

# These look at no element.
_DESCRIBING = {
    *("__set__", "__len__", "__hash__", "size", "dim", "numel", "stride", "data_ptr"),
    *("element_size", "storage_offset"),
    *("untyped_storage", "nelement", "ndimension", "requires_grad_", "pin_memory"),
    *("new_empty", "new_zeros", "new_ones", "new_full", "get_device"),
    *(f"{name}_like" for name in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")),
}
_OPERATORS_IN_PLACE = {name for name in dir(Tensor) if name.startswith("__i")}
_OPERATORS_IN_PLACE -= {"__index__", "__int__", "__invert__", "__iter__"}
_COPYING = {"copy_", "to", "cuda", "__setitem__", "type_as"}
# These look only at their first tensor's elements.
_AFTER_A_PATTERN = {"view_as", "reshape_as", "expand_as", "type_as", "to"}


class _Copy(NamedTuple):
    card: Card
    stream: Stream
    use: Use
    extent: Extent
    writes: bool


def pin(tensor: Tensor) -> Tensor:
    vars(tensor.untyped_storage()).setdefault("copies", [])
    return tensor


def is_pinned(tensor: Tensor) -> bool:
    is_dense = true_device(tensor) == CPU and tensor.layout == torch.strided
    return is_dense and "copies" in vars(tensor.untyped_storage())


def note_copy(card: Card, tensor: Tensor, writes: bool) -> None:
    """A queued copy has been launched on it, so watch it and the tensor that it is a view of."""
    if not card.ctx.checks.wants(Kind.MISSING_WAIT):
        return
    stream = card.queues.thread.stream
    use = Use(stream.epoch, "non-blocking copy", user_site())
    copies, extent = _pending(tensor), _extent(tensor)
    copies[:] = [
        c for c in copies if (c.stream, c.writes, c.extent[:2]) != (stream, writes, extent[:2])
    ]
    copies.append(_Copy(card, stream, use, extent, writes))
    for each in (tensor, tensor._base):
        _watch(each)


def watch_if_pending(tensor: Tensor) -> None:
    if type(tensor) in _WATCHING and is_pinned(tensor) and _pending(tensor):
        _watch(tensor)


def assign_data(weight: Parameter, data: Tensor) -> None:
    """Offloading by hand gives a weight the result of a copy, which may not have ended."""
    vars(C.TensorBase)["data"].__set__(weight, data)
    watch_if_pending(weight)


def check_access(tensor: Tensor, writes: bool, by: Stream | None = None) -> None:
    """By the host, or by another copy on a stream."""
    copies, extent = _pending(tensor), _extent(tensor)
    for copy in [each for each in copies if writes or each.writes]:
        card = copy.card
        if card.queues.is_ordered(by or card.queues.host, copy.stream, copy.use.epoch):
            continue
        if not _overlap(extent, copy.extent):
            continue
        copies.remove(copy)
        actor = f"A copy on {by.name}" if by else "The host"
        message = (
            f"{actor} {'writes' if writes else 'reads'} a pinned tensor, {list(tensor.shape)}, "
            f"while the non-blocking copy on {copy.stream.name} ({copy.use.site}) may still be "
            f"{'writing' if copy.writes else 'reading'} it."
        )
        kind = Kind.READ_WRITE_RACE if by else Kind.MISSING_WAIT
        party = Party("races with", f"the copy on {copy.stream.name}", copy.use.site)
        with card.calling(None):
            card.ctx.checks.report(kind, message, others=[party])


class Watched(Tensor):
    """What a pinned tensor's class is while a copy may be using it, so that each use is seen."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        with C.DisableTorchFunctionSubclass():
            tensors = tensors_in([*args, *kwargs.values()])
            watched: list[Tensor] = [each for each in tensors if isinstance(each, Watched)]
            for each in watched:
                each.__class__ = Parameter if isinstance(each, Parameter) else Tensor
            try:
                result = func(*args, **kwargs)
            finally:
                for each in watched:
                    if _pending(each):
                        _watch(each)
            if not (name in _DESCRIBING or (name.startswith("is_") and name != "is_nonzero")):
                _check_call(name, args, kwargs, watched, result)
        return result


class WatchedParameter(Watched, Parameter):
    """The same for a weight that is being moved to the host."""


_WATCHING: dict[type, type[Tensor]] = {Tensor: Watched, Parameter: WatchedParameter}


def _check_call(name: str, args: Any, kwargs: Any, watched: list[Tensor], result: Any) -> None:
    in_place = name in _OPERATORS_IN_PLACE or name == "__setitem__"
    in_place |= name.endswith("_") and not name.endswith("__")
    written = [*args[:in_place], kwargs.get("out")]
    results = [each for each in tensors_in(result) if is_pinned(each)]
    if name == "__get__" or (isinstance(result, str) and name == "type"):
        watched = []
    elif name in _AFTER_A_PATTERN:
        watched = [each for each in watched if each is args[0]]
    # A copy to or from the card has checked for itself, but the host reads a single number.
    if any(true_device(each) != CPU for each in tensors_in([*args, result])):
        watched = [each for each in watched if not (each.ndim or name in _COPYING)]
    for each in watched:
        if any(each is target for target in written):
            check_access(
                each[args[1]] if name == "__setitem__" and _is_view(args[1]) else each, True
            )
        elif not any(view.untyped_storage() is each.untyped_storage() for view in results):
            check_access(each, writes=False)
    for view in filter(_pending, results):
        _watch(view)


def _is_view(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return all(part is None or part is ... or isinstance(part, int | slice) for part in parts)


def _watch(tensor: Tensor | None) -> None:
    if tensor is not None and type(tensor) in _WATCHING:
        tensor.__class__ = _WATCHING[type(tensor)]


def _pending(tensor: Tensor) -> list[_Copy]:
    """The copies that the host has not waited for."""
    copies: list[_Copy] = vars(tensor.untyped_storage()).get("copies", [])
    copies[:] = [
        each
        for each in copies
        if not each.card.queues.is_ordered(each.card.queues.host, each.stream, each.use.epoch)
    ]
    return copies


def _extent(tensor: Tensor) -> Extent:
    start = int(tensor.storage_offset()) * tensor.itemsize
    return extent_of(start, tuple(tensor.shape), tensor.stride(), tensor.itemsize, MAX_RUNS)


def _overlap(a: Extent, b: Extent) -> bool:
    if not (a.exact and b.exact) or min(a.end, b.end) <= max(a.start, b.start):
        return False
    covered = RangeMap[bool]()
    covered.assign(a, True)
    return True in covered.query(b)
