"""The files that a sweep reads: their fingerprint, and a copy for workers that share no disk."""

import hashlib
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from modulefinder import ModuleFinder
from pathlib import Path

from xpusim.configs.files import BUILTIN, expand_home
from xpusim.memory.errors import InvalidArgument
from xpusim.runner import scripts
from xpusim.runner.job import target_files
from xpusim.runner.targets import model_path
from xpusim.studies.sweep.definition import Sweep

# Weights in a file of their own, and larger than this, are not sent: an estimate does without.
_MAX_WEIGHTS_BYTES = 2**28


def product_fingerprint() -> str:
    """Of xpusim itself, as far as results depend on it."""
    digest = hashlib.sha256(version("xpusim").encode())
    for path in sorted(BUILTIN.rglob("*.toml")):
        digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()


class Files:
    """`sent` is all that a worker needs of `read`. Devices' own specs go as objects, not files."""

    def __init__(self, sweep: Sweep, hosts: Iterable[Path]) -> None:
        own = target_files(sweep.target)
        weights = own[1:] if model_path(sweep.target) else []
        programs = [*map(Path, sweep.load), *(own if scripts.split_target(sweep.target) else ())]
        arrays = map(expand_home, (*sweep.inputs, *sweep.input.values()))
        needed = [*own[:1], *programs, *arrays, *(p for p in hosts if BUILTIN not in p.parents)]
        for path in needed:
            if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for an overlong name)
                raise InvalidArgument(f"Cannot read {path}: there is no such file.")
        needed += [module for path in programs for module in _neighbours(path)]
        weights = [path for path in weights if path.is_file()]
        self._large = [path for path in weights if path.stat().st_size > _MAX_WEIGHTS_BYTES]
        self.read = list(dict.fromkeys([*needed, *weights]))
        self.sent = [path for path in self.read if path not in self._large]
        self._stamps = self._stamp()

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(product_fingerprint().encode())
        for path in self.sent:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        digest.update(repr([self._stamps[path] for path in self._large]).encode())
        return digest.hexdigest()

    def require_unchanged(self) -> None:
        """Local workers read the files themselves, so a change midway would mix two models."""
        for path, stamp in self._stamp().items():
            if stamp != self._stamps[path]:
                raise InvalidArgument(f"{path} changed while the sweep ran; run it again.")

    def _stamp(self) -> dict[Path, tuple[int, int] | None]:
        states = ((path, path.stat() if path.exists() else None) for path in self.read)
        return {path: (s.st_size, s.st_mtime_ns) if s else None for path, s in states}


class Bundle:
    """Where a worker finds each file. With no `contents` that is where it really is."""

    def __init__(self, contents: dict[str, bytes] | None = None) -> None:
        self._contents = contents
        self.folder = Path.cwd()
        self.product = product_fingerprint()

    @classmethod
    def of(cls, files: Files) -> "Bundle":
        return cls({os.path.abspath(path): path.read_bytes() for path in files.sent})  # noqa: PTH100

    def place(self, name: str) -> str:
        """For a path as the user gave it, which may end in `:function`."""
        path = Path(os.path.normpath(self.folder / expand_home(name)))
        return str(path if self._contents is None else self._mirrored(path))

    def as_given(self, message: str) -> str:
        """A message with the user's own paths in it."""
        if self._contents is not None:
            message = message.replace(self._root.name, "")
        return message.replace(f"{self.folder}{os.sep}", "")

    def _mirrored(self, path: Path) -> Path:
        return Path(self._root.name) / path.relative_to(path.anchor)

    @cached_property
    def _root(self) -> tempfile.TemporaryDirectory[str]:
        """It goes when the worker lets go of the bundle."""
        root = tempfile.TemporaryDirectory(prefix="xpusim-")
        for name, content in (self._contents or {}).items():
            path = Path(root.name) / Path(name).relative_to(Path(name).anchor)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return root

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_root"}


def _neighbours(script: Path) -> list[Path]:
    """The modules beside it that it imports."""
    finder = ModuleFinder([str(script.parent)])
    with suppress(SyntaxError):  # running it will say where
        finder.run_script(str(script))
    files = (vars(module).get("__file__") for module in finder.modules.values())
    return sorted(Path(file) for file in files if file)
