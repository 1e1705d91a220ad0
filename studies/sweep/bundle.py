"""Where a worker finds a sweep's files: in place, or in a copy if it shares no disk."""

import os
import shutil
import tempfile
import weakref
from functools import cached_property
from pathlib import Path

from xpusim.studies.sweep.files import product_fingerprint


class Bundle:
    """`contents` are by located path. With none, each file is read where it is."""

    def __init__(self, contents: dict[str, bytes] | None = None) -> None:
        self._contents = contents
        self._folder = Path.cwd()
        self.product = product_fingerprint()

    def place(self, name: str) -> str:
        """For a located path, which may end in `:function`."""
        return name if self._contents is None else str(_under(self._root, name))

    def as_given(self, message: str) -> str:
        """A message whose paths are the user's own, whichever worker wrote it."""
        if self._contents is not None:
            message = message.replace(self._root, "")
        return message.replace(f"{self._folder}{os.sep}", "")

    @cached_property
    def _root(self) -> str:
        """It goes when the worker lets go of the bundle."""
        root = os.path.realpath(tempfile.mkdtemp(prefix="xpusim-"))
        weakref.finalize(self, shutil.rmtree, root, ignore_errors=True)
        for name, content in (self._contents or {}).items():
            path = _under(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return root

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_root"}


def _under(root: str, name: str) -> Path:
    return Path(root, *Path(name).parts[1:])
