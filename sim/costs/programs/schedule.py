"""One unit's programs on SimPy: they share its lanes and its path to memory, and overlap them."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence

import simpy

from xpusim.sim.costs.programs.units import Awaited, Demand
from xpusim.sim.programs import Barrier, CopyWait, Idle, Instruction, OffChip, Span

_Process = Generator[simpy.Event, object, None]
_MAX_SPANS = 400
COMPUTE, MEMORY = "compute", "memory"


class Schedule:
    """The timeline of one unit's lanes and path to memory, which both serve in order of arrival.

    Loads in a row are in flight together, and are waited for at the program's next other step.
    A copy is waited for only where the program says so.
    """

    def __init__(self, steps: Sequence[Instruction], demands: Sequence[Demand]) -> None:
        self._steps = steps
        self._demands = demands
        self._env = simpy.Environment()
        self._lanes_free = self._path_free = self._done = 0.0
        self._busy: dict[str, list[tuple[float, float, Instruction]]] = {COMPUTE: [], MEMORY: []}
        self._units: dict[str, float] = defaultdict(float)
        self.computing = self.moving = 0.0

    def run(self, traces: Sequence[Sequence[int]], resident: int) -> float:
        """The seconds until the last program has ended and its last write has left."""
        waiting = iter(traces)
        for _ in range(resident):
            self._env.process(self._slot(waiting))
        self._env.run()
        return max(self._env.now, self._path_free, self._done)

    @property
    def unit_seconds(self) -> dict[str, float]:
        """`latency` is the time for which neither resource has anything to do."""
        end = max(self._env.now, self._path_free, self._done)
        return {**self._units, "latency": max(0.0, end - self.computing - self.moving)}

    @property
    def spans(self) -> list[Span]:
        spans = [Span(track, *each) for track, busy in self._busy.items() for each in busy]
        return sorted(spans, key=lambda span: span.start)[:_MAX_SPANS]

    @property
    def overlap(self) -> float:
        """The seconds in which the lanes compute while data is on its way."""
        total, transfers, index = 0.0, self._busy[MEMORY], 0
        for start, end, _ in self._busy[COMPUTE]:
            while index < len(transfers) and transfers[index][0] < end:
                begins, ends, _ = transfers[index]
                total += max(0.0, min(end, ends) - max(start, begins))
                if ends > end:
                    break
                index += 1
        return total

    def _slot(self, traces: Iterator[Sequence[int]]) -> _Process:
        for trace in traces:
            yield from self._program(trace)

    def _program(self, trace: Sequence[int]) -> _Process:
        phase: list[int] = []
        # When all that the next computation needs is there.
        ready, copies = 0.0, list[float]()
        for code in trace:
            action, demand = self._steps[code].action, self._demands[code]
            if isinstance(action, Idle):
                copies += [0.0] * action.is_copy
                continue
            fetches = isinstance(action, OffChip) and not action.kind.writes
            if ready and not fetches:
                yield from self._until(ready)
                ready = 0.0
            if not isinstance(action, OffChip | CopyWait | Barrier):
                phase.append(code)
                continue
            if phase:
                ready, phase = self._compute(phase), []
                if demand.awaited is not Awaited.AHEAD:
                    yield from self._until(ready)
            if isinstance(action, CopyWait):
                yield from self._until(
                    copies[-action.ago] if action.ago else max(copies, default=0)
                )
                copies = copies if action.ago else []
            elif isinstance(action, Barrier):
                yield from self._until(self._env.now + demand.alone)
            else:
                arrival = self._transfer(code)
                if demand.awaited is Awaited.ON_REQUEST:
                    copies.append(arrival)
                elif demand.awaited is Awaited.AT_ONCE:
                    yield from self._until(arrival)
                elif demand.awaited is not Awaited.NEVER:
                    ready = max(ready, arrival)
        yield from self._until(max(ready, self._compute(phase), *copies))

    def _compute(self, phase: list[int]) -> float:
        if not phase:
            return 0.0
        lanes: dict[str, float] = {}
        alone = 0.0
        for code in phase:
            alone += self._demands[code].alone
            for name, seconds in self._demands[code].lanes.items():
                lanes[name] = lanes.get(name, 0) + seconds
        start, end = self._take_lanes(lanes)
        longest = max(phase, key=lambda code: self._demands[code].weight(1))
        self._mark(COMPUTE, start, end, longest)
        return max(end, start + alone)

    def _take_lanes(self, lanes: dict[str, float]) -> tuple[float, float]:
        start, seconds = max(self._env.now, self._lanes_free), max(lanes.values(), default=0)
        self._lanes_free = start + seconds
        self.computing += seconds
        for name, own in lanes.items():
            self._units[name] += own
        return start, self._lanes_free

    def _transfer(self, code: int) -> float:
        demand, now = self._demands[code], self._env.now
        issued = self._take_lanes(demand.lanes)[1] if demand.lanes else now
        start = max(now, self._path_free)
        self._path_free = start + demand.path
        self._units[demand.bottleneck] += demand.path
        self.moving += demand.path
        arrival = max(issued, self._path_free if demand.path else now) + demand.latency
        self._done = max(self._done, arrival)
        self._mark(MEMORY, start, arrival, code)
        return arrival

    def _mark(self, track: str, start: float, end: float, code: int) -> None:
        busy = self._busy[track]
        start = max(start, busy[-1][1]) if busy else start
        if end > start:
            busy.append((start, end, self._steps[code]))

    def _until(self, time: float) -> _Process:
        if time > self._env.now:
            yield self._env.timeout(time - self._env.now)
