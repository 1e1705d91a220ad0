"""What a model file offers, whatever its format, and opening one."""

import mmap
import stat
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from xpusim.configs import XpusimError
from xpusim.devices import EnforceNotMet, InvalidArgument, Unimplemented
from xpusim.memory import DType
from xpusim.memory.origins import is_users
from xpusim.models.builder import Builder
from xpusim.models.graph import Value


class Declared(NamedTuple):
    """An input. A dimension is a number, a name or None; `dims` is None if the rank is open too.

    One that `has_default` is a weight unless the caller gives it.
    """

    dims: tuple[int | str | None, ...] | None
    dtype: DType
    has_default: bool = False


class ModelFile(Protocol):
    """Opening one reads no large weight, and refuses every unsupported operator at once."""

    # Every file that it reads.
    paths: list[Path]

    @property
    def inputs(self) -> dict[str, Declared]: ...

    def require_weights(self) -> None:
        """Raise unless every weight can be read; an estimate does without them."""

    def lower(self, builder: Builder, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Write the model's nodes, and give its outputs by name."""


def mapped(path: Path) -> memoryview:
    """A file's bytes, read only as they are touched. Writing to them leaves the file as it is."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise InvalidArgument(
                f"{path} is {kind}; name a model's .onnx, .json or .pdmodel file."
            )
        if not status.st_size:
            return memoryview(b"")
        with path.open("rb") as file:
            try:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
            except OSError:  # the system refuses a writable map that is larger than its memory
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None


def refuse_safetensors(path: Path) -> None:
    """Such a file starts with the length of its header, which is JSON."""
    data = mapped(path)
    length = int.from_bytes(data[:8], "little")
    if 2 <= length <= len(data) - 8 and bytes(data[8:10]) in (b'{"', b"{}", b"{ ", b"{\n"):
        raise InvalidArgument(
            f"{path} is a safetensors file, which holds weights but no graph of operators. Export "
            "the model to ONNX and name that file, or name a script that builds the PyTorch "
            "module, as in docs/pytorch-modules.md."
        )


def file_stamp(path: Path) -> tuple[int, ...] | None:
    """What changes when a file does; None if it is not there."""
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


class MappedFile:
    """A function that gives a file's bytes. The file stays open only while they are in use."""

    def __init__(self, path: Path) -> None:
        self._path, self._stamp = path, file_stamp(path)
        self._open: Callable[[], Any] = lambda: None

    def __call__(self) -> memoryview:
        if (mapping := self._open()) is not None:
            return memoryview(mapping)
        data = mapped(self._path)
        if file_stamp(self._path) != self._stamp:
            raise InvalidArgument(f"{self._path} has changed since it was read; start again.")
        if data:
            self._open = weakref.ref(data.obj)
        return data


def refuse_unsupported(model: str, uses: Mapping[str, list[str]]) -> None:
    """`uses` maps each unsupported operator to the names of its nodes."""
    if uses:
        lines = "".join(
            f"\n  {op}: {len(nodes)} node{'s' * (len(nodes) > 1)}, such as '{nodes[0]}'"
            for op, nodes in sorted(uses.items())
        )
        raise Unimplemented(
            f"{model} uses operators that xpusim does not have:{lines}\n"
            "Export the model without them, or register your own under these names with --load. "
            "An ONNX model can also be cut short of them with --cut-from and --cut-to, or "
            "estimated past them with --skip-unknown."
        )


@contextmanager
def at_node(layer: str, op: str, inputs: Iterable[Value | None] = ()) -> Iterator[None]:
    """Name the node in any error, including those that a malformed one causes in its reader."""
    try:
        yield
    except (EnforceNotMet, LookupError, ValueError, TypeError, ArithmeticError) as error:
        if not isinstance(error, XpusimError) and _raised_by_user(error):
            raise
        given = ", ".join(repr(value) for value in inputs if value)
        where = f"Node '{layer}' ({op}{f' of {given}' if given else ''})"
        if isinstance(error, EnforceNotMet):
            error.args = (f"{where}: {error.args[0]}", *error.args[1:])
            raise
        raise InvalidArgument(
            f"{where} has inputs or attributes that do not fit together ({error}). Check the "
            "input shapes, or export the model again."
        ) from None


def _raised_by_user(error: Exception) -> bool:
    """Whether it came out of a user's kernel, whose traceback they will want."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(
        caller.f_globals["__name__"] == "xpusim.kernels.dispatch" and is_users(called)
        for caller, called in pairwise(frames)
    )
