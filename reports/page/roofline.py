"""Where the roofline's lines, points and labels go."""

import heapq
from math import ceil, floor, log10
from typing import Any

from xpusim.configs.units import BANDWIDTH
from xpusim.reports import wording
from xpusim.reports.console import format_count, format_us
from xpusim.reports.schema import LaunchReport, Report

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 600, 360, 62, 12, 12, 42
_MAX_POINTS = 500
_LABEL_HEIGHT = 13


def layout(report: Report) -> dict[str, Any] | None:
    """None where no launch both computes and moves bytes."""
    counted = [
        (index, launch, operations / nbytes, operations / launch.duration_us * 1e6)
        for index, launch in enumerate(report.launches)
        if (operations := sum(launch.operations.values())) > 0
        and (nbytes := _bytes(launch)) > 0
        and launch.duration_us > 0
        and launch.peak_ops_per_s > 0
        and not launch.engine.startswith("host_")
    ]
    slopes = {
        name: level.bytes_per_s
        for name, level in report.memory.items()
        if level.bytes_per_s > 0 and level.capacity_bytes and not name.startswith("host_")
    }
    if not (counted and slopes):
        return None
    shown = heapq.nlargest(_MAX_POINTS, counted, key=lambda each: each[1].duration_us)
    roofs = {format_count(each.peak_ops_per_s): each for _, each, _, _ in reversed(shown)}
    peaks = sorted(((each.peak_ops_per_s, each.engine) for each in roofs.values()), reverse=True)[
        :4
    ]
    top, slowest, fastest = peaks[0][0], min(slopes.values()), max(slopes.values())
    x = _Axis(
        [each[2] for each in shown] + [peaks[-1][0] / fastest / 8, top / slowest * 8],
        _LEFT,
        _WIDTH - _RIGHT,
    )
    y = _Axis([each[3] for each in shown] + [top * 1.5, top / 40], _HEIGHT - _BOTTOM, _TOP)
    lines, last_label = [], -_LABEL_HEIGHT * 1.0
    for peak, engine in peaks:
        last_label = max(y(peak) - 5, last_label + _LABEL_HEIGHT)
        label = f"{engine} {format_count(peak)}OP/s"
        lines.append(
            (
                x(max(x.low, peak / fastest)),
                y(peak),
                x(x.high),
                y(peak),
                label,
                x(x.high) - 4,
                last_label,
                "end",
            )
        )
    for name, rate in slopes.items():
        start, end = max(x.low, y.low / rate), top / rate
        middle = start**0.45 * end**0.55
        side = "end" if rate == fastest else "start"
        shift = -6 if side == "end" else 10
        label = f"{name} {BANDWIDTH.format(rate, 3)}"
        lines.append(
            (
                x(start),
                y(start * rate),
                x(end),
                y(top),
                label,
                x(middle) + shift,
                y(middle * rate) + shift,
                side,
            )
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
    return {
        "box": (_WIDTH, _HEIGHT, _LEFT, _WIDTH - _RIGHT, _TOP, _HEIGHT - _BOTTOM),
        "x_ticks": [(x(value), f"{value:g}") for value in x.ticks],
        "y_ticks": [(y(value), format_count(value)) for value in y.ticks],
        "lines": lines,
        "points": points,
        "left_out": len(report.launches) - len(points),
    }


def _bytes(launch: LaunchReport) -> int:
    """Those of the memories, or of the cache if it held everything."""
    moved = {level: each.traffic_bytes for level, each in launch.traffic.items()}
    return moved.get("gm", 0) + moved.get("l3", 0) or sum(moved.values())


class _Axis:
    """A logarithmic axis over whole decades."""

    def __init__(self, values: list[float], start: float, end: float) -> None:
        first, last = floor(log10(min(values))), ceil(log10(max(values)))
        self.low, self.high = 10.0**first, 10.0**last
        self.ticks = [10.0**power for power in range(first, last + 1, 1 + (last - first) // 9)]
        self._start, self._scale = start, (end - start) / (last - first)

    def __call__(self, value: float) -> float:
        return round(self._start + self._scale * log10(value / self.low), 1)
