"""Importing timm and transformers, neither of which needs torchvision to build a model."""

import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from xpusim.configs.installing import install_command
from xpusim.memory.errors import Unavailable

_TORCHVISION = "torchvision"
_INSTALL = {
    "timm": f"{install_command('--no-deps', 'timm')} && {install_command('pyyaml', 'pillow')}",
    "transformers": install_command("transformers"),
}


class _Placeholder(type):
    """A class that has every attribute, so that it can stand for a base class or an enum."""

    def __getattr__(cls, name: str) -> Any:
        return _placeholder(name)


def _placeholder(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Placeholder(name, (), {})


class _HollowTorchvision:
    """Finds and loads every module of torchvision, with placeholders for their contents."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if _is_torchvision(name) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _placeholder


def is_installed(name: str) -> bool:
    return find_spec(name) is not None


def install_hint(name: str) -> str:
    return f"run `{_INSTALL[name]}`"


def library(name: str) -> Any:
    """timm or transformers."""
    try:
        if _has_torchvision() or name != "timm" or name in sys.modules:
            return import_module(name)
        return _without_torchvision(name)
    except ImportError as error:
        raise Unavailable(f"{name} cannot be imported ({error}); {install_hint(name)}.") from None


@cache
def _has_torchvision() -> bool:
    try:
        import_module(_TORCHVISION)
    except Exception:  # one that was built for another torch raises a RuntimeError
        _hide_torchvision()
        return False
    return True


def _without_torchvision(name: str) -> ModuleType:
    sys.modules.pop(_TORCHVISION, None)
    sys.meta_path.insert(0, finder := _HollowTorchvision())
    try:
        return import_module(name)
    finally:
        sys.meta_path.remove(finder)
        _hide_torchvision()


def _hide_torchvision() -> None:
    """With None in its place, transformers takes it not to be installed."""
    modules: dict[str, Any] = sys.modules
    for name in list(filter(_is_torchvision, modules)):
        del modules[name]
    modules[_TORCHVISION] = None


def _is_torchvision(name: str) -> bool:
    return name.partition(".")[0] == _TORCHVISION
