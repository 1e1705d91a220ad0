"""Which files are Paddle's, and where a program keeps its weights."""

from pathlib import Path

_WEIGHTS = ".pdiparams"
# Paddle 1 gave its files fixed names.
_OLD_PROGRAM, _OLD_WEIGHTS = "__model__", ("__params__", "params")


def is_paddles(path: Path) -> bool:
    return path.suffix.lower() == ".json" or is_legacy(path) or program_of(path) is not None


def is_legacy(path: Path) -> bool:
    """Whether it is named as a protobuf program is."""
    if path.name == "model":
        return path.with_name("params").is_file()
    return path.name == _OLD_PROGRAM or path.suffix.lower() == ".pdmodel"


def program_of(path: Path) -> Path | None:
    """The program to name instead, if this file holds weights."""
    if path.name.lower().endswith(f"{_WEIGHTS}.info"):  # the weights' names
        path = path.with_suffix("")
    if path.name == _OLD_WEIGHTS[0]:
        return path.with_name(_OLD_PROGRAM)
    if path.suffix.lower() != _WEIGHTS:
        return None
    new, old = path.with_suffix(".json"), path.with_suffix(".pdmodel")
    return old if old.is_file() and not new.is_file() else new


def weights_of(program: Path) -> Path:
    """The file of all its weights, which may not be there."""
    if program.suffix:
        return program.with_suffix(_WEIGHTS)
    choices = [program.with_name(name) for name in _OLD_WEIGHTS]
    return next(filter(Path.is_file, choices), choices[0])
