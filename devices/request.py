"""A launch as it was asked for: its operands, its work and its computation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from xpusim.memory.buffer import Buffer, Region
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.findings import Kind
from xpusim.memory.origins import Origin, Site, current_origin
from xpusim.memory.ranges import Extent
from xpusim.memory.tensor import Tensor
from xpusim.sim.trace import Phase
from xpusim.sim.work import Convolution, Gemm, Work

Operand: TypeAlias = Tensor | Buffer | Region
Operands: TypeAlias = Mapping[str, Operand | None]
Compute: TypeAlias = Callable[..., object]


class HostArray(InvalidArgument):
    """A NumPy array where a device pointer belongs."""

    def __str__(self) -> str:
        return f"(InvalidArgument) {self.args[0]} Upload it with ctx.to_device(array)."


def not_a_pointer(name: str, value: object) -> InvalidArgument:
    if isinstance(value, np.ndarray):
        return HostArray(f"{name} is a NumPy array in host memory.")
    return InvalidArgument(f"{name} must be a tensor or a buffer, not {type(value).__name__}.")


def as_region(operand: Operand, name: str = "An operand") -> Region:
    if isinstance(operand, Region):
        return operand
    if isinstance(operand, Tensor):
        return operand.region()
    if isinstance(operand, Buffer):
        return operand.view(operand.size)
    raise not_a_pointer(name, operand)


class Access:
    """One operand. `extent` is the bytes of live memory it touches, once the checks know."""

    __slots__ = ("allocation", "extent", "is_sound", "operand", "reads", "region", "writes")

    def __init__(self, operand: str, region: Region, reads: bool, writes: bool) -> None:
        self.operand, self.region, self.reads, self.writes = operand, region, reads, writes
        self.allocation = region.buffer.ref.allocation
        self.extent: Extent | None = None
        # Whether it is already known to be alive and in bounds.
        self.is_sound = False

    @property
    def verb(self) -> str:
        return "writes" if self.writes else "reads"

    def element(self, byte: int) -> str:
        """The index in its allocation of the element at a byte offset."""
        return f"{byte // self.region.dtype.itemsize:,}"


@dataclass(slots=True)
class Request:
    """A launch as it is submitted. `absent` names the optional operands that were None.

    With no `compute`, it has already run.
    """

    name: str
    work: Work
    compute: Compute | None
    phase: Phase = "compute"
    operator: str | None = None
    built_in: bool = False
    alignment: int = 1
    index_bits: int = 64
    elementwise: bool | None = None
    # Whether it moves bytes of any type, as memcpy does.
    untyped: bool = False
    accesses: list[Access] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    origin: Origin = field(default_factory=current_origin)
    # The kinds of finding that were allowed where a recorded request was made.
    allowed: frozenset[Kind] = frozenset()
    # Another card, whose memory it may reach over their link.
    peer: Any = None

    @property
    def site(self) -> Site | None:
        return self.origin.site

    def on(
        self,
        reads: Operands | None = None,
        writes: Operands | None = None,
        updates: Operands | None = None,
    ) -> "Request":
        """Give it its operands."""
        name, work = self.name, self.work
        if not isinstance(work, Work):
            raise InvalidArgument(f"{name}: work must come from xpusim.sim, such as Streaming.")
        names: set[str] = set()
        modes = ((reads, True, False), (writes, False, True), (updates, True, True))
        for operands, is_read, is_written in modes:
            for key, operand in operands.items() if operands else ():
                if key in names:
                    raise InvalidArgument(f"{name}: '{key}' is named twice; put it in `updates`.")
                names.add(key)
                if operand is None:
                    self.absent.append(key)
                else:
                    region = operand if type(operand) is Region else as_region(operand, key)
                    self.accesses.append(Access(key, region, is_read, is_written))
        if isinstance(work, (Gemm, Convolution)) and not {work.a, work.b} <= names:
            raise InvalidArgument(f"{name}: Gemm's a and b must name operands: {sorted(names)}.")
        return self
