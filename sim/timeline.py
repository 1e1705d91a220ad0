"""Scheduling a priced trace, to find when each launch runs."""

from abc import ABC, abstractmethod
from array import array
from collections import defaultdict, deque
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np
import simpy

from xpusim.configs.stacks import load_stack
from xpusim.numerics.arrays import Array
from xpusim.sim.meetings import Stretch, demands, is_peer_copy, stretches
from xpusim.sim.pricing import PlacedTask, price
from xpusim.sim.sharing import SharedResources
from xpusim.sim.trace import (
    HOST_STREAM,
    Call,
    HostDelay,
    HostThread,
    HostWait,
    Launch,
    Milestone,
    Rendezvous,
    Trace,
    TraceEvent,
    Wait,
)
from xpusim.sim.work import Transfer

_Process = Generator[Any, object, Any]


@dataclass(slots=True)
class Total:
    """How often a task was launched, and the time that those launches took."""

    launches: int = 0
    seconds: float = 0.0


class Reached(NamedTuple):
    """The host at a milestone: its time, its busy seconds, and the launches it has submitted."""

    milestone: Milestone
    time: float
    host_seconds: float
    launches: int


@dataclass(frozen=True)
class Timeline:
    """The launches in order of submission, with their costs and their times in seconds.

    It runs from the first call or launch to the last, and the host is busy for `host_seconds`.
    Launches outside the `compute` phase take no time.
    """

    launches: list[Launch]
    priced: list[PlacedTask]
    starts: "array[float]"
    ends: "array[float]"
    start: float
    end: float
    host_seconds: float
    milestones: list[Reached]

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @cached_property
    def totals(self) -> dict[PlacedTask, Total]:
        """Of each task in the latency, in the order of their first launches."""
        totals: dict[PlacedTask, Total] = defaultdict(Total)
        for _, priced, start, end in self.counted():
            total = totals[priced]
            total.launches, total.seconds = total.launches + 1, total.seconds + (end - start)
        return totals

    @property
    def busy_seconds(self) -> float:
        """The time during which any launch runs."""
        return self.busy_seconds_of(slice(None))

    def time_at(self, reached: Reached) -> float:
        """When the host had passed a milestone, and every launch before it had ended."""
        return float(max(reached.time, self._latest_ends[reached.launches]))

    @cached_property
    def _latest_ends(self) -> Array:
        return np.maximum.accumulate(np.concatenate([[self.start], self.ends]))

    def busy_seconds_of(self, launches: slice | list[int]) -> float:
        starts, ends = np.asarray(self.starts)[launches], np.asarray(self.ends)[launches]
        order = np.argsort(starts, kind="stable")
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        idle = np.maximum(0, starts[1:] - reach[:-1]).sum()
        return float(reach[-1] - starts[0] - idle) if len(order) else 0.0

    def part(self, own: slice, start: float, end: float) -> "Timeline":
        """These launches alone, as a run between two times. The host's figures stay whole."""
        columns = self.launches[own], self.priced[own], self.starts[own], self.ends[own]
        return Timeline(*columns, start, end, self.host_seconds, self.milestones)

    def counted(self) -> Iterator[tuple[Launch, PlacedTask, float, float]]:
        """Each launch that is in the latency, with its cost, start and end."""
        rows = zip(self.launches, self.priced, self.starts, self.ends, strict=True)
        return (row for row in rows if row[0].task.phase == "compute")


def schedule(trace: Trace) -> Timeline:
    launches = [event for event in trace.events if type(event) is Launch]
    return schedule_priced(trace, launches, price(trace, launches))


def schedule_priced(trace: Trace, launches: list[Launch], priced: list[PlacedTask]) -> Timeline:
    if trace.system and (
        any(type(each) in (Rendezvous, HostThread) for each in trace.events)
        or any(is_peer_copy(each.task) for each in launches)
    ):
        return _Together(trace, launches, priced).run()
    try:
        return _OneAtATime(trace, launches, priced).run()
    except _Overlap:
        return Contending(trace, launches, priced).run()


