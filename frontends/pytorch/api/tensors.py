"""Tensors on the card say that they are on "cuda", and "cuda" sends them there."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.utils._device import DeviceContext, _device_constructors

from xpusim.frontends.pytorch import blanks, pinned
from xpusim.frontends.pytorch.absent import is_absent, materialise
from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import SLOT, Card
from xpusim.frontends.pytorch.copies import require_ordinal
from xpusim.frontends.pytorch.origins import is_users
from xpusim.frontends.pytorch.tensors import (
    BACKEND,
    CARD,
    CPU,
    CUDA,
    C,
    Geometry,
    find_storage,
    is_on_card,
    require_plain,
    true_device,
)
from xpusim.memory.findings import Kind

_FROM_DATA = ("tensor", "as_tensor", "asarray", "sparse_coo_tensor", "sparse_csr_tensor")
_PINNING = ["empty", "empty_strided", "zeros", "ones", "full", "rand", "randn", "randint", "arange"]
_PINNING += ["empty_like", "zeros_like", "ones_like", "full_like", "randperm"]
_PINNING_METHODS = ("new_empty", "new_zeros", "new_ones", "new_full")
_LEGACY_TYPES = {
    **{"Float": torch.float32, "Double": torch.float64, "Half": torch.float16},
    **{"BFloat16": torch.bfloat16, "Long": torch.int64, "Int": torch.int32, "Short": torch.int16},
    **{"Char": torch.int8, "Byte": torch.uint8, "Bool": torch.bool},
}


def as_true_device(device: Any) -> Any:
    """The card for any spelling of "cuda"; anything else as it is."""
    if isinstance(device, str) or type(device) is int:
        device = torch.device(CUDA.type, device) if type(device) is int else torch.device(device)
    if isinstance(device, torch.device) and device.type == CUDA.type:
        require_ordinal(device)
        return CARD
    return device


def apparent_device(tensor: Tensor) -> torch.device:
    device = true_device(tensor)
    if device != CARD:
        return device
    with C.DisableTorchFunction():
        return CPU if is_absent(tensor) else SLOT.cuda


def install(patches: Patches, card: Card) -> None:
    _device_constructors()  # it must remember the originals
    patches.set(
        Tensor,
        device=property(apparent_device),
        is_cuda=property(lambda self: apparent_device(self) == SLOT.cuda),
        is_cpu=property(lambda self: apparent_device(self) == CPU),
        cuda=_to_cuda,
        is_pinned=lambda self, device=None: pinned.is_pinned(self),
        pin_memory=_pin_memory,
    )
    patches.wrap(Tensor, "to", partial(_to, card))
    patches.wrap(Tensor, "cpu", lambda _, self, **options: self.to(CPU, **options))
    patches.wrap(Tensor, "type", _type)
    patches.wrap(Tensor, "numpy", _numpy)
    patches.wrap(Tensor, "share_memory_", partial(_share, card))
    patches.wrap(torch.UntypedStorage, "resize_", _resize_storage)
    patches.wrap(Tensor, "new_tensor", _from_data)
    patches.wrap(torch._tensor_str, "_tensor_str", _contents)
    for name in (*_FROM_DATA, *_PINNING):
        wrapped = patches.wrap(torch, name, _from_data if name in _FROM_DATA else _pinning)
        torch.jit._builtins._register_builtin(wrapped, f"aten::{name}")
    wrapped = patches.wrap(torch, "empty", partial(_empty, card))
    torch.jit._builtins._register_builtin(wrapped, "aten::empty")
    for name in _PINNING_METHODS:
        patches.wrap(Tensor, name, _pinning)
    make = Tensor._make_wrapper_subclass
    patches.set(Tensor, _make_wrapper_subclass=staticmethod(partial(_on_true_device, make)))
    patches.wrap(FakeTensor, "__new__", _fake)
    # `torch.device(0)` is the true device, whose kind libraries look up in their tables.
    kind = vars(torch.device)["type"].__get__
    patches.force(torch.device, "type", property(lambda self: kind(self).replace(BACKEND, "cuda")))
    patches.set(torch, Generator=Generator)
    patches.set(torch.cuda, **{f"{name}Tensor": _legacy_type(name) for name in _LEGACY_TYPES})
    patches.wrap(torch, "set_default_tensor_type", _set_default_type)


def _to(
    card: Card, original: Callable[..., Tensor], self: Tensor, *args: Any, **kwargs: Any
) -> Any:
    if torch.nn.parameter.is_lazy(self):  # it lets only torch's own methods through
        with C.DisableTorchFunctionSubclass():
            return Tensor._make_subclass(type(self), self.data.to(*args, **kwargs))
    device = kwargs.get("device", args[0] if args else None)
    if isinstance(device, Tensor) and is_on_card(device):
        args = (apparent_device(device), device.dtype, *args[1:])
        device = args[0]
    device = as_true_device(device)
    if not isinstance(device, torch.device):
        return original(self, *args, **kwargs)
    if device == CARD and self.layout != torch.strided:
        require_plain(self, "this copy")
    leaves_host = False
    if not card.values and self.is_meta and device == CARD:
        self = card.absent(Geometry.of(self))
    if not card.values and is_absent(self):
        leaves_host, device = device == CARD, CARD if device == CPU else device
    if "device" in kwargs:
        kwargs["device"] = device
    else:
        args = (device, *args[1:])
    if not leaves_host:
        return original(self, *args, **kwargs)
    card.thread.is_uploading = True
    try:
        return original(self, *args, **kwargs | {"copy": True})
    finally:
        card.thread.is_uploading = False


def _to_cuda(
    self: Tensor, device: Any = None, non_blocking: bool = False, **options: Any
) -> Tensor:
    return self.to(CUDA if device is None else device, non_blocking=non_blocking, **options)


def _pin_memory(self: Tensor, device: Any = None) -> Tensor:
    if self.is_cuda:
        raise RuntimeError(f"cannot pin '{self.type()}' only dense CPU tensors can be pinned")
    return self if pinned.is_pinned(self) or is_on_card(self) else pinned.pin(self.clone())


def _on_true_device(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    if "device" in kwargs:
        kwargs["device"] = as_true_device(kwargs["device"])
    return original(*args, **kwargs)


def _fake(original: Any, cls: type, mode: Any, elem: Tensor, device: Any, *a: Any, **k: Any) -> Any:
    """Autograd aborts on a tensor that C++ takes to be on a real CUDA device."""
    return original(cls, mode, elem, as_true_device(device), *a, **k)


def _from_data(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    if kwargs.get("device") is None and original.__name__ != "new_tensor":
        # Torch's own `with torch.device(...)` would fill it in too late to be rewritten.
        for mode in torch.overrides._get_current_function_mode_stack():  # type: ignore[no-untyped-call]
            if isinstance(mode, DeviceContext):
                kwargs["device"] = mode.device
    return _pinning(partial(_on_true_device, original), *args, **kwargs)


def _pinning(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    if not kwargs.pop("pin_memory", False):
        return original(*args, **kwargs)
    made = original(*args, **kwargs)
    if made.is_cuda:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    return pinned.pin(made)


def _empty(card: Card, original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    try:
        made = original(*args, **kwargs)
    except RuntimeError as error:
        # In an estimate, one layer's weights may be more than the host can even reserve.
        if card.values or "DefaultCPUAllocator" not in str(error):
            raise
        return card.absent(Geometry.of(original(*args, **kwargs | {"device": "meta"})))
    if card.ctx.checks.wants(Kind.UNINITIALIZED_READ) and is_users(sys._getframe(2)):
        blanks.poison(made)
    return made


def _share(card: Card, original: Callable[..., Tensor], self: Tensor) -> Tensor:
    if is_absent(self):
        materialise(card, self)
    return original(self)


def _resize_storage(original: Callable[..., Any], self: torch.UntypedStorage, size: int) -> Any:
    if (storage := vars(self).get("behind")) is None or not storage.ref:
        return original(self, size)
    if size != storage.nbytes:
        storage.owner.resize_storage(self, size)
    return self


def _numpy(original: Callable[..., Any], self: Tensor, *, force: bool = False) -> Any:
    if not force and self.is_cuda:
        raise TypeError(
            "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor "
            "to host memory first."
        )
    return original(self, force=force or (is_on_card(self) and not self.requires_grad))


def _contents(original: Callable[..., str], self: Tensor, indent: int) -> str:
    if (storage := find_storage(self)) is None:
        return original(self, indent)
    if not storage.known:
        return f"..., size={tuple(self.shape)}"
    return original(self.detach().cpu(), indent)


def _type(original: Callable[..., Any], self: Tensor, dtype: Any = None, **options: Any) -> Any:
    if dtype is None:
        return original(self).replace(f".{BACKEND}.", ".cuda." if self.is_cuda else ".")
    if isinstance(dtype, str) and dtype.startswith("torch.cuda."):
        dtype = getattr(torch.cuda, dtype.removeprefix("torch.cuda."))
    if isinstance(dtype, _LegacyType):
        return self.to(CUDA, dtype.dtype, **options)
    return original(self, dtype, **options)


class _LegacyType(type):
    """Such as `torch.cuda.FloatTensor`."""

    dtype: torch.dtype

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        if all(isinstance(each, int) for each in args) or isinstance(args[0], torch.Size):
            return torch.empty(*(args or [0]), dtype=cls.dtype, device=CUDA)
        return torch.as_tensor(args[0], dtype=cls.dtype, device=CUDA)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and value.is_cuda and value.dtype == cls.dtype


def _legacy_type(name: str) -> _LegacyType:
    fields = {"dtype": _LEGACY_TYPES[name], "is_cuda": True, "__module__": "torch.cuda"}
    return _LegacyType(f"{name}Tensor", (), fields)


def _set_default_type(original: Callable[..., None], kind: Any) -> None:
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        kind = getattr(torch.cuda, kind.removeprefix("torch.cuda."))
    torch.set_default_device(CUDA if isinstance(kind, _LegacyType) else None)
    if isinstance(kind, _LegacyType):
        torch.set_default_dtype(kind.dtype)
    else:
        original(kind)


class _AnyGenerator(type(C.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, C.Generator)


class Generator(C.Generator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """One for the card is a CPU generator, so its numbers are not those that a card would draw."""

    def __new__(cls, device: Any = CPU) -> Any:
        if as_true_device(device) != CARD:
            return C.Generator(device)
        return super().__new__(cls)

    @property
    def device(self) -> torch.device:
        return SLOT.cuda
