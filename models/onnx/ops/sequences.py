"""Lists of tensors inside a model. Loops are written out, so a list never reaches the device."""

from xpusim.kernels.enforce import enforce
from xpusim.memory import int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import Listed, OnnxNode, lowers, normal_axis

TAKE_LISTS = (
    "SequenceInsert",
    "SequenceErase",
    "SequenceAt",
    "SequenceLength",
    "ConcatFromSequence",
)


@lowers("SequenceEmpty", "SequenceConstruct")
def construct(b: Builder, node: OnnxNode) -> Value:
    return Listed.of(node.given)


@lowers("SequenceInsert")
def insert(b: Builder, node: OnnxNode) -> Value:
    items = _items(node)
    items.insert(_position(b, node.optional(2), len(items), len(items)), node[1])
    return Listed.of(items)


@lowers("SequenceErase")
def erase(b: Builder, node: OnnxNode) -> Value:
    items = _items(node)
    del items[_position(b, node.optional(1), len(items), len(items) - 1)]
    return Listed.of(items)


@lowers("SequenceAt")
def pick(b: Builder, node: OnnxNode) -> Value:
    items = _items(node)
    return items[_position(b, node[1], len(items), len(items) - 1)]


@lowers("SequenceLength")
def length(b: Builder, node: OnnxNode) -> Value:
    return b.constant(len(_items(node)), int64)


@lowers("SplitToSequence")
def split(b: Builder, node: OnnxNode) -> Value:
    x, given = node[0], node.optional(1)
    axis = normal_axis(node.attrs.get("axis", 0), x.ndim)
    sections = b.ints(given) if given else [1]
    if not (given and given.ndim):
        (each,), whole = sections, x.shape[axis]
        enforce(each > 0, f"split must be positive, not {each}.")
        sections = [min(each, whole - start) for start in range(0, whole, each)]
    parts = b.ops("split", x, sections=sections, axis=axis) if sections else ()
    if given or node.attrs.get("keepdims", 1):
        return Listed.of(parts)
    return Listed.of(b.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts)


@lowers("ConcatFromSequence")
def concat(b: Builder, node: OnnxNode) -> Value:
    items, stacks = _items(node), bool(node.attrs.get("new_axis"))
    enforce(items, "Its sequence is empty, so its result has no shape.")
    axis = normal_axis(node.attrs["axis"], items[0].ndim + stacks)
    if stacks:
        items = [b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in items]
    return b.op("concat", items, axis=axis)


def _items(node: OnnxNode) -> list[Value]:
    sequence = node[0]
    enforce(isinstance(sequence, Listed), f"Its first input must be a sequence, not {sequence}.")
    assert isinstance(sequence, Listed)
    return list(sequence.items)


def _position(b: Builder, given: Value | None, length: int, last: int) -> int:
    position = b.ints(given)[0] if given else last
    enforce(-length <= position <= last, f"A sequence of {length} has no position {position}.")
    return position
