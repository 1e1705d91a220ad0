"""A kernel's inputs and outputs by flat names, in which the tensors of a list are xs[0], xs[1]."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from xpusim.memory import Buffer, SelectedRows, Tensor
from xpusim.numerics.arrays import Shape

T = TypeVar("T")
# A list is an input that takes a list of tensors.
Shapes: TypeAlias = Mapping[str, Shape | list[Shape]]


def flat(operands: Mapping[str, Any]) -> dict[str, Any]:
    def items(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, list):
            yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
        else:
            yield name, value

    return dict(item for name, value in operands.items() for item in items(name, value))


def grouped(operands: Mapping[str, T], like: Mapping[str, object]) -> dict[str, T | list[T]]:
    """The reverse of `flat`, with a list wherever `like` has one."""
    return {
        name: [operands[each] for each in flat({name: value})]
        if isinstance(value, list)
        else operands[name]
        for name, value in like.items()
    }


def parameter_of(name: str) -> str:
    return name.partition("[")[0]


def named_outputs(result: Any, names: Sequence[str]) -> dict[str, Tensor]:
    """A result's tensors: under its own keys or fields, else these names, else out0, out1."""
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if not isinstance(result, Mapping):
        values = list(result) if isinstance(result, tuple | list) else [result]
        if len(names) != len(values):
            names = ["out"] if len(values) == 1 else [f"out{i}" for i in range(len(values))]
        result = dict(zip(names, values, strict=True))
    outputs = {}
    for name, value in flat(result).items():
        if isinstance(value, SelectedRows):
            value = value.value
        elif isinstance(value, Buffer):
            value = Tensor((value.size,), value.dtype, value)
        if isinstance(value, Tensor):
            outputs[str(name)] = value
    return outputs
