"""Each card's computing and communication, and the traffic on its links."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from xpusim.configs import SystemSpec
from xpusim.reports.schema import LevelReport, microseconds
from xpusim.reports.schema_system import CardReport, LinkReport, SystemReport
from xpusim.sim.meetings import link_ends
from xpusim.sim.timeline import Timeline
from xpusim.sim.trace import Rendezvous, Trace
from xpusim.sim.work import Collective


def describe_system(
    trace: Trace, system: SystemSpec, timeline: Timeline, memory: Mapping[str, LevelReport]
) -> SystemReport:
    computing, talking = (defaultdict[int, list[int]](list) for _ in range(2))
    sent, busy = Counter[tuple[int, str]](), defaultdict[tuple[int, str], float](float)
    for index, (launch, priced) in enumerate(zip(timeline.launches, timeline.priced, strict=True)):
        if launch.task.phase != "compute" or trace.devices[launch.device].is_host:
            continue
        is_talk = isinstance(launch.task.work, Collective)
        rank = trace.rank(launch.device)
        (talking if is_talk else computing)[rank].append(index)
        if is_talk and (sender := link_ends(launch.task, rank)[0]) is not None:
            for link, nbytes in priced.cost.sent_bytes.items():
                sent[sender, link] += nbytes
                busy[sender, link] += priced.cost.unit_seconds[link]
    waits, cards = _waits(trace, timeline), []
    first = (trace.framework and trace.framework.rank) or 0
    used = [name for name in system.links if any(name == link for _, link in sent)]
    for device in (number for number, each in enumerate(trace.devices) if not each.is_host):
        rank = trace.rank(device)
        own, talk = computing[rank], talking[rank]
        compute, either = map(timeline.busy_seconds_of, (own, own + talk))
        links = [
            LinkReport(
                name=name,
                kind=system.links[name].kind,
                bytes_per_s=system.bandwidth_of(system.links[name]),
                sent_bytes=sent[rank, name],
                busy_us=microseconds(busy[rank, name]),
            )
            for name in used
        ]
        cards.append(
            CardReport(
                rank=first + rank,
                node=(first + rank) // system.cards_per_node,
                compute_us=microseconds(compute),
                communication_us=microseconds(timeline.busy_seconds_of(talk)),
                exposed_us=microseconds(max(0.0, either - compute)),
                waiting_us=microseconds(waits[device]),
                peak_bytes=memory[f"{trace.prefix(device)}gm"].peak_bytes,
                links=links,
            )
        )
    return SystemReport(
        name=system.name,
        cards=system.cards,
        nodes=system.nodes,
        communication_us=max(card.communication_us for card in cards),
        exposed_us=max(card.exposed_us for card in cards),
        simulated=cards,
    )


def _waits(trace: Trace, timeline: Timeline) -> dict[int, float]:
    """By device, the seconds from the start of its part of a collective to that of the last."""
    waits = defaultdict[int, float](float)
    meetings = [each for each in trace.events if type(each) is Rendezvous]
    indices = {each.number: i for i, each in enumerate(timeline.launches)} if meetings else {}
    for meeting in meetings:
        parts = [indices[number] for number in meeting.launches if number in indices]
        last = max((timeline.starts[index] for index in parts), default=0.0)
        for index in parts:
            waits[timeline.launches[index].device] += last - timeline.starts[index]
    return waits
