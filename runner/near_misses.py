"""Naming the model's file, for a target that is only near it."""

from pathlib import Path

from xpusim.devices import InvalidArgument
from xpusim.models.paddle.locations import is_legacy, weights_of

_SUFFIXES, _MOST_SUGGESTED = (".json", ".pdmodel", ".onnx"), 4


def refuse_near_miss(path: Path) -> None:
    """Paddle's own functions take a model's folder, or its files' name without a suffix."""
    try:
        if path.is_file():
            return
        is_folder = path.is_dir()
        nearby = path.iterdir() if is_folder else (Path(f"{path}{end}") for end in _SUFFIXES)
        found = sorted(filter(_is_model, nearby))[:_MOST_SUGGESTED]
    except OSError:
        return
    if found:
        problem = "is a folder" if is_folder else "lacks its suffix"
        raise InvalidArgument(f"{path} {problem}; name {' or '.join(map(str, found))}.")


def _is_model(path: Path) -> bool:
    if path.suffix.lower() == ".json" and not weights_of(path).is_file():
        return False
    return (path.suffix.lower() in _SUFFIXES or is_legacy(path)) and path.is_file()
