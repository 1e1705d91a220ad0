"""An address space with a best-fit allocator."""

from bisect import bisect_left, bisect_right, insort
from heapq import nlargest
from itertools import count
from typing import NamedTuple

from xpusim.configs.units import format_size, format_sizes_apart

_shortage_numbers = count()


class Shortage(NamedTuple):
    """A request that found no room, and its space at that moment. A later one has a higher number.

    `blocks` are (offset, size, owner) in order of address; a hole has no owner.
    """

    number: int
    message: str
    level: str
    capacity: int
    owner: str
    nbytes: int
    blocks: list[tuple[int, int, str | None]]


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class AddressSpace:
    """A range of addresses. It tracks places only; values live in each Allocation."""

    def __init__(
        self, name: str, base: int, capacity: int, alignment: int, segment: int | None = None
    ) -> None:
        self.name = name
        self.base = base
        self.capacity = capacity
        self.alignment = alignment
        self.segment = segment
        self.root = self
        # Whether it lies inside a buffer.
        self.is_lent = False
        self.used_bytes = 0
        self.peak_bytes = 0
        self.peak_fragmentation = 0.0
        # The latest, in this space or in a part of it.
        self.shortage: Shortage | None = None
        self._blocks: dict[int, tuple[int, str]] = {}
        self._hole_size: dict[int, int] = {}
        self._hole_starts: list[int] = []
        self._holes_by_size: list[tuple[int, int]] = []
        self._add_hole(base, capacity - capacity % alignment)

    @property
    def end(self) -> int:
        return self.base + self.capacity

    @property
    def free_bytes(self) -> int:
        return self.capacity - self.capacity % self.alignment - self.used_bytes

    @property
    def largest_hole(self) -> int:
        return self._holes_by_size[-1][0] if self._holes_by_size else 0

    @property
    def fragmentation(self) -> float:
        """The share of free memory that lies outside the largest hole."""
        free = self.free_bytes
        return 1 - self._holes_by_size[-1][0] / free if free else 0.0

    def allocate(self, nbytes: int, owner: str, *, from_top: bool = False) -> int | None:
        """The address of a block in the smallest hole that holds it, or None."""
        size = round_up(nbytes, self.alignment)
        if (found := self._best_fit(size, from_top)) is None:
            return None
        self._take(*found, size, owner)
        return found[1]

    def _best_fit(self, size: int, from_top: bool = False) -> tuple[int, int] | None:
        """The start of the hole, and the block's address."""
        holes, segment = self._holes_by_size, self.segment
        for index in range(bisect_left(holes, (size, 0)), len(holes)):
            hole_size, start = holes[index]
            address = start + hole_size - size if from_top else start
            if segment and size <= segment < address % segment + size:
                address = round_up(address, segment)
            if address + size <= start + hole_size:
                return start, address
        return None

    def allocate_at(self, address: int, nbytes: int, owner: str) -> bool:
        """Take a block at exactly this address, if it is free."""
        size = round_up(nbytes, self.alignment)
        index = bisect_right(self._hole_starts, address) - 1
        if index < 0:
            return False
        start = self._hole_starts[index]
        if address + size > start + self._hole_size[start]:
            return False
        self._take(start, address, size, owner)
        return True

    def _take(self, hole: int, address: int, size: int, owner: str) -> None:
        end = hole + self._remove_hole(hole)
        if address > hole:
            self._add_hole(hole, address - hole)
        self._add_hole(address + size, end - address - size)
        self._blocks[address] = (size, owner)
        self.used_bytes += size
        if self.used_bytes > self.peak_bytes:
            self.peak_bytes = self.used_bytes
        if len(self._hole_starts) > 1:
            self.peak_fragmentation = max(self.peak_fragmentation, self.fragmentation)

    def reserve(self, nbytes: int, owner: str, alignment: int) -> "AddressSpace | None":
        """Set a block aside as a space of its own, whose `root` is this one."""
        address = self.allocate(nbytes, owner) if nbytes else self.base
        if address is None:
            return None
        part = AddressSpace(self.name, address, nbytes, alignment)
        part.root = self
        return part

    def free(self, address: int) -> None:
        """Give a block back, merging it with the holes on either side."""
        size, _ = self._blocks.pop(address)
        self.used_bytes -= size
        start, end = address, address + size
        if end in self._hole_size:
            end += self._remove_hole(end)
        index = bisect_left(self._hole_starts, start) - 1
        if index >= 0 and (before := self._hole_starts[index]) + self._hole_size[before] == start:
            start -= self._remove_hole(before)
        self._add_hole(start, end - start)

    def owner_between(self, start: int, end: int, besides: int) -> str | None:
        """The owner of the block nearest to `besides`, among others with bytes in this range."""
        touched = [
            (abs(address - besides), owner)
            for address, (size, owner) in self._blocks.items()
            if address != besides and address < end and start < address + size
        ]
        return min(touched)[1] if touched else None

    def explain_shortage(self, nbytes: int, owner: str) -> str:
        """Why a request failed: what was asked, what is free, and who holds the rest.

        The root keeps this, with a map of the blocks, as its `shortage`.
        """
        largest = nlargest(3, self._blocks.values())
        owners = ", ".join(f"'{name}' {format_size(size)}" for size, name in largest)
        asked, hole = format_sizes_apart(nbytes, self.largest_hole)
        message = (
            f"Out of memory in {self.name}: '{owner}' asked for {asked}; "
            f"{format_size(self.free_bytes)} of {format_size(self.capacity)} is free, and the "
            f"largest hole is {hole}{self._why_no_hole_serves(nbytes)}. "
            f"Largest owners: {owners or 'none'}."
        )
        held = {**self._blocks, **{at: (size, None) for at, size in self._hole_size.items()}}
        blocks = [(address - self.base, *held[address]) for address in sorted(held)]
        self.root.shortage = Shortage(
            next(_shortage_numbers), message, self.name, self.capacity, owner, nbytes, blocks
        )
        return message

    def _why_no_hole_serves(self, nbytes: int) -> str:
        if nbytes > self.largest_hole > 0:
            return f", which is {format_size(nbytes - self.largest_hole)} too small"
        size = round_up(nbytes, self.alignment)
        if self.segment and self.largest_hole and self._best_fit(size) is None:
            return f", but a buffer may not cross a multiple of {format_size(self.segment)}"
        return ""

    def _add_hole(self, start: int, size: int) -> None:
        if size:
            self._hole_size[start] = size
            insort(self._hole_starts, start)
            insort(self._holes_by_size, (size, start))

    def _remove_hole(self, start: int) -> int:
        size = self._hole_size.pop(start)
        del self._hole_starts[bisect_left(self._hole_starts, start)]
        del self._holes_by_size[bisect_left(self._holes_by_size, (size, start))]
        return size
