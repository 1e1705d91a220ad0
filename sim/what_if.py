"""What a change to a trace would save, found by costing its launches and scheduling it again."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from math import prod

from xpusim.configs.stacks import load_stack
from xpusim.sim.costs import estimate_costs
from xpusim.sim.costs.accumulator import Cost
from xpusim.sim.pricing import PlacedTask
from xpusim.sim.steps import Step, steps_of
from xpusim.sim.timeline import Timeline, schedule_priced
from xpusim.sim.trace import Call, Launch, Milestone, Task, Trace, TraceEvent
from xpusim.sim.variants import Typed, Variant
from xpusim.sim.work import Streaming


class WhatIf:
    """A scheduled trace, or one of its steps, to try changes on. Savings are in seconds.

    A later step is scheduled with only the step before it, so a long run costs no more to try.
    """

    def __init__(self, trace: Trace, timeline: Timeline, step: Step | None = None) -> None:
        self.trace, self._timeline, self._step = trace, timeline, step
        self._own = slice(None)
        # The place among the milestones at which a later step starts.
        self._start: int | None = None
        if step and (index := (steps := steps_of(timeline)).index(step)):
            before = steps[index - 1]
            marks = [at for at, each in enumerate(trace.events) if type(each) is Milestone]
            first = marks[before.milestones.start] if index > 1 else 0
            self.trace = replace(
                trace, events=trace.events[first : marks[step.milestones.stop] + 1]
            )
            self._own = slice(before.launches.start if index > 1 else 0, step.launches.stop)
            self._start = step.milestones.start - (before.milestones.start if index > 1 else 0)
        self.launches, self.priced = timeline.launches[self._own], timeline.priced[self._own]
        self.counts = Counter(self.priced)
        self.distinct = [e for e in self.counts if e.task.phase == "compute"]

    def with_costs(
        self,
        costs: Mapping[PlacedTask, Cost],
        *,
        but: Container[Launch] = (),
        without: Collection[Launch] = (),
    ) -> float:
        """If these tasks had these costs in all `but` some launches, and `without` some others."""
        if not (costs or without):
            return 0.0
        changed = {each: _costing(each, cost) for each, cost in costs.items()}
        pairs = zip(self.launches, self.priced, strict=True)
        priced = [each if launch in but else changed.get(each, each) for launch, each in pairs]
        events = list(_without(self.trace.events, without)) if without else self.trace.events
        return self._saving(replace(self.trace, events=events), priced)

    def recosted(
        self, change: Callable[[PlacedTask], Variant | None], stack: str | None = None
    ) -> dict[PlacedTask, Cost]:
        """The cost of each task that `change` gives other work or operands."""
        costs = load_stack(stack or self.trace.spec.host.stack).costs
        jobs = {each: job for each in self.distinct if (job := change(each))}
        requests = [(e.machine, *job, costs(e.task.operator).kernel) for e, job in jobs.items()]
        return dict(zip(jobs, estimate_costs(requests), strict=True))

    def with_stack(self, stack: str, *, same_kernels: bool) -> float:
        """If other software called the device."""
        first, *others = self.trace.devices
        host = first.spec.host.model_copy(update={"stack": stack})
        first = first._replace(spec=first.spec.model_copy(update={"host": host}))
        priced = self.priced
        if not same_kernels:
            costs = self.recosted(lambda each: (each.task.work, each.operands), stack)
            changed = {each: _costing(each, cost) for each, cost in costs.items()}
            priced = [changed.get(each, each) for each in priced]
        return self._saving(replace(self.trace, devices=(first, *others)), priced)

    def fusable(self) -> set[Launch]:
        """The calls that make one elementwise pass over what the launch before has just written."""
        found: set[Launch] = set()
        last: dict[str, Launch] = {}
        continues = cache(_continues)
        for call in _calls(self.trace.events):
            own = [e for e in call if type(e) is Launch and e.task.phase == "compute"]
            for launch in own:
                before, last[launch.stream] = last.get(launch.stream), launch
                if (
                    before
                    and len(own) == 1
                    and continues(launch.task, before.task, _feeding(launch, before))
                ):
                    found.add(launch)
        return found

    def _saving(self, trace: Trace, priced: list[PlacedTask]) -> float:
        return self._seconds_now - self._seconds(schedule_priced(trace, self.launches, priced))

    @cached_property
    def _seconds_now(self) -> float:
        if self._start is None:
            return self._seconds(self._timeline)
        return self._seconds(schedule_priced(self.trace, self.launches, self.priced))

    def _seconds(self, timeline: Timeline) -> float:
        if self._start is None:
            return steps_of(timeline)[0].seconds if self._step else timeline.seconds
        start, end = (timeline.time_at(timeline.milestones[at]) for at in (self._start, -1))
        return end - start


def shortened(cost: Cost, seconds: float) -> Cost:
    """A cost that is so much less, with each resource needed less in proportion."""
    busy = max(0.0, cost.busy_seconds - seconds)
    scale = busy / cost.busy_seconds if busy else 0
    return replace(
        cost,
        fixed_seconds=max(0.0, cost.seconds - seconds - busy),
        busy_seconds=busy,
        shared={name: each * scale for name, each in cost.shared.items()},
    )


def _costing(priced: PlacedTask, cost: Cost) -> PlacedTask:
    changed = replace(priced)
    changed.cost = cost
    return changed


def _without(events: Sequence[TraceEvent], gone: Container[Launch]) -> Iterator[TraceEvent]:
    """A launch that is gone keeps its place, as others may wait for it, but takes no time."""
    untimed = cache(partial(replace, phase="prepare"))
    for call in _calls(events):
        is_empty = {each in gone for each in call if type(each) is Launch} == {True}
        for each in call:
            if type(each) is Launch and each in gone:
                task = untimed(each.task)
                yield Launch(each.number, each.device, each.stream, task, (), (), each.origin)
            elif not (is_empty and type(each) is Call):
                yield each


def _calls(events: Sequence[TraceEvent]) -> Iterator[list[TraceEvent]]:
    """The events of each outermost call or lone launch together, with those before it."""
    depth, call = 0, list[TraceEvent]()
    for event in events:
        call.append(event)
        if type(event) is Call:
            depth = max(0, depth + (-1 if event.returns else 1))
        if depth == 0 and type(event) in (Call, Launch):
            yield call
            call = []
    yield call


def _feeding(launch: Launch, before: Launch) -> tuple[int, ...]:
    """The places of the launch's views that are of buffers which the one before has written."""
    pairs = zip(before.task.views, before.buffers, strict=True)
    written = [buffer for view, buffer in pairs if view.writes]
    return tuple([at for at, buffer in enumerate(launch.buffers) if buffer in written])


def _continues(task: Task, before: Task, feeding: tuple[int, ...]) -> bool:
    if type(task.work) is not Streaming or not isinstance(before.work, Typed):
        return False
    read = {prod(task.views[at].shape) for at in feeding if task.views[at].reads}
    return read == {task.work.elements} == {prod(view.shape) for view in task.views if view.writes}
