"""Inputs by name: arrays, arrays still in their files, and bare shapes."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from xpusim.configs import XpusimError
from xpusim.memory.buffer import ShapeLike, as_shape
from xpusim.memory.dtypes import DType, DTypeLike, as_dtype, bfloat16
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.host import require_host_memory
from xpusim.numerics.arrays import Array, Shape

_DAMAGE = (
    ValueError,
    EOFError,
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
    RuntimeError,
)


@dataclass(frozen=True)
class Shaped:
    """An input given by shape alone. Its type defaults to the one that the operator expects."""

    shape: ShapeLike
    dtype: DTypeLike | None = None


@dataclass(frozen=True)
class Stored:
    """An array in a file. Only its header is read until `load`."""

    label: str
    shape: Shape
    stored_dtype: np.dtype[np.generic]
    stored_bytes: int
    read: Callable[[], Array]
    # An archive may hold spare arrays, but a file that was given a name is meant to be used.
    named: bool = False

    @property
    def dtype(self) -> DType:
        """Raises for an array that cannot be used, so that spare ones do no harm."""
        if self.stored_dtype.hasobject:
            raise InvalidArgument(
                f"{self.label} holds pickled objects, which are never loaded; save a numeric array."
            )
        if self.stored_bytes < prod(self.shape) * self.stored_dtype.itemsize:
            raise InvalidArgument(f"{self.label} is truncated; save it again.")
        try:
            return as_dtype(self.stored_dtype)
        except InvalidArgument as error:
            raise InvalidArgument(f"{self.label}: {error.args[0]}") from None

    def load(self) -> Array:
        dtype = self.dtype
        require_host_memory(self.stored_bytes, self.label)
        with _reading(self.label):
            array = self.read()
        return array.view(dtype.numpy) if dtype is bfloat16 else array


def load_arrays(path: str | Path) -> dict[str, Array]:
    """The arrays of an `.npz` file, with bfloat16 restored."""
    return {name: stored.load() for name, stored in open_npz(Path(path)).items()}


def open_npz(path: Path) -> dict[str, Stored]:
    def read(member: str) -> Array:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return npy.read_array(file)

    arrays = {}
    with _reading(str(path)):
        if _starts_with(path, npy.MAGIC_PREFIX):
            raise InvalidArgument(f"{path} holds one unnamed array; use --input NAME={path}.")
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                if name != member.filename and not name.startswith("__MACOSX/"):
                    with archive.open(member) as file:
                        label = f"'{name}' in {path}"
                        arrays[name] = _header(
                            file, label, member.file_size, partial(read, member.filename)
                        )
    return arrays


def open_npy(path: Path) -> Stored:
    with _reading(str(path)):
        if _starts_with(path, b"PK"):
            raise InvalidArgument(f"{path} is an archive of named arrays; use --inputs {path}.")
        with path.open("rb") as file:
            return replace(
                _header(file, str(path), path.stat().st_size, partial(np.load, path)), named=True
            )


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        start = file.read(len(npy.MAGIC_PREFIX))
    if start.startswith(b"\x80"):
        raise InvalidArgument(f"{path} is a pickle, which is never loaded; save it with np.savez.")
    return start.startswith(magic)


def _header(file: IO[bytes], label: str, file_bytes: int, read: Callable[[], Array]) -> Stored:
    first_version = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(
        file
    )
    return Stored(label, as_shape(shape), dtype, file_bytes - file.tell(), read)


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except XpusimError:
        raise
    except OSError as error:
        raise InvalidArgument(f"Cannot read {label}: {error.strerror or error}.") from None
    except _DAMAGE as error:
        raise InvalidArgument(
            f"{label} is truncated, damaged or not a NumPy file ({error}); save it again with "
            "np.savez or np.save."
        ) from None
