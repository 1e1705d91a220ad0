"""BERT, GPT-2 and OPT as transformers 4.38 runs them with eager attention and no padding.

Masks and positions, made once a pass by up to twenty small kernels, are made here by fewer.
"""

from math import pi, sqrt

import numpy as np
from onnx import numpy_helper

from xpusim.studies.architectures.graph import OnnxWriter, Symbol
from xpusim.studies.architectures.layers import (
    BRANCH_SCALE,
    attend,
    attention_scores,
    embed,
    gemm,
    layer_norm,
    linear,
)

LOWEST = float(np.finfo(np.float32).min)
BERT_POSITIONS = 512
DECODER_POSITIONS = 2048


def bert(g: OnnxWriter, length: int, layers: int, width: int, heads: int) -> Symbol:
    """With the pooler, and a classifier of two labels."""

    def lookup(kind: str, rows: int, ids: Symbol) -> Symbol:
        name = f"embeddings.{kind}_embeddings"
        return embed(g, name, g.weight(f"{name}.weight", rows, width, std=1), ids)

    def output(name: str, y: Symbol, residual: Symbol) -> Symbol:
        y = g.op("Add", f"{name}.add", linear(g, f"{name}.dense", y, width, BRANCH_SCALE), residual)
        return layer_norm(g, f"{name}.LayerNorm", y, 1e-12)

    ids = g.token_ids(length)
    mask = g.expand("mask", g.constant(0.0), 1, 1, length)
    x = lookup("word", 30522, ids)
    types = lookup("token_type", 2, g.expand("token_types", g.constant(0), length))
    x = g.op("Add", "embeddings.add_types", x, types)
    positions = lookup("position", BERT_POSITIONS, g.constant(np.arange(length)[None]))
    x = g.op("Add", "embeddings.add_positions", x, positions)
    x = layer_norm(g, "embeddings.LayerNorm", x, 1e-12)
    for index in range(layers):
        layer = f"encoder.layer.{index}"
        name = f"{layer}.attention.self"
        query, key, value = (linear(g, f"{name}.{n}", x, width) for n in ("query", "key", "value"))
        scores = attention_scores(g, name, query, key, heads)
        scores = g.op("Div", f"{name}.scale", scores, sqrt(width // heads))
        scores = g.op("Add", f"{name}.mask", scores, mask)
        x = output(f"{layer}.attention.output", attend(g, name, scores, value), x)
        y = linear(g, f"{layer}.intermediate.dense", x, 4 * width)
        x = output(f"{layer}.output", g.op("Gelu", f"{layer}.intermediate.act", y), x)
    x = g.op("Gather", "pooler.first", x, 0, dims=(width,), axis=1)
    x = g.op("Tanh", "pooler.activation", linear(g, "pooler.dense", x, width))
    return linear(g, "classifier", x, 2)


def gpt2(g: OnnxWriter, length: int, layers: int, width: int, heads: int) -> Symbol:
    """With logits for every position, from the embedding's weights."""
    vocabulary = 50257
    positions = g.op("Range", "positions", 0, length, 1)
    causal = causal_mask(g, positions)
    words = g.weight("wte.weight", vocabulary, width, std=width**-0.5)
    places = g.weight("wpe.weight", DECODER_POSITIONS, width, std=width**-0.5)
    x = embed(g, "wte", words, g.token_ids(length))
    x = g.op("Add", "embeddings.add", x, embed(g, "wpe", places, positions))
    for index in range(layers):
        layer = f"h.{index}"
        name = f"{layer}.attn"
        y = layer_norm(g, f"{layer}.ln_1", x)
        y = linear(g, f"{name}.c_attn", y, 3 * width, transposed=False)
        query, key, value = g.split(f"{name}.split", y, 3)
        scores = attention_scores(g, name, query, key, heads)
        divisor = _scalar(g, f"{name}.divisor", sqrt(width // heads))
        scores = g.op("Div", f"{name}.scale", scores, divisor)
        lowest = _scalar(g, f"{name}.lowest", LOWEST)
        scores = g.op("Where", f"{name}.mask", causal, scores, lowest, dims=scores.dims)
        y = attend(g, name, scores, value)
        y = linear(g, f"{name}.c_proj", y, width, BRANCH_SCALE, transposed=False)
        x = g.op("Add", f"{layer}.add1", y, x)
        y = layer_norm(g, f"{layer}.ln_2", x)
        y = linear(g, f"{layer}.mlp.c_fc", y, 4 * width, transposed=False)
        y = _gelu_new(g, f"{layer}.mlp.act", y)
        y = linear(g, f"{layer}.mlp.c_proj", y, width, BRANCH_SCALE, transposed=False)
        x = g.op("Add", f"{layer}.add2", x, y)
    return gemm(g, "lm_head", layer_norm(g, "ln_f", x), [words], vocabulary)


def opt(g: OnnxWriter, length: int, layers: int, width: int, heads: int) -> Symbol:
    """With logits for every position, from the embedding's weights."""
    vocabulary, offset = 50272, 2
    words = g.weight("embed_tokens.weight", vocabulary, width, std=width**-0.5)
    places = g.weight("embed_positions.weight", DECODER_POSITIONS + offset, width, std=width**-0.5)
    x = embed(g, "embed_tokens", words, g.token_ids(length))
    positions = g.op("Range", "positions", offset, offset + length, 1)
    mask = g.op("Where", "mask", causal_mask(g, positions), 0.0, LOWEST)
    mask = g.expand("mask.expand", mask, 1, length, length)
    positions = g.expand("positions.expand", positions, length)
    x = g.op("Add", "embeddings.add", x, embed(g, "embed_positions", places, positions))
    for index in range(layers):
        layer = f"layers.{index}"
        name = f"{layer}.self_attn"
        y = layer_norm(g, f"{layer}.self_attn_layer_norm", x)
        query, key, value = (linear(g, f"{name}.{n}_proj", y, width) for n in "qkv")
        query = g.op("Mul", f"{name}.scale", query, (width // heads) ** -0.5)
        scores = g.op("Add", f"{name}.mask", attention_scores(g, name, query, key, heads), mask)
        scores = g.op("Max", f"{name}.floor", scores, LOWEST)
        y = linear(g, f"{name}.out_proj", attend(g, name, scores, value), width, BRANCH_SCALE)
        x = g.op("Add", f"{layer}.add1", x, y)
        y = linear(g, f"{layer}.fc1", layer_norm(g, f"{layer}.final_layer_norm", x), 4 * width)
        y = linear(g, f"{layer}.fc2", g.op("Relu", f"{layer}.act", y), width, BRANCH_SCALE)
        x = g.op("Add", f"{layer}.add2", x, y)
    return gemm(g, "lm_head", layer_norm(g, "final_layer_norm", x), [words], vocabulary)


def causal_mask(g: OnnxWriter, positions: Symbol) -> Symbol:
    """True where a query, down the rows, may see a key."""
    queries = g.reshape("causal.queries", positions, 1)
    return g.op("LessOrEqual", "causal", positions, queries)


def _scalar(g: OnnxWriter, name: str, value: float) -> Symbol:
    """torch.full of one element, which is a kernel."""
    fill = numpy_helper.from_array(np.array([value], np.float32))
    return g.op("ConstantOfShape", name, [1], value=fill)


def _gelu_new(g: OnnxWriter, name: str, x: Symbol) -> Symbol:
    """The tanh form of GELU, a kernel for each step."""
    half = g.op("Mul", f"{name}.half", x, 0.5)
    y = g.op("Mul", f"{name}.cubic", g.op("Pow", f"{name}.cube", x, 3.0), 0.044715)
    y = g.op("Mul", f"{name}.scale", g.op("Add", f"{name}.sum", x, y), sqrt(2 / pi))
    y = g.op("Add", f"{name}.gate", g.op("Tanh", f"{name}.tanh", y), 1.0)
    return g.op("Mul", name, half, y)
