"""Llama, in the primitive operators that an exporter writes."""

from math import sqrt

import numpy as np
from onnx import TensorProto

from xpusim.studies.architectures.graph import OnnxWriter, Symbol
from xpusim.studies.architectures.language_models import LOWEST, causal_mask
from xpusim.studies.architectures.layers import BRANCH_SCALE, attend, embed, split_heads

VOCABULARY = 32000


def llama(g: OnnxWriter, length: int, layers: int, width: int, heads: int, hidden: int) -> Symbol:
    depth = width // heads
    words = g.weight("embed_tokens.weight", VOCABULARY, width, std=1)
    x = embed(g, "embed_tokens", words, g.token_ids(length))
    positions = g.op("Range", "positions", 0, length, 1)
    mask = g.op("Where", "mask", causal_mask(g, positions), 0.0, LOWEST)
    steps = g.op("Cast", "rotary.steps", positions, to=TensorProto.FLOAT)
    frequencies = np.tile(10000.0 ** -(np.arange(0, depth, 2) / depth), 2)
    angles = g.op("Mul", "rotary.angles", g.reshape("rotary.column", steps, 1), frequencies)
    cos, sin = g.op("Cos", "rotary.cos", angles), g.op("Sin", "rotary.sin", angles)
    for index in range(layers):
        layer = f"layers.{index}"
        name = f"{layer}.self_attn"
        y = _rms_norm(g, f"{layer}.input_layernorm", x)
        query, key, value = (_project(g, f"{name}.{n}_proj", y, width) for n in "qkv")
        query = _rotate(g, f"{name}.q", split_heads(g, f"{name}.q", query, heads), cos, sin)
        key = _rotate(g, f"{name}.k", split_heads(g, f"{name}.k", key, heads), cos, sin)
        key = g.transpose(f"{name}.k.tokens_last", key, 1, 3, 2)
        scores = g.op("MatMul", f"{name}.scores", query, key, dims=(heads, length, length))
        scores = g.op("Div", f"{name}.scale", scores, sqrt(depth))
        y = attend(g, name, g.op("Add", f"{name}.mask", scores, mask), value)
        x = g.op("Add", f"{layer}.add1", x, _project(g, f"{name}.o_proj", y, width, BRANCH_SCALE))
        name = f"{layer}.mlp"
        y = _rms_norm(g, f"{layer}.post_attention_layernorm", x)
        gate = _project(g, f"{name}.gate_proj", y, hidden)
        gate = g.op("Mul", f"{name}.silu", gate, g.op("Sigmoid", f"{name}.sigmoid", gate))
        y = g.op("Mul", f"{name}.mul", gate, _project(g, f"{name}.up_proj", y, hidden))
        y = _project(g, f"{name}.down_proj", y, width, BRANCH_SCALE)
        x = g.op("Add", f"{layer}.add2", x, y)
    return _project(g, "lm_head", _rms_norm(g, "norm", x), VOCABULARY)


def _project(g: OnnxWriter, name: str, x: Symbol, features: int, scale: float = 1) -> Symbol:
    tokens, width = x.dims
    weight = g.weight(f"{name}.weight", width, features, std=scale / sqrt(width))
    return g.op("MatMul", name, x, weight, dims=(tokens, features))


def _rms_norm(g: OnnxWriter, name: str, x: Symbol) -> Symbol:
    y = g.op("ReduceMean", f"{name}.mean", g.op("Pow", f"{name}.square", x, 2.0), [-1])
    y = g.op("Sqrt", f"{name}.sqrt", g.op("Add", f"{name}.epsilon", y, 1e-6))
    y = g.op("Mul", f"{name}.unit", x, g.op("Reciprocal", f"{name}.reciprocal", y))
    return g.op("Mul", name, y, g.weight(f"{name}.weight", x.dims[-1], mean=1))


def _rotate(g: OnnxWriter, name: str, x: Symbol, cos: Symbol, sin: Symbol) -> Symbol:
    low, high = g.split(f"{name}.halves", x, 2)
    turned = g.op("Concat", f"{name}.turned", g.op("Neg", f"{name}.neg", high), low, axis=-1)
    parts = g.op("Mul", f"{name}.cos", x, cos), g.op("Mul", f"{name}.sin", turned, sin)
    return g.op("Add", f"{name}.rotated", *parts)
