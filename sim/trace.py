"""The trace: what a program asked of its devices, in order, as plain values.

Events name devices, contexts and buffers by number, and hold no live object. Placement, costs,
the timeline and the report are all functions of a trace.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Literal, NamedTuple, TypeAlias

from xpusim.configs import DeviceSpec
from xpusim.configs.systems import SystemSpec
from xpusim.memory import MemoryDesc, Tensor
from xpusim.memory.allocators import Lifetime, Wanted
from xpusim.memory.dtypes import DType
from xpusim.memory.findings import Finding
from xpusim.memory.origins import Origin, Site
from xpusim.memory.placement import Strategy
from xpusim.memory.space import Shortage
from xpusim.numerics.arrays import Shape
from xpusim.sim.work import Work

TRACE_VERSION = 1
# The stream of the host's own work, whose launches block it.
HOST_STREAM = "host"
# The number of a buffer that belongs to another system.
FOREIGN = -1
# Only `compute` launches take time on the timeline; the others are shown beside it.
Phase: TypeAlias = Literal["compute", "upload", "download", "prepare"]


class View(NamedTuple):
    """The elements of one operand, of which the share `coverage` is fetched."""

    operand: str
    dtype: DType
    shape: Shape
    strides: Shape | None
    coverage: float
    reads: bool
    writes: bool


@dataclass(frozen=True, slots=True, eq=False)
class Task:
    """What a launch does, whichever buffers it is given. Like launches share one.

    `built_in` says that the operator's kernel is xpusim's, and not a user's under the same name.
    Work that is `assumed` only stands in for an operator that nothing describes.
    """

    name: str
    operator: str | None
    built_in: bool
    phase: Phase
    work: Work
    views: tuple[View, ...]
    assumed: bool = False


@dataclass(slots=True, eq=False)
class Launch:
    """A task on a stream, with a buffer and a byte offset into it for each of its views.

    Launches and waits are numbered in one sequence.
    """

    number: int
    device: int
    stream: str
    task: Task
    buffers: tuple[int, ...]
    offsets: tuple[int, ...]
    origin: Origin


@dataclass(slots=True)
class Wait:
    """A stream's pause until the launches or waits numbered in `after` have ended."""

    number: int
    stream: str
    after: tuple[int, ...]


@dataclass(slots=True)
class HostWait:
    """The host's pause until a device has ended the launches or waits numbered in `after`.

    A `redundant` one is for work that the host had already seen end, and takes no time. One made
    `by_allocator` depends on where a buffer was placed.
    """

    device: int
    after: tuple[int, ...]
    redundant: bool = False
    by_allocator: bool = False


@dataclass(frozen=True, slots=True)
class Rendezvous:
    """The launches, by number, that are one collective. None gets going until all have started."""

    launches: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class HostThread:
    """The events that follow are those of the host's thread with this number. The first is 0."""

    number: int


@dataclass(frozen=True, slots=True)
class ThreadWait:
    """A host thread's pause until these others have done all that comes before in the trace."""

    threads: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Call:
    """The host's entry into an operator, or with `returns` its exit."""

    operator: str
    returns: bool = False


@dataclass(frozen=True, slots=True)
class NewContext:
    """The start of a context, which asks for `l3_bytes` or shares the L3 of another context.

    With neither, it takes all the L3 that is free.
    """

    context: int
    device: int
    l3_bytes: int | None = None
    shares: int | None = None


@dataclass(frozen=True, slots=True)
class Workspace:
    """A change of where a context's guards take their scratch at one level.

    It is `nbytes` of a `buffer` from `offset` on, or the L3 of the context that it `shares`, or
    with neither, none of the program's.
    """

    context: int
    level: Literal["l3", "gm"]
    shares: int | None = None
    buffer: int | None = None
    offset: int = 0
    nbytes: int = 0


class Block(NamedTuple):
    """The place of a buffer. `offset` counts from the level's base, and `footprint` is aligned.

    For scratch that spilled from L3, `l3_free_bytes` is the room there was. Scratch that
    `is_lent` lies inside another buffer.
    """

    device: int
    level: str
    address: int
    offset: int
    footprint: int
    l3_free_bytes: int | None = None
    is_lent: bool = False


@dataclass(slots=True, eq=False)
class Alloc:
    """A context's request for a buffer, and the `block` that it was given."""

    buffer: int
    context: int
    name: str
    nbytes: int
    kind: Lifetime
    wanted: Wanted
    origin: Origin
    block: Block


@dataclass(slots=True)
class Free:
    """The end of a buffer. For scratch, `stream` is the one that its guard was on."""

    buffer: int
    stream: str | None = None


@dataclass(slots=True)
class GuardExit:
    """The end of a guard. `owner` is the operator, or else the user's line, that it served."""

    owner: str
    buffers: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Note:
    """Something the user should know that is not a fault, such as a slower path taken."""

    text: str


class TensorInfo(NamedTuple):
    """An input or an output of a job."""

    shape: Shape
    dtype: str
    layout: str

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorInfo":
        form = tensor.format
        layout = f"ONEDNN {form.tag}" if isinstance(form, MemoryDesc) else str(tensor.layout)
        return cls(tensor.shape, tensor.dtype.name, layout)


