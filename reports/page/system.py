"""Pictures of several cards: their time, their links and their collectives."""

from collections import defaultdict
from typing import NamedTuple

from xpusim.configs.groups import name_ranks
from xpusim.configs.units import BANDWIDTH, format_size
from xpusim.reports.console import format_us
from xpusim.reports.page.pictures import Bar, Colour, Part
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.schema_system import CardReport, SystemReport
from xpusim.reports.wording import bound_kind
from xpusim.reports.wording_system import is_communication

_MAX_CARDS, _MAX_COLLECTIVES = 16, 8
# A smaller share of the run is not called a bottleneck.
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
        ("idle", latency - card.compute_us - card.exposed_us, "idle", ""),
    ]
    return [Part(name, us, format_us(us), *rest) for name, us, *rest in times if us > 1e-4]


def _cards_sentence(report: ReportData, system: SystemReport) -> str:
    if not (system.communication_us and system.simulated):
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
    top = busiest[0]
    subject = (
        f"The busiest link is {top.name}, where a" if len(busiest) > 1 else f"On {top.name}, a"
    )
    sentence = (
        f"{subject} card sends {format_size(top.sent_bytes)} in {format_us(top.busy_us)}, at a "
        f"peak rate of {BANDWIDTH.format(top.bytes_per_s)}. "
    )
    if system.exposed_us < _NOTICEABLE * run:
        sentence += "It is no bottleneck, as little communication is left unhidden."
    elif top.busy_us > system.communication_us / 2:
        sentence += "Its bandwidth is the bottleneck of the communication."
    else:
        sentence += "Most of the communication's time goes on latency and waiting, not bandwidth."
    return Ranking(sentence, bars)


def collectives(report: ReportData, system: SystemReport) -> Ranking:
    """Those of the card that communicates longest, by name and by the bytes that it sends."""
    card = max(system.simulated, key=lambda each: each.communication_us, default=None)
    # The launches of a distributed job's one simulated rank are those of card 0.
    rank = card.rank - system.simulated[0].rank if card else None
    groups: dict[tuple[str, int], dict[int, LaunchReport]] = defaultdict(dict)
    for index, launch in enumerate(report.launches):
        if launch.card == rank and is_communication(launch):
            groups[launch.name, sum(launch.sent_bytes.values())][index] = launch
    bars = sorted((_collective(*key, own) for key, own in groups.items()), key=lambda b: -b.amount)
    if not bars:
        return Ranking("", [])
    share = bars[0].amount / (sum(bar.amount for bar in bars) or 1)
    sentence = f"The costliest is {bars[0].label}, with {share:.0%} of their time."
    if len(bars) == 1:
        sentence = f"There is only {bars[0].label}."
    if len(bars) > _MAX_COLLECTIVES:
        sentence += f" These are the first {_MAX_COLLECTIVES} of {len(bars):,}."
    return Ranking(sentence, bars[:_MAX_COLLECTIVES])


def _collective(name: str, sent: int, launches: dict[int, LaunchReport]) -> Bar:
    longest = max(launches, key=lambda index: launches[index].duration_us)
    us = sum(each.duration_us for each in launches.values())
    label = f"{len(launches):,} x " * (len(launches) > 1) + name
    label += f" (each sends {format_size(sent)})" * bool(sent)
    part = Part("bound by bandwidth", us, format_us(us), "communication", "bandwidth")
    if bound_kind(launches[longest].bound_by) == "latency":
        part = part._replace(name="bound by latency", colour="latency", term="link latency")
    return Bar(label, [part], part.text, longest)
