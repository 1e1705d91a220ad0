"""Names that are not UTF-8, which protobuf hands over as bytes."""

from collections.abc import Iterable, Iterator

from google.protobuf.message import Message
from onnx import GraphProto


def repair_names(graphs: list[GraphProto]) -> None:
    """Spell each stray byte as an escape. `graphs` is a graph, then those inside it."""
    if any(isinstance(name, bytes) for name in _shown_names(graphs)):
        _repair(graphs[0])


def _shown_names(graphs: Iterable[GraphProto]) -> Iterator[object]:
    """Those that reach a report; looking at every string would slow every model."""
    for graph in graphs:
        for node in graph.node:
            yield from (node.name, node.op_type, node.domain, *node.output)
        for tensor in graph.initializer:
            yield tensor.name
        for info in (*graph.input, *graph.output):
            yield info.name
            yield from (dim.dim_param for dim in info.type.tensor_type.shape.dim)


def _repair(message: Message) -> None:
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for inner in [value] if isinstance(value, Message) else value:
                _repair(inner)
        elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, field.name, as_text(value))
        elif field.type == field.TYPE_STRING:
            value[:] = [as_text(each) for each in value]


def as_text(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")
