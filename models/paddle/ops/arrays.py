"""Tensor arrays, which are what a Python list becomes in an exported loop."""

from dataclasses import replace

from xpusim.devices import InvalidArgument
from xpusim.kernels.enforce import enforce
from xpusim.memory import int32, int64
from xpusim.models.builder import Builder
from xpusim.models.decisions import MAX_ROUNDS
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import (
    LOWERINGS,
    PaddleNode,
    Results,
    TensorArray,
    literal,
    lowering_of,
    lowers,
    stands_in_for,
)


@stands_in_for("create_array")
def create(b: Builder, node: PaddleNode) -> Value:
    return TensorArray.of([])


@stands_in_for("array_length")
def length(b: Builder, node: PaddleNode) -> Value:
    return literal(b, [len(_array(node).items)], int64)


@stands_in_for("array_write_")
def write(b: Builder, node: PaddleNode) -> Value:
    array, place = _array(node), int(node.number(b, 2))
    most = len(array.items) + MAX_ROUNDS
    enforce(0 <= place <= most, f"Its index must be from 0 to {most:,}, not {place:,}.")
    array.items += [None] * (place + 1 - len(array.items))
    array.items[place] = node[1]
    return array


@stands_in_for("array_read", "slice_array_dense")
def read(b: Builder, node: PaddleNode) -> Value:
    return _item(_array(node), node.ints(b, 1)[0])


@stands_in_for("array_pop")
def pop(b: Builder, node: PaddleNode) -> Results:
    array, place = _array(node), node.attrs["index"]
    item = _item(array, place)
    del array.items[place]
    return [array, item]


@stands_in_for("array_to_tensor")
def join(b: Builder, node: PaddleNode) -> Results:
    array, axis = _array(node), node.attrs["axis"]
    enforce(array.items, "Its array is empty, so its result has no shape.")
    items = tuple(_item(array, place) for place in range(len(array.items)))
    op = "stack" if node.attrs["use_stack"] else "concat"
    out = LOWERINGS[op](b, PaddleNode(op, [items, literal(b, axis, int64)], node.attrs))
    assert isinstance(out, Value)
    return [out, literal(b, [(*item.shape, 1)[axis] for item in items], int32)]


@lowers("legacy.slice")
def slice_either(b: Builder, node: PaddleNode) -> Results:
    """Paddle 2 has one operator for tensors and for arrays."""
    array = node.inputs[0]
    if not isinstance(array, TensorArray):
        return lowering_of(sliced := replace(node, op="slice"))(b, sliced)
    if node.attrs.get("decrease_axis"):
        return read(b, node)
    return TensorArray.of(array.items[node.ints(b, 1)[0] : node.ints(b, 2)[0]])


def _array(node: PaddleNode) -> TensorArray:
    if not isinstance(array := node.inputs[0], TensorArray):
        raise InvalidArgument("Its first input must be a tensor array; export the model again.")
    return array


def _item(array: TensorArray, place: int) -> Value:
    item = array.items[place] if -len(array.items) <= place < len(array.items) else None
    if item is None:
        raise InvalidArgument(
            f"Nothing was written at index {place} of {array}. If a loop's rounds are assumed, "
            "give more with --assume."
        )
    return item
