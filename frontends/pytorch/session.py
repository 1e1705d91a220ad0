"""Plugging a virtual card into PyTorch, and taking it out again."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from xpusim.frontends.pytorch import backend
from xpusim.frontends.pytorch.api import (
    clocks,
    cuda,
    generators,
    interrupts,
    limits,
    memory,
    overrides,
    saving,
    streams,
    tensors,
)
from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.api.training import Training
from xpusim.frontends.pytorch.card import SLOT, Card
from xpusim.frontends.pytorch.distributed import startup
from xpusim.frontends.pytorch.support import require_release
from xpusim.memory.errors import PreconditionNotMet

_PARTS = (limits, cuda, generators, streams, memory, tensors, saving, clocks, interrupts, overrides)


@contextmanager
def plugged_in(card: Card) -> Iterator[Training]:
    """Inside, "cuda" is this card, in every thread."""
    require_release(torch.__version__)
    if SLOT.is_active:
        raise PreconditionNotMet("A virtual card is in use already; leave its block first.")
    backend.install()
    training = Training(card)
    with Patches() as patches:
        SLOT.card = card
        patches.set(SLOT, is_active=True, cuda=torch.device("cuda", card.ordinal))
        patches.callback(backend.claim_cuda(estimates=not card.values)._destroy)
        for part in (*_PARTS, startup):
            part.install(patches, card)
        training.install(patches)
        for extension in card.extensions:
            extension(patches, card)
        try:
            yield training
        except Exception as error:
            card.explain(error)
            raise
