"""Projections whose three products are in fp8, with one scale for each tensor."""

from typing import Any

import torch
from torch import Tensor, nn


class _Product(torch.autograd.Function):
    """Each operand is cast once, and transposed, since the kernel takes only one layout."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        (rows, columns), (weight_rows, weight_columns) = _cast(x), _cast(weight)
        ctx.save_for_backward(columns, weight_rows)
        return _multiply(rows, weight_columns, x.dtype)

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor, Tensor]:
        (x_columns, weight_rows), dtype = ctx.saved_tensors, given[0].dtype
        rows, columns = _cast(given[0])
        return _multiply(rows, weight_rows.t(), dtype), _multiply(x_columns.t(), columns, dtype)


def _cast(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """With its rows contiguous, and with its columns."""
    rows = matrix.to(torch.float8_e4m3fn, memory_format=torch.contiguous_format)
    return rows, rows.t().contiguous().t()


def _multiply(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    scale = a.new_empty((), dtype=torch.float32)
    return torch._scaled_mm(a, b, scale, scale, out_dtype=dtype)


class Projection(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(inputs, outputs, device="meta"))

    def forward(self, x: Tensor) -> Tensor:
        product: Any = _Product
        out: Tensor = product.apply(x.flatten(0, -2), self.weight)
        return out.unflatten(0, x.shape[:-1])  # type: ignore[no-any-return, no-untyped-call]


def narrow(model: nn.Module) -> None:
    """Replace every projection but the head, which stays in 16 bits."""
    head = getattr(model, "get_output_embeddings", lambda: None)()
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear) and layer is not head:
            model.set_submodule(name, Projection(layer.in_features, layer.out_features))
        elif hasattr(layer, "nf"):  # GPT-2's, which store their weights the other way round
            model.set_submodule(name, Projection(*layer.get_parameter("weight").shape))
