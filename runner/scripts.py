"""Loading a user's Python file."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from xpusim.configs.errors import suggest
from xpusim.memory.errors import NotFound, PreconditionNotMet
from xpusim.runner.module_targets import is_module

MODULE_PREFIX = "xpusim_script_"
_SCRIPT = re.compile(r"(?P<file>.+\.py)(?::(?P<function>\w*))?", re.IGNORECASE)
_CARDS_LINE = re.compile(rb"(?im)^\W*#\s*cards\s*:\s*(\d{1,9})\s*$")
_DEVICE_LINE = re.compile(rb"(?:#|//)\s*device:\s*([^#]*[^#\s])", re.IGNORECASE)
_IMPORT = re.compile(rb"^[ \t]*(?:import|from)[ \t]+(\w+)", re.MULTILINE)


def split_target(target: str) -> tuple[Path, str] | None:
    """The file and function of `file.py[:function]`; None for any other target."""
    match = _SCRIPT.fullmatch(target)
    return (Path(match["file"]), match["function"] or "main") if match else None


def named_device(path: Path) -> str | None:
    """The device on a first line of `# device: NAME` or `// device: NAME`; a spec is beside it."""
    match = _DEVICE_LINE.search(_source(path).partition(b"\n")[0])
    if match is None:
        return None
    name = match[1].decode(errors="replace")
    return str(path.parent / name) if name.endswith(".toml") else name


def named_cards(path: Path) -> int | None:
    """The number on a line of `# cards: N` among the first two."""
    lines = b"\n".join(_source(path).split(b"\n", 2)[:2])
    return int(match[1]) if (match := _CARDS_LINE.search(lines)) else None


def imported_packages(path: Path) -> set[str]:
    return {name.decode() for name in _IMPORT.findall(_source(path))}


@contextmanager
def loaded(path: Path) -> Iterator[ModuleType]:
    """The file as a module. It can import its neighbours, as under `python file.py`."""
    code = compile(_source(path), str(path), "exec", dont_inherit=True)
    module = ModuleType(MODULE_PREFIX + path.stem)
    module.__file__ = str(path)
    folder = str(path.resolve().parent)
    sys.modules[module.__name__] = module
    sys.path.insert(0, folder)
    try:
        exec(code, vars(module))
        yield module
    finally:
        sys.path.remove(folder)
        sys.modules.pop(module.__name__, None)


@contextmanager
def exit_refused() -> Iterator[None]:
    """A script's own exit would lose the report and pass for one of our exit statuses."""
    try:
        yield
    except SystemExit as stop:
        raise PreconditionNotMet(
            f"The script called exit({stop.code!r}); return from it, or raise an exception."
        ).with_traceback(stop.__traceback__) from None


def function_of(module: ModuleType, name: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        own = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__ or is_module(value)
        ]
        raise NotFound(f"{module.__file__} has no function {name}(ctx). {suggest(name, own)}")
    return function


def _source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise NotFound(f"Cannot read {path}: {error.strerror}.") from None
