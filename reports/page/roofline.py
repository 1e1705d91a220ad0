"""The roofline's points, roofs and slopes. roofline.js draws them."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from xpusim.configs.units import BANDWIDTH
from xpusim.reports import wording
from xpusim.reports.console import format_count
from xpusim.reports.page.charts import alike_launches
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.wording_system import own_levels

MAX_POINTS = 500
_MAX_ROOFS = 4
_SHORTEST_US = 1e-6


class Roof(NamedTuple):
    """A peak rate. Where an engine has several, `example` is a launch that has this one."""

    rate: float
    engine: str
    example: str


def layout(report: ReportData) -> dict[str, Any] | None:
    """None where no launch both computes and moves bytes.

    A point has an intensity for each level, of that level's bytes alone, so that it lies under
    that level's slope. Where it moves none there, it has None.
    """
    launches, alike = report.launches, alike_launches(report)
    placed = (numbers for numbers in alike if _has_a_place(launches[numbers[0]]))
    shown = heapq.nlargest(MAX_POINTS, placed, key=lambda each: launches[each[0]].duration_us)
    firsts = [launches[numbers[0]] for numbers in shown]
    used = {level for launch in firsts for level in _bytes(launch)}
    levels = {
        name: rate
        for name in own_levels(report)
        if name in used and (rate := report.memory[name].bytes_per_s) >= 1
    }
    if not levels:
        return None
    slowest_first = sorted(levels, key=levels.__getitem__)
    return {
        "levels": [
            {"name": name, "rate": levels[name], "label": BANDWIDTH.format(levels[name], 3)}
            for name in slowest_first
        ],
        "roofs": [roof._asdict() for roof in _roofs(firsts)],
        "points": [
            {"launches": numbers, **_point(launch, slowest_first)}
            for numbers, launch in zip(shown, firsts, strict=True)
        ],
        "left_out": len(launches) - len(shown),
        "has_repeats": len(alike) < len(launches),
    }


def _has_a_place(launch: LaunchReport) -> bool:
    return (
        any(launch.operations.values())
        and any(each.traffic_bytes for each in launch.traffic.values())
        and launch.duration_us >= _SHORTEST_US
        and launch.peak_ops_per_s >= 1
        and not launch.engine.startswith("host_")
    )


def _bytes(launch: LaunchReport) -> dict[str, int]:
    return {
        wording.unprefixed(level): each.traffic_bytes
        for level, each in launch.traffic.items()
        if each.traffic_bytes
    }


def _point(launch: LaunchReport, levels: Sequence[str]) -> dict[str, Any]:
    operations, moved = sum(launch.operations.values()), _bytes(launch)
    return {
        "rate": operations / launch.duration_us * 1e6,
        "peak": launch.peak_ops_per_s,
        "intensities": [operations / moved[name] if name in moved else None for name in levels],
    }


def _roofs(launches: Sequence[LaunchReport]) -> list[Roof]:
    """The highest, and those of the longest launches, which come first. The highest is first."""
    under: dict[str, list[LaunchReport]] = defaultdict(list)
    for launch in launches:
        under[format_count(launch.peak_ops_per_s)].append(launch)
    highest = format_count(max(each.peak_ops_per_s for each in launches))
    chosen = [under[rate] for rate in dict.fromkeys([highest, *under])][:_MAX_ROOFS]
    engines = Counter(wording.unprefixed(own[0].engine) for own in chosen)
    roofs_of = Counter(name for own in chosen for name in {each.name for each in own})
    roofs = []
    for own in chosen:
        engine = wording.unprefixed(own[0].engine)
        example = min((each.name for each in own), key=roofs_of.__getitem__)
        roofs.append(Roof(own[0].peak_ops_per_s, engine, example if engines[engine] > 1 else ""))
    return sorted(roofs, reverse=True)
