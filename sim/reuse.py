"""How far back each operand was last touched, which decides whether a cache still holds it."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf

from xpusim.sim.trace import Launch, TraceEvent
from xpusim.sim.work import Flow, Transfer

# A benchmark that wants cold caches cycles through this many copies of its inputs.
_COPIES = 6


def with_distances(events: Sequence[TraceEvent], cache: str) -> dict[Launch, tuple[Flow, ...]]:
    """Each launch's flows, with the caches `cold`, `warm` from a previous run, or `rotating`."""
    reuse, launches = _Reuse(), [event for event in events if isinstance(event, Launch)]
    cold = {launch: reuse.flows(launch) for launch in launches}
    if cache == "cold":
        return cold
    warm = {launch: reuse.flows(launch) for launch in launches}
    if cache == "warm":
        return warm

    def is_input(flow: Flow) -> bool:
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
        self._last: dict[tuple[int, bool], tuple[float, int]] = {}

    def flows(self, launch: Launch) -> tuple[Flow, ...]:
        """A launch's flows with their reuse distances."""
        cache = launch.machine.cache
        if cache is None or launch.phase != "compute":
            return launch.flows
        if isinstance(launch.work, Transfer):
            for address in launch.addresses:  # a copy engine goes straight to memory
                for written in (False, True):
                    self._last.pop((address, written), None)
            return launch.flows
        volume = sum(
            dict(zip(launch.addresses, (f.nbytes for f in launch.flows), strict=True)).values()
        )
        now = self._passed[cache] + volume / 2
        self._passed[cache] += volume
        flows = []
        for flow, address in zip(launch.flows, launch.addresses, strict=True):
            # A write is spared only if it overwrites a line that has yet to be written back.
            then, nbytes = self._last.get((address, flow.written), (-inf, 0))
            flows.append(flow._replace(distance=now - then) if nbytes >= flow.nbytes else flow)
        for flow, address in zip(launch.flows, launch.addresses, strict=True):
            self._last[address, False] = self._last[address, flow.written] = (now, flow.nbytes)
        return tuple(flows)
