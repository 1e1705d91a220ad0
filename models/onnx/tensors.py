"""ONNX's types and stored tensors, inside the file or beside it."""

from functools import partial
from math import prod
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.memory.buffer import as_shape
from xpusim.memory.dtypes import ALL_DTYPES, Array, DType, Shape
from xpusim.models.files import mapped
from xpusim.models.graph import Value
from xpusim.models.onnx.wire import Skeleton

_SPELLINGS = {"float32": "FLOAT", "float64": "DOUBLE"}
_DTYPES = {
    TensorProto.DataType.Value(_SPELLINGS.get(dtype.name, dtype.name.upper())): dtype
    for dtype in ALL_DTYPES
}


def dtype_of(code: int, what: str = "A tensor") -> DType:
    if code not in _DTYPES:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if known else f"number {code}"
        raise Unimplemented(
            f"{what} has the type {name}, which no device has; export the model with "
            "floats of 16 bits or more, or integers of 8 bits or more."
        )
    return _DTYPES[code]


class Tensors:
    """`external` holds the bytes that the model needs of each file beside it."""

    def __init__(self, skeleton: Skeleton, path: Path) -> None:
        self._skeleton = skeleton
        self._path = path
        self._located: dict[str, Path] = {}
        self._maps: dict[Path, memoryview] = {}
        self.external: dict[Path, int] = {}

    def value(self, tensor: TensorProto, name: str | None = None) -> Value:
        """A weight whose size has been checked, but whose values have not been read."""
        name = name or tensor.name
        dtype = dtype_of(tensor.data_type, f"The weight '{name}'")
        if min(tensor.dims, default=0) < 0:
            raise InvalidArgument(f"The weight '{name}' has the shape {list(tensor.dims)}.")
        shape = as_shape(tensor.dims)
        value = Value(name, shape, dtype, constant=True)
        payload = self._skeleton.payload(tensor)
        if tensor.data_location == TensorProto.EXTERNAL:
            value.source = partial(self._read_external, *self._locate(tensor, value), shape, dtype)
        elif payload and payload.raw is not None:
            _require_size(value, len(payload.raw))
            value.source = partial(_view, payload.raw, shape, dtype)
        elif payload:
            value.source = partial(_decode, payload.message, repr(value))
        elif tensor.HasField("raw_data"):
            _require_size(value, len(raw := tensor.raw_data))
            value.source = partial(_view, raw, shape, dtype)
        else:
            value.source = _decode(tensor, repr(value)).view
        return value

    def require_files(self) -> None:
        for path, needed in self.external.items():
            self._map(path, needed)

    def _locate(self, tensor: TensorProto, value: Value) -> tuple[Path, int]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        offset, length = entries.get("offset", "0"), entries.get("length", str(value.nbytes))
        if not (location and offset.isdecimal() and length.isdecimal()) or "\0" in location:
            raise InvalidArgument(
                f"The weight {value} is external, but its place is given as {entries}; export "
                "the model again."
            )
        _require_size(value, int(length))
        if location not in self._located:
            self._located[location] = self._inside_folder(location, value)
        path = self._located[location]
        self.external[path] = max(self.external.get(path, 0), int(offset) + value.nbytes)
        return path, int(offset)

    def _inside_folder(self, location: str, value: Value) -> Path:
        path = self._path.parent / location
        # A model hub's cache links both the model and its data into another folder.
        homes = (self._path.parent.resolve(), self._path.resolve().parent)
        absolute = PurePosixPath(location).is_absolute() or PureWindowsPath(location).anchor
        if absolute or not any(map(path.resolve().is_relative_to, homes)):
            raise InvalidArgument(
                f"The weight '{value.name}' is kept in '{location}', which is outside the model's "
                "folder or not relative to it. Save the model with its data beside it."
            )
        return path

    def _read_external(self, path: Path, offset: int, shape: Shape, dtype: DType) -> Array:
        end = offset + prod(shape) * dtype.itemsize
        return _view(self._map(path, end)[offset:end], shape, dtype)

    def _map(self, path: Path, needed: int) -> memoryview:
        if path not in self._maps:
            if not path.is_file():
                raise InvalidArgument(
                    f"{self._path.name} keeps weights in {path}, which is not there. Put it beside "
                    "the model; `xpusim estimate` needs only those that decide shapes."
                )
            self._maps[path] = mapped(path)
        if (size := len(self._maps[path])) < needed:
            raise InvalidArgument(
                f"{path} is truncated: it has {size:,} bytes, and the model needs {needed:,}. "
                "Download or export it again."
            )
        return self._maps[path]


def _require_size(value: Value, nbytes: int) -> None:
    if nbytes != value.nbytes:
        raise InvalidArgument(
            f"The weight {value} needs {value.nbytes:,} bytes, but {nbytes:,} are stored; export "
            "the model again."
        )


def _view(raw: bytes | memoryview, shape: Shape, dtype: DType) -> Array:
    return np.frombuffer(raw, dtype.numpy).reshape(shape)


def _decode(tensor: TensorProto | memoryview, label: str) -> Array:
    try:
        if isinstance(tensor, memoryview):
            tensor = onnx.TensorProto.FromString(bytes(tensor))
        return numpy_helper.to_array(tensor)
    except (DecodeError, ValueError) as error:
        raise InvalidArgument(
            f"The weight {label} does not hold that many values ({error}); export the model again."
        ) from None
