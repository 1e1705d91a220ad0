"""Single layers, run as the benchmarks of Liger Kernel run PyTorch's own."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from xpusim.studies.measurements import Row
from xpusim.studies.pytorch.loops import autocast, mark
from xpusim.studies.pytorch.runs import has_backward, precision_of


class Layer(NamedTuple):
    """`gradient` gives the one from above for a result, and `idle` is held but never used."""

    forward: Callable[[], Tensor]
    gradient: Callable[[Tensor], Tensor | None] = lambda _: None
    retains_graph: bool = True
    idle: Tensor | None = None


def run(row: Row) -> int:
    """A call after an earlier one, whose gradients remain. Gives the bytes allocated after it."""
    precision = precision_of(row)
    goes_back = has_backward(row)
    tokens = row.integer("batch") * row.integer("seq")
    layer = LAYERS[row.text("model")](row, tokens, getattr(torch, precision.weights))

    def call(marks: int) -> None:
        with autocast(precision):
            result = layer.forward()
        for _ in range(marks):
            mark()
        if goes_back:
            torch.autograd.backward(result, layer.gradient(result), layer.retains_graph)

    call(marks=0)
    torch.cuda.reset_peak_memory_stats()
    mark(after_waiting=True)
    call(marks=2)
    mark(after_waiting=True)
    return torch.cuda.memory_allocated()


def _leaf(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cuda", requires_grad=True)


def _labels(tokens: int) -> Tensor:
    return torch.zeros(tokens, dtype=torch.int64, device="cuda")


def _gated_mlp(
    activation: Callable[[Tensor], Tensor], row: Row, tokens: int, dtype: torch.dtype
) -> Layer:
    hidden, ffn, linear = row.integer("hidden"), row.integer("ffn"), functional.linear
    x, down = _leaf(dtype, tokens, hidden), _leaf(dtype, hidden, ffn)
    gate, up = _leaf(dtype, ffn, hidden), _leaf(dtype, ffn, hidden)
    return Layer(
        lambda: linear(activation(linear(x, gate)) * linear(x, up), down), torch.randn_like
    )


def _rms_norm(row: Row, tokens: int, dtype: torch.dtype) -> Layer:
    x = _leaf(dtype, tokens, row.integer("hidden"))
    weight, above = _leaf(torch.float32, x.shape[1]), torch.empty_like(x)

    def forward() -> Tensor:
        wide = x.float()
        scale = (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
        return weight * (wide * scale).to(dtype)

    return Layer(forward, lambda _: above)


def _layer_norm(row: Row, tokens: int, dtype: torch.dtype) -> Layer:
    hidden = row.integer("hidden")
    x, weight, bias = _leaf(dtype, tokens, hidden), _leaf(dtype, hidden), _leaf(dtype, hidden)
    above = torch.empty_like(x)
    return Layer(lambda: functional.layer_norm(x, [hidden], weight, bias), lambda _: above)


def _cross_entropy(row: Row, tokens: int, dtype: torch.dtype) -> Layer:
    logits, labels = _leaf(dtype, tokens, row.integer("vocab")), _labels(tokens)
    return Layer(lambda: functional.cross_entropy(logits, labels), retains_graph=False)


def _linear_cross_entropy(row: Row, tokens: int, dtype: torch.dtype) -> Layer:
    """The benchmark also holds the weight of the fused layer that it compares this with."""
    x, labels = _leaf(dtype, tokens, row.integer("hidden")), _labels(tokens)
    weight = _leaf(dtype, row.integer("vocab"), x.shape[1])
    return Layer(
        lambda: functional.cross_entropy(functional.linear(x, weight), labels),
        retains_graph=False,
        idle=torch.empty_like(weight),
    )


def _kl_div(row: Row, tokens: int, dtype: torch.dtype) -> Layer:
    logs = _leaf(dtype, tokens, row.integer("vocab")).log_softmax(-1)
    target = torch.empty_like(logs)
    return Layer(lambda: functional.kl_div(logs, target, reduction="batchmean"))


LAYERS: dict[str, Callable[[Row, int, torch.dtype], Layer]] = {
    "swiglu_mlp": partial(_gated_mlp, functional.silu),
    "geglu_mlp": partial(_gated_mlp, partial(functional.gelu, approximate="tanh")),
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
    "cross_entropy": _cross_entropy,
    "linear_cross_entropy": _linear_cross_entropy,
    "kl_div": _kl_div,
}
