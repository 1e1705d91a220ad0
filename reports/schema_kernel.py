"""The part of a report that describes a tile kernel or a Triton kernel."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from xpusim.reports.deferred import DeferredRecord, Record
from xpusim.reports.quantities import Amount, Count

_WORTH_SAYING = 0.05
_Size = Annotated[Count, Field(gt=0)]
_Row = Annotated[str, StringConstraints(pattern="^[0-9a-f]{1,64}$")]
_Cells = Annotated[list[_Row], Field(min_length=1, max_length=8)]


class TilingReport(Record):
    """Which of a few programs touch which part of an array of `shape` rows and columns.

    The map starts at element `corner`, and each of its cells is `cell` elements high and wide. A
    cell is a hexadecimal digit with a bit for each of the `programs`, from the lowest. `first` is
    for their first access on the line, and `later` for the next three.
    """

    shape: tuple[_Size, _Size]
    corner: tuple[Count, Count]
    cell: tuple[_Size, _Size]
    programs: Annotated[list[list[Count]], Field(max_length=4)]
    first: _Cells
    later: _Cells


class AccessReport(Record):
    """The worst request that a line made of one array, as one `program` really made it.

    Each of the `pieces` is a thread, an address and a number of bytes. The thread is a lane of
    the `warp` on a GPU, and elsewhere a core, where only the first 32 pieces are kept. Addresses
    count bytes from the array's first sector. The `masked` lanes take no part. The request takes
    `cost` of its `measure`, where the same bytes could take `least`.
    """

    kind: Literal["load", "store", "atomic", "copy in", "copy out"]
    array: str
    on_chip: bool
    itemsize: _Size
    program: list[Count]
    warp: Count | None
    pieces: Annotated[list[tuple[Count, Count, _Size]], Field(min_length=1, max_length=1024)]
    masked: Annotated[list[Count], Field(max_length=32)]
    measure: Literal["sectors", "passes", "transfers", "pieces"]
    cost: _Size
    least: _Size
    tiling: TilingReport | None = None


class ProblemReport(Record):
    """What a line wastes, why, and what to try.

    `saves_us` is what the launch would gain if the line moved the same bytes without that waste.
    Only the eight costliest problems of a launch are priced.
    """

    kind: Literal["uncoalesced", "bank conflict", "small DMA"]
    why: str
    remedy: str
    saves_us: Amount | None = None

    def matters(self, launch_us: float) -> bool:
        """Whether mending it saves enough of a launch to be worth advising."""
        return (self.saves_us or 0) > _WORTH_SAYING * launch_us


class FunctionReport(Record):
    """A function that a kernel calls, from the line of its `def`."""

    name: str
    file: str
    first_line: Count
    last_line: Count


class LineReport(Record):
    """One line of a tile kernel, over all its programs. Ratios are None where they do not apply.

    `coalescing` is the share of the sectors' bytes that are used, and `cache_hits` the share that
    do not come from memory. `bank_conflicts` is 1 where there are none.
    """

    file: str
    line: Count
    time_us: Amount
    steps: Count = 0
    operations: Count = 0
    used_bytes: Count = 0
    requests: Count = 0
    sectors: Count = 0
    transfers: Count = 0
    sectors_per_request: Amount | None = None
    coalescing: Amount | None = None
    cache_hits: Amount | None = None
    transfer_bytes: Amount | None = None
    bank_conflicts: Amount | None = None
    problems: list[ProblemReport] = []
    accesses: list[AccessReport] = []


class SpanReport(Record):
    """Work on the busiest unit's `compute` or `memory` track, timed from the launch's start."""

    track: str
    name: str
    line: Count
    start_us: Amount
    duration_us: Amount


class KernelReport(DeferredRecord):
    """A tile kernel. `overlap_us` is how long its busiest unit computes with data on its way.

    Only a run's 100 longest tile launches have `spans`, and only the slowest launch of each
    variant, for 100 variants, has `accesses` in its lines. Launches of one kernel with the same
    grid and `arguments` are one variant. On an XPU, a DMA transfer of `full_transfer_bytes` takes
    as long to move as to set up.
    """

    file: str
    first_line: Count
    last_line: Count
    programs: Count
    sector_bytes: _Size
    overlap_us: Amount
    lines: list[LineReport]
    spans: list[SpanReport]
    arguments: dict[str, str] = {}
    functions: list[FunctionReport] = []
    full_transfer_bytes: _Size | None = None
