"""How far back each operand was last touched, which decides whether a cache still holds it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from math import inf
from typing import NamedTuple, TypeAlias

from xpusim.sim.work import OperandTraffic

# A benchmark that wants cold caches cycles through this many copies of its inputs.
_COPIES = 6

Distances: TypeAlias = tuple[float, ...]


class CacheAccess(NamedTuple):
    """One launch's operands at their addresses. A copy engine `bypasses` the cache."""

    operands: tuple[OperandTraffic, ...]
    addresses: tuple[int | None, ...]
    bypasses: bool


def reuse_distances(accesses: Iterable[CacheAccess], state: str) -> Iterator[Distances]:
    """For each launch, the bytes that pass through the cache between two uses of each operand.

    The cache starts `cold`, `warm` from a previous run, or `rotating` through copies of the
    inputs. The last two go through `accesses` more than once.
    """
    cache = ReuseCounter()
    if state == "cold":
        return map(cache.distances, accesses)
    other_copies = (_COPIES - 1) * sum(
        operand.nbytes
        for access in accesses
        for operand, distance in zip(access.operands, cache.distances(access), strict=True)
        if distance == inf and not operand.written
    )
    if state == "warm":
        return map(cache.distances, accesses)
    cold = ReuseCounter()
    return (
        tuple(
            again + other_copies * (first == inf and not operand.written)
            for operand, first, again in zip(
                each.operands, cold.distances(each), cache.distances(each), strict=True
            )
        )
        for each in accesses
    )


class _LastUse:
    """The time at which each address was last used, as a step function."""

    def __init__(self) -> None:
        self._bounds: list[float] = [-inf]
        self._times = [-inf]

    def oldest(self, start: int, end: int) -> float:
        bounds = self._bounds
        return min(self._times[bisect_right(bounds, start) - 1 : bisect_left(bounds, end)])

    def assign(self, start: int, end: int, time: float) -> None:
        low, high = bisect_left(self._bounds, start), bisect_right(self._bounds, end)
        self._times[low:high] = time, self._times[high - 1]
        self._bounds[low:high] = start, end


class ReuseCounter:
    """A cache's traffic so far. Bytes that pass twice count twice, so it errs towards misses."""

    def __init__(self) -> None:
        self._passed = 0.0
        self._touched, self._written = _LastUse(), _LastUse()

    def distances(self, access: CacheAccess) -> Distances:
        """That of each operand's stalest byte. A strided operand is taken as packed."""
        operands, addresses, bypasses = access
        ranges, sizes, distances = [], {}, []
        for operand, address in zip(operands, addresses, strict=True):
            sizes[address] = operand.nbytes
            ranges.append((address, operand.nbytes, operand.written))
        volume = 0 if bypasses else sum(sizes.values())
        now = -inf if bypasses else self._passed + volume / 2
        self._passed += volume
        for address, nbytes, written in ranges:
            if address is None or not nbytes or bypasses:
                distances.append(inf)
            else:
                # A write is spared only if it overwrites a line that has yet to be written back.
                last = self._written if written else self._touched
                distances.append(now - last.oldest(address, address + nbytes))
        for address, nbytes, written in ranges:
            if address is not None and nbytes:
                self._touched.assign(address, address + nbytes, now)
                if written or bypasses:
                    self._written.assign(address, address + nbytes, now)
        return tuple(distances)
