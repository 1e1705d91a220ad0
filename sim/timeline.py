"""Replaying a trace on SimPy, to find when each launch runs."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass

import simpy

from xpusim.configs import DeviceSpec
from xpusim.configs.stacks import load_stack
from xpusim.sim.costs import estimate_cost
from xpusim.sim.costs.accumulator import Cost
from xpusim.sim.reuse import with_distances
from xpusim.sim.sharing import SharedResources
from xpusim.sim.trace import Call, HostWait, Launch, TraceEvent
from xpusim.sim.work import OperandTraffic, Transfer

_Process = Generator[simpy.Event, object, None]


@dataclass(slots=True)
class TimedLaunch:
    """A launch with its cost alone, and its time in seconds among the others."""

    launch: Launch
    flows: tuple[OperandTraffic, ...]
    cost: Cost
    start: float = 0.0
    end: float = 0.0


@dataclass(frozen=True)
class Timeline:
    """Every launch in submission order; those outside `compute` take no time.

    It runs from the first call or launch to the last. The stack is busy for `host_seconds`.
    """

    launches: list[TimedLaunch]
    start: float
    end: float
    host_seconds: float


def replay(events: Sequence[TraceEvent], spec: DeviceSpec) -> Timeline:
    return _Replay(spec).run(events)


class _Replay:
    def __init__(self, spec: DeviceSpec) -> None:
        self._spec = spec
        self._stack = load_stack(spec.host.stack)
        self._env = env = simpy.Environment()
        self._resources = SharedResources(env)
        self._copy_engines: dict[str, simpy.Resource] = defaultdict(lambda: simpy.Resource(env))
        self._unfinished: dict[int, simpy.Event] = {}
        self._timed: list[TimedLaunch] = []
        self._host_spans: list[tuple[float, float]] = []

    def run(self, events: Sequence[TraceEvent]) -> Timeline:
        self._env.process(self._host(events))
        self._env.run()
        spans = [(each.start, each.end) for each in self._timed if each.launch.phase == "compute"]
        starts, ends = zip(*(spans + self._host_spans) or [(0.0, 0.0)], strict=True)
        host_seconds = sum(end - start for start, end in self._host_spans)
        return Timeline(self._timed, min(starts), max(ends), host_seconds)

    def _host(self, events: Sequence[TraceEvent]) -> _Process:
        flows = with_distances(events, self._spec.cache)
        depth = 0  # a fallback is a call within a call, and is charged once
        for event in events:
            if isinstance(event, HostWait):
                yield from self._wait_for(event.after)
                yield self._env.timeout(event.seconds)
            elif isinstance(event, Call):
                depth = max(0, depth - event.returns)
                if depth == 0:
                    costs = self._stack.costs(event.operator)
                    yield from self._spend(costs.after if event.returns else costs.before)
                depth += not event.returns
            elif isinstance(event, Launch):
                is_own_call = depth == 0 and event.phase == "compute"
                yield from self._issue(event, flows[event], is_own_call)

    def _issue(
        self, launch: Launch, flows: tuple[OperandTraffic, ...], is_own_call: bool
    ) -> _Process:
        costs = self._stack.costs(launch.operator)
        timed = TimedLaunch(
            launch, flows, estimate_cost(launch.machine, launch.work, flows, costs.kernel)
        )
        self._timed.append(timed)
        if is_own_call:
            yield from self._spend(costs.before)
        if launch.phase != "compute" and not launch.after:
            return
        running = self._unfinished[launch.number] = self._env.process(self._launch(timed))
        if launch.phase == "compute" and self._stack.driver:
            yield self._env.timeout(launch.machine.spec.launch.issue)
        if launch.blocks_host:
            yield running
        if is_own_call:
            yield from self._spend(costs.after)

    def _spend(self, seconds: float) -> _Process:
        if seconds:
            start = self._env.now
            yield self._env.timeout(seconds * self._spec.host.slowdown)
            self._host_spans.append((start, self._env.now))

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
