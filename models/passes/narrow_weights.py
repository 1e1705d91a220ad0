"""Seeing through the ways in which exporters spell a weight that is stored as narrow levels."""

from collections.abc import Callable
from math import prod
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from xpusim.kernels.ops.fused import DEQUANTISE
from xpusim.memory.dtypes import FLOATS, bool_
from xpusim.models.builder import Builder
from xpusim.models.evaluation import steps_to
from xpusim.models.graph import RESHAPE, Node, Value
from xpusim.models.passes.rewriting import derived
from xpusim.numerics.arrays import Array, Shape, resized

_WORTH_A_NOTE = 2**18


class Widening(NamedTuple):
    """The operands of one `dequantize_linear`. `scales` has the scale, and any zero point."""

    levels: Value
    scales: tuple[Value, ...]
    axis: int = 0
    block: int = 0
    table: tuple[float, ...] = ()

    @property
    def has_one_scale(self) -> bool:
        return self.scales[0].size == 1

    def node(self, result: Value, layer: str) -> Node:
        attrs = {"axis": self.axis, "block_size": self.block, "table": self.table}
        args = self.levels, *self.scales
        return Node(DEQUANTISE, args, attrs | {"dtype": result.dtype.name}, (result,), layer)


def as_widening(b: Builder, weight: Value) -> Widening | None:
    """None unless the constant's definition comes to that."""
    node = weight.source
    if not (isinstance(node, Node) and weight.constant and weight.dtype.is_float and node.inputs):
        return None
    if node.op == DEQUANTISE:
        (levels, *scales), attrs = node.inputs, node.attrs
        axis, block = attrs.get("axis", 1) % max(1, levels.ndim), attrs.get("block_size", 0)
        found = Widening(levels, (*scales,), axis, block, attrs.get("table", ()))
        return found if levels.dtype.bits < weight.dtype.bits else None
    if node.op == "multiply":
        return _from_product(b, *node.inputs) or _from_product(b, *node.inputs[::-1])
    if node.op not in ("cast", "transpose", RESHAPE, "slice", "split"):
        return None
    inner = as_widening(b, node.inputs[0])
    if not inner or node.op == "cast":
        return inner
    if node.op == RESHAPE:
        return _reshaped(b, inner, weight.shape)
    if node.op == "transpose":
        perm = [axis % weight.ndim for axis in node.attrs["perm"]]
        move = methodcaller("transpose", perm)
        moves_scales = inner.block and not inner.has_one_scale
        return _moved(b, inner, move, move if moves_scales else None)._replace(
            axis=perm.index(inner.axis)
        )
    return _cut(b, inner, _part_taken(node, weight))


def note_if_widened(b: Builder, weights: list[Value]) -> None:
    """Name the large float weights that are computed ahead from narrow ones."""
    large = (each for each in weights if each.nbytes >= _WORTH_A_NOTE and each.dtype in FLOATS)
    names = [weight.name for weight in large if _comes_of_levels(weight)]
    if names:
        others = f" and {len(names) - 1:,} more" * (len(names) > 1)
        b.note(
            f"Though stored as narrow levels, '{names[0]}'{others} must be held as floats: only "
            "products and gathers read levels, and only where each block of them stays whole."
        )


def _comes_of_levels(weight: Value) -> bool:
    stored = (step for step in steps_to([weight]) if isinstance(step, Value) and step.stored)
    return any(
        each.dtype.bits <= 8 and each.dtype is not bool_ and 2 * each.size >= weight.size
        for each in stored
    )


def _from_product(b: Builder, centred: Value, scale: Value) -> Widening | None:
    """A cast, perhaps the subtraction of a zero point, and a multiplication by a scale."""
    node, parts = centred.source, [scale]
    if isinstance(node, Node) and node.op == "subtract":
        parts.append(node.inputs[1])
        node = node.inputs[0].source
    if not (isinstance(node, Node) and node.op == "cast"):
        return None
    levels = node.inputs[0]
    dims = np.broadcast_shapes((1,) * levels.ndim, *(each.shape for each in parts))
    if (
        levels.dtype.bits > 8
        or levels.dtype is bool_
        or np.broadcast_shapes(dims, levels.shape) != levels.shape
    ):
        return None
    shared = [axis for axis, dim in enumerate(dims) if dim < levels.shape[axis]]
    if prod(dims) == max(dims, default=1):
        axis, block, shape = dims.index(prod(dims)) if dims else 0, 0, (prod(dims),)
    elif len(shared) == 1:
        axis, block, shape = shared[0], levels.shape[shared[0]], dims
    else:
        return None

    def spread(x: Array) -> Array:
        return np.broadcast_to(x, dims).reshape(shape)

    return Widening(levels, tuple(_changed(b, each, spread) for each in parts), axis, block)


def _reshaped(b: Builder, inner: Widening, shape: Shape) -> Widening | None:
    """It can be done where each scale's levels still make a block along one axis."""
    move, old, axis = methodcaller("reshape", shape), inner.levels.shape, inner.axis
    if inner.has_one_scale:
        return _moved(b, inner, move, None)._replace(axis=0, block=0)
    length, apart = inner.block, prod(old[axis + 1 :])
    if not inner.block:
        for at in range(len(shape)):
            if (prod(shape[:at]), shape[at]) == (prod(old[:axis]), old[axis]):
                return _moved(b, inner, move, None)._replace(axis=at)
        length, apart = 0 if prod(old[:axis]) > 1 else apart, 1
    elif old[axis] % length:
        return None
    for at in range(len(shape) if length else 0):
        if prod(shape[at + 1 :]) == apart and shape[at] % length == 0:
            blocks = methodcaller("reshape", resized(shape, at, shape[at] // length))
            return _moved(b, inner, move, blocks)._replace(axis=at, block=length)
    return None


def _part_taken(node: Node, part: Value) -> list[slice]:
    taken, attrs = [slice(None)] * part.ndim, node.attrs
    if node.op == "split":
        axis = attrs.get("axis", 0)
        start = sum(attrs["sections"][: node.outputs.index(part)])
        taken[axis] = slice(start, start + part.shape[axis])
        return taken
    steps = attrs.get("strides") or [1] * len(attrs["axes"])
    for axis, *bounds in zip(attrs["axes"], attrs["starts"], attrs["ends"], steps, strict=True):
        taken[axis] = slice(*bounds)
    return taken


def _cut(b: Builder, inner: Widening, taken: list[slice]) -> Widening | None:
    move, along = itemgetter(tuple(taken)), taken[inner.axis]
    if inner.has_one_scale or not inner.block:
        return _moved(b, inner, move, None if inner.has_one_scale else itemgetter(along))
    whole = range(inner.levels.shape[inner.axis])
    return _moved(b, inner, move, move) if whole[along] == whole else None


def _moved(
    b: Builder, inner: Widening, move: Callable[[Any], Any], of_scales: Callable[[Any], Any] | None
) -> Widening:
    scales = tuple(_changed(b, each, of_scales) if of_scales else each for each in inner.scales)
    return inner._replace(levels=_changed(b, inner.levels, move), scales=scales)


def _changed(b: Builder, x: Value, move: Callable[[Any], Any]) -> Value:
    shape = move(np.broadcast_to(np.int8(0), x.shape)).shape
    return derived(b, x.name, shape, x.dtype, move, x)
