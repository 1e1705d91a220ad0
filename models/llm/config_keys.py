"""Checked access to the keys of a Hugging Face config."""

from collections.abc import Mapping
from typing import Any

from xpusim.memory.errors import InvalidArgument

_LARGEST = 2**24


class Keys:
    """Each method takes a key's spellings, the usual one first. A null counts as absent."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def get(self, *names: str) -> Any:
        return next((v for name in names if (v := self.values.get(name)) is not None), None)

    def count(
        self, *names: str, default: int | None = None, least: int = 1, most: int = _LARGEST
    ) -> int:
        name = next((name for name in names if self.values.get(name) is not None), None)
        if name is None:
            if default is None:
                raise InvalidArgument(f"The key '{names[0]}' is missing; add it.")
            return default
        value = self.values[name]
        is_whole = type(value) is int or (type(value) is float and value.is_integer())
        if not (is_whole and least <= value <= most):
            raise InvalidArgument(
                f"'{name}' is {value!r:.40}; write a whole number from {least} to {most:,}"
                f"{', without quotes' * isinstance(value, str)}."
            )
        return int(value)

    def flag(self, name: str, default: bool = False) -> bool:
        if (value := self.get(name)) not in (None, True, False):
            raise InvalidArgument(f"'{name}' is {value!r:.40}; write true or false.")
        return default if value is None else bool(value)

    def text(self, *names: str) -> str:
        return str(self.get(*names) or "").strip().lower()

    def items(self, *names: str) -> list[Any]:
        if not isinstance(value := self.get(*names) or [], list):
            raise InvalidArgument(f"'{names[0]}' is {value!r:.40}; write a list.")
        return value

    def table(self, *names: str) -> "Keys":
        if not isinstance(value := self.get(*names) or {}, dict):
            raise InvalidArgument(f"'{names[0]}' is {value!r:.40}; write an object in braces.")
        return Keys(value)
