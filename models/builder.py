"""Writing a graph node by node, with each result's shape known at once."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from xpusim.configs.units import format_size
from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.memory.buffer import as_shape
from xpusim.memory.dtypes import DType, as_dtype
from xpusim.models.evaluation import SMALL_BYTES, evaluate, pick_from_fills, steps_to
from xpusim.models.graph import RESHAPE, Loader, Node, Value
from xpusim.models.recording import Recorder
from xpusim.numerics.arrays import Array, Shape

Operand: TypeAlias = Value | Sequence[Value] | None

# What may be computed while a model is read, to learn a shape: one tensor, such as an attention
# mask; that many times as much for all those behind one shape; and a list of sizes or axes.
_MAX_TENSOR_BYTES = 2**24
_MAX_TENSORS = 16
_MAX_LIST = 2**16
# A tensor may also be as large as the stored ones behind it would be in the widest type.
_WIDENING = 8


class Builder:
    """New nodes belong to `layer`. `notes` are for the report."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.nodes: list[Node] = []
        self.notes: list[str] = []
        self.layer = ""
        # Whether the graph holds only for the values that its inputs now have.
        self.has_read_inputs = False

    def op(self, op: str, /, *operands: Operand, **attrs: object) -> Value:
        """Call a registry operator, with its inputs by position. Gives its first result."""
        return self.ops(op, *operands, **attrs)[0]

    def ops(self, op: str, /, *operands: Operand, **attrs: object) -> tuple[Value, ...]:
        args = tuple(a if a is None or isinstance(a, Value) else tuple(a) for a in operands)
        plain = {name: _hashable(value) for name, value in attrs.items()}
        node = Node(op, args, plain, (), self.layer)
        constant = all(value.constant for value in node.inputs)
        node.outputs = tuple(
            Value(self.layer, output.shape, output.dtype, node, constant)
            for output in self.recorder.of(node).outputs
        )
        self.nodes.append(node)
        return node.outputs

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        """A view, which costs nothing. One dimension may be -1."""
        dims = asked = [int(dim) for dim in shape]
        if dims.count(-1) == 1 and (rest := -prod(dims)) > 0:
            dims = [x.size // rest if dim == -1 else dim for dim in dims]
        if min(dims, default=0) < 0 or prod(dims) != x.size:
            raise InvalidArgument(f"{x} has {x.size:,} elements, so it cannot become {asked}.")
        return x if tuple(dims) == x.shape else self.op(RESHAPE, x, shape=as_shape(dims))

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        """A view where no element moves."""
        axes = [int(axis) for axis in perm]
        if sorted(axes) == list(range(x.ndim)):
            moved = [axis for axis in axes if x.shape[axis] != 1]
            if moved == sorted(moved):
                return self.reshape(x, [x.shape[axis] for axis in axes])
        return self.op("transpose", x, perm=axes)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype else self.op("cast", x, dtype=dtype.name)

    def constant(self, values: ArrayLike, dtype: DType | None = None) -> Value:
        array = np.asarray(values, dtype.numpy if dtype else None)
        value = self.weight(self.layer, array.shape, as_dtype(array.dtype), lambda: array)
        value.stored = True
        return value

    def weight(self, name: str, shape: Shape, dtype: DType, load: Loader) -> Value:
        """A constant whose values are read only when they are needed."""
        return Value(name, shape, dtype, load, constant=True)

    def known(self, value: Value) -> Array:
        """The values of a tensor that follows from constants and from the inputs given."""
        is_small = value.stored and value.constant and value.nbytes <= SMALL_BYTES
        if value.cached is None and is_small and callable(value.source):
            value.cached = value.source()  # as most shapes and scalars are
        if value.cached is None:
            if _beyond_limits(value):
                pick_from_fills(self.recorder.evaluator, value)
                _require_little_expansion(value)
            self.has_read_inputs |= not value.constant
        return evaluate(self.recorder.evaluator, value)

    def is_fixed(self, value: Value) -> bool:
        """Whether it follows from small constants alone, so that it can become an attribute."""
        return value.constant and (value.cached is not None or not _beyond_limits(value))

    def numbers(self, value: Value) -> list[Any]:
        """A list of sizes, scales or axes."""
        if value.size > _MAX_LIST:
            raise InvalidArgument(
                f"{value} stands for a list of sizes or axes, and the limit is {_MAX_LIST:,} "
                "numbers; export the model again."
            )
        return list(self.known(value).reshape(-1).tolist())

    def ints(self, value: Value) -> list[int]:
        return [int(each) for each in self.numbers(value)]


def _require_little_expansion(wanted: Value) -> None:
    stored = [step for step in steps_to([wanted]) if isinstance(step, Value) and step.stored]
    limit = max(_MAX_TENSOR_BYTES, _WIDENING * sum(value.nbytes for value in stored))
    if excess := _beyond_limits(wanted, limit):
        raise Unimplemented(
            f"A shape depends on the values of {excess}. Shapes must follow from the inputs' "
            "shapes, from stored tensors and from small ones; cut the model before this node."
        )
    for value in stored:
        if callable(value.source):
            value.source()  # one whose file lacks it must fail before anything is expanded


def _beyond_limits(wanted: Value, limit: int = _MAX_TENSOR_BYTES) -> str | None:
    """What is too large to compute for it, from the shapes alone. `limit` is for one tensor."""
    total, total_limit = 0, _MAX_TENSORS * limit
    for step in steps_to([wanted]):
        for value in step.outputs if isinstance(step, Node) else (step,):
            total += value.nbytes
            if value.nbytes > limit:
                return f"{value}, which is over the limit of {format_size(limit)}"
            if total > total_limit:
                return f"tensors that together are over the limit of {format_size(total_limit)}"
    return None


def _hashable(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    return tuple(map(_hashable, value)) if isinstance(value, (list, tuple, range)) else value
