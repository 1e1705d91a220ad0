"""Putting a graph's nodes in running order, and finding what makes that impossible."""

from collections.abc import Container, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from onnx import GraphProto, NodeProto

from xpusim.devices import InvalidArgument

STANDARD_DOMAINS = ("", "ai.onnx")


def node_name(node: NodeProto, index: int) -> str:
    return node.name or f"{node.op_type}_{index}"


def running_order(nodes: Sequence[NodeProto], defined: Container[str]) -> list[int]:
    """The file's own order if it works, as the standard demands but not every tool ensures."""
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers or name in defined:
                raise InvalidArgument(
                    f"The tensor '{name}' is defined twice, the second time by node "
                    f"'{node_name(node, index)}'; export the model again."
                )
            makers[name] = index
    needs: dict[int, list[int]] = {}
    for index, node in enumerate(nodes):
        needs[index] = [makers[name] for name in reads(node) if name in makers]
        for name in node.input:
            if name and name not in makers and name not in defined:
                raise InvalidArgument(
                    f"Node '{node_name(node, index)}' reads '{name}', which is no input, no "
                    "weight and no node's output; export the model again."
                )
    if all(before < index for index, earlier in needs.items() for before in earlier):
        return list(needs)
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        names = [f"'{node_name(nodes[index], index)}'" for index in error.args[1]]
        shown = " -> ".join(names if len(names) < 9 else [*names[:6], "...", names[-1]])
        raise InvalidArgument(f"The graph has a cycle: {shown}; export it again.") from None


def every_graph(graph: GraphProto) -> Iterator[GraphProto]:
    """A graph, and those inside its nodes."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from every_graph(inner)


def nesting(graph: GraphProto) -> int:
    """How many levels of graphs lie inside it."""
    return max((1 + nesting(inner) for node in graph.node for inner in subgraphs(node)), default=0)


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node: NodeProto) -> Iterator[str]:
    """Its inputs, and what the graphs inside it take from outside."""
    yield from node.input
    for graph in subgraphs(node) if node.op_type in ("If", "Loop", "Scan") else ():
        # A branch's own names mean nothing outside it, where they may be used again.
        own = {name for inner in graph.node for name in inner.output}
        own.update([each.name for each in graph.initializer], [each.name for each in graph.input])
        names = [name for inner in graph.node for name in reads(inner)]
        names += [output.name for output in graph.output]
        yield from (name for name in names if name not in own)
