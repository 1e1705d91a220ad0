"""Recognising a key-value cache: an input that comes back as an output, longer or changed."""

from collections.abc import Mapping

from xpusim.models.graph import RESHAPE, Graph, Node, Value

APPENDS = ("concat", "append_to_cache")
SCATTERS = ("scatter_nd", "put_along_axis")


def cache_updates(graph: Graph) -> dict[Node, Value]:
    """The nodes that append to a cache or scatter into one, each with that input."""
    inputs = {value: value for value in graph.inputs}
    updates = {}
    for node in graph.nodes:
        if node.op in (RESHAPE, *APPENDS, *SCATTERS) and (cache := inputs.get(node.inputs[0])):
            if node.op == RESHAPE:
                inputs[node.output] = cache
            else:
                updates[node] = cache
    if not updates:
        return {}
    readers = graph.readers()
    return {node: cache for node, cache in updates.items() if _updates(node, cache, readers)}


def _updates(node: Node, cache: Value, readers: Mapping[Value, list[Node | None]]) -> bool:
    later = _real_readers(node.output, readers)
    if None not in later:
        return False
    if node.op in SCATTERS:
        return True
    # Two like tensors that are joined only to be returned are no cache, and nor is an input that
    # the model also reads by itself.
    is_used_or_long = any(later) or node.op != "concat" or 2 * cache.size > node.output.size
    return is_used_or_long and _real_readers(cache, readers) == [node]


def _real_readers(value: Value, readers: Mapping[Value, list[Node | None]]) -> list[Node | None]:
    """Those that read it under any shape."""
    found, pending = [], [value]
    while pending:
        for reader in readers[pending.pop()]:
            if reader and reader.op == RESHAPE:
                pending.append(reader.output)
            else:
                found.append(reader)
    return found