class _Scheduler(ABC):
    """The host thread's part in a schedule. A subclass keeps the clock and runs the launches.

    A *mark* is whatever that subclass uses to tell when a launch or a wait has ended.
    """

    def __init__(self, trace: Trace, launches: list[Launch], priced: list[PlacedTask]) -> None:
        self._trace, self._launches, self._priced = trace, launches, priced
        self._starts, self._ends = (array("d", bytes(8 * len(launches))) for _ in range(2))
        self._first, self._last, self._host_seconds = inf, -inf, 0.0
        self._marks: dict[int, Any] = {}
        self._tails: dict[str, Any] = {}
        self._queued: deque[Any] = deque()
        self._milestones: list[Reached] = []
        # The next launch, and the calls that are open. One within another is charged once.
        self._index = self._depth = 0

    @property
    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def _delay(self, seconds: float) -> object:
        """What the host yields to spend time."""

    @abstractmethod
    def _until(self, marks: list[Any]) -> object:
        """What the host yields to wait for these marks."""

    @abstractmethod
    def _joined(self, marks: list[Any]) -> Any:
        """A mark for the last of these."""

    @abstractmethod
    def _start(self, index: int, after: Any) -> Any:
        """Run a launch once the mark `after`, if there is one, is reached. Gives its own mark."""

    @abstractmethod
    def _drive(self, host: _Process) -> None: ...

    def run(self) -> Timeline:
        events = self._trace.events
        awaited = {n for e in events if type(e) is Wait or type(e) is HostWait for n in e.after}
        self._drive(self._host(events, awaited))
        span = (self._first, self._last) if self._first < inf else (0.0, 0.0)
        columns = self._launches, self._priced, self._starts, self._ends
        return Timeline(*columns, *span, self._host_seconds, self._milestones)

    def _host(self, events: Sequence[TraceEvent], awaited: Container[int]) -> _Process:
        trace, stack = self._trace, load_stack(self._trace.spec.host.stack)
        marks, tails, index, depth = self._marks, self._tails, self._index, self._depth
        queued = self._queued
        for event in events:
            if type(event) is Call:
                depth = max(0, depth - event.returns)
                if depth == 0:
                    costs = stack.costs(event.operator)
                    if seconds := costs.after if event.returns else costs.before:
                        yield from self._spend(seconds)
                depth += not event.returns
            elif type(event) is Launch:
                stream, counts = event.stream, event.task.phase == "compute"
                own_call = stack.costs(event.task.operator) if counts and depth == 0 else None
                if own_call:
                    yield from self._spend(own_call.before)
                if counts:
                    tails[stream] = self._start(index, tails.get(stream))
                    if stack.queue_depth:
                        queued.append(tails[stream])
                        if len(queued) > stack.queue_depth:
                            yield self._until([queued.popleft()])
                    if stack.driver:
                        yield self._delay(self._priced[index].spec.launch.issue)
                if stream in tails:
                    if event.number in awaited:
                        marks[event.number] = tails[stream]
                    if stream == HOST_STREAM:
                        yield self._until([tails.pop(stream)])
                if own_call:
                    yield from self._spend(own_call.after)
                index += 1
            elif type(event) is Wait:
                earlier = [tails.get(event.stream), *map(marks.get, event.after)]
                tails[event.stream] = self._joined([each for each in earlier if each is not None])
                marks[event.number] = tails[event.stream]
            elif type(event) is HostWait:
                yield self._until([marks[number] for number in event.after if number in marks])
                if not event.redundant:
                    yield self._delay(trace.devices[event.device].spec.launch.wait)
            elif type(event) is Milestone:
                self._milestones.append(Reached(event, self.now, self._host_seconds, index))
            elif type(event) is HostDelay:
                yield self._delay(event.seconds)
        self._index, self._depth = index, depth

    def _spend(self, seconds: float) -> _Process:
        if seconds:
            start = self.now
            yield self._delay(seconds * self._trace.spec.host.slowdown)
            self._host_seconds += self.now - start
            self._first, self._last = min(self._first, start), max(self._last, self.now)

    def _ran(self, index: int, start: float, end: float) -> None:
        self._starts[index], self._ends[index] = start, end
        self._first, self._last = min(self._first, start), max(self._last, end)


class _Overlap(Exception):
    """Two launches would run at once."""


class _OneAtATime(_Scheduler):
    """A schedule in which no launches meet, so that each takes its time alone. A mark is a time."""

    now = _busy_until = 0.0

    def _delay(self, seconds: float) -> None:
        self.now += seconds

    def _until(self, marks: list[float]) -> None:
        self.now = self._joined(marks)

    def _joined(self, marks: Iterable[float]) -> float:
        return max([self.now, *marks])

    def _start(self, index: int, after: float | None) -> float:
        start, cost = max(self.now, after or 0.0), self._priced[index].cost
        if start < self._busy_until:
            raise _Overlap
        self._busy_until = end = start + cost.fixed_seconds + cost.busy_seconds
        self._ran(index, start, end)
        return end

    def _drive(self, host: _Process) -> None:
        for _ in host:
            pass


