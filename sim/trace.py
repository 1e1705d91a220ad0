"""The trace: everything a device was asked to do, in the order it was asked."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from xpusim.memory.allocation import Allocation
from xpusim.memory.sites import Site
from xpusim.sim.machine import Machine
from xpusim.sim.work import Flow, Work

# Only `compute` launches take time on the timeline; the others are shown beside it.
Phase: TypeAlias = Literal["compute", "upload", "download", "prepare"]


@dataclass(slots=True, eq=False)
class Launch:
    """One piece of work. It starts once the launches numbered in `after` have ended."""

    number: int
    name: str
    operator: str | None
    stream: str
    phase: Phase
    machine: Machine
    work: Work
    flows: tuple[Flow, ...]
    after: tuple[int, ...]
    blocks_host: bool
    site: Site | None


@dataclass(slots=True)
class HostWait:
    """The host waits for the launches numbered in `after`, and `seconds` more to learn of it."""

    after: tuple[int, ...]
    seconds: float


@dataclass(slots=True)
class Allocated:
    allocation: Allocation


@dataclass(slots=True)
class Released:
    allocation: Allocation


@dataclass(slots=True)
class Spill:
    """Scratch that asked for L3 and was put in global memory."""

    allocation: Allocation
    l3_free_bytes: int
    operator: str | None


@dataclass(slots=True)
class Note:
    """Something the user should know that is not a fault, such as a slower path taken."""

    text: str


TraceEvent: TypeAlias = Launch | HostWait | Allocated | Released | Spill | Note
