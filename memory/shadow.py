"""What the sanitizer remembers about an allocation's bytes."""

from array import array
from typing import NamedTuple

from xpusim.memory.dtypes import DType
from xpusim.memory.layouts import Layout
from xpusim.memory.origins import Site
from xpusim.memory.ranges import Extent, RangeMap
from xpusim.numerics.arrays import Shape

NO_STREAM, MANY_STREAMS = -1, -2


class Image(NamedTuple):
    """The layout of a batch of images, and the shape of one as it is stored."""

    layout: Layout
    shape: Shape


class Content(NamedTuple):
    """What was written; a field is None where it is not known."""

    dtype: DType | None = None
    image: Image | None = None


class FailedWrite(NamedTuple):
    """The output, from a byte offset, of a call that failed. `what` names it and the cause."""

    offset: int
    what: str | None
    site: Site | None
    in_place: bool


class Touch(NamedTuple):
    """An access. `epoch` is the first launch since its stream could last have been waited for.

    `scratch` identifies the allocation, where an arena's addresses are used by one after another.
    """

    epoch: int
    stream: str
    launch: str
    site: Site | None
    scratch: object


class Touches:
    """The last touch of each byte by each stream, a row for a stream.

    `table` sums each row up, so that many can be sifted at once: the stream's index, its latest
    epoch, and the start and end of all that it touched.
    """

    __slots__ = ("_row_of", "maps", "table")

    def __init__(self) -> None:
        self.table = array("q")
        self.maps: list[RangeMap[Touch]] = []
        self._row_of: dict[int, int] = {}

    def add(self, stream: int, extent: Extent, touch: Touch, ended: int) -> None:
        """The stream's epochs up to `ended` can race with nothing any more, and are forgotten."""
        row = self._row_of.setdefault(stream, len(self.maps))
        start, end = extent.start, extent.end
        earlier = self.table[4 * row : 4 * row + 4]
        if earlier and earlier[1] > ended:
            start, end = min(start, earlier[2]), max(end, earlier[3])
        else:
            self.maps[row : row + 1] = [RangeMap()]
        self.table[4 * row : 4 * row + 4] = array("q", (stream, touch.epoch, start, end))
        self.maps[row].assign(extent, touch)


class StreamHistory:
    """What the streams have read, and what they have written.

    `stream` is the only one to have come, or NO_STREAM, or MANY_STREAMS. While each of its accesses
    covers the last of its kind, only those two are kept.
    """

    __slots__ = ("_last", "_touches", "stream")

    def __init__(self) -> None:
        self.stream = NO_STREAM
        self._last: list[tuple[Extent, Touch] | None] = [None, None]
        self._touches: tuple[Touches, Touches] | None = None

    def touches(self, writes: bool) -> Touches:
        if self._touches is None:
            self._touches = Touches(), Touches()
            for touches, last in zip(self._touches, self._last, strict=True):
                if last:
                    touches.add(self.stream, *last, ended=-1)
        return self._touches[writes]

    def add(self, stream: int, writes: bool, extent: Extent, touch: Touch, ended: int) -> None:
        is_alone = self.stream in (stream, NO_STREAM)
        last = self._last[writes]
        covers = not last or (
            extent.runs is None and extent.start <= last[0].start and last[0].end <= extent.end
        )
        if is_alone and covers and self._touches is None:
            self._last[writes] = extent, touch
        else:
            self.touches(writes).add(stream, extent, touch, ended)
        self.stream = stream if is_alone else MANY_STREAMS


class Shadow:
    """An allocation's contents and history. `declared` is the layout it was allocated with."""

    __slots__ = ("contents", "declared", "failed", "history", "last_write")

    def __init__(self) -> None:
        self.declared: Image | None = None
        self.contents: RangeMap[Content] = RangeMap()
        self.last_write: Site | None = None
        self.failed: tuple[FailedWrite, ...] = ()
        self.history = StreamHistory()
