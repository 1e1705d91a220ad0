"""Writes examples/tiny_resnet.onnx, a small residual network with seeded weights."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

generator = np.random.default_rng(0)
nodes, weights = [], []


def node(op, name, *inputs, **attributes):
    """Arrays among the inputs become weights."""
    names = []
    for index, each in enumerate(inputs):
        if not isinstance(each, str):
            weights.append(numpy_helper.from_array(each.astype(np.float32), f"{name}.{index}"))
        names.append(each if isinstance(each, str) else f"{name}.{index}")
    nodes.append(helper.make_node(op, names, [name], name, **attributes))
    return name


def conv(name, x, channels, filters, stride=1):
    taps = generator.normal(0, (9 * channels) ** -0.5, (filters, channels, 3, 3))
    x = node("Conv", name, x, taps, pads=[1] * 4, strides=[stride] * 2)
    gain, shift, mean, variance = generator.uniform(0.5, 1.5, (4, filters))
    return node("BatchNormalization", f"{name}.bn", x, gain, shift - 1, mean - 1, variance)


x = node("Relu", "stem.relu", conv("stem", "image", 3, 16, stride=2))
for block in ("block1", "block2"):
    y = node("Relu", f"{block}.relu1", conv(f"{block}.conv1", x, 16, 16))
    y = node("Add", f"{block}.add", conv(f"{block}.conv2", y, 16, 16), x)
    x = node("Relu", f"{block}.relu2", y)
x = node("Flatten", "flatten", node("GlobalAveragePool", "pool", x))
node("Gemm", "logits", x, generator.normal(0, 0.25, (16, 10)), np.zeros(10))

image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])
logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 10])
graph = helper.make_graph(nodes, "tiny_resnet", [image], [logits], weights)
model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
onnx.save(model, Path(__file__).with_name("tiny_resnet.onnx"))
