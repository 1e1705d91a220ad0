"""Copies on the card of a user's module and of its inputs, which leave the originals alone."""

import copy
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.parameter import is_lazy

from xpusim.frontends.pytorch import copies
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.tensors import CARD, CUDA, host_view
from xpusim.memory.dtypes import bfloat16
from xpusim.memory.errors import InvalidArgument
from xpusim.numerics.arrays import Array


def as_array(tensor: Tensor) -> Array:
    """Its values, at no cost to the card."""
    tensor = host_view(tensor.detach())
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy(force=True).view(bfloat16.numpy)
    return tensor.numpy(force=True)


def as_tensor(array: Array) -> Tensor:
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()
    if array.dtype == bfloat16.numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def float_type(module: Module) -> torch.dtype:
    floats = (each for each in _state(module) if each.is_floating_point())
    return next((each.dtype for each in floats), torch.float32)


def upload(
    card: Card, tensor: Tensor, dtype: torch.dtype | None, channels_last: bool = False
) -> Tensor:
    """As in `Module.to`, only floats change their type, and only images their layout."""
    dtype = dtype if tensor.is_floating_point() else None
    form = torch.channels_last if channels_last and tensor.ndim == 4 else torch.preserve_format
    if not tensor.is_meta:
        return tensor.detach().to(CUDA, dtype, memory_format=form)
    # `to` would first ask the host for addresses, which it refuses for a huge tensor.
    with card.calling(None):
        return copies.to_copy(card, tensor.detach(), device=CARD, dtype=dtype, memory_format=form)


def copy_to_card(
    card: Card, module: Module, dtype: torch.dtype | None, channels_last: bool
) -> Module:
    """Each tensor goes straight to the card, once however many modules share it."""
    name = type(module).__name__
    if isinstance(module, torch.jit.ScriptModule):
        raise InvalidArgument(
            f"{module.original_name} is a TorchScript module; give the one that it was made from."
        )
    if any(map(is_lazy, _state(module))):
        raise InvalidArgument(f"{name} has lazy layers with no sizes yet; call it once first.")
    if card.values and any(each.is_meta for each in _state(module)):
        raise InvalidArgument(
            f"{name} has weights on the meta device, which hold no values. Load them, or estimate "
            "it instead."
        )
    # Such as the weight that `weight_norm` derives, which `deepcopy` refuses.
    attributes = (value for part in module.modules() for value in vars(part).values())
    derived = (each for each in attributes if isinstance(each, Tensor) and not each.is_leaf)
    twins: dict[int, Any] = {id(each): each.detach() for each in derived}
    for tensor in _state(module):
        twin = upload(card, tensor, dtype, channels_last)
        if isinstance(tensor, Parameter):
            twin = Parameter(twin, tensor.requires_grad)
        vars(twin).update(vars(tensor))
        twins[id(tensor)] = twin
    try:
        return copy.deepcopy(module, twins)
    except (TypeError, RuntimeError) as error:
        raise InvalidArgument(
            f"{name} cannot be copied to the card ({error}). Remove what `copy.deepcopy` refuses, "
            "or move it yourself inside `with runner.VirtualCard(...)`."
        ) from None


def _state(module: Module) -> "chain[Tensor]":
    return chain(module.parameters(), module.buffers())
