"""An ONNX model: its inputs, its operators, and lowering it node by node."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto, checker, defs, inliner

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.kernels.registry import REGISTRY
from xpusim.models.builder import Builder
from xpusim.models.files import Declared, at_node, refuse_unsupported
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode
from xpusim.models.onnx.ops import LOWERINGS
from xpusim.models.onnx.ordering import every_graph, node_name, running_order
from xpusim.models.onnx.tensors import Tensors, dtype_of
from xpusim.models.onnx.text import repair_names
from xpusim.models.onnx.wire import Skeleton

OLDEST_OPSET = 7
_STANDARD = ("", "ai.onnx")


def external_files(data: memoryview, path: Path) -> list[Path]:
    """The files beside it that a model keeps weights in."""
    skeleton = Skeleton(data, str(path))
    return Tensors(skeleton, path).external_files(_graphs(skeleton.model, path))


class OnnxFile:
    def __init__(self, data: memoryview, path: Path) -> None:
        skeleton = Skeleton(data, str(path))
        graphs = _graphs(skeleton.model, path)
        self._graph = graphs[0]
        self._opset = _checked_opset(skeleton.model, graphs, path)
        self._schemas = checker.C.CheckerContext()
        self._schemas.ir_version = onnx.IR_VERSION
        self._schemas.opset_imports = {"": self._opset}
        own_operators = set(REGISTRY.names())
        unsupported: dict[str, list[str]] = defaultdict(list)
        for index, node in (each for graph in graphs for each in enumerate(graph.node)):
            if not self._is_standard(node) and node.op_type not in own_operators:
                op = node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
                unsupported[op].append(node_name(node, index))
        refuse_unsupported(str(path), unsupported)
        self._tensors = Tensors(skeleton, path)
        self.paths = [path, *self._tensors.external_files(graphs)]
        self._weights = self._weights_of(self._graph)
        self.inputs = {
            each.name: _declared(each)
            for each in self._graph.input
            if each.name not in self._weights
        }

    def require_weights(self) -> None:
        self._tensors.require_files()

    def lower(self, builder: Builder, inputs: Mapping[str, Value]) -> dict[str, Value]:
        scope = ChainMap(dict(inputs) | self._weights)
        values = self._lower_graph(builder, self._graph, scope, Counter())
        for declared, value in zip(self._graph.output, values, strict=True):
            stated = declared.type.tensor_type.elem_type
            if stated and dtype_of(stated, f"The output '{declared.name}'") is not value.dtype:
                raise InvalidArgument(
                    f"The output '{declared.name}' is declared as {dtype_of(stated)}, but the "
                    f"graph makes {value.dtype}; export the model again."
                )
        return {each.name: value for each, value in zip(self._graph.output, values, strict=True)}

    def _is_standard(self, node: NodeProto) -> bool:
        return node.domain in _STANDARD and (node.op_type in LOWERINGS or node.op_type == "If")

    def _weights_of(self, graph: GraphProto) -> dict[str, Value]:
        if graph.sparse_initializer:
            raise Unimplemented("The model has sparse weights; export it with dense ones.")
        return {tensor.name: self._tensors.value(tensor) for tensor in graph.initializer}

    def _lower_graph(
        self, builder: Builder, graph: GraphProto, scope: ChainMap[str, Value], uses: Counter[str]
    ) -> list[Value]:
        nodes, own = list(graph.node), scope.maps[0]
        for index in running_order(nodes, own if len(scope.maps) == 1 else scope):
            node = nodes[index]
            builder.layer = layer = _unique(node_name(node, index), uses)
            inputs = [(own.get(name) or scope[name]) if name else None for name in node.input]
            with at_node(layer, node.op_type, inputs):
                results = self._lower_node(builder, node, inputs, scope, uses)
                for position, name in enumerate(node.output):
                    value = results[position] if position < len(results) else None
                    if value is None and name:
                        raise Unimplemented(f"Its output {position}, '{name}', is not supported.")
                    if value is not None and name:
                        own[name] = value
                        if value.name in (layer, "") and value not in inputs:
                            value.name = name
        for output in graph.output:
            if output.name not in scope:
                raise InvalidArgument(
                    f"No node makes the output '{output.name}'; export the model again."
                )
        return [scope[output.name] for output in graph.output]

    def _lower_node(
        self,
        builder: Builder,
        node: NodeProto,
        inputs: list[Value | None],
        scope: ChainMap[str, Value],
        uses: Counter[str],
    ) -> Sequence[Value | None]:
        attrs = {each.name: self._attribute(each, builder.layer) for each in node.attribute}
        if not self._is_standard(node):
            return builder.ops(node.op_type, *inputs, **attrs)
        described = OnnxNode(node.op_type, self._opset, inputs, attrs, node.output)
        if node.op_type == "If":
            branch = attrs["then_branch" if builder.known(described[0]).item() else "else_branch"]
            if not isinstance(branch, GraphProto):
                raise InvalidArgument("Its branch is no graph; export the model again.")
            return self._lower_graph(
                builder, branch, scope.new_child(self._weights_of(branch)), uses
            )
        if not any(isinstance(value, Value) for value in attrs.values()):
            self._check_schema(node)
        results = LOWERINGS[node.op_type](builder, described)
        return [results] if isinstance(results, Value) else results

    def _check_schema(self, node: NodeProto) -> None:
        node.domain = ""
        try:
            checker.check_node(node, self._schemas)
        except checker.ValidationError as error:
            cause = str(error).partition("\n")[0]
            raise InvalidArgument(f"It breaks the rules of opset {self._opset}: {cause}") from None

    def _attribute(self, attribute: AttributeProto, layer: str) -> Any:
        if attribute.HasField("t"):
            return self._tensors.value(attribute.t, layer)
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.strings:
            return [each.decode() for each in value]
        return value.decode() if isinstance(value, bytes) else value


def _graphs(model: onnx.ModelProto, path: Path) -> list[GraphProto]:
    """The model's graph, with its functions written out, and then the graphs inside that."""
    if not (model.graph.output and model.opset_import):
        raise InvalidArgument(
            f"{path} is empty, truncated or not an ONNX model: it has no "
            f"{'opset' if model.graph.output else 'outputs'}. Download or export it again."
        )
    if model.functions:
        try:
            _share_opset(model)
            model = inliner.inline_local_functions(model)
        except (
            RuntimeError,
            ValueError,
            TypeError,
            checker.ValidationError,
            defs.SchemaError,
        ) as error:
            raise InvalidArgument(
                f"{path} has inconsistent functions ({error}); export it without them."
            ) from None
    graphs = list(every_graph(model.graph))
    repair_names(graphs)
    return graphs


