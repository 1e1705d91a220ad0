"""Where a worker finds a sweep's files: in place, or in a copy if it shares no disk."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from xpusim.studies.sweep.files import product_fingerprint


@dataclass(frozen=True)
class Bundle:
    """Made where the sweep is run. With a `root`, its files are copies under that folder."""

    folder: Path = field(default_factory=Path.cwd)
    product: str = field(default_factory=product_fingerprint)
    root: str = ""

    def unpacked(self, contents: Mapping[str, bytes], root: str) -> "Bundle":
        copy = replace(self, root=os.path.realpath(root))
        for name, content in contents.items():
            path = Path(copy.place(name))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return copy

    def place(self, name: str) -> str:
        """For a located path, which may end in `:function`."""
        return str(Path(self.root, *Path(name).parts[1:])) if self.root else name

    def as_given(self, message: str) -> str:
        """A message whose paths are the user's own, whichever worker wrote it."""
        return message.replace(self.root, "").replace(f"{self.folder}{os.sep}", "")
