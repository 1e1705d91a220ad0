"""The graph that every model file becomes: registry operators on tensors of fixed shapes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, TypeAlias, TypeVar

from xpusim.memory.dtypes import DType
from xpusim.numerics.arrays import Array, Shape

T = TypeVar("T")
Loader: TypeAlias = Callable[[], Array]

# The one operator that is not in the registry: the same memory under another shape. With the
# attributes `strides` and `offset`, in elements from its input's first, it is any view of it.
RESHAPE = "reshape"
# It begins the name of an output that is not the model's, and only keeps the work behind it.
HIDDEN = "\0"


@dataclass(slots=True, eq=False, repr=False)
class Value:
    """A tensor. `source` defines its values, whatever passes later do to the graph.

    A `constant` depends on no input. Where a pass has made it stand for a tensor of the model as
    it was read, that is its `origin`; `channels_last` says that it holds that one as NHWC.
    One that is `stored` is read from a file or an array, and not generated.
    """

    name: str
    shape: Shape
    dtype: DType
    source: "Node | Loader | None" = None
    constant: bool = False
    origin: "Value | None" = None
    channels_last: bool = False
    stored: bool = False
    cached: Array | None = None
    # An int16 weight's levels before rounding, where that may spoil its products.
    unrounded: "Value | None" = None
    # Where it holds the levels of its `origin`: the one number that they are multiplied by.
    scale: "Value | None" = None
    # Those of a view, in elements; None where it is row-major.
    strides: Shape | None = None
    # The corner of an input that is given, where the rest is room for a cache to grow.
    filled: Shape | None = None
    # A weight's values, read only as they are touched, where `source` would read them all.
    mapped: Loader | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(prod(self.shape))

    def __repr__(self) -> str:
        return f"'{self.name}' {self.dtype}{list(self.shape)}"


Argument: TypeAlias = Value | tuple[Value, ...] | None


@dataclass(slots=True, eq=False)
class Node:
    """One call of an operator. `layer` is the model's name for it, and `fused` what it absorbed."""

    op: str
    args: tuple[Argument, ...]
    attrs: Mapping[str, Any]
    outputs: tuple[Value, ...]
    layer: str
    fused: tuple[str, ...] = ()
    inputs: list[Value] = field(init=False)

    def __post_init__(self) -> None:
        self.inputs = flatten(self.args)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def arg(self, position: int) -> Value | None:
        """A single, optional input."""
        given = self.args[position] if position < len(self.args) else None
        return given if isinstance(given, Value) else None


@dataclass(slots=True)
class Graph:
    """Nodes are in running order. A value that no node makes is an input or a weight."""

    inputs: list[Value]
    nodes: list[Node]
    outputs: dict[str, Value]

    def with_nodes(self, nodes: Iterable[Node]) -> "Graph":
        """The graph of these nodes, less those that no output needs."""
        needed, kept = set(self.outputs.values()), []
        for node in reversed(list(nodes)):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return Graph(self.inputs, kept[::-1], self.outputs)

    def weights(self) -> list[Value]:
        made = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        return [value for value in dict.fromkeys(self._reads()) if value not in made]

    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def readers(self) -> Mapping[Value, list[Node | None]]:
        """Each value's readers, once for each use. None stands for the model's caller."""
        readers: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                readers[value].append(node)
        for value in self.outputs.values():
            readers[value].append(None)
        return readers

    def _reads(self) -> Iterator[Value]:
        for node in self.nodes:
            yield from node.inputs
        yield from self.outputs.values()


def flatten(args: Iterable[Argument]) -> list[Value]:
    values: list[Value] = []
    for arg in args:
        if isinstance(arg, Value):
            values.append(arg)
        elif arg is not None:
            values += arg
    return values


def map_args(
    args: Iterable[Argument], convert: Callable[[Value], T]
) -> tuple[T | tuple[T, ...] | None, ...]:
    return tuple(
        convert(a) if isinstance(a, Value) else None if a is None else tuple(map(convert, a))
        for a in args
    )