@dataclass(slots=True)
class ModelStart:
    """The start of a model's layers, from which a context's L3 is planned by a `strategy`."""

    context: int
    strategy: Strategy
    inputs: Mapping[str, TensorInfo]
    batch: int | None
    weights: tuple[int, ...]
    # The operator that the model's file gives for each node.
    written_as: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class LayerStart:
    """The start of one node of a model, which reads these `weights`. A view has no operator."""

    name: str
    operator: str | None
    fused: tuple[str, ...]
    weights: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class LayerEnd:
    """The end of a node's own work. Buffers that it leaves alive are activations."""


@dataclass(frozen=True, slots=True)
class HostDelay:
    """Time that the host spends on something else, such as sleeping."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Milestone:
    """A point in a script at which the host's time is noted.

    `start` begins the first step. The end of an `optimizer`'s step, of a `backward` pass or of an
    outermost `module`'s call may end one. A `sync` comes before a wait that the script did not ask
    for by name, and an `event` is one that the script records.
    """

    kind: Literal["start", "optimizer", "backward", "module", "sync", "event"]
    name: str = ""
    site: Site | None = None
    # Tells apart optimisers, or modules, of one name.
    identity: int = 0


@dataclass(frozen=True, slots=True)
class Segment:
    """Memory that a caching allocator takes from the driver, or with negative `nbytes` returns."""

    address: int
    nbytes: int
    stream: str
    small: bool
    expandable: bool


@dataclass(frozen=True, slots=True)
class OutOfMemory:
    """A caching allocator's failure to get `nbytes` from the driver, which had `free_bytes`."""

    nbytes: int
    free_bytes: int
    site: Site | None


MemoryRole: TypeAlias = Literal[
    "weights", "gradients", "optimizer_state", "optimizer_scratch", "activations", "workspaces"
]


@dataclass(frozen=True, slots=True)
class Role:
    """What a buffer has turned out to hold. It applies to the whole of the buffer's life."""

    buffer: int
    role: MemoryRole


@dataclass(frozen=True, slots=True)
class Assumption:
    """A value that an estimate lacked, and what it took instead."""

    text: str
    site: Site | None


class Framework(NamedTuple):
    """The PyTorch that a trace came from. Its context takes memory outside its allocator.

    Of a distributed job, only the process with this `rank` was run.
    """

    version: str
    context_bytes: int
    rank: int | None = None


TraceEvent: TypeAlias = (
    Launch
    | Wait
    | HostWait
    | Rendezvous
    | HostThread
    | ThreadWait
    | Call
    | NewContext
    | Workspace
    | Alloc
    | Free
    | GuardExit
    | Note
    | ModelStart
    | LayerStart
    | LayerEnd
    | HostDelay
    | Milestone
    | Segment
    | OutOfMemory
    | Role
    | Assumption
)


class DeviceInfo(NamedTuple):
    """One device of a system. `is_host` marks the CPU that the cards are plugged into."""

    spec: DeviceSpec
    is_host: bool = False


class SpaceUsage(NamedTuple):
    """A level's size, and the worst that its addresses came to, with whole arenas counted."""

    capacity_bytes: int
    reserved_bytes: int
    fragmentation: float


@dataclass(frozen=True, repr=False, eq=False)
class Trace:
    """The recording of a program. It can be pickled, and `reports.summarize` costs it."""

    devices: tuple[DeviceInfo, ...]
    events: Sequence[TraceEvent]
    # The contexts and the buffers that were there before the first event.
    resident: Sequence[NewContext | Alloc] = ()
    usage: Mapping[tuple[int, str], SpaceUsage] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    checked: bool = True
    precision: str = "native"
    target: str | None = None
    outputs: Mapping[str, TensorInfo] = field(default_factory=dict)
    # The error that ended the program early, and any lack of memory behind it.
    stopped_by: str | None = None
    shortage: Shortage | None = None
    version: int = TRACE_VERSION
    framework: Framework | None = None
    # The system that its cards are the first of, where the program was given one.
    system: SystemSpec | None = None

    @property
    def needed_bytes(self) -> int:
        """Of a PyTorch trace, the most that it takes of the card: its segments and its context."""
        assert self.framework is not None
        return self.usage[0, "gm"].reserved_bytes + self.framework.context_bytes

    @property
    def spec(self) -> DeviceSpec:
        """That of its first device."""
        return self.devices[0].spec

    def prefix(self, device: int) -> str:
        """What a report puts before the names of a further card's levels and engines."""
        return f"card{rank}_" if device and (rank := self.rank(device)) else ""

    def rank(self, device: int) -> int:
        """A device's place among the cards, or 0 for their host."""
        return self._ranks[device]

    @cached_property
    def _ranks(self) -> list[int]:
        cards = count()
        return [0 if each.is_host else next(cards) for each in self.devices]

    def __repr__(self) -> str:
        return f"Trace({self.spec.name}, {len(self.events):,} events)"
