"""An operator's values and shapes, from torch's CPU and meta kernels or a stand-in for them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from xpusim.frontends.pytorch import host_attention, host_cells
from xpusim.frontends.pytorch.operators import Operator
from xpusim.frontends.pytorch.tensors import (
    CPU,
    HALVES,
    META,
    Geometry,
    aten,
    is_on_card,
    map_tensors,
    tensors_in,
)
from xpusim.frontends.pytorch.work.convolutions import memory_format
from xpusim.frontends.pytorch.work.products import FACTORS

_FLASH, _EFFICIENT = (f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient"))
_NORMS = ("native_layer_norm", "native_batch_norm", "native_group_norm", "_fused_rms_norm")
# A card sums these in float32, and most CPUs are very slow at them in 16 bits.
_WIDENED = {*FACTORS, "dot", "_native_batch_norm_legit", "_batch_norm_with_update"} | {
    name + ending
    for name in ("convolution", _FLASH, _EFFICIENT, *_NORMS)
    for ending in ("", "_backward")
}
_WIDENED |= {"_log_softmax", "nll_loss_forward"}  # their CPU kernels round sums to 16 bits
_WIDENED -= {"_grouped_mm", "_scaled_mm"}
_META_OPTIONS = {"device": META, "generator": None}


class Refused(RuntimeError):
    """A mistake that a card's kernel rejects, and that widening its types here would hide."""


def on_meta(arguments: dict[str, Any]) -> dict[str, Any]:
    """A single number on the host stays there, and so keeps its part in type promotion."""

    def stand_in(tensor: Tensor) -> Tensor:
        is_number = not (is_on_card(tensor) or tensor.ndim)
        return tensor.detach() if is_number else Geometry.of(tensor).on(META)

    found = {name: map_tensors(stand_in, value) for name, value in arguments.items()}
    return found | {name: _META_OPTIONS[name] for name in found.keys() & _META_OPTIONS}


def on_host(arguments: dict[str, Any], view: Callable[[Tensor], Tensor]) -> dict[str, Any]:
    found = {name: map_tensors(view, value) for name, value in arguments.items()}
    return found | ({"device": CPU} if "device" in found else {})


def compute(operator: Operator, arguments: dict[str, Any]) -> Any:
    """On CPU tensors. The results may be wider than a card's, or lie otherwise."""
    if operator.base in _WIDENED:
        return _widened(operator, arguments)
    try:
        return _call(operator, arguments, _STAND_INS)
    except NotImplementedError:
        if not any(each.dtype in HALVES for each in tensors_in(list(arguments.values()))):
            raise
    return _widened(operator, arguments)


def infer(operator: Operator, arguments: dict[str, Any]) -> Any:
    """On meta tensors, with the types and the layouts that a card gives."""
    if (factors := FACTORS.get(operator.base)) and operator.base != "_scaled_mm":
        a, b = (arguments[name].dtype for name in factors)
        if a != b:
            raise Refused(f"mat1 and mat2 must have the same dtype, but got {a} and {b}")
    return _call(operator, arguments, _SHAPES)


def _call(operator: Operator, arguments: dict[str, Any], own: dict[str, Callable[..., Any]]) -> Any:
    if not operator.outs and (function := own.get(operator.name)):
        return function(**arguments)
    return operator.overload(**arguments)


def _widened(operator: Operator, arguments: dict[str, Any]) -> Any:
    wide = {
        name: map_tensors(lambda each: each.float() if each.dtype in HALVES else each, value)
        for name, value in arguments.items()
    }
    if "out_dtype" in wide:
        del wide["out_dtype"]
        return getattr(aten, operator.name)(**wide)
    returned = _call(operator, wide, _STAND_INS)
    for name, value in arguments.items():
        if operator.mode(name, operator.defaults | arguments).writes:
            for own, widened in zip(tensors_in(value), tensors_in(wide[name]), strict=True):
                if own is not widened:
                    own.copy_(widened)
    return returned


def _softmax(name: str) -> Callable[..., Any]:
    def forward(self: Tensor, dim: int, half_to_float: bool) -> Any:
        return getattr(aten, name)(self.float() if half_to_float else self, dim, False)

    return forward


def _softmax_backward(name: str) -> Callable[..., Any]:
    def backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Any:
        return getattr(aten, name)(grad_output, output, dim, grad_output.dtype)

    return backward


