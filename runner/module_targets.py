"""Telling a PyTorch module, or what builds one, from a function that takes a context."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from xpusim.devices import InvalidArgument

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_SETTING_TYPES = ("int", "float", "str", "bool")


def is_module(value: object) -> bool:
    """There can be none until torch is imported, so this never imports it."""
    nn = sys.modules.get("torch.nn")
    return nn is not None and isinstance(value, nn.Module)


def gives_module(value: Callable[..., Any], attributes: Collection[str]) -> bool:
    """Whether it is a module, a module's class, or a function with no place for a context."""
    if is_module(value):
        return True
    if isinstance(value, type):
        return "torch.nn" in sys.modules and issubclass(value, sys.modules["torch.nn"].Module)
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):
        return False
    if _type_name(signature.return_annotation).endswith("Module"):
        return True
    if getattr(value, "__name__", "") == "main" or not _may_use_torch(value):
        return False  # a script's whole program must not be run to find out
    first = next(iter(signature.parameters.values()), None)
    return (
        first is None
        or first.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD)
        or first.name in attributes
        or not (first.default is Parameter.empty or first.default is None)
        or _type_name(first.annotation) in _SETTING_TYPES
    )


def _may_use_torch(function: Callable[..., Any]) -> bool:
    """It may import a library of models only when it is called."""
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    return "torch" in sys.modules or any(
        name.startswith(("torch", "timm", "transformers")) for name in names
    )


def _type_name(annotation: object) -> str:
    return str(getattr(annotation, "__name__", annotation))


@dataclass(frozen=True)
class ModuleTarget:
    """`source` is a module, or a *factory*: a class or a function that gives one."""

    name: str
    source: Callable[..., Any]
    usual_device: str

    def factory_parameters(self) -> dict[str, Parameter]:
        source: Any = self.source
        # `Module.__init__` seems to take anything, and takes nothing.
        if is_module(source) or source.__init__.__qualname__ == "Module.__init__":
            return {}
        with suppress(ValueError):
            return dict(inspect.signature(source).parameters)
        return {}

    def for_factory(self, attributes: Mapping[str, object]) -> dict[str, object]:
        """Those that it names, and if it takes any, those that `forward` does not name."""
        parameters = self.factory_parameters()
        for name, each in parameters.items():
            if each.default is each.empty and each.kind not in VARIADIC and name not in attributes:
                raise InvalidArgument(f"{self.name} needs the attribute '{name}' to be built.")
        takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values())
        forward = getattr(self.source, "forward", None)
        later = inspect.signature(forward).parameters if forward else ()
        return {
            name: value
            for name, value in attributes.items()
            if name in parameters or (takes_any and name not in later)
        }

    def build(self, attributes: Mapping[str, object]) -> Any:
        module = self.source if is_module(self.source) else self.source(**attributes)
        if not is_module(module):
            raise InvalidArgument(
                f"{self.name} must take a context as its first parameter, or return a "
                f"torch.nn.Module. It returned {type(module).__name__}."
            )
        return module
