"""The addresses that a program knows its buffers by.

They lie in a range that it cannot touch, far apart, and are not used again. So a stray or stale
pointer still leads back to the buffer that it came from.
"""

from bisect import bisect_right

from xpusim.memory import Buffer, DType
from xpusim.memory.errors import ResourceExhausted
from xpusim.memory.space import round_up

# A buffer's address agrees with the simulated one modulo this, so alignment is the same in both.
_PAGE = 2**12
_LEAST_MARGIN = 2**20


class AddressTable:
    """The buffers in `nbytes` of addresses from `base`, each with a margin on either side."""

    def __init__(self, base: int = 0, nbytes: int = 0) -> None:
        self._next, self._end = base, base + nbytes
        self._slots: list[int] = []
        self._entries: list[tuple[int, Buffer]] = []

    def add(self, buffer: Buffer) -> int:
        nbytes = round_up(buffer.allocation.nbytes, _PAGE)
        margin = max(_LEAST_MARGIN, nbytes)
        address = self._next + margin + buffer.address % _PAGE
        if (following := self._next + nbytes + 2 * margin) > self._end:
            raise ResourceExhausted(
                "The program has allocated more in all than xpusim has addresses for, as it never "
                "uses one twice. Run fewer iterations."
            )
        self._slots.append(self._next)
        self._entries.append((address, buffer))
        self._next = following
        return address

    def rest(self) -> "AddressTable":
        """An empty table of the addresses that this one has not used."""
        return AddressTable(self._next, self._end - self._next)

    def find(self, address: int, dtype: DType) -> Buffer | None:
        """A pointer into the buffer whose margins hold the address; None for a host address."""
        index = bisect_right(self._slots, address) - 1
        if index < 0 or address >= self._next:
            return None
        start, buffer = self._entries[index]
        return Buffer(buffer.ref, dtype, address - start)
