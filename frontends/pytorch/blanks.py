"""Host memory from the script's own `torch.empty`, which stays unwritten when it is uploaded."""

import torch
from torch import Tensor

from xpusim.frontends.pytorch.tensors import (
    CPU,
    C,
    Geometry,
    find_storage,
    host_tensor,
    true_device,
)

# All ones are a NaN that no arithmetic makes. Only this many bytes at each end are given them.
_ENDS, _POISON = 2**19, 0xFF


def poison(tensor: Tensor) -> None:
    if type(tensor) is Tensor and true_device(tensor) == CPU and tensor.is_floating_point():
        for end in _ends(tensor):
            end.fill_(_POISON)
        vars(tensor.untyped_storage())["is_poisoned"] = True


def is_blank(tensor: Tensor) -> bool:
    """Whether it is the whole of such memory, with neither of its ends written."""
    if storage := find_storage(tensor):
        return not storage.is_written
    if true_device(tensor) != CPU or not vars(tensor.untyped_storage()).get("is_poisoned"):
        return False
    if not all(bool((end == _POISON).all()) for end in _ends(tensor)):
        vars(tensor.untyped_storage())["is_poisoned"] = False
        return False
    return tensor.nbytes == tensor.untyped_storage().nbytes()


def _ends(tensor: Tensor) -> list[Tensor]:
    storage = tensor.untyped_storage()
    with C.DisableTorchFunction():
        every = host_tensor(storage, Geometry((storage.nbytes(),), (1,), torch.uint8))
        return [every[:_ENDS], every[-_ENDS:]]
