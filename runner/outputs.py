"""Writing a run's files: all of them, or none."""

import os
import stat
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np

from xpusim.configs.files import BUILTIN
from xpusim.memory.errors import InvalidArgument
from xpusim.numerics.arrays import Array
from xpusim.numerics.narrow import widened
from xpusim.runner import signals

Writer: TypeAlias = Callable[[IO[bytes]], object]


def check_destinations(destinations: Mapping[str, Path], sources: Iterable[Path]) -> None:
    """Refuse, before any work, a destination (keyed by its option) that would fail or do harm.

    The built-in specs, and the modules that have been imported, are sources of every job.
    """
    sources = list(sources)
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
            state = _state(path)
            if state and not stat.S_ISREG(state.st_mode):
                raise InvalidArgument(f"{option} {path} is a socket or a disk; name a file.")
            if state and _is_among(state, [*sources, *_own_sources()]):
                raise InvalidArgument(
                    f"{option} {path} would overwrite an input; pick another name."
                )
        except OSError as error:
            raise InvalidArgument(f"Cannot write {path}: {error.strerror}.") from None
        if resolved in taken:
            raise InvalidArgument(f"{taken[resolved]} and {option} both name {path}; change one.")
        taken[resolved] = option


def _state(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _own_sources() -> Iterator[str | Path]:
    yield from BUILTIN.rglob("*.toml")
    for module in list(sys.modules.values()):
        # Not by getattr, at which a lazy module would load.
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            yield file


def _is_among(state: os.stat_result, files: Iterable[str | Path]) -> bool:
    for file in files:
        with suppress(OSError):
            if os.path.samestat(state, Path(file).stat()):
                return True
    return False


def write_all(writers: Iterable[tuple[Path, Writer]]) -> None:
    """Write each file beside its destination, and move them into place once all are whole.

    A link is followed, and a file that is replaced keeps its permissions.
    """
    staged: dict[Path, Path] = {}
    path = Path()
    with signals.unwinding():
        try:
            for path, write in writers:
                if is_device(path):
                    file: IO[bytes] = path.open("ab")
                else:
                    final = Path(os.path.realpath(path))
                    temporary = final.with_name(f".xpusim-{os.urandom(6).hex()}")
                    staged[temporary] = final
                    file = _create_like(temporary, _state(final))
                with file:
                    write(file)
            for temporary, path in staged.items():
                temporary.replace(path)
        except OSError as error:
            raise InvalidArgument(f"Cannot write {path}: {error.strerror or error}.") from None
        finally:
            for temporary in staged:
                with suppress(OSError):
                    temporary.unlink()


def _create_like(path: Path, old: os.stat_result | None) -> IO[bytes]:
    """A new file, which at no moment is open to more people than the old one."""
    if old is None:
        return path.open("xb")
    file = open(path, "xb", opener=partial(os.open, mode=0o600))  # noqa: SIM115
    # Only root can give a file away, and some systems have no owners or modes.
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError, AttributeError):
            os.chown(path, owner, group)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))
    return file


def text_writer(text: str) -> Writer:
    return lambda file: file.write(text.encode(errors="replace"))


@contextmanager
def folder_made(folder: Path | None) -> Iterator[None]:
    """Make a folder for the block to write in, and take it away again if the block fails."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()] if folder else []
    with signals.unwinding() if missing else nullcontext():
        try:
            if folder:
                _make_folder(folder)
            yield
        except BaseException:
            for path in missing:
                with suppress(OSError):
                    path.rmdir()
            raise


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidArgument(f"Cannot make the folder {folder}: {error.strerror}.") from None


def write_npz(arrays: Mapping[str, Array], file: IO[bytes]) -> None:
    """As `np.savez`, but for any names, and the same bytes for the same arrays.

    The format cannot name a narrow type, so those are widened.
    """
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, widened(array), allow_pickle=False)


def is_device(path: Path) -> bool:
    """A pipe or a device such as /dev/null, which must be written and never replaced."""
    if path.parent == Path("/dev/fd") or path in (Path("/dev/stdout"), Path("/dev/stderr")):
        return True
    return path.exists() and stat.S_IFMT(path.stat().st_mode) in (stat.S_IFCHR, stat.S_IFIFO)
