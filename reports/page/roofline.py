"""Where the roofline's lines, points and labels go."""

import heapq
from cmath import rect
from math import atan2, ceil, degrees, floor, hypot, log10
from typing import Any

from xpusim.configs.units import BANDWIDTH
from xpusim.reports import wording
from xpusim.reports.console import format_count, format_us
from xpusim.reports.page.charts import distinct_launches
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.wording_system import own_levels

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 620, 360, 62, 104, 12, 42
_MAX_POINTS = 500
_MAX_ROOFS, _LABEL_HEIGHT, _LABEL_WIDTH = 4, 27, 88
_MAX_NAMED = 8
_SHORTEST_US = 1e-6


def layout(report: ReportData) -> dict[str, Any] | None:
    """None where no launch both computes and moves bytes."""
    distinct = distinct_launches(report)
    counted = [
        (index, launch, operations / nbytes, operations / launch.duration_us * 1e6)
        for index, launch in distinct
        if (operations := sum(launch.operations.values())) > 0
        and (nbytes := _bytes(launch)) > 0
        and launch.duration_us >= _SHORTEST_US
        and launch.peak_ops_per_s >= 1
        and not launch.engine.startswith("host_")
    ]
    slopes = {
        name: level.bytes_per_s
        for name, level in report.memory.items()
        if level.bytes_per_s >= 1 and level.capacity_bytes and not name.startswith("host_")
        if name in own_levels(report)
    }
    if not (counted and slopes):
        return None
    shown = heapq.nlargest(_MAX_POINTS, counted, key=lambda each: each[1].duration_us)
    roofs = {format_count(each.peak_ops_per_s): each for _, each, _, _ in reversed(shown)}
    chosen = heapq.nlargest(_MAX_ROOFS, roofs.values(), key=lambda each: each.duration_us)
    peaks = sorted(((each.peak_ops_per_s, each.engine) for each in chosen), reverse=True)
    top, slowest, fastest = peaks[0][0], min(slopes.values()), max(slopes.values())
    x = _LogAxis(
        [each[2] for each in shown] + [peaks[-1][0] / fastest / 8, top / slowest * 8],
        _LEFT,
        _WIDTH - _RIGHT,
    )
    y = _LogAxis(
        [each[3] for each in shown] + [top * 1.5, peaks[-1][0] / 40], _HEIGHT - _BOTTOM, _TOP
    )
    longest = shown[0][1].duration_us
    points = [
        {
            "launch": index,
            "x": x(intensity),
            "y": y(rate),
            "radius": round(3 + 5 * (launch.duration_us / longest) ** 0.5, 1),
            "kind": wording.bound_kind(launch.bound_by),
            "title": f"{launch.layer or launch.name}: {format_us(launch.duration_us)}, "
            f"{intensity:.3g} OP/B, {format_count(rate)}OP/s, bound by {launch.bound_by}",
        }
        for index, launch, intensity, rate in shown
    ]
    roof_lines = _roofs(peaks, fastest, x, y)
    # A slope's label keeps clear of the roofs as well as of the points.
    ends = [
        {"x": along, "y": roof["y"]}
        for roof in roof_lines
        for along in range(int(roof["x"]), _WIDTH - _RIGHT, 4)
    ]
    return {
        "box": (_WIDTH, _HEIGHT, _LEFT, _WIDTH - _RIGHT, _TOP, _HEIGHT - _BOTTOM),
        "x_ticks": [(x(value), f"{value:g}") for value in x.ticks],
        "y_ticks": [(y(value), format_count(value)) for value in y.ticks],
        "roofs": roof_lines,
        "names": _names(report, points) if len(points) <= _MAX_NAMED else [],
        "slopes": [
            _slope(name, rate, top, rate == fastest, x, y, points + ends)
            for name, rate in slopes.items()
        ],
        "points": points,
        "left_out": len(report.launches) - len(points),
        "has_repeats": len(distinct) < len(report.launches),
    }


def _names(report: ReportData, points: list[dict[str, Any]]) -> list[tuple[float, float, str]]:
    """Below and right of each point, where no roof is, unless an earlier name is there."""
    names: list[tuple[float, float, str]] = []
    for point in points:
        launch = report.launches[point["launch"]]
        left, base = point["x"] + point["radius"] + 2, point["y"] + point["radius"] + 9
        if all(abs(left - x) > _LABEL_WIDTH or abs(base - y) > 13 for x, y, _ in names):
            name = launch.layer or launch.name
            names.append((left, base, name if len(name) <= 16 else f"…{name[-15:]}"))
    return names


def _roofs(
    peaks: list[tuple[float, str]], fastest: float, x: "_LogAxis", y: "_LogAxis"
) -> list[dict[str, Any]]:
    """Their labels are in the margin, clear of the points and of each other."""
    roofs, label_y = [], _TOP - _LABEL_HEIGHT * 1.0
    for peak, engine in peaks:
        label_y = max(y(peak), label_y + _LABEL_HEIGHT)
        left, rate = x(peak / fastest), f"{format_count(peak)}OP/s"
        roofs.append({"x": left, "y": y(peak), "label_y": label_y, "engine": engine, "rate": rate})
    return roofs


def _slope(
    name: str,
    rate: float,
    top: float,
    above: bool,
    x: "_LogAxis",
    y: "_LogAxis",
    points: list[dict[str, Any]],
) -> dict[str, Any]:
    """Its label lies along it, where that covers the fewest points."""
    start = max(x.low, y.low / rate)
    x1, y1, x2, y2 = x(start), y(start * rate), x(top / rate), y(top)
    angle, across = atan2(y2 - y1, x2 - x1), -7 if above else 15
    turned = [complex(each["x"] - x1, each["y"] - y1) * rect(1, -angle) for each in points]
    near = [each.real for each in turned if abs(each.imag - (across - 4)) < 11]
    places = range(20, max(21, int(hypot(x2 - x1, y2 - y1)) - _LABEL_WIDTH), 10)
    along = min(places, key=lambda at: sum(at - 6 < each < at + _LABEL_WIDTH for each in near))
    return {
        "ends": (x1, y1, x2, y2),
        "angle": round(degrees(angle), 1),
        "shift": (along, across),
        "label": f"{name} {BANDWIDTH.format(rate, 3)}",
    }


def _bytes(launch: LaunchReport) -> int:
    """Those of the memories, or of the cache if it held everything."""
    moved = {
        wording.unprefixed(level): each.traffic_bytes for level, each in launch.traffic.items()
    }
    return moved.get("gm", 0) + moved.get("l3", 0) or sum(moved.values())


class _LogAxis:
    """A logarithmic axis over whole decades."""

    def __init__(self, values: list[float], start: float, end: float) -> None:
        first, last = floor(log10(min(values))), ceil(log10(max(values)))
        self.low, self.high = 10.0**first, 10.0**last
        self.ticks = [10.0**power for power in range(first, last + 1, 1 + (last - first) // 9)]
        self._start, self._scale = start, (end - start) / (last - first)

    def __call__(self, value: float) -> float:
        return round(self._start + self._scale * log10(value / self.low), 1)
