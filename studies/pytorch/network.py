"""A model as a benchmark's loop uses it, whichever library built it."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor
from torch.nn import Module, functional


def classification_loss(logits: list[Tensor], labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.pop().flatten(0, -2), labels.flatten())


class Network(NamedTuple):
    """`logits` runs the module on a batch of token ids, or else of images with these `channels`.

    `loss` gets the logits in a list, and takes them out where the real code lets go of them.
    """

    module: Module
    logits: Callable[[Tensor], Tensor]
    channels: int | None = None
    loss: Callable[[list[Tensor], Tensor], Tensor] = classification_loss
