"""Pictures of several cards: their time, their links and their collectives."""

from collections import defaultdict
from itertools import cycle
from typing import NamedTuple

from xpusim.configs.groups import name_ranks
from xpusim.configs.units import format_size
from xpusim.reports.console import format_us
from xpusim.reports.page.pictures import Bar, Colour, Part
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.schema_system import CardReport, SystemReport
from xpusim.reports.wording import bound_kind, unprefixed
from xpusim.reports.wording_system import is_communication, link_names

_MAX_CARDS, _MAX_COLLECTIVES = 16, 8
_LINK_COLOURS: tuple[Colour, ...] = ("communication", "memory", "scratch", "warn")
# A smaller share of the run is not worth a remark.
_NOTICEABLE = 0.1


class Ranking(NamedTuple):
    sentence: str
    bars: list[Bar]


def cards(report: ReportData, system: SystemReport) -> Ranking:
    """Cards whose figures read the same share a bar. Of too many, those that compute most stay."""
    alike: dict[tuple[str, ...], list[CardReport]] = defaultdict(list)
    for card in system.simulated:
        alike[tuple(part.text for part in _card_parts(card, report.latency_us))].append(card)
    groups = list(alike.values())
    if len(groups) > _MAX_CARDS:
        groups = sorted(groups, key=lambda own: -own[0].compute_us)[:_MAX_CARDS]
    bars = []
    for own in groups:
        label = f"card{'s' * (len(own) > 1)} {name_ranks([each.rank for each in own])}"
        share = own[0].compute_us / (report.latency_us or 1)
        bars.append(Bar(label, _card_parts(own[0], report.latency_us), f"computes {share:.0%}"))
        if waiting := max(each.waiting_us for each in own):
            part = Part("waiting for other cards", waiting, format_us(waiting), "warn")
            bars.append(Bar(f"{label}, waiting", [part], part.text))
    left_out = f" The {_MAX_CARDS} that compute most are drawn." * (len(groups) < len(alike))
    return Ranking(_cards_sentence(report, system) + left_out, bars)


def _card_parts(card: CardReport, latency: float) -> list[Part]:
    hidden = max(0, card.communication_us - card.exposed_us)
    times: list[tuple[str, float, Colour, str]] = [
        ("compute alone", card.compute_us - hidden, "compute", ""),
        ("compute that hides communication", hidden, "tensor", "exposed"),
        ("communication not hidden", card.exposed_us, "communication", "exposed"),
        ("nothing runs", latency - card.compute_us - card.exposed_us, "idle", ""),
    ]
    return [
        Part(name, us, format_us(us), colour, term) for name, us, colour, term in times if us > 1e-4
    ]


def _cards_sentence(report: ReportData, system: SystemReport) -> str:
    if not system.communication_us:
        return "The cards do not communicate."
    worst = max(system.simulated, key=lambda card: card.exposed_us)
    hidden = 1 - worst.exposed_us / (worst.communication_us or 1)
    sentence = (
        f"Card {worst.rank:,} communicates for {format_us(worst.communication_us)}, and compute "
        f"hides {hidden:.0%} of that. The other {format_us(worst.exposed_us)} is "
        f"{worst.exposed_us / (report.latency_us or 1):.0%} of the run."
    )
    patient = max(system.simulated, key=lambda card: card.waiting_us)
    if patient.waiting_us > _NOTICEABLE * patient.communication_us:
        last = min(system.simulated, key=lambda card: card.waiting_us)
        sentence += (
            f" Card {patient.rank:,} spends {format_us(patient.waiting_us)} of its communication "
            f"waiting for others to start; card {last.rank:,} waits least."
        )
    return sentence


