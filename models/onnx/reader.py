"""An ONNX model: its inputs, its operators, and lowering it node by node."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto, checker, defs

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.kernels.registry import REGISTRY
from xpusim.models.builder import Builder
from xpusim.models.files import Declared, at_node, refuse_unsupported
from xpusim.models.graph import Value
from xpusim.models.onnx.cutting import cut, declared_tensors
from xpusim.models.onnx.functions import inline_functions
from xpusim.models.onnx.lowering import Listed, OnnxNode, Subgraph
from xpusim.models.onnx.ops import LOWERINGS
from xpusim.models.onnx.ops.sequences import TAKE_LISTS
from xpusim.models.onnx.ordering import (
    STANDARD_DOMAINS,
    every_graph,
    nesting,
    node_name,
    reads,
    running_order,
)
from xpusim.models.onnx.tensors import Tensors, dtype_of
from xpusim.models.onnx.text import repair_names
from xpusim.models.onnx.wire import MAX_NESTING, Skeleton, too_deep

OLDEST_OPSET = 7
# onnx's checker refuses these at the opsets where they are deprecated, though runtimes run them.
# Each is checked at an opset where it has the same inputs and attributes.
# ONNX Runtime's optimiser writes LayerNormalization into models from before ONNX had it.
_CHECKED_AT = {"GroupNormalization": (range(18, 21), 21), "LayerNormalization": (range(17), 17)}
_TAKE_LISTS = {*TAKE_LISTS, "Identity", "Loop"}


def external_files(data: Callable[[], memoryview], path: Path) -> list[Path]:
    """The files beside it that a model keeps weights in."""
    skeleton = Skeleton(data, str(path))
    return Tensors(skeleton, path).external_files(_graphs(skeleton.model, path))


class OnnxFile:
    def __init__(self, data: Callable[[], memoryview], path: Path) -> None:
        skeleton = Skeleton(data, str(path))
        graphs = _graphs(skeleton.model, path)
        self._graph = graphs[0]
        self._opset = _checked_opset(skeleton.model, graphs, path)
        self._name, self._model = str(path), skeleton.model
        self._tensors = Tensors(skeleton, path)
        self.paths = [path, *self._tensors.external_files(graphs)]

    @cached_property
    def inputs(self) -> dict[str, Declared]:
        weights = self._weights
        return {each.name: _declared(each, weights.get(each.name)) for each in self._graph.input}

    @cached_property
    def _weights(self) -> dict[str, Value]:
        return self._weights_of(self._graph)

    @cached_property
    def _declared_tensors(self) -> dict[str, ValueInfoProto]:
        return declared_tensors(self._model, self._graph)

    @cached_property
    def _unsupported(self) -> dict[str, list[str]]:
        own_operators, found = set(REGISTRY.names()), defaultdict[str, list[str]](list)
        for graph in every_graph(self._graph):
            for index, node in enumerate(graph.node):
                if _qualified(node) not in LOWERINGS and node.op_type not in own_operators:
                    found[_qualified(node)].append(node_name(node, index))
        return dict(found)

    def part(self, starts: Sequence[str], ends: Sequence[str], skips_unknown: bool) -> "OnnxFile":
        """The model between these tensors. Unless it `skips_unknown` operators, it refuses them."""
        part = self
        if starts or ends:
            part = copy(self)
            part._graph = cut(self._graph, self._declared_tensors if starts else {}, starts, ends)
            for stale in ("inputs", "_weights", "_unsupported"):
                vars(part).pop(stale, None)
        if not skips_unknown:
            refuse_unsupported(self._name, part._unsupported)
        return part

    def require_weights(self) -> None:
        self._tensors.require_files()

    def lower(self, builder: Builder, inputs: Mapping[str, Value]) -> dict[str, Value]:
        scope = ChainMap(self._weights | dict(inputs))
        values = self._lower_graph(builder, self._graph, scope, Counter())
        for declared, value in zip(self._graph.output, values, strict=True):
            if isinstance(value, Listed):
                raise Unimplemented(
                    f"The output '{declared.name}' is a sequence. Export the model with tensors "
                    "as its outputs, or end it before that with --cut-to."
                )
            stated = declared.type.tensor_type.elem_type
            if stated and dtype_of(stated, f"The output '{declared.name}'") is not value.dtype:
                raise InvalidArgument(
                    f"The output '{declared.name}' is declared as {dtype_of(stated)}, but the "
                    f"graph makes {value.dtype}; export the model again."
                )
        return {each.name: value for each, value in zip(self._graph.output, values, strict=True)}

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
            builder.written_as[layer] = node.op_type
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
                        if name in builder.assumed:
                            builder.assume_tensor(name, value)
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
        if node.op_type not in _TAKE_LISTS and Listed in map(type, inputs):
            raise Unimplemented("It takes no sequence; export the model with tensors there.")
        if _qualified(node) in self._unsupported:
            return self._uncosted(builder, node, inputs)
        attrs = {
            each.name: self._subgraph(builder, each.g, scope, uses)
            if each.HasField("g")
            else self._attribute(each, builder.layer)
            for each in node.attribute
        }
        if _qualified(node) not in LOWERINGS:
            return builder.ops(node.op_type, *inputs, **attrs)
        described = OnnxNode(node.op_type, self._opset, inputs, attrs, node.output)
        # ONNX Runtime puts a few operators of its own in the standard domain.
        has_schema = node.domain in STANDARD_DOMAINS and defs.has(node.op_type)
        if has_schema and not any(isinstance(value, Value | Subgraph) for value in attrs.values()):
            self._check_schema(node)
        results = LOWERINGS[_qualified(node)](builder, described)
        return [results] if isinstance(results, Value) else results

    def _subgraph(
        self, builder: Builder, graph: GraphProto, scope: ChainMap[str, Value], uses: Counter[str]
    ) -> Subgraph:
        weights = cache(lambda: self._weights_of(graph))  # every round shares them

        def lower(inputs: Sequence[Value]) -> list[Value]:
            names = [each.name for each in graph.input if each.name not in weights()]
            if len(names) != len(inputs):
                raise InvalidArgument(f"Its graph takes {len(names)} inputs, not {len(inputs)}.")
            own = weights() | dict(zip(names, inputs, strict=True))
            return self._lower_graph(builder, graph, scope.new_child(own), uses)

        names = {name for node in graph.node for name in reads(node)}
        return Subgraph(lower, [scope[name] for name in sorted(names) if name in scope])

    def _uncosted(
        self, builder: Builder, node: NodeProto, inputs: list[Value | None]
    ) -> list[Value]:
        """Its results are as the file declares them, or else like its first input."""
        given, results, guessed = [each for each in inputs if each], [], False
        if not given:
            raise Unimplemented(
                "An unknown operator with no input cannot be skipped; use --cut-from."
            )
        lead = next((each for each in given if not each.constant), given[0])
        for name in node.output:
            info = self._declared_tensors.get(name)
            dims, dtype, _ = _declared(info, None) if info else Declared(None, lead.dtype)
            sizes = [
                dim if isinstance(dim, int) else (*lead.shape, *[1] * at, 1)[at]
                for at, dim in enumerate(lead.shape if dims is None else dims)
            ]
            guessed |= dims is None or list(dims) != sizes
            results.append(builder.op("uncosted", lead, shape=sizes, dtype=dtype.name))
        for value in given:
            builder.require(value)
        shapes = " Sizes of its results that the file lacks are taken from its input." * guessed
        builder.note(
            f"{_qualified(node)} is not costed, since xpusim does not have it: each result takes "
            f"one empty launch, so the latency is too short.{shapes}"
        )
        return results

    def _check_schema(self, node: NodeProto) -> None:
        node.domain = ""
        deprecated, other = _CHECKED_AT.get(node.op_type, ((), 0))
        try:
            checker.check_node(node, _schemas(other if self._opset in deprecated else self._opset))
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


def _qualified(node: NodeProto) -> str:
    """Its type, after its domain unless that is ONNX's own, as in `com.microsoft.Gelu`."""
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def _graphs(model: onnx.ModelProto, path: Path) -> list[GraphProto]:
    """The model's graph, with its functions written out, and then the graphs inside that."""
    if not (model.graph.output and model.opset_import):
        raise InvalidArgument(
            f"{path} is empty, truncated or not an ONNX model: it has no "
            f"{'opset' if model.graph.output else 'outputs'}. Download or export it again."
        )
    if model.functions:
        model = inline_functions(model, path)
    graphs = list(every_graph(model.graph))
    if len(graphs) > MAX_NESTING and nesting(model.graph) > MAX_NESTING:
        raise too_deep(str(path))
    repair_names(graphs)
    return graphs


