"""A report as Trace Event JSON, for Perfetto."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from xpusim.reports.schema import BufferReport, LaunchReport, ReportData
from xpusim.reports.wording import unprefixed
from xpusim.reports.wording_pytorch import phases
from xpusim.reports.wording_system import link_names
from xpusim.sim.energy import IDLE

_Event = dict[str, Any]
_PROCESS = 1


class _Tracks:
    def __init__(self) -> None:
        self.numbers: dict[tuple[str, ...], int] = {}

    def __call__(self, *name: str) -> dict[str, int]:
        return {"pid": _PROCESS, "tid": self.numbers.setdefault(name, len(self.numbers) + 1)}


def as_trace(report: ReportData) -> str:
    track = _Tracks()
    events = list(_layer_events(report, track))
    events += _pytorch_events(report, track) if report.pytorch else ()
    for launch in sorted(report.launches, key=attrgetter("card")):
        events += _launch_events(launch, track)
    events += _exposed_events(report, track) if report.system else ()
    _keep_apart(events)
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
    if report.pytorch:
        totals |= report.model_dump(include={"pytorch"})
    if report.energy:
        totals |= report.model_dump(include={"energy"})
    if report.system:
        totals |= report.model_dump(include={"system"})
    if report.stopped_by:
        totals |= report.model_dump(include={"stopped_by", "shortage"})
        mark = {"name": "stopped early", "ph": "i", "s": "p", "pid": _PROCESS}
        events.append(mark | {"ts": _ns(report.latency_us), "args": {"cause": report.stopped_by}})
    lines = ",\n".join(map(json.JSONEncoder(separators=(",", ":")).encode, (*names, *events)))
    return (
        f'{{"displayTimeUnit":"ns","otherData":{json.dumps(totals)},"traceEvents":[\n{lines}\n]}}\n'
    )


def _ns(microseconds: float) -> float:
    """Perfetto counts whole nanoseconds. Rounding twice keeps both sides of a join together."""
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


def _keep_apart(slices: list[_Event]) -> None:
    """Slices on a track may not partly overlap, even by a rounding, so each stops at the next."""
    slices.sort(key=itemgetter("tid", "ts", "dur"))
    for first, second in pairwise(slices):
        if first["tid"] == second["tid"]:
            first["dur"] = min(first["dur"], round(second["ts"] - first["ts"], 3))


def _layer_events(report: ReportData, track: _Tracks) -> Iterator[_Event]:
    """A layer whose launches have others between them is several slices."""
    layers = {layer.name: layer for layer in report.model.layers} if report.model else {}
    for name, group in groupby(report.launches, key=attrgetter("layer")):
        if layer := layers.get(name):
            own = list(group)
            start, end = min(each.start_us for each in own), max(each.end_us for each in own)
            args = {"operators": layer.operators, "fused": layer.fused}
            yield _slice(layer.name, "layer", start, end, args) | track("model", "layers")


def _pytorch_events(report: ReportData, track: _Tracks) -> Iterator[_Event]:
    """Above each stream's launches go their phases and their modules."""
    streams: dict[str, list[LaunchReport]] = defaultdict(list)
    for launch in report.launches:
        streams[launch.stream].append(launch)
    for stream, launches in streams.items():
        for name, _, start, end in phases(launches):
            yield _slice(name, "phase", start, end, {}) | track(stream, "phases")
        for (module, _), group in groupby(launches, key=attrgetter("layer", "step_phase")):
            if module and (own := list(group)):
                piece = _slice(module, "module", own[0].start_us, own[-1].end_us, {})
                yield piece | track(stream, "modules")
        track(stream)


def _launch_events(launch: LaunchReport, track: _Tracks) -> Iterator[_Event]:
    shown = {"operator", "layer", "engine", "bound_by", "cycles", "plan", "location", "step_phase"}
    args = launch.model_dump(include=shown | {"joules"}, exclude_none=True)
    args |= {"throttled_us": launch.throttled_us} if launch.throttled_us else {}
    for level, traffic in launch.traffic.items():
        args |= {f"{level}_{key}": nbytes for key, nbytes in traffic}
    args |= {f"{link}_sent_bytes": nbytes for link, nbytes in launch.sent_bytes.items()}
    yield _slice(launch.name, "launch", launch.start_us, launch.end_us, args) | track(launch.stream)
    for span in launch.kernel.spans if launch.kernel else ():
        start, end = launch.times_of(span)
        piece = _slice(span.name, span.track, start, end, {"line": span.line})
        yield piece | track(launch.stream, f"busiest unit's {span.track}")


