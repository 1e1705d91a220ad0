"""Writing a run's files: all of them, or none."""

import os
import stat
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np

from xpusim.memory.dtypes import Array
from xpusim.memory.errors import InvalidArgument

Writer: TypeAlias = Callable[[IO[bytes]], object]


def check_destinations(destinations: Mapping[str, Path], sources: Iterable[Path]) -> None:
    """Refuse, before any work, a destination (keyed by its option) that would fail or do harm."""
    sources = [source for source in sources if source.exists()]
    taken: dict[str, str] = {}
    for option, path in destinations.items():
        resolved = os.path.realpath(path)
        try:
            if is_device(path):
                continue
            if path.is_dir():
                raise InvalidArgument(f"{option} {path} is a folder; name a file.")
            if not Path(resolved).parent.is_dir():
                raise InvalidArgument(f"{option} {path}: its folder does not exist; create it.")
            if path.exists() and any(path.samefile(source) for source in sources):
                raise InvalidArgument(
                    f"{option} {path} would overwrite an input; pick another name."
                )
        except OSError as error:
            raise InvalidArgument(f"Cannot write {path}: {error.strerror}.") from None
        if resolved in taken:
            raise InvalidArgument(f"{taken[resolved]} and {option} both name {path}; change one.")
        taken[resolved] = option


def write_all(writers: Iterable[tuple[Path, Writer]]) -> None:
    """Write each file beside its destination, and move them into place once all are whole."""
    staged: dict[Path, Path] = {}
    path = Path()
    try:
        for path, write in writers:
            target = path
            if not is_device(path):
                final = Path(os.path.realpath(path))
                target = staged[final] = final.with_name(f".xpusim-{os.getpid()}-{len(staged)}")
            with target.open("ab" if target is path else "wb") as file:
                write(file)
        for path, temporary in staged.items():
            temporary.replace(path)
    except OSError as error:
        raise InvalidArgument(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)


def text_writer(text: str) -> Writer:
    return lambda file: file.write(text.encode(errors="replace"))


@contextmanager
def folder_made(folder: Path | None) -> Iterator[None]:
    """Make a folder for the block to write in, and take it away again if the block fails."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()] if folder else []
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidArgument(f"Cannot make the folder {folder}: {error.strerror}.") from None
    try:
        yield
    except BaseException:
        for path in missing:
            with suppress(OSError):
                path.rmdir()
        raise


def write_npz(arrays: Mapping[str, Array], file: IO[bytes]) -> None:
    """As `np.savez`, but for any names, and the same bytes for the same arrays."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def is_device(path: Path) -> bool:
    """A pipe or a device such as /dev/null, which must be written and never replaced."""
    if path.parent == Path("/dev/fd") or path in (Path("/dev/stdout"), Path("/dev/stderr")):
        return True
    return path.exists() and stat.S_IFMT(path.stat().st_mode) in (stat.S_IFCHR, stat.S_IFIFO)