class Contending(_Scheduler):
    """A schedule on SimPy, where launches share engines and bandwidth. A mark is a SimPy event.

    Its value is the time at which it was reached.
    """

    def __init__(self, trace: Trace, launches: list[Launch], priced: list[PlacedTask]) -> None:
        super().__init__(trace, launches, priced)
        self._env = env = simpy.Environment()
        self._resources = SharedResources(env)
        self._copy_engines: dict[object, simpy.Resource] = defaultdict(lambda: simpy.Resource(env))

    @property
    def now(self) -> float:
        return self._env.now

    def _delay(self, seconds: float) -> simpy.Event:
        return self._env.timeout(seconds)

    def _until(self, marks: list[simpy.Event]) -> simpy.Event:
        return self._joined(marks)

    def _joined(self, marks: list[simpy.Event]) -> simpy.Event:
        return marks[0] if len(marks) == 1 else self._env.process(self._each_in_turn(marks))

    def _start(self, index: int, after: simpy.Event | None) -> simpy.Event:
        return self._env.process(self._launch(index, after))

    def _drive(self, host: _Process) -> None:
        self._env.process(host)
        self._env.run()

    def _launch(self, index: int, after: simpy.Event | None) -> _Process:
        if after is not None:
            yield after
        launch = self._launches[index]
        if isinstance(work := launch.task.work, Transfer):
            with self._copy_engines[launch.device, work.direction].request() as engine:
                yield engine
                yield from self._execute(index)
        else:
            yield from self._execute(index)
        return self.now

    def _execute(self, index: int) -> _Process:
        start, cost = self.now, self._priced[index].cost
        yield self._env.timeout(cost.fixed_seconds)
        yield self._resources.run(cost, self._trace.prefix(self._launches[index].device))
        self._ran(index, start, self.now)

    def _each_in_turn(self, marks: list[simpy.Event]) -> _Process:
        for mark in marks:  # noqa: UP028 (SimPy sends values, which a list cannot take)
            yield mark
        return self.now


class _Together(Contending):
    """A schedule of cards that meet in collectives, and of the host threads that feed them."""

    def __init__(self, trace: Trace, launches: list[Launch], priced: list[PlacedTask]) -> None:
        super().__init__(trace, launches, priced)
        env = self._env
        self._pools: dict[int, SharedResources] = defaultdict(lambda: SharedResources(env))
        self._over: dict[Stretch, simpy.Event] = defaultdict(env.event)
        # For each part of a collective: all its parts, those that have started, and its end.
        self._meetings: dict[int, tuple[list[int], list[int], simpy.Event]] = {}
        indices = {launch.number: index for index, launch in enumerate(launches)}
        for event in trace.events:
            if type(event) is Rendezvous:
                parts = [indices[number] for number in event.launches if number in indices]
                self._meetings |= dict.fromkeys(parts, (parts, [], env.event()))

    def _host(self, events: Sequence[TraceEvent], awaited: Container[int]) -> _Process:
        threads: dict[int, list[Stretch]] = defaultdict(list)
        for stretch in stretches(events):
            threads[stretch.thread].append(stretch)
        yield self._env.all_of(
            [self._env.process(self._thread(t, awaited)) for t in threads.values()]
        )

    def _thread(self, own: list[Stretch], awaited: Container[int]) -> _Process:
        depth, queued = 0, deque[Any]()
        for stretch in own:
            if stretch.after:
                yield self._env.all_of([self._over[each] for each in stretch.after])
            self._index, self._depth, self._queued = stretch.first_launch, depth, queued
            yield from super()._host(stretch.events, awaited)
            depth = self._depth
            self._over[stretch].succeed()

    def _execute(self, index: int) -> _Process:
        start, env = self.now, self._env
        parts, started, end = self._meetings.get(index) or ([index], [], env.event())
        started.append(index)
        if len(started) == len(parts):
            costs = [(self._launches[each], self._priced[each].cost) for each in parts]
            yield env.timeout(max(cost.fixed_seconds for _, cost in costs))
            shares = demands(self._trace, costs)
            yield env.all_of([self._pools[owner].run(cost) for owner, cost in shares])
            end.succeed()
        yield end
        self._ran(index, start, self.now)
