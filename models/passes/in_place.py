"""Writing only what changes: appending to a cache, and scattering into a tensor's own memory."""

from collections.abc import Sequence
from dataclasses import replace

from xpusim.devices import EnforceNotMet
from xpusim.models.builder import Builder
from xpusim.models.graph import Graph, Node, Value
from xpusim.models.passes.caches import APPENDS, SCATTERS, cache_updates
from xpusim.models.passes.rewriting import Pinned, Rewriter, merged

_NAMED = 2
_OFF = "--no-pass in-place costs the copies instead."


def drop_transposes(rewriter: Rewriter, _: Builder) -> None:
    """PyTorch exports a scatter along a later axis as one between two transposes of everything."""
    for node in rewriter.anchors("scatter_nd"):
        before = rewriter.producer(node.inputs[0])
        if not (before and before.op == "transpose") or "perm" in node.attrs:
            continue
        perm = before.attrs["perm"]
        inverse = {"perm": tuple(map(perm.index, range(len(perm))))}
        for after in filter(None, rewriter.readers[node.output]):
            if after.op == "transpose" and after.attrs == inverse:
                args, attrs = (*before.args, *node.args[1:]), {**node.attrs, "perm": perm}
                direct = merged([node, before, after], node.op, args, attrs)
                for_others = replace(before, args=after.outputs, outputs=node.outputs)
                rewriter.replace([node], direct, for_others)
                rewriter.replace([after])
                break


def append_to_caches(graph: Graph, b: Builder, *, pinned: Pinned) -> Graph:
    """A cache comes in memory that has room for the new entries, as runtimes allocate it."""
    rooms: dict[Value, Value] = {}
    appends: dict[Node, Node] = {}
    for node, cache in cache_updates(graph).items():
        if node.op in APPENDS and cache.size and not (pinned(node.op) or pinned("append")):
            (past, *new), out = node.inputs, node.output
            rooms[cache] = Value(cache.name, out.shape, out.dtype, filled=past.shape)
            if node.op == "concat":
                appends[node] = merged([node], "append", (rooms[cache], tuple(new)), node.attrs)
            else:
                attrs = {**node.attrs, "filled": past.shape[2]}
                appends[node] = merged([node], node.op, (rooms[cache], *new), attrs)
    if not rooms:
        return graph
    b.note(
        f"As a cache, {_listed([*rooms])} is assumed to have room for the new entries, which are "
        f"written in place. {_OFF}"
    )
    inputs = [rooms.get(value, value) for value in graph.inputs]
    return replace(graph, inputs=inputs).with_nodes(appends.get(n, n) for n in graph.nodes)


def overwrite(graph: Graph, b: Builder, *, pinned: Pinned) -> Graph:
    """A scatter takes over the memory of its operand, if nothing needs that afterwards."""
    if not any(node.op in SCATTERS for node in graph.nodes):
        return graph
    try:
        owners = _owners(graph, b)
    except EnforceNotMet:  # for the plan to report, with the node's name
        return graph
    last_reader = {owners[value]: node for node in graph.nodes for value in node.inputs}
    # Weights serve the next run too, and a user's kernel may keep what it has seen.
    seen = (v for node in graph.nodes if pinned(node.op) for v in (*node.inputs, *node.outputs))
    kept = {owners[value] for value in (*graph.weights(), *graph.outputs.values(), *seen)}
    nodes, overwritten = [], []
    for node in graph.nodes:
        if node.op in SCATTERS:
            x, *others = node.inputs
            owner = owners[x]
            is_free = last_reader[owner] is node and owner not in {*map(owners.get, others)}
            # A result that lay in a part of a larger tensor would keep all of that alive.
            if is_free and owner not in kept and x.strides is None and x.size == owner.size:
                nodes.append(replace(node, attrs={**node.attrs, "in_place": True}))
                overwritten.append(owner)
                continue
        nodes.append(node)
    if overwritten:
        overwritten.sort(key=lambda value: value not in graph.inputs)
        b.note(
            f"As the model does not need it afterwards, {_listed(overwritten)} is assumed to be "
            f"updated in place. {_OFF}"
        )
    return graph.with_nodes(nodes)


def _owners(graph: Graph, b: Builder) -> dict[Value, Value]:
    """For each value, the first that lay in its memory."""
    owners = {value: value for value in (*graph.inputs, *graph.weights())}
    for node in graph.nodes:
        recording = b.recorder.of(node)
        buffers = {n: owners[v] for n, v in zip(recording.inputs, node.inputs, strict=True)}
        for value, result in zip(node.outputs, recording.outputs, strict=True):
            owners[value] = buffers.setdefault(result.buffer, value)
    return owners


def _listed(values: Sequence[Value]) -> str:
    names = [f"'{value.name}'" for value in values[:_NAMED]]
    names += [f"{len(values) - _NAMED:,} more"] * (len(values) > _NAMED)
    return names[0] if len(names) == 1 else f"each of {', '.join(names[:-1])} and {names[-1]}"
