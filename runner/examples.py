"""Copying the examples and the course out of the installed package."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from operator import methodcaller
from pathlib import Path

from xpusim.memory.errors import InvalidArgument
from xpusim.runner import outputs

_ROOT = Path(__file__).parent.parent
_PARTS = ("examples", "course")


def copy_examples(folder: Path) -> int:
    """Gives the number of files. One that is there and differs is the user's, and stops it all."""
    files = {folder / name: source.read_bytes() for name, source in _files()}
    for path, content in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise InvalidArgument(f"{path} exists and differs; move it, or name another folder.")
    write_files(files)
    return len(files)


def write_files(files: Mapping[Path, bytes]) -> None:
    """All of them, with their folders, or none."""
    with ExitStack() as stack:
        for parent in sorted({path.parent for path in files}):
            stack.enter_context(outputs.folder_made(parent))
        outputs.write_all((path, methodcaller("write", data)) for path, data in files.items())


def _files() -> Iterator[tuple[Path, Path]]:
    for part in _PARTS:
        # A wheel has both beside the code; a checkout keeps the course under docs/.
        folder = _ROOT / part if (_ROOT / part).is_dir() else _ROOT / "docs" / part
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder)
            if path.is_file() and not any(each.startswith(("__", ".")) for each in name.parts):
                yield part / name, path
