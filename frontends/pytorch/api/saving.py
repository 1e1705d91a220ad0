"""Saving and loading, in the files that a card would write."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.api.tensors import as_true_device
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.tensors import CARD, CPU, CUDA, C, Geometry, set_storage
from xpusim.memory.origins import user_site

_true_device = C.StorageBase.device.__get__


def install(patches: Patches, card: Card) -> None:
    patches.set(UntypedStorage, device=property(_apparent_device))
    patches.wrap(UntypedStorage, "to", partial(_to, card))
    patches.wrap(UntypedStorage, "cuda", lambda _, self, *a, **k: self.to(device=CUDA))
    patches.wrap(UntypedStorage, "clone", _clone)
    patches.wrap(UntypedStorage, "cpu", lambda _, self: self.to(device=CPU))
    patches.wrap(torch.serialization, "_legacy_load", _through_host)
    patches.wrap(torch.serialization, "_legacy_save", _from_host)
    patches.wrap(torch.jit, "load", _load_script)
    if not card.values:
        _warn_of_unknown_values(patches, card)


def _apparent_device(storage: UntypedStorage) -> torch.device:
    if (device := _true_device(storage)) != CARD:
        return device  # type: ignore[no-any-return]
    behind = vars(storage).get("behind")
    return CPU if behind and not behind.ref else CUDA


def _as_bytes(storage: UntypedStorage) -> Tensor:
    empty = torch.empty(0, dtype=torch.uint8, device=_true_device(storage))
    return set_storage(empty, storage, Geometry((storage.nbytes(),), (1,), torch.uint8), 0)


def _to(
    card: Card, original: Any, self: UntypedStorage, *, device: Any, non_blocking: bool = False
) -> Any:
    target = as_true_device(device)
    if CARD not in (target, _true_device(self)):
        return original(self, device=device, non_blocking=non_blocking)
    with card.setting_up():
        return _as_bytes(self).to(target).untyped_storage()


def _clone(original: Any, self: UntypedStorage) -> Any:
    if _true_device(self) != CARD:
        return original(self)
    return _as_bytes(self).clone().untyped_storage()


def _load_script(original: Any, f: Any, map_location: Any = None, *a: Any, **k: Any) -> Any:
    """C++ would look for a real card."""
    if as_true_device(map_location) != CARD:
        return original(f, map_location, *a, **k)
    return original(f, CPU, *a, **k).to(CUDA)


def _from_host(original: Callable[..., None], *args: Any) -> None:
    """The old format, which `pickle` uses too, is written by C++ from a storage's address."""

    def write(original: Any, self: UntypedStorage, *args: Any) -> None:
        original(self.to(device=CPU), *args)

    with Patches() as inner:
        inner.wrap(UntypedStorage, "_write_file", write)
        original(*args)


def _through_host(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def read(original: Any, self: UntypedStorage, *args: Any) -> Any:
        if _true_device(self) != CARD:
            return original(self, *args)
        on_host = torch.empty(self.nbytes(), dtype=torch.uint8, device=CPU)
        original(on_host.untyped_storage(), *args)
        _as_bytes(self).copy_(on_host)
        return self

    with Patches() as inner:
        inner.wrap(UntypedStorage, "_set_from_file", read)
        return original(*args, **kwargs)


def _warn_of_unknown_values(patches: Patches, card: Card) -> None:
    """What the host has done with its zeros is not followed, so then all its files are in doubt."""
    doubts: set[str] = set()

    def warn(file: Any, verb: str) -> None:
        name = getattr(file, "name", "A buffer") if hasattr(file, "write") else file
        text = f"{name} was saved by an estimate, and {verb} zeros in place of unknown values"
        card.assume(text)
        site = card.origins.site() or user_site() or ("xpusim", 0)
        warnings.warn_explicit(f"xpusim: {text}.", UserWarning, site[0], site[1])

    def tag(original: Callable[..., str], storage: UntypedStorage) -> str:
        if behind := vars(storage).get("behind"):
            if behind.nbytes and (behind.guesses or not behind.known):
                doubts.add("holds")
        elif card.has_given_zeros:
            doubts.add("holds" if vars(storage).get("guesses") else "may hold")
        return original(storage)

    def save(original: Callable[..., None], obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        doubts.clear()
        original(obj, f, *args, **kwargs)
        if doubts:
            warn(f, min(doubts))

    def save_bytes(position: int, name: str, original: Any, *args: Any, **kwargs: Any) -> Any:
        saved = original(*args, **kwargs)
        if card.has_given_zeros or (position and card.has_absent_weights):
            warn(args[position] if len(args) > position else kwargs[name], "may hold")
        return saved

    patches.wrap(torch.serialization, "location_tag", tag)
    patches.wrap(torch, "save", save)
    for name in ("save", "savez", "savez_compressed"):
        patches.wrap(np, name, partial(save_bytes, 0, "file"))
    if find_spec("safetensors"):
        module = import_module("safetensors.torch")
        patches.wrap(module, "serialize_file", partial(save_bytes, 1, "filename"))