def _histogram(self: Tensor, **options: Any) -> Any:
    return aten.histc(self if self.is_floating_point() else self.double(), **options)


def _flash(**arguments: Any) -> tuple[Any, ...]:
    out, seed = host_attention.forward(**arguments)
    return out, *[None] * 5, torch.full((2,), seed, device="cpu"), None, None


def _flash_backward(grad_out: Tensor, **arguments: Any) -> tuple[Tensor, ...]:
    return tuple(host_attention.backward(grad_out, bias=None, **arguments))


def _efficient(**arguments: Any) -> tuple[Any, ...]:
    out, seed = host_attention.forward(**arguments)
    return out, None, torch.full((), seed, device="cpu"), None


def _efficient_backward(grad_out_: Tensor, attn_bias: Tensor | None, **arguments: Any) -> Any:
    return (*host_attention.backward(grad_out_, bias=attn_bias, **arguments), None)[:4]


def _rms_norm(
    input: Tensor, normalized_shape: list[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    wide = input.float() if input.dtype in HALVES else input
    mean_square = wide.square().mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    rstd = (mean_square + (torch.finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    out = wide * rstd if weight is None else wide * rstd * weight
    return out.to(input.dtype), rstd


def _rms_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: list[int],
    rstd: Tensor,
    weight: Tensor | None,
    output_mask: list[bool],
) -> tuple[Tensor | None, Tensor | None]:
    normal, above = input * rstd, grad_out if weight is None else grad_out * weight
    along = (above * normal).mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    x_grad = ((above - normal * along) * rstd).to(input.dtype) if output_mask[0] else None
    if weight is None or not output_mask[1]:
        return x_grad, None
    return x_grad, (grad_out * normal).reshape(-1, *normalized_shape).sum(0).to(weight.dtype)


def _convolution_shape(input: Tensor, weight: Tensor, **arguments: Any) -> Tensor:
    if input.dtype != weight.dtype:
        raise Refused(
            f"Input type ({input.dtype}) and weight type ({weight.dtype}) should be the same"
        )
    out = aten.convolution.default(input, weight, **arguments)
    return torch.empty_like(out, memory_format=memory_format(input, weight))


def _convolution_backward_shapes(
    input: Tensor, weight: Tensor, grad_output: Tensor, output_mask: list[bool], **_: Any
) -> tuple[Tensor | None, ...]:
    form = memory_format(input, weight)
    gradients = [torch.empty_like(each, memory_format=form) for each in (input, weight)]
    gradients.append(grad_output.new_empty(grad_output.shape[1]))
    return tuple(g if wanted else None for g, wanted in zip(gradients, output_mask, strict=True))


def _ctc_shapes(log_probs: Tensor, target_lengths: Any, **_: Any) -> tuple[Tensor, Tensor]:
    steps, batch = log_probs.shape[:2]
    states = 2 * max(target_lengths, default=0) + 1
    return log_probs.new_empty(batch), log_probs.new_empty(batch, steps, states)


_FOR_CARDS_ONLY: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": host_cells.lstm,
    "_thnn_fused_lstm_cell_backward_impl": host_cells.lstm_backward,
    "_thnn_fused_gru_cell": host_cells.gru,
    "_thnn_fused_gru_cell_backward": host_cells.gru_backward,
    "_fused_rms_norm": _rms_norm,
    "_fused_rms_norm_backward": _rms_norm_backward,
}
_STAND_INS: dict[str, Callable[..., Any]] = _FOR_CARDS_ONLY | {
    **{name: _softmax(name) for name in ("_softmax", "_log_softmax")},
    **{n: _softmax_backward(n) for n in ("_softmax_backward_data", "_log_softmax_backward_data")},
    "histc": _histogram,
    _FLASH: _flash,
    f"{_FLASH}_backward": _flash_backward,
    _EFFICIENT: _efficient,
    f"{_EFFICIENT}_backward": _efficient_backward,
}
_SHAPES: dict[str, Callable[..., Any]] = _FOR_CARDS_ONLY | {
    "_ctc_loss": _ctc_shapes,
    "_ctc_loss_backward": lambda log_probs, **_: log_probs.new_empty(log_probs.shape),
    "convolution": _convolution_shape,
    "convolution_backward": _convolution_backward_shapes,
}
