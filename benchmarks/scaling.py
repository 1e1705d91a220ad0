"""Estimating a model with ten times the operands of one node, or the parallel branches."""

import sys
from collections.abc import Callable
from functools import partial

from harness import compare

# isort: split
import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from recordings import afresh

from xpusim import runner

DEVICES = ("kunlun-r200", "t4", "xeon-8380")
FEW, MANY, TARGET = 100, 1000, 12
ROW = (1, 64)

node = helper.make_node


def model(
    nodes: list[NodeProto],
    inputs: dict[str, tuple[int, ...]],
    outputs: list[str],
    weights: dict[str, np.ndarray] | None = None,
) -> ModelProto:
    declare = partial(helper.make_tensor_value_info, elem_type=TensorProto.FLOAT)
    graph = helper.make_graph(
        nodes,
        "wide",
        [declare(name, shape=shape) for name, shape in inputs.items()],
        [declare(name, shape=None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def operands(names: list[str]) -> ModelProto:
    nodes = [node("Split", ["x"], names, axis=1), node("Concat", names, ["y"], axis=0)]
    return model(nodes, {"x": (1, len(names), 64)}, ["y"])


def unequal_operands(names: list[str]) -> ModelProto:
    """No two share a price."""
    sizes = np.arange(1, len(names) + 1)
    nodes = [node("Split", ["x", "sizes"], names, axis=1), node("Concat", names, ["y"], axis=1)]
    return model(nodes, {"x": (1, int(sizes.sum()), 64)}, ["y"], {"sizes": sizes})


def branches(names: list[str]) -> ModelProto:
    nodes = [node("Relu", ["x"], [name]) for name in names]
    return model([*nodes, node("Concat", names, ["y"], axis=0)], {"x": ROW}, ["y"])


def convolution_branches(names: list[str]) -> ModelProto:
    nodes = [node("Conv", ["x", f"{name}.w"], [name]) for name in names]
    weights = {f"{name}.w": np.ones((8, 8, 1, 1), np.float32) for name in names}
    nodes.append(node("Concat", names, ["y"], axis=1))
    return model(nodes, {"x": (1, 8, 8, 8)}, ["y"], weights)


def inputs_and_outputs(names: list[str]) -> ModelProto:
    outputs = [f"{name}.out" for name in names]
    nodes = [node("Concat", names, ["all"], axis=0), node("Split", ["all"], outputs, axis=0)]
    return model(nodes, dict.fromkeys(names, ROW), outputs)


def estimate(proto: ModelProto, device: str) -> None:
    afresh(runner.estimate, proto, device).to_json()


def scales(build: Callable[[list[str]], ModelProto], device: str) -> bool:
    many, few = (
        partial(estimate, build([f"t{i}" for i in range(count)]), device) for count in (MANY, FEW)
    )
    label = f"{MANY:,} {build.__name__.replace('_', ' ')} / {FEW}, {device}"
    return compare(label, many, few, TARGET, runs=5)


if __name__ == "__main__":
    builds = (operands, unequal_operands, branches, convolution_branches, inputs_and_outputs)
    met = [scales(build, device) for build in builds for device in DEVICES]
    sys.exit(not all(met))
