"""What the sanitizer remembers about an allocation's bytes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from xpusim.memory.dtypes import DType, Shape
from xpusim.memory.layouts import Layout
from xpusim.memory.ranges import RangeMap
from xpusim.memory.sites import Site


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
    launch: str
    site: Site | None
    scratch: object


@dataclass(slots=True)
class StreamHistory:
    """The last read and the last write of each byte by one stream."""

    reads: RangeMap[Touch] = field(default_factory=RangeMap)
    writes: RangeMap[Touch] = field(default_factory=RangeMap)
    latest: int = -1


@dataclass(slots=True)
class Shadow:
    """`declared` is the layout that the tensor was allocated with."""

    declared: Image | None = None
    contents: RangeMap[Content] = field(default_factory=RangeMap)
    last_write: Site | None = None
    history: dict[str, StreamHistory] = field(default_factory=dict)
