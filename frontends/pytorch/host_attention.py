"""The values of the fused attention operators, which torch has only for a card."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def forward(
    query: Tensor, key: Tensor, value: Tensor, attn_bias: Tensor | None = None, **options: Any
) -> tuple[Tensor, int]:
    """The result, and the seed of its dropout."""
    seed = int(torch.randint(2**31, (), device="cpu")) if options.get("dropout_p") else 0
    weights = _weights(query, key, attn_bias, seed, options)
    pairs = zip(weights, value, strict=True)
    return torch.stack([(p * kept) @ _shared(v, query) for (p, kept), v in pairs]), seed


def backward(
    above: Tensor, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, **options: Any
) -> list[Tensor]:
    """The gradients of the queries, the keys, the values and the scores."""
    scale, gradients = _scale(query, options), []
    weights = _weights(query, key, bias, int(options["philox_seed"].flatten()[0]), options)
    for (p, kept), grad, q, k, v in zip(weights, above, query, key, value, strict=True):
        p_grad = (grad @ _shared(v, query).mT) * kept
        s_grad = p * (p_grad - (p_grad * p).sum(-1, keepdim=True))
        k_grad, v_grad = (
            each.unflatten(0, (len(k), -1)).sum(1)
            for each in (s_grad.mT @ q * scale, (p * kept).mT @ grad)
        )
        of_bias = [s_grad] if bias is not None and options["grad_input_mask"][3] else []
        gradients.append([s_grad @ _shared(k, query) * scale, k_grad, v_grad, *of_bias])
    return [torch.stack(each) for each in zip(*gradients, strict=True)]


def _weights(
    query: Tensor, key: Tensor, bias: Tensor | None, seed: int, options: dict[str, Any]
) -> Iterator[tuple[Tensor, Tensor | float]]:
    """For one item of the batch at a time, the softmax and the factors of its dropout."""
    generator, drop = torch.default_generator.clone_state(), options.get("dropout_p", 0.0)
    generator.manual_seed(seed)
    for item, (q, k) in enumerate(zip(query, key, strict=True)):
        scores = q @ _shared(k, query).mT * _scale(query, options)
        if bias is not None:
            scores += bias[item]
        if options.get("is_causal"):
            scores.masked_fill_(torch.ones_like(scores[0], dtype=torch.bool).triu_(1), -torch.inf)
        kept: Tensor | float = 1.0
        if drop:
            kept = torch.empty_like(scores).bernoulli_(1 - drop, generator=generator)
            kept /= (1 - drop) or 1
        yield torch.ops.aten._safe_softmax(scores, -1), kept


def _shared(heads: Tensor, query: Tensor) -> Tensor:
    sharing = query.shape[1] // len(heads)
    return heads.repeat_interleave(sharing, 0) if sharing > 1 else heads


def _scale(query: Tensor, options: dict[str, Any]) -> float:
    return float(query.shape[-1] ** -0.5 if options.get("scale") is None else options["scale"])
