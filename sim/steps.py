"""A script's timeline, cut into its steps."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpusim.sim.timeline import Reached, Timeline, schedule_priced
from xpusim.sim.trace import HostWait, Milestone, Trace, TraceEvent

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
    """Of the surest kind, the milestone that comes most often; of several such, the last."""
    for kind in _ENDINGS:
        found = [each.milestone for each in timeline.milestones if each.milestone.kind == kind]
        if found:
            counts = Counter(found)
            return max(reversed(found), key=counts.__getitem__)
    return None


def steps_of(timeline: Timeline) -> list[Step]:
    ending, steps = step_ending(timeline), list[Step]()
    reach = np.maximum.accumulate(np.concatenate([[timeline.start], timeline.ends]))
    before, position = Reached(Milestone("start"), timeline.start, 0.0, 0), 0
    for index, reached in enumerate(timeline.milestones):
        if reached.milestone == ending:
            start, end = (max(each.time, reach[each.launches]) for each in (before, reached))
            parts = slice(position, index), slice(before.launches, reached.launches)
            host_seconds = reached.host_seconds - before.host_seconds
            steps.append(Step(float(start), float(end), host_seconds, *parts))
        if reached.milestone == ending or (reached.milestone.kind == "start" and not steps):
            before, position = reached, index
    return steps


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
