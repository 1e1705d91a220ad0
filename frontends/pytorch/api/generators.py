"""The card's default generator. Operators draw from the CPU's, which it seeds."""

import sys
from typing import Any, Self

import torch
from torch import Tensor

from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.tensors import CPU

# DTensor reads the seed and the offset out of a state, which must then hold nothing else.
_READING_PHILOX = ("torch.distributed.tensor", "torch._prims.rng_prims")


class PhiloxGenerator(torch.Generator):
    """Its state is a seed and an offset, as on a card. Kernels of a script's own draw by those."""

    _offset = 0

    def manual_seed(self, seed: int) -> Self:
        torch.default_generator.manual_seed(seed)
        super().manual_seed(seed)
        self._offset = 0
        return self

    def seed(self) -> int:
        return self.manual_seed(super().seed()).initial_seed()

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Self:
        self._offset = offset
        return self

    def get_state(self) -> Tensor:
        state = [self.initial_seed(), self._offset]
        return torch.tensor(state, dtype=torch.uint64, device=CPU).view(torch.uint8)

    def set_state(self, new_state: Tensor) -> Self:
        seed, self._offset = new_state.view(torch.uint64).tolist()
        if seed != self.initial_seed():
            super().manual_seed(seed)
        return self


def install(patches: Patches, card: Card) -> None:
    generator, host = PhiloxGenerator(), torch.default_generator
    torch.Generator.manual_seed(generator, host.initial_seed())

    def get_rng_state(device: Any = None) -> Tensor:
        if sys._getframe(1).f_globals["__name__"].startswith(_READING_PHILOX):
            return generator.get_state()
        return torch.cat([host.get_state(), generator.get_state()])

    def set_rng_state(new_state: Tensor, device: Any = None) -> None:
        """One saved on a real card has only the seed and the offset."""
        state, size = new_state.to(CPU), host.get_state().numel()
        if len(state) >= size:
            host.set_state(state[:size].clone())
        if len(state) != size:
            generator.set_state(state[-len(generator.get_state()) :].clone())

    patches.set(torch.cuda, default_generators=(generator,) * torch.cuda.device_count())
    for module in (torch.cuda, torch.cuda.random):
        patches.set(module, get_rng_state=get_rng_state, set_rng_state=set_rng_state)
