"""What a function needs to turn one Paddle operation into registry operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.kernels.registry import REGISTRY
from xpusim.memory.dtypes import DType, as_dtype, bool_
from xpusim.models.builder import Builder
from xpusim.models.graph import Argument, Value, flatten
from xpusim.models.onnx.lowering import OnnxNode
from xpusim.models.onnx.ops import LOWERINGS as ONNX_LOWERINGS

NO_DTYPE = "Undefined(ALL_DTYPE)"
_ONNX_OPSET = 22


@dataclass(slots=True, eq=False, repr=False)
class TensorArray(Value):
    """A list that operations change in place. Loops are written out, so no device sees it."""

    items: list[Value | None] = field(default_factory=list)

    @classmethod
    def of(cls, items: Sequence[Value | None]) -> "TensorArray":
        return cls("", (), bool_, constant=True, items=list(items))

    def __repr__(self) -> str:
        return f"a tensor array of {len(self.items)}"


@dataclass(slots=True, eq=False, repr=False)
class Complex(Value):
    """A complex tensor. Devices hold its `pairs`, whose last axis has the two parts."""

    pairs: Value = field(kw_only=True)

    @classmethod
    def of(cls, pairs: Value) -> "Complex":
        return cls(pairs.name, pairs.shape[:-1], pairs.dtype, pairs=pairs)

    def __repr__(self) -> str:
        return f"'{self.name}' complex{list(self.shape)}"


def plain(value: Value) -> Value:
    """It, if an operator of the registry can take it."""
    if isinstance(value, Complex):
        raise Unimplemented(
            f"It cannot take {value}; export the model with paddle.as_real, real or abs before it."
        )
    if isinstance(value, TensorArray):
        raise Unimplemented(f"It cannot take {value}; export the model with a stack of the list.")
    return value


def tensors_behind(arguments: Sequence[Argument]) -> list[Value]:
    """The plain tensors that they are or hold."""
    held = flatten(
        item
        for each in flatten(arguments)
        for item in (each.items if isinstance(each, TensorArray) else [each])
    )
    return [each.pairs if isinstance(each, Complex) else each for each in held]


class Body(NamedTuple):
    """Each `run` writes a block's nodes anew. `captured` gives what it reads from outside."""

    run: Callable[[Sequence[Argument]], list[Argument]]
    captured: Callable[[], list[Argument]]


@dataclass(slots=True)
class PaddleNode:
    """An input is a tensor, a list of tensors or absent. Many attributes come as inputs."""

    op: str
    inputs: list[Argument]
    attrs: dict[str, Any]
    bodies: Sequence[Body] = ()

    def __getitem__(self, position: int) -> Value:
        """A tensor that must be there."""
        value = self.optional(position)
        if value is None:
            raise InvalidArgument(f"Its input {position} is missing.")
        return value

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def optional(self, position: int) -> Value | None:
        value = self.inputs[position] if self.has(position) else None
        if isinstance(value, tuple):
            raise InvalidArgument(f"Its input {position} is a list, not a tensor.")
        return value and plain(value)

    def tensors(self, position: int) -> tuple[Value, ...]:
        value = self.inputs[position] if self.has(position) else None
        return tuple(map(plain, value)) if isinstance(value, tuple) else (self[position],)

    def ints(self, builder: Builder, position: int) -> list[int]:
        """A list of integers, given as one tensor or as a tensor for each."""
        return [each for value in self.tensors(position) for each in builder.ints(value)]

    def number(self, builder: Builder, position: int) -> Any:
        return builder.known(self[position]).item()

    def dtype(self, otherwise: DType | None = None) -> DType:
        name = self.attrs["dtype"]
        return otherwise if otherwise and name == NO_DTYPE else as_dtype(str(name))


# A list holds an operation's results in order, and a tuple is one result: a list of tensors.
Results: TypeAlias = Value | list[Argument]
Lowering: TypeAlias = Callable[[Builder, PaddleNode], Results]
LOWERINGS: dict[str, Lowering] = {}
# Those that serve instead where an input is complex.
COMPLEX_LOWERINGS: dict[str, Lowering] = {}
_STAND_INS: set[str] = set()


def lowers(*ops: str) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(ops, function))
        return function

    return register


def stands_in_for(*ops: str) -> Callable[[Lowering], Lowering]:
    """As `lowers`, but an operator that the user registers under the name takes its place."""
    _STAND_INS.update(ops)
    return lowers(*ops)


def lowering_of(node: PaddleNode) -> Lowering:
    is_complex = any(isinstance(each, Complex) for each in node.inputs)
    return (COMPLEX_LOWERINGS if is_complex and node.op in COMPLEX_LOWERINGS else LOWERINGS)[
        node.op
    ]


def is_lowered(op: str, written: str) -> bool:
    """`written` is the name in the file."""
    return op in LOWERINGS and not (op in _STAND_INS and is_users(written))


def is_users(op: str) -> bool:
    """Built-ins do not count: one may share Paddle's name without sharing its operands."""
    registered = REGISTRY.canonical(op) in REGISTRY.names()
    return registered and not all(kernel.built_in for kernel in REGISTRY.kernels(op).values())


def literal(builder: Builder, values: Any, dtype: DType) -> Value:
    """Numbers of the program itself, cast as C would. `cached` tells them from a weight."""
    with np.errstate(all="ignore"):
        array = np.asarray(values).astype(dtype.numpy)
    value = builder.constant(array)
    value.cached = array
    return value


def scalar(builder: Builder, value: Value, dtype: DType) -> Value:
    """An operand of one element as a 0-d tensor of this type, without reading any weight."""
    if value.cached is not None and value.constant:
        return literal(builder, value.cached.reshape(()), dtype)
    return builder.cast(builder.reshape(value, ()), dtype)


def as_onnx(builder: Builder, op: str, inputs: Sequence[Value], attrs: dict[str, Any]) -> Value:
    """What an ONNX operator with one output gives."""
    return onnx_results(builder, op, inputs, attrs)[0]


def onnx_results(
    builder: Builder, op: str, inputs: Sequence[Value], attrs: dict[str, Any]
) -> list[Value]:
    results = ONNX_LOWERINGS[op](builder, OnnxNode(op, _ONNX_OPSET, [*inputs], attrs, ["out"]))
    return [results] if isinstance(results, Value) else flatten(results)
