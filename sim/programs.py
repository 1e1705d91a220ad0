"""What a tile kernel's programs did, as they recorded it while they ran."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from xpusim.memory.dtypes import DType
from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.accesses import AccessExample


class Arithmetic(NamedTuple):
    """A step of arithmetic: `operations` lane operations, on a tile of `elements`."""

    operations: int
    elements: int
    dtype: DType


class Product(NamedTuple):
    """A `dot` of an [m, k] tile by a [k, n] tile, which may use any `matrix_engine`."""

    m: int
    n: int
    k: int
    dtype: DType
    tf32: bool
    matrix_engine: bool = True


@dataclass(frozen=True)
class Spill:
    """The bytes that a program's threads move between their registers and their stacks."""

    nbytes: int


class OnChip(NamedTuple):
    """An access to on-chip memory, in `wavefronts` passes over the banks; `ideal` is the least."""

    nbytes: int
    wavefronts: int
    ideal: int


class CoalescingStats(NamedTuple):
    """The coalescing statistics of one access.

    `sectors` sums each request's, and `distinct` counts each once. `runs` is the contiguous pieces,
    each of which is one transfer for a DMA engine.
    """

    nbytes: int
    requests: int
    sectors: int
    distinct: int
    runs: int


class AccessKind(StrEnum):
    """The kind of a memory access."""

    LOAD = "load"
    STORE = "store"
    ATOMIC = "atomic"
    COPY_IN = "copy in"
    COPY_OUT = "copy out"

    @property
    def writes(self) -> bool:
        return self not in (AccessKind.LOAD, AccessKind.COPY_IN)

    @property
    def is_copy(self) -> bool:
        return self in (AccessKind.COPY_IN, AccessKind.COPY_OUT)


class OffChip(NamedTuple):
    """An access to global memory or L3. A compiler has issued it `ahead` by this many rounds."""

    kind: AccessKind
    operand: str
    coalescing: CoalescingStats
    ahead: int = 0


@dataclass(frozen=True)
class CopyWait:
    """A wait for the copy that was issued this many copies ago; 0 is a fence, for all of them."""

    ago: int


@dataclass(frozen=True)
class Barrier:
    """A barrier, at which every thread waits for the others."""


@dataclass(frozen=True)
class Idle:
    """An access with every lane masked out. A copy still counts among those issued."""

    is_copy: bool


Action: TypeAlias = Arithmetic | Product | Spill | OnChip | OffChip | CopyWait | Barrier | Idle


class Instruction(NamedTuple):
    """An action, and the line of the kernel that took it."""

    file: str
    line: int
    action: Action


class Resources(NamedTuple):
    """What a compiler has given each thread: registers, and a stack for those that it spills."""

    registers: int
    stack_bytes: int


class Sample(NamedTuple):
    """Only this many `programs` were run, among them the first `window` of the grid.

    Those in the window touched `window_bytes` of each operand, as it is read or written.
    """

    programs: int
    window: int
    window_bytes: dict[tuple[str, bool], float]


@dataclass(frozen=True, eq=False)
class Programs:
    """The work of a tile kernel's launch.

    An instruction trace is a program's steps in order, by their index in `steps`. Many share one
    of the `traces`, and `trace_of` gives each program's.

    `blocks` has a number for each off-chip step of each program in turn; those that touch the same
    sectors have the same number. With a `sample` it covers only the window. `source` is the file
    and the lines of the kernel's function.
    """

    grid: Shape
    threads: int
    on_chip_bytes: int
    steps: tuple[Instruction, ...]
    traces: tuple[tuple[int, ...], ...]
    trace_of: Array
    blocks: Array
    source: tuple[str, range]
    resources: Resources | None = None
    sample: Sample | None = None
    # The most programs that take one lock.
    longest_queue: int = 0
    # For reports alone: the launch's arguments as text, and an access for each line and array.
    arguments: tuple[tuple[str, str], ...] = ()
    examples: tuple[AccessExample, ...] = ()

    @property
    def window(self) -> Array:
        """The traces of the programs whose blocks are known."""
        return self.trace_of[: self.sample.window] if self.sample else self.trace_of

    def executions(self, programs: Array) -> Array:
        """How often each step is taken by the programs that have these traces."""
        counts = np.zeros(len(self.steps))
        for trace, uses in zip(self.traces, np.bincount(programs).tolist(), strict=False):
            if uses:
                counts += uses * np.bincount(np.array(trace, int), minlength=len(counts))
        return counts


class Span(NamedTuple):
    """A time, from the launch's start, in which a unit's lanes or memory path served a line."""

    track: str
    start: float
    end: float
    step: Instruction


class StepCost(NamedTuple):
    """All the executions of one step. Of the bytes it asks of the cache, `missed` go to memory."""

    step: Instruction
    times: int
    seconds: float
    requested: float = 0
    missed: float = 0


class ProgramCosts(NamedTuple):
    """The cost of a tile kernel by step, with the first `spans` of its busiest unit.

    That unit computes while data is on its way for `overlap` seconds.
    """

    steps: tuple[StepCost, ...]
    spans: tuple[Span, ...]
    overlap: float

    def stretched(self, factor: float) -> "ProgramCosts":
        """At a clock that is slower by this factor."""
        return ProgramCosts(
            tuple(each._replace(seconds=each.seconds * factor) for each in self.steps),
            tuple(s._replace(start=s.start * factor, end=s.end * factor) for s in self.spans),
            self.overlap * factor,
        )
