"""The stack arena behind a guard."""

from xpusim.memory.space import AddressSpace, round_up

ARENA_ALIGNMENT = 64


class Arena:
    """Bump allocation upwards from the base of a space; blocks are popped in reverse order."""

    def __init__(self, space: AddressSpace) -> None:
        self.space = space
        self._top = space.base

    def push(self, nbytes: int, owner: str) -> int | None:
        address = self._top
        if not self.space.allocate_at(address, nbytes, owner):
            return None
        self._top += round_up(nbytes, self.space.alignment)
        return address

    def pop(self, address: int) -> None:
        """Release a block. Contexts that share the arena may do so out of order."""
        self._top = min(self._top, address)

    def restart(self, address: int) -> None:
        """Move the top to an address above which no block is held."""
        self._top = address
