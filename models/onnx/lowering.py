"""What a function needs to turn one ONNX node into registry operators."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from xpusim.devices import InvalidArgument
from xpusim.memory import bool_
from xpusim.models.builder import Builder
from xpusim.models.graph import Value


@dataclass(slots=True, eq=False, repr=False)
class Listed(Value):
    """One of ONNX's sequences. It passes between nodes as a tensor does, but to no operator."""

    items: tuple[Value, ...] = ()

    @classmethod
    def of(cls, items: Iterable[Value]) -> "Listed":
        return cls("", (), bool_, constant=True, items=tuple(items))

    def __repr__(self) -> str:
        return f"'{self.name}', a sequence of {len(self.items)}"


@dataclass(frozen=True)
class Subgraph:
    """Each call writes its nodes anew for these inputs. It also reads the `captured` values."""

    lower: Callable[[Sequence[Value]], list[Value]]
    captured: Sequence[Value]

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        return self.lower(inputs)


@dataclass(slots=True)
class OnnxNode:
    """`attrs` holds Python values, with strings decoded and tensors as constant Values."""

    op_type: str
    opset: int
    inputs: list[Value | None]
    attrs: dict[str, Any]
    output_names: Sequence[str]

    def __getitem__(self, position: int) -> Value:
        """An input that must be there."""
        value = self.optional(position)
        if value is None:
            raise InvalidArgument(f"Its input {position} is missing.")
        return value

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def given(self) -> list[Value]:
        """Every input of a variadic operator."""
        return [self[position] for position in range(len(self.inputs))]

    def subgraph(self, name: str) -> Subgraph:
        if not isinstance(found := self.attrs.get(name), Subgraph):
            raise InvalidArgument(
                f"Its {name.rpartition('_')[2]} is no graph; export the model again."
            )
        return found

    def wants(self, position: int) -> bool:
        """Whether an optional output is asked for."""
        return position < len(self.output_names) and bool(self.output_names[position])

    def ints(self, builder: Builder, name: str, position: int) -> list[int] | None:
        """A list that is an attribute in older opsets and an input in newer ones."""
        if name in self.attrs:
            return list(self.attrs[name])
        value = self.optional(position)
        return None if value is None else builder.ints(value)


Lowering: TypeAlias = Callable[[Builder, OnnxNode], Value | Sequence[Value | None]]
LOWERINGS: dict[str, Lowering] = {}


def lowers(*op_types: str) -> Callable[[Lowering], Lowering]:
    """Register a function that gives a node's outputs, in order."""

    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(op_types, function))
        return function

    return register


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidArgument(f"There is no axis {axis} in a tensor of rank {rank}.")
    return axis % rank
