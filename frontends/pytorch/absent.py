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
    is_on_card,
    map_tensors,
    tensors_in,
)

_USED = "Weights of over 1 MiB have no values on the host either, and nor do results from them"
# What a module does to its weights before it is moved to the card.
_INITIALISING = {"uniform", "normal", "fill", "zero", "erfinv", "mul", "add", "clamp", "div"}


def is_absent(tensor: Tensor) -> bool:
    storage = find_storage(tensor)
    return storage is not None and not storage.ref


def run(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    if operator.base not in _INITIALISING:
        card.assume(_USED)
    if operator.name.endswith("_") and not operator.outs and "self" in arguments:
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
