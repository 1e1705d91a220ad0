"""Replacing attributes of modules and classes, and putting them back."""

import ctypes
import gc
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

_MISSING = object()


class Patches(ExitStack):
    """All that it has replaced is restored when it exits."""

    def set(self, owner: Any, **values: Any) -> None:
        for name, value in values.items():
            # An attribute that a class only inherits is hidden, and later uncovered.
            if (before := vars(owner).get(name, _MISSING)) is _MISSING:
                self.callback(delattr, owner, name)
            else:
                self.callback(setattr, owner, name, before)
            setattr(owner, name, value)

    def force(self, built_in: type, name: str, value: Any) -> None:
        """As `set`, for a type written in C, which allows no assignment."""
        (attributes,) = gc.get_referents(vars(built_in))

        def assign(value: Any) -> None:
            attributes[name] = value
            ctypes.pythonapi.PyType_Modified(ctypes.py_object(built_in))

        self.callback(assign, attributes[name])
        assign(value)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> Callable[..., Any]:
        """The wrapper is given the original, and then the call's arguments."""
        original = getattr(owner, name)

        @wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self.set(owner, **{name: wrapped})
        return wrapped

    def answer(self, owner: Any, **answers: Any) -> None:
        """Functions with fixed results. `torch._dynamo` needs each to be an object of its own."""
        for name, result in answers.items():
            self.set(owner, **{name: _returning(name, result)})


def _returning(name: str, result: Any) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        return result

    function.__name__ = function.__qualname__ = name
    return function
