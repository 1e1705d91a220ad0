"""The data behind the timeline, the memory map and the table. Each text is stored once."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

from xpusim.configs.units import format_size
from xpusim.reports import wording, wording_pytorch, wording_system
from xpusim.reports.schema import BufferReport, LaunchReport, ReportData

_MAX_LANES = 6
# More buffers than this that last the whole run are drawn as one block, of at most this height.
_MAX_RESIDENT, _RESIDENT_SHARE = 12, 0.2
_GAP_SHARE = 0.03
_PHASE_COLOURS = {"forward": "scratch", "backward": "tensor", "optimiser": "text"}


class _Texts:
    def __init__(self) -> None:
        self.numbers: dict[str, int] = {"": 0}

    def __call__(self, text: str | None) -> int:
        return self.numbers.setdefault(text or "", len(self.numbers))

    def labelled(self, details: Mapping[str, str | None]) -> list[int]:
        """Each label, and then its text."""
        return [self(part) for pair in details.items() if pair[1] for part in pair]


def distinct_launches(report: ReportData) -> list[tuple[int, LaunchReport]]:
    """With their numbers. Those that each step or each card repeats count once."""
    if not (report.pytorch or (report.system and len(report.system.simulated) > 1)):
        return list(enumerate(report.launches))
    firsts: dict[object, tuple[int, LaunchReport]] = {}
    for index, each in enumerate(report.launches):
        key = each.name, each.layer, each.step_phase, round(each.duration_us, 3)
        firsts.setdefault(key, (index, each))
    return list(firsts.values())


def data(report: ReportData, views: Container[str]) -> dict[str, Any]:
    text = _Texts()
    content: dict[str, Any] = {"latency": report.latency_us, "launches": [], "layers": []}
    if "table" in views or "timeline" in views:
        links = wording_system.link_names(report)
        content["launches"] = [_launch(launch, text, links) for launch in report.launches]
        content["layers"] = _layers(report, text)
        if report.pytorch:
            content["origins"] = _origins(report, text)
    if "timeline" in views:
        content["tracks"] = _tracks(report, text)
        content["waits"] = [
            [i, j] for j, each in enumerate(report.launches) for i in each.waits_for
        ]
    if "memory" in views:
        shown = wording_system.own_levels(report)
        levels = [name for name in shown if any(b.level == name for b in report.buffers)]
        content["maps"] = [_map(report, level, text) for level in levels]
    return content | {"step": _one_step(report), "texts": list(text.numbers)}


def _one_step(report: ReportData) -> tuple[float, float] | None:
    """A stretch as long as a script's steady step, from a forward pass in the middle of the run."""
    if report.module or not (steady := report.pytorch and report.pytorch.steady_step):
        return None
    phases = wording_pytorch.phases(report.launches)
    starts = [start for name, _, start, _ in phases if name == "forward"] or [0]
    start = starts[len(starts) // 2]
    return start, start + steady.latency_us


def _launch(launch: LaunchReport, text: _Texts, links: Container[str]) -> list[Any]:
    moved = (
        f"{level} {format_size(each.read_bytes)} read, {format_size(each.written_bytes)} written"
        for level, each in launch.traffic.items()
    )
    details = wording.explanation(launch) | {"traffic": "; ".join(moved), "at": launch.location}
    if not launch.throttled_us:  # the table has a column for its joules
        details.pop("energy", None)
    advice = (wording.advice_text(a.text, a.saves_us, a.measured) for a in launch.advice)
    details["advice"] = " ".join(advice)
    owner = launch.layer or (None if launch.step_phase else launch.operator)
    names = (launch.name, owner, launch.stream, launch.bound_by)
    return [
        *map(text, (*names, wording.bound_kind(launch.bound_by, links))),
        text.labelled(details),
        launch.start_us,
        launch.duration_us,
        sum(
            each.traffic_bytes
            for k, each in launch.traffic.items()
            if wording.unprefixed(k) == "gm"
        ),
        sum(launch.operations.values()),
        launch.joules and float(f"{launch.joules:.3g}"),
    ]


def _origins(report: ReportData, text: _Texts) -> list[tuple[int, int]]:
    """Each launch's phase, and its line without the folders."""
    line = cache(lambda location: text(re.split(r"[/\\]", location or "")[-1]))
    return [
        (text(wording_pytorch.role(each.step_phase or "")), line(each.location))
        for each in report.launches
    ]


def _layers(report: ReportData, text: _Texts) -> list[list[Any]]:
    members: dict[str | None, list[int]] = defaultdict(list)
    for index, launch in enumerate(report.launches):
        members[launch.layer].append(index)
    rows = []
    for layer in report.model.layers if report.model else ():
        details = {
            "fused": ", ".join(layer.fused),
            "holds": f"weights {format_size(layer.weight_bytes)}; live beside it, activations "
            f"{format_size(layer.activation_bytes)} and scratch {format_size(layer.scratch_bytes)}",
            "error": ""
            if layer.error is None
            else f"{layer.error:.1e}, adding {layer.added_error or 0:.1e}",
        }
        names = (layer.name, ", ".join(layer.operators), layer.bound_by)
        kind = wording.bound_kind(layer.bound_by, wording_system.link_names(report))
        rows.append([*map(text, (*names, kind)), text.labelled(details), members[layer.name]])
    return rows


def _tracks(report: ReportData, text: _Texts) -> list[dict[str, Any]]:
    """A track holds launches by their numbers, or spans that lie inside them."""
    by_name: dict[tuple[str, str], list[int]] = defaultdict(list)
    by_card = sorted(enumerate(report.launches), key=lambda each: each[1].card)
    links = wording_system.link_names(report)
    for index, launch in by_card:
        by_name["stream", launch.stream].append(index)
    for index, launch in by_card:
        if wording.unprefixed(launch.engine) not in links:
            by_name["engine", launch.engine].append(index)
    for index, launch in by_card:
        for link in launch.sent_bytes:
            by_name["link", f"card{launch.sender}_{link}" if launch.sender else link].append(index)
    tracks: list[dict[str, Any]] = []
    phases = [
        [index, start, round(end, 6), text(name), _PHASE_COLOURS[name]]
        for name, index, start, end in wording_pytorch.phases(report.launches)
    ]
    if len({each[3] for each in phases}) > 1:
        tracks.append({"group": "step", "name": "phase", "spans": phases})
    for (group, name), indices in by_name.items():
        times = [(report.launches[i].start_us, report.launches[i].end_us) for i in indices]
        tracks.append({"group": group, "name": name, "launches": indices, "lanes": _lanes(times)})
    tiled = [(i, each) for i, each in enumerate(report.launches) if each.kernel]
    for name in ("compute", "memory") if tiled else ():
        spans = [
            [index, *(round(t, 6) for t in launch.times_of(s)), text(f"{s.name}, line {s.line}")]
            for index, launch in tiled
            for s in (launch.kernel.spans if launch.kernel else ())
            if s.track == name
        ]
        tracks.append({"group": "busiest unit", "name": name, "spans": spans})
    return tracks


def _lanes(times: Sequence[tuple[float, float]]) -> list[int]:
    """A row for each, so that those that overlap are one above the other."""
    lanes, ends = [0] * len(times), list[float]()
    for index in sorted(range(len(times)), key=times.__getitem__):
        start, end = times[index]
        lane = next((i for i, last in enumerate(ends) if last <= start + 1e-5), len(ends))
        lanes[index] = lane = min(lane, _MAX_LANES - 1)
        ends[lane : lane + 1] = [end]
    return lanes


def _map(report: ReportData, level: str, text: _Texts) -> dict[str, Any]:
    buffers = [each for each in report.buffers if each.level == level]
    resident = [b for b in buffers if b.start_us == 0 and b.end_us >= report.latency_us]
    boxes: list[list[Any]] = []
    floor = 0.0
    if len(resident) > _MAX_RESIDENT:
        lasting = set(map(id, resident))
        buffers = [each for each in buffers if id(each) not in lasting]
        floor = _RESIDENT_SHARE if buffers else 1
        name = f"{len(resident):,} buffers held throughout, not to scale"
        held = sum(each.nbytes for each in resident)
        boxes.append([text(name), 0, report.latency_us, 0, floor * 0.9, 0, held, "r"])
    scale = _Scale(((b.offset, b.offset + b.nbytes) for b in buffers), floor)
    for each in buffers:
        low, high = scale.at(each.offset), scale.at(each.offset + each.nbytes)
        place = (each.start_us, each.end_us, low, high, each.offset, each.nbytes)
        boxes.append([text(each.name), *place, _style(each)])
    guards = [report.guards[n] for n in sorted({b.guard for b in buffers if b.guard is not None})]
    lanes = _lanes([(guard.start_us, guard.end_us) for guard in guards])
    memory = report.memory[level]
    peak, capacity = format_size(memory.peak_bytes), format_size(memory.capacity_bytes)
    return {
        "title": f"{level}: peak {peak} of {capacity}",
        "boxes": boxes,
        "ticks": _ticks(scale),
        "guards": [
            [text(guard.name), guard.start_us, guard.end_us, lane]
            for guard, lane in zip(guards, lanes, strict=True)
        ],
    }


def _ticks(scale: "_Scale") -> list[tuple[float, str]]:
    """Addresses too close together for four digits to tell apart are counted from the lowest."""
    marks = list(dict.fromkeys(scale.marks()))
    labels = [format_size(address) for address in marks]
    if len(set(labels)) < len(labels):
        labels[1:] = [f"+{format_size(address - marks[0])}" for address in marks[1:]]
    return list(zip(map(scale.at, marks), labels, strict=True))


def _style(buffer: BufferReport) -> str:
    return "x" if buffer.spilled else "t" if buffer.guard is None else "s"


class _Scale:
    """Addresses as heights from `floor` to 1, with the ranges that nothing uses closed up."""

    def __init__(self, ranges: Iterable[tuple[int, int]], floor: float) -> None:
        self._used: list[list[int]] = []
        for start, end in sorted(ranges):
            if self._used and start <= self._used[-1][1]:
                self._used[-1][1] = max(self._used[-1][1], end)
            else:
                self._used.append([start, end])
        self._starts = [start for start, _ in self._used]
        widest = _GAP_SHARE * sum(end - start for start, end in self._used)
        following = [*self._starts[1:], None]
        heights = (
            end - start + (min(after - end, widest) if after else 0)
            for (start, end), after in zip(self._used, following, strict=False)
        )
        self._bases = [0.0, *accumulate(heights)]
        self._floor = floor

    def at(self, address: int) -> float:
        part = bisect_right(self._starts, address) - 1
        share = (self._bases[part] + address - self._starts[part]) / self._bases[-1]
        return round(self._floor + (1 - self._floor) * share, 5)

    def marks(self) -> list[int]:
        """Addresses to label, evenly spread in height."""
        marks = []
        for quarter in range(5) if self._used else ():
            height = self._bases[-1] * quarter / 4
            part = min(bisect_right(self._bases, height), len(self._used)) - 1
            start, end = self._used[part]
            marks.append(min(end, start + round(height - self._bases[part])))
        return marks
