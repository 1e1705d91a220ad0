"""Opening a model, whichever its format. The last few are remembered until their files change."""

import hashlib
import os
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from xpusim.devices import InvalidArgument
from xpusim.kernels.registry import REGISTRY
from xpusim.models.files import MappedFile, ModelFile, file_stamp, mapped, refuse_safetensors
from xpusim.models.paddle.locations import is_paddles, program_of, weights_of
from xpusim.runner.near_misses import refuse_near_miss

if TYPE_CHECKING:
    from onnx import ModelProto

_REMEMBERED = 4
# A file this small can be rewritten within one tick of the clock, so its contents are compared.
_HASHED_BYTES = 2**20
_LIGHT_BYTES = 2**24
_files: OrderedDict[Hashable, tuple[ModelFile, Hashable]] = OrderedDict()


class OpenModel(NamedTuple):
    """A model's name and file. One that `is_light` keeps little of this machine's memory."""

    name: str
    file: ModelFile
    is_light: bool = True


def forget_files() -> None:
    _files.clear()


def files_of(path: Path) -> list[Path]:
    """A model's own file, and those of its weights."""
    refuse_near_miss(path)
    if is_paddles(path):
        return [path, weights_of(path)] if path.suffix else _open_paddle(path).paths
    refuse_safetensors(path)
    from xpusim.models.onnx.reader import external_files

    return [path, *filter(os.path.exists, external_files(MappedFile(path), path))]


def open_model(model: "Path | ModelProto") -> OpenModel:
    """The external data of a model in memory is looked for in the working folder."""
    name, source = (str(model), model) if isinstance(model, Path) else _serialised(model)
    if isinstance(source, bytes) and len(source) > _LIGHT_BYTES:
        return OpenModel(name, _open(source), is_light=False)
    key = source, REGISTRY.user_kernels()
    file, state = _files.pop(key, (None, None))
    if file is None or state != _state(file.paths):
        before = _state([source] if isinstance(source, Path) else [])
        file = _open(source)
        state = _state(file.paths)
        if before != _state([source] if isinstance(source, Path) else []):
            state = None  # it changed while it was being read
    _files[key] = file, state
    if len(_files) > _REMEMBERED:
        _files.popitem(last=False)
    return OpenModel(name, file)


def _state(paths: Sequence[Path]) -> Hashable:
    digest = hashlib.sha256()
    for path in paths[:2]:
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= _HASHED_BYTES:
                digest.update(path.read_bytes())
    return digest.digest(), *map(file_stamp, paths)


def _open(source: Path | bytes) -> ModelFile:
    if isinstance(source, Path):
        refuse_near_miss(source)
        if is_paddles(source):
            return _open_paddle(source)
        refuse_safetensors(source)
    from xpusim.models.onnx.reader import OnnxFile  # onnx is slow to import

    if isinstance(source, Path):
        return OnnxFile(MappedFile(source), source)
    return OnnxFile(lambda: memoryview(source), Path("model"))


def _open_paddle(path: Path) -> ModelFile:
    if program := program_of(path):
        raise InvalidArgument(f"{path} holds only weights; name {program}.")
    from xpusim.models.paddle.reader import PaddleFile

    return PaddleFile(mapped(path), path)


def _serialised(model: "ModelProto") -> tuple[str, bytes]:
    from google.protobuf.message import EncodeError
    from onnx import ModelProto

    from xpusim.models.onnx.text import as_text

    if not isinstance(model, ModelProto):
        raise InvalidArgument(
            f"A target is a name, a path, a function or an onnx.ModelProto, not {type(model)}."
        )
    try:
        return as_text(model.graph.name) or "model", model.SerializeToString()
    except (EncodeError, ValueError):
        raise InvalidArgument(
            "The model is over protobuf's 2 GiB; save it with external data, and give its path."
        ) from None