def _share_opset(model: onnx.ModelProto) -> None:
    """A function may name another opset if its operators mean the same, but is not inlined so."""
    shared = max((o.version for o in model.opset_import if o.domain in _STANDARD), default=0)
    for function in model.functions:
        for own in function.opset_import:
            if shared and own.domain in _STANDARD and own.version != shared:
                for op in (node.op_type for node in function.node if node.domain in _STANDARD):
                    if (
                        len({defs.get_schema(op, v).since_version for v in (own.version, shared)})
                        > 1
                    ):
                        raise ValueError(f"{op} differs in opsets {own.version} and {shared}")
                own.version = shared


def _checked_opset(model: onnx.ModelProto, graphs: list[GraphProto], path: Path) -> int:
    newest = defs.onnx_opset_version()
    for imports in (model.opset_import, *(each.opset_import for each in model.functions)):
        if versions := [each.version for each in imports if each.domain in _STANDARD]:
            if OLDEST_OPSET <= (opset := max(versions)) <= newest:
                return int(opset)
            fix = "upgrade the onnx package" if opset > newest else "use onnx.version_converter"
            raise Unimplemented(
                f"{path} has opset {opset}, and {OLDEST_OPSET} to {newest} can be read; {fix}."
            )
    if any(node.domain in _STANDARD for graph in graphs for node in graph.node):
        raise InvalidArgument(
            f"{path} is truncated or inconsistent: it has no opset for ONNX's own operators. "
            "Download or export it again."
        )
    return newest


def _unique(name: str, uses: Counter[str]) -> str:
    unique = name
    while unique in uses:
        uses[name] += 1
        unique = f"{name}#{uses[name]}"
    uses[unique] = 1
    return unique


def _declared(info: ValueInfoProto) -> Declared:
    if not info.type.HasField("tensor_type"):
        raise Unimplemented(f"The input '{info.name}' is no tensor; export a model of tensors.")
    tensor = info.type.tensor_type
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    dtype = dtype_of(tensor.elem_type, f"The input '{info.name}'")
    return Declared(dims if tensor.HasField("shape") else None, dtype)
