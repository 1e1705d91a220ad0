"""Vector clocks: for each stream, the number of its last launch known to have ended."""

from itertools import zip_longest

import numpy as np

from xpusim.numerics.arrays import Array

# Clocks share the pages on which they agree, so an event copies a page and not a whole clock.
_PAGE = 512
_BLANK = np.empty(0, np.int64)


class VectorClock:
    """It never changes. Streams go by their index, and -1 stands for no launch."""

    __slots__ = ("_pages",)

    def __init__(self, pages: tuple[Array, ...] = ()) -> None:
        self._pages = pages

    def __getitem__(self, stream: int) -> int:
        page, place = divmod(stream, _PAGE)
        if page < len(self._pages) and place < len(self._pages[page]):
            return int(self._pages[page].item(place))
        return -1

    def numbers(self, streams: int) -> Array:
        """The entries of the first so many streams, which must include all that it knows."""
        numbers = np.full(streams, -1)
        for start, page in zip(range(0, streams, _PAGE), self._pages, strict=False):
            numbers[start : start + len(page)] = page
        return numbers

    def advanced(self, stream: int, number: int) -> "VectorClock":
        """The clock that also knows of this launch."""
        if number <= self[stream]:
            return self
        page, place = divmod(stream, _PAGE)
        pages = [*self._pages, *[_BLANK] * (page + 1 - len(self._pages))]
        old, pages[page] = pages[page], np.full(max(place + 1, len(pages[page])), -1)
        pages[page][: len(old)], pages[page][place] = old, number
        return VectorClock(tuple(pages))

    def merged(self, other: "VectorClock") -> "VectorClock":
        """The clock that knows what either does; this very one if the other adds nothing."""
        pairs = list(zip_longest(self._pages, other._pages, fillvalue=_BLANK))
        pages = tuple(_later(own, theirs) for own, theirs in pairs)
        unchanged = all(page is own for page, (own, _) in zip(pages, pairs, strict=True))
        return self if unchanged else VectorClock(pages)


def _later(a: Array, b: Array) -> Array:
    """The larger of each entry, as one of the two pages where that will do."""
    if a is b or _covers(a, b):
        return a
    if _covers(b, a):
        return b
    short, long = sorted((a, b), key=len)
    page = long.copy()
    np.maximum(page[: len(short)], short, out=page[: len(short)])
    return page


def _covers(a: Array, b: Array) -> bool:
    """A page ends at a stream that it knows of, so a shorter one knows less."""
    return len(a) >= len(b) and not (len(b) and np.count_nonzero(a[: len(b)] < b))
