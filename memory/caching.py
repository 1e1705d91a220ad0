"""PyTorch's caching allocator, which takes segments from the driver and cuts them into blocks."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from xpusim.memory.allocators import Grant, Lifetime, Wanted
from xpusim.memory.caching_settings import MIB, CachingSettings
from xpusim.memory.space import AddressSpace, round_up

BLOCK_ROUNDING, SMALL_REQUEST, SMALL_SEGMENT, OWN_SEGMENT = 512, MIB, 2 * MIB, 10 * MIB
# The driver maps pages, so its free memory has no holes. Spare addresses stand in for that.
_ADDRESSES = 1 << 46


class Pool(NamedTuple):
    """Blocks never pass between streams, nor between small requests and large ones."""

    stream: str
    small: bool


@dataclass(slots=True)
class Statistic:
    current: int = 0
    peak: int = 0
    allocated: int = 0
    freed: int = 0


@dataclass(slots=True, eq=False)
class _Block:
    """A part of a segment. Only an expandable segment has parts that are not `mapped`."""

    address: int
    size: int
    pool: Pool
    mapped: bool = True
    in_use: bool = False
    before: "_Block | None" = field(default=None, repr=False)
    after: "_Block | None" = field(default=None, repr=False)

    @property
    def is_split(self) -> bool:
        return bool(self.before or self.after)


class CachingAllocator:
    """The policy of `torch.cuda`, over `capacity` bytes. Requests belong to its current `stream`.

    `on_segment` is told the address, the change of size and the pool of what the driver gives or
    takes back. `before_retry` runs when the driver has refused, and may `release` held blocks.
    """

    def __init__(
        self,
        gm: AddressSpace,
        capacity: int,
        on_segment: Callable[[int, int, Pool, bool], None] = lambda *_: None,
        before_retry: Callable[[], None] = lambda: None,
    ) -> None:
        self.capacity, self.settings, self.stream = capacity, CachingSettings(), ""
        self.reserved_bytes = self.retries = self.failures = 0
        # By the name that `torch.cuda.memory_stats` uses, and by pool; None is both together.
        self.statistics: dict[tuple[str, bool | None], Statistic] = defaultdict(Statistic)
        self._gm, self._on_segment, self._before_retry = gm, on_segment, before_retry
        self._driver = AddressSpace(gm.name, gm.base, _ADDRESSES, SMALL_SEGMENT)
        self._free: dict[Pool, list[tuple[int, int, _Block]]] = defaultdict(list)
        self._used: dict[int, _Block] = {}
        self._held: set[int] = set()
        self._expandable: dict[Pool, _Block] = {}

    @property
    def limit(self) -> int:
        """The most that it may reserve. The fraction is of the whole card."""
        return min(self.capacity, int(self.settings.fraction * self._gm.capacity))

    def allocate(self, nbytes: int, name: str, kind: Lifetime, wanted: Wanted) -> Grant | None:
        if not nbytes:
            return Grant(self._gm, self._gm.base, footprint=0)
        size = self.rounded(nbytes)
        pool = Pool(self.stream, size <= SMALL_REQUEST)
        if not (block := self._cached(pool, size) or self._from_driver(pool, size)):
            self.retries += 1
            self._before_retry()
            self.empty_cache()
            if not (block := self._from_driver(pool, size)):
                self.failures += 1
                return None
        block.in_use, self._used[block.address] = True, block
        if self._should_split(block, size):
            self._shelve(self._cut(block, size))
        self._count(pool, allocation=1, allocated_bytes=block.size, requested_bytes=nbytes)
        self._count(pool, active=1, active_bytes=block.size)
        return Grant(self._gm, block.address, footprint=block.size)

    def free(self, grant: Grant, nbytes: int, kind: Lifetime) -> bool:
        if nbytes:
            block = self._used[grant.address]
            self._count(
                block.pool, allocation=-1, allocated_bytes=-block.size, requested_bytes=-nbytes
            )
            if block.address not in self._held:
                self.release(block.address)
        return False

    def hold(self, address: int) -> None:
        """Keep a block from reuse after it is freed, until `release`: another stream needs it."""
        self._held.add(address)

    def release(self, address: int) -> None:
        self._held.discard(address)
        block = self._used.pop(address)
        self._count(block.pool, active=-1, active_bytes=-block.size)
        block.in_use = False
        self._shelve(self._merged(block))

    def empty_cache(self) -> None:
        """Give back every segment that is wholly free, and the free pages of expandable ones."""
        for *_, block in [each for shelf in self._free.values() for each in shelf]:
            if self._is_expandable(block):
                self._unmap(block)
            elif not block.is_split:
                self._unshelve(block)
                self._driver.free(block.address)
                self._reserve(block.address, -block.size, block.pool, False)

    def rounded(self, nbytes: int) -> int:
        divisions = next((n for below, n in self.settings.divisions if nbytes < below), 0)
        if divisions > 1 and nbytes > BLOCK_ROUNDING * divisions:
            return round_up(nbytes, (1 << nbytes.bit_length() - 1) // divisions)
        return round_up(nbytes, BLOCK_ROUNDING)

    def segment_for(self, size: int) -> int:
        """What the driver is asked for, when no free block holds a rounded request."""
        if size <= SMALL_REQUEST:
            return SMALL_SEGMENT
        return self.settings.large_segment if size < OWN_SEGMENT else round_up(size, SMALL_SEGMENT)

    def _cached(self, pool: Pool, size: int) -> _Block | None:
        shelf, settings = self._free[pool], self.settings
        index = bisect_left(shelf, (size,))
        if index == len(shelf):
            return None
        found = shelf[index][0]
        oversize = settings.max_split if size < settings.max_split else size + settings.max_rounding
        return None if found >= oversize else shelf.pop(index)[2]

    def _from_driver(self, pool: Pool, size: int) -> _Block | None:
        if self.settings.expandable:
            return self._expanded(pool, size)
        nbytes = self.segment_for(size)
        if self.reserved_bytes + nbytes > self.limit:
            return None
        block = _Block(self._addresses(nbytes), nbytes, pool)
        self._reserve(block.address, nbytes, pool, False)
        return block

    def _expanded(self, pool: Pool, size: int) -> _Block | None:
        """Map pages at the lowest address from which enough memory is free or unmapped."""
        if pool not in self._expandable:
            span = round_up(2 * self.capacity, self._page(pool))
            self._expandable[pool] = _Block(self._addresses(span), span, pool, mapped=False)
        run: list[_Block] = []
        for block in _chain(self._expandable[pool]):
            run = [] if block.in_use else [*run, block]
            if run and block.address + block.size >= run[0].address + size:
                break
        else:
            return None
        end = run[0].address + size
        gaps = [
            (each, min(each.size, round_up(end - each.address, self._page(pool))))
            for each in run
            if not each.mapped
        ]
        if self.reserved_bytes + sum(nbytes for _, nbytes in gaps) > self.limit:
            return None
        for gap, nbytes in gaps:
            if nbytes < gap.size:
                self._cut(gap, nbytes)
            gap.mapped = True
            self._shelve(gap)
            self._reserve(gap.address, nbytes, pool, True)
        self._unshelve(run[0])
        while (after := run[0].after) and after.mapped and not after.in_use:
            self._absorb(run[0], after)
        return run[0]

    def _unmap(self, block: _Block) -> None:
        page, base = self._page(block.pool), self._expandable[block.pool].address
        head = -(block.address - base) % page
        nbytes = (block.size - head) // page * page
        if nbytes <= 0:
            return
        self._unshelve(block)
        if head:
            kept, block = block, self._cut(block, head)
            self._shelve(kept)
        if nbytes < block.size:
            self._shelve(self._cut(block, nbytes))
        block.mapped = False
        self._reserve(block.address, -nbytes, block.pool, True)
        self._merged(block)

    def _is_expandable(self, block: _Block) -> bool:
        first = self._expandable.get(block.pool)
        return first is not None and 0 <= block.address - first.address < 2 * self.capacity

    def _page(self, pool: Pool) -> int:
        return SMALL_SEGMENT if pool.small else self.settings.large_segment

    def _addresses(self, nbytes: int) -> int:
        address = self._driver.allocate(nbytes, "segment")
        assert address is not None
        return address

    def _should_split(self, block: _Block, size: int) -> bool:
        if block.pool.small or self.settings.expandable:
            return block.size - size >= BLOCK_ROUNDING
        return size < self.settings.max_split and block.size - size > SMALL_REQUEST

    def _cut(self, block: _Block, size: int) -> _Block:
        """Shorten a block, and give the rest."""
        rest = _Block(block.address + size, block.size - size, block.pool, block.mapped)
        rest.before, rest.after = block, block.after
        if block.after:
            block.after.before = rest
        block.size, block.after = size, rest
        return rest

    def _merged(self, block: _Block) -> _Block:
        """A free block that is on no shelf, joined with its like on either side."""
        if (after := block.after) and not after.in_use and after.mapped == block.mapped:
            self._absorb(block, after)
        if (before := block.before) and not before.in_use and before.mapped == block.mapped:
            self._unshelve(before)
            self._join(before, block)
            return before
        return block

    def _absorb(self, block: _Block, after: _Block) -> None:
        self._unshelve(after)
        self._join(block, after)

    def _join(self, block: _Block, after: _Block) -> None:
        block.size, block.after = block.size + after.size, after.after
        if after.after:
            after.after.before = block

    def _shelve(self, block: _Block) -> None:
        insort(self._free[block.pool], (block.size, block.address, block))

    def _unshelve(self, block: _Block) -> None:
        if block.mapped:
            shelf = self._free[block.pool]
            del shelf[bisect_left(shelf, (block.size, block.address))]

    def split_holes(self) -> Iterator[tuple[bool, int]]:
        """Whether it is small, and the size, of each free block that the driver cannot be given."""
        blocks = (block for shelf in self._free.values() for *_, block in shelf)
        return ((b.pool.small, b.size) for b in blocks if b.is_split and not self._is_expandable(b))

    def _reserve(self, address: int, change: int, pool: Pool, expandable: bool) -> None:
        self.reserved_bytes += change
        self._count(pool, reserved_bytes=change, segment=0 if expandable else change // abs(change))
        self._on_segment(address, change, pool, expandable)

    def _count(self, pool: Pool, **changes: int) -> None:
        for name, change in changes.items():
            for statistic in (self.statistics[name, None], self.statistics[name, pool.small]):
                statistic.current += change
                if change < 0:
                    statistic.freed -= change
                else:
                    statistic.allocated += change
                    statistic.peak = max(statistic.peak, statistic.current)


def _chain(block: _Block | None) -> Iterator[_Block]:
    while block:
        yield block
        block = block.after
