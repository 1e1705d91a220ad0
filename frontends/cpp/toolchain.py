"""The system's C++ compiler, and the cache of what it has built."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from xpusim.frontends.cpp.diagnostics import explain
from xpusim.memory.errors import InvalidArgument, NotFound

SOURCE_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++")
_USUAL_COMPILERS = ("c++", "g++", "clang++")


def cache_folder() -> Path:
    folder = Path(os.environ.get("XPUSIM_CACHE") or user_cache_path("xpusim")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InvalidArgument(
            f"Cannot keep builds in {folder}: {error.strerror}. Set XPUSIM_CACHE to another folder."
        ) from None
    return folder


def find_tool(name: str, package: str) -> str:
    if (path := shutil.which(name)) is None:
        raise NotFound(
            f"There is no {name} on the PATH; install it, as by `apt install {package}`."
        )
    return path


def compiler() -> list[str]:
    """The command in $CXX, or else the first of the usual ones."""
    if given := flags_in("CXX"):
        if (path := shutil.which(given[0])) is None:
            raise NotFound(f"$CXX names {given[0]}, which is not there; correct it, or unset it.")
        return [path, *given[1:]]
    for path in filter(None, map(shutil.which, _USUAL_COMPILERS)):
        return [path]
    raise NotFound(
        "There is no C++ compiler on the PATH. Install one, as by `apt install g++`, or name "
        "yours in $CXX."
    )


def flags_in(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise InvalidArgument(f"${variable} cannot be read: {error}.") from None


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def compile_object(source: Path, flags: Sequence[str]) -> Path:
    """An object file, made again only if the source, a header, a flag or the compiler changes."""
    source = source.absolute()
    try:
        source.open("rb").close()
    except OSError as error:
        raise NotFound(f"Cannot read {source}: {error.strerror}.") from None
    # The working folder matters to relative flags, such as -I.
    is_relative = any(re.match(r"(-I|-isystem|-iquote|-include)?[^-/]", each) for each in flags)
    searched = list(map(os.environ.get, ("CPATH", "CPLUS_INCLUDE_PATH")))
    key = digest(_identity(), source, flags, is_relative and Path.cwd(), searched)
    listing = cache_folder() / "objects" / f"{source.stem[:64]}-{key}.json"

    def named_by_contents(inputs: list[str]) -> Path:
        return listing.with_suffix(f".{digest(*map(_contents, inputs))}.o")

    with suppress(OSError, ValueError):
        if (built := named_by_contents(json.loads(listing.read_bytes()))).is_file():
            return built
    listing.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=listing.parent) as scratch:
        output, rule, start = Path(scratch, "out.o"), Path(scratch, "out.d"), time.time_ns()
        _run([*flags, "-c", str(source), "-o", str(output), "-MD", "-MT", "x", "-MF", str(rule)])
        inputs = _prerequisites(os.fsdecode(rule.read_bytes()))
        for stale in listing.parent.glob(f"*-{key}.*.o"):
            stale.unlink(missing_ok=True)
        built = named_by_contents(inputs)
        if any(_has_changed_since(start, each) for each in inputs):  # it was saved meanwhile
            return output.replace(listing.with_suffix(f".{start}.o"))
        output.replace(built)
        rule.write_text(json.dumps(inputs))
        rule.replace(listing)
    return built


def link(name: str, objects: Sequence[Path], flags: Sequence[str]) -> Path:
    """An executable or a library of this name."""
    spelt = " ".join(map(shlex.quote, flags))
    words = shlex.split(re.sub(r"(?<!\S)(-[Ll]) ", r"\1", spelt))
    folders = [each[2:] for each in words if each.startswith("-L")]
    folders += os.environ.get("LIBRARY_PATH", "").split(":")
    names = [each[2:] for each in words if each.startswith("-l")]
    files = [f"{folder}/lib{each}.a" for folder in folders for each in names]
    archives = list(map(_contents, files + [each for each in words if each.endswith((".a", ".o"))]))

    def make(folder: Path) -> None:
        _run([*map(str, objects), "-o", str(folder / name), *flags])

    return (
        cached_folder(f"linked/{digest(_identity(), name, objects, flags, archives)}", make) / name
    )


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder of the cache, which appears whole or not at all."""
    folder = cache_folder() / name
    if not folder.is_dir():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fresh = Path(scratch, "new")
            fresh.mkdir()
            fill(fresh)
            with suppress(OSError):  # another process has made it meanwhile
                fresh.rename(folder)
    return folder


def _identity() -> object:
    command = compiler()
    state = Path(command[0]).stat()
    return command, state.st_size, state.st_mtime_ns


def _has_changed_since(start_ns: int, path: str) -> bool:
    with suppress(OSError):
        return start_ns <= Path(path).stat().st_ctime_ns <= time.time_ns()
    return True


def _contents(path: str) -> str | None:
    with suppress(OSError):
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return None


def _prerequisites(rule: str) -> list[str]:
    """The files that a rule for Make depends on."""
    words: Iterable[str] = re.findall(r"(?:\\ |\S)+", rule.partition(":")[2].replace("\\\n", " "))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", each) for each in words]


def _run(arguments: Sequence[str]) -> None:
    done = subprocess.run(
        [*compiler(), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        env=os.environ | {"LC_ALL": "C"},  # its messages are searched
        check=False,
    )
    if done.returncode:
        raise explain(done.stdout)
