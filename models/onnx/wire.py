"""Parsing an ONNX file without reading its weights.

Protobuf's own parser copies every byte. So the fields that lead to tensors are walked here, large
payloads are cut out, and only what is left is parsed.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from xpusim.devices import InvalidArgument, Unimplemented

MAX_NESTING = 15
_LARGE = 1024
# A level is a node, an attribute and a graph. The innermost graph's nodes may still hold tensors.
_MAX_DEPTH = 3 * MAX_NESTING + 4
# For each kind of message, the fields that can hold tensors, by their numbers in onnx.proto.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_DATA_TYPE, _FLOAT_DATA, _RAW_DATA, _DOUBLE_DATA, _DOC_STRING = 2, 4, 9, 10, 12
# Other lists of numbers are varints, but these types' are stored as they are in memory.
_PLAIN_LISTS: dict[int, int] = {
    onnx.TensorProto.FLOAT: _FLOAT_DATA,
    onnx.TensorProto.DOUBLE: _DOUBLE_DATA,
}
_PAYLOADS = (_FLOAT_DATA, 5, 6, 7, _RAW_DATA, _DOUBLE_DATA, 11)
_MARK = "\0payload "


class Payload(NamedTuple):
    """Where a whole TensorProto lies, and its elements if they are plain little-endian bytes."""

    message: range
    raw: range | None


class _Field(NamedTuple):
    number: int
    start: int
    body: int
    end: int
    delimited: bool


class Skeleton:
    """A model whose large tensors are left in the file."""

    def __init__(self, source: Callable[[], memoryview], label: str) -> None:
        self._source, self._data = source, (data := source())
        self._label = label
        self._payloads: dict[str, Payload] = {}
        try:
            self.model = onnx.ModelProto.FromString(self._strip("model", 0, len(data), 0))
        except (DecodeError, IndexError, UnicodeDecodeError) as error:
            raise InvalidArgument(f"{label} {_diagnosis(data, error)}.") from None
        del self._data

    def read(self, where: range) -> memoryview:
        return self._source()[where.start : where.stop]

    def payload(self, tensor: onnx.TensorProto) -> Payload | None:
        """None where the tensor still holds its own."""
        return self._payloads.get(tensor.doc_string)

    def _strip(self, kind: str, start: int, end: int, depth: int) -> bytes:
        if depth > _MAX_DEPTH:
            raise too_deep(self._label)
        if kind == "tensor":
            return self._strip_tensor(start, end)
        parts: list[bytes | memoryview] = []
        for field in self._fields(start, end):
            if field.end - field.body > _LARGE and (child := _CHILDREN[kind].get(field.number)):
                body = self._strip(child, field.body, field.end, depth + 1)
                parts += [self._data[start : field.start], _delimited(field.number, body)]
                start = field.end
        return b"".join([*parts, self._data[start:end]])

    def _strip_tensor(self, start: int, end: int) -> bytes:
        data, fields = self._data, list(self._fields(start, end))
        payloads = [field for field in fields if field.number in _PAYLOADS]
        lists = [_PLAIN_LISTS.get(data[f.body]) for f in fields if f.number == _DATA_TYPE]
        raw = None
        if len(payloads) == 1 and payloads[0].number in (_RAW_DATA, *lists):
            raw = range(payloads[0].body, payloads[0].end) if payloads[0].delimited else None
        mark = f"{_MARK}{len(self._payloads)}"
        self._payloads[mark] = Payload(range(start, end), raw)
        header = (data[f.start : f.end] for f in fields if f.number not in _PAYLOADS)
        return b"".join([*header, _delimited(_DOC_STRING, mark.encode())])

    def _fields(self, position: int, end: int) -> Iterator[_Field]:
        data = self._data
        while position < end:
            start = position
            key, body = _read_varint(data, position)
            wire_type = key & 7
            if wire_type == 2:
                length, body = _read_varint(data, body)
                position = body + length
            elif wire_type == 0:
                position = _read_varint(data, body)[1]
            elif wire_type in (1, 5):
                position = body + (8 if wire_type == 1 else 4)
            else:
                raise DecodeError(f"byte {start:,} starts no field")
            if position > end:
                raise DecodeError(f"a field runs {position - end:,} bytes past its end")
            yield _Field(key >> 3, start, body, position, wire_type == 2)


def too_deep(label: str) -> Unimplemented:
    return Unimplemented(
        f"{label} nests graphs more than {MAX_NESTING} deep, which is the limit; export it with "
        "fewer branches inside branches."
    )


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise DecodeError(f"the number before byte {position:,} has no end")


def _delimited(number: int, body: bytes) -> bytes:
    encoded = bytearray()
    for value in (number << 3 | 2, len(body)):
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded) + body


def _diagnosis(data: memoryview, error: Exception) -> str:
    start = bytes(data[:32])
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the model; fetch it with `git lfs pull`"
    if start.startswith((b"PK", b"\x80")):
        return "is a zip archive or a pickle, such as a PyTorch checkpoint; export it to ONNX"
    cause = "it ends inside a field" if isinstance(error, IndexError) else error
    return f"is truncated, damaged or not an ONNX file ({cause}); download or export it again"
