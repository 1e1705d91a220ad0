"""Low-rank adapters on a model's attention projections (Hu et al., 2021)."""

import re

import torch
from torch import Tensor, nn

from xpusim.memory.errors import InvalidArgument

_ATTENTION = re.compile(r"(attn|attention)\.", re.IGNORECASE)
_DROPOUT = 0.1


class Adapted(nn.Module):
    """A frozen projection with two thin ones beside it, which stay in float32."""

    def __init__(self, base: nn.Module, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.base, self.dropout = base, nn.Dropout(_DROPOUT)
        self.down = nn.Linear(inputs, rank, bias=False, device="meta")
        self.up = nn.Linear(rank, outputs, bias=False, device="meta")

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.base(x)
        # The scale is 1 where alpha is the rank, and still takes a pass.
        change: Tensor = self.up(self.down(self.dropout(x.to(torch.float32)))) * 1.0
        return (result + change).to(result.dtype)


def adapt(model: nn.Module, rank: int) -> None:
    """Freeze the model, and adapt every projection of its attention layers."""
    model.requires_grad_(False)
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if _ATTENTION.search(name) and (isinstance(layer, nn.Linear) or hasattr(layer, "nf"))
    }
    if not layers:
        raise InvalidArgument(
            "The model has no attention projections to adapt; set lora_rank to 0."
        )
    for name, layer in layers.items():
        # GPT-2's projections store their weights the other way round.
        rows, columns = layer.get_parameter("weight").shape
        sizes = (columns, rows) if isinstance(layer, nn.Linear) else (rows, columns)
        model.set_submodule(name, Adapted(layer, *sizes, rank))
    # Without this, Hugging Face's checkpointed layers get no gradient.
    getattr(model, "enable_input_require_grads", lambda: None)()
