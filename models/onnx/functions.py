"""Writing out a model's local functions, once it is known that the result is of a sane size."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TypeAlias

from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, checker, defs, inliner

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.models.onnx.ordering import STANDARD_DOMAINS, subgraphs
from xpusim.models.onnx.wire import too_deep

MAX_EXPANDED_NODES = 100_000
MAX_CALL_DEPTH = 100
# Each call copies long names and attributes too, so this many bytes of them count as a node.
_NODE_BYTES = 1024

_Key: TypeAlias = tuple[str, str, str]
# The nodes that a body expands to, under None, and its copies of each of its caller's attributes.
_Size: TypeAlias = Counter[str | None]


def inline_functions(model: ModelProto, path: Path) -> ModelProto:
    """The model with each call replaced by the function's nodes."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    try:
        _require_small_expansion(model, functions, path)
        _share_opset(model)
        if any(function.attribute_proto for function in model.functions):
            _pass_defaults(model, functions)
        return inliner.inline_local_functions(model)
    except DecodeError:
        raise too_deep(str(path)) from None
    except (InvalidArgument, Unimplemented):
        raise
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


def _callee(node: NodeProto) -> _Key:
    return node.domain, node.op_type, node.overload


def _every_node(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """A node's subgraphs are entered only after the caller has had the node to change."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _every_node(graph.node)


def _require_small_expansion(
    model: ModelProto, functions: Mapping[_Key, FunctionProto], path: Path
) -> None:
    """Each function is measured once, after those that it calls."""
    calls = {
        key: [each for each in map(_callee, _every_node(_all_code(function))) if each in functions]
        for key, function in functions.items()
    }
    try:
        order = list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        raise ValueError(f"they must not be recursive, as '{error.args[1][0][1]}' is") from None
    sizes, depths = _ExpandedSizes(functions), dict[_Key, int]()
    for key in order:
        depths[key] = 1 + max((depths[callee] for callee in calls[key]), default=0)
        if depths[key] > MAX_CALL_DEPTH:
            raise Unimplemented(
                f"{path} has functions that call each other more than {MAX_CALL_DEPTH} deep, "
                "which is the limit; export it without them."
            )
        sizes.measure(key)
    if sizes.of_calls(model.graph.node) > MAX_EXPANDED_NODES:
        raise Unimplemented(
            f"{path} has functions that expand to more than {MAX_EXPANDED_NODES:,} nodes, which "
            "is the limit; export a smaller part of the model."
        )


def _all_code(function: FunctionProto) -> list[NodeProto]:
    """Its body, and any graphs that are its attributes' defaults."""
    return [*function.node, *(node for each in function.attribute_proto for node in each.g.node)]


class _ExpandedSizes:
    """What nodes expand to. A graph that is passed as an attribute is copied at each use."""

    def __init__(self, functions: Mapping[_Key, FunctionProto]) -> None:
        self._functions = functions
        self._bodies: dict[_Key, _Size] = {}
        self._defaults: dict[_Key, dict[str, _Size]] = {}

    def measure(self, key: _Key) -> None:
        function = self._functions[key]
        self._bodies[key] = self._of_nodes(function.node)
        self._defaults[key] = {a.name: self._of_attribute(a) for a in function.attribute_proto}

    def of_calls(self, nodes: Iterable[NodeProto]) -> int:
        """Only what the calls among them become: the other nodes are in the file already."""
        return sum(
            self._of_call(node)[None]
            if _callee(node) in self._functions
            else sum(self.of_calls(graph.node) for graph in subgraphs(node))
            for node in nodes
        )

    def _of_nodes(self, nodes: Iterable[NodeProto]) -> _Size:
        size: _Size = Counter()
        for node in nodes:
            if _callee(node) in self._functions:
                size.update(self._of_call(node))
            else:
                size[None] += 1 + node.ByteSize() // _NODE_BYTES
                for attribute in node.attribute:
                    size.update(self._of_attribute(attribute))
        return size

    def _of_attribute(self, attribute: AttributeProto) -> _Size:
        if attribute.ref_attr_name:
            return Counter([attribute.ref_attr_name])
        size = self._of_nodes(node for g in (attribute.g, *attribute.graphs) for node in g.node)
        size[None] += attribute.ByteSize() // _NODE_BYTES
        return size

    def _of_call(self, call: NodeProto) -> _Size:
        body, defaults = self._bodies[_callee(call)], self._defaults[_callee(call)]
        passed = list(defaults.items())
        passed += [(each.name, self._of_attribute(each)) for each in call.attribute]
        size: _Size = Counter({None: max(1, body[None])})
        for name, each in passed:
            size.update({part: count * body[name] for part, count in each.items()})
        return size


def _pass_defaults(model: ModelProto, functions: Mapping[_Key, FunctionProto]) -> None:
    """onnx's inliner drops default attributes, so each call is made to state them.

    A call that hands on an attribute which its own caller left out gets the default too. So a
    function has one overload for each set of attributes that it is called with.
    """
    overloads: dict[tuple[_Key, frozenset[str]], FunctionProto] = {}
    pending: list[tuple[Iterable[NodeProto], Set[str]]] = [(model.graph.node, frozenset())]
    while pending:
        nodes, available = pending.pop()
        for call in _every_node(nodes):
            if (function := functions.get(key := _callee(call))) is None:
                continue
            _complete_attributes(call, function, available)
            given = frozenset(each.name for each in call.attribute)
            if (key, given) not in overloads:
                overloads[key, given] = overload = FunctionProto()
                overload.CopyFrom(function)
                overload.overload = str(len(overloads))
                pending.append((overload.node, given))
            call.overload = overloads[key, given].overload
    del model.functions[:]
    model.functions.extend(overloads.values())


def _complete_attributes(call: NodeProto, function: FunctionProto, available: Set[str]) -> None:
    for index, each in reversed(list(enumerate(call.attribute))):
        if each.ref_attr_name and each.ref_attr_name not in available:
            del call.attribute[index]
    stated = {each.name for each in call.attribute}
    call.attribute.extend(each for each in function.attribute_proto if each.name not in stated)


def _share_opset(model: ModelProto) -> None:
    """A function may name another opset if its operators mean the same, but is not inlined so."""
    shared = max((o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS), default=0)
    for function in model.functions:
        for own in function.opset_import:
            if shared and own.domain in STANDARD_DOMAINS and own.version != shared:
                nodes = _every_node(function.node)
                for op in (node.op_type for node in nodes if node.domain in STANDARD_DOMAINS):
                    since = {defs.get_schema(op, v).since_version for v in (own.version, shared)}
                    if len(since) > 1:
                        raise ValueError(f"{op} differs in opsets {own.version} and {shared}")
                own.version = shared
