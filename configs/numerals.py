"""Digits that could be one number with thousands marks, or else a list or a decimal."""

import re
from collections.abc import Iterator

# A number's groups of three, with commas or plain spaces between them.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:[, ]\d{3})+")
_POINT_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.000")
# Nobody pads one item of a list with zeros and not the item before it.
_PADDED = re.compile(r"(?<![\d.])(?:0|[1-9]\d*)[, ]+0\d+(?:[, ]\d{3}(?!\d))*")


class CommaGrouped(list[int]):
    """A list that was typed as `8,192`, which is ambiguous where one number is wanted."""


class PointGrouped(float):
    """A decimal that was typed as `2.000`, which is ambiguous where a whole number is wanted."""


def is_grouped(text: str) -> bool:
    return bool(_GROUPED.fullmatch(text))


def is_point_grouped(text: str) -> bool:
    return bool(_POINT_GROUPED.fullmatch(text))


def doubtful_number(text: str, separators: str = "") -> str | None:
    """The part of a list that may be one number. Commas, spaces and `separators` part its items.

    `64,128` is a plain list, and so are `8,128, 768` and whatever is in brackets. `4,096` is not,
    and nor is `8,192` where the list's other items are parted in another way, as in `8,192x512`.
    """
    text = re.sub(r"\s+", " ", text)
    if padded := _PADDED.search(text):
        return padded[0]
    item = rf"[^,\s{separators}]+"
    for flat in _outside_brackets(text):
        if all(re.fullmatch(item, part) for part in map(str.strip, flat.split(",")) if part):
            continue
        for mark in ", ":
            for run in re.findall(rf"{item}(?:{mark}{item})*", flat):
                if is_grouped(run) and run != flat.strip(", "):
                    return str(run)
    return None


def _outside_brackets(text: str) -> Iterator[str]:
    depth = 0
    for piece in re.split(r"([][()])", text):
        if piece in ("[", "(", "]", ")"):
            depth += 1 if piece in "[(" else -1
        elif depth <= 0:
            yield piece


def ambiguity(number: str, example: str) -> str:
    """Why such a part is refused. `example` is a list as it should be written."""
    return (
        f"'{number}' is ambiguous: it may be one number or several. Write numbers with no "
        f"thousands marks, decimal commas or leading zeros, and part them all alike: {example}."
    )
