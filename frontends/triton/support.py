"""Joining Triton to a card once a program imports it, and refusing releases that are not known."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from xpusim.frontends.pytorch.support import INSTALL_TRITON
from xpusim.memory.errors import Unimplemented

if TYPE_CHECKING:
    from xpusim.frontends.pytorch.api.patches import Patches
    from xpusim.frontends.pytorch.card import Card

# Its launcher, its stages and its IR are private, so each release has to be tried.
RELEASES = ("3.6", "3.7", "3.8", "3.9")


def with_triton(patches: "Patches", card: "Card") -> None:
    """Triton is large, so a program that never imports it does not pay for it."""
    join = partial(_join, patches, card)
    if "triton" in sys.modules:
        join(sys.modules["triton"])
        return
    finder = _AfterImport("triton", join)
    sys.meta_path.insert(0, finder)
    patches.callback(finder.remove)


def _join(patches: "Patches", card: "Card", triton: Any) -> None:
    version = getattr(triton, "__version__", "of an unknown version")
    if ".".join(re.findall(r"\d+", version)[:2]) in RELEASES:
        from xpusim.frontends.triton.session import install

        install(patches, card)
        return

    def refuse(*_: Any, **options: Any) -> NoReturn:
        raise Unimplemented(
            f"Triton {version} is not supported; xpusim works with {RELEASES[0]} to "
            f"{RELEASES[-1]}. Run `{INSTALL_TRITON}`."
        )

    # PyTorch imports Triton by itself, so only its use is refused.
    with suppress(AttributeError):
        patches.set(triton.runtime.jit.JITFunction, run=refuse)
        patches.set(sys.modules["triton.runtime.driver"], _create_driver=refuse)


class _AfterImport(MetaPathFinder):
    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name, self._then = name, then

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then(module: ModuleType) -> None:
                execute(module)
                if self in sys.meta_path:
                    self.remove()
                    self._then(module)

            vars(spec.loader)["exec_module"] = execute_then
        return spec

    def remove(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)
