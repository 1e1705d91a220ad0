"""Several cards on one timeline: who waits for whom, and whose resources a launch takes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from xpusim.sim.costs.accumulator import Cost
from xpusim.sim.memories import HOST_PREFIX
from xpusim.sim.trace import HostThread, HostWait, Launch, Task, ThreadWait, Trace, TraceEvent, Wait
from xpusim.sim.work import COPY_ENGINE, PEER, Collective

# The owner of the resources that all the cards share.
HOST = -1


@dataclass(eq=False)
class Stretch:
    """Events that one host thread goes through in a row, once the stretches `after` are over."""

    thread: int
    first_launch: int
    events: list[TraceEvent] = field(default_factory=list)
    after: "set[Stretch]" = field(default_factory=set)


def stretches(events: Sequence[TraceEvent]) -> list[Stretch]:
    """A thread cannot wait for a launch, or queue behind it, before another has submitted it."""
    found, launches = [Stretch(0, 0)], 0
    latest = {0: found[0]}
    makers: dict[int | str, Stretch] = {}
    for event in events:
        stretch = found[-1]
        needed: list[Stretch | None] = []
        if type(event) is Launch or type(event) is Wait:
            needed.append(makers.get(event.stream) if event.stream != "host" else None)
        if type(event) is Wait or type(event) is HostWait:
            needed += map(makers.get, event.after)
        elif type(event) is ThreadWait:
            needed += map(latest.get, event.threads)
        thread = event.number if type(event) is HostThread else stretch.thread
        after = {each for each in needed if each and each.thread != thread}
        if after or type(event) in (HostThread, HostWait):
            found.append(stretch := Stretch(thread, launches, after=after))
            latest[thread] = stretch
        stretch.events.append(event)
        if type(event) is Launch or type(event) is Wait:
            makers[event.number] = makers[event.stream] = stretch
            launches += type(event) is Launch
    return found


def is_peer_copy(task: Task) -> bool:
    return isinstance(task.work, Collective) and task.work.library == COPY_ENGINE


def link_ends(task: Task, card: int) -> tuple[int | None, int | None]:
    """The cards whose ports this card's part of a collective takes outwards and inwards.

    A copy takes both ends, whichever makes it. In a ring, a card gets as much as it sends.
    """
    if isinstance(task.work, Collective) and is_peer_copy(task):
        other = task.work.group.ranks[1]
        is_fetch = any(view.operand == PEER and view.reads for view in task.views)
        return (other, card) if is_fetch else (card, other)
    return None if task.name == "recv" else card, None if task.name == "send" else card


def demands(trace: Trace, parts: Sequence[tuple[Launch, Cost]]) -> Iterator[tuple[int, Cost]]:
    """What launches that run as one take of each card, by its rank, and of the host.

    A link's two directions are apart, and the cards that share an adapter send through it once.
    """
    shared: dict[int, dict[str, float]] = defaultdict(dict)
    for launch, cost in parts:
        work, card = launch.task.work, trace.rank(launch.device)
        legs = {leg.name: leg for leg in work.group.legs} if isinstance(work, Collective) else {}
        for name, seconds in cost.shared.items():
            if not ((leg := legs.get(name)) and trace.system):
                shared[HOST if name.startswith(HOST_PREFIX) else card][name] = seconds
                continue
            for end, port in zip(link_ends(launch.task, card), (name, f"{name}_in"), strict=True):
                if end is not None:
                    adapter = end - end % trace.system.cards_per_node % leg.cards_per_port
                    shared[adapter][port] = seconds
    longest = max((cost for _, cost in parts), key=lambda cost: cost.busy_seconds)
    for owner, own in (shared or {HOST: {}}).items():
        yield owner, replace(longest, shared=own)
