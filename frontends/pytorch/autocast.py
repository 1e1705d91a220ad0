"""CUDA's autocast rules, for the card."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from xpusim.frontends.pytorch.operators import operator_of, overload_named
from xpusim.frontends.pytorch.tensors import BACKEND, C, aten, is_on_card, map_tensors, tensors_in

# Each operator that CUDA's autocast handles runs in float32, unless it is named here.
LOWER_PRECISION = {
    *("_convolution", "convolution", "conv1d", "conv2d", "conv3d", "conv_tbc", "conv_transpose1d"),
    *("conv_transpose2d", "conv_transpose3d", "cudnn_convolution", "cudnn_convolution_transpose"),
    *("mm", "mv", "bmm", "addmm", "addmv", "addr", "addbmm", "baddbmm", "matmul", "linear"),
    *("einsum", "chain_matmul", "linalg_multi_dot", "linalg_vecdot", "prelu"),
    *("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell", "_thnn_fused_lstm_cell"),
    *("_thnn_fused_gru_cell", "scaled_dot_product_attention"),
    "_scaled_dot_product_flash_attention",
}
FLOAT32_RESULT = {"sum", "prod", "cumsum", "cumprod", "softmax", "log_softmax"}
FLOAT32_RESULT |= {"linalg_vector_norm", "linalg_matrix_norm"}
WIDEST = {"addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "grid_sampler"}
WIDEST |= {"index_put", "tensordot", "scatter_add"}
_KEY = "AutocastPrivateUse1"
_OWN_KEYS = C.DispatchKeySet(C.DispatchKey.AutocastPrivateUse1)


class _Casts(threading.local):
    """The low-precision copies of weights, kept until the outermost `autocast` block ends."""

    def __init__(self) -> None:
        self.by_id: dict[int, tuple[Tensor, Tensor]] = {}


CASTS = _Casts()


def register(operators: Any, everything: Any) -> None:
    everything.fallback(torch.library.fallthrough_kernel, _KEY)
    for name in C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
        if name.startswith("aten::"):
            operators.m.impl(name, _KEY, _kernel(name), False)


def _kernel(qualified: str) -> Callable[..., Any]:
    def autocast(*args: Any, **kwargs: Any) -> Any:
        operator = operator_of(overload_named(qualified))
        name, arguments = operator.name, operator.named(args, kwargs)
        with C._ExcludeDispatchKeyGuard(_OWN_KEYS), C.DisableTorchFunction():
            if name == "binary_cross_entropy":
                raise RuntimeError(
                    "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to "
                    "autocast. Use binary_cross_entropy_with_logits or BCEWithLogitsLoss."
                )
            if name in FLOAT32_RESULT:
                return _with_float32_result(name, operator.overload, arguments)
            dtype = torch.float32
            if name in LOWER_PRECISION or (name in WIDEST and not _has_float32(arguments)):
                dtype = C.get_autocast_dtype(BACKEND)
            cast = {k: map_tensors(lambda t: _cast(t, dtype), v) for k, v in arguments.items()}
            return operator.overload(**cast)

    return autocast


def _is_eligible(tensor: Tensor) -> bool:
    return is_on_card(tensor) and tensor.is_floating_point() and tensor.dtype != torch.float64


def _has_float32(arguments: dict[str, Any]) -> bool:
    tensors = tensors_in(list(arguments.values()))
    return any(_is_eligible(each) and each.dtype == torch.float32 for each in tensors)


def _with_float32_result(name: str, overload: Any, arguments: dict[str, Any]) -> Any:
    x = arguments["self"]
    if arguments.get("dtype") is not None or not _is_eligible(x):
        return overload(**arguments)
    if name.endswith("softmax") and x.dtype == torch.float16:  # the kernel widens as it reads
        return getattr(aten, f"_{name}")(x, arguments["dim"], True)
    return overload(**arguments | {"dtype": torch.float32})


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.dtype == dtype or not _is_eligible(tensor):
        return tensor
    is_weight = tensor.dtype == torch.float32 and tensor.requires_grad and tensor.is_leaf
    is_kept = is_weight and not tensor._is_view() and torch.is_autocast_cache_enabled()
    if not is_kept or torch.is_inference_mode_enabled():
        return tensor.to(dtype)
    kept = CASTS.by_id.get(id(tensor))
    if kept is None or kept[1].dtype != dtype or kept[1].requires_grad < torch.is_grad_enabled():
        kept = CASTS.by_id[id(tensor)] = tensor, tensor.to(dtype)
    return kept[1]
