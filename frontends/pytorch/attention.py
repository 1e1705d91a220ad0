"""`scaled_dot_product_attention`, which picks the kernel that a card would."""

from typing import Any

import torch
from torch import Tensor

from xpusim.frontends.pytorch.card import current_card
from xpusim.frontends.pytorch.tensors import HALVES, C, aten

_FLASH_HEAD_SIZE = 256


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError(
            "Expected query, key, and value to have the same dtype, but got "
            f"{query.dtype}, {key.dtype} and {value.dtype} instead."
        )
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        blocked = torch.full((), -torch.inf, dtype=query.dtype, device="cpu")
        attn_mask = torch.where(attn_mask, 0.0, blocked)
    inputs, is_ampere = (query, key, value), current_card().capability >= 8
    if _is_fusable(*inputs, enable_gqa) and (attn_mask is None or not is_causal):
        # cuDNN's kernel is costed as whichever of these would serve.
        flash, efficient = C._get_flash_sdp_enabled(), C._get_mem_efficient_sdp_enabled()
        if C._get_cudnn_sdp_enabled() and not (flash or efficient):
            flash = efficient = True
        if flash and is_ampere and attn_mask is None and _suits_flash(*inputs, is_causal):
            flashing = aten._scaled_dot_product_flash_attention
            return flashing(*inputs, dropout_p, is_causal, scale=scale)[0]
        if efficient and _suits_efficient(*inputs, is_ampere):
            scores = (*query.shape[:3], key.shape[2])
            bias = None if attn_mask is None else attn_mask.expand(scores)
            keeps = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
            fusing = aten._scaled_dot_product_efficient_attention
            return fusing(*inputs, bias, keeps, dropout_p, is_causal, scale=scale)[0]
    if not C._get_math_sdp_enabled():
        raise RuntimeError("No available kernel. Aborting execution.")
    return aten._scaled_dot_product_attention_math(
        *inputs, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )[0]


def _is_fusable(q: Tensor, k: Tensor, v: Tensor, shares_heads: bool) -> bool:
    if not all(each.ndim == 4 and each.numel() and each.stride(-1) == 1 for each in (q, k, v)):
        return False
    heads_agree = q.shape[1] % k.shape[1] == 0 if shares_heads else q.shape[1] == k.shape[1]
    return heads_agree and k.shape[:3] == v.shape[:3] and q.shape[::3] == k.shape[::3]


def _suits_flash(q: Tensor, k: Tensor, v: Tensor, is_causal: bool) -> bool:
    is_square = not is_causal or q.shape[2] == k.shape[2]
    return q.dtype in HALVES and is_square and q.shape[3] == v.shape[3] <= _FLASH_HEAD_SIZE


def _suits_efficient(q: Tensor, k: Tensor, v: Tensor, is_ampere: bool) -> bool:
    types = (torch.float32, *HALVES) if is_ampere else (torch.float32, torch.float16)
    is_aligned = all(each.shape[3] * each.itemsize % 16 == 0 for each in (q, v))
    return q.dtype in types and is_aligned and q.shape[1] == k.shape[1]
