"""A page's texts by number, so that each is stored once."""

from collections.abc import Mapping


class Texts:
    def __init__(self) -> None:
        self.numbers: dict[str, int] = {"": 0}

    def __call__(self, text: str | None) -> int:
        return self.numbers.setdefault(text or "", len(self.numbers))

    def labelled(self, details: Mapping[str, str | None]) -> list[int]:
        """Each label, and then its text."""
        return [self(part) for pair in details.items() if pair[1] for part in pair]
