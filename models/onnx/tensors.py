"""ONNX's types and stored tensors, inside the file or beside it."""

import os
import re
from collections.abc import Iterable
from functools import partial
from math import prod
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, TensorProto, numpy_helper

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.memory.buffer import as_shape
from xpusim.memory.dtypes import ALL_DTYPES, NARROW_DTYPES, DType, float32
from xpusim.models.files import mapped
from xpusim.models.graph import Value
from xpusim.models.onnx.text import as_text
from xpusim.models.onnx.wire import Skeleton
from xpusim.numerics.arrays import Array, Shape

_SPELLINGS = {
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "float8_e8m0fnu": "FLOAT8E8M0",
    "float4_e2m1fn": "FLOAT4E2M1",
}
_COUNT = re.compile(r"[0-9]{1,19}")
_DTYPES = {
    code: dtype
    for dtype in (*ALL_DTYPES, *NARROW_DTYPES)
    for name, code in TensorProto.DataType.items()  # an older onnx lacks the latest types
    if name == _SPELLINGS.get(dtype.name, dtype.name.upper().replace("_", ""))
}


def dtype_of(code: int, what: str = "A tensor") -> DType:
    if code not in _DTYPES:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if known else f"number {code}"
        raise Unimplemented(
            f"{what} has the type {name}, which no device has; export the model with "
            "real numbers of 2, 4, 8, 16, 32 or 64 bits."
        )
    return _DTYPES[code]


class Tensors:
    """Files beside the model are read piece by piece: there may be thousands, or a huge one."""

    def __init__(self, skeleton: Skeleton, path: Path) -> None:
        self._skeleton = skeleton
        self._path = path
        self._located: dict[str, Path] = {}
        self._needed_bytes: dict[Path, int] = {}

    def external_files(self, graphs: Iterable[GraphProto]) -> list[Path]:
        """Refuses any that is outside the model's folder, whether or not it will be read."""
        for graph in graphs:
            constants = (a.t for node in graph.node for a in node.attribute if a.HasField("t"))
            for tensor in (*graph.initializer, *constants):
                if tensor.data_location == TensorProto.EXTERNAL:
                    self._file(_entries(tensor).get("location", ""), tensor.name)
        return list(self._located.values())

    def value(self, tensor: TensorProto, name: str | None = None) -> Value:
        """A weight whose size has been checked, but whose values have not been read."""
        name = name or tensor.name
        dtype = dtype_of(tensor.data_type, f"The weight '{name}'")
        try:
            shape = as_shape(tuple(tensor.dims))
        except InvalidArgument:
            raise InvalidArgument(
                f"The weight '{name}' has the impossible shape {list(tensor.dims)}; export the "
                "model again."
            ) from None
        value = Value(name, shape, dtype, constant=True, stored=True)
        payload, read = self._skeleton.payload(tensor), self._skeleton.read
        if tensor.data_location == TensorProto.EXTERNAL:
            place = *self._locate(tensor, value), shape, dtype
            value.source, value.mapped = partial(self._read, *place), partial(self._map, *place)
        elif payload and payload.raw is not None:
            _require_size(value, len(where := payload.raw))
            value.source = lambda: _view(read(where), shape, dtype)
        elif payload:
            where, label = payload.message, repr(value)
            value.source = lambda: _decode(read(where), label, dtype)
        elif tensor.HasField("raw_data"):
            _require_size(value, len(raw := tensor.raw_data))
            value.source = partial(_view, raw, shape, dtype)
        elif len(tensor.float_data) == value.size and dtype is float32:  # a shortcut for scalars
            value.source = np.array(tensor.float_data[:], np.float32).reshape(shape).view
        else:
            value.source = _decode(tensor, repr(value), dtype).view
        return value

    def require_files(self) -> None:
        for path, needed in self._needed_bytes.items():
            self._require_bytes(path, needed)

    def _locate(self, tensor: TensorProto, value: Value) -> tuple[Path, int]:
        entries = _entries(tensor)
        offset, length = entries.get("offset", "0"), entries.get("length", "0")
        if not (_COUNT.fullmatch(offset) and _COUNT.fullmatch(length)):
            raise InvalidArgument(
                f"The weight {value} is external, but its place is given as {entries}; export "
                "the model again."
            )
        _require_size(value, int(length) or value.nbytes)
        path, end = self._file(entries.get("location", ""), value.name), int(offset) + value.nbytes
        self._needed_bytes[path] = max(self._needed_bytes.get(path, 0), end)
        return path, int(offset)

    def _file(self, location: str, weight: str) -> Path:
        if location not in self._located:
            if not self._is_inside_folder(location):
                raise InvalidArgument(
                    f"The weight '{weight}' is kept in '{location}', which is outside the model's "
                    "folder or not relative to it. Save the model with its data beside it."
                )
            self._located[location] = self._path.parent / location
        return self._located[location]

    def _is_inside_folder(self, location: str) -> bool:
        # Windows's rules see both kinds of slash, and drives.
        climbs = PureWindowsPath(os.path.normpath(location)).parts[:1] == ("..",)
        if not location or "\0" in location or climbs or PureWindowsPath(location).anchor:
            return False
        real = Path(os.path.realpath(self._path.parent / location))
        # A model hub's cache links both the model and its data into another folder.
        linked = real.parent == Path(os.path.realpath(self._path)).parent
        return linked or real.is_relative_to(os.path.realpath(self._path.parent))

    def _read(self, path: Path, offset: int, shape: Shape, dtype: DType) -> Array:
        nbytes = dtype.nbytes(prod(shape))
        self._require_bytes(path, offset + nbytes)
        try:
            return _view(np.fromfile(path, np.uint8, nbytes, offset=offset).data, shape, dtype)
        except OSError as error:
            raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None

    def _map(self, path: Path, offset: int, shape: Shape, dtype: DType) -> Array:
        self._require_bytes(path, end := offset + prod(shape) * dtype.itemsize)
        return _view(mapped(path)[offset:end], shape, dtype)

    def _require_bytes(self, path: Path, needed: int) -> None:
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for too long a name)
            raise InvalidArgument(
                f"{self._path.name} keeps weights in {path}, which is not there. Put it beside "
                "the model. A run needs every weight, and an estimate those that decide shapes."
            )
        if (size := path.stat().st_size) < needed:
            raise InvalidArgument(
                f"{path} is truncated: it has {size:,} bytes, and the model needs {needed:,}. "
                "Download or export it again."
            )


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: as_text(entry.value) for entry in tensor.external_data}


def _require_size(value: Value, nbytes: int) -> None:
    if nbytes != value.nbytes:
        raise InvalidArgument(
            f"The weight {value} needs {value.nbytes:,} bytes, but {nbytes:,} are stored; export "
            "the model again."
        )


def _view(raw: bytes | memoryview, shape: Shape, dtype: DType) -> Array:
    return dtype.loaded(np.frombuffer(raw, dtype.numpy), shape).reshape(shape)


def _decode(tensor: TensorProto | memoryview, label: str, dtype: DType) -> Array:
    try:
        if isinstance(tensor, memoryview):
            tensor = onnx.TensorProto.FromString(bytes(tensor))
        # Before 1.19, onnx gives bfloat16 as its bits.
        return numpy_helper.to_array(tensor).view(dtype.numpy)
    except (DecodeError, ValueError, OverflowError) as error:
        raise InvalidArgument(
            f"The weight {label} does not hold that many values ({error}); export the model again."
        ) from None
