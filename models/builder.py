"""Writing a graph node by node, with each result's shape known at once."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.memory.buffer import as_shape
from xpusim.memory.dtypes import Array, DType, Shape, as_dtype
from xpusim.models.evaluation import evaluate
from xpusim.models.graph import RESHAPE, Loader, Node, Value, flatten
from xpusim.models.probe import Prober

Operand: TypeAlias = Value | Sequence[Value] | None

# A shape may be worked out from tensors up to this size, such as an attention mask.
_SHAPE_SOURCE_BYTES = 2**24


class Builder:
    """New nodes belong to `layer`. `notes` are for the report."""

    def __init__(self, prober: Prober) -> None:
        self.prober = prober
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
        constant = all(value.constant for value in flatten(args))
        node.outputs = tuple(
            Value(self.layer, output.shape, output.dtype, node, constant)
            for output in self.prober.of(node).outputs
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
        return self.weight(self.layer, array.shape, as_dtype(array.dtype), lambda: array)

    def weight(self, name: str, shape: Shape, dtype: DType, load: Loader) -> Value:
        """A constant whose values are read only when they are needed."""
        return Value(name, shape, dtype, load, constant=True)

    def known(self, value: Value) -> Array:
        """The values of a constant, or of a small tensor that follows from the inputs given."""
        if value.cached is None and not value.constant:
            _require_small_sources(value)
            self.has_read_inputs = True
        return evaluate(self.prober.evaluator, value)

    def ints(self, value: Value) -> list[int]:
        return [int(each) for each in self.known(value).reshape(-1)]


def _require_small_sources(wanted: Value) -> None:
    pending, seen = [wanted], {wanted}
    while pending:
        value = pending.pop()
        if value.nbytes > _SHAPE_SOURCE_BYTES:
            raise Unimplemented(
                f"A shape depends on the values of {value}. Shapes must follow from the inputs' "
                "shapes and from small tensors; cut the model before this node."
            )
        if isinstance(value.source, Node) and value.cached is None:
            pending += [each for each in value.source.inputs if each not in seen]
            seen.update(value.source.inputs)


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple | range) else value
