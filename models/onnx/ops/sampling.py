"""Operators that draw random numbers, from the node's seed or else from its name."""

import zlib

from xpusim.memory import float32, int32
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers
from xpusim.models.onnx.tensors import dtype_of

_PARAMETERS = ("mean", "scale", "low", "high")


@lowers("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(b: Builder, node: OnnxNode) -> Value:
    like = node.optional(0)
    dtype = like.dtype if like else float32
    if "dtype" in node.attrs:
        dtype = dtype_of(node.attrs["dtype"], "Its result")
    return _drawn(
        b,
        node,
        "random_normal" if "Normal" in node.op_type else "random_uniform",
        shape=like.shape if like else node.attrs["shape"],
        dtype=dtype.name,
        **{name: node.attrs[name] for name in _PARAMETERS if name in node.attrs},
    )


@lowers("Bernoulli")
def bernoulli(b: Builder, node: OnnxNode) -> Value:
    x, dtype = node[0], node.attrs.get("dtype")
    draws = _drawn(b, node, "random_uniform", shape=x.shape, dtype=x.dtype.name)
    return b.cast(b.op("less_than", draws, x), dtype_of(dtype, "Its result") if dtype else x.dtype)


@lowers("Multinomial")
def multinomial(b: Builder, node: OnnxNode) -> Value:
    classes = _drawn(b, node, "draw_classes", node[0], count=node.attrs.get("sample_size", 1))
    return b.cast(
        classes, dtype_of(node.attrs["dtype"], "Its result") if "dtype" in node.attrs else int32
    )


def _drawn(b: Builder, node: OnnxNode, op: str, *operands: Value, **attrs: object) -> Value:
    repeat = "".join(b.layer.partition("#")[1:])  # in a loop, each round's node has a number
    seed = zlib.crc32(f"{node.attrs.get('seed', b.layer)!r}{repeat}".encode())
    out = b.op(op, *operands, seed=seed, **attrs)
    out.constant = False  # a runtime draws afresh in each run, so the work must not be folded away
    return out
