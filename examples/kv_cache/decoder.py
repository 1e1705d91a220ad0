"""Writes a tiny Llama-style decoder with a key-value cache: python decoder.py decoder.onnx

Inputs:  input_ids [batch, tokens]; past_key_N and past_value_N [batch, heads, past, head_dim].
Outputs: logits [batch, tokens, vocabulary]; present_key_N and present_value_N, which are the past
with the new tokens appended. Start with a past of length 0, then feed each present back.
"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS, WIDTH, HEADS, HIDDEN, VOCABULARY = 2, 64, 4, 172, 256
HEAD_DIM = WIDTH // HEADS


class Graph:
    """Collects nodes. A tensor is its name, and any other input becomes an initializer."""

    def __init__(self):
        self.nodes, self.initializers = [], []
        self.rng = np.random.default_rng(0)

    def op(self, op_type, *inputs, output=None, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [output or name], name, **attributes))
        return output or name

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name


def linear(g, x, inputs, outputs, output=None):
    return g.op("MatMul", x, g.rng.normal(0, inputs**-0.5, (inputs, outputs)), output=output)


def rms_norm(g, x):
    mean_square = g.op("ReduceMean", g.op("Pow", x, 2.0), [-1])
    unit = g.op("Div", x, g.op("Sqrt", g.op("Add", mean_square, 1e-6)))
    return g.op("Mul", unit, g.rng.normal(1, 0.1, WIDTH))


def rotary_and_mask(g):
    """The new tokens' cosines and sines [tokens, head_dim], and mask [tokens, past + tokens]."""
    tokens = g.op("Gather", g.op("Shape", "input_ids"), 1)
    past = g.op("Gather", g.op("Shape", "past_key_0"), 2)
    total = g.op("Add", past, tokens)
    queries = g.op("Unsqueeze", g.op("Range", past, total, 1), [1])
    keys = g.op("Range", 0, total, 1)
    mask = g.op("Where", g.op("Greater", keys, queries), np.finfo(np.float32).min, 0.0)
    frequencies = 10000.0 ** -(np.arange(0, HEAD_DIM, 2) / HEAD_DIM)
    angles = g.op("Mul", g.op("Cast", queries, to=TensorProto.FLOAT), frequencies)
    angles = g.op("Concat", angles, angles, axis=-1)
    return g.op("Cos", angles), g.op("Sin", angles), mask


def rotate(g, x, cos, sin):
    low = g.op("Slice", x, [0], [HEAD_DIM // 2], [-1])
    high = g.op("Slice", x, [HEAD_DIM // 2], [HEAD_DIM], [-1])
    turned = g.op("Concat", g.op("Neg", high), low, axis=-1)
    return g.op("Add", g.op("Mul", x, cos), g.op("Mul", turned, sin))


def attention(g, x, layer, cos, sin, mask):
    def project_to_heads():
        heads = g.op("Reshape", linear(g, x, WIDTH, WIDTH), [0, 0, HEADS, HEAD_DIM])
        return g.op("Transpose", heads, perm=[0, 2, 1, 3])

    def append(kind, new):
        return g.op("Concat", f"past_{kind}_{layer}", new, output=f"present_{kind}_{layer}", axis=2)

    query = rotate(g, project_to_heads(), cos, sin)
    key = append("key", rotate(g, project_to_heads(), cos, sin))
    value = append("value", project_to_heads())
    scores = g.op("MatMul", query, g.op("Transpose", key, perm=[0, 1, 3, 2]))
    weights = g.op("Softmax", g.op("Add", g.op("Mul", scores, HEAD_DIM**-0.5), mask))
    context = g.op("Transpose", g.op("MatMul", weights, value), perm=[0, 2, 1, 3])
    return linear(g, g.op("Reshape", context, [0, 0, WIDTH]), WIDTH, WIDTH)


def swiglu(g, x):
    gate = linear(g, x, WIDTH, HIDDEN)
    gate = g.op("Mul", gate, g.op("Sigmoid", gate))
    return linear(g, g.op("Mul", gate, linear(g, x, WIDTH, HIDDEN)), HIDDEN, WIDTH)


def cache(prefix, length):
    shape = ["batch", HEADS, length, HEAD_DIM]
    return [
        helper.make_tensor_value_info(f"{prefix}_{kind}_{layer}", TensorProto.FLOAT, shape)
        for layer in range(LAYERS)
        for kind in ("key", "value")
    ]


def write(path):
    g = Graph()
    cos, sin, mask = rotary_and_mask(g)
    x = g.op("Gather", g.rng.normal(size=(VOCABULARY, WIDTH)), "input_ids")
    for layer in range(LAYERS):
        x = g.op("Add", x, attention(g, rms_norm(g, x), layer, cos, sin, mask))
        x = g.op("Add", x, swiglu(g, rms_norm(g, x)))
    linear(g, rms_norm(g, x), WIDTH, VOCABULARY, output="logits")

    shape = ["batch", "tokens"]
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, shape)
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [*shape, VOCABULARY])
    inputs, outputs = [ids, *cache("past", "past")], [logits, *cache("present", "total")]
    graph = helper.make_graph(g.nodes, "decoder", inputs, outputs, g.initializers)
    opsets = [helper.make_opsetid("", 20)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


if __name__ == "__main__":
    write(sys.argv[1] if len(sys.argv) > 1 else "decoder.onnx")