def _exposed_events(report: ReportData, track: _Tracks) -> Iterator[_Event]:
    """For each card, the times during which it communicates and computes nothing."""
    links = link_names(report)
    edges: dict[int, list[tuple[float, bool, int]]] = defaultdict(list)
    for launch in (each for each in report.launches if not each.engine.startswith("host_")):
        talks = unprefixed(launch.engine) in links
        edges[launch.card] += [(_ns(launch.start_us), talks, 1), (_ns(launch.end_us), talks, -1)]
    for card, changes in sorted(edges.items()):
        running = {True: 0, False: 0}
        for (start, talks, step), (end, *_) in pairwise(sorted(changes)):
            running[talks] += step
            if running[True] and not running[False] and end > start:
                where = track(f"card {card}", "communication not hidden")
                yield _slice("not hidden", "communication", start, end, {}) | where


def _arrows(report: ReportData, track: _Tracks) -> Iterator[_Event]:
    """An arrow's ends bind to the slices that they fall in."""
    waits = ((report.launches[i], after) for after in report.launches for i in after.waits_for)
    for number, (before, after) in enumerate(waits, start=1):
        arrow = {"name": "wait", "cat": "wait", "id": number}
        last = max(_ns(before.start_us), round(_ns(before.end_us) - 0.001, 3))
        yield arrow | {"ph": "s", "ts": last} | track(before.stream)
        yield arrow | {"ph": "f", "bp": "e", "ts": _ns(after.start_us)} | track(after.stream)


def _counters(report: ReportData) -> Iterator[_Event]:
    for level in report.memory:
        buffers = [each for each in report.buffers if each.level == level]
        yield from _counter(f"{level} memory", "bytes", _bytes_held(buffers))
        rates = (
            (each.start_us, each.end_us, each.traffic[level].traffic_bytes / each.duration_us / 1e3)
            for each in report.launches
            if level in each.traffic and _ns(each.duration_us)
        )
        yield from _counter(f"{level} bandwidth", "GB/s", _summed(rates))
    if report.energy and _ns(report.latency_us):
        draws = [(0.0, report.latency_us, report.energy.parts.get(IDLE, 0))]
        draws += [(each.start_us, each.end_us, each.work_joules or 0) for each in report.launches]
        watts = ((a, b, joules / (b - a) * 1e6) for a, b, joules in draws if _ns(b - a))
        yield from _counter("power", "W", _summed(watts))
    sending: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
    for each in (each for each in report.launches if _ns(each.duration_us)):
        for link, nbytes in each.sent_bytes.items():
            rate = nbytes / each.duration_us / 1e3
            sending[f"card {each.sender} {link} bandwidth"].append(
                (each.start_us, each.end_us, rate)
            )
    for name, spans in sending.items():
        yield from _counter(name, "GB/s", _summed(spans))


def _counter(name: str, unit: str, values: Mapping[float, float]) -> Iterator[_Event]:
    for time, value in values.items():
        yield {"name": name, "ph": "C", "pid": _PROCESS, "ts": time, "args": {unit: value}}


def _summed(rates: Iterable[tuple[float, float, float]]) -> dict[float, float]:
    changes: dict[float, int] = defaultdict(int)  # in thousandths, so that the sum ends at zero
    for start, end, rate in rates:
        changes[_ns(start)] += round(rate * 1000)
        changes[_ns(end)] -= round(rate * 1000)
    times = sorted(changes)
    totals = accumulate(changes[time] for time in times)
    return {time: total / 1000 for time, total in zip(times, totals, strict=True)}


def _bytes_held(buffers: Sequence[BufferReport]) -> dict[float, float]:
    """Buffers of two streams can have the same addresses at once, and those count once."""
    edges = sorted({edge for b in buffers for edge in (b.offset, b.offset + b.nbytes)})
    place = {edge: index for index, edge in enumerate(edges)}
    widths = np.array([high - low for low, high in pairwise(edges)], float)
    holders = np.zeros(len(widths), np.int32)
    changes = [
        (_ns(time), step, slice(place[b.offset], place[b.offset + b.nbytes]))
        for b in buffers
        for time, step in ((b.start_us, 1), (b.end_us, -1))
    ]
    held: dict[float, float] = {}
    total = 0
    for time, step, part in sorted(changes, key=itemgetter(0)):
        before = holders[part] > 0
        holders[part] += step
        total += step * int(widths[part] @ (before != (holders[part] > 0)))
        held[time] = total
    return held