def links(report: ReportData, system: SystemReport) -> Ranking:
    """Each link at its busiest card, as a share of the run."""
    ports = sorted(
        (link for card in system.simulated for link in card.links if link.sent_bytes),
        key=lambda link: link.busy_us,
    )
    busiest = sorted({link.name: link for link in ports}.values(), key=lambda link: -link.busy_us)
    if not busiest:
        return Ranking("", [])
    run, bars = report.latency_us or 1, []
    for link in busiest:
        busy, free = link.busy_us, max(0, run - link.busy_us)
        parts = [Part("sending", busy, format_us(busy), "communication", "link")]
        parts.append(Part("free", free, format_us(free), "idle"))
        bars.append(Bar(link.name, parts, f"{busy / run:.0%}"))
    return Ranking(_bottleneck(report, system), bars)


def _bottleneck(report: ReportData, system: SystemReport) -> str:
    """What bounds the most time in the communication of the card that communicates longest."""
    card, times = _most_talkative(system), defaultdict[str, float](float)
    for launch in _communication(report, system).values():
        times[_cause(launch)] += launch.duration_us
    if not (total := sum(times.values())):
        return ""
    cause, *others = sorted(times, key=lambda name: -times[name])
    if card.waiting_us > total / 2:
        sentence = (
            "No link is the bottleneck: most of the communication is waiting for other cards."
        )
    else:
        share = f"it bounds {times[cause] / total:.0%} of the time spent communicating"
        is_link = cause in link_names(report)
        sentence = f"The bottleneck is {'the bandwidth of ' * is_link}{cause}: {share}."
        if others and times[others[0]] > _NOTICEABLE * total:
            sentence += f" Next comes {others[0]}, with {times[others[0]] / total:.0%}."
    if system.exposed_us < _NOTICEABLE * report.latency_us:
        sentence += " That costs the run little, as compute hides it or it is brief."
    return sentence


def _most_talkative(system: SystemReport) -> CardReport:
    return max(system.simulated, key=lambda card: card.communication_us)


def _communication(report: ReportData, system: SystemReport) -> dict[int, LaunchReport]:
    """That card's, by their places. A distributed job's one simulated rank runs as card 0."""
    card = _most_talkative(system).rank - system.simulated[0].rank
    launches = enumerate(report.launches)
    return {index: each for index, each in launches if each.card == card and is_communication(each)}


def _cause(launch: LaunchReport) -> str:
    """A link's name, latency, or a memory of the card."""
    return "latency" if bound_kind(launch.bound_by) == "latency" else unprefixed(launch.bound_by)


def collectives(report: ReportData, system: SystemReport) -> Ranking:
    """Those of the card that communicates longest, by name and by the bytes that it sends."""
    groups: dict[tuple[str, int, str], dict[int, LaunchReport]] = defaultdict(dict)
    for index, launch in _communication(report, system).items():
        groups[launch.name, sum(launch.sent_bytes.values()), _cause(launch)][index] = launch
    causes = dict.fromkeys(cause for *_, cause in groups if cause != "latency")
    colours: dict[str, Colour] = {"latency": "latency", **dict(zip(causes, cycle(_LINK_COLOURS)))}
    bars = [_collective(*key, colours[key[2]], own) for key, own in groups.items()]
    bars.sort(key=lambda bar: -bar.amount)
    if not bars:
        return Ranking("", [])
    share = bars[0].amount / (sum(bar.amount for bar in bars) or 1)
    sentence = f"The costliest is {bars[0].label}, with {share:.0%} of their time."
    if len(bars) == 1:
        sentence = f"The run has one kind of collective: {bars[0].label}."
    if len(bars) > _MAX_COLLECTIVES:
        sentence += f" These are the first {_MAX_COLLECTIVES} of {len(bars):,}."
    return Ranking(sentence, bars[:_MAX_COLLECTIVES])


def _collective(
    name: str, sent: int, cause: str, colour: Colour, launches: dict[int, LaunchReport]
) -> Bar:
    longest = max(launches, key=lambda index: launches[index].duration_us)
    us = sum(each.duration_us for each in launches.values())
    label = f"{len(launches):,} x " * (len(launches) > 1) + name
    label += f" sending {format_size(sent)}" * bool(sent)
    part = Part(f"bound by {cause}", us, format_us(us), colour, "bound by")
    return Bar(label, [part], part.text, longest)
