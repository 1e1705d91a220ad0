"""A trace's collectives, moved to the links of another system."""

from dataclasses import replace
from functools import cache

from xpusim.configs import DeviceSpec, SystemSpec, load_system
from xpusim.sim.trace import Launch, Task, Trace, TraceEvent
from xpusim.sim.work import Collective


def rerouted(trace: Trace, card: DeviceSpec) -> Trace:
    """A card's usual system gives way to the new card's, and any other keeps its links."""
    if (old := trace.system) is None:
        return trace
    system = old.with_card(card)
    if old.name == old.card.host.system != card.host.system:
        system = load_system(card, old.cards)
    moved = cache(lambda task: _moved(task, system))

    def move(event: TraceEvent) -> TraceEvent:
        if type(event) is Launch and isinstance(event.task.work, Collective):
            return replace(event, task=moved(event.task))
        return event

    return replace(trace, system=system, events=list(map(move, trace.events)))


def _moved(task: Task, system: SystemSpec) -> Task:
    assert isinstance(task.work, Collective)
    if isinstance(ranks := task.work.group.ranks, range):
        group = system.group(len(ranks), ranks.step, ranks.start)
    else:
        group = system.group_of(ranks)
    return replace(task, work=replace(task.work, group=group))
