"""A report as Trace Event JSON, for Perfetto."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from xpusim.reports.schema import LaunchReport, Report

_Event = dict[str, Any]
_PROCESS = 1


class _Tracks:
    def __init__(self) -> None:
        self.numbers: dict[tuple[str, ...], int] = {}

    def __call__(self, *name: str) -> dict[str, int]:
        return {"pid": _PROCESS, "tid": self.numbers.setdefault(name, len(self.numbers) + 1)}


def as_trace(report: Report) -> str:
    track = _Tracks()
    events: list[_Event] = []
    for layer in report.model.layers if report.model else ():
        own = {"operators": layer.operators, "fused": layer.fused}
        events.append(
            _slice(layer.name, "layer", layer.start_us, layer.end_us, own) | track("layers")
        )
    for launch in report.launches:
        events += _launch_events(launch, track)
    events += _arrows(report, track)
    events += _counters(report)
    names = [{"name": "process_name", "ph": "M", "pid": _PROCESS, "args": {"name": report.title}}]
    for name, number in track.numbers.items():
        where = {"ph": "M", "pid": _PROCESS, "tid": number}
        names.append({"name": "thread_name", "args": {"name": ": ".join(name)}, **where})
        names.append({"name": "thread_sort_index", "args": {"sort_index": number}, **where})
    totals = report.model_dump(
        include={"schema_version", "target", "device", "latency_us", "cycles", "memory"}
    )
    lines = ",\n".join(json.dumps(event, separators=(",", ":")) for event in (*names, *events))
    return (
        f'{{"displayTimeUnit":"ns","otherData":{json.dumps(totals)},"traceEvents":[\n{lines}\n]}}\n'
    )


def _ns(microseconds: float) -> float:
    """Perfetto counts whole nanoseconds. Rounding both ends keeps neighbours from overlapping."""
    return round(round(microseconds, 5), 3)


def _slice(name: str, category: str, start: float, end: float, args: _Event) -> _Event:
    duration = round(_ns(end) - _ns(start), 3)
    return {
        "name": name,
        "cat": category,
        "ph": "X",
        "ts": _ns(start),
        "dur": duration,
        "args": args,
    }


def _launch_events(launch: LaunchReport, track: _Tracks) -> Iterator[_Event]:
    shown = {"operator", "layer", "engine", "bound_by", "cycles", "plan", "location"}
    args = launch.model_dump(include=shown, exclude_none=True)
    for level, traffic in launch.traffic.items():
        args |= {f"{level}_{key}": nbytes for key, nbytes in traffic}
    yield _slice(launch.name, "launch", launch.start_us, launch.end_us, args) | track(launch.stream)
    for span in launch.kernel.spans if launch.kernel else ():
        start = launch.start_us + span.start_us
        piece = _slice(span.name, span.track, start, start + span.duration_us, {"line": span.line})
        yield piece | track(launch.stream, f"busiest unit's {span.track}")


def _arrows(report: Report, track: _Tracks) -> Iterator[_Event]:
    """An arrow's ends bind to the slices that they fall in."""
    waits = ((report.launches[i], after) for after in report.launches for i in after.waits_for)
    for number, (before, after) in enumerate(waits, start=1):
        arrow = {"name": "wait", "cat": "wait", "id": number}
        last = max(_ns(before.start_us), round(_ns(before.end_us) - 0.001, 3))
        yield arrow | {"ph": "s", "ts": last} | track(before.stream)
        yield arrow | {"ph": "f", "bp": "e", "ts": _ns(after.start_us)} | track(after.stream)


def _counters(report: Report) -> Iterator[_Event]:
    for level in report.memory:
        held = ((b.start_us, b.end_us, b.nbytes) for b in report.buffers if b.level == level)
        yield from _counter(f"{level} memory", "bytes", held)
        rates = (
            (each.start_us, each.end_us, each.traffic[level].traffic_bytes / each.duration_us / 1e3)
            for each in report.launches
            if level in each.traffic and each.duration_us
        )
        yield from _counter(f"{level} bandwidth", "GB/s", rates)


def _counter(name: str, unit: str, parts: Iterable[tuple[float, float, float]]) -> Iterator[_Event]:
    changes: dict[float, float] = defaultdict(int)
    for start, end, amount in parts:
        changes[_ns(start)] += amount
        changes[_ns(end)] -= amount
    total: float = 0
    for time in sorted(changes):
        total += changes[time]
        value = max(0, round(total, 3))
        yield {"name": name, "ph": "C", "pid": _PROCESS, "ts": time, "args": {unit: value}}
