"""A ProgramDesc's blocks, as plain variables and operators."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from xpusim.configs.units import format_size
from xpusim.devices import InvalidArgument, Unimplemented

# A program holds no weights. Most of its bytes are Python call stacks, a few KiB an operator.
MAX_BYTES = 2**28
MAX_ENTRIES = 2**21
# What inference needs of Paddle's framework.proto: name, number and type, with * for a list.
# A message inside another is left as bytes, so that none is expanded before it is counted.
_SCHEMA = {
    "Program": "blocks 1 bytes*",
    "Block": "variables 3 bytes*, operators 4 bytes*",
    "Variable": "name 1 bytes, type 2 bytes, persistable 3 bool",
    "Type": "kind 1 int32, dense 3 bytes",
    "Dense": "tensor 1 bytes",
    "Tensor": "element 1 int32, dims 2 int64*",
    "Operator": "inputs 1 bytes*, outputs 2 bytes*, type 3 bytes, attributes 4 bytes*",
    "Slot": "name 1 bytes, variables 2 bytes*",
    "Attribute": "name 1 bytes, kind 2 int32, i 3 int32, f 4 float, s 5 bytes, ints 6 int32*, "
    "floats 7 float*, strings 8 bytes*, b 10 bool, bools 11 bool*, block 12 int32, l 13 int64, "
    "blocks 14 int32*, longs 15 int64*, doubles 16 double*, variable 17 bytes, "
    "variables 18 bytes*, double 19 double, scalar 20 bytes, scalars 21 bytes*",
    "Scalar": "kind 1 int32, b 2 bool, i 3 int64, r 4 double",
}
# The field that holds an attribute's value, in the order of the kinds' numbers.
_HOLDERS = (
    "i f s ints floats strings b bools block l blocks longs doubles variable variables double "
    "scalar scalars"
)
_ATTRIBUTE_FIELDS = dict(enumerate(_HOLDERS.split()))
_SCALAR_FIELDS = {1: "b", 2: "i", 3: "r"}
# Paddle puts these on every operator.
_BOOKKEEPING = {
    b"op_callstack",
    b"op_device",
    b"op_namescope",
    b"op_role",
    b"op_role_var",
    b"with_quant_attr",
}
_DENSE_TENSOR, _TENSOR_ARRAY = 7, 13


class Variable(NamedTuple):
    """A dense tensor. `element` is the code of its type."""

    dims: tuple[int, ...]
    element: int
    persistable: bool


class Named(NamedTuple):
    """An attribute whose value is in variables."""

    variables: list[str]


class Operator(NamedTuple):
    """Each of its named slots holds a list of variables. Empty slots are left out."""

    type: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attrs: dict[str, Any]


class StoredBlock(NamedTuple):
    """`arrays` are the names of its tensor arrays."""

    variables: dict[str, Variable]
    arrays: list[str]
    operators: list[Operator]


def read_blocks(data: memoryview, path: Path) -> list[StoredBlock]:
    if len(data) > MAX_BYTES:
        raise Unimplemented(
            f"{path} has {format_size(len(data))}, and the limit for a program is "
            f"{format_size(MAX_BYTES)}. Name the program and not its weights, or export it again "
            "with its large constants as parameters."
        )
    parser = _Parser(path)
    try:
        blocks = _parse("Program", bytes(data)).blocks
        if not blocks:
            raise DecodeError("it has no block of operators" if data else "it is empty")
        return [parser.block(each) for each in parser.each("Block", blocks)]
    except DecodeError as error:
        raise InvalidArgument(f"{path} {_diagnosis(data, error)}.") from None


class _Parser:
    def __init__(self, path: Path) -> None:
        self._path, self._entries = path, 0

    def each(self, kind: str, encoded: Any) -> Iterator[Any]:
        return (_parse(kind, each) for each in self._counted(encoded))

    def block(self, message: Any) -> StoredBlock:
        operators = [self.operator(each) for each in self.each("Operator", message.operators)]
        block = StoredBlock({}, [], operators)
        for variable in self.each("Variable", message.variables):
            name, stated = _text(variable.name), _parse("Type", variable.type)
            if stated.kind == _DENSE_TENSOR:
                tensor = _parse("Tensor", _parse("Dense", stated.dense).tensor)
                dims = tuple(self._counted(tensor.dims))
                block.variables[name] = Variable(dims, tensor.element, variable.persistable)
            elif stated.kind == _TENSOR_ARRAY:
                block.arrays.append(name)
        return block

    def operator(self, message: Any) -> Operator:
        if not message.type:
            raise DecodeError("an operator has no type")
        attrs = {
            _text(each.name): self._value(each)
            for each in self.each("Attribute", message.attributes)
            if each.name not in _BOOKKEEPING
        }
        inputs, outputs = self._slots(message.inputs), self._slots(message.outputs)
        return Operator(_text(message.type), inputs, outputs, attrs)

    def _slots(self, encoded: Any) -> dict[str, list[str]]:
        slots = (slot for slot in self.each("Slot", encoded) if slot.variables)
        return {_text(slot.name): self._texts(slot.variables) for slot in slots}

    def _value(self, attribute: Any) -> Any:
        if attribute.kind not in _ATTRIBUTE_FIELDS:
            raise DecodeError(f"the attribute '{_text(attribute.name)}' is of no known kind")
        field = _ATTRIBUTE_FIELDS[attribute.kind]
        value = getattr(attribute, field)
        match field:
            case "s":
                return _text(value)
            case "strings":
                return self._texts(value)
            case "variable":
                return Named([_text(value)])
            case "variables":
                return Named(self._texts(value))
            case "scalar":
                return _scalar(_parse("Scalar", value))
            case "scalars":
                return [_scalar(each) for each in self.each("Scalar", value)]
        return value if isinstance(value, int | float) else list(self._counted(value, 16))

    def _texts(self, encoded: Any) -> list[str]:
        return [_text(each) for each in self._counted(encoded)]

    def _counted(self, items: Any, per_entry: int = 1) -> Any:
        self._entries += len(items) // per_entry
        if self._entries > MAX_ENTRIES:
            raise Unimplemented(
                f"{self._path} has over {MAX_ENTRIES:,} variables, operators, operands and "
                "attributes, which is the limit; export a smaller part of the model."
            )
        return items


def _scalar(message: Any) -> Any:
    """None for a complex one, whose operator is refused by its type."""
    return (
        getattr(message, _SCALAR_FIELDS[message.kind]) if message.kind in _SCALAR_FIELDS else None
    )


def _text(encoded: bytes) -> str:
    return encoded.decode(errors="backslashreplace")


def _parse(kind: str, encoded: bytes) -> Any:
    return _classes()[kind].FromString(encoded)


@cache
def _classes() -> dict[str, Any]:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="pdmodel.proto", syntax="proto2")
    for kind, fields in _SCHEMA.items():
        message = file.message_type.add(name=kind)
        for name, number, holds in map(str.split, fields.split(",")):
            message.field.add(
                name=name,
                number=int(number),
                type=field_type.Type.Value(f"TYPE_{holds.rstrip('*').upper()}"),
                label=field_type.LABEL_REPEATED if "*" in holds else field_type.LABEL_OPTIONAL,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return {
        kind: message_factory.GetMessageClass(pool.FindMessageTypeByName(kind)) for kind in _SCHEMA
    }


def _diagnosis(data: memoryview, error: DecodeError) -> str:
    start = bytes(data[:32])
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer; fetch it with `git lfs pull`"
    if start.startswith(b'{"'):
        return "is JSON, as the programs of Paddle 3 are; give it the suffix .json"
    cause = "its fields cannot be parsed" if "parsing" in str(error) else error
    return (
        f"is truncated, damaged, encrypted or no Paddle program ({cause}); download or export it "
        "again"
    )
