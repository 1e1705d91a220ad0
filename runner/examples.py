"""Copying the examples and the course out of the installed package."""

from collections.abc import Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from operator import methodcaller
from pathlib import Path

from xpusim.memory.errors import InvalidArgument
from xpusim.runner import outputs

_PARTS = ("examples", "course")


def copy_examples(folder: Path) -> int:
    """Gives the number of files. One that is there and differs is the user's, and stops it all."""
    files = {folder / name: source.read_bytes() for name, source in _files()}
    for path, content in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise InvalidArgument(f"{path} exists and differs; move it, or name another folder.")
    with ExitStack() as stack:
        for parent in sorted({path.parent for path in files}):
            stack.enter_context(outputs.folder_made(parent))
        outputs.write_all((path, methodcaller("write", data)) for path, data in files.items())
    return len(files)


def _files() -> Iterator[tuple[Path, Path]]:
    for part in _PARTS:
        spec = find_spec(f"xpusim.{part}")
        assert spec is not None
        root = Path(str(spec.origin)).parent
        for path in sorted(root.rglob("*")):
            is_ours = path.name != "__init__.py" and "__pycache__" not in path.parts
            if is_ours and path.is_file():
                yield part / path.relative_to(root), path
