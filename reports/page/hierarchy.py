"""The memory hierarchy as rows of boxes, with the bytes on each link between them."""

from collections import defaultdict
from typing import NamedTuple

from xpusim.reports.schema import LevelReport, ReportData
from xpusim.reports.wording import unprefixed
from xpusim.reports.wording_system import own_levels

_MAX_BOUNDS = 4


class Link(NamedTuple):
    """A level, and the share of its peak bandwidth that its link used over the whole run."""

    name: str
    level: LevelReport
    share: float


class Unit(NamedTuple):
    """Engines, with each path that leads from them through its levels."""

    name: str
    operations: dict[str, int]
    paths: list[list[Link]]


def rows(report: ReportData) -> list[Unit]:
    """Of a system, only the first card is shown."""
    units, shown = [], own_levels(report)
    outwards = sorted(
        ((name, report.memory[name]) for name in shown), key=lambda each: each[0].endswith("gm")
    )
    for name, on_host in ((report.device, False), ("host CPU", True)):
        links = [
            Link(
                key, level, level.traffic_bytes / (level.bytes_per_s * report.latency_us / 1e6 or 1)
            )
            for key, level in outwards
            if key.startswith("host_") == on_host and (level.capacity_bytes or key == "l3")
        ]
        operations = {
            engine: count
            for engine, count in report.operations.items()
            if engine.startswith("host_") == on_host
            if not (report.system and engine.startswith("card"))
        }
        # All traffic passes through a cache, but an XPU's L3 stands beside global memory.
        paths = [[link] for link in links] if "l3" in report.memory and not on_host else [links]
        if links:
            units.append(Unit(name, operations, paths))
    return units


def bounds(report: ReportData) -> list[tuple[str, float, float]]:
    """The units that bound most of the launches' time, with that time and its share."""
    times: dict[str, float] = defaultdict(float)
    for launch in report.launches:
        times[unprefixed(launch.bound_by)] += launch.duration_us
    total = sum(times.values()) or 1
    ranked = sorted(times.items(), key=lambda each: -each[1])
    if len(ranked) > _MAX_BOUNDS + 1:
        ranked[_MAX_BOUNDS:] = [("other", sum(time for _, time in ranked[_MAX_BOUNDS:]))]
    return [(unit, time, time / total) for unit, time in ranked]