@cache
def _schemas(opset: int) -> checker.C.CheckerContext:
    context = checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": opset}
    return context


def _checked_opset(model: onnx.ModelProto, graphs: list[GraphProto], path: Path) -> int:
    newest = defs.onnx_opset_version()
    for imports in (model.opset_import, *(each.opset_import for each in model.functions)):
        if versions := [each.version for each in imports if each.domain in STANDARD_DOMAINS]:
            if OLDEST_OPSET <= (opset := max(versions)) <= newest:
                return int(opset)
            fix = "upgrade the onnx package" if opset > newest else "use onnx.version_converter"
            raise Unimplemented(
                f"{path} has opset {opset}, and {OLDEST_OPSET} to {newest} can be read; {fix}."
            )
    if any(node.domain in STANDARD_DOMAINS for graph in graphs for node in graph.node):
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


def _declared(info: ValueInfoProto, default: Value | None) -> Declared:
    if default and not info.type.tensor_type.HasField("shape"):
        return Declared(None, default.dtype, has_default=True)
    if not info.type.HasField("tensor_type"):
        raise Unimplemented(f"The input '{info.name}' is no tensor; export a model of tensors.")
    tensor = info.type.tensor_type
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    dtype = default.dtype if default else dtype_of(tensor.elem_type, f"The input '{info.name}'")
    return Declared(dims if tensor.HasField("shape") else None, dtype, default is not None)
