"""A script's timeline, cut into its steps."""

from dataclasses import replace
from typing import NamedTuple

from xpusim.sim.timeline import Reached, Timeline, schedule_priced
from xpusim.sim.trace import HostWait, Milestone, Trace, TraceEvent

# An optimiser's state appears at the end of the first, and the holes settle in the next two.
STEPS_TO_THE_PEAK = 3
# What may end a step, from the surest sign down.
_ENDINGS = ("optimizer", "backward", "module")


class Step(NamedTuple):
    """From the end of the step before to the end of its own last launch, or of its host's work.

    `milestones` and `launches` are its parts of the timeline's lists.
    """

    start: float
    end: float
    host_seconds: float
    milestones: slice
    launches: slice

    @property
    def seconds(self) -> float:
        return self.end - self.start


def step_ending(timeline: Timeline) -> Milestone | None:
    """The milestone that ends a whole round of the script's busiest loop.

    Where several take turns, as a GAN's optimisers do, it is the rarest, or else the last.
    """
    for kind in _ENDINGS:
        if places := _places(timeline, kind):
            busiest = max(reversed(places.values()), key=len)
            if len(busiest) == 1:
                return list(places)[-1]
            in_loop = [
                (len(own), -own[-1], milestone)
                for milestone, own in places.items()
                if own is busiest
                or (len(own) > 1 and own[0] < busiest[-1] and busiest[0] < own[-1])
            ]
            return min(in_loop, key=lambda each: each[:2])[2]
    return None


def steps_of(timeline: Timeline) -> list[Step]:
    ending, steps = step_ending(timeline), list[Step]()
    if ending is None:
        return steps
    places, milestones = _places(timeline, ending.kind), timeline.milestones
    # The first step begins after any earlier loop, such as the training of another model.
    starts = [index for index, each in enumerate(milestones) if each.milestone.kind == "start"]
    starts += [own[-1] for own in places.values() if len(own) > 1]
    position = max((index for index in starts if index < places[ending][0]), default=None)
    before = Reached(ending, timeline.start, 0.0, 0) if position is None else milestones[position]
    for index in places[ending]:
        reached = milestones[index]
        start, end = timeline.time_at(before), timeline.time_at(reached)
        parts = slice(position or 0, index), slice(before.launches, reached.launches)
        host_seconds = reached.host_seconds - before.host_seconds
        steps.append(Step(start, end, host_seconds, *parts))
        before, position = reached, index
    return steps


def _places(timeline: Timeline, kind: str) -> dict[Milestone, list[int]]:
    """Where in the timeline's list each milestone of a kind comes."""
    places: dict[Milestone, list[int]] = {}
    for index, reached in enumerate(timeline.milestones):
        if reached.milestone.kind == kind:
            places.setdefault(reached.milestone, []).append(index)
    return places


def without_hidden_waits(trace: Trace, timeline: Timeline) -> Timeline:
    """The schedule if the host waited only where the script asks it to by name."""
    events: list[TraceEvent] = []
    is_hidden = False
    for event in trace.events:
        if type(event) is not HostWait:
            is_hidden = type(event) is Milestone and event.kind == "sync"
        elif is_hidden:
            continue
        events.append(event)
    return schedule_priced(replace(trace, events=events), timeline.launches, timeline.priced)
