"""What the sanitizer remembers about an allocation's bytes."""

from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

from xpusim.memory.dtypes import DType
from xpusim.memory.layouts import Layout
from xpusim.memory.origins import Site
from xpusim.memory.ranges import Extent, RangeMap
from xpusim.numerics.arrays import Shape


class Image(NamedTuple):
    """The layout of a batch of images, and the shape of one as it is stored."""

    layout: Layout
    shape: Shape


class Content(NamedTuple):
    """What was written; a field is None where it is not known."""

    dtype: DType | None = None
    image: Image | None = None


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


@dataclass(slots=True)
class StreamHistory:
    """What the streams have read, and what they have written."""

    reads: Touches = field(default_factory=Touches)
    writes: Touches = field(default_factory=Touches)


@dataclass(slots=True)
class Shadow:
    """`declared` is the layout that the tensor was allocated with."""

    declared: Image | None = None
    contents: RangeMap[Content] = field(default_factory=RangeMap)
    last_write: Site | None = None
    history: StreamHistory = field(default_factory=StreamHistory)
