"""How far back each operand was last touched, which decides whether a cache still holds it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from math import inf

from xpusim.memory.ranges import Extent, RangeMap
from xpusim.sim.trace import Launch, TraceEvent
from xpusim.sim.work import OperandTraffic, Transfer

# A benchmark that wants cold caches cycles through this many copies of its inputs.
_COPIES = 6


def with_distances(
    events: Sequence[TraceEvent], cache: str
) -> dict[Launch, tuple[OperandTraffic, ...]]:
    """Each launch's flows, with the caches `cold`, `warm` from a previous run, or `rotating`."""
    reuse, launches = _Reuse(), [event for event in events if isinstance(event, Launch)]
    cold = {launch: reuse.flows(launch) for launch in launches}
    if cache == "cold":
        return cold
    warm = {launch: reuse.flows(launch) for launch in launches}
    if cache == "warm":
        return warm

    def is_input(flow: OperandTraffic) -> bool:
        return flow.distance == inf and not flow.written

    firsts = (flow for launch in launches if launch.phase == "compute" for flow in cold[launch])
    other_copies = (_COPIES - 1) * sum(flow.nbytes for flow in firsts if is_input(flow))
    return {
        launch: tuple(
            again._replace(distance=again.distance + other_copies) if is_input(first) else again
            for first, again in zip(cold[launch], warm[launch], strict=True)
        )
        for launch in launches
    }


class _Reuse:
    """Counts the bytes that pass through a device's cache between two uses of an address.

    Bytes that pass twice are counted twice, so the estimate errs towards misses.
    """

    def __init__(self) -> None:
        self._passed: dict[str, float] = defaultdict(float)
        # When each byte was last touched, and when it was last written.
        self._last: tuple[RangeMap[float], RangeMap[float]] = (RangeMap(), RangeMap())

    def flows(self, launch: Launch) -> tuple[OperandTraffic, ...]:
        """A launch's flows with their reuse distances, each that of its stalest byte."""
        cache = launch.machine.cache
        if cache is None or launch.phase != "compute":
            return launch.flows
        extents = list(map(_extent, launch.addresses, launch.flows))
        if isinstance(launch.work, Transfer):
            for copied, last in product(filter(None, extents), self._last):
                last.assign(copied, -inf)  # a copy engine goes straight to memory
            return launch.flows
        volume = sum(
            dict(zip(launch.addresses, (f.nbytes for f in launch.flows), strict=True)).values()
        )
        now = self._passed[cache] + volume / 2
        self._passed[cache] += volume
        flows = []
        for flow, extent in zip(launch.flows, extents, strict=True):
            # A write is spared only if it overwrites a line that has yet to be written back.
            times = self._last[flow.written].query(extent) if extent else [None]
            then = min(-inf if time is None else time for time in times)
            flows.append(flow if then == -inf else flow._replace(distance=now - then))
        for flow, extent in zip(launch.flows, extents, strict=True):
            if extent:
                for last in self._last[: 1 + flow.written]:
                    last.assign(extent, now)
        return tuple(flows)


def _extent(address: int, flow: OperandTraffic) -> Extent | None:
    """None for no bytes, or for a wild pointer's. A strided operand is taken as packed."""
    end = address + flow.nbytes
    return Extent(address, end) if 0 <= address < end < 2**63 else None
