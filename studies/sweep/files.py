"""The files that a sweep reads, and their fingerprint."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distributions, version
from pathlib import Path

from xpusim.configs.files import BUILTIN
from xpusim.memory.errors import InvalidArgument
from xpusim.runner import scripts
from xpusim.runner.job import target_files
from xpusim.runner.llm_targets import llm_files
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.imports import neighbours

# Weights in a file of their own, and larger than this, are not sent: an estimate does without.
MAX_WEIGHTS_BYTES = 2**28


@cache
def product_fingerprint() -> str:
    """Of xpusim itself: its version and its built-in figures."""
    digest = hashlib.sha256(version("xpusim").encode())
    for path in sorted(
        [*BUILTIN.rglob("*.toml"), *BUILTIN.rglob("*.json"), *BUILTIN.rglob("*.csv")]
    ):
        digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()


def located(name: str) -> str:
    """An absolute path with no link among its folders, so that a copy can be laid out alike.

    A script's own link is followed too, since its neighbours are those of the real file.
    """
    path, function = scripts.split_target(name) or (Path(name), "")
    real = Path(os.path.realpath(path))
    if not (function and scripts.split_target(str(real))):
        real = Path(os.path.realpath(path.parent)) / path.name
    return f"{real}:{function}" if function and not name.lower().endswith(".py") else str(real)


class Files:
    """`sweep` has its paths located. Devices go to workers as objects, and their hosts as files."""

    def __init__(self, sweep: Sweep, devices: Iterable[Path], hosts: Iterable[Path]) -> None:
        own = llm_files(sweep.target) or target_files(sweep.target)
        programs = [*map(Path, sweep.load), *(own if scripts.split_target(sweep.target) else ())]
        needed = [*own[:1], *programs, *map(Path, (*sweep.inputs, *sweep.input.values()))]
        needed += [module for path in programs for module in neighbours(path)]
        weights = list(filter(os.path.isfile, own[1:]))
        large = [path for path in weights if path.stat().st_size > MAX_WEIGHTS_BYTES]
        job = [path for path in dict.fromkeys([*needed, *weights]) if path not in large]
        hosts = [Path(located(str(path))) for path in hosts if BUILTIN not in path.parents]
        self._specs = [*(path for path in devices if BUILTIN not in path.parents), *hosts]
        self._sent = [*job, *hosts]
        self.read = [*job, *large, *self._specs]
        self._stamps = {path: _stamp(path) for path in self.read}
        # Specs are left out, so that another device leaves the rows of the others standing.
        parts = [product_fingerprint(), *map(_digest, job), *(self._stamps[path] for path in large)]
        if programs:  # any of them may build a PyTorch module
            parts += [each.version for each in distributions(name="torch")]
        self.fingerprint = hashlib.sha256(repr(parts).encode()).hexdigest()

    def take_copies(self) -> dict[str, bytes]:
        """All that a worker needs. From then on, only the specs are read again here."""
        contents = {str(path): path.read_bytes() for path in self._sent}
        self.require_unchanged()
        self._stamps = {path: self._stamps[path] for path in self._specs}
        return contents

    def require_unchanged(self) -> None:
        """A change midway to a file that each point reads would mix two versions."""
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise InvalidArgument(f"{path} changed while the sweep ran; run it again.")


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        state = path.stat()
    except OSError:
        return None
    return state.st_size, state.st_mtime_ns
