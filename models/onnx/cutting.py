"""The part of an ONNX graph that lies between named tensors."""

from collections.abc import Sequence

import onnx
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.models.onnx.ordering import reads


def declared_tensors(model: ModelProto, graph: GraphProto) -> dict[str, ValueInfoProto]:
    """What the file says of each tensor, and what onnx can infer."""
    whole = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=graph)
    inferred = onnx.shape_inference.infer_shapes(whole).graph
    every = (*inferred.value_info, *inferred.output, *inferred.input)
    return {each.name: each for each in every if each.type.tensor_type.elem_type}


def cut(
    graph: GraphProto,
    declared: dict[str, ValueInfoProto],
    starts: Sequence[str],
    ends: Sequence[str],
) -> GraphProto:
    """With no `ends`, it has the graph's outputs. It keeps the inputs that it still needs."""
    makers = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    names = [*makers, *(each.name for each in graph.input)]
    for name in (*starts, *ends):
        if name not in names:
            raise InvalidArgument(
                f"The model has no tensor '{name}' to cut at. {suggest(name, names)}"
            )
    outputs = [ValueInfoProto(name=name) for name in dict.fromkeys(ends)] or list(graph.output)
    needed, kept, pending = set[str](), set[int](), [each.name for each in outputs]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            if name in makers and name not in starts:
                kept.add(makers[name])
                pending += reads(graph.node[makers[name]])
    for name in set(starts) - needed:
        raise InvalidArgument(f"No output depends on '{name}', so the model cannot start there.")
    unknown = onnx.helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    inputs = [
        declared.get(name) or ValueInfoProto(name=name, type=unknown)
        for name in dict.fromkeys(starts)
    ]
    inputs += [each for each in graph.input if each.name in needed and each.name not in starts]
    part = GraphProto(name=graph.name, input=inputs, output=outputs)
    part.initializer.extend(each for each in graph.initializer if each.name in needed)
    for at in sorted(kept):
        node = part.node.add()
        node.CopyFrom(graph.node[at])
        node.name = node.name or f"{node.op_type}_{at}"
        node.output[:] = ["" if name in starts else name for name in node.output]
    return part
