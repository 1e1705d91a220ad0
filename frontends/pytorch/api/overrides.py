"""Kernels that a script registers for ATen's operators on CUDA, as FlagGems does."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import Card

_CARD_KEYS = {"CUDA": "PrivateUse1", "AutogradCUDA": "AutogradPrivateUse1"}


def install(patches: Patches, card: Card) -> None:
    patches.wrap(torch.library.Library, "impl", _also_for_the_card)


def _also_for_the_card(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """Both belong to the script's library, and go when that does."""
    original(*args, **kwargs)
    call = inspect.signature(original).bind(*args, **kwargs)
    library = call.arguments["self"]
    key = _CARD_KEYS.get(call.arguments.get("dispatch_key") or library.dispatch_key)
    if key and library.ns == "aten":
        call.arguments.update(dispatch_key=key, allow_override=True)
        original(*call.args, **call.kwargs)
