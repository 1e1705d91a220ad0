"""Absent tensors: an estimate's large weights while they are on the host, which have only shapes.

To C++ they are on the card, but they take none of its memory and launch nothing.
"""

from typing import Any

from torch import Tensor

from xpusim.frontends.pytorch import host_kernels
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.operators import Operator
from xpusim.frontends.pytorch.tensors import (
    Geometry,
    Storage,
    bind,
    find_storage,
    host_tensor,
    is_on_card,
    map_tensors,
    storage_of,
    tensors_in,
    zeroed_storage,
)

_USED = "Weights of over 1 MiB have no values on the host either, and nor do results from them"
_ZEROED = "Weights of over 1 MiB that are used on the host are zeros"
# What a module does to its weights before it is moved to the card.
_INITIALISING = {"uniform", "normal", "fill", "zero", "erfinv", "mul", "add", "clamp", "div"}


def is_absent(tensor: Tensor) -> bool:
    storage = find_storage(tensor)
    return storage is not None and not storage.ref


def materialise(card: Card, weight: Tensor) -> None:
    """Make it an ordinary tensor of zeros on the host, as the script is about to use it there."""
    geometry = Geometry.of(weight)
    zeros = zeroed_storage(geometry.nbytes)
    vars(zeros)["guesses"] = frozenset({_ZEROED})
    weight.data, card.has_given_zeros = host_tensor(zeros, geometry), True
    card.assume(_ZEROED)


def run(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    if operator.base not in _INITIALISING:
        card.assume(_USED)
    if operator.name.endswith("_") and not operator.outs and "self" in arguments:
        for each in filter(is_absent, tensors_in(arguments["self"])):
            storage_of(each).is_written = True
        return arguments["self"] if operator.overload._schema.returns else None
    metas = host_kernels.on_meta(arguments)
    given, stand_ins = (tensors_in(list(each.values())) for each in (arguments, metas))
    originals = {id(meta): tensor for meta, tensor in zip(stand_ins, given, strict=True)}

    def result(meta: Tensor) -> Tensor:
        geometry = Geometry.of(meta)
        if (original := originals.get(id(meta))) is None:
            return card.absent(geometry)
        if is_on_card(original) and original.shape != meta.shape:
            bind(original, Storage(card, geometry.nbytes, known=False), geometry)
        return original

    return map_tensors(result, host_kernels.infer(operator, metas))
