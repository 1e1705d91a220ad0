"""The `.pdiparams` file: tensors without names, in the order of the program's sorted names.

Paddle 1 could also keep each tensor in a file of its own name.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.memory.buffer import as_shape
from xpusim.memory.dtypes import DType, int8
from xpusim.models.files import file_stamp, mapped
from xpusim.models.graph import Value
from xpusim.models.paddle.locations import weights_of
from xpusim.numerics.arrays import Array, Shape

# The format's version, the levels of LoD, the tensor's version and the description's length.
_HEADER = struct.Struct("<IQIi")
# A description is a protobuf message. These are the keys of its two fields, and the type's codes.
_TYPE_KEY, _DIM_KEY = 8, 16
TYPE_NAMES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
}
_LONGEST_DESCRIPTION = 1024


class Parameters:
    """The file is opened when the first value is read, so every `declare` comes before that."""

    def __init__(self, program: Path) -> None:
        self.path = weights_of(program)
        self.declared: dict[str, Value] = {}
        self._program = program.name
        self._may_be_apart = not program.suffix
        self._levels: set[str] = set()

    def declare(self, name: str, shape: Shape, dtype: DType, holds_levels: bool = False) -> Value:
        """Paddle's quantiser stores levels as int8, and still declares them as floats."""
        if holds_levels:
            self._levels.add(name)
        if min(shape, default=0) < 0:
            raise InvalidArgument(
                f"The parameter '{name}' has the shape {list(shape)}; export the model again."
            )
        load = partial(self._read, name)
        new = Value(name, as_shape(shape), dtype, load, constant=True, stored=True)
        value = self.declared.setdefault(name, new)
        if (value.shape, value.dtype) != (new.shape, new.dtype):
            raise InvalidArgument(f"A parameter is both {value} and {new}; export the model again.")
        return value

    def paths(self) -> list[Path]:
        return list(self._files())

    def _files(self) -> dict[Path, list[Value]]:
        values = [self.declared[name] for name in sorted(self.declared)]
        if self._may_be_apart and not self.path.is_file():
            folder = self.path.parent
            apart = {folder / value.name: [value] for value in values}
            is_beside = all(path.parent == folder for path in apart)
            if is_beside and any(map(file_stamp, apart)):
                return apart
        return {self.path: values} if values else {}

    def require_file(self) -> None:
        if self.declared:
            _ = self._payloads

    def _read(self, name: str) -> Array:
        value = self.declared[name]
        return self._payloads[name].astype(value.dtype.numpy, copy=False).reshape(value.shape)

    @cached_property
    def _payloads(self) -> dict[str, Array]:
        files = (
            _File(path, self._program, self._levels).split(values)
            for path, values in self._files().items()
        )
        return {name: payload for file in files for name, payload in file.items()}


class _File:
    def __init__(self, path: Path, program: str, levels: set[str]) -> None:
        self.path, self._program, self._levels = path, program, levels

    def split(self, values: list[Value]) -> dict[str, Array]:
        """Touches only the headers. All are checked, since one stray tensor shifts every name."""
        if not (file_stamp(self.path) and self.path.is_file()):
            raise InvalidArgument(
                f"{self._program} keeps its weights in {self.path}, which is not there. Put it "
                "beside the model. A run needs every weight, and an estimate those that decide "
                "shapes."
            )
        rest, payloads = mapped(self.path), {}
        for value in values:
            dtype, rest = self._take_header(rest, value)
            payload, rest = self._take(rest, dtype.nbytes(value.size), value)
            payloads[value.name] = np.frombuffer(payload, dtype.numpy)
        if rest:
            raise self._mismatch(f"{len(rest):,} bytes follow the last of its parameters")
        return payloads

    def _take_header(self, rest: memoryview, value: Value) -> tuple[DType, memoryview]:
        if bytes(rest[:23]) == b"version https://git-lfs":
            raise InvalidArgument(
                f"{self.path} is a Git LFS pointer; fetch it with `git lfs pull`."
            )
        header, rest = self._take(rest, _HEADER.size, value)
        *zeros, length = _HEADER.unpack(header)
        if any(zeros) or not 0 < length <= _LONGEST_DESCRIPTION:
            raise self._mismatch(f"no plain tensor starts where {value} belongs")
        description, rest = self._take(rest, length, value)
        numbers = list(_varints(description))
        fields = list(zip(numbers[::2], numbers[1::2], strict=False))
        code = dict(fields).get(_TYPE_KEY, -1)
        dtype = TYPE_NAMES.get(code, f"type {code} ")
        dims = [number for key, number in fields if key == _DIM_KEY]
        held = int8 if dtype == "int8" and value.name in self._levels else value.dtype
        # Paddle 2 writes a number or a quantiser's scales with axes of 1 that it does not declare.
        if (dtype, _squeezed(dims)) != (held.name, _squeezed(value.shape)):
            raise self._mismatch(f"it holds {dtype}{dims} where {value} belongs")
        return held, rest

    def _take(self, rest: memoryview, size: int, value: Value) -> tuple[memoryview, memoryview]:
        if len(rest) < size:
            raise InvalidArgument(
                f"{self.path} is truncated: it ends before the end of {value}. Download or export "
                "it again."
            )
        return rest[:size], rest[size:]

    def _mismatch(self, cause: str) -> InvalidArgument:
        return InvalidArgument(
            f"{self.path} does not belong to {self._program}: {cause}. Use the two files of one "
            "paddle.jit.save."
        )


def _squeezed(dims: Sequence[int]) -> list[int]:
    return [dim for dim in dims if dim != 1]


def _varints(encoded: memoryview) -> Iterator[int]:
    number = shift = 0
    for byte in encoded:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield number
            number = shift = 0
