"""Opening a model, whichever its format."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.models.files import ModelFile, mapped

if TYPE_CHECKING:
    from onnx import ModelProto

_PADDLE_SUFFIXES = (".json", ".pdiparams", ".pdmodel")


def files_of(path: Path) -> list[Path]:
    """A model's own file, and those of its weights."""
    if path.suffix.lower() in _PADDLE_SUFFIXES:
        return [path, path.with_suffix(".pdiparams")]
    from xpusim.models.onnx.reader import external_files

    return [path, *filter(os.path.exists, external_files(mapped(path), path))]


def open_model(path: Path) -> ModelFile:
    suffix = path.suffix.lower()
    old, new = path.with_suffix(".pdmodel"), path.with_suffix(".json")
    if suffix == ".pdmodel" or (suffix == ".pdiparams" and old.is_file() and not new.is_file()):
        raise Unimplemented(
            f"{path} belongs to a model in the format of Paddle 2, which xpusim does not read. "
            f"Convert it to {new.name} with Paddle 3, as docs/models.md shows under "
            '"Models from Paddle 2".'
        )
    if suffix == ".pdiparams":
        raise InvalidArgument(f"{path} holds only weights; name {new}.")
    if suffix == ".json":
        from xpusim.models.paddle.reader import PaddleFile

        return PaddleFile(mapped(path), path)
    return _open_onnx(mapped(path), path)


def _open_onnx(data: memoryview, path: Path) -> ModelFile:
    from xpusim.models.onnx.reader import OnnxFile  # onnx is slow to import

    return OnnxFile(data, path)


def open_in_memory(model: "ModelProto") -> tuple[str, ModelFile]:
    """Its external data, if it has any, is looked for in the working folder."""
    from google.protobuf.message import EncodeError
    from onnx import ModelProto

    from xpusim.models.onnx.text import as_text

    if not isinstance(model, ModelProto):
        raise InvalidArgument(
            f"A target is a name, a path, a function or an onnx.ModelProto, not {type(model)}."
        )
    try:
        data = model.SerializeToString()
    except (EncodeError, ValueError):
        raise InvalidArgument(
            "The model is over protobuf's 2 GiB; save it with external data, and give its path."
        ) from None
    return as_text(model.graph.name) or "model", _open_onnx(memoryview(data), Path("model"))
