"""What the terminal and the page say of a system."""

from collections.abc import Iterator

from xpusim.configs.groups import name_ranks
from xpusim.configs.units import BANDWIDTH, format_size
from xpusim.reports.console import format_us
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.schema_system import SystemReport
from xpusim.reports.wording import unprefixed

# A heading that starts with `>` is that of a column of numbers.
CARD_COLUMNS = ("Card", ">Compute", ">Communication", ">Not hidden", ">Waiting", ">Peak gm")
LINK_COLUMNS = ("Link", "From card", ">Peak rate", ">Sent", ">Busy", ">Of the run")


def headline(report: ReportData, system: SystemReport) -> Iterator[tuple[str, str]]:
    cards = f"{system.cards:,} card{'s' * (system.cards > 1)}"
    text = f"{system.name}: {cards}" + f" in {system.nodes:,} nodes" * (system.nodes > 1)
    yield (
        "System",
        text
        + f"; only card {system.simulated[0].rank:,} is simulated"
        * (len(system.simulated) == 1 < system.cards),
    )
    if system.communication_us:
        share = system.exposed_us / (report.latency_us or 1)
        yield (
            "Links",
            f"{format_us(system.communication_us)} of communication; compute does not hide "
            f"{format_us(system.exposed_us)}, which is {share:.0%} of the latency",
        )


def card_rows(system: SystemReport) -> list[list[str]]:
    """Cards whose figures read the same share a row."""
    ranks: dict[tuple[str, ...], list[int]] = {}
    for card in system.simulated:
        times = card.compute_us, card.communication_us, card.exposed_us, card.waiting_us
        ranks.setdefault((*map(format_us, times), format_size(card.peak_bytes)), []).append(
            card.rank
        )
    return [[name_ranks(each), *cells] for cells, each in ranks.items()]


def link_rows(report: ReportData, system: SystemReport) -> list[list[str]]:
    ranks: dict[tuple[str, ...], list[int]] = {}
    for card in system.simulated:
        for link in (each for each in card.links if each.sent_bytes):
            cells = BANDWIDTH.format(link.bytes_per_s), format_size(link.sent_bytes)
            busy = format_us(link.busy_us), f"{link.busy_us / (report.latency_us or 1):.0%}"
            ranks.setdefault((link.name, *cells, *busy), []).append(card.rank)
    rows = [[name, name_ranks(each), *cells] for (name, *cells), each in ranks.items()]
    return sorted(rows, key=lambda row: row[0])


def own_levels(report: ReportData) -> list[str]:
    """The memories of the first card and of the host. A system's section has the other cards'."""
    return [name for name in report.memory if not (report.system and name.startswith("card"))]


def worst_card(report: ReportData, level: str, figure: str) -> int | None:
    """The most `peak_bytes` or `traffic_bytes` of this level on any card, if there is the level."""
    named = unprefixed if report.system else str
    figures = (
        getattr(each, figure) for name, each in report.memory.items() if named(name) == level
    )
    return max(figures, default=None)


def link_names(report: ReportData) -> set[str]:
    return {link.name for link in report.system.simulated[0].links} if report.system else set()


def is_communication(launch: LaunchReport) -> bool:
    """A collective or a copy between cards, whose plan counts them, as no kernel's does."""
    return bool(launch.sent_bytes) or "cards" in launch.plan
