"""The one step that the report of a PyTorch module covers, out of all those that were run."""

from array import array
from dataclasses import replace

from xpusim.reports.schema import microseconds
from xpusim.reports.schema_pytorch import TorchReport
from xpusim.sim.steps import steps_of
from xpusim.sim.timeline import Timeline
from xpusim.sim.trace import Alloc, Free, Launch, Milestone, Trace, TraceEvent


def reported_step(trace: Trace, timeline: Timeline, pytorch: TorchReport) -> tuple[Trace, Timeline]:
    """The steady step, or else the only one, with the uploads and the buffers that it inherits."""
    wanted = pytorch.steady_step or pytorch.first_step
    if wanted is None or trace.stopped_by:
        return trace, timeline
    steps = reversed(steps_of(timeline))
    step = next(each for each in steps if microseconds(each.seconds) == wanted.latency_us)
    marks = [position for position, each in enumerate(trace.events) if type(each) is Milestone]
    first, last = marks[step.milestones.start], marks[step.milestones.stop]
    # What the step frees before its first launch, such as old gradients, is no part of it.
    first = next((i for i in range(first, last) if type(trace.events[i]) is Launch), first)
    inherited: dict[int, TraceEvent] = {}
    for event in trace.events[:first]:
        if type(event) is Alloc:
            inherited[event.buffer] = event
        elif type(event) is Free:
            del inherited[event.buffer]
    own = range(len(timeline.launches))[step.launches]
    kept = [i for i in range(own.start) if timeline.launches[i].task.phase != "compute"] + [*own]
    # A side stream's launch can start while the step before is ending.
    starts, ends = (
        array("d", (max(step.start, times[index]) for index in kept))
        for times in (timeline.starts, timeline.ends)
    )
    return replace(trace, events=[*inherited.values(), *trace.events[first:last]]), Timeline(
        [timeline.launches[index] for index in kept],
        [timeline.priced[index] for index in kept],
        starts,
        ends,
        step.start,
        step.end,
        step.host_seconds,
        timeline.milestones[step.milestones],
    )
