"""Replaying a trace on SimPy, to find when each launch runs."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import simpy

from xpusim.sim.costs import price
from xpusim.sim.costs.bill import Cost
from xpusim.sim.sharing import SharedResources
from xpusim.sim.trace import HostWait, Launch, TraceEvent
from xpusim.sim.work import Transfer

_Process = Generator[simpy.Event, object, None]


@dataclass(slots=True)
class TimedLaunch:
    """A launch with its cost alone, and its time in seconds among the others."""

    launch: Launch
    cost: Cost
    start: float = 0.0
    end: float = 0.0


def replay(events: Sequence[TraceEvent]) -> list[TimedLaunch]:
    """Every launch of the trace in submission order; those outside `compute` take no time."""
    return _Replay().run(events)


class _Replay:
    def __init__(self) -> None:
        self._env = env = simpy.Environment()
        self._resources = SharedResources(env)
        self._copy_engines: dict[str, simpy.Resource] = defaultdict(lambda: simpy.Resource(env))
        self._unfinished: dict[int, simpy.Event] = {}
        self._timed: list[TimedLaunch] = []
        self._price = cache(price)

    def run(self, events: Sequence[TraceEvent]) -> list[TimedLaunch]:
        self._env.process(self._host(events))
        self._env.run()
        return self._timed

    def _host(self, events: Sequence[TraceEvent]) -> _Process:
        for event in events:
            if isinstance(event, HostWait):
                yield from self._wait_for(event.after)
                yield self._env.timeout(event.seconds)
            elif isinstance(event, Launch):
                timed = TimedLaunch(event, self._price(event.machine, event.work, event.flows))
                self._timed.append(timed)
                if event.phase == "compute":
                    yield self._env.timeout(event.machine.spec.launch.issue)
                running = self._unfinished[event.number] = self._env.process(self._launch(timed))
                if event.blocks_host:
                    yield running

    def _launch(self, timed: TimedLaunch) -> _Process:
        launch = timed.launch
        yield from self._wait_for(launch.after)
        if launch.phase == "compute":
            if isinstance(launch.work, Transfer):
                with self._copy_engines[launch.work.direction].request() as engine:
                    yield engine
                    yield from self._execute(timed)
            else:
                yield from self._execute(timed)
        del self._unfinished[launch.number]

    def _execute(self, timed: TimedLaunch) -> _Process:
        timed.start = self._env.now
        yield self._env.timeout(timed.cost.fixed_seconds)
        yield self._resources.run(timed.cost)
        timed.end = self._env.now

    def _wait_for(self, numbers: Iterable[int]) -> _Process:
        for number in numbers:
            if number in self._unfinished:
                yield self._unfinished[number]
